/* SPDX-License-Identifier: BSD-2-Clause */
/* Each peer's three send queues: admission, back-pressure, fences and fairness among them. */
#ifndef KEEL_PROTO_SENDQ_H
#define KEEL_PROTO_SENDQ_H

#include "proto/demand.h"
#include "proto/gpu.h"
#include "proto/peer.h"

/*
 * Checks that a new request can be accepted, and starts to connect if need be. On success the pool
 * has a request free. With FI_INJECT, a packet of `length` must be able to leave at once.
 */
int keel_sendq_admit(struct keel_endpoint *endpoint, fi_addr_t address, uint64_t flags,
		     uint32_t length, struct keel_endpoint_peer **result);

/* Transmits the request as far as possible now, and the rest during progress. */
void keel_sendq_submit(struct keel_endpoint *endpoint, struct keel_op_queue *queue,
		       struct keel_op *op);

/* Queues an RMA that RDMA could not carry, ahead of all requests that have not started. */
void keel_sendq_resubmit(struct keel_endpoint *endpoint, struct keel_op *op);

/* Takes the request out of its peer's `requests`, in which it must be. */
void keel_sendq_withdraw(struct keel_endpoint *endpoint, struct keel_op *op);

/* Retries the peers that have something queued. True if anything was sent. */
bool keel_sendq_retry_blocked(struct keel_endpoint *endpoint);

/* Completes the sends that the peer has acknowledged. */
void keel_sendq_acknowledged(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer);

KEEL_INLINE bool keel_sendq_has_queued(const struct keel_endpoint_peer *peer)
{
	return peer->replies.first || peer->requests.first || peer->streams.first;
}

/* A queue of responses gains priority once half a window of other packets has passed it. */
static inline bool keel_sendq_is_due(const struct keel_endpoint_peer *peer,
				     const struct keel_op_queue *queue)
{
	return queue->first && keel_peer_half_a_window_since(&peer->core, queue->waiting_since);
}

#endif
