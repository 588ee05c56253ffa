/* SPDX-License-Identifier: BSD-2-Clause */
/* Raises the unexpected-message limit after a stall, so that a program that needs more ends. */
#ifndef KEEL_PROTO_OVERCOMMIT_H
#define KEEL_PROTO_OVERCOMMIT_H

#include "proto/types.h"

void keel_overcommit_init(struct keel_endpoint *endpoint);

/* For an endpoint that closes: its senders must not wait for room. */
void keel_overcommit_lift_limit(struct keel_endpoint *endpoint);

#endif
