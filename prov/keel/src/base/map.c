/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/map.h"

#include <stdlib.h>

/* A map of up to this many slots never shrinks. */
#define KEPT_SLOTS 64

/* Lets look-ups in an empty map run without a special case. */
static struct keel_map_slot no_slots[1];

void keel_map_init(struct keel_map *map)
{
	*map = (struct keel_map){.slots = no_slots};
}

void keel_map_destroy(struct keel_map *map)
{
	if (map->slots != no_slots)
		free(map->slots);
	keel_map_init(map);
}

static bool resize(struct keel_map *map, size_t mask)
{
	struct keel_map resized = {calloc(mask + 1, sizeof(*map->slots)), mask, map->count};

	if (!resized.slots)
		return false;
	for (size_t i = 0; i <= map->mask; i++)
		if (map->slots[i].value)
			*keel_map_slot(&resized, map->slots[i].key) = map->slots[i];
	keel_map_destroy(map);
	*map = resized;
	return true;
}

bool keel_map_reserve(struct keel_map *map, size_t count)
{
	size_t mask = map->mask;

	while (count > mask / 3 * 2)
		mask = mask * 2 + 1;
	return mask == map->mask || resize(map, mask);
}

bool keel_map_put(struct keel_map *map, uint64_t key, void *value)
{
	if (!keel_map_get(map, key)) {
		if (!keel_map_reserve(map, map->count + 1))
			return false;
		map->count++;
	}
	*keel_map_slot(map, key) = (struct keel_map_slot){key, value};
	return true;
}

void keel_map_remove(struct keel_map *map, uint64_t key)
{
	size_t hole = keel_map_slot(map, key) - map->slots;

	if (!map->slots[hole].value)
		return;
	/* Pull back each later entry whose probe passed through the hole. */
	for (size_t i = (hole + 1) & map->mask; map->slots[i].value; i = (i + 1) & map->mask) {
		size_t home = keel_hash(map->slots[i].key) & map->mask;

		if (((i - home) & map->mask) >= ((i - hole) & map->mask)) {
			map->slots[hole] = map->slots[i];
			hole = i;
		}
	}
	map->slots[hole] = (struct keel_map_slot){0};
	if (--map->count < map->mask / 16 && map->mask >= KEPT_SLOTS)
		resize(map, MAX(map->mask / 4, KEPT_SLOTS - 1));
}
