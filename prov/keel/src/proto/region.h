/* SPDX-License-Identifier: BSD-2-Clause */
/* The memory regions that peers may reach by RMA and atomics. */
#ifndef KEEL_PROTO_REGION_H
#define KEEL_PROTO_REGION_H

#include "mem/gpu_cache.h"
#include "proto/types.h"

/* A provider key holds the rkeys for this many adapters. */
#define KEEL_KEY_ADAPTERS 2

struct keel_region {
	uint64_t key;
	uint8_t *start;
	size_t length;
	uint64_t base;		       /* the address by which peers name `start` */
	struct keel_gpu_memory memory; /* its `gpu` is 0 for host memory */
	uint64_t access;
	uint64_t sure_access; /* what all of its memory allowed of `access` when it was opened */
	struct keel_waitable *counter; /* of writes by peers; it has a share in every engine */

	/* The rest needs the regions' mutex, or all engines' locks. */
	struct keel_mr_entry *registrations[KEEL_MAX_PORTS];
	uint8_t tried;		  /* a bit for each adapter that it has been offered to */
	uint64_t adapter_address; /* by which the adapters name `start` */
	uint64_t position;	  /* in the log of changes, up to which its pages have stayed */
	uint64_t not_before;	  /* the time until which it is not registered again */
	struct keel_map *holders; /* the ids of the peers that have asked for its rkeys, or NULL */
};

/* A domain's regions. Any engine reads this, so it changes only under all their locks. */
struct keel_regions {
	struct keel_map by_key;
	uint64_t generation; /* counts closed regions */
	uint32_t last_key;
	bool virtual_addresses, provider_keys, allocated;
	bool has_gpus;			/* the domain was opened with FI_HMEM */
	bool adapter_access;		/* our keys hold rkeys */
	struct keel_map holders_by_key; /* of regions that have been closed */

	pthread_mutex_t mutex; /* for the rest */
	struct keel_room rooms[KEEL_MAX_PORTS];
	uint64_t last_address;	  /* that the adapters have had for a region */
	struct keel_region guard; /* the state of the log of changes; see proto/rkey.h */
};

void keel_regions_init(struct keel_regions *regions);
void keel_regions_destroy(struct keel_engine *first);

/* Gives a filled-in region its key. Returns 0 or a negative error. Both take the locks. */
int keel_region_open(struct keel_engine *first, struct keel_region *region, uint64_t requested_key);
void keel_region_close(struct keel_engine *first, struct keel_region *region);

/* These need all locks, and have peers' RMA come as packets, which can be counted. */
int keel_regions_disable_rdma(struct keel_engine *first);
void keel_region_withdraw_grants(struct keel_engine *first, struct keel_region *region);

/* Turns targets into local buffers. Returns 0, or the positive error for the peer. */
int keel_region_resolve(const struct keel_regions *regions, const struct keel_target *targets,
			size_t count, uint64_t access, struct keel_buffers *buffers);

/* Counts a peer's write for the regions that have a counter. */
void keel_region_count_write(const struct keel_engine *engine, const struct keel_op *op);

/* Whether a peer's write by the adapter is visible on the region's GPU only after a flush. */
static inline bool keel_region_needs_flush(const struct keel_region *region)
{
	return region->memory.gpu && (region->access & FI_REMOTE_WRITE) &&
	       keel_gpu_at(region->memory.gpu)->writes != KEEL_WRITES_ORDERED;
}

/* The rkey that a provider key holds for one of its owner's adapters, or 0, as for a flushed key.
 */
KEEL_INLINE uint32_t keel_region_rkey(uint64_t key, unsigned int adapter)
{
	return adapter >= KEEL_KEY_ADAPTERS || key >> 32 >= KEEL_FLUSHED_KEY ? 0
									     : key >> 32 * adapter;
}

#endif
