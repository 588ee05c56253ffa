/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/unexpected.h"

#include <stdlib.h>

#include "proto/budget.h"
#include "proto/prefetch.h"
#include "proto/reply.h"

/* What malloc() adds to a block. */
#define HEAP_OVERHEAD 24

static size_t block_size(const struct keel_message *message)
{
	return sizeof(struct keel_unexpected) +
	       (message->remote_id ? message->content_size + sizeof(struct keel_stored_rts)
				   : message->envelope.length);
}

enum keel_handling keel_unexpected_store(struct keel_endpoint *endpoint,
					 const struct keel_message *message)
{
	size_t size = block_size(message);
	struct keel_unexpected *stored = malloc(size);
	struct keel_endpoint_peer *peer = message->peer;

	if (!stored)
		return KEEL_RETRY;
	*stored = (struct keel_unexpected){
		.entry = {.tag = message->envelope.tag, .source = peer->core.source},
		.sender = peer,
		.front = message->front,
		.envelope = message->envelope,
		.remote_id = message->remote_id,
		.content_size = message->content_size,
		.fences = peer->fences,
	};
	keel_copy(stored->content, message->content, message->content_size);
	keel_taglist_add(&keel_unexpected_matcher(endpoint, stored)->arrived, &stored->entry);
	endpoint->worker.interface.stats.unexpected_messages++;
	peer->stored++;
	keel_budget_charge(endpoint, peer, size + HEAP_OVERHEAD);
	if (message->remote_id) {
		keel_prefetch_add(endpoint, stored);
	} else if (message->envelope.length > message->content_size) {
		peer->incoming_message = stored;
		peer->incoming_missing = message->envelope.length - message->content_size;
	}
	return KEEL_HANDLED;
}

inline void keel_unexpected_free(struct keel_endpoint *endpoint, struct keel_unexpected *stored)
{
	struct keel_message message = keel_unexpected_message(stored);
	struct keel_endpoint_peer *peer = message.peer;
	size_t size = block_size(&message) + HEAP_OVERHEAD;
	bool had_payload = !message.remote_id;

	if (message.remote_id && keel_unexpected_rts(stored)->payload) {
		free(keel_unexpected_rts(stored)->payload);
		size += message.envelope.length;
		had_payload = true;
	}
	if (keel_unlikely(stored->fences != peer->fences))
		keel_fence_note_match(endpoint, peer);
	free(stored);
	if (!--peer->stored && keel_peer_is_gone(&peer->core))
		keel_sweep_note_departure(endpoint);
	if (keel_budget_refund(endpoint, size, had_payload && peer->core.session.pauses))
		keel_prefetch_resume(endpoint);
}

static void deliver_prefetched(struct keel_endpoint *endpoint, struct keel_op *op,
			       struct keel_endpoint_peer *peer)
{
	struct keel_unexpected *stored = op->receive.prefetched;

	keel_prefetch_finish(endpoint, op, peer);
	keel_unexpected_deliver(keel_unexpected_rts(stored)->receive, stored);
}

void keel_unexpected_deliver(struct keel_op *op, struct keel_unexpected *stored)
{
	struct keel_message message = keel_unexpected_message(stored);
	struct keel_endpoint *endpoint = keel_peer_endpoint(&message.peer->core);

	if (message.remote_id) {
		struct keel_stored_rts *rts = keel_unexpected_rts(stored);

		keel_prefetch_remove(endpoint, rts);
		if (rts->prefetch) {
			rts->prefetch->finish = deliver_prefetched;
			rts->receive = op;
			return;
		}
		/* The sender has had its FIN, so there is nothing left to fetch. */
		if (rts->error && !keel_peer_is_gone(&message.peer->core)) {
			keel_delivery_fail(endpoint, op, &message, rts->error);
			keel_unexpected_free(endpoint, stored);
			return;
		}
		if (rts->prefetched)
			message = (struct keel_message){message.peer,
							message.envelope,
							rts->payload,
							message.envelope.length,
							0,
							message.front};
	} else if (message.peer->incoming_message == stored) {
		message.peer->incoming_message = NULL;
	}
	keel_delivery_start(endpoint, op, &message);
	keel_unexpected_free(endpoint, stored);
}

