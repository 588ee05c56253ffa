/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's table of peers. A peer on a connectionless lane that has nothing under way can be
 * parked: a short record then takes its place, until a packet or a call needs the peer again.
 */
#ifndef KEEL_CORE_TABLE_H
#define KEEL_CORE_TABLE_H

#include "core/peer.h"

/* Finds a peer, and resumes it if it is parked. NULL if there is none, or memory is short. */
struct keel_peer *keel_peer_recall(struct keel_worker *worker, uint64_t id);

/* The same for a valid address, but it adds a peer that is new. */
struct keel_peer *keel_peer_get(struct keel_worker *worker, const struct keel_address *address);

/* The peer must be gone and unlisted. */
void keel_peer_free(struct keel_peer *peer);

/* Frees a peer for which neither the core nor the owner has anything. False if it cannot yet. */
bool keel_peer_park(struct keel_peer *peer);

/* Lists a connectionless lane that has been opened, among those that may be parked. */
void keel_table_list_lane(struct keel_peer *peer);
void keel_table_unlist_lane(struct keel_peer *peer);

/* Shows the next parked peer, from position 0, in memory that has no lane. False at the end. */
bool keel_table_next_parked(struct keel_worker *worker, size_t *position, struct keel_peer *peer);

void keel_table_destroy(struct keel_worker *worker);

static inline size_t keel_table_count(const struct keel_worker *worker)
{
	return worker->peers_by_id.count + worker->parking.records.count;
}

#endif
