/* SPDX-License-Identifier: BSD-2-Clause */
/* The interface of fi_ext_keel.h itself. */
#include <unistd.h>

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
	step("an endpoint that is not keel's, such as a hook's");
	CHECK_RETURNS(keel->counter(&(struct fid_ep){0}, "connections", &value), -FI_EINVAL);
	CHECK_RETURNS(keel->peer(&(struct fid_ep){0}, 0, &peer), -FI_EINVAL);
	step("addresses that were not inserted");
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

CASE(extension, bytes_by_protocol_and_link, .keel_only = true, .environment = {EVERY_PROTOCOL})
{
	const size_t tiny = 9, eager = 3000, segmented = 40 * KIB, rendezvous = 300 * KIB;
	const size_t lengths[] = {tiny, tiny, tiny, eager, segmented, rendezvous};
	struct endpoint *endpoint = endpoint_start(SETUP());
	size_t total = 3 * tiny + eager + segmented + rendezvous;
	uint64_t on_rails = 0;
	bool fabric;

	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		if (rank)
			receive_message(endpoint, 0, MESSAGE(.length = lengths[i]));
		else
			send_message(endpoint, 1, MESSAGE(.length = lengths[i]));
	}
	CHECK_EQUAL(counter(endpoint, "eager_sends"), rank ? 0 : 4);
	CHECK_EQUAL(counter(endpoint, "eager_bytes"), rank ? 0 : 3 * tiny + eager);
	CHECK_EQUAL(counter(endpoint, "segmented_bytes"), rank ? 0 : segmented);
	CHECK_EQUAL(counter(endpoint, "rendezvous_bytes"), rank ? 0 : rendezvous);
	fabric = over_fabric(endpoint, partner());
	CHECK_EQUAL(sum_over_ranks(counter(endpoint, fabric ? "fabric_bytes" : "shm_bytes")),
		    total - (options.way == WAY_IPC ? rendezvous : 0));
	CHECK_EQUAL(counter(endpoint, fabric ? "shm_bytes" : "fabric_bytes"), 0);
	for (char name[] = "rail0_bytes"; name[4] <= '3'; name[4]++)
		on_rails += counter(endpoint, name);
	CHECK_EQUAL(on_rails, counter(endpoint, "fabric_bytes"));
}

/* The receiver does not poll, so twelve messages use up its three buffers. */
CASE(extension, receiver_not_ready, .keel_only = true, .transport = FABRIC_ONLY,
     .environment = {"FI_KEEL_SRQ_SIZE=4", MANUAL_PROGRESS})
{
	const struct message message = {.length = 8, .call = CALL_INJECT};
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	quiet_barrier();
	for (int i = 0; i < 12 && !rank; i++)
		send_message(endpoint, 1, &message);
	quiet_barrier();
	while (rank && !counter(endpoint, "rnr_stalls"))
		usleep(1000);
	for (int i = 0; i < 12 && rank; i++)
		receive_message(endpoint, 0, &message);
}
