/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/directory.h"

#include <stdlib.h>

void keel_directory_init(struct keel_directory *directory)
{
	*directory = (struct keel_directory){0};
	keel_map_init(&directory->by_id);
}

void keel_directory_destroy(struct keel_directory *directory)
{
	free(directory->addresses);
	keel_map_destroy(&directory->by_id);
}

static bool index_by_id(struct keel_directory *directory, uint64_t id, fi_addr_t index)
{
	return keel_map_put(&directory->by_id, id, (void *)(uintptr_t)(index + 1));
}

fi_addr_t keel_directory_add(struct keel_directory *directory, const struct keel_address *address)
{
	fi_addr_t index = directory->first_free;

	while (keel_directory_at(directory, index))
		index++;
	if (index == directory->capacity) {
		size_t capacity = MAX(2 * directory->capacity, 16);
		void *larger = reallocarray(directory->addresses, capacity, sizeof(*address));

		if (!larger)
			return FI_ADDR_NOTAVAIL;
		directory->addresses = larger;
		directory->capacity = capacity;
	}
	if (keel_directory_find(directory, address->id) != FI_ADDR_NOTAVAIL)
		directory->duplicates++;
	else if (!index_by_id(directory, address->id, index))
		return FI_ADDR_NOTAVAIL;
	directory->addresses[index] = *address;
	directory->first_free = index + 1;
	directory->count = MAX(directory->count, index + 1);
	return index;
}

void keel_directory_remove(struct keel_directory *directory, fi_addr_t index)
{
	uint64_t id = directory->addresses[index].id;

	directory->addresses[index].version = 0;
	directory->first_free = MIN(directory->first_free, index);
	for (size_t other = 0; directory->duplicates && other < directory->count; other++) {
		if (keel_directory_at(directory, other) && directory->addresses[other].id == id) {
			directory->duplicates--;
			index_by_id(directory, id, other);
			return;
		}
	}
	keel_map_remove(&directory->by_id, id);
}
