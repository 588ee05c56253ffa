/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <strings.h>

#include "api/format.h"
#include "api/limits.h"
#include "api/objects.h"
#include "api/unsupported.h"
#include "core/worker.h"
#include "hca/locality.h"

int keel_domain_mr_mode(const struct keel_domain *domain)
{
	return (domain->regions.virtual_addresses ? FI_MR_VIRT_ADDR : 0) |
	       (domain->regions.allocated ? FI_MR_ALLOCATED : 0) |
	       (domain->regions.provider_keys ? FI_MR_PROV_KEY : 0);
}

void keel_prefer_adapters_for(const struct fi_info *info)
{
	const struct keel_gpu *gpu = info && (info->caps & FI_HMEM) ? keel_gpu_chosen() : NULL;

	keel_assume_gpu(gpu ? gpu->bus_id : NULL);
}

static int domain_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_domain *domain = container_of(fid, struct keel_domain, fid.fid);

	if (keel_resources_are_inherited(&domain->engines->resources))
		return 0;
	if (atomic_load(&domain->users))
		return -FI_EBUSY;
	keel_opened_remove(&domain->opened);
	keel_regions_destroy(domain->engines);
	keel_engines_close(domain->engines);
	keel_eq_bind(&domain->eq, NULL);
	atomic_fetch_sub(&domain->fabric->users, 1);
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct keel_domain *domain = container_of(fid, struct keel_domain, fid.fid);

	if (!other || other->fclass != FI_CLASS_EQ)
		return -FI_EINVAL;
	/* Registrations never complete later. */
	if (flags)
		return -FI_ENOSYS;
	keel_lock_acquire(keel_engine_lock(domain->engines));
	keel_eq_bind(&domain->eq, other);
	keel_lock_release(keel_engine_lock(domain->engines));
	return 0;
}

static struct fi_ops domain_fid_ops =
	KEEL_FID_OPS(domain_close, domain_bind, keel_mr_domain_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = keel_av_open,
	.cq_open = keel_cq_open,
	.endpoint = keel_ep_open,
	.scalable_ep = keel_scalable_open,
	.cntr_open = keel_counter_open,
	.poll_open = keel_poll_set_open,
	.stx_ctx = keel_stx_open,
	.srx_ctx = keel_srx_open,
	.query_atomic = keel_query_atomic,
	.query_collective = keel_no_query_collective,
};

int keel_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
		     void *context)
{
	KEEL_UNCANCELLABLE;
	const struct fi_domain_attr *attr = info ? info->domain_attr : NULL;
	struct keel_domain *domain;
	int mr_mode, error;

	if (!attr || !result || (attr->name && strcasecmp(attr->name, KEEL_NAME) != 0) ||
	    !keel_format_is_known(info->addr_format) ||
	    ((info->caps & FI_HMEM) && !keel_gpus()->count))
		return -FI_EINVAL;
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->has_threads = attr->threading != FI_THREAD_DOMAIN;
	keel_prefer_adapters_for(info);
	error = keel_engines_open(&domain->engines, &domain->regions, domain->has_threads,
				  attr->data_progress == FI_PROGRESS_AUTO);
	keel_prefer_adapters_for(NULL);
	if (error) {
		free(domain);
		return error;
	}
	domain->fid = (struct fid_domain){
		{FI_CLASS_DOMAIN, context, &domain_fid_ops}, &domain_ops, &keel_mr_ops};
	domain->address_format = info->addr_format;
	pthread_mutex_init(&domain->trigger_mutex, NULL);
	pthread_mutex_init(&domain->carrier_mutex, NULL);
	keel_regions_init(&domain->regions);
	mr_mode = keel_mr_bits(attr->mr_mode);
	domain->regions.virtual_addresses = mr_mode & FI_MR_VIRT_ADDR;
	domain->regions.provider_keys = mr_mode & FI_MR_PROV_KEY;
	domain->regions.has_gpus = info->caps & FI_HMEM;
	domain->regions.allocated = mr_mode & FI_MR_ALLOCATED;
	if ((mr_mode & KEEL_ADAPTER_MR_MODE) == KEEL_ADAPTER_MR_MODE) {
		domain->engines->resources.keys_hold_rkeys = true;
		/* The target would not notice an access by the adapter. */
		domain->regions.adapter_access = !(info->caps & FI_RMA_EVENT);
	}
	domain->fabric = container_of(fabric, struct keel_fabric, fid);
	atomic_fetch_add(&domain->fabric->users, 1);
	keel_opened_add(&domain->opened, &domain->fid.fid);
	*result = &domain->fid;
	return 0;
}
