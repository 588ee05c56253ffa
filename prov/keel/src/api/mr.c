/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions. Of local buffers only device memory needs one, for its descriptor. */
#include <fcntl.h>
#include <stdlib.h>

#include "api/descriptor.h"
#include "api/objects.h"
#include "api/unsupported.h"
#include "core/worker.h"

#define KNOWN_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* FI_MR_DMABUF and struct fi_mr_dmabuf, which older headers lack. */
#define MR_DMABUF (UINT64_C(1) << 40)
struct dmabuf {
	int fd;
	uint64_t offset;
	size_t length;
	void *base;
};

struct mr {
	struct fid_mr fid;
	struct keel_domain *domain;
	struct keel_region region;
};

static struct mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct mr, fid.fid);
}

static void destroy(struct mr *mr)
{
	if (mr->region.memory.fd >= 0)
		close(mr->region.memory.fd);
	free(mr);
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
	destroy(mr);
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

/* A peer may ask for an rkey long after the application has closed its descriptor. */
static int find_memory(const struct keel_domain *domain, const struct fi_mr_attr *attr,
		       const struct dmabuf *dmabuf, struct keel_region *region)
{
	uintptr_t start = (uintptr_t)region->start;
	int error = 0;

	/* Without FI_HMEM the attributes may be of a version that has no `iface`. */
	if (domain->regions.has_gpus && attr->iface != FI_HMEM_SYSTEM)
		error = keel_gpu_locate(attr->iface,
					(struct keel_range){start, start + region->length},
					&region->memory.gpu);
	if (error || !dmabuf || !region->memory.gpu)
		return error;
	region->memory.fd = fcntl(dmabuf->fd, F_DUPFD_CLOEXEC, 0);
	region->memory.fd_offset = dmabuf->offset;
	return region->memory.fd < 0 ? -errno : 0;
}

static int open_mr(struct keel_domain *domain, const struct fi_mr_attr *attr, struct iovec part,
		   const struct dmabuf *dmabuf, struct fid_mr **result)
{
	KEEL_UNCANCELLABLE;
	struct mr *mr = malloc(sizeof(*mr));
	int error;

	if (!mr)
		return -FI_ENOMEM;
	mr->domain = domain;
	mr->region = (struct keel_region){
		.start = part.iov_base,
		.length = part.iov_len,
		.base = domain->regions.virtual_addresses ? (uintptr_t)part.iov_base : attr->offset,
		.memory.fd = -1,
		.access = attr->access,
	};
	error = find_memory(domain, attr, dmabuf, &mr->region);
	if (!error)
		error = keel_region_open(domain->engines, &mr->region, attr->requested_key);
	if (error) {
		destroy(mr);
		return error;
	}
	mr->fid = (struct fid_mr){{FI_CLASS_MR, attr->context, &mr_fid_ops},
				  mr->region.memory.gpu ? keel_descriptor_for(mr->region.memory.gpu)
							: mr,
				  mr->region.key};
	atomic_fetch_add(&domain->users, 1);
	*result = &mr->fid;
	return 0;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct keel_domain *domain = container_of(fid, struct keel_domain, fid.fid);
	uint64_t with_gpus = MR_DMABUF | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC;
	const struct dmabuf *dmabuf;

	if (!attr || attr->iov_count != 1 || !attr->mr_iov)
		return -FI_EINVAL;
	if (flags & ~(FI_RMA_EVENT | (domain->regions.has_gpus ? with_gpus : 0)))
		return -FI_EBADFLAGS;
	if (!result || (attr->access & ~KNOWN_ACCESS))
		return -FI_EINVAL;
	if (!(flags & MR_DMABUF))
		return open_mr(domain, attr, *attr->mr_iov, NULL, result);
	dmabuf = (const void *)attr->mr_iov;
	if (!dmabuf->base) {
		keel_report("FI_MR_DMABUF needs a base_addr, as short transfers are copied");
		return -FI_EINVAL;
	}
	return open_mr(domain, attr,
		       (struct iovec){(uint8_t *)dmabuf->base + dmabuf->offset, dmabuf->length},
		       dmabuf, result);
}

static int mr_regv(struct fid *fid, const struct iovec *parts, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
		   void *context)
{
	struct fi_mr_attr attr = {.mr_iov = parts,
				  .iov_count = count,
				  .access = access,
				  .offset = offset,
				  .requested_key = requested_key,
				  .context = context};

	return flags & MR_DMABUF ? -FI_EBADFLAGS : mr_regattr(fid, &attr, flags, result);
}

static int mr_reg(struct fid *fid, const void *buffer, size_t length, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
		  void *context)
{
	return mr_regv(fid, &(struct iovec){(void *)buffer, length}, 1, access, offset,
		       requested_key, flags, result, context);
}

struct fi_ops_mr keel_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
