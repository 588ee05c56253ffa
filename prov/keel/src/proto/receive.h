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

/* Drops every posted receive, or every waiting message, for an endpoint that closes. */
void keel_receive_drop_posted(struct keel_endpoint *endpoint);
void keel_receive_drop_unexpected(struct keel_endpoint *endpoint);

/* Completes a receive that was carved out of a multi-receive buffer. */
void keel_receive_finish_part(struct keel_endpoint *endpoint, struct keel_op *op);

KEEL_INLINE struct keel_op *keel_op_of_posted(struct keel_posted *posted)
{
	return container_of(posted, struct keel_op, posted);
}

KEEL_INLINE bool keel_receive_quick_from(struct keel_endpoint *endpoint,
					 struct keel_matcher *matcher, void *buffer, size_t length,
					 const struct keel_peer *peer, uint64_t tag, uint64_t keep,
					 void *context)
{
	struct keel_pool *ops = &endpoint->domain->ops;
	struct keel_op *op;

	if (keel_unlikely(length >= endpoint->quick_receive_limit || matcher->arrivals ||
			  !ops->free || keel_cq_is_full(endpoint->receive_cq) ||
			  !keel_match_is_routine(matcher, keep, peer)))
		return false;
	op = keel_pool_take(ops);
	op->entry.op_context = context;
	op->entry.buf = buffer;
	op->quick_limit = length + 1;
	keel_match_insert(matcher, matcher->recent, &op->posted, tag, keep, peer);
	return true;
}

/* Posts a plain receive if no message can be waiting for it. False means nothing has changed. */
KEEL_INLINE bool keel_receive_quick(struct keel_endpoint *endpoint, bool tagged, void *buffer,
				    size_t length, fi_addr_t address, uint64_t tag, uint64_t ignore,
				    void *context)
{
	struct keel_matcher *matcher = &endpoint->matchers[tagged];
	struct keel_peer *peer;

	if ((address | endpoint->any_source) == FI_ADDR_UNSPEC)
		return keel_receive_quick_from(endpoint, matcher, buffer, length, NULL, tag,
					       ~ignore, context);
	peer = keel_peer_known(endpoint, address);
	return keel_likely(peer) && keel_receive_quick_from(endpoint, matcher, buffer, length, peer,
							    tag, ~ignore, context);
}

KEEL_INLINE bool keel_receive_quick_eager(struct keel_endpoint *endpoint,
					  const struct keel_packet *packet, uint32_t has,
					  struct fi_cq_tagged_entry *entry)
{
	uint32_t header_size = keel_eager_header_size(has);
	struct keel_posted *posted;
	struct keel_op *op;
	uint64_t tag, data;
	size_t length;

	if (keel_unlikely(packet->length < header_size))
		return false;
	length = packet->length - header_size;
	keel_eager_read_header(packet->body, has, &tag, &data);
	posted = keel_match_find_posted(&endpoint->matchers[has & KEEL_HAS_TAG], tag, packet->peer);
	if (keel_unlikely(!posted))
		return false;
	op = keel_op_of_posted(posted);
	if (keel_unlikely(length >= op->quick_limit))
		return false;
	keel_match_remove_posted(posted);
	*entry = (struct fi_cq_tagged_entry){op->entry.op_context,
					     FI_RECV | keel_flags_of_has(has),
					     length,
					     op->entry.buf,
					     data,
					     tag};
	keel_pool_put(&endpoint->domain->ops, op);
	keel_copy(entry->buf, packet->body + header_size, length);
	return true;
}

/*
 * Delivers an expected single-packet message, and writes its completion straight into the
 * application's array. False means that nothing has changed.
 */
KEEL_INLINE bool keel_receive_into(struct keel_endpoint *endpoint, const struct keel_packet *packet,
				   struct fi_cq_tagged_entry *entry)
{
	if (packet->type == (KEEL_HAS_TAG | KEEL_HAS_DATA))
		return keel_receive_quick_eager(endpoint, packet, KEEL_HAS_TAG | KEEL_HAS_DATA,
						entry);
	if (packet->type == KEEL_HAS_TAG)
		return keel_receive_quick_eager(endpoint, packet, KEEL_HAS_TAG, entry);
	return packet->type == 0 && keel_receive_quick_eager(endpoint, packet, 0, entry);
}

#endif
