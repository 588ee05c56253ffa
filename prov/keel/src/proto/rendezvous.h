/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages that wait for their receive, and are then fetched from the sender's buffer. */
#ifndef KEEL_PROTO_RENDEZVOUS_H
#define KEEL_PROTO_RENDEZVOUS_H

#include "proto/receive.h"

keel_handler keel_rendezvous_help, keel_rendezvous_helped, keel_rendezvous_pull;

/* The sender's first step. */
enum keel_outcome keel_rendezvous_announce(struct keel_endpoint *endpoint, struct keel_op *op);

/* The receiver's first step, once the message is matched: fetches the first op->end bytes. */
void keel_rendezvous_fetch(struct keel_endpoint *endpoint, struct keel_op *op,
			   struct keel_peer *peer, uint64_t remote_id, const void *windows,
			   size_t windows_size);

/* The op's bulk is back from the link. */
void keel_rendezvous_moved(struct keel_endpoint *endpoint, struct keel_op *op);

#endif
