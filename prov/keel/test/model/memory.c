/* SPDX-License-Identifier: BSD-2-Clause */
/* Stands in for the MR cache: every registration is new, and its rkey ends with its release. */
#include <stdlib.h>

#include "model.h"

struct entry {
	struct keel_mr_entry entry;
	struct ibv_mr mr;
};

static struct keel_map by_rkey;
static uint32_t last_rkey;

struct keel_mr_entry *keel_mr_cache_register(struct keel_mr_cache *cache KEEL_UNUSED,
					     struct keel_adapter *adapter, const void *address,
					     size_t length, unsigned int access KEEL_UNUSED)
{
	struct entry *new;

	if (is_short(SHORT_OF_REGISTRATIONS) || adapter->dead)
		return NULL;
	if (!by_rkey.slots)
		keel_map_init(&by_rkey);
	new = allocate(sizeof(*new));
	new->mr = (struct ibv_mr){.addr = (void *)address, .length = length, .rkey = ++last_rkey};
	new->entry = (struct keel_mr_entry){.users = 1, .mr = &new->mr, .adapter = adapter};
	CHECK(keel_map_put(&by_rkey, last_rkey, new), "out of memory");
	return &new->entry;
}

struct keel_mr_entry *keel_mr_cache_acquire(struct keel_mr_cache *cache,
					    const struct keel_buffer_use *buffer,
					    struct keel_stats *stats KEEL_UNUSED)
{
	return keel_mr_cache_register(cache, buffer->adapter, buffer->address, buffer->length, 0);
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
	CHECK(address >= (uintptr_t)found->mr.addr &&
		      address + length <= (uintptr_t)found->mr.addr + found->mr.length,
	      "an RDMA request is out of its region");
	return (void *)(uintptr_t)address;
}

void memory_check_released(void)
{
	CHECK(!by_rkey.count, "%zu registrations were never released", by_rkey.count);
}
