/* SPDX-License-Identifier: BSD-2-Clause */
/* The protocols' part in parking an idle peer. See core/table.h and struct keel_owner. */
#ifndef KEEL_PROTO_PARKING_H
#define KEEL_PROTO_PARKING_H

#include "proto/types.h"

void keel_endpoint_crowded(struct keel_worker *worker);
bool keel_endpoint_may_park(const struct keel_peer *core);
uint64_t keel_endpoint_park(struct keel_peer *core);
void keel_endpoint_resume(struct keel_peer *core, uint64_t kept);

#endif
