/* SPDX-License-Identifier: BSD-2-Clause */
#include "handshake.h"

static uint64_t own_queue_pairs(void)
{
	return fabric_counter("node%d/%s/live_qps", rank, adapter_name(0));
}

/*
 * SOLICIT and REQ make their receiver create its queue pair. keel's thread may still be at work on
 * it, or on that of its self-test, when the count changes: peer_state() waits until it has
 * finished.
 */
static bool has_arrived(struct endpoint *endpoint, int from, enum handshake_step message,
			uint64_t queue_pairs_before)
{
	bool created = own_queue_pairs() != queue_pairs_before;
	bool connected = peer_state(endpoint, from).state == FI_KEEL_PEER_CONNECTED;

	return message == REP_ARRIVED ? connected : created;
}

struct transfer *handshake_hold(struct endpoint *endpoint, int active, int passive,
				enum handshake_step last, const struct message *message)
{
	uint64_t before = own_queue_pairs();
	struct transfer *transfer = NULL;

	CONTROL_TOGETHER("drop-ud 100 node%d node%d", active, passive);
	if (rank == active)
		transfer = post_send(endpoint, passive, message);
	for (enum handshake_step next = SOLICIT_ARRIVED; next <= last; next++) {
		int from = next == REQ_ARRIVED ? passive : active, to = active + passive - from;

		step("waiting for handshake message %d", next);
		CONTROL_TOGETHER("drop-ud 100 node%d node%d", to, from);
		CONTROL_TOGETHER("drop-ud 0 node%d node%d", from, to);
		while (rank == to && !has_arrived(endpoint, from, next, before))
			spin_for(0.002);
	}
	barrier();
	if (rank == active)
		CHECK_EQUAL(peer_state(endpoint, passive).state, FI_KEEL_PEER_CONNECTING);
	return transfer;
}
