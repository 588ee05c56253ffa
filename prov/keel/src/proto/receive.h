/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting receives, and bringing them together with messages. */
#ifndef KEEL_PROTO_RECEIVE_H
#define KEEL_PROTO_RECEIVE_H

#include "proto/send.h"

/* What a packet's handler made of it. */
enum keel_handling {
	KEEL_HANDLED,
	KEEL_RETRY, /* memory is short; nothing has changed */
	KEEL_MALFORMED,
};

typedef enum keel_handling keel_handler(struct keel_endpoint *endpoint,
					const struct keel_packet *packet);

keel_handler keel_receive_eager, keel_receive_start, keel_receive_more, keel_receive_rendezvous;

/* Also peeks, claims and discards. */
ssize_t keel_receive(struct keel_endpoint *endpoint, const struct keel_request *request);

/* False if no receive with this context is waiting for a message. */
bool keel_receive_cancel(struct keel_endpoint *endpoint, void *context);
void keel_receive_fail_directed(struct keel_endpoint *endpoint, const struct keel_peer *peer);

/* For an endpoint that closes. */
void keel_receive_drop_posted(struct keel_endpoint *endpoint);

KEEL_INLINE struct keel_op *keel_op_of_posted(struct keel_posted *posted)
{
	return container_of(posted, struct keel_op, posted);
}

/* A receive into one buffer, with the endpoint's default flags. */
struct keel_quick_receive {
	bool tagged;
	void *buffer;
	size_t length;
	fi_addr_t address;
	uint64_t tag;

	/* These two come on the stack. Read only when they are needed, they take no register. */
	const volatile uint64_t *ignore;
	void *const volatile *context;
};

KEEL_INLINE bool keel_receive_quick_from(struct keel_domain *domain, struct keel_endpoint *endpoint,
					 const struct keel_quick_receive *receive,
					 const struct keel_peer *peer, bool searches)
{
	struct keel_matcher *matcher = &endpoint->matchers[receive->tagged];
	struct keel_bucket *bucket;
	struct keel_op *op;

	if (keel_unlikely(receive->length >= endpoint->quick_receive_limit ||
			  keel_cq_is_full(endpoint->receive_cq) || !domain->ops.free))
		return false;
	if (keel_unlikely(matcher->arrived.oldest) &&
	    (!searches || keel_match_find_arrived(matcher, receive->tag, ~*receive->ignore, peer)))
		return false;
	bucket = keel_match_routine_bucket(matcher, receive->tag, ~*receive->ignore, peer);
	if (keel_unlikely(!bucket))
		return false;
	op = keel_pool_take(&domain->ops);
	op->entry.buf = receive->buffer;
	op->quick_limit = receive->length + 1;
	op->entry.op_context = *receive->context;
	keel_match_insert(matcher, bucket, &op->posted, receive->tag, peer);
	return true;
}

/*
 * Posts it if no message waits for it; without `searches`, only if none waits at all.
 * False means that nothing has changed.
 */
KEEL_INLINE bool keel_receive_quick(struct keel_domain *domain, struct keel_endpoint *endpoint,
				    const struct keel_quick_receive *receive, bool searches)
{
	struct keel_peer *peer;

	if (receive->address == FI_ADDR_UNSPEC || endpoint->any_source)
		return keel_receive_quick_from(domain, endpoint, receive, NULL, searches);
	peer = keel_peer_known(endpoint, receive->address);
	return keel_likely(peer) &&
	       keel_receive_quick_from(domain, endpoint, receive, peer, searches);
}

/* Takes the receive that a message of one packet matches, if the two need nothing more. */
KEEL_INLINE struct keel_op *keel_receive_take(struct keel_matcher *matcher, uint64_t tag,
					      const void *source, size_t length, bool tiny)
{
	struct keel_bucket *bucket = keel_match_recent_bucket(matcher, tag, source);
	struct keel_posted *posted = bucket->first;

	if (keel_likely(posted && !matcher->searches)) {
		if (keel_likely(keel_match_fits_recent(matcher, posted, tag, source))) {
			if (keel_unlikely(length >= keel_op_of_posted(posted)->quick_limit))
				return NULL;
			keel_match_take_recent(matcher, bucket, true, posted);
			return keel_op_of_posted(posted);
		}
		posted = keel_match_look_behind(matcher, posted, tag, source);
		if (posted && length < keel_op_of_posted(posted)->quick_limit) {
			keel_match_take_recent(matcher, bucket, false, posted);
			return keel_op_of_posted(posted);
		}
	} else if (!matcher->searches) {
		return NULL;
	}
	posted = tiny ? NULL : keel_match_search(matcher, tag, source);
	if (!posted || length >= keel_op_of_posted(posted)->quick_limit)
		return NULL;
	keel_match_remove_posted(posted);
	return keel_op_of_posted(posted);
}

KEEL_INLINE bool keel_receive_quick_eager(struct keel_endpoint *endpoint,
					  const struct keel_packet *packet, uint32_t has, bool tiny,
					  struct fi_cq_tagged_entry *entry)
{
	uint32_t header_size = keel_eager_header_size(has), length = packet->length - header_size;
	struct keel_op *op;
	uint64_t tag, data;

	/* This also catches a packet that is shorter than its header. */
	if (keel_unlikely(length > (tiny ? KEEL_TINY : KEEL_MAX_PAYLOAD)))
		return false;
	keel_eager_read_header(packet->body, has, &tag, &data);
	op = keel_receive_take(&endpoint->matchers[has & KEEL_HAS_TAG], tag, packet->peer, length,
			       tiny);
	if (keel_unlikely(!op))
		return false;
	*entry = (struct fi_cq_tagged_entry){op->entry.op_context,
					     FI_RECV | keel_flags_of_has(has),
					     length,
					     op->entry.buf,
					     data,
					     tag};
	keel_pool_put(&endpoint->domain->ops, op);
	keel_copy(op->entry.buf, packet->body + header_size, length);
	return true;
}

/*
 * Delivers an expected single-packet message, and writes its completion straight into the
 * application's array. With `tiny` it takes only what needs no call. False means that nothing has
 * changed.
 */
KEEL_INLINE bool keel_receive_into(struct keel_endpoint *endpoint, const struct keel_packet *packet,
				   bool tiny, struct fi_cq_tagged_entry *entry)
{
	if (packet->type == KEEL_HAS_TAG)
		return keel_receive_quick_eager(endpoint, packet, KEEL_HAS_TAG, tiny, entry);
	if (keel_likely(packet->type == (KEEL_HAS_TAG | KEEL_HAS_DATA)))
		return keel_receive_quick_eager(endpoint, packet, KEEL_HAS_TAG | KEEL_HAS_DATA,
						tiny, entry);
	return packet->type == 0 && keel_receive_quick_eager(endpoint, packet, 0, tiny, entry);
}

#endif
