/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/gpu_cache.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/pinned.h"
#include "mem/gpu_route.h"

/* A registration keeps device memory from being given back, until the sweep finds it freed. */
#define SWEEP_INTERVAL (250 * KEEL_MILLISECOND)
/* A loop that frees its buffer each time must not wait for that, so a miss checks this many. */
#define CHECKS_PER_MISS 16

static void forget(struct keel_mr_cache *mr_cache, struct keel_mr_entry *entry)
{
	keel_cache_remove(&mr_cache->gpu.cache, entry);
	if (!entry->users)
		keel_mr_entry_destroy(mr_cache, entry);
}

static size_t evict(struct keel_mr_cache *mr_cache, size_t most)
{
	size_t count = 0;

	for (; count < most && mr_cache->gpu.cache.idle; count++)
		forget(mr_cache, mr_cache->gpu.cache.idle);
	mr_cache->evictions += count;
	return count;
}

void keel_gpu_cache_empty(struct keel_mr_cache *mr_cache)
{
	evict(mr_cache, SIZE_MAX);
}

/* Goes through the idle entries, from the one that was used last. */
static void forget_freed(struct keel_mr_cache *mr_cache, size_t most)
{
	struct keel_mr_entry *oldest = mr_cache->gpu.cache.idle;

	for (struct keel_mr_entry *entry = oldest ? oldest->prev : NULL, *older; entry && most;
	     entry = older, most--) {
		older = entry == oldest ? NULL : entry->prev;
		if (!keel_gpu_still_has(keel_gpu_at(entry->owner.gpu), entry->owner.address,
					entry->owner.id)) {
			forget(mr_cache, entry);
			mr_cache->invalidations++;
		}
	}
}

static void sweep(struct keel_timer *timer)
{
	struct keel_mr_cache *mr_cache = container_of(timer, struct keel_mr_cache, gpu.sweep);

	forget_freed(mr_cache, SIZE_MAX);
	if (mr_cache->gpu.cache.entries)
		keel_timer_start(mr_cache->service, timer, SWEEP_INTERVAL);
}

static enum keel_gpu_way way_for(struct keel_mr_cache *mr_cache, unsigned int gpu,
				 const struct keel_adapter *adapter)
{
	struct keel_gpu_reach *reach = &mr_cache->gpu.reach[gpu];
	const char *reason;

	if (!(reach->known & 1U << adapter->index)) {
		KEEL_UNCANCELLABLE;

		reach->ways[adapter->index] = keel_gpu_way(keel_gpu_at(gpu), adapter, &reason);
		reach->known |= 1U << adapter->index;
		if (reason)
			KEEL_INFO("data between GPU %s and %s is staged: %s\n",
				  keel_gpu_at(gpu)->bus_id, adapter->name, reason);
	}
	return reach->ways[adapter->index];
}

bool keel_gpu_cache_reaches(struct keel_mr_cache *mr_cache, unsigned int gpu,
			    const struct keel_adapter *adapter)
{
	return !adapter->dead && !adapter->standby &&
	       way_for(mr_cache, gpu, adapter) != KEEL_WAY_STAGED;
}

unsigned int keel_gpu_cache_nearest(struct keel_mr_cache *mr_cache, unsigned int gpu,
				    const struct keel_hca *hca)
{
	struct keel_gpu_reach *reach = &mr_cache->gpu.reach[gpu];

	if (!reach->nearest) {
		KEEL_UNCANCELLABLE;

		reach->nearest = keel_gpu_nearest_adapters(keel_gpu_at(gpu), hca);
	}
	return reach->nearest;
}

/* A range to register, and the name of the error that the GPU's driver has given, if any. */
struct attempt {
	const struct keel_gpu_memory *memory;
	const struct keel_allocation *allocation;
	struct keel_adapter *adapter;
	struct keel_range range;
	uint64_t address;
	unsigned int access;
	const char *fault;
};

static struct ibv_mr *by_dmabuf(struct attempt *attempt)
{
	const struct keel_gpu_memory *memory = attempt->memory;
	struct keel_range pages = keel_whole_pages(attempt->range);
	uint64_t offset = memory->fd < 0 ? attempt->range.start - pages.start : memory->fd_offset;
	int fd = memory->fd, error;
	struct ibv_mr *mr;

	if (fd < 0)
		attempt->fault = keel_gpu_at(memory->gpu)
					 ->vendor->export_dmabuf(attempt->allocation, pages, &fd);
	if (attempt->fault) {
		errno = EINVAL;
		return NULL;
	}
	mr = ibv_reg_dmabuf_mr(attempt->adapter->pd, offset, keel_range_length(attempt->range),
			       attempt->address, fd, (int)attempt->access);
	error = errno;
	if (memory->fd < 0)
		close(fd);
	errno = error;
	return mr;
}

static struct ibv_mr *by_any_way(struct keel_mr_cache *mr_cache, struct attempt *attempt)
{
	unsigned int gpu = attempt->memory->gpu;
	struct ibv_mr *mr = NULL;

	attempt->fault = NULL;
	if (way_for(mr_cache, gpu, attempt->adapter) == KEEL_WAY_DMABUF)
		mr = by_dmabuf(attempt);
	if (!mr && keel_gpu_has_peer_memory(keel_gpu_at(gpu), attempt->adapter)) {
		attempt->fault = NULL;
		mr = ibv_reg_mr_iova(attempt->adapter->pd, (void *)attempt->range.start,
				     keel_range_length(attempt->range), attempt->address,
				     attempt->access);
	}
	return mr;
}

