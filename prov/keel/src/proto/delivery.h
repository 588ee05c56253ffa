/* SPDX-License-Identifier: BSD-2-Clause */
/* Fills a receive with the message that matched it, whichever came first. */
#ifndef KEEL_PROTO_DELIVERY_H
#define KEEL_PROTO_DELIVERY_H

#include "proto/receive.h"

/* The part of a message that has arrived: in a packet, or stored as unexpected. */
struct keel_message {
	struct keel_endpoint_peer *peer;
	struct keel_envelope envelope;
	const uint8_t *content; /* payload, or iovs */
	size_t content_size;
	uint64_t remote_id;	     /* the sender's id for an RTS; 0 for an eager message */
	struct keel_endpoint *front; /* that it came for, or NULL */
};

/* The request of a posted receive, with the fields set that the fast path left out. */
struct keel_op *keel_delivery_op(struct keel_endpoint *endpoint, struct keel_posted *posted);

/* Fills in the request's CQ entry from the message, and moves no data. */
void keel_delivery_describe(struct keel_endpoint *endpoint, struct keel_op *op,
			    const struct keel_message *message);

/* Copies or fetches the message into a receive that is no longer posted. */
void keel_delivery_start(struct keel_endpoint *endpoint, struct keel_op *op,
			 const struct keel_message *message);

/* The same for a message whose data its sender has failed to give. It sends nothing. */
void keel_delivery_fail(struct keel_endpoint *endpoint, struct keel_op *op,
			const struct keel_message *message, int error);

/* Makes a receive for the next part of a multi-receive buffer, and retires a full buffer. */
struct keel_op *keel_delivery_carve(struct keel_endpoint *endpoint, struct keel_op *parent,
				    size_t length);
void keel_delivery_release_buffer(struct keel_endpoint *endpoint, struct keel_op *parent);

static inline struct keel_matcher *keel_matcher_for(struct keel_endpoint *endpoint, uint32_t has)
{
	return &endpoint->receiver->matchers[has & KEEL_HAS_TAG];
}

#endif
