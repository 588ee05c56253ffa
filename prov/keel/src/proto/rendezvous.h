/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rendezvous protocol. The sender sends RTS. Once a receive matches, the receiver reads the
 * data or asks for it with CTS, and sends FIN. On one node, RTR has the sender write half.
 */
#ifndef KEEL_PROTO_RENDEZVOUS_H
#define KEEL_PROTO_RENDEZVOUS_H

#include "proto/delivery.h"

keel_handler keel_rtr_arrived, keel_atp_arrived, keel_cts_arrived;

/* The transmit function of a new rendezvous send. */
enum keel_outcome keel_rendezvous_transmit_rts(struct keel_endpoint *endpoint, struct keel_op *op);

/* Starts to fetch the first op->end bytes of the message whose RTS the receive has matched. */
void keel_rendezvous_fetch(struct keel_endpoint *endpoint, struct keel_op *op,
			   const struct keel_message *message);

/* Gives a send its id, and its remote iovs. */
void keel_rendezvous_offer(struct keel_endpoint *endpoint, struct keel_op *op);

/* The send that a well-formed CTS or PULL names, or NULL. */
struct keel_op *keel_rendezvous_asked(struct keel_endpoint *endpoint,
				      const struct keel_packet *packet);

static inline bool keel_rendezvous_are_iovs(size_t size)
{
	return size % sizeof(struct keel_remote_iov) == 0 &&
	       size <= KEEL_IOV_LIMIT * sizeof(struct keel_remote_iov);
}

/* The transport has finished or failed the request's transfer. */
void keel_rendezvous_transfer_finished(struct keel_endpoint *endpoint, struct keel_op *op);

#endif
