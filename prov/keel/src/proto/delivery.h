/* SPDX-License-Identifier: BSD-2-Clause */
/* Fills a receive with the message that matched it, whichever came first. */
#ifndef KEEL_PROTO_DELIVERY_H
#define KEEL_PROTO_DELIVERY_H

#include "proto/receive.h"

/* A message as far as it is here: in a packet, or stored as unexpected. */
struct keel_message {
	struct keel_peer *peer;
	struct keel_envelope envelope;
	const uint8_t *content; /* payload, or windows */
	size_t content_size;
	uint64_t remote_id; /* 0 unless it is a rendezvous */
};

/* A posted receive's op, with what keel_receive_quick() left unset. */
struct keel_op *keel_delivery_op(struct keel_endpoint *endpoint, struct keel_posted *posted);

/* Only says in the op's entry what the message is. */
void keel_delivery_describe(struct keel_endpoint *endpoint, struct keel_op *op,
			    const struct keel_message *message);

/* For a receive that is no longer posted. */
void keel_delivery_start(struct keel_endpoint *endpoint, struct keel_op *op,
			 const struct keel_message *message);

/* Takes the next part of a multi-receive buffer, which is settled once too little is left. */
struct keel_op *keel_delivery_carve(struct keel_endpoint *endpoint, struct keel_op *parent,
				    size_t length);
void keel_delivery_release_buffer(struct keel_endpoint *endpoint, struct keel_op *parent);

static inline struct keel_matcher *keel_matcher_for(struct keel_endpoint *endpoint, uint32_t has)
{
	return &endpoint->matchers[has & KEEL_HAS_TAG];
}

#endif
