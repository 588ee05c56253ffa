/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Moves busy peers from connectionless lanes to queue pairs, and idle ones back to make room. A
 * move is a recovery without a fault, so the session loses and reorders nothing. One side asks for
 * it and the other begins it, since a peer that is stopped could not finish the handshake.
 */
#ifndef KEEL_CORE_PROMOTION_H
#define KEEL_CORE_PROMOTION_H

#include "core/types.h"

/* After a completion on a connectionless lane. */
void keel_promotion_consider(struct keel_peer *peer);

/* Whether to begin the move that a connected peer has asked for. */
bool keel_promotion_agree(struct keel_peer *peer);

#endif
