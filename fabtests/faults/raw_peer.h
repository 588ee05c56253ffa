/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer that speaks the wire format by itself, so that it can get it wrong. It runs in rank 1, and
 * talks to rank 0's endpoint in the name of rank 1's.
 */
#ifndef FAULTS_RAW_PEER_H
#define FAULTS_RAW_PEER_H

#include "harness.h"
#include "transport/shm/wire.h"
#include "transport/wire.h"

#define LONGEST_RAW_BODY 128

static inline const struct keel_address *address_in(const struct endpoint *endpoint, int which)
{
	return (const void *)endpoint->addresses[which].bytes;
}

/* raw_rc.c: on the first port of a simulated host. */
struct raw_rc;

struct raw_rc *raw_rc_open(const struct endpoint *endpoint);
void raw_rc_close(struct raw_rc *raw);
/* A sound message of epoch 1. */
struct keel_cm_message raw_rc_compose(const struct raw_rc *raw, enum keel_cm_step step);
void raw_rc_send_message(struct raw_rc *raw, const struct keel_cm_message *message, size_t length);
/* Goes through a whole handshake, after which it can send packets. */
void raw_rc_connect(struct raw_rc *raw);
void raw_rc_send_packet(struct raw_rc *raw, uint8_t type, const void *body, size_t length);
/* Acknowledges one more of the target's packets. */
void raw_rc_acknowledge(struct raw_rc *raw);

/* raw_shm.c: on the same node. */
struct raw_shm;

struct keel_shm_handshake raw_shm_hello(const struct endpoint *endpoint);
struct raw_shm *raw_shm_connect(const struct endpoint *endpoint);
void raw_shm_close(struct raw_shm *raw);
/* All packets together must fit a small ring. */
void raw_shm_send_packet(struct raw_shm *raw, uint8_t type, const void *body, size_t length);
void raw_shm_acknowledge(struct raw_shm *raw);

#endif
