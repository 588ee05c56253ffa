/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/directory.h"

#include <stdlib.h>

#define FEWEST_PLACES 16

void keel_directory_init(struct keel_directory *directory)
{
	*directory = (struct keel_directory){0};
	keel_map_init(&directory->by_id);
}

void keel_directory_destroy(struct keel_directory *directory)
{
	struct keel_taglist_entry *duplicate, *next;

	DL_FOREACH_SAFE2(directory->duplicates.oldest, duplicate, next, newer)
		free(duplicate);
	keel_taglist_destroy(&directory->duplicates);
	free(directory->free_places);
	free(directory->addresses);
	keel_map_destroy(&directory->by_id);
}

static void push_free_place(struct keel_directory *directory, fi_addr_t index)
{
	fi_addr_t *heap = directory->free_places;
	size_t hole = directory->free_count++;

	for (; hole && heap[(hole - 1) / 2] > index; hole = (hole - 1) / 2)
		heap[hole] = heap[(hole - 1) / 2];
	heap[hole] = index;
}

static void pop_free_place(struct keel_directory *directory)
{
	fi_addr_t *heap = directory->free_places;
	size_t count = --directory->free_count, hole = 0;

	for (size_t child = 1; child < count; hole = child, child = 2 * hole + 1) {
		child += child + 1 < count && heap[child + 1] < heap[child];
		if (heap[count] < heap[child])
			break;
		heap[hole] = heap[child];
	}
	heap[hole] = heap[count];
}

/* The heap must be empty. After a failure both arrays still have room for the capacity. */
static bool resize(struct keel_directory *directory, size_t capacity)
{
	void *addresses, *free_places;

	directory->capacity = MIN(directory->capacity, capacity);
	addresses = reallocarray(directory->addresses, capacity, sizeof(struct keel_address));
	if (!addresses)
		return false;
	directory->addresses = addresses;
	free_places = reallocarray(NULL, capacity, sizeof(fi_addr_t));
	if (!free_places)
		return false;
	free(directory->free_places);
	directory->free_places = free_places;
	directory->capacity = capacity;
	return true;
}

static void *value_of(fi_addr_t index)
{
	return (void *)(uintptr_t)(index + 1);
}

static bool index_by_id(struct keel_directory *directory, uint64_t id, fi_addr_t index)
{
	struct keel_taglist_entry *duplicate;

	if (keel_directory_find(directory, id) == FI_ADDR_NOTAVAIL)
		return keel_map_put(&directory->by_id, id, value_of(index));
	duplicate = malloc(sizeof(*duplicate));
	if (!duplicate)
		return false;
	*duplicate = (struct keel_taglist_entry){.tag = id, .source = value_of(index)};
	keel_taglist_add(&directory->duplicates, duplicate);
	return true;
}

/* If the id has other indexes, the oldest of them takes over in by_id. */
static void unindex_by_id(struct keel_directory *directory, uint64_t id, fi_addr_t index)
{
	bool indexed = keel_directory_find(directory, id) == index;
	struct keel_taglist_entry *duplicate = keel_taglist_find(
		&directory->duplicates, id, UINT64_MAX, indexed ? NULL : value_of(index));

	if (!duplicate) {
		keel_map_remove(&directory->by_id, id);
		return;
	}
	if (indexed)
		keel_map_put(&directory->by_id, id, (void *)duplicate->source);
	keel_taglist_remove(&directory->duplicates, duplicate);
	free(duplicate);
}

fi_addr_t keel_directory_add(struct keel_directory *directory, const struct keel_address *address)
{
	fi_addr_t index = directory->count;

	if (directory->free_count && directory->free_places[0] < index)
		index = directory->free_places[0];
	else
		directory->free_count = 0;
	if (index == directory->capacity && !resize(directory, MAX(2 * index, FEWEST_PLACES)))
		return FI_ADDR_NOTAVAIL;
	if (!index_by_id(directory, address->id, index))
		return FI_ADDR_NOTAVAIL;
	directory->addresses[index] = *address;
	if (directory->free_count)
		pop_free_place(directory);
	else
		directory->count++;
	return index;
}

static void shrink(struct keel_directory *directory)
{
	directory->free_count = 0;
	resize(directory, MAX(2 * directory->count, FEWEST_PLACES));
	for (fi_addr_t index = 0; index < directory->count; index++)
		if (!keel_directory_at(directory, index))
			push_free_place(directory, index);
}

void keel_directory_remove(struct keel_directory *directory, fi_addr_t index)
{
	unindex_by_id(directory, directory->addresses[index].id, index);
	directory->addresses[index].version = 0;
	push_free_place(directory, index);
	while (directory->count && !keel_directory_at(directory, directory->count - 1))
		directory->count--;
	if (directory->count < directory->capacity / 4 && directory->capacity > FEWEST_PLACES)
		shrink(directory);
}
