/* SPDX-License-Identifier: BSD-2-Clause */
/* Stands in for the MR cache: every registration is new, and its rkey ends with its release. */
#include <stdlib.h>

#include "model.h"

struct entry {
	struct keel_mr_entry entry;
	struct ibv_mr mr;
	uint64_t address; /* the adapter's */
};

static struct keel_map by_rkey;
static uint32_t last_rkey;
static struct keel_changes changes;

struct keel_mr_entry *keel_mr_cache_register(struct keel_mr_cache *cache KEEL_UNUSED,
					     struct keel_room *room KEEL_UNUSED,
					     struct keel_adapter *adapter, struct keel_range range,
					     uint64_t address, unsigned int access KEEL_UNUSED)
{
	struct entry *new;

	if (is_short(SHORT_OF_REGISTRATIONS) || adapter->dead)
		return NULL;
	if (!by_rkey.slots)
		keel_map_init(&by_rkey);
	new = allocate(sizeof(*new));
	new->mr = (struct ibv_mr){.addr = (void *)range.start,
				  .length = keel_range_length(range),
				  .rkey = ++last_rkey};
	new->address = address;
	new->entry = (struct keel_mr_entry){.users = 1, .mr = &new->mr, .adapter = adapter};
	CHECK(keel_map_put(&by_rkey, last_rkey, new), "out of memory");
	return &new->entry;
}

struct keel_mr_entry *keel_mr_cache_acquire(struct keel_mr_cache *cache,
					    const struct keel_buffer_use *buffer,
					    struct keel_stats *stats KEEL_UNUSED)
{
	struct keel_range range = {(uintptr_t)buffer->address,
				   (uintptr_t)buffer->address + buffer->length};

	return keel_mr_cache_register(cache, NULL, buffer->adapter, range, range.start, 0);
}

/* The log is a word that changes when the workload says so. No region's pages ever do. */
bool keel_mr_cache_follow(struct keel_mr_cache *cache, struct keel_range range, uint64_t *position)
{
	cache->changes = &changes;
	return !keel_mr_cache_has_changed(cache, range, position);
}

bool keel_mr_cache_has_changed(const struct keel_mr_cache *cache KEEL_UNUSED,
			       struct keel_range range KEEL_UNUSED, uint64_t *position)
{
	*position = changes.state;
	return false;
}

void memory_unmap_elsewhere(void)
{
	changes.state += keel_change_step(KEEL_CHANGE_EVENT);
}

struct keel_mr_entry *keel_mr_cache_share(struct keel_mr_cache *cache, struct keel_mr_entry *first,
					  const struct keel_buffer_use *buffer,
					  struct keel_stats *stats)
{
	if (buffer->adapter != first->adapter)
		return one_in(8) ? NULL : keel_mr_cache_acquire(cache, buffer, stats);
	first->users++;
	return first;
}

void keel_mr_entry_destroy(struct keel_mr_cache *cache KEEL_UNUSED, struct keel_mr_entry *entry)
{
	keel_map_remove(&by_rkey, entry->mr->rkey);
	free(entry);
}

bool keel_mr_cache_flush(struct keel_mr_cache *cache KEEL_UNUSED)
{
	return false;
}

void *memory_at(const struct keel_adapter *adapter, uint32_t rkey, uint64_t address, size_t length)
{
	const struct entry *found = keel_map_get(&by_rkey, rkey);

	if (!found)
		return NULL;
	CHECK(found->entry.adapter == adapter, "an rkey was used on another adapter");
	CHECK(address >= found->address && address + length <= found->address + found->mr.length,
	      "an RDMA request is out of its region");
	return (uint8_t *)found->mr.addr + (address - found->address);
}

void memory_check_released(void)
{
	CHECK(!by_rkey.count, "%zu registrations were never released", by_rkey.count);
}
