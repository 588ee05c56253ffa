/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Accounts for the memory of unexpected messages. Past the limit their senders are paused: they
 * send only an RTS for each message, so a receive can still take any of them.
 */
#ifndef KEEL_PROTO_BUDGET_H
#define KEEL_PROTO_BUDGET_H

#include "base/clock.h"
#include "proto/types.h"

#define KEEL_STALL_CHECK_INTERVAL (100 * KEEL_MILLISECOND)

void keel_budget_charge(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
			size_t size);

/* `from_paused`: the payload was a paused sender's. True if keel_prefetch_resume() is due. */
bool keel_budget_refund(struct keel_endpoint *endpoint, size_t size, bool from_paused);

/* Treats the limit as reached, until messages are taken or a stall has passed. */
void keel_budget_exhaust(struct keel_endpoint *endpoint);

/* overcommit.c. An endpoint that closes lifts the limit, as its senders must not wait for room. */
void keel_overcommit_init(struct keel_endpoint *endpoint);
void keel_overcommit_lift_limit(struct keel_endpoint *endpoint);

#endif
