/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/prefetch.h"

#include <stdlib.h>

#include "core/scheduler.h"
#include "proto/budget.h"
#include "proto/rendezvous.h"
#include "proto/unexpected.h"

#define LONGEST_OVERSHOOT ((size_t)1 << 20)

static struct keel_stored_rts *rts_of(struct keel_taglist_entry *entry)
{
	return entry ? container_of(entry, struct keel_stored_rts, entry) : NULL;
}

static void unlist(struct keel_stored_rts *rts)
{
	if (rts->list)
		keel_taglist_remove(rts->list, &rts->entry);
	rts->list = NULL;
}

static void move_to(struct keel_taglist *list, struct keel_stored_rts *rts)
{
	unlist(rts);
	rts->list = list;
	keel_taglist_add(list, &rts->entry);
}

/* A prefetch fails if its peer goes, or cannot copy from a GPU. The message's receive then fails
 * too. */
void keel_prefetch_finish(struct keel_endpoint *endpoint, struct keel_op *op,
			  struct keel_endpoint_peer *peer KEEL_UNUSED)
{
	struct keel_stored_rts *rts = keel_unexpected_rts(op->receive.prefetched);

	rts->prefetch = NULL;
	rts->error = op->error;
	rts->prefetched = !op->error && rts->payload;
	free(op->explanation);
	keel_pool_put(&endpoint->engine->ops, op);
}

/* False if memory is short. A closing endpoint takes the message without its data. */
static bool start(struct keel_endpoint *endpoint, struct keel_stored_rts *rts)
{
	struct keel_message message = keel_unexpected_message(rts->stored);
	size_t length = endpoint->closing ? 0 : message.envelope.length;
	struct keel_op *op;

	if (!keel_op_available(endpoint->engine))
		return false;
	if (!endpoint->closing) {
		rts->payload = malloc(MAX(length, 1));
		if (!rts->payload)
			return false;
	}
	unlist(rts);
	keel_budget_charge(endpoint, message.peer, length);
	op = rts->prefetch = keel_op_new(endpoint->engine, KEEL_OP_RECEIVE, NULL, 0, 0);
	keel_buffers_set(&op->buffers, rts->payload, length);
	op->end = length;
	op->front = message.front;
	op->receive.prefetched = rts->stored;
	op->finish = keel_prefetch_finish;
	keel_rendezvous_fetch(endpoint, op, &message);
	return true;
}

size_t keel_prefetch_next_size(const struct keel_endpoint *endpoint)
{
	const struct keel_stored_rts *rts = rts_of(endpoint->to_prefetch.oldest);

	return rts && !endpoint->closing ? rts->stored->envelope.length : 0;
}

/* A small prefetch may cross the limit, as an eager message does. */
static bool next_fits(const struct keel_endpoint *endpoint)
{
	const struct keel_budget *budget = &endpoint->budget;

	return keel_prefetch_next_size(endpoint) <=
	       MAX(budget->limit - MIN(budget->used, budget->limit), LONGEST_OVERSHOOT);
}

static void start_all(struct keel_endpoint *endpoint)
{
	while (endpoint->to_prefetch.oldest && !endpoint->budget.full)
		if (!next_fits(endpoint) ||
		    !start(endpoint, rts_of(endpoint->to_prefetch.oldest))) {
			keel_budget_exhaust(endpoint);
			return;
		}
	endpoint->budget.closing_peer_waits &= !!endpoint->to_prefetch.oldest;
}

void keel_prefetch_resume(struct keel_endpoint *endpoint)
{
	struct keel_budget *budget = &endpoint->budget;

	budget->full = false;
	keel_timer_cancel(keel_endpoint_service(endpoint), &budget->timer);
	start_all(endpoint);
	for (; budget->paused && !budget->full; budget->paused = budget->paused->next_paused)
		keel_peer_pause(&budget->paused->core, false);
}

void keel_prefetch_add(struct keel_endpoint *endpoint, struct keel_unexpected *stored)
{
	struct keel_endpoint_peer *peer = keel_unexpected_sender(stored);
	struct keel_stored_rts *rts = keel_unexpected_rts(stored);

	*rts = (struct keel_stored_rts){.entry = {.tag = stored->remote_id, .source = peer},
					.stored = stored};
	if (keel_likely(!peer->closing && !(stored->envelope.flags & KEEL_DEFERRED))) {
		move_to(&endpoint->unmatched_rts, rts);
		return;
	}
	move_to(&endpoint->to_prefetch, rts);
	endpoint->budget.closing_peer_waits |= peer->closing;
	start_all(endpoint);
}

void keel_prefetch_remove(struct keel_endpoint *endpoint, struct keel_stored_rts *rts)
{
	/* Taking the oldest deferred message frees its sender, so it ends a stall. */
	endpoint->budget.drained |= endpoint->to_prefetch.oldest == &rts->entry;
	unlist(rts);
}

struct keel_stored_rts *keel_prefetch_find(struct keel_endpoint *endpoint,
					   const struct keel_endpoint_peer *peer, uint64_t id,
					   uint64_t mask)
{
	struct keel_stored_rts *rts =
		rts_of(keel_taglist_find(&endpoint->unmatched_rts, id, mask, peer));

	return rts ? rts : rts_of(keel_taglist_find(&endpoint->to_prefetch, id, mask, peer));
}

void keel_prefetch_peer_gone(struct keel_endpoint *endpoint, const struct keel_endpoint_peer *peer)
{
	struct keel_stored_rts *rts;

	while ((rts = keel_prefetch_find(endpoint, peer, 0, 0)))
		unlist(rts);
}

void keel_prefetch_for(struct keel_endpoint *carrier, const struct keel_endpoint *front)
{
	struct keel_taglist_entry *entry, *next;

	DL_FOREACH_SAFE2(carrier->unmatched_rts.oldest, entry, next, newer)
		if (rts_of(entry)->stored->front == front)
			move_to(&carrier->to_prefetch, rts_of(entry));
	carrier->budget.closing_peer_waits = true;
	start_all(carrier);
}

enum keel_handling keel_prefetch_closing_arrived(struct keel_endpoint *endpoint,
						 const struct keel_packet *packet)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	struct keel_stored_rts *rts;

	peer->closing = ((const struct keel_status *)packet->body)->id != KEEL_STAYS_OPEN;
	if (!peer->closing)
		return KEEL_HANDLED;
	while ((rts = rts_of(keel_taglist_find(&endpoint->unmatched_rts, 0, 0, peer))))
		move_to(&endpoint->to_prefetch, rts);
	endpoint->budget.closing_peer_waits = true;
	start_all(endpoint);
	return KEEL_HANDLED;
}
