/* SPDX-License-Identifier: BSD-2-Clause */
/* The responses that rendezvous, RMA and atomics share: DATA, FIN and notices. */
#ifndef KEEL_PROTO_REPLY_H
#define KEEL_PROTO_REPLY_H

#include "proto/receive.h"

keel_handler keel_reply_data_arrived, keel_reply_done_arrived;

/* Sends the request's remaining bytes as DATA packets. False if it ran out of room. */
bool keel_reply_send_data(struct keel_op *op);

/* Sends FIN, and only then completes the request, after which the application may stop polling. */
void keel_reply_done(struct keel_endpoint *endpoint, struct keel_op *op, int verdict);
enum keel_outcome keel_reply_transmit_done(struct keel_endpoint *endpoint, struct keel_op *op);

/* A request for a packet of only an id and a status. NULL if memory is short. */
struct keel_op *keel_reply_new_notice(struct keel_endpoint *endpoint, enum keel_packet_type type,
				      uint64_t id);
void keel_reply_send_notice(struct keel_endpoint *endpoint, struct keel_peer *peer,
			    struct keel_op *notice);

#endif
