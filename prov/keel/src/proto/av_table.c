/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/av_table.h"

#include <stdlib.h>

#include "transport/ip/name.h"

#define FEWEST_INDEXES 16

void keel_av_table_init(struct keel_av_table *av_table)
{
	*av_table = (struct keel_av_table){0};
	keel_map_init(&av_table->by_id);
	keel_map_init(&av_table->user_ids);
}

void keel_av_table_destroy(struct keel_av_table *av_table)
{
	struct keel_taglist_entry *duplicate, *next;

	DL_FOREACH_SAFE2(av_table->duplicates.oldest, duplicate, next, newer)
		free(duplicate);
	keel_taglist_destroy(&av_table->duplicates);
	free(av_table->free_indexes);
	free(av_table->addresses);
	keel_map_destroy(&av_table->by_id);
	keel_map_destroy(&av_table->user_ids);
}

static void push_free_index(struct keel_av_table *av_table, fi_addr_t index)
{
	fi_addr_t *heap = av_table->free_indexes;
	size_t hole = av_table->free_count++;

	for (; hole && heap[(hole - 1) / 2] > index; hole = (hole - 1) / 2)
		heap[hole] = heap[(hole - 1) / 2];
	heap[hole] = index;
}

static void pop_free_index(struct keel_av_table *av_table)
{
	fi_addr_t *heap = av_table->free_indexes;
	size_t count = --av_table->free_count, hole = 0;

	for (size_t child = 1; child < count; hole = child, child = 2 * hole + 1) {
		child += child + 1 < count && heap[child + 1] < heap[child];
		if (heap[count] < heap[child])
			break;
		heap[hole] = heap[child];
	}
	heap[hole] = heap[count];
}

/* The heap must be empty. After a failure both arrays still have room for the capacity. */
static bool resize(struct keel_av_table *av_table, size_t capacity)
{
	void *addresses, *free_indexes;

	av_table->capacity = MIN(av_table->capacity, capacity);
	addresses = reallocarray(av_table->addresses, capacity, sizeof(struct keel_address));
	if (!addresses)
		return false;
	av_table->addresses = addresses;
	free_indexes = reallocarray(NULL, capacity, sizeof(fi_addr_t));
	if (!free_indexes)
		return false;
	free(av_table->free_indexes);
	av_table->free_indexes = free_indexes;
	av_table->capacity = capacity;
	return true;
}

static void *value_of(fi_addr_t index)
{
	return (void *)(uintptr_t)(index + 1);
}

static bool index_by_id(struct keel_av_table *av_table, uint64_t id, fi_addr_t index)
{
	struct keel_taglist_entry *duplicate;

	if (keel_av_table_find(av_table, id) == FI_ADDR_NOTAVAIL)
		return keel_map_put(&av_table->by_id, id, value_of(index));
	duplicate = malloc(sizeof(*duplicate));
	if (!duplicate)
		return false;
	*duplicate = (struct keel_taglist_entry){.tag = id, .source = value_of(index)};
	keel_taglist_add(&av_table->duplicates, duplicate);
	return true;
}

/* If the id has other indexes, the oldest of them takes over in by_id. */
static void unindex_by_id(struct keel_av_table *av_table, uint64_t id, fi_addr_t index)
{
	bool indexed = keel_av_table_find(av_table, id) == index;
	struct keel_taglist_entry *duplicate = keel_taglist_find(
		&av_table->duplicates, id, UINT64_MAX, indexed ? NULL : value_of(index));

	if (!duplicate) {
		keel_map_remove(&av_table->by_id, id);
		return;
	}
	if (indexed)
		keel_map_put(&av_table->by_id, id, (void *)duplicate->source);
	keel_taglist_remove(&av_table->duplicates, duplicate);
	free(duplicate);
}

fi_addr_t keel_av_table_add(struct keel_av_table *av_table, const struct keel_address *address)
{
	fi_addr_t index = av_table->count;

	if (av_table->free_count && av_table->free_indexes[0] < index)
		index = av_table->free_indexes[0];
	else
		av_table->free_count = 0;
	if (index == av_table->capacity && !resize(av_table, MAX(2 * index, FEWEST_INDEXES)))
		return FI_ADDR_NOTAVAIL;
	if (!index_by_id(av_table, address->id, index))
		return FI_ADDR_NOTAVAIL;
	av_table->addresses[index] = *address;
	av_table->translates |= keel_address_is_name(address);
	if (av_table->free_count)
		pop_free_index(av_table);
	else
		av_table->count++;
	return index;
}

bool keel_av_table_set_user_id(struct keel_av_table *av_table, fi_addr_t index, fi_addr_t user_id)
{
	if (user_id != FI_ADDR_NOTAVAIL) {
		av_table->translates = true;
		return keel_map_put(&av_table->user_ids, index, value_of(user_id));
	}
	if (keel_map_get(&av_table->user_ids, index))
		keel_map_remove(&av_table->user_ids, index);
	return true;
}

fi_addr_t keel_av_table_user_id(const struct keel_av_table *av_table, fi_addr_t index)
{
	fi_addr_t user_id = (uintptr_t)keel_map_get(&av_table->user_ids, index) - 1;

	return user_id != FI_ADDR_NOTAVAIL || av_table->needs_user_ids ? user_id : index;
}

static void shrink(struct keel_av_table *av_table)
{
	av_table->free_count = 0;
	resize(av_table, MAX(2 * av_table->count, FEWEST_INDEXES));
	for (fi_addr_t index = 0; index < av_table->count; index++)
		if (!keel_av_table_at(av_table, index))
			push_free_index(av_table, index);
}

void keel_av_table_remove(struct keel_av_table *av_table, fi_addr_t index)
{
	unindex_by_id(av_table, av_table->addresses[index].id, index);
	av_table->addresses[index].version = 0;
	keel_av_table_set_user_id(av_table, index, FI_ADDR_NOTAVAIL);
	if (av_table->keeps_indexes)
		return;
	push_free_index(av_table, index);
	while (av_table->count && !keel_av_table_at(av_table, av_table->count - 1))
		av_table->count--;
	if (av_table->count < av_table->capacity / 4 && av_table->capacity > FEWEST_INDEXES)
		shrink(av_table);
}
