/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Goes through an endpoint's peers now and then, so that nothing waits for ever on one that has
 * no lane to show its death, and so that departed ones take no memory.
 */
#ifndef KEEL_PROTO_SWEEP_H
#define KEEL_PROTO_SWEEP_H

#include "proto/types.h"

void keel_sweep_start(struct keel_endpoint *endpoint);

/* The `need_for` of struct keel_owner. */
enum keel_need keel_sweep_need_for(struct keel_peer *core, bool exact);

/* An address is about to be removed from the address vector. */
void keel_sweep_forget_address(struct keel_endpoint *endpoint, fi_addr_t address);

#endif
