/* SPDX-License-Identifier: BSD-2-Clause */
/* The answers that rendezvous, RMA and atomics have in common: DATA, DONE and notices. */
#ifndef KEEL_PROTO_REPLY_H
#define KEEL_PROTO_REPLY_H

#include "proto/receive.h"

keel_handler keel_reply_data_arrived, keel_reply_done_arrived;

/* Sends the op's next bytes to the peer's op. False if there is no room. */
bool keel_reply_send_data(struct keel_op *op);

/* Ends the peer's op with this verdict, and then ours: the application may stop polling after. */
void keel_reply_done(struct keel_endpoint *endpoint, struct keel_op *op, int verdict);
enum keel_outcome keel_reply_transmit_done(struct keel_endpoint *endpoint, struct keel_op *op);

/* A packet that holds only an id and an error, and has no completion. NULL if memory is short. */
struct keel_op *keel_reply_new_notice(struct keel_endpoint *endpoint, enum keel_packet_type type,
				      uint64_t id);
void keel_reply_send_notice(struct keel_endpoint *endpoint, struct keel_peer *peer,
			    struct keel_op *notice);

#endif
