/* SPDX-License-Identifier: BSD-2-Clause */
/* What no interface shows or does. The suite is linked with the provider's own objects for it. */
#ifndef FAULTS_INSIDE_H
#define FAULTS_INSIDE_H

#include <infiniband/verbs.h>

#include "harness.h"

/* What the adapter says about the queue pair that leads to a connected peer. */
struct ibv_qp_attr connection_attributes(struct endpoint *endpoint, int peer);

/* Each attempt to connect to the peer, finished or not, has raised it by one. */
uint32_t connection_epoch(struct endpoint *endpoint, int peer);

/*
 * Both ranks: connects them on the ports that keel calls first. Left alone, it soon calls on all
 * the others too, and a keel-sim that was kept from running may deliver those calls in any order.
 */
void connect_on_first_choice(struct endpoint *endpoint);

/* Sends a connected peer a packet of zeroes. */
void send_raw_packet(struct endpoint *endpoint, int peer, uint8_t type, uint32_t length);

#endif
