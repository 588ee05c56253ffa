/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions. Local buffers need none, so descriptors are never looked at. */
#include <stdlib.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "core/worker.h"
#include "proto/region.h"

#define KNOWN_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct keel_region *region_of(struct fid *fid)
{
	return container_of(fid, struct keel_region, fid.fid);
}

static void bind_counter(struct keel_region *region, struct keel_counter *counter)
{
	if (region->counter) {
		region->counter->region_users--;
		atomic_fetch_sub(&region->counter->users, 1);
	}
	region->counter = counter;
	if (counter) {
		counter->region_users++;
		atomic_fetch_add(&counter->users, 1);
	}
}

static int mr_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_region *region = region_of(fid);
	struct keel_domain *domain = region->domain;

	if (keel_resources_are_inherited(&domain->resources))
		return 0;
	keel_lock_acquire(keel_domain_lock(domain));
	keel_region_close(region);
	bind_counter(region, NULL);
	keel_lock_release(keel_domain_lock(domain));
	atomic_fetch_sub(&domain->users, 1);
	free(region);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct keel_region *region = region_of(fid);
	struct keel_counter *counter;
	bool taken;

	if (!other)
		return -FI_EINVAL;
	counter = container_of(other, struct keel_counter, fid.fid);
	/* A region serves all endpoints of its domain anyway. */
	if (other->fclass == FI_CLASS_EP)
		return 0;
	if (other->fclass != FI_CLASS_CNTR || counter->domain != region->domain)
		return -FI_EINVAL;
	if (flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	keel_lock_acquire(keel_domain_lock(region->domain));
	taken = region->counter && region->counter != counter;
	if (!taken)
		bind_counter(region, counter);
	keel_lock_release(keel_domain_lock(region->domain));
	if (taken)
		KEEL_INFO("a region takes only one counter\n");
	return taken ? -FI_ENOSYS : 0;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	struct keel_region *region = region_of(fid);
	struct fi_mr_raw_attr *raw = argument;
	size_t room;

	if (command != FI_GET_RAW_MR)
		return command == FI_ENABLE ? 0 : -FI_ENOSYS;
	if (!raw || !raw->key_size)
		return -FI_EINVAL;
	room = *raw->key_size;
	*raw->key_size = sizeof(region->fid.key);
	if (room < sizeof(region->fid.key))
		return -FI_ETOOSMALL;
	if (!raw->base_addr || !raw->raw_key)
		return -FI_EINVAL;
	*raw->base_addr = region->base;
	memcpy(raw->raw_key, &region->fid.key, sizeof(region->fid.key));
	return 0;
}

int keel_mr_domain_control(struct fid *fid KEEL_UNUSED, int command, void *argument)
{
	struct fi_mr_map_raw *raw = argument;

	if (command != FI_MAP_RAW_MR)
		return command == FI_UNMAP_KEY ? 0 : -FI_ENOSYS;
	if (!raw || !raw->key || !raw->raw_key || raw->key_size != sizeof(*raw->key))
		return -FI_EINVAL;
	memcpy(raw->key, raw->raw_key, sizeof(*raw->key));
	return 0;
}

static struct fi_ops mr_fid_ops = KEEL_FID_OPS(mr_close, mr_bind, mr_control);

static int mr_reg(struct fid *fid, const void *buffer, size_t length, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
		  void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_domain *domain = container_of(fid, struct keel_domain, fid.fid);
	struct keel_region *region;
	int error;

	if (flags & ~FI_RMA_EVENT)
		return -FI_EBADFLAGS;
	if (!result || (access & ~KNOWN_ACCESS))
		return -FI_EINVAL;
	region = malloc(sizeof(*region));
	if (!region)
		return -FI_ENOMEM;
	*region = (struct keel_region){
		.fid = {{FI_CLASS_MR, context, &mr_fid_ops}, region, 0},
		.domain = domain,
		.start = (uint8_t *)buffer,
		.length = length,
		.base = domain->virtual_addresses ? (uintptr_t)buffer : offset,
		.access = access,
	};
	keel_lock_acquire(keel_domain_lock(domain));
	error = keel_region_open(region, requested_key);
	keel_lock_release(keel_domain_lock(domain));
	if (error) {
		free(region);
		return error;
	}
	atomic_fetch_add(&domain->users, 1);
	*result = &region->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *parts, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
		   void *context)
{
	if (count != 1 || !parts)
		return -FI_EINVAL;
	return mr_reg(fid, parts->iov_base, parts->iov_len, access, offset, requested_key, flags,
		      result, context);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	if (!attr)
		return -FI_EINVAL;
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, result, attr->context);
}

struct fi_ops_mr keel_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
