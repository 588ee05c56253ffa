/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fast path: one send, one post and one delivery, each for a message of one packet with the
 * endpoint's default flags. Each either does all that is needed, or changes nothing and leaves the
 * case to the general path. transport/datapaths.h has the list that instantiates them.
 */
#ifndef KEEL_PROTO_FAST_H
#define KEEL_PROTO_FAST_H

#include "core/poll.h"
#include "proto/receive.h"

/* Callers fix `has` and `inject` at compile time. */
struct keel_fast_send {
	uint32_t has;
	bool inject;
	const void *buffer;
	size_t length;
	fi_addr_t address;
	uint64_t tag, data;
	void *context;
};

enum keel_fast_result {
	KEEL_FAST_REFUSED,
	KEEL_FAST_SENT,
	KEEL_FAST_SENT_TO_SLEEPER, /* the caller must call keel_peer_wake() */
};

_Static_assert(2 * sizeof(uint64_t) + KEEL_SHORT_PAYLOAD <= KEEL_SHORT_BODY, "must fit");

KEEL_INLINE void keel_fast_complete_send(enum keel_datapath datapath,
					 struct keel_endpoint *endpoint,
					 struct keel_endpoint_peer *peer,
					 const struct keel_fast_send *send, bool awaits_ack)
{
	struct keel_op *op;

	if (!awaits_ack)
		++*endpoint->send_count;
	if (send->inject)
		return;
	op = keel_pool_take(&endpoint->engine->ops);
	op->entry = (struct fi_cq_tagged_entry){
		.op_context = send->context,
		.flags = FI_SEND | keel_flags_of_has(send->has & KEEL_HAS_TAG),
	};
	op->error = 0;
	op->source = FI_ADDR_NOTAVAIL;
	if (awaits_ack) {
		op->flags = FI_COMPLETION;
		op->position = keel_peer_position(datapath, &peer->core);
		keel_op_queue_append(&peer->unacknowledged, op);
		keel_demand_list(endpoint, peer);
	} else {
		keel_cq_append(endpoint->send_cq, op);
	}
}

/* The body's first `last` bytes are written after the others. They include the header, or are 0. */
KEEL_INLINE void keel_fast_fill(uint8_t *body, uint32_t last, const struct keel_fast_send *send)
{
	size_t head = last - keel_eager_header_size(send->has);

	if (!last) {
		keel_copy(keel_eager_write_header(body, send->has, send->tag, send->data),
			  send->buffer, send->length);
		return;
	}
	keel_copy(body + last, (const uint8_t *)send->buffer + head, send->length - head);
	keel_copy(keel_eager_write_header(body, send->has, send->tag, send->data), send->buffer,
		  head);
}

/* A short message goes in a batch whose room was checked before; any other checks for itself. */
KEEL_INLINE enum keel_fast_result keel_fast_send_on(enum keel_datapath datapath, bool is_short,
						    struct keel_endpoint *endpoint,
						    struct keel_endpoint_peer *peer,
						    const struct keel_fast_send *send)
{
	uint32_t length = keel_eager_header_size(send->has) + send->length;
	uint32_t type = send->has | (send->inject ? KEEL_INJECTED : 0);
	bool awaits_ack = !send->inject && keel_send_awaits_ack(datapath, endpoint->send_flags);
	struct keel_worker *worker = &endpoint->worker;
	struct keel_peer *core = &peer->core;
	uint8_t *body = is_short ? keel_peer_reserve_short(datapath, worker, core)
				 : keel_peer_reserve(datapath, worker, core, length);
	bool sleeps = false;

	if (keel_unlikely(!body))
		return KEEL_FAST_REFUSED;
	keel_fast_fill(body, is_short ? 0 : keel_peer_polled_bytes(datapath, length), send);
	if (is_short) {
		core->lane.traffic->short_messages++;
		core->lane.traffic->short_bytes += send->length;
		sleeps = keel_peer_commit_short(datapath, worker, core, body, type, length,
						awaits_ack);
	} else {
		worker->interface.stats.eager_sends++;
		worker->interface.stats.eager_bytes += send->length;
		core->lane.traffic->other_bytes += send->length;
		keel_peer_commit(datapath, worker, core, body, type, length, awaits_ack);
		if (length <= KEEL_SHORT_BODY)
			keel_peer_expect_short(datapath, worker, core);
	}
	keel_fast_complete_send(datapath, endpoint, peer, send, awaits_ack);
	return keel_unlikely(sleeps) ? KEEL_FAST_SENT_TO_SLEEPER : KEEL_FAST_SENT;
}

