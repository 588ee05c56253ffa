/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts, peeks at and withdraws receives. */
#include "proto/receive.h"

#include <stdlib.h>

#include "proto/budget.h"
#include "proto/delivery.h"

static struct keel_unexpected *unexpected_of(struct keel_arrived *arrived)
{
	return arrived ? container_of(arrived, struct keel_unexpected, arrived) : NULL;
}

static struct keel_message message_of(const struct keel_unexpected *stored)
{
	return (struct keel_message){(struct keel_peer *)stored->arrived.entry.source,
				     stored->envelope, stored->content, stored->content_size,
				     stored->remote_id};
}

/* For a stored message that is in no list any more. */
static void deliver_stored(struct keel_endpoint *endpoint, struct keel_op *op,
			   struct keel_unexpected *stored)
{
	struct keel_message message = message_of(stored);

	if (message.peer->incoming_message == stored)
		message.peer->incoming_message = NULL;
	keel_delivery_start(endpoint, op, &message);
	free(stored);
	keel_budget_refund(endpoint, message.peer, keel_message_stored_size(&message));
}

static struct keel_op *new_receive(struct keel_endpoint *endpoint,
				   const struct keel_request *request)
{
	uint64_t flags = request->flags;
	struct keel_op *op = keel_op_new(endpoint->domain, KEEL_OP_RECEIVE, request->context,
					 FI_RECV | (flags & (FI_MSG | FI_TAGGED)), flags);

	op->entry.tag = request->tag;
	if (flags & (FI_PEEK | FI_DISCARD))
		keel_buffers_set(&op->buffers, NULL, 0);
	else
		op->buffers = request->buffers;
	op->entry.buf = op->buffers.parts[0].iov_base;
	return op;
}

/* Open MPI passes address 0 with a claim, so only the context counts. */
static ssize_t receive_claimed(struct keel_endpoint *endpoint, struct keel_matcher *matcher,
			       const struct keel_request *request)
{
	struct keel_taglist_entry *entry =
		keel_taglist_find(&matcher->claimed, (uintptr_t)request->context, UINT64_MAX, NULL);

	if (!entry) {
		keel_report("FI_CLAIM: no message was claimed with context %p", request->context);
		return -FI_EINVAL;
	}
	keel_taglist_remove(&matcher->claimed, entry);
	deliver_stored(endpoint, new_receive(endpoint, request),
		       unexpected_of(keel_arrived_of(entry)));
	return 0;
}

static void peek(struct keel_endpoint *endpoint, struct keel_matcher *matcher, struct keel_op *op,
		 struct keel_unexpected *stored)
{
	struct keel_message message;

	op->flags |= FI_COMPLETION;
	if (!stored) {
		endpoint->budget.turned_down = true;
		op->error = FI_ENOMSG;
		keel_op_complete(endpoint, op);
		return;
	}
	if (op->flags & (FI_CLAIM | FI_DISCARD))
		keel_match_remove_arrived(matcher, &stored->arrived);
	if (op->flags & FI_DISCARD) {
		deliver_stored(endpoint, op, stored);
		return;
	}
	if (op->flags & FI_CLAIM) {
		stored->arrived.entry.tag = (uintptr_t)op->entry.op_context;
		keel_taglist_add(&matcher->claimed, &stored->arrived.entry);
	}
	message = message_of(stored);
	keel_delivery_describe(endpoint, op, &message);
	keel_op_complete(endpoint, op);
}

/* Ends a receive that is not posted and gets no further message. */
static void abandon(struct keel_endpoint *endpoint, struct keel_op *op)
{
	op->settled = true;
	if (!(op->flags & FI_MULTI_RECV))
		keel_op_complete(endpoint, op);
	else if (!op->children)
		keel_delivery_release_buffer(endpoint, op);
}

/* Gives a new receive the messages that wait for it. False if it has room for more. */
static bool take_waiting(struct keel_endpoint *endpoint, struct keel_matcher *matcher,
			 struct keel_op *op, const struct keel_request *request,
			 const struct keel_peer *peer)
{
	for (bool full = false; !full;) {
		struct keel_unexpected *stored = unexpected_of(
			keel_match_find_arrived(matcher, request->tag, ~request->ignore, peer));
		struct keel_op *target = op;

		if (!stored)
			return false;
		if (request->flags & FI_MULTI_RECV) {
			/* Posting it would let later messages overtake those that wait. */
			if (!keel_op_available(endpoint->domain)) {
				abandon(endpoint, op);
				break;
			}
			target = keel_delivery_carve(endpoint, op, stored->envelope.length);
		}
		full = target == op || op->settled;
		keel_match_remove_arrived(matcher, &stored->arrived);
		deliver_stored(endpoint, target, stored);
	}
	return true;
}

