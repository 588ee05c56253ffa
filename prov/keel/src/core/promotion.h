/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Moves busy peers from connectionless lanes to queue pairs, and idle ones back to make room. A
 * move is a recovery without a fault, so the session loses and reorders nothing.
 */
#ifndef KEEL_CORE_PROMOTION_H
#define KEEL_CORE_PROMOTION_H

#include "core/types.h"

/* After a completion on a connectionless lane. */
void keel_promotion_consider(struct keel_peer *peer);

/* A busy peer has found no place. Frees one for its next try, if some other peer is idle. */
void keel_promotion_make_room(struct keel_worker *worker);

#endif
