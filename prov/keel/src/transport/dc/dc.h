/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The DC transport: lanes without a queue pair. All of a port's lanes receive through one target,
 * and each borrows an initiator while it has requests under way.
 */
#ifndef KEEL_TRANSPORT_DC_DC_H
#define KEEL_TRANSPORT_DC_DC_H

#include "transport/transport.h"

extern const struct keel_transport keel_dc_transport;

/* target.c. Gives the port a target and its first initiators. Returns 0 or a negative errno. */
int keel_dc_open_port(struct keel_interface *interface, unsigned int index);

/* After the port's address has changed or its target has failed. Its lanes fail. */
void keel_dc_close_port(struct keel_interface *interface, unsigned int index);
void keel_dc_close(struct keel_interface *interface);

/* senders.c. Gives a lane a sender id and a guard. Returns 0 or a negative errno. */
int keel_dc_add_sender(struct keel_lane *lane);
void keel_dc_remove_sender(struct keel_lane *lane);
void keel_dc_park_sender(const struct keel_lane *lane);
void keel_dc_resume_sender(struct keel_lane *lane);
uint32_t keel_dc_guard_rkey(const struct keel_lane *lane);
bool keel_dc_senders_are_full(const struct keel_dc_senders *senders);
void keel_dc_free_senders(struct keel_dc_senders *senders);

/* pool.c. Returns 0 or a negative errno. */
int keel_dc_open_pool(struct keel_dc_port *port);
void keel_dc_close_pool(struct keel_dc_port *port);

/* False if the lane has to wait. It then gets an initiator in its turn. */
bool keel_dc_borrow(struct keel_lane *lane);

/* Ends the lane's wait or its loan. An initiator that is busy or has failed is destroyed. */
void keel_dc_give_back(struct keel_lane *lane);

/* After a send completion, which it turns into a failure if the peer has closed the lane. */
void keel_dc_sent(struct keel_completion *completion);

/* Reads the peer's guard, now or as soon as the lane has an initiator. */
void keel_dc_probe(struct keel_lane *lane);

#endif
