/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/cancel.h"

#include "base/clock.h"
#include "proto/prefetch.h"
#include "proto/reply.h"
#include "proto/unexpected.h"

/* Sends pay nothing for the index: a cancel adds those that were posted since the last one. */
static void update_index(struct keel_endpoint *endpoint)
{
	const struct keel_stats *stats = &endpoint->worker.interface.stats;
	uint64_t sends = stats->eager_sends + stats->segmented_sends + stats->rendezvous_sends;
	struct keel_cancels *cancels = &endpoint->cancels;
	struct keel_peer *peer;

	if (sends == cancels->sends_at_index)
		return;
	cancels->sends_at_index = sends;
	LL_FOREACH(endpoint->worker.peers, peer) {
		struct keel_op *op = keel_endpoint_peer_of(peer)->initiated;

		/* Walks back from the newest: the first one's peer_prev is the last. */
		while (op && !(op = op->peer_prev)->indexed) {
			op->indexed = true;
			op->by_context.tag = (uintptr_t)op->entry.op_context;
			op->by_context.source = op->front;
			keel_taglist_add(&cancels->index, &op->by_context);
		}
	}
}

/* Takes a send with this context that can still be cancelled. Sends may share a context. */
static struct keel_op *take_cancellable(struct keel_endpoint *endpoint,
					const struct keel_endpoint *front, void *context)
{
	struct keel_taglist *index = &endpoint->cancels.index;
	struct keel_taglist_entry *entry;

	update_index(endpoint);
	while ((entry = keel_taglist_find(index, (uintptr_t)context, UINT64_MAX, front))) {
		struct keel_op *op = container_of(entry, struct keel_op, by_context);

		/* Tag 0 hides the request from later searches, and keeps it `indexed`. */
		keel_taglist_remove(index, entry);
		entry->tag = 0;
		keel_taglist_add(index, entry);
		if (op->kind != KEEL_OP_RMA &&
		    (op->state == KEEL_OP_READY || op->state == KEEL_OP_WAIT_FIN))
			return op;
	}
	return NULL;
}

/* A cancel must end in bounded time, also if the receiver does not poll. */
static void request_progress(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, cancels.timer);
	struct keel_peer *peer;
	struct keel_op *op;
	bool waits = false;

	LL_FOREACH(endpoint->worker.peers, peer) {
		DL_FOREACH2(keel_endpoint_peer_of(peer)->initiated, op, peer_next)
			if (op->kind == KEEL_OP_RENDEZVOUS_SEND && op->send.cancelling)
				break;
		if (op)
			keel_peer_request_progress(peer);
		waits |= !!op;
	}
	if (waits)
		keel_timer_start(
			keel_endpoint_service(endpoint), timer,
			keel_progress_request_interval(keel_now() - endpoint->cancels.since));
}

int keel_cancel_send(struct keel_endpoint *owner, void *context)
{
	struct keel_endpoint *endpoint = keel_endpoint_carrier(owner);
	struct keel_cancels *cancels = &endpoint->cancels;
	struct keel_op *op;

	if (!keel_op_available(endpoint->engine))
		return -FI_ENOMEM;
	op = context ? take_cancellable(endpoint, owner->channel ? owner : NULL, context) : NULL;
	if (!op)
		return 0;
	if (op->state == KEEL_OP_READY) {
		keel_sendq_withdraw(endpoint, op);
		op->error = FI_ECANCELED;
		keel_op_finish(endpoint, op);
		return 0;
	}
	op->send.cancelling = true;
	keel_reply_send_notice(endpoint, op->peer,
			       keel_reply_new_notice(endpoint, KEEL_CANCEL, op->id));
	cancels->since = keel_now();
	cancels->timer.expired = request_progress;
	keel_timer_start(keel_endpoint_service(endpoint), &cancels->timer,
			 keel_progress_request_interval(0));
	return 0;
}

enum keel_handling keel_cancel_arrived(struct keel_endpoint *endpoint,
				       const struct keel_packet *packet)
{
	const struct keel_status *status = (const void *)packet->body;
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	struct keel_stored_rts *rts = keel_prefetch_find(endpoint, peer, status->id, UINT64_MAX);

	if (!rts || rts->claimed)
		return KEEL_HANDLED;
	if (!keel_op_available(endpoint->engine))
		return KEEL_RETRY;
	keel_taglist_remove(&keel_unexpected_matcher(endpoint, rts->stored)->arrived,
			    &rts->stored->entry);
	keel_unexpected_refuse(endpoint, rts->stored, FI_ECANCELED);
	return KEEL_HANDLED;
}
