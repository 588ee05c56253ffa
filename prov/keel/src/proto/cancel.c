/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/cancel.h"

#include "base/clock.h"
#include "proto/prefetch.h"
#include "proto/reply.h"
#include "proto/unexpected.h"

static bool is_send(const struct keel_op *op)
{
	return op->kind == KEEL_OP_SEND || op->kind == KEEL_OP_RENDEZVOUS_SEND;
}

/* Ops stay in their pool for good, so a stale entry is safe to look at. */
static struct keel_op *look_up(struct keel_endpoint *endpoint, void *context)
{
	struct keel_op *op = keel_map_get(&endpoint->cancels.sends, (uintptr_t)context);

	return op && op->peer && op->peer->link.link == &endpoint->link && is_send(op) &&
			       op->entry.op_context == context
		       ? op
		       : NULL;
}

/* Sends pay nothing for the index: it is made again when a cancel misses and there are new ones. */
static bool update_index(struct keel_endpoint *endpoint)
{
	const struct keel_stats *stats = &endpoint->link.stats;
	uint64_t sends = stats->eager_sends + stats->segmented_sends + stats->rendezvous_sends;
	struct keel_cancels *cancels = &endpoint->cancels;
	struct keel_link_peer *peer;
	struct keel_op *op;

	if (sends == cancels->sends_at_index)
		return true;
	keel_map_destroy(&cancels->sends);
	keel_map_init(&cancels->sends);
	LL_FOREACH(endpoint->link.peers, peer)
		DL_FOREACH2(keel_peer_of(peer)->initiated, op, peer_next)
			if (is_send(op) &&
			    !keel_map_put(&cancels->sends, (uintptr_t)op->entry.op_context, op))
				return false;
	cancels->sends_at_index = sends;
	return true;
}

/* A cancel must end in bounded time, also if the receiver does not poll. */
static void urge_receivers(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, cancels.timer);
	struct keel_link_peer *peer;
	struct keel_op *op;
	bool waits = false;

	LL_FOREACH(endpoint->link.peers, peer) {
		LL_SEARCH_SCALAR2(keel_peer_of(peer)->initiated, op, cancelling, true, peer_next);
		if (op)
			keel_link_urge(peer);
		waits |= !!op;
	}
	if (waits)
		keel_timer_start(&endpoint->domain->links.service, timer,
				 keel_urge_interval(keel_now() - endpoint->cancels.since));
}

void keel_cancel_init(struct keel_endpoint *endpoint)
{
	keel_map_init(&endpoint->cancels.sends);
	endpoint->cancels.timer.expired = urge_receivers;
}

void keel_cancel_destroy(struct keel_endpoint *endpoint)
{
	keel_timer_cancel(&endpoint->domain->links.service, &endpoint->cancels.timer);
	keel_map_destroy(&endpoint->cancels.sends);
}

static int ask_receiver(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_op *notice = keel_reply_new_notice(endpoint, KEEL_CANCEL, op->id);

	if (!notice)
		return -FI_ENOMEM;
	op->cancelling = true;
	keel_reply_send_notice(endpoint, op->peer, notice);
	endpoint->cancels.since = keel_now();
	keel_timer_start(&endpoint->domain->links.service, &endpoint->cancels.timer,
			 keel_urge_interval(0));
	return 0;
}

int keel_cancel_send(struct keel_endpoint *endpoint, void *context)
{
	struct keel_op *op = look_up(endpoint, context);

	if (!op && !update_index(endpoint))
		return -FI_ENOMEM;
	op = look_up(endpoint, context);
	if (!context || !op || op->started || op->cancelling || op->taken)
		return 0;
	if (op->queued && keel_peer_withdraw(endpoint, op)) {
		op->error = FI_ECANCELED;
		keel_op_finish(endpoint, op);
		return 0;
	}
	return ask_receiver(endpoint, op);
}

enum keel_handling keel_cancel_arrived(struct keel_endpoint *endpoint,
				       const struct keel_packet *packet)
{
	const struct keel_verdict *verdict = (const void *)packet->body;
	struct keel_peer *peer = keel_peer_of(packet->peer);
	struct keel_rts *rts = keel_prefetch_find(endpoint, peer, verdict->id);
	struct keel_op *done;

	if (!rts || rts->claimed)
		return KEEL_HANDLED;
	done = keel_reply_new_notice(endpoint, KEEL_DONE, verdict->id);
	if (!done)
		return KEEL_RETRY;
	done->verdict = FI_ECANCELED;
	keel_reply_send_notice(endpoint, peer, done);
	keel_prefetch_remove(endpoint, rts);
	keel_match_remove_arrived(keel_matcher_for(endpoint, rts->stored->envelope.has),
				  &rts->stored->arrived);
	keel_unexpected_free(endpoint, rts->stored);
	return KEEL_HANDLED;
}
