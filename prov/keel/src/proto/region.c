/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/region.h"

#include <sys/mman.h>

#include "base/log.h"
#include "hca/pinned.h"
#include "mem/rights.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* In a provider key's upper half, says that the lower is a serial number and no rkey. */
#define SOFTWARE_KEY UINT32_MAX

uint32_t keel_region_rkey(uint64_t key, unsigned int adapter)
{
	return adapter >= KEEL_KEY_ADAPTERS || key >> 32 == SOFTWARE_KEY ? 0 : key >> 32 * adapter;
}

static uint32_t register_with(struct keel_region *region, struct keel_adapter *adapter)
{
	struct keel_mr_entry **registration = &region->registrations[adapter->index];

	if (!(region->tried & 1U << adapter->index))
		*registration = keel_mr_cache_register(
			&region->domain->resources.mr_cache, adapter, region->start, region->length,
			keel_remote_rights(region->access & FI_REMOTE_READ,
					   region->access & FI_REMOTE_WRITE));
	region->tried |= 1U << adapter->index;
	return *registration ? (*registration)->mr->rkey : 0;
}

static uint64_t register_with_adapters(struct keel_region *region)
{
	struct keel_hca *hca = &region->domain->resources.hca;
	uint64_t key = 0;

	for (unsigned int i = 0; i < MIN(hca->adapter_count, KEEL_KEY_ADAPTERS); i++)
		key |= (uint64_t)register_with(region, &hca->adapters[i]) << 32 * i;
	return key;
}

uint32_t keel_region_expose(struct keel_domain *domain, uint64_t key, struct keel_adapter *adapter)
{
	KEEL_UNCANCELLABLE;
	struct keel_region *region = keel_map_get(&domain->regions, key);

	return region && region->tried && key >> 32 != SOFTWARE_KEY ? register_with(region, adapter)
								    : 0;
}

static void deregister(struct keel_region *region)
{
	for (size_t i = 0; i < count_of(region->registrations); i++)
		keel_mr_cache_release(&region->domain->resources.mr_cache,
				      region->registrations[i]);
}

static uint64_t choose_key(struct keel_region *region)
{
	struct keel_domain *domain = region->domain;
	uint64_t key = 0;

	if (domain->adapter_access && region->sure_access &&
	    region->sure_access == (region->access & REMOTE_ACCESS) && region->length)
		key = register_with_adapters(region);
	while (!key || key == FI_KEY_NOTAVAIL || keel_map_get(&domain->regions, key))
		key = (uint64_t)SOFTWARE_KEY << 32 | ++domain->last_key;
	return key;
}

int keel_region_disable_rdma(struct keel_domain *domain)
{
	if (domain->adapter_access && domain->resources.hca.adapter_count &&
	    domain->regions.count) {
		keel_report(
			"FI_RMA_EVENT cannot count accesses to this domain's regions: ask for it "
			"when the domain is opened, or open the endpoint before the regions");
		return -FI_EINVAL;
	}
	domain->adapter_access = false;
	return 0;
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
static int check_memory(struct keel_region *region)
{
	struct keel_range range = {(uintptr_t)region->start,
				   (uintptr_t)region->start + region->length};
	uint64_t asked = region->access & REMOTE_ACCESS;
	struct keel_rights rights;

	region->sure_access = asked;
	if (!asked || !region->length)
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
	    (!region->domain->allocated_regions && (range.start || rights.somewhere)))
		return 0;
	return -FI_EFAULT;
}

int keel_region_open(struct keel_region *region, uint64_t requested_key)
{
	struct keel_domain *domain = region->domain;
	int error = check_memory(region);

	if (error)
		return error;
	region->fid.key = domain->provider_keys ? choose_key(region) : requested_key;
	/* Only keys that peers can use have to be unique. */
	if (!(region->access & REMOTE_ACCESS))
		return 0;
	if (keel_map_get(&domain->regions, region->fid.key))
		return -FI_ENOKEY;
	if (keel_map_put(&domain->regions, region->fid.key, region))
		return 0;
	deregister(region);
	return -FI_ENOMEM;
}

void keel_region_close(struct keel_region *region)
{
	if (region->access & REMOTE_ACCESS)
		keel_map_remove(&region->domain->regions, region->fid.key);
	region->domain->region_generation++;
	deregister(region);
}

static KEEL_NOINLINE bool allows_now(const struct keel_region *region, struct iovec part,
				     uint64_t access)
{
	uintptr_t start = (uintptr_t)part.iov_base;

	return (region->access & access) == access &&
	       keel_rights_try((struct keel_range){start, start + part.iov_len},
			       access & FI_REMOTE_WRITE);
}

int keel_region_resolve(const struct keel_domain *domain, const struct keel_target *targets,
			size_t count, uint64_t access, struct keel_buffers *buffers)
{
	struct iovec parts[KEEL_IOV_LIMIT];

	keel_buffers_set(buffers, NULL, 0);
	for (size_t i = 0; i < count; i++) {
		const struct keel_region *region = keel_map_get(&domain->regions, targets[i].key);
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
		if (keel_unlikely((region->sure_access & access) != access) &&
		    !allows_now(region, parts[i], access))
			return FI_EACCES;
	}
	return -keel_buffers_set_vector(buffers, parts, count);
}

void keel_region_count_write(const struct keel_domain *domain, const struct keel_op *op)
{
	const struct keel_target *targets = op->rma.targets;

	for (size_t i = 0; i < op->rma.access.target_count; i++) {
		const struct keel_region *region = keel_map_get(&domain->regions, targets[i].key);
		size_t first = 0;

		while (targets[first].key != targets[i].key)
			first++;
		if (region && region->counter && first == i)
			region->counter->value++;
	}
}
