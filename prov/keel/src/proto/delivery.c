/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/delivery.h"

#include "proto/rendezvous.h"

struct keel_op *keel_delivery_op(struct keel_endpoint *endpoint, struct keel_posted *posted)
{
	struct keel_op *op = keel_op_of_posted(posted);
	bool has_tag = posted->pattern->matcher == keel_matcher_for(endpoint, KEEL_HAS_TAG);

	if (op->fast_limit) {
		keel_buffers_set(&op->buffers, op->entry.buf, op->fast_limit - 1);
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

inline void keel_delivery_describe(struct keel_endpoint *endpoint, struct keel_op *op,
				   const struct keel_message *message)
{
	op->entry.flags = FI_RECV | keel_flags_of_has(message->envelope.has);
	/* A receive of a shared context learns only now which endpoint reports it. */
	op->flags |= keel_front_or(message->front, endpoint)->receive_completion;
	op->front = message->front;
	op->entry.len = message->envelope.length;
	op->entry.tag = message->envelope.tag;
	op->entry.data = message->envelope.data;
	op->source = keel_endpoint_source(endpoint, &message->peer->core);
}

void keel_delivery_start(struct keel_endpoint *endpoint, struct keel_op *op,
			 const struct keel_message *message)
{
	struct keel_endpoint_peer *peer = message->peer;
	size_t length = message->envelope.length;

	keel_delivery_describe(endpoint, op, message);
	if (keel_unlikely(endpoint->reports_strangers))
		keel_source_note_stranger(endpoint, op, peer);
	op->end = MIN(length, op->buffers.length);
	if (op->end < length && !(op->flags & FI_DISCARD)) {
		op->error = FI_ETRUNC;
		op->entry.len = op->end;
		op->overflow = length - op->end;
	}
	if (!message->remote_id)
		keel_op_scatter(endpoint, op, message->content, message->content_size);
	if (!message->remote_id && op->offset == length) {
		keel_op_finish(endpoint, op);
	} else if (keel_peer_is_gone(&peer->core)) {
		if (!(op->flags & FI_DISCARD))
			keel_op_blame_peer(op, peer);
		keel_op_finish(endpoint, op);
	} else if (message->remote_id) {
		keel_rendezvous_fetch(endpoint, op, message);
	} else {
		keel_op_link(op, peer);
		keel_op_expect_fragments(op, length - op->offset);
	}
}

void keel_delivery_fail(struct keel_endpoint *endpoint, struct keel_op *op,
			const struct keel_message *message, int error)
{
	keel_delivery_describe(endpoint, op, message);
	if (!(op->flags & FI_DISCARD)) {
		op->error = error;
		op->explanation = strdup("the sender could not copy its device memory");
	}
	keel_op_finish(endpoint, op);
}

/* Completes a receive that was carved out of a multi-receive buffer. */
static void finish_part(struct keel_endpoint *endpoint, struct keel_op *op,
			struct keel_endpoint_peer *peer KEEL_UNUSED)
{
	struct keel_op *parent = op->receive.parent;
	bool last = !--parent->receive.parts && parent->state == KEEL_OP_WAIT_PARTS;
	bool releases = last && !op->error && !parent->error;

	if (releases) {
		op->entry.flags |= FI_MULTI_RECV;
		op->flags |= FI_COMPLETION;
		keel_pool_put(&endpoint->engine->ops, parent);
	}
	if (last && !releases)
		parent->front = op->front;
	keel_op_complete(endpoint, op);
	if (last && !releases)
		keel_delivery_release_buffer(endpoint, parent);
}

struct keel_op *keel_delivery_carve(struct keel_endpoint *endpoint, struct keel_op *parent,
				    size_t length)
{
	struct keel_op *part =
		keel_op_new(endpoint->engine, KEEL_OP_RECEIVE, parent->entry.op_context, 0,
			    parent->flags & FI_COMPLETION);
	struct iovec rest = keel_buffers_at(&parent->buffers, parent->offset);

	length = MIN(length, rest.iov_len);
	keel_buffers_set(&part->buffers, rest.iov_base, length);
	part->buffers.gpus[0] = parent->buffers.gpus[0];
	part->entry.buf = rest.iov_base;
	part->receive.parent = parent;
	part->finish = finish_part;
	parent->receive.parts++;
	parent->offset += length;
	if (rest.iov_len - length < MAX(endpoint->receiver->min_multi_receive, 1))
		parent->state = KEEL_OP_WAIT_PARTS;
	return part;
}

void keel_delivery_release_buffer(struct keel_endpoint *endpoint, struct keel_op *parent)
{
	parent->entry.flags = parent->error ? parent->entry.flags | FI_MULTI_RECV : FI_MULTI_RECV;
	parent->flags |= FI_COMPLETION;
	keel_op_complete(endpoint, parent);
}
