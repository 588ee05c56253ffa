/* SPDX-License-Identifier: BSD-2-Clause */
/* Registrations of the application's memory: cached for transfers, exact for regions. */
#ifndef KEEL_MEM_MR_CACHE_H
#define KEEL_MEM_MR_CACHE_H

#include <unistd.h>
#include <utlist.h>

#include "base/params.h"
#include "base/service.h"
#include "base/stats.h"
#include "mem/cache.h"
#include "mem/fork.h"
#include "mem/gpu.h"
#include "mem/room.h"
#include "mem/tradeoff.h"

/* An engine's registrations. Every function but open and close needs the engine's lock. */
struct keel_mr_cache {
	struct keel_monitor *monitor; /* without one, the cache stays empty */
	const struct keel_changes *changes;
	uint64_t position;    /* in that log */
	const char *uncached; /* why there is no monitor, unless the user wants none */
	struct keel_cache cache;
	size_t max_entries, max_bytes;

	struct keel_service *service;
	struct keel_timer sweep;
	enum keel_fork_policy fork_policy;
	struct keel_mr_cache_adapter {
		bool failing; /* the last registration failed despite its retries */
		uint64_t paused_until;
	} adapters[KEEL_MAX_PORTS];
	uint64_t shortages_seen; /* the process's count of flushes, at our last one */
	uint64_t uncached_until; /* another engine's queues need the room, so nothing is cached */
	uint64_t evictions, invalidations; /* that no endpoint has counted yet */
	struct keel_tradeoff tradeoff;

	/* See mem/gpu_cache.h. */
	struct {
		struct keel_cache cache;
		bool is_wanted;
		struct keel_timer sweep;
		struct keel_gpu_reach {
			uint8_t nearest, known; /* a bit for each adapter */
			uint8_t ways[KEEL_MAX_PORTS];
		} reach[KEEL_MAX_GPUS + 1];
	} gpu;
};

/* A buffer of one transfer. */
struct keel_buffer_use {
	struct keel_adapter *adapter;
	const void *address;
	size_t length;
	enum keel_use use;
	bool may_copy; /* copying does just as well, so do what is faster */
	uint8_t gpu;   /* 0 for host memory */
};

void keel_mr_cache_open(struct keel_mr_cache *mr_cache, struct keel_hca *hca,
			const struct keel_params *params, struct keel_service *service);

/* After the service has stopped and every registration has been released. */
void keel_mr_cache_close(struct keel_mr_cache *mr_cache);

/* Returns NULL if the buffer is to be copied instead. */
struct keel_mr_entry *keel_mr_cache_acquire(struct keel_mr_cache *mr_cache,
					    const struct keel_buffer_use *buffer,
					    struct keel_stats *stats);

/*
 * The buffer that `first` has just been acquired for, on any adapter. NULL unless registering it
 * there is likely to pay.
 */
struct keel_mr_entry *keel_mr_cache_share(struct keel_mr_cache *mr_cache,
					  struct keel_mr_entry *first,
					  const struct keel_buffer_use *buffer,
					  struct keel_stats *stats);

/*
 * Exactly these bytes with these IBV_ACCESS_* rights, which end with the release. The adapter names
 * the first by `address`. NULL if that is refused, or would leave too little room for queues.
 */
struct keel_mr_entry *keel_mr_cache_register(struct keel_mr_cache *mr_cache, struct keel_room *room,
					     struct keel_adapter *adapter, struct keel_range range,
					     uint64_t address, unsigned int access);

/*
 * For memory that peers reach while its pages may be replaced. Following it fails unless the log
 * will show that, and sets a position in the log. Asking moves the position to the log's end.
 */
bool keel_mr_cache_follow(struct keel_mr_cache *mr_cache, struct keel_range range,
			  uint64_t *position);
bool keel_mr_cache_has_changed(const struct keel_mr_cache *mr_cache, struct keel_range range,
			       uint64_t *position);

/*
 * Deregisters all that is idle, to make room for something else. False if nothing was. The other
 * engines of the process do the same within 250 ms, so a later attempt may still succeed.
 */
bool keel_mr_cache_flush(struct keel_mr_cache *mr_cache);

/* Deregisters and frees an entry that is neither cached nor in use. */
void keel_mr_entry_destroy(struct keel_mr_cache *mr_cache, struct keel_mr_entry *entry);

/* The next four serve both kinds of memory. */
static inline struct keel_range keel_whole_pages(struct keel_range range)
{
	uintptr_t page = getpagesize();

	return (struct keel_range){range.start & -page, (range.end + page - 1) & -page};
}

static inline unsigned int keel_access_for(const struct keel_buffer_use *buffer)
{
	static const unsigned int access[KEEL_USES] = {
		[KEEL_USE_EXPOSE] = IBV_ACCESS_REMOTE_READ,
		[KEEL_USE_TARGET] = IBV_ACCESS_LOCAL_WRITE,
	};

	return access[buffer->use] | buffer->adapter->buffer_access;
}

KEEL_INLINE struct keel_mr_entry *keel_mr_cache_reuse(struct keel_mr_entry *entry,
						      struct keel_stats *stats)
{
	if (!entry->users++)
		DL_DELETE(entry->cache->idle, entry);
	entry->reused = true;
	stats->registration_hits++;
	return entry;
}

static inline void keel_mr_cache_count_losses(struct keel_mr_cache *mr_cache,
					      struct keel_stats *stats)
{
	stats->registration_evictions += mr_cache->evictions;
	stats->registration_invalidations += mr_cache->invalidations;
	mr_cache->evictions = mr_cache->invalidations = 0;
}

/* The entry may be NULL. */
static inline void keel_mr_cache_release(struct keel_mr_cache *mr_cache,
					 struct keel_mr_entry *entry)
{
	if (!entry || --entry->users)
		return;
	if (keel_likely(entry->tree))
		DL_APPEND(entry->cache->idle, entry);
	else
		keel_mr_entry_destroy(mr_cache, entry);
}

#endif
