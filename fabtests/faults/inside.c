/* SPDX-License-Identifier: BSD-2-Clause */
#include "inside.h"

#include "api/objects.h"
#include "fabric.h"
#include "proto/peer.h"

static struct keel_lock *lock_of(struct endpoint *endpoint)
{
	return keel_domain_lock(keel_domain_of(endpoint->domain));
}

static struct keel_endpoint_peer *lock_peer(struct endpoint *endpoint, int peer)
{
	struct keel_endpoint_peer *found;

	keel_lock_borrow(lock_of(endpoint));
	CHECK_OK(keel_endpoint_resolve(keel_endpoint_of(endpoint->ep), endpoint->peers[peer],
				       &found));
	return found;
}

/* Waits for any recovery to end. */
static struct keel_endpoint_peer *lock_open_peer(struct endpoint *endpoint, int peer)
{
	for (;;) {
		struct keel_endpoint_peer *found = lock_peer(endpoint, peer);

		if (keel_peer_is_open(&found->core))
			return found;
		keel_lock_release(lock_of(endpoint));
		spin();
	}
}

struct ibv_qp_attr connection_attributes(struct endpoint *endpoint, int peer)
{
	int wanted = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_PKEY_INDEX | IBV_QP_TIMEOUT |
		     IBV_QP_RETRY_CNT | IBV_QP_MIN_RNR_TIMER;
	struct ibv_qp_init_attr shape;
	struct ibv_qp_attr attributes;

	CHECK_OK(ibv_query_qp(lock_open_peer(endpoint, peer)->core.lane.rc.qp.verbs, &attributes,
			      wanted, &shape));
	keel_lock_release(lock_of(endpoint));
	return attributes;
}

uint32_t connection_epoch(struct endpoint *endpoint, int peer)
{
	uint32_t epoch = lock_open_peer(endpoint, peer)->core.cm.epoch;

	keel_lock_release(lock_of(endpoint));
	return epoch;
}

void connect_on_first_choice(struct endpoint *endpoint)
{
	/* This has the loaded provider allocate the peer, which the copy linked here cannot. */
	struct transfer *receive = post_marker_receive(endpoint, partner());

	/* The lock holds back the timer for the next call until the first has been delivered. */
	if (!rank) {
		keel_peer_need(&lock_peer(endpoint, partner())->core);
		wait_for_idle_adapters();
		keel_lock_release(lock_of(endpoint));
		send_marker(endpoint, partner());
	}
	finish_marker_receive(receive, partner());
	if (rank)
		send_marker(endpoint, partner());
}

void send_raw_packet(struct endpoint *endpoint, int peer, uint8_t type, uint32_t length)
{
	static const uint8_t zeroes[KEEL_MAX_BODY];

	CHECK(keel_packet_send(lock_open_peer(endpoint, peer), type, zeroes, length));
	keel_lock_release(lock_of(endpoint));
}
