/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending messages. */
#ifndef KEEL_PROTO_SEND_H
#define KEEL_PROTO_SEND_H

#include "proto/sendq.h"

/* A send or a receive, as any of libfabric's call forms gives it. */
struct keel_request {
	struct keel_buffers buffers;
	fi_addr_t address;
	uint64_t tag, ignore, data;
	void *context;
	uint64_t flags; /* with FI_MSG or FI_TAGGED, and FI_COMPLETION if an entry is wanted */
};

ssize_t keel_send(struct keel_endpoint *endpoint, const struct keel_request *request);

/*
 * The quick path of a rendezvous from one buffer, with the endpoint's default flags. False means
 * that nothing has changed.
 */
bool keel_send_long(struct keel_endpoint *endpoint, const struct keel_request *request);

/* A packet in a same-node ring no longer depends on the sender, so it is transmit-complete. */
KEEL_INLINE bool keel_send_awaits_ack(enum fi_keel_path path, uint64_t flags)
{
	return flags &
	       (FI_DELIVERY_COMPLETE | (path == FI_KEEL_PATH_SHM ? 0 : FI_TRANSMIT_COMPLETE));
}

/* What the quick path needs to know. Callers fix `has` and `inject` at compile time. */
struct keel_quick_send {
	uint32_t has;
	bool inject;
	const void *buffer;
	size_t length;
	uint64_t tag, data;
	void *context;
};

KEEL_INLINE uint32_t keel_send_packet_type(const struct keel_quick_send *send)
{
	return send->has | (send->inject ? KEEL_INJECTED : 0);
}

KEEL_INLINE void keel_send_record(enum fi_keel_path path, struct keel_endpoint *endpoint,
				  struct keel_peer *peer, const struct keel_quick_send *send,
				  bool awaits_ack)
{
	struct keel_op *op = keel_pool_take(&endpoint->domain->ops);

	op->entry = (struct fi_cq_tagged_entry){
		.op_context = send->context,
		.flags = FI_SEND | keel_flags_of_has(send->has & KEEL_HAS_TAG),
	};
	op->error = 0;
	op->source = FI_ADDR_NOTAVAIL;
	if (awaits_ack) {
		op->flags = FI_COMPLETION;
		op->position = keel_link_position(path, &peer->link);
		keel_op_queue_append(&peer->unacknowledged, op);
	} else {
		keel_cq_append(endpoint->send_cq, op);
	}
}

KEEL_INLINE bool keel_send_on_path(enum fi_keel_path path, struct keel_endpoint *endpoint,
				   struct keel_peer *peer, const struct keel_quick_send *send)
{
	struct keel_link *link = &endpoint->link;
	uint32_t length = keel_eager_header_size(send->has) + send->length;
	bool awaits_ack = !send->inject && keel_send_awaits_ack(path, endpoint->send_flags);
	uint8_t *body = keel_link_reserve(path, link, &peer->link, length);

	if (keel_unlikely(!body))
		return false;
	link->stats.eager_sends++;
	link->stats.eager_bytes += send->length;
	keel_link_traffic(path, link, &peer->link)->other_bytes += send->length;
	keel_copy(keel_eager_write_header(body, send->has, send->tag, send->data), send->buffer,
		  send->length);
	keel_link_commit(path, link, &peer->link, body, keel_send_packet_type(send), length,
			 awaits_ack);
	if (length <= KEEL_LINK_TINY_BODY)
		keel_link_expect_tiny(path, link, &peer->link);
	if (!send->inject)
		keel_send_record(path, endpoint, peer, send, awaits_ack);
	return true;
}

enum keel_tiny_outcome {
	KEEL_TINY_REFUSED, /* nothing has changed */
	KEEL_TINY_SENT,
	KEEL_TINY_SENT_TO_SLEEPER, /* keel_shm_wake() has to follow */
};

