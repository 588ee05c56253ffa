/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/region.h"

#include <sys/mman.h>

#include "base/log.h"
#include "mem/rights.h"
#include "proto/engine.h"
#include "proto/exposure.h"
#include "proto/wait.h"

void keel_regions_init(struct keel_regions *regions)
{
	*regions = (struct keel_regions){.mutex = PTHREAD_MUTEX_INITIALIZER};
	keel_map_init(&regions->by_key);
	keel_map_init(&regions->holders_by_key);
}

void keel_regions_destroy(struct keel_engine *first)
{
	keel_exposure_end(first, &first->regions->guard);
	keel_exposure_forget_holders(first->regions);
	keel_map_destroy(&first->regions->by_key);
}

int keel_regions_disable_rdma(struct keel_engine *first)
{
	struct keel_regions *regions = first->regions;

	if (regions->adapter_access && first->resources.hca.adapter_count &&
	    regions->by_key.count) {
		keel_report(
			"FI_RMA_EVENT cannot count accesses to this domain's regions: ask for it "
			"when the domain is opened, or open the endpoint before the regions");
		return -FI_EINVAL;
	}
	regions->adapter_access = false;
	return 0;
}

void keel_region_withdraw_grants(struct keel_engine *first, struct keel_region *region)
{
	/* The rkeys in a key last as long as the region. */
	if (first->resources.keys_hold_rkeys)
		return;
	keel_exposure_end(first, region);
	keel_exposure_revoke(first, region->key);
}

static uint64_t access_of(int rights)
{
	return (rights & PROT_READ ? FI_REMOTE_READ : 0) |
	       (rights & PROT_WRITE ? FI_REMOTE_WRITE : 0);
}

/*
 * Refuses memory that no peer could access as asked. What is only partly accessible is checked at
 * each access: Open MPI asks for all rights to a constant buffer that it only puts from, and MPICH
 * registers the whole address space for a dynamic window.
 */
static int check_memory(const struct keel_regions *regions, struct keel_region *region)
{
	struct keel_range range = {(uintptr_t)region->start,
				   (uintptr_t)region->start + region->length};
	uint64_t asked = region->access & KEEL_REMOTE_ACCESS;
	struct keel_rights rights;

	region->sure_access = asked;
	if (!asked || !region->length || region->memory.gpu)
		return 0;
	if (range.end < range.start)
		return -FI_EINVAL;
	region->sure_access = 0;
	if (!keel_rights_query(range, &rights))
		return 0;
	region->sure_access = asked & access_of(rights.everywhere);
	if (!rights.has_holes)
		return asked & access_of(rights.somewhere) ? 0 : -FI_EACCES;
	/* Without FI_MR_ALLOCATED, memory may be mapped later; but not at NULL. */
	if (region->length > PTRDIFF_MAX ||
	    (!regions->allocated && (range.start || rights.somewhere)))
		return 0;
	return -FI_EFAULT;
}

static uint64_t choose_key(struct keel_engine *first, struct keel_region *region)
{
	struct keel_regions *regions = first->regions;
	uint64_t key = regions->adapter_access ? keel_exposure_make_key(first, region) : 0;

	while (!key || key == FI_KEY_NOTAVAIL || keel_map_get(&regions->by_key, key))
		key = (uint64_t)KEEL_SOFTWARE_KEY << 32 | ++regions->last_key;
	return key;
}

static int publish(struct keel_engine *first, struct keel_region *region)
{
	struct keel_map *by_key = &first->regions->by_key;

	if (keel_map_get(by_key, region->key))
		return -FI_ENOKEY;
	if (!keel_map_put(by_key, region->key, region)) {
		keel_exposure_end(first, region);
		return -FI_ENOMEM;
	}
	keel_exposure_revoke(first, region->key);
	return 0;
}

int keel_region_open(struct keel_engine *first, struct keel_region *region, uint64_t requested_key)
{
	int error = check_memory(first->regions, region);

	region->key = requested_key;
	if (first->resources.mr_cache.monitor)
		region->position = keel_changes_end(first->resources.mr_cache.changes);
	if (error || (!first->regions->provider_keys && !(region->access & KEEL_REMOTE_ACCESS)))
		return error;
	/* Registering takes long, so the other engines go on meanwhile. */
	keel_lock_acquire(keel_engine_lock(first));
	if (first->regions->provider_keys)
		region->key = choose_key(first, region);
	/* Only keys that peers can use have to be unique. */
	if (region->access & KEEL_REMOTE_ACCESS) {
		keel_engines_lock(atomic_load(&first->next));
		error = publish(first, region);
		keel_engines_unlock(atomic_load(&first->next));
	}
	keel_lock_release(keel_engine_lock(first));
	return error;
}

void keel_region_close(struct keel_engine *first, struct keel_region *region)
{
	if (!(region->access & KEEL_REMOTE_ACCESS))
		return;
	keel_engines_lock(first);
	keel_map_remove(&first->regions->by_key, region->key);
	first->regions->generation++;
	keel_exposure_end(first, region);
	keel_engines_unlock(first);
}

static KEEL_NOINLINE bool allows_now(const struct keel_region *region, struct iovec part,
				     uint64_t access)
{
	uintptr_t start = (uintptr_t)part.iov_base;

	return (region->access & access) == access &&
	       keel_rights_try((struct keel_range){start, start + part.iov_len},
			       access & FI_REMOTE_WRITE);
}

int keel_region_resolve(const struct keel_regions *regions, const struct keel_target *targets,
			size_t count, uint64_t access, struct keel_buffers *buffers)
{
	struct iovec parts[KEEL_IOV_LIMIT];
	uint8_t gpus[KEEL_IOV_LIMIT] = {0};
	int error;

	keel_buffers_set(buffers, NULL, 0);
	for (size_t i = 0; i < count; i++) {
		const struct keel_region *region = keel_map_get(&regions->by_key, targets[i].key);
		uint64_t offset;

		/* As with RDMA, an empty target needs no valid key. */
		parts[i] = (struct iovec){0};
		if (!targets[i].length)
			continue;
		if (!region)
			return FI_EACCES;
		offset = targets[i].address - region->base;
		if (offset > region->length || targets[i].length > region->length - offset)
			return FI_EACCES;
		parts[i] = (struct iovec){(void *)((uintptr_t)region->start + offset),
					  targets[i].length};
		gpus[i] = region->memory.gpu;
		if (keel_unlikely((region->sure_access & access) != access) &&
		    !allows_now(region, parts[i], access))
			return FI_EACCES;
	}
	error = -keel_buffers_set_vector(buffers, parts, count);
	memcpy(buffers->gpus, gpus, sizeof(gpus));
	return error;
}

void keel_region_count_write(const struct keel_engine *engine, const struct keel_op *op)
{
	const struct keel_target *targets = op->rma.targets;

	for (size_t i = 0; i < op->rma.access.target_count; i++) {
		const struct keel_region *region =
			keel_map_get(&engine->regions->by_key, targets[i].key);
		size_t first = 0;

		while (targets[first].key != targets[i].key)
			first++;
		if (region && region->counter && first == i)
			container_of(keel_waitable_share(region->counter, engine),
				     struct keel_counter, share)
				->value++;
	}
}
