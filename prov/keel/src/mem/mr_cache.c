/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr_cache.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/pinned.h"
#include "mem/gpu_cache.h"

/* Pages that the application has freed stay pinned until the cache hears of it. */
#define SWEEP_INTERVAL (250 * KEEL_MILLISECOND)

/* Waiting longer for another thread's unmap would cost more than registering again. */
#define UNMAP_TIMEOUT (200 * KEEL_MICROSECOND)

#define ATTEMPTS 8

/* After a refusal that took STALL or more, the adapter is left alone PAUSE_FACTOR times as long. */
#define STALL KEEL_SECOND
#define PAUSE_FACTOR 10

/* Nothing is cached for this long after a shortage, so that the queues' next attempt finds room. */
#define UNCACHED_TIME (2 * KEEL_SECOND)

/* How often queues have lacked room. Engines have separate locks, so each flushes itself. */
static _Atomic uint64_t shortages;

void keel_mr_entry_destroy(struct keel_mr_cache *mr_cache, struct keel_mr_entry *entry)
{
	KEEL_UNCANCELLABLE;
	uint64_t start = keel_now();

	ibv_dereg_mr(entry->mr);
	if (entry->room)
		keel_room_give_back(entry->room, keel_range_length(keel_whole_pages(entry->range)));
	if (entry->cost)
		keel_tradeoff_record(&mr_cache->tradeoff, keel_range_length(entry->range),
				     entry->cost + keel_now() - start);
	free(entry);
}

/* Takes an entry out of the cache. If it is in use, it is deregistered after its last user. */
static void forget(struct keel_mr_cache *mr_cache, struct keel_mr_entry *entry)
{
	keel_cache_remove(&mr_cache->cache, entry);
	if (!entry->users)
		keel_mr_entry_destroy(mr_cache, entry);
}

static bool evict_one(struct keel_mr_cache *mr_cache)
{
	if (!mr_cache->cache.idle)
		return false;
	forget(mr_cache, mr_cache->cache.idle);
	mr_cache->evictions++;
	return true;
}

static bool evict_bytes(struct keel_mr_cache *mr_cache, size_t bytes)
{
	size_t before = mr_cache->cache.bytes;

	while (before - mr_cache->cache.bytes < bytes && evict_one(mr_cache))
		;
	return mr_cache->cache.bytes < before;
}

bool keel_mr_cache_flush(struct keel_mr_cache *mr_cache)
{
	mr_cache->shortages_seen = ++shortages;
	return evict_bytes(mr_cache, SIZE_MAX);
}

static void flush_for_other_engines(struct keel_mr_cache *mr_cache)
{
	if (mr_cache->shortages_seen == shortages)
		return;
	mr_cache->shortages_seen = shortages;
	mr_cache->uncached_until = keel_now() + UNCACHED_TIME;
	evict_bytes(mr_cache, SIZE_MAX);
}

static void catch_up(struct keel_mr_cache *mr_cache)
{
	struct keel_cache *cache = &mr_cache->cache;
	struct keel_mr_entry *entry;
	struct keel_range range;

	while (keel_changes_next(mr_cache->changes, &mr_cache->position, &range)) {
		for (size_t i = 0; i < count_of(cache->trees) && cache->entries; i++) {
			while ((entry = keel_cache_overlapping(&cache->trees[i], range))) {
				forget(mr_cache, entry);
				mr_cache->invalidations++;
			}
		}
	}
}

static void sweep(struct keel_timer *timer)
{
	struct keel_mr_cache *mr_cache = container_of(timer, struct keel_mr_cache, sweep);

	catch_up(mr_cache);
	flush_for_other_engines(mr_cache);
	if (mr_cache->cache.entries)
		keel_timer_start(mr_cache->service, timer, SWEEP_INTERVAL);
}

void keel_mr_cache_open(struct keel_mr_cache *mr_cache, struct keel_hca *hca,
			const struct keel_params *params, struct keel_service *service)
{
	*mr_cache = (struct keel_mr_cache){
		.max_entries = params->cache_entries,
		/* The other half is for queues, and for whoever else pins memory. */
		.max_bytes = MIN(params->cache_size, keel_pinned_limit() / 2),
		.service = service,
		.sweep.expired = sweep,
		.gpu.is_wanted = params->cache_entries && params->cache_size,
	};
	if (!hca->adapter_count)
		return;
	mr_cache->fork_policy = keel_fork_prepare(&hca->adapters[0]);
	if (!mr_cache->max_entries || !mr_cache->max_bytes)
		return;
	if (mr_cache->fork_policy > KEEL_FORK_UNHIDE) {
		mr_cache->uncached =
			"before Linux 5.12, fork() hides registered pages from a child";
		return;
	}
	mr_cache->monitor = keel_monitor_open();
	if (!mr_cache->monitor) {
		mr_cache->uncached = keel_monitor_fault();
		return;
	}
	mr_cache->changes = mr_cache->monitor->reader.changes;
	mr_cache->position = keel_changes_end(mr_cache->changes);
}

