/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory that unexpected messages may take. Past it, their senders are held back, unless
 * that leaves the application waiting.
 */
#ifndef KEEL_PROTO_BUDGET_H
#define KEEL_PROTO_BUDGET_H

#include "proto/types.h"

void keel_budget_init(struct keel_endpoint *endpoint);
void keel_budget_release_senders(struct keel_endpoint *endpoint);

/* For a message of `size` bytes that is stored, and for one that leaves the store. */
void keel_budget_charge(struct keel_endpoint *endpoint, struct keel_peer *peer, size_t size);
void keel_budget_refund(struct keel_endpoint *endpoint, struct keel_peer *peer, size_t size);

#endif
