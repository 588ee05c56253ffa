/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions. Local buffers need none, so descriptors are never looked at. */
#include <stdlib.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "core/worker.h"

#define KNOWN_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

struct mr {
	struct fid_mr fid;
	struct keel_domain *domain;
	struct keel_region region;
};

static struct mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct mr, fid.fid);
}

static int mr_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct mr *mr = mr_of(fid);
	struct keel_domain *domain = mr->domain;

	if (keel_resources_are_inherited(&domain->engines->resources))
		return 0;
	keel_region_close(domain->engines, &mr->region);
	if (mr->region.counter) {
		keel_engines_lock(domain->engines);
		keel_counter_unbind_region(mr->region.counter);
		keel_engines_unlock(domain->engines);
	}
	atomic_fetch_sub(&domain->users, 1);
	free(mr);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct mr *mr = mr_of(fid);
	int result;

	if (!other)
		return -FI_EINVAL;
	/* A region serves all endpoints of its domain anyway. */
	if (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP ||
	    other->fclass == FI_CLASS_RX_CTX)
		return 0;
	if (other->fclass != FI_CLASS_CNTR)
		return -FI_EINVAL;
	if (flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	keel_engines_lock(mr->domain->engines);
	result = keel_counter_bind_region(other, mr->domain, &mr->region.counter);
	if (!result)
		keel_region_withdraw_grants(mr->domain->engines, &mr->region);
	keel_engines_unlock(mr->domain->engines);
	return result;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	const struct keel_region *region = &mr_of(fid)->region;
	struct fi_mr_raw_attr *raw = argument;
	size_t room;

	if (command != FI_GET_RAW_MR)
		return command == FI_ENABLE ? 0 : -FI_ENOSYS;
	if (!raw || !raw->key_size)
		return -FI_EINVAL;
	room = *raw->key_size;
	*raw->key_size = sizeof(region->key);
	if (room < sizeof(region->key))
		return -FI_ETOOSMALL;
	if (!raw->base_addr || !raw->raw_key)
		return -FI_EINVAL;
	*raw->base_addr = region->base;
	memcpy(raw->raw_key, &region->key, sizeof(region->key));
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
	struct mr *mr;
	int error;

	if (flags & ~FI_RMA_EVENT)
		return -FI_EBADFLAGS;
	if (!result || (access & ~KNOWN_ACCESS))
		return -FI_EINVAL;
	mr = malloc(sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->domain = domain;
	mr->region = (struct keel_region){
		.start = (uint8_t *)buffer,
		.length = length,
		.base = domain->regions.virtual_addresses ? (uintptr_t)buffer : offset,
		.access = access,
	};
	error = keel_region_open(domain->engines, &mr->region, requested_key);
	if (error) {
		free(mr);
		return error;
	}
	mr->fid = (struct fid_mr){{FI_CLASS_MR, context, &mr_fid_ops}, mr, mr->region.key};
	atomic_fetch_add(&domain->users, 1);
	*result = &mr->fid;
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