static void warn(const struct attempt *attempt)
{
	static atomic_bool warned;
	const char *cause = attempt->fault ? attempt->fault : strerror(errno);

	if (!atomic_exchange(&warned, true))
		keel_report("cannot register %zu KiB of GPU %s on %s: %s; such buffers are copied "
			    "through host memory, which is slower",
			    howmany(keel_range_length(attempt->range), 1024),
			    keel_gpu_at(attempt->memory->gpu)->bus_id, attempt->adapter->name,
			    cause);
}

/* The GPU's window for other devices can be much smaller than its memory, so the cache gives way.
 */
static struct keel_mr_entry *create(struct keel_mr_cache *mr_cache, struct attempt *attempt)
{
	KEEL_UNCANCELLABLE;
	struct keel_mr_entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return NULL;
	for (size_t count = 1; !(entry->mr = by_any_way(mr_cache, attempt)); count *= 4) {
		if (!keel_is_shortage(errno) || !evict(mr_cache, count)) {
			warn(attempt);
			free(entry);
			return NULL;
		}
	}
	entry->range = attempt->range;
	entry->adapter = attempt->adapter;
	entry->users = 1;
	return entry;
}

struct keel_mr_entry *keel_gpu_cache_register(struct keel_mr_cache *mr_cache,
					      const struct keel_gpu_memory *memory,
					      struct keel_adapter *adapter, struct keel_range range,
					      uint64_t address, unsigned int access)
{
	const struct keel_gpu *gpu = keel_gpu_at(memory->gpu);
	struct keel_allocation allocation = gpu->vendor->query((void *)range.start);

	if (allocation.kind != KEEL_MEMORY_DEVICE ||
	    !keel_gpu_cache_reaches(mr_cache, memory->gpu, adapter) ||
	    ((access & IBV_ACCESS_REMOTE_WRITE) && gpu->writes == KEEL_WRITES_UNORDERED))
		return NULL;
	return create(mr_cache, &(struct attempt){memory, &allocation, adapter, range, address,
						  access, NULL});
}

/* Small allocations share pages, so an entry of these pages may be another allocation's. */
static bool make_room(struct keel_mr_cache *mr_cache, const struct keel_cache_tree *tree,
		      struct keel_range pages)
{
	struct keel_mr_entry *entry;

	while ((entry = keel_cache_find(tree, pages))) {
		forget(mr_cache, entry);
		mr_cache->invalidations++;
	}
	while ((entry = keel_cache_within(tree, pages)))
		forget(mr_cache, entry);
	forget_freed(mr_cache, CHECKS_PER_MISS);
	while (mr_cache->gpu.cache.entries >= mr_cache->max_entries)
		if (!evict(mr_cache, 1))
			return false;
	return true;
}

static struct keel_mr_entry *add(struct keel_mr_cache *mr_cache, struct keel_cache_tree *tree,
				 const struct keel_buffer_use *buffer,
				 const struct keel_allocation *allocation, bool cached)
{
	uintptr_t start = (uintptr_t)buffer->address;
	struct keel_range pages =
		keel_whole_pages((struct keel_range){start, start + buffer->length});
	struct keel_mr_entry *entry;

	cached = cached && mr_cache->gpu.is_wanted && make_room(mr_cache, tree, pages);
	entry = create(mr_cache, &(struct attempt){&(struct keel_gpu_memory){buffer->gpu, -1, 0},
						   allocation, buffer->adapter, pages, pages.start,
						   keel_access_for(buffer), NULL});
	if (!entry || !cached)
		return entry;
	entry->owner = (struct keel_entry_owner){start, allocation->id, buffer->gpu};
	keel_cache_insert(&mr_cache->gpu.cache, tree, entry);
	mr_cache->gpu.sweep.expired = sweep;
	if (!mr_cache->gpu.sweep.due)
		keel_timer_start(mr_cache->service, &mr_cache->gpu.sweep, SWEEP_INTERVAL);
	return entry;
}

struct keel_mr_entry *keel_gpu_cache_acquire(struct keel_mr_cache *mr_cache,
					     const struct keel_buffer_use *buffer,
					     struct keel_stats *stats)
{
	const struct keel_gpu *gpu = keel_gpu_at(buffer->gpu);
	uintptr_t start = (uintptr_t)buffer->address;
	struct keel_range range = {start, start + buffer->length};
	struct keel_cache_tree *tree =
		keel_cache_tree(&mr_cache->gpu.cache, buffer->adapter, buffer->use);
	struct keel_allocation allocation;
	struct keel_mr_entry *entry;
	bool is_one;

	if (!keel_gpu_cache_reaches(mr_cache, buffer->gpu, buffer->adapter) ||
	    (buffer->use == KEEL_USE_TARGET && gpu->writes == KEEL_WRITES_UNORDERED))
		return NULL;
	is_one = keel_gpu_allocation(gpu, range, &allocation);
	if (allocation.kind != KEEL_MEMORY_DEVICE)
		return NULL;
	entry = keel_cache_find(tree, range);
	if (entry && is_one && entry->owner.id == allocation.id)
		return keel_mr_cache_reuse(entry, stats);
	entry = add(mr_cache, tree, buffer, &allocation, is_one);
	++*(entry ? &stats->registrations : &stats->registration_failures);
	keel_mr_cache_count_losses(mr_cache, stats);
	return entry;
}
