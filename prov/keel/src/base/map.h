/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A flat table from 64-bit keys to non-null pointers. The data path looks up a queue pair for
 * every packet, and an address vector may hold a million ids: both need less than a chained
 * hash with 56 bytes an entry can offer.
 */
#ifndef KEEL_BASE_MAP_H
#define KEEL_BASE_MAP_H

#include "base/compiler.h"

struct keel_map_slot {
	uint64_t key;
	void *value;
};

struct keel_map {
	struct keel_map_slot *slots;
	size_t mask;
	size_t count;
};

void keel_map_init(struct keel_map *map);
void keel_map_destroy(struct keel_map *map);

/* Makes room for `count` entries in all; false if memory is short. */
bool keel_map_reserve(struct keel_map *map, size_t count);

/* Adds or replaces. It cannot fail within the reserved count. */
bool keel_map_put(struct keel_map *map, uint64_t key, void *value);

/* A map that is nearly empty shrinks. That ends a reservation, but leaves room for one more. */
void keel_map_remove(struct keel_map *map, uint64_t key);

#define KEEL_HASH_MULTIPLIER UINT64_C(0x9e3779b97f4a7c15)

/* Mixes every bit of the key into the low 32 bits of the result. */
KEEL_INLINE uint64_t keel_hash(uint64_t key)
{
	return __builtin_bswap64(key * KEEL_HASH_MULTIPLIER);
}

/*
 * The same for a key and an address. Multiplying the address first keeps neighbouring keys and
 * neighbouring addresses from cancelling out. The multiplier starts as KEEL_HASH_MULTIPLIER.
 */
KEEL_INLINE uint64_t keel_hash_pair(uint64_t key, uintptr_t address, uint64_t multiplier)
{
	return __builtin_bswap64((key ^ address * 0x61c88647) * multiplier);
}

/* For a table whose keys collide under this one. */
KEEL_INLINE uint64_t keel_hash_next_multiplier(uint64_t multiplier)
{
	return multiplier * KEEL_HASH_MULTIPLIER;
}

/* The key's slot, or the empty one where it belongs. */
KEEL_INLINE struct keel_map_slot *keel_map_slot(const struct keel_map *map, uint64_t key)
{
	size_t index = keel_hash(key) & map->mask;

	while (keel_unlikely(map->slots[index].key != key) && map->slots[index].value)
		index = (index + 1) & map->mask;
	return &map->slots[index];
}

KEEL_INLINE void *keel_map_get(const struct keel_map *map, uint64_t key)
{
	return keel_map_slot(map, key)->value;
}

#endif
