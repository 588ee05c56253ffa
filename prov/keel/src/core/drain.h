/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes a lane down without losing or repeating a packet or a write. */
#ifndef KEEL_CORE_DRAIN_H
#define KEEL_CORE_DRAIN_H

#include "core/types.h"

/* Stops the lane. Returns the time until the first step. */
uint64_t keel_drain_start(struct keel_peer *peer);

/*
 * Must be called straight from a timer, as it makes progress. Returns the time until the next
 * step, or 0 once the lane is closed and nothing of it can complete or land any more.
 */
uint64_t keel_drain_step(struct keel_peer *peer);

#endif
