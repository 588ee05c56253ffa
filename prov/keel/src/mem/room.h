/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps regions from taking the locked memory and table entries that queues need. Peers hold a
 * region's rkey, so it cannot be evicted later as a cache entry can.
 */
#ifndef KEEL_MEM_ROOM_H
#define KEEL_MEM_ROOM_H

#include "hca/port.h"

/* What one domain's regions may still take of one adapter. */
struct keel_room {
	size_t regions;
	int64_t spare;	/* the bytes that regions may still pin, as last measured */
	bool exhausted; /* that trial met the limit, so another would find no more */
	uint64_t valid_until;
};

/* Before pinning: false if the region is already known not to fit. */
bool keel_room_may_fit(const struct keel_room *room, const struct keel_adapter *adapter,
		       size_t bytes);

/* After pinning: false if the region must be unpinned again. The cache holds `evictable` bytes. */
bool keel_room_take(struct keel_room *room, struct keel_adapter *adapter, size_t bytes,
		    size_t evictable);
void keel_room_give_back(struct keel_room *room, size_t bytes);

#endif
