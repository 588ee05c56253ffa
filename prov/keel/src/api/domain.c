/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <strings.h>

#include "api/limits.h"
#include "api/objects.h"
#include "api/unsupported.h"
#include "core/worker.h"
#include "proto/wait.h"

struct listed_domain {
	struct keel_domain domain;
	struct keel_opened opened;
};

static struct keel_opened *entry_of(struct keel_domain *domain)
{
	return &container_of(domain, struct listed_domain, domain)->opened;
}

int keel_domain_mr_mode(const struct keel_domain *domain)
{
	if (domain->resources.keys_hold_rkeys)
		return KEEL_ADAPTER_MR_MODE;
	return (domain->virtual_addresses ? FI_MR_VIRT_ADDR : 0) |
	       (domain->provider_keys ? FI_MR_PROV_KEY : 0);
}

static int domain_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_domain *domain = container_of(fid, struct keel_domain, fid.fid);

	if (keel_resources_are_inherited(&domain->resources))
		return 0;
	if (atomic_load(&domain->users))
		return -FI_EBUSY;
	keel_opened_remove(entry_of(domain));
	keel_resources_close(&domain->resources);
	keel_pool_destroy(&domain->ops);
	free(domain->ops_by_index);
	keel_map_destroy(&domain->regions);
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
	keel_lock_acquire(keel_domain_lock(domain));
	keel_eq_bind(&domain->eq, other);
	keel_lock_release(keel_domain_lock(domain));
	return 0;
}

static struct fi_ops domain_fid_ops =
	KEEL_FID_OPS(domain_close, domain_bind, keel_mr_domain_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = keel_av_open,
	.cq_open = keel_cq_open,
	.endpoint = keel_ep_open,
	.scalable_ep = keel_no_scalable_ep,
	.cntr_open = keel_counter_open,
	.poll_open = keel_no_poll_open,
	.stx_ctx = keel_no_stx_context,
	.srx_ctx = keel_no_srx_context,
	.query_atomic = keel_query_atomic,
	.query_collective = keel_no_query_collective,
};

int keel_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
		     void *context)
{
	KEEL_UNCANCELLABLE;
	const struct fi_domain_attr *attr = info ? info->domain_attr : NULL;
	struct listed_domain *listed;
	struct keel_domain *domain;
	int mr_mode, error;

	if (!attr || !result || (attr->name && strcasecmp(attr->name, KEEL_NAME) != 0))
		return -FI_EINVAL;
	listed = calloc(1, sizeof(*listed));
	if (!listed)
		return -FI_ENOMEM;
	domain = &listed->domain;
	error = keel_resources_open(&domain->resources, attr->threading != FI_THREAD_DOMAIN);
	if (error) {
		free(domain);
		return error;
	}
	domain->fid = (struct fid_domain){
		{FI_CLASS_DOMAIN, context, &domain_fid_ops}, &domain_ops, &keel_mr_ops};
	keel_pool_init(&domain->ops, sizeof(struct keel_op));
	keel_map_init(&domain->regions);
	keel_wait_init(domain);

	domain->automatic_progress = attr->data_progress == FI_PROGRESS_AUTO;
	mr_mode = keel_mr_bits(attr->mr_mode);
	domain->virtual_addresses = mr_mode & FI_MR_VIRT_ADDR;
	domain->provider_keys = mr_mode & FI_MR_PROV_KEY;
	domain->allocated_regions = mr_mode & FI_MR_ALLOCATED;
	if ((mr_mode & KEEL_ADAPTER_MR_MODE) == KEEL_ADAPTER_MR_MODE) {
		domain->resources.keys_hold_rkeys = true;
		/* The target would not notice an access by the adapter. */
		domain->adapter_access = !(info->caps & FI_RMA_EVENT);
	}

	domain->fabric = container_of(fabric, struct keel_fabric, fid);
	atomic_fetch_add(&domain->fabric->users, 1);
	keel_opened_add(entry_of(domain), &domain->fid.fid);
	*result = &domain->fid;
	return 0;
}
