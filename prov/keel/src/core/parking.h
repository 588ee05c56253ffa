/* SPDX-License-Identifier: BSD-2-Clause */
/* Decides which peers are parked, once a worker has many connectionless lanes. See core/table.h. */
#ifndef KEEL_CORE_PARKING_H
#define KEEL_CORE_PARKING_H

#include "core/types.h"

void keel_parking_init(struct keel_worker *worker);

/* After the owner's `crowded`. It frees peers, so the caller must hold none. */
void keel_parking_visit(struct keel_worker *worker);

/* Sends the next parked peers a DREQ, from position 0. False if some are left for another call. */
bool keel_parking_say_goodbye(struct keel_worker *worker, size_t *position);

#endif
