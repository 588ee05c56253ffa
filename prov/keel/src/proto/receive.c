/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/receive.h"

#include <stdlib.h>

#include "proto/atomic.h"
#include "proto/budget.h"
#include "proto/rendezvous.h"
#include "proto/rma.h"

/* A message as far as it is here: in a packet, or stored as unexpected. */
struct message {
	struct keel_peer *peer;
	struct keel_envelope envelope;
	const uint8_t *content; /* payload, or windows */
	size_t content_size;
	uint64_t remote_id; /* 0 unless it is a rendezvous */
};

static struct keel_matcher *matcher_for(struct keel_endpoint *endpoint, uint32_t has)
{
	return &endpoint->matchers[has & KEEL_HAS_TAG];
}

/* Sets up the rest of a receive that keel_receive_quick() posted. */
static struct keel_op *extended(struct keel_endpoint *endpoint, struct keel_posted *posted)
{
	struct keel_op *op = keel_op_of_posted(posted);
	const struct keel_matcher *tagged = &endpoint->matchers[KEEL_HAS_TAG];
	bool has_tag = posted->pattern >= tagged->patterns &&
		       posted->pattern < tagged->patterns + KEEL_PATTERNS;

	if (op->quick_limit) {
		keel_buffers_set(&op->buffers, op->entry.buf, op->quick_limit - 1);
		op->entry = (struct fi_cq_tagged_entry){
			.op_context = op->entry.op_context,
			.flags = FI_RECV | (has_tag ? FI_TAGGED : FI_MSG),
			.buf = op->entry.buf,
			.tag = posted->tag,
		};
		op->flags = FI_COMPLETION;
		keel_op_extend(op, KEEL_OP_RECEIVE);
	}
	return op;
}

static void describe(struct keel_endpoint *endpoint, struct keel_op *op,
		     const struct message *message)
{
	op->entry.flags = FI_RECV | keel_flags_of_has(message->envelope.has);
	op->entry.len = message->envelope.length;
	op->entry.tag = message->envelope.tag;
	op->entry.data = message->envelope.data;
	if (endpoint->reports_source)
		op->source =
			keel_directory_find(endpoint->directory, message->peer->link.address.id);
}

/* Starts to fill a receive that is no longer posted. */
static void deliver(struct keel_endpoint *endpoint, struct keel_op *op,
		    const struct message *message)
{
	struct keel_peer *peer = message->peer;
	size_t length = message->envelope.length;

	describe(endpoint, op, message);
	op->end = MIN(length, op->buffers.length);
	if (op->end < length && !(op->flags & FI_DISCARD)) {
		op->error = FI_ETRUNC;
		op->entry.len = op->end;
		op->overflow = length - op->end;
	}
	if (!message->remote_id) {
		keel_scatter(&op->buffers, 0, message->content, message->content_size);
		op->offset = message->content_size;
	}
	if (!message->remote_id && op->offset == length) {
		keel_op_finish(endpoint, op);
	} else if (keel_link_is_gone(&peer->link)) {
		if (!(op->flags & FI_DISCARD))
			keel_op_blame_peer(op, peer);
		keel_op_finish(endpoint, op);
	} else if (message->remote_id) {
		keel_rendezvous_fetch(endpoint, op, peer, message->remote_id, message->content,
				      message->content_size);
	} else {
		keel_op_tie(op, peer);
		peer->incoming_op = op;
		peer->incoming_message = NULL;
		peer->incoming_missing = length - op->offset;
	}
}

/* Takes the next part of a multi-receive buffer, which is settled once too little is left. */
static struct keel_op *carve(struct keel_endpoint *endpoint, struct keel_op *parent, size_t length)
{
	struct keel_op *part =
		keel_op_new(endpoint->domain, KEEL_OP_RECEIVE, parent->entry.op_context, 0,
			    parent->flags & FI_COMPLETION);
	struct iovec rest = keel_buffers_at(&parent->buffers, parent->offset);

	length = MIN(length, rest.iov_len);
	keel_buffers_set(&part->buffers, rest.iov_base, length);
	part->entry.buf = rest.iov_base;
	part->parent = parent;
	parent->children++;
	parent->offset += length;
	parent->settled = rest.iov_len - length < MAX(endpoint->min_multi_receive, 1);
	return part;
}

static void release_buffer(struct keel_endpoint *endpoint, struct keel_op *parent)
{
	parent->entry.flags = parent->error ? parent->entry.flags | FI_MULTI_RECV : FI_MULTI_RECV;
	parent->flags |= FI_COMPLETION;
	keel_op_complete(endpoint, parent);
}

void keel_receive_finish_part(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_op *parent = op->parent;
	bool last = !--parent->children && parent->settled;
	bool announces = last && !op->error && !parent->error;

	if (announces) {
		op->entry.flags |= FI_MULTI_RECV;
		op->flags |= FI_COMPLETION;
		keel_pool_put(&endpoint->domain->ops, parent);
	}
	keel_op_complete(endpoint, op);
	if (last && !announces)
		release_buffer(endpoint, parent);
}

static size_t stored_size(const struct message *message)
{
	return message->remote_id ? message->content_size : message->envelope.length;
}

static enum keel_handling store(struct keel_endpoint *endpoint, const struct message *message)
{
	size_t size = stored_size(message);
	struct keel_unexpected *stored = malloc(sizeof(*stored) + size);

