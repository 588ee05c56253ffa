/* SPDX-License-Identifier: BSD-2-Clause */
/* Protection domains and memory registration. */
#include "kernel/kernel.h"

#include <errno.h>

int memory_allocate_domain(struct call *call)
{
	struct object *domain = object_create(call->context, OBJECT_DOMAIN, sizeof(*domain), NULL);
	struct ib_uverbs_alloc_pd_resp *response = call->out;
	uint32_t *number = call->driver.out; /* all that either driver's response holds */

	response->pd_handle = domain->handle;
	*number = domain->handle + 1;
	return 0;
}

static int check_registration(const struct call *call, const struct ib_uverbs_reg_mr *command)
{
	const uint32_t known = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
			       IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
	const struct adapter *adapter = call->context->adapter;
	uint32_t access = command->access_flags;

	if (access & ~known)
		return EOPNOTSUPP;
	if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return EINVAL;
	if (!command->length || command->start + command->length < command->start ||
	    (command->start ^ command->hca_va) % 4096)
		return EINVAL;
	if (call->request->flags & SIM_UNPINNABLE)
		return EFAULT;
	if (adapter->regions.count >= adapter->max_mr)
		return ENOMEM;
	return fault_registration_error();
}

static int create_region(struct call *call)
{
	const struct ib_uverbs_reg_mr *command = call->in;
	struct object *domain = object_find(call->context, command->pd_handle, OBJECT_DOMAIN);
	struct ib_uverbs_reg_mr_resp *response = call->out;
	int error = domain ? check_registration(call, command) : EINVAL;
	struct region *region;

	if (error)
		return error;
	region = object_create(call->context, OBJECT_REGION, sizeof(*region), domain);
	region->access = command->access_flags;
	region->start = command->start;
	region->io_address = command->hca_va;
	region->length = command->length;
	key_assign(region);
	call->context->adapter->counters[COUNT_LIVE_MRS]++;
	response->mr_handle = region->object.handle;
	response->lkey = response->rkey = region->key;
	error = object_pin(&region->object, region->start, region->length);
	if (error)
		object_destroy(&region->object);
	return error;
}

int memory_register(struct call *call)
{
	int error = create_region(call);

	call->context->adapter
		->counters[error ? COUNT_FAILED_REGISTRATIONS : COUNT_REGISTRATIONS]++;
	return error;
}