void keel_mr_cache_close(struct keel_mr_cache *mr_cache)
{
	evict_bytes(mr_cache, SIZE_MAX);
	keel_gpu_cache_empty(mr_cache);
	if (mr_cache->monitor)
		keel_monitor_close(mr_cache->monitor);
}

static bool may_register(const struct keel_mr_cache *mr_cache, const struct keel_adapter *adapter)
{
	static atomic_bool warned;

	if (mr_cache->fork_policy != KEEL_FORK_COPY)
		return !adapter->dead && !adapter->standby &&
		       keel_now() >= mr_cache->adapters[adapter->index].paused_until;
	if (!atomic_exchange(&warned, true))
		keel_report(
			"large transfers are copied, since fork() would corrupt registered memory "
			"on a kernel older than 5.12; if no child of fork() uses its parent's "
			"heap, RDMAV_FORK_SAFE=1 is faster");
	return false;
}

/* Evicts for as long as that may help, and then retries. Returns NULL with errno set. */
static struct ibv_mr *register_with_retries(struct keel_mr_cache *mr_cache,
					    struct keel_adapter *adapter, struct keel_range range,
					    uint64_t address, unsigned int access)
{
	size_t length = keel_range_length(range), wanted = length;
	struct keel_mr_cache_adapter *state = &mr_cache->adapters[adapter->index];
	int attempts = state->failing ? 1 : ATTEMPTS;

	for (;;) {
		uint64_t start = keel_now(), end;
		struct ibv_mr *mr =
			ibv_reg_mr_iova(adapter->pd, (void *)range.start, length, address, access);
		int error = errno;

		if (mr) {
			state->failing = false;
			return mr;
		}
		end = keel_now();
		/* EFAULT is the mapping's fault, and can take long to find in a large one. */
		if (!keel_is_shortage(error) && error != EFAULT && end - start >= STALL) {
			state->paused_until = end + PAUSE_FACTOR * (end - start);
			attempts = 1;
		}
		if (!keel_refusal_may_pass(error) ||
		    (keel_is_shortage(error) && length > keel_pinned_limit()))
			return NULL;
		if (keel_is_shortage(error) && evict_bytes(mr_cache, wanted)) {
			wanted *= 2;
		} else if (!--attempts) {
			state->failing = true;
			errno = error;
			return NULL;
		}
	}
}

static struct keel_mr_entry *create(struct keel_mr_cache *mr_cache, struct keel_adapter *adapter,
				    struct keel_range range, uint64_t address, unsigned int access)
{
	struct keel_mr_entry *entry = calloc(1, sizeof(*entry));
	struct keel_range pages = keel_whole_pages(range);

	if (!entry)
		return NULL;
	entry->mr = register_with_retries(mr_cache, adapter, range, address, access);
	if (!entry->mr) {
		keel_warn_unregistered(adapter, keel_range_length(range));
		free(entry);
		return NULL;
	}
	if (mr_cache->fork_policy == KEEL_FORK_UNHIDE)
		madvise((void *)pages.start, keel_range_length(pages), MADV_DOFORK);
	entry->range = range;
	entry->adapter = adapter;
	entry->users = 1;
	return entry;
}

struct keel_mr_entry *keel_mr_cache_register(struct keel_mr_cache *mr_cache, struct keel_room *room,
					     struct keel_adapter *adapter, struct keel_range range,
					     uint64_t address, unsigned int access)
{
	size_t bytes = keel_range_length(keel_whole_pages(range));
	struct keel_mr_entry *entry;

	if (!may_register(mr_cache, adapter))
		return NULL;
	if (keel_room_may_fit(room, adapter, bytes)) {
		entry = create(mr_cache, adapter, range, address, access);
		if (!entry)
			return NULL;
		if (keel_room_take(room, adapter, bytes, mr_cache->cache.bytes)) {
			entry->room = room;
			return entry;
		}
		keel_mr_entry_destroy(mr_cache, entry);
	}
	errno = ENOMEM;
	keel_warn_unregistered(adapter, keel_range_length(range));
	return NULL;
}

