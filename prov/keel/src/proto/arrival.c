/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes messages as they arrive: into their receive, or into the store of unexpected ones. */
#include "proto/atomic.h"
#include "proto/channel.h"
#include "proto/rendezvous.h"
#include "proto/rma.h"
#include "proto/timing.h"
#include "proto/unexpected.h"

/* A carrier posts no receive, so what comes for no open front is stored in its own matchers. */
static enum keel_handling turn_away(struct keel_endpoint *endpoint,
				    const struct keel_message *message)
{
	enum keel_handling handling = keel_unexpected_store(endpoint, message);

	keel_unexpected_drop_for(endpoint, NULL);
	return handling;
}

KEEL_INLINE enum keel_handling arrive(struct keel_endpoint *endpoint, struct keel_message *message)
{
	struct keel_endpoint *front = keel_channel_front(endpoint, message->peer);
	struct keel_endpoint *receiver = keel_front_or(front, endpoint);
	struct keel_matcher *matcher = keel_matcher_for(receiver, message->envelope.has);
	struct keel_match match =
		keel_match_find_posted(matcher, message->envelope.tag, message->peer->core.source);
	struct keel_op *op, *target;

	if (message->peer->incoming_missing)
		return KEEL_MALFORMED;
	message->front = front;
	if (!match.receive)
		return receiver->channels ? turn_away(endpoint, message)
					  : keel_unexpected_store(endpoint, message);
	op = target = keel_delivery_op(receiver, match.receive);
	if (op->flags & FI_MULTI_RECV) {
		if (!keel_op_available(endpoint->engine))
			return KEEL_RETRY;
		target = keel_delivery_carve(receiver, op, message->envelope.length);
	}
	if (target == op || op->state == KEEL_OP_WAIT_PARTS)
		keel_match_take(matcher, match);
	keel_delivery_start(endpoint, target, message);
	return KEEL_HANDLED;
}

enum keel_handling keel_eager_arrived(struct keel_endpoint *endpoint,
				      const struct keel_packet *packet)
{
	uint32_t header_size = keel_eager_header_size(packet->type);
	size_t length = packet->length - header_size;
	uint64_t tag, data;

	keel_eager_read_header(packet->body, packet->type, &tag, &data);
	return arrive(endpoint, &(struct keel_message){keel_endpoint_peer_of(packet->peer),
						       {tag, data, length, packet->type, 0},
						       packet->body + header_size,
						       length,
						       0,
						       NULL});
}

enum keel_handling keel_first_fragment_arrived(struct keel_endpoint *endpoint,
					       const struct keel_packet *packet)
{
	const struct keel_envelope *envelope = (const void *)packet->body;
	struct keel_message message = {
		keel_endpoint_peer_of(packet->peer), *envelope, (const uint8_t *)(envelope + 1),
		packet->length - sizeof(*envelope),  0,		NULL};

	if (message.content_size > envelope->length || envelope->length > KEEL_MAX_EAGER_LIMIT)
		return KEEL_MALFORMED;
	keel_timing_start(message.peer, envelope->length, 0);
	return arrive(endpoint, &message);
}

enum keel_handling keel_rts_arrived(struct keel_endpoint *endpoint,
				    const struct keel_packet *packet)
{
	const struct keel_rts *rts = (const void *)packet->body;
	struct keel_message message = {
		keel_endpoint_peer_of(packet->peer), rts->envelope, (const uint8_t *)(rts + 1),
		packet->length - sizeof(*rts),	     rts->id,	    NULL};

	if (!rts->id || !keel_rendezvous_are_iovs(message.content_size))
		return KEEL_MALFORMED;
	if (keel_unlikely(message.envelope.flags & KEEL_FENCED) &&
	    !keel_fence_arrived(endpoint, message.peer, message.remote_id))
		return KEEL_RETRY;
	return arrive(endpoint, &message);
}

enum keel_handling keel_middle_fragment_arrived(struct keel_endpoint *endpoint,
						const struct keel_packet *packet)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	struct keel_unexpected *stored = peer->incoming_message;
	struct keel_op *op = peer->incoming_op;

	if (!packet->length || packet->length > peer->incoming_missing)
		return KEEL_MALFORMED;
	peer->incoming_missing -= packet->length;
	if (!peer->incoming_missing) {
		peer->incoming_op = NULL;
		peer->incoming_message = NULL;
		keel_timing_end(peer, 0, stored ? KEEL_TIMED_UNEXPECTED_COPY : KEEL_TIMED_COPY);
	}
	KEEL_ASSERT(stored || op->state == KEEL_OP_WAIT_FRAGMENTS);
	if (stored) {
		memcpy(stored->content + stored->content_size, packet->body, packet->length);
		stored->content_size += packet->length;
	} else if (op->kind == KEEL_OP_REMOTE_ATOMIC) {
		keel_atomic_store(endpoint, op, packet->body, packet->length);
	} else if (op->kind == KEEL_OP_REMOTE_RMA) {
		keel_rma_store(endpoint, op, packet->body, packet->length);
	} else {
		keel_op_scatter(endpoint, op, packet->body, packet->length);
		if (!peer->incoming_missing)
			keel_op_finish(endpoint, op);
	}
	return KEEL_HANDLED;
}
