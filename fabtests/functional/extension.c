/* SPDX-License-Identifier: BSD-2-Clause */
/* The interface of fi_ext_keel.h itself. */
#include "harness.h"

CASE(extension, counters_and_peers, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct fi_keel_ops *keel = endpoint->keel;
	struct fi_keel_peer peer;
	size_t index = 0;
	uint64_t value;
	void *unknown;

	CHECK_THAT(keel->size, >=, sizeof(*keel));
	CHECK(fi_open_ops(&endpoint->ep->fid, "no_such_ops", 0, &unknown, NULL) < 0);
	CHECK_RETURNS(keel->counter(endpoint->ep, "no_such_counter", &value), -FI_ENOENT);
	for (; keel->counter_name(index); index++)
		CHECK_OK(keel->counter(endpoint->ep, keel->counter_name(index), &value));
	CHECK(index);

	peer.size = sizeof(peer);
	CHECK_RETURNS(keel->peer(endpoint->ep, ranks, &peer), -FI_EINVAL);
	CHECK_RETURNS(keel->peer(endpoint->ep, FI_ADDR_NOTAVAIL, &peer), -FI_EINVAL);

	greet_partner(endpoint);
	peer = peer_state(endpoint, partner());
	if (over_fabric(endpoint, partner()))
		CHECK(peer.device[0] && peer.port >= 1 && peer.mtu >= 256);
	else
		CHECK(!peer.device[0]);

	step("a caller that knows a shorter structure");
	memset(&peer, 0x7f, sizeof(peer));
	peer.size = offsetof(struct fi_keel_peer, device);
	CHECK_OK(keel->peer(endpoint->ep, endpoint->peers[partner()], &peer));
	CHECK_EQUAL(peer.state, FI_KEEL_PEER_CONNECTED);
	CHECK(peer.device[0] == 0x7f && peer.mtu == 0x7f7f7f7f);
}
