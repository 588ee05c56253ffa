/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which peers get a queue pair: the first few, and then the busy ones, up to the worker's share.
 * The others get a connectionless lane. Like core/policy.h, this only answers questions.
 */
#ifndef KEEL_CORE_RATION_H
#define KEEL_CORE_RATION_H

#include "core/peer.h"

/* The most peers that get a queue pair though they could do without. */
size_t keel_ration_share(const struct keel_worker *worker);

/* Whether one more peer could get one, if it is busy. */
bool keel_ration_has_place(const struct keel_worker *worker);

/* The features by which a handshake that this side begins now says what lane it wants. */
uint32_t keel_ration_wish(const struct keel_peer *peer);

/* The feature for the version of connectionless lane that this port could open, or 0. */
uint32_t keel_ration_version(const struct keel_peer *peer, unsigned int port);

/* A message's features, without its version if the two ends' MTUs rule such a lane out. */
uint32_t keel_ration_offer(const struct keel_peer *peer, unsigned int port,
			   const struct keel_cm_message *message);

/* Whether the lane that answers a SOLICIT with this offer is to be connectionless. */
bool keel_ration_withholds(const struct keel_peer *peer, unsigned int port, uint32_t offer);

/* Whether a connectionless lane has carried enough to ask for a queue pair. */
bool keel_ration_is_busy(const struct keel_peer *peer);

/* Whether so many packets between two scans leave a queue pair as good as idle. */
bool keel_ration_is_little(const struct keel_peer *peer, uint32_t packets);

/* Whether the peer could do without its queue pair, if it is idle. */
bool keel_ration_may_take_away(const struct keel_peer *peer);

/* Whether the peer may answer a SOLICIT of this wish with a queue pair that was counted on. */
static inline bool keel_wish_reserves(uint32_t wish)
{
	return wish & (KEEL_FEATURE_HAS_FIRST_PLACE | KEEL_FEATURE_BUSY);
}

#endif
