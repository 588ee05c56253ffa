/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rendezvous protocol. The sender sends RTS. Once a receive matches, the receiver reads the
 * data or asks for it with CTS, and sends FIN. On one node, RTR has the sender write half.
 */
#ifndef KEEL_PROTO_RENDEZVOUS_H
#define KEEL_PROTO_RENDEZVOUS_H

#include "proto/receive.h"

keel_handler keel_rendezvous_help, keel_rendezvous_helped, keel_rendezvous_pull;

/* The transmit function of a new rendezvous send. */
enum keel_outcome keel_rendezvous_announce(struct keel_endpoint *endpoint, struct keel_op *op);

/* Starts to fetch the first op->end bytes of the message whose RTS the receive has matched. */
void keel_rendezvous_fetch(struct keel_endpoint *endpoint, struct keel_op *op,
			   struct keel_peer *peer, uint64_t remote_id, const void *windows,
			   size_t windows_size);

/* The transport has finished or failed the request's bulk transfer. */
void keel_rendezvous_moved(struct keel_endpoint *endpoint, struct keel_op *op);

#endif
