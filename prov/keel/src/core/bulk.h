/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer's bulk lanes, which carry long transfers apart from its packets. Each is kept in a
 * keel_peer of its own, whose session stays empty, so that the CM's one table connects, drains and
 * recovers it. They are optional: the lane for the peer's packets carries whatever they cannot.
 */
#ifndef KEEL_CORE_BULK_H
#define KEEL_CORE_BULK_H

#include "core/policy.h"

/* Plans a connected peer's bulk lanes, all disconnected. False if it can have none for now. */
bool keel_bulk_plan(struct keel_peer *peer);

/* The bulk lane that a message from this peer is about, or NULL if it is to be ignored. */
struct keel_peer *keel_bulk_lane_for(struct keel_peer *peer, const struct keel_cm_message *message);

/* A bulk lane that has failed over is on another one's ports, and adds no bandwidth. */
static inline bool keel_bulk_lane_is_usable(const struct keel_peer *bulk)
{
	return bulk->session.open && !bulk->failover.rests_until && !keel_peer_is_failed_over(bulk);
}

#endif