bool keel_mr_cache_follow(struct keel_mr_cache *mr_cache, struct keel_range range,
			  uint64_t *position)
{
	struct keel_pieces pieces;
	enum keel_watching watching = KEEL_WATCH_DEFERRED;

	if (!mr_cache->monitor || keel_range_length(range) > mr_cache->max_bytes)
		return false;
	/* A watch is deferred only until the second use, which a region is certain to have. */
	for (int use = 0; use < 2 && watching == KEEL_WATCH_DEFERRED; use++)
		watching = keel_watch_pages(mr_cache->monitor, keel_whole_pages(range), &pieces);
	if (watching != KEEL_WATCH_BEGUN)
		return false;
	atomic_store(&mr_cache->monitor->reader.changes->gives_notice, true);
	*position = keel_changes_end(mr_cache->changes);
	return true;
}

bool keel_mr_cache_has_changed(const struct keel_mr_cache *mr_cache, struct keel_range range,
			       uint64_t *position)
{
	struct keel_range changed;
	bool overlaps = false;

	while (mr_cache->monitor && keel_changes_next(mr_cache->changes, position, &changed))
		overlaps |= changed.start < range.end && range.start < changed.end;
	return overlaps;
}

/* The look-up for memory that has been changing, or lies in several mappings. */
static struct keel_mr_entry *find_valid(struct keel_mr_cache *mr_cache,
					const struct keel_cache_tree *tree, struct keel_range range)
{
	uint64_t deadline = keel_now() + UNMAP_TIMEOUT;

	for (bool overdue = false;; overdue = keel_now() >= deadline) {
		struct keel_mr_entry *entry;
		enum keel_probe probe;

		catch_up(mr_cache);
		entry = keel_cache_find(tree, range);
		if (!entry)
			return NULL;
		probe = keel_probe_pieces(mr_cache->monitor, &entry->pieces);
		if (probe == KEEL_PROBE_WATCHED &&
		    keel_changes_are_quiet(mr_cache->changes, mr_cache->position))
			return entry;
		/* Whatever stays in doubt is dropped. */
		if (probe == KEEL_PROBE_UNWATCHED || overdue) {
			forget(mr_cache, entry);
			mr_cache->invalidations++;
		} else {
			sched_yield();
		}
	}
}

/*
 * Entries are never merged into larger ones. madvise() raises its event before it drops the pages,
 * so only pages that the caller is using are certain not to be on their way out.
 */
static bool make_room(struct keel_mr_cache *mr_cache, const struct keel_cache_tree *tree,
		      struct keel_range pages)
{
	const struct keel_cache *cache = &mr_cache->cache;

	for (struct keel_mr_entry *entry; (entry = keel_cache_within(tree, pages));)
		forget(mr_cache, entry);
	while (cache->entries >= mr_cache->max_entries ||
	       cache->bytes + keel_range_length(pages) > mr_cache->max_bytes)
		if (!evict_one(mr_cache))
			return false;
	return true;
}

/* The lack of a cache is reported here, so that a job on one node never hears of it. */
static enum keel_watching watch(const struct keel_mr_cache *mr_cache, struct keel_range pages,
				struct keel_pieces *pieces)
{
	static atomic_bool warned;
	const char *reason = mr_cache->uncached;
	enum keel_watching result = KEEL_WATCH_REFUSED;

	if (mr_cache->monitor && keel_range_length(pages) <= mr_cache->max_bytes &&
	    keel_now() >= mr_cache->uncached_until)
		result = keel_watch_pages(mr_cache->monitor, pages, pieces);
	if (result == KEEL_WATCH_CROWDED)
		reason = "the process has too many mappings to watch more";
	if (reason && !atomic_exchange(&warned, true))
		keel_report("registrations are not cached, which slows large transfers: %s",
			    reason);
	return result;
}

static struct keel_mr_entry *add(struct keel_mr_cache *mr_cache, struct keel_cache_tree *tree,
				 const struct keel_buffer_use *buffer, struct keel_range range,
				 struct keel_stats *stats)
{
	struct keel_range pages = keel_whole_pages(range);
	struct keel_mr_entry *entry;
	enum keel_watching watching;
	struct keel_pieces pieces;
	uint64_t start;
	bool cached;

