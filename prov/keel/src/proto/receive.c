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
	return (struct keel_message){(struct keel_peer *)stored->arrived.source, stored->envelope,
				     stored->content, stored->content_size, stored->remote_id};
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
static ssize_t receive_claimed(struct keel_endpoint *endpoint, const struct keel_request *request)
{
	struct keel_arrived *arrived;

	DL_FOREACH(endpoint->claimed, arrived) {
		if (unexpected_of(arrived)->claimant != request->context)
			continue;
		DL_DELETE(endpoint->claimed, arrived);
		deliver_stored(endpoint, new_receive(endpoint, request), unexpected_of(arrived));
		return 0;
	}
	keel_report("FI_CLAIM: no message was claimed with context %p", request->context);
	return -FI_EINVAL;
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
		stored->claimant = op->entry.op_context;
		DL_APPEND(endpoint->claimed, &stored->arrived);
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
	if (!keel_op_available(endpoint->domain))
		return -FI_ENOMEM;
	if ((flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
		return receive_claimed(endpoint, request);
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

/* Withdraws the receives that have this context, or this source, or all. Returns how many. */
static size_t withdraw(struct keel_endpoint *endpoint, const void *context,
		       const struct keel_peer *peer)
{
	size_t count = 0;

	for (size_t i = 0; i < count_of(endpoint->matchers); i++) {
		struct keel_matcher *matcher = &endpoint->matchers[i];
		size_t bucket = 0;
		struct keel_posted *next = keel_match_next_posted(matcher, &bucket, NULL);

		while (next && !(context && count)) {
			struct keel_posted *posted = next;
			struct keel_op *op = keel_op_of_posted(posted);

			next = keel_match_next_posted(matcher, &bucket, posted);
			if ((context && op->entry.op_context != context) ||
			    (peer && posted->source != peer))
				continue;
			keel_match_remove_posted(posted);
			keel_delivery_op(endpoint, posted)->error = FI_ECANCELED;
			if (peer)
				keel_op_blame_peer(op, peer);
			abandon(endpoint, op);
			count++;
		}
	}
	return count;
}

bool keel_receive_cancel(struct keel_endpoint *endpoint, void *context)
{
	return context && withdraw(endpoint, context, NULL);
}

void keel_receive_fail_directed(struct keel_endpoint *endpoint, const struct keel_peer *peer)
{
	withdraw(endpoint, NULL, peer);
}

void keel_receive_drop_posted(struct keel_endpoint *endpoint)
{
	withdraw(endpoint, NULL, NULL);
}

void keel_receive_drop_unexpected(struct keel_endpoint *endpoint)
{
	struct keel_arrived *arrived, *next;

	for (size_t i = 0; i < count_of(endpoint->matchers); i++)
		DL_FOREACH_SAFE2(endpoint->matchers[i].arrivals, arrived, next, newer)
			free(unexpected_of(arrived));
	DL_FOREACH_SAFE(endpoint->claimed, arrived, next)
		free(unexpected_of(arrived));
}