	if (!stored)
		return KEEL_RETRY;
	*stored = (struct keel_unexpected){
		.arrived = {.tag = message->envelope.tag, .source = message->peer},
		.envelope = message->envelope,
		.remote_id = message->remote_id,
		.content_size = message->content_size,
	};
	keel_copy(stored->content, message->content, message->content_size);
	keel_match_add_arrived(matcher_for(endpoint, message->envelope.has), &stored->arrived);
	endpoint->link.stats.unexpected_messages++;
	keel_budget_charge(endpoint, message->peer, size);
	if (size > message->content_size) {
		message->peer->incoming_message = stored;
		message->peer->incoming_missing = size - message->content_size;
	}
	return KEEL_HANDLED;
}

static enum keel_handling arrive(struct keel_endpoint *endpoint, const struct message *message)
{
	struct keel_posted *posted = keel_match_find_posted(
		matcher_for(endpoint, message->envelope.has), message->envelope.tag, message->peer);
	struct keel_op *op, *target;

	if (message->peer->incoming_missing)
		return KEEL_MALFORMED;
	if (!posted)
		return store(endpoint, message);
	op = target = extended(endpoint, posted);
	if (op->flags & FI_MULTI_RECV) {
		if (!keel_op_available(endpoint->domain))
			return KEEL_RETRY;
		target = carve(endpoint, op, message->envelope.length);
	}
	if (target == op || op->settled)
		keel_match_remove_posted(posted);
	deliver(endpoint, target, message);
	return KEEL_HANDLED;
}

enum keel_handling keel_receive_eager(struct keel_endpoint *endpoint,
				      const struct keel_packet *packet)
{
	uint32_t header_size = keel_eager_header_size(packet->type);
	size_t length = packet->length - header_size;
	uint64_t tag, data;

	keel_eager_read_header(packet->body, packet->type, &tag, &data);
	return arrive(endpoint, &(struct message){keel_peer_of(packet->peer),
						  {tag, data, length, packet->type, 0},
						  packet->body + header_size,
						  length,
						  0});
}

enum keel_handling keel_receive_start(struct keel_endpoint *endpoint,
				      const struct keel_packet *packet)
{
	const struct keel_envelope *envelope = (const void *)packet->body;
	struct message message = {keel_peer_of(packet->peer), *envelope,
				  (const uint8_t *)(envelope + 1),
				  packet->length - sizeof(*envelope), 0};

	if (message.content_size > envelope->length || envelope->length > KEEL_MAX_EAGER_LIMIT)
		return KEEL_MALFORMED;
	return arrive(endpoint, &message);
}

enum keel_handling keel_receive_rendezvous(struct keel_endpoint *endpoint,
					   const struct keel_packet *packet)
{
	const struct keel_rendezvous *rendezvous = (const void *)packet->body;
	struct message message = {keel_peer_of(packet->peer), rendezvous->envelope,
				  (const uint8_t *)(rendezvous + 1),
				  packet->length - sizeof(*rendezvous), rendezvous->id};

	if (!rendezvous->id || message.content_size % sizeof(struct keel_window) ||
	    message.content_size > KEEL_IOV_LIMIT * sizeof(struct keel_window))
		return KEEL_MALFORMED;
	return arrive(endpoint, &message);
}

enum keel_handling keel_receive_more(struct keel_endpoint *endpoint,
				     const struct keel_packet *packet)
{
	struct keel_peer *peer = keel_peer_of(packet->peer);
	struct keel_unexpected *stored = peer->incoming_message;
	struct keel_op *op = peer->incoming_op;

	if (!packet->length || packet->length > peer->incoming_missing)
		return KEEL_MALFORMED;
	peer->incoming_missing -= packet->length;
	if (!peer->incoming_missing) {
		peer->incoming_op = NULL;
		peer->incoming_message = NULL;
	}
	if (stored) {
		memcpy(stored->content + stored->content_size, packet->body, packet->length);
		stored->content_size += packet->length;
	} else if (op->kind == KEEL_OP_REMOTE_ACCESS && op->copy) {
		keel_atomic_store(endpoint, op, packet->body, packet->length);
	} else if (op->kind == KEEL_OP_REMOTE_ACCESS) {
		keel_rma_store(endpoint, op, packet->body, packet->length);
	} else {
		keel_scatter(&op->buffers, op->offset, packet->body, packet->length);
		op->offset += packet->length;
		if (!peer->incoming_missing)
			keel_op_finish(endpoint, op);
	}
	return KEEL_HANDLED;
}

static struct keel_unexpected *unexpected_of(struct keel_arrived *arrived)
{
	return arrived ? container_of(arrived, struct keel_unexpected, arrived) : NULL;
}

static struct message message_of(const struct keel_unexpected *stored)
{
	return (struct message){(struct keel_peer *)stored->arrived.source, stored->envelope,
				stored->content, stored->content_size, stored->remote_id};
}

/* For a stored message that is in no list any more. */
static void deliver_stored(struct keel_endpoint *endpoint, struct keel_op *op,
			   struct keel_unexpected *stored)
{
	struct message message = message_of(stored);

	if (message.peer->incoming_message == stored)
		message.peer->incoming_message = NULL;
	deliver(endpoint, op, &message);
	free(stored);
	keel_budget_refund(endpoint, message.peer, stored_size(&message));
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
	struct message message;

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
	describe(endpoint, op, &message);
	keel_op_complete(endpoint, op);
}

/* Ends a receive that is not posted and gets no further message. */
static void abandon(struct keel_endpoint *endpoint, struct keel_op *op)
{
	op->settled = true;
	if (!(op->flags & FI_MULTI_RECV))
		keel_op_complete(endpoint, op);
	else if (!op->children)
		release_buffer(endpoint, op);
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
			target = carve(endpoint, op, stored->envelope.length);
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
	struct keel_matcher *matcher = matcher_for(endpoint, keel_has_of_flags(flags));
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
			extended(endpoint, posted)->error = FI_ECANCELED;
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
