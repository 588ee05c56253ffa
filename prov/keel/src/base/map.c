/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/map.h"

#include <stdlib.h>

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

bool keel_map_reserve(struct keel_map *map, size_t count)
{
	struct keel_map larger = {.mask = map->mask, .count = map->count};

	while (count > larger.mask / 3 * 2)
		larger.mask = larger.mask * 2 + 1;
	if (larger.mask == map->mask)
		return true;
	larger.slots = calloc(larger.mask + 1, sizeof(*larger.slots));
	if (!larger.slots)
		return false;
	for (size_t i = 0; i <= map->mask; i++)
		if (map->slots[i].value)
			*keel_map_slot(&larger, map->slots[i].key) = map->slots[i];
	keel_map_destroy(map);
	*map = larger;
	return true;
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
	map->count--;
}
