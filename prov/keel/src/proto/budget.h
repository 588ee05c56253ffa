/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory that unexpected messages may take. Past it their senders are held back: they only
 * announce their messages, so a receive can still take any of them. After a long stall the limit
 * grows by a step, so that a program which relies on buffering still finishes.
 */
#ifndef KEEL_PROTO_BUDGET_H
#define KEEL_PROTO_BUDGET_H

#include "proto/types.h"

void keel_budget_init(struct keel_endpoint *endpoint);

/* For an endpoint that closes: its senders must not wait for room. */
void keel_budget_lift(struct keel_endpoint *endpoint);

void keel_budget_charge(struct keel_endpoint *endpoint, struct keel_peer *peer, size_t size);

/* With `helps_held`, the message was a held sender's, so that sender is not stalled. */
void keel_budget_refund(struct keel_endpoint *endpoint, size_t size, bool helps_held);

/* Counts as full until messages are taken or a stall has passed. */
void keel_budget_exhaust(struct keel_endpoint *endpoint);

#endif