	if (!may_register(mr_cache, buffer->adapter)) {
		stats->registrations_avoided++;
		return NULL;
	}
	/* Watch the pages before pinning them, so that no change falls between the two. */
	watching = watch(mr_cache, pages, &pieces);
	cached = watching == KEEL_WATCH_BEGUN;
	if (cached) {
		catch_up(mr_cache);
		cached = make_room(mr_cache, tree, pages);
	}
	if (!cached && watching != KEEL_WATCH_DEFERRED && buffer->may_copy &&
	    keel_tradeoff_prefers_copy(&mr_cache->tradeoff, buffer->length)) {
		stats->registrations_avoided++;
		return NULL;
	}
	start = keel_now();
	range = cached ? pages : range;
	entry = create(mr_cache, buffer->adapter, range, range.start, keel_access_for(buffer));
	if (!entry) {
		stats->registration_failures++;
		return NULL;
	}
	stats->registrations++;
	if (!cached) {
		entry->cost = keel_now() - start;
		return entry;
	}
	entry->pieces = pieces;
	keel_cache_insert(&mr_cache->cache, tree, entry);
	if (!mr_cache->sweep.due) {
		/* The cache was empty, so it was no cause of earlier shortages. */
		mr_cache->shortages_seen = shortages;
		keel_timer_start(mr_cache->service, &mr_cache->sweep, SWEEP_INTERVAL);
	}
	return entry;
}

static KEEL_NOINLINE struct keel_mr_entry *acquire_slowly(struct keel_mr_cache *mr_cache,
							  const struct keel_buffer_use *buffer,
							  struct keel_range range,
							  struct keel_stats *stats)
{
	KEEL_UNCANCELLABLE;
	struct keel_cache_tree *tree =
		keel_cache_tree(&mr_cache->cache, buffer->adapter, buffer->use);
	struct keel_mr_entry *entry = mr_cache->monitor ? find_valid(mr_cache, tree, range) : NULL;

	entry = entry ? keel_mr_cache_reuse(entry, stats)
		      : add(mr_cache, tree, buffer, range, stats);
	keel_mr_cache_count_losses(mr_cache, stats);
	return entry;
}

struct keel_mr_entry *keel_mr_cache_acquire(struct keel_mr_cache *mr_cache,
					    const struct keel_buffer_use *buffer,
					    struct keel_stats *stats)
{
	uintptr_t start = (uintptr_t)buffer->address;
	struct keel_range range = {start, start + buffer->length};
	struct keel_mr_entry *entry;

	if (keel_unlikely(buffer->gpu))
		return keel_gpu_cache_acquire(mr_cache, buffer, stats);
	entry = keel_cache_find(keel_cache_tree(&mr_cache->cache, buffer->adapter, buffer->use),
				range);
	/* Ask the kernel before the log, or an unmap could be missed: see mem/monitor.h. */
	if (keel_likely(entry && entry->pieces.count == 1 &&
			keel_monitor_probe(mr_cache->monitor, keel_piece(&entry->pieces, 0)) ==
				KEEL_PROBE_WATCHED &&
			keel_changes_are_quiet(mr_cache->changes, mr_cache->position)))
		return keel_mr_cache_reuse(entry, stats);
	return acquire_slowly(mr_cache, buffer, range, stats);
}

/* A buffer that is used once would only pay for each adapter, and a full cache would thrash. */
struct keel_mr_entry *keel_mr_cache_share(struct keel_mr_cache *mr_cache,
					  struct keel_mr_entry *first,
					  const struct keel_buffer_use *buffer,
					  struct keel_stats *stats)
{
	uintptr_t start = (uintptr_t)buffer->address;
	struct keel_range range = {start, start + buffer->length};
	struct keel_mr_entry *entry;

	if (buffer->adapter == first->adapter) {
		first->users++;
		return first;
	}
	if (!first->reused || !first->tree)
		return NULL;
	if (buffer->gpu)
		return keel_gpu_cache_acquire(mr_cache, buffer, stats);
	/* The kernel has just been asked about these pages, for `first`. */
	entry = keel_cache_find(keel_cache_tree(&mr_cache->cache, buffer->adapter, buffer->use),
				range);
	if (entry && keel_changes_are_quiet(mr_cache->changes, mr_cache->position))
		return keel_mr_cache_reuse(entry, stats);
	if (mr_cache->cache.entries >= mr_cache->max_entries / 2 ||
	    mr_cache->cache.bytes + buffer->length > mr_cache->max_bytes / 2 ||
	    mr_cache->adapters[buffer->adapter->index].failing)
		return NULL;
	return acquire_slowly(mr_cache, buffer, range, stats);
}