KEEL_INLINE enum keel_tiny_outcome keel_send_tiny_on_path(enum fi_keel_path path,
							  struct keel_endpoint *endpoint,
							  struct keel_peer *peer,
							  const struct keel_quick_send *send)
{
	struct keel_link *link = &endpoint->link;
	bool awaits_ack = !send->inject && keel_send_awaits_ack(path, endpoint->send_flags), sleeps;
	uint8_t *body = keel_link_reserve_tiny(path, link, &peer->link);
	struct keel_traffic *traffic;

	if (keel_unlikely(!body))
		return KEEL_TINY_REFUSED;
	keel_copy(keel_eager_write_header(body, send->has, send->tag, send->data), send->buffer,
		  send->length);
	traffic = keel_link_traffic(path, link, &peer->link);
	traffic->tiny_messages++;
	traffic->tiny_bytes += send->length;
	sleeps =
		keel_link_commit_tiny(path, link, &peer->link, body, keel_send_packet_type(send),
				      keel_eager_header_size(send->has) + send->length, awaits_ack);
	if (!send->inject)
		keel_send_record(path, endpoint, peer, send, awaits_ack);
	return keel_unlikely(sleeps) ? KEEL_TINY_SENT_TO_SLEEPER : KEEL_TINY_SENT;
}

/* The peer, if a message that fits one packet may skip keel_send(). */
KEEL_INLINE struct keel_peer *keel_send_quick_peer(struct keel_endpoint *endpoint,
						   fi_addr_t address,
						   const struct keel_quick_send *send)
{
	if (!send->inject &&
	    keel_unlikely(send->length >= endpoint->quick_send_limit ||
			  !endpoint->domain->ops.free || keel_cq_is_full(endpoint->send_cq)))
		return NULL;
	return keel_peer_known(endpoint, address);
}

_Static_assert(2 * sizeof(uint64_t) + KEEL_TINY <= KEEL_LINK_TINY_BODY, "a tiny message must fit");

/* Sends a tiny message without a call. */
KEEL_INLINE enum keel_tiny_outcome keel_send_tiny(struct keel_endpoint *endpoint,
						  struct keel_peer *peer,
						  const struct keel_quick_send *send)
{
	if (keel_likely(peer->link.quick_path == FI_KEEL_PATH_MLX5))
		return keel_send_tiny_on_path(FI_KEEL_PATH_MLX5, endpoint, peer, send);
	if (keel_likely(peer->link.quick_path == FI_KEEL_PATH_SHM))
		return keel_send_tiny_on_path(FI_KEEL_PATH_SHM, endpoint, peer, send);
	return KEEL_TINY_REFUSED;
}

/* The same for any message of one packet, on any path. */
KEEL_INLINE bool keel_send_short(struct keel_endpoint *endpoint, fi_addr_t address,
				 const struct keel_quick_send *send)
{
	struct keel_peer *peer = keel_send_quick_peer(endpoint, address, send);

	if (!peer || (send->inject && send->length > KEEL_INJECT_SIZE))
		return false;
	switch (peer->link.quick_path) {
	case FI_KEEL_PATH_MLX5:
		return keel_send_on_path(FI_KEEL_PATH_MLX5, endpoint, peer, send);
	case FI_KEEL_PATH_VERBS:
		if (send->length <= KEEL_TINY &&
		    keel_send_tiny_on_path(FI_KEEL_PATH_VERBS, endpoint, peer, send))
			return true;
		return keel_send_on_path(FI_KEEL_PATH_VERBS, endpoint, peer, send);
	case FI_KEEL_PATH_SHM:
		return keel_send_on_path(FI_KEEL_PATH_SHM, endpoint, peer, send);
	default:
		return false;
	}
}

static inline struct keel_envelope keel_send_envelope(const struct keel_op *op)
{
	return (struct keel_envelope){op->entry.tag, op->entry.data, op->buffers.length,
				      keel_has_of_flags(op->flags), op->send.rts_flags};
}

#endif
