/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts, peeks at and withdraws receives. */
#include "proto/receive.h"

#include "proto/unexpected.h"

static struct keel_op *new_receive(struct keel_endpoint *endpoint,
				   const struct keel_request *request)
{
	uint64_t flags = request->flags;
	struct keel_op *op = keel_op_new(endpoint->engine, KEEL_OP_RECEIVE, request->context,
					 FI_RECV | (flags & (FI_MSG | FI_TAGGED)), flags);

	op->entry.tag = request->tag;
	op->receive.parts = 0;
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
	keel_unexpected_deliver(new_receive(endpoint, request), keel_unexpected_of(entry));
	return 0;
}

static void peek(struct keel_endpoint *endpoint, struct keel_matcher *matcher, struct keel_op *op,
		 struct keel_unexpected *stored)
{
	struct keel_message message;

	op->flags |= FI_COMPLETION;
	if (!stored) {
		op->error = FI_ENOMSG;
		keel_op_complete(endpoint, op);
		return;
	}
	if (op->flags & (FI_CLAIM | FI_DISCARD))
		keel_taglist_remove(&matcher->arrived, &stored->entry);
	if (op->flags & FI_DISCARD) {
		keel_unexpected_deliver(op, stored);
		return;
	}
	if (op->flags & FI_CLAIM) {
		stored->entry.tag = (uintptr_t)op->entry.op_context;
		keel_taglist_add(&matcher->claimed, &stored->entry);
		if (stored->remote_id)
			keel_unexpected_rts(stored)->claimed = true;
	}
	message = keel_unexpected_message(stored);
	endpoint = keel_peer_endpoint(&message.peer->core);
	keel_delivery_describe(endpoint, op, &message);
	keel_op_complete(endpoint, op);
}

/* Ends a receive that is not posted and gets no further message. */
static void abandon(struct keel_endpoint *endpoint, struct keel_op *op)
{
	op->state = KEEL_OP_WAIT_PARTS;
	if (!(op->flags & FI_MULTI_RECV))
		keel_op_complete(endpoint, op);
	else if (!op->receive.parts)
		keel_delivery_release_buffer(endpoint, op);
}

/* Gives a new receive the unexpected messages that fit it. False if it has room for more. */
static bool take_waiting(struct keel_endpoint *endpoint, struct keel_matcher *matcher,
			 struct keel_op *op, const struct keel_request *request, const void *source)
{
	for (bool full = false; !full;) {
		struct keel_unexpected *stored = keel_unexpected_of(
			keel_match_find_arrived(matcher, request->tag, ~request->ignore, source));
		struct keel_op *target = op;

		if (!stored)
			return false;
		if (request->flags & FI_MULTI_RECV) {
			/* Posting the buffer would let later messages overtake those that wait. */
			if (!keel_op_available(endpoint->engine)) {
				abandon(endpoint, op);
				break;
			}
			target = keel_delivery_carve(endpoint, op, stored->envelope.length);
		}
		full = target == op || op->state == KEEL_OP_WAIT_PARTS;
		keel_taglist_remove(&matcher->arrived, &stored->entry);
		keel_unexpected_deliver(target, stored);
	}
	return true;
}

ssize_t keel_receive(struct keel_endpoint *endpoint, const struct keel_request *request)
{
	uint64_t flags = request->flags;
	struct keel_matcher *matcher = keel_matcher_for(endpoint, keel_has_of_flags(flags));
	struct keel_endpoint_peer *peer = NULL;
	const void *source;
	struct keel_op *op;
	int error = 0;

	if (((flags & FI_MULTI_RECV) && request->buffers.count != 1) ||
	    (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD)
		return -FI_EINVAL;
	if (keel_cq_is_full(endpoint->receive_cq))
		return -FI_EAGAIN;
	if (!keel_op_available(endpoint->engine) || !keel_match_may_post(matcher))
		return -FI_ENOMEM;
	if ((flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
		return receive_claimed(endpoint, matcher, request);
	/* A receive names an endpoint, whichever of its contexts sends. */
	if ((request->address | endpoint->any_source) != FI_ADDR_UNSPEC)
		error = keel_endpoint_resolve(
			endpoint, keel_av_table_index(endpoint->av_table, request->address), &peer);
	if (error)
		return error;

	source = peer ? peer->core.source : NULL;
	op = new_receive(endpoint, request);
	if (flags & FI_PEEK) {
		peek(endpoint, matcher, op,
		     keel_unexpected_of(keel_match_find_arrived(matcher, request->tag,
								~request->ignore, source)));
	} else if (take_waiting(endpoint, matcher, op, request, source)) {
		return 0;
	} else if (peer && keel_peer_is_lost(&peer->core)) {
		keel_op_blame_peer(op, peer);
		abandon(endpoint, op);
	} else if (endpoint->receive_error) {
		op->error = endpoint->receive_error;
		abandon(endpoint, op);
	} else {
		if (request->buffers.count == 1 && !request->buffers.on_gpu &&
		    !endpoint->reports_strangers &&
		    (flags & (FI_COMPLETION | FI_MULTI_RECV)) == FI_COMPLETION)
			op->fast_limit = request->buffers.length + 1;
		keel_match_post(matcher, &op->posted, request->tag, ~request->ignore, source);
	}
	return 0;
}

static const void *context_of(const struct keel_posted *posted)
{
	return container_of(posted, struct keel_op, posted)->entry.op_context;
}

/* Ends a posted receive: as cancelled, or with the error of a peer that is gone. */
static void withdraw(struct keel_endpoint *endpoint, struct keel_posted *posted,
		     const struct keel_endpoint_peer *gone)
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
		posted = keel_match_pick_posted(keel_matcher_for(endpoint, i), context_of, context,
						NULL);
	if (posted)
		withdraw(endpoint, posted, NULL);
	return posted;
}

void keel_receive_fail_directed(struct keel_endpoint *endpoint,
				const struct keel_endpoint_peer *peer)
{
	struct keel_posted *posted;

	for (size_t i = 0; i < count_of(endpoint->matchers); i++)
		while ((posted = keel_match_pick_posted(keel_matcher_for(endpoint, i), context_of,
							NULL, peer->core.source)))
			withdraw(endpoint, posted, peer);
}

static void withdraw_all(struct keel_endpoint *endpoint, const struct keel_endpoint_peer *gone)
{
	struct keel_op_queue all = {0};

	for (size_t i = 0; i < count_of(endpoint->matchers); i++) {
		struct keel_posted *posted = NULL;
		size_t bucket = 0;

		while ((posted = keel_match_next_posted(&endpoint->matchers[i], &bucket, posted)))
			keel_op_queue_append(&all, keel_op_of_posted(posted));
	}
	while (all.first)
		withdraw(endpoint, &keel_op_queue_take(&all)->posted, gone);
}

void keel_receive_drop_posted(struct keel_endpoint *endpoint)
{
	withdraw_all(endpoint, NULL);
}

void keel_receive_refuse_more(struct keel_endpoint *front, const struct keel_endpoint_peer *lost)
{
	/* A shared context's receives are for its other members too. */
	if (front->receiver != front)
		return;
	front->receive_error = lost ? lost->core.error : FI_ECANCELED;
	front->fast_receive_limit = 0;
	withdraw_all(front, lost);
}
