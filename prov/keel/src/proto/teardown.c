/* SPDX-License-Identifier: BSD-2-Clause */
/* Fails what waits for a peer that has closed or is lost. */
#include "proto/channel.h"
#include "proto/ipc.h"
#include "proto/pieces.h"
#include "proto/prefetch.h"
#include "proto/rkey.h"

static void fail_all(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
		     struct keel_op **list)
{
	while (*list) {
		struct keel_op *op = *list;

		/* The application is not told of a peer's unfinished access. */
		if (op->state != KEEL_OP_SEND_FIN &&
		    (op->kind == KEEL_OP_REMOTE_RMA || op->kind == KEEL_OP_REMOTE_ATOMIC))
			keel_op_silence(op);
		else if (op->state != KEEL_OP_SEND_FIN)
			keel_op_blame_peer(op, peer);
		keel_op_finish(endpoint, op);
	}
}

/* An inject has no context and, unless it fails, no completion. */
static void report_lost_injects(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	for (uint32_t has = 0; has < count_of(peer->core.session.lost_injects); has++) {
		uint32_t *lost = &peer->core.session.lost_injects[has];

		for (; *lost && keel_op_available(endpoint->engine); --*lost) {
			struct keel_op *op = keel_op_new(endpoint->engine, KEEL_OP_SEND, NULL,
							 FI_SEND | keel_flags_of_has(has), 0);

			keel_op_blame_peer(op, peer);
			keel_op_complete(endpoint, op);
		}
	}
}

void keel_teardown_peer(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	keel_prefetch_peer_gone(endpoint, peer);
	if (peer->match_report)
		keel_pool_put(&endpoint->engine->ops, peer->match_report);
	peer->match_report = NULL;
	keel_sendq_acknowledged(endpoint, peer);
	while (peer->unacknowledged.first) {
		struct keel_op *op = keel_op_queue_take(&peer->unacknowledged);

		op->overflow = 0; /* a fast path left it unset */
		keel_op_blame_peer(op, peer);
		keel_op_complete(endpoint, op);
	}
	while (peer->requests.first)
		keel_sendq_withdraw(endpoint, peer->requests.first);
	peer->replies.first = peer->streams.first = NULL;
	peer->incoming_op = NULL;
	peer->incoming_message = NULL;
	peer->incoming_missing = 0;
	keel_gpu_abandon_copies(endpoint, peer);
	keel_pieces_abandon(endpoint, peer);
	fail_all(endpoint, peer, &peer->initiated);
	fail_all(endpoint, peer, &peer->served);
	if (peer->gpu) {
		keel_ipc_forget(endpoint, peer);
		keel_gpu_peer_free(endpoint, peer);
	}
	keel_rkey_forget_all(peer);
	keel_channels_peer_gone(peer);
	keel_sweep_note_departure(endpoint);
	if (peer->name_id)
		keel_endpoint_forget_peer(endpoint, peer);

	/* Receives that name a closed peer stay posted, as MPIs cancel them themselves. */
	if (!keel_peer_is_lost(&peer->core))
		return;
	report_lost_injects(endpoint, peer);
	keel_receive_fail_directed(endpoint, peer);
	keel_endpoint_forget_peer(endpoint, peer);
}