/* The peer, if the endpoint has what the fast path needs for this send. */
KEEL_INLINE struct keel_endpoint_peer *keel_fast_peer(struct keel_endpoint *endpoint,
						      const struct keel_fast_send *send)
{
	if (send->inject ? send->length > KEEL_INJECT_SIZE
			 : keel_unlikely(send->length >= endpoint->fast_send_limit ||
					 !endpoint->engine->ops.free ||
					 keel_cq_is_full(endpoint->send_cq)))
		return NULL;
	return keel_endpoint_peer_at(endpoint, send->address);
}

/* With `leaf`, it takes only the short messages that need no call, and so saves few registers. */
KEEL_INLINE enum keel_fast_result keel_fast_send(bool leaf, struct keel_endpoint *endpoint,
						 struct keel_endpoint_peer *peer,
						 const struct keel_fast_send *send)
{
#define KEEL_SEND_ON(datapath)                                                                     \
	if (keel_likely(peer->core.lane.fast_path == (datapath))) {                                \
		if (leaf == keel_datapath_is_leaf(datapath) && send->length <= KEEL_SHORT_PAYLOAD) \
			result = keel_fast_send_on(datapath, true, endpoint, peer, send);          \
		return result || leaf ? result                                                     \
				      : keel_fast_send_on(datapath, false, endpoint, peer, send);  \
	}
	enum keel_fast_result result = KEEL_FAST_REFUSED;

	KEEL_DATAPATHS(KEEL_SEND_ON)
	return result;
#undef KEEL_SEND_ON
}

/* Callers fix `tagged` at compile time. */
struct keel_fast_receive {
	bool tagged;
	void *buffer;
	size_t length;
	fi_addr_t address;
	uint64_t tag;
	/* These two point to parameters that come on the stack, and are read only when needed. */
	const uint64_t *ignore;
	void *const *context;
};

KEEL_INLINE bool keel_fast_post_from(bool leaf, struct keel_engine *engine,
				     struct keel_endpoint *endpoint,
				     const struct keel_fast_receive *receive, const void *source)
{
	struct keel_matcher *matcher = &endpoint->matchers[receive->tagged];
	struct keel_bucket *bucket;
	struct keel_op *op;

	if (keel_unlikely(receive->length >= endpoint->fast_receive_limit ||
			  keel_cq_is_full(endpoint->receive_cq) || !engine->ops.free))
		return false;
	if (keel_unlikely(matcher->arrived.oldest) &&
	    (leaf || keel_match_find_arrived(matcher, receive->tag, ~*receive->ignore, source)))
		return false;
	bucket = keel_match_routine_bucket(matcher, receive->tag, ~*receive->ignore, source);
	if (keel_unlikely(!bucket))
		return false;
	op = keel_pool_take(&engine->ops);
	op->entry.buf = receive->buffer;
	op->fast_limit = receive->length + 1;
	op->entry.op_context = *receive->context;
	keel_match_insert(matcher, bucket, &op->posted, receive->tag, source);
	return true;
}