ssize_t keel_receive(struct keel_endpoint *endpoint, const struct keel_request *request)
{
	uint64_t flags = request->flags;
	struct keel_matcher *matcher = keel_matcher_for(endpoint, keel_has_of_flags(flags));
	struct keel_peer *peer = NULL;
	struct keel_op *op;
	int error = 0;

	if (((flags & FI_MULTI_RECV) && request->buffers.count != 1) ||
	    (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD)
		return -FI_EINVAL;
	if (keel_cq_is_full(endpoint->receive_cq))
		return -FI_EAGAIN;
	if (!keel_op_available(endpoint->domain) || !keel_match_may_post(matcher))
		return -FI_ENOMEM;
	if ((flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
		return receive_claimed(endpoint, matcher, request);
	if ((request->address | endpoint->any_source) != FI_ADDR_UNSPEC)
		error = keel_peer_resolve(endpoint, request->address, &peer);
	if (error)
		return error;

	op = new_receive(endpoint, request);
	if (flags & FI_PEEK) {
		peek(endpoint, matcher, op,
		     unexpected_of(keel_match_find_arrived(matcher, request->tag, ~request->ignore,
							   peer)));
	} else if (take_waiting(endpoint, matcher, op, request, peer)) {
		return 0;
	} else if (peer && peer->link.state == FI_KEEL_PEER_LOST) {
		keel_op_blame_peer(op, peer);
		abandon(endpoint, op);
	} else {
		if (request->buffers.count == 1 && !endpoint->counters[KEEL_COUNT_RECEIVE] &&
		    (flags & (FI_COMPLETION | FI_MULTI_RECV)) == FI_COMPLETION)
			op->quick_limit = request->buffers.length + 1;
		keel_match_post(matcher, &op->posted, request->tag, ~request->ignore, peer);
	}
	return 0;
}

static const void *context_of(const struct keel_posted *posted)
{
	return container_of(posted, struct keel_op, posted)->entry.op_context;
}

/* Ends a posted receive: as cancelled, or with the error of a peer that is gone. */
static void withdraw(struct keel_endpoint *endpoint, struct keel_posted *posted,
		     const struct keel_peer *gone)
{
	struct keel_op *op = keel_delivery_op(endpoint, posted);

	keel_match_remove_posted(posted);
	op->error = FI_ECANCELED;
	if (gone)
		keel_op_blame_peer(op, gone);
	abandon(endpoint, op);
}

bool keel_receive_cancel(struct keel_endpoint *endpoint, void *context)
{
	struct keel_posted *posted = NULL;

	for (size_t i = 0; i < count_of(endpoint->matchers) && context && !posted; i++)
		posted = keel_match_pick_posted(&endpoint->matchers[i], context_of, context, NULL);
	if (posted)
		withdraw(endpoint, posted, NULL);
	return posted;
}

void keel_receive_fail_directed(struct keel_endpoint *endpoint, const struct keel_peer *peer)
{
	struct keel_posted *posted;

	for (size_t i = 0; i < count_of(endpoint->matchers); i++)
		while ((posted = keel_match_pick_posted(&endpoint->matchers[i], context_of, NULL,
							peer)))
			withdraw(endpoint, posted, peer);
}

void keel_receive_drop_posted(struct keel_endpoint *endpoint)
{
	struct keel_op_queue all = {0};

	for (size_t i = 0; i < count_of(endpoint->matchers); i++) {
		struct keel_posted *posted = NULL;
		size_t bucket = 0;

		while ((posted = keel_match_next_posted(&endpoint->matchers[i], &bucket, posted)))
			keel_op_queue_append(&all, keel_op_of_posted(posted));
	}
	while (all.first)
		withdraw(endpoint, &keel_op_queue_take(&all)->posted, NULL);
}

static void free_messages(struct keel_taglist *list)
{
	struct keel_taglist_entry *entry, *next;

	DL_FOREACH_SAFE2(list->oldest, entry, next, newer)
		free(unexpected_of(keel_arrived_of(entry)));
	keel_taglist_destroy(list);
}

void keel_receive_drop_unexpected(struct keel_endpoint *endpoint)
{
	for (size_t i = 0; i < count_of(endpoint->matchers); i++) {
		free_messages(&endpoint->matchers[i].arrived);
		free_messages(&endpoint->matchers[i].claimed);
	}
}