void keel_unexpected_refuse(struct keel_endpoint *endpoint, struct keel_unexpected *stored,
			    int error)
{
	struct keel_op *fin = keel_reply_new_notice(endpoint, KEEL_FIN, stored->remote_id);

	fin->status = error;
	keel_reply_send_notice(endpoint, stored->sender, fin);
	keel_prefetch_remove(endpoint, keel_unexpected_rts(stored));
	keel_unexpected_free(endpoint, stored);
}

/* A message whose data is under way goes into a receive that keeps and reports nothing. */
static void drop_one(struct keel_endpoint *carrier, struct keel_unexpected *stored)
{
	struct keel_op *op;

	stored->front = NULL;
	if (stored->remote_id && keel_unexpected_rts(stored)->list) {
		keel_unexpected_refuse(carrier, stored, FI_ECONNRESET);
		return;
	}
	op = keel_op_new(carrier->engine, KEEL_OP_RECEIVE, NULL, 0, FI_DISCARD);
	keel_buffers_set(&op->buffers, NULL, 0);
	keel_unexpected_deliver(op, stored);
}

static bool drop_listed(struct keel_endpoint *carrier, struct keel_taglist *list,
			const struct keel_endpoint *front)
{
	struct keel_taglist_entry *entry, *next;

	DL_FOREACH_SAFE2(list->oldest, entry, next, newer) {
		if (keel_unexpected_of(entry)->front != front)
			continue;
		if (!keel_op_available(carrier->engine))
			return false;
		keel_taglist_remove(list, entry);
		drop_one(carrier, keel_unexpected_of(entry));
	}
	return true;
}

bool keel_unexpected_drop_for(struct keel_endpoint *carrier, struct keel_endpoint *front)
{
	for (size_t i = 0; i < count_of(carrier->matchers); i++) {
		struct keel_matcher *matcher = keel_matcher_for(keel_front_or(front, carrier), i);

		if (!drop_listed(carrier, &matcher->arrived, front) ||
		    !drop_listed(carrier, &matcher->claimed, front))
			return false;
	}
	return true;
}

static void take_own(struct keel_endpoint *endpoint, struct keel_taglist *own,
		     struct keel_taglist *shared)
{
	struct keel_taglist_entry *entry, *next;

	DL_FOREACH_SAFE2(shared->oldest, entry, next, newer) {
		if (keel_peer_endpoint(&keel_unexpected_of(entry)->sender->core) != endpoint)
			continue;
		keel_taglist_remove(shared, entry);
		keel_taglist_add(own, entry);
	}
}

void keel_unexpected_take_back(struct keel_endpoint *endpoint)
{
	for (size_t i = 0; i < count_of(endpoint->matchers); i++) {
		struct keel_matcher *shared = &endpoint->receiver->matchers[i];

		take_own(endpoint, &endpoint->matchers[i].arrived, &shared->arrived);
		take_own(endpoint, &endpoint->matchers[i].claimed, &shared->claimed);
	}
}

static void drop(struct keel_taglist *list)
{
	struct keel_taglist_entry *entry, *next;

	DL_FOREACH_SAFE2(list->oldest, entry, next, newer) {
		struct keel_unexpected *stored = keel_unexpected_of(entry);

		if (stored->remote_id)
			free(keel_unexpected_rts(stored)->payload);
		free(stored);
	}
	keel_taglist_destroy(list);
}

void keel_unexpected_drop_all(struct keel_endpoint *endpoint)
{
	for (size_t i = 0; i < count_of(endpoint->matchers); i++) {
		drop(&endpoint->matchers[i].arrived);
		drop(&endpoint->matchers[i].claimed);
	}
	keel_taglist_destroy(&endpoint->unmatched_rts);
	keel_taglist_destroy(&endpoint->to_prefetch);
}