/* Posts a receive for which no message waits; with `leaf`, only if none waits at all. */
KEEL_INLINE bool keel_fast_post(bool leaf, struct keel_engine *engine,
				struct keel_endpoint *endpoint,
				const struct keel_fast_receive *receive)
{
	struct keel_endpoint_peer *peer;

	if (receive->address == FI_ADDR_UNSPEC || endpoint->any_source)
		return keel_fast_post_from(leaf, engine, endpoint, receive, NULL);
	peer = keel_endpoint_peer_at(endpoint, receive->address);
	if (keel_unlikely(!peer))
		return false;
	KEEL_ASSUME(peer->core.source);
	return keel_fast_post_from(leaf, engine, endpoint, receive, peer->core.source);
}

/* Takes the receive that a message matches, if it needs only to be filled. */
KEEL_INLINE struct keel_op *keel_fast_match(struct keel_matcher *matcher, uint64_t tag,
					    const void *source, size_t length, bool may_search)
{
	struct keel_bucket *bucket = keel_match_recent_bucket(matcher, tag, source);
	struct keel_posted *posted = bucket->first;

	if (keel_likely(posted && !matcher->searches)) {
		if (keel_likely(keel_match_fits_recent(matcher, posted, tag, source))) {
			if (keel_unlikely(length >= keel_op_of_posted(posted)->fast_limit))
				return NULL;
			keel_match_take_recent(matcher, bucket, true, posted);
			return keel_op_of_posted(posted);
		}
		posted = keel_match_look_behind(matcher, posted, tag, source);
		if (posted && length < keel_op_of_posted(posted)->fast_limit) {
			keel_match_take_recent(matcher, bucket, false, posted);
			return keel_op_of_posted(posted);
		}
	} else if (!matcher->searches) {
		return NULL;
	}
	posted = may_search ? keel_match_search(matcher, tag, source) : NULL;
	if (!posted || length >= keel_op_of_posted(posted)->fast_limit)
		return NULL;
	keel_match_remove_posted(posted);
	return keel_op_of_posted(posted);
}

KEEL_INLINE bool keel_fast_deliver_as(uint32_t has, bool leaf, struct keel_endpoint *endpoint,
				      const struct keel_packet *packet,
				      struct fi_cq_tagged_entry *entry)
{
	uint32_t header_size = keel_eager_header_size(has), length = packet->length - header_size;
	struct keel_op *op;
	uint64_t tag, data;

	/* This also catches a packet that is shorter than its header. */
	if (keel_unlikely(length > (leaf ? KEEL_SHORT_PAYLOAD : KEEL_MAX_PAYLOAD)))
		return false;
	keel_eager_read_header(packet->body, has, &tag, &data);
	op = keel_fast_match(&endpoint->matchers[has & KEEL_HAS_TAG], tag, packet->peer->source,
			     length, !leaf);
	if (keel_unlikely(!op))
		return false;
	*entry = (struct fi_cq_tagged_entry){op->entry.op_context,
					     FI_RECV | keel_flags_of_has(has),
					     length,
					     op->entry.buf,
					     data,
					     tag};
	keel_pool_put(&endpoint->engine->ops, op);
	keel_copy(op->entry.buf, packet->body + header_size, length);
	return true;
}

/*
 * Delivers an expected message, and writes its completion straight into the application's array.
 * The caller counts it. With `leaf`, it takes only the short messages that need no call.
 */
KEEL_INLINE bool keel_fast_deliver(bool leaf, struct keel_endpoint *endpoint,
				   const struct keel_packet *packet,
				   struct fi_cq_tagged_entry *entry)
{
	if (packet->type == KEEL_HAS_TAG)
		return keel_fast_deliver_as(KEEL_HAS_TAG, leaf, endpoint, packet, entry);
	if (keel_likely(packet->type == (KEEL_HAS_TAG | KEEL_HAS_DATA)))
		return keel_fast_deliver_as(KEEL_HAS_TAG | KEEL_HAS_DATA, leaf, endpoint, packet,
					    entry);
	return packet->type == 0 && keel_fast_deliver_as(0, leaf, endpoint, packet, entry);
}

#endif
