/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A send with FI_FENCE and FI_MATCH_COMPLETE completes only once all earlier messages to its peer
 * have been matched too. Its RTS leaves at once, as the peer may want to receive it first.
 */
#ifndef KEEL_PROTO_FENCE_H
#define KEEL_PROTO_FENCE_H

#include "proto/receive.h"

keel_handler keel_fence_matched_arrived;

/* To be called before a fenced RTS is matched or stored. False if memory is short. */
bool keel_fence_arrived(struct keel_endpoint *endpoint, struct keel_peer *peer, uint64_t id);

/* A message that came before the peer's last fenced RTS leaves the unexpected store. */
void keel_fence_note_match(struct keel_endpoint *endpoint, struct keel_peer *peer);

#endif
