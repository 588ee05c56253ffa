/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "api/objects.h"
#include "api/unsupported.h"

static int fabric_close(struct fid *fid)
{
	struct keel_fabric *fabric = container_of(fid, struct keel_fabric, fid.fid);

	if (atomic_load(&fabric->users))
		return -FI_EBUSY;
	keel_opened_remove(&fabric->opened);
	free(fabric);
	return 0;
}

int keel_try_wait(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return keel_cq_try_wait(fid);
	case FI_CLASS_CNTR:
		return keel_counter_try_wait(fid);
	case FI_CLASS_EQ:
		return keel_eq_try_wait(fid);
	case FI_CLASS_WAIT:
		return keel_wait_set_try_wait(fid);
	default:
		return -FI_EINVAL;
	}
}

static int fabric_try_wait(struct fid_fabric *fabric KEEL_UNUSED, struct fid **fids, int count)
{
	int result = 0;

	for (int i = 0; i < count && !result; i++)
		result = fids && fids[i] ? keel_try_wait(fids[i]) : -FI_EINVAL;
	return result;
}

int keel_wait_control(int fd, enum fi_wait_obj wait_object, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = fd < 0 ? wait_object : FI_WAIT_FD;
	else if (fd < 0)
		return -FI_ENODATA;
	else
		*(int *)argument = fd;
	return 0;
}

static struct fi_ops fabric_fid_ops = KEEL_FID_OPS(fabric_close, keel_no_bind, keel_no_control);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = keel_domain_open,
	.passive_ep = keel_passive_open,
	.eq_open = keel_eq_open,
	.wait_open = keel_wait_set_open,
	.trywait = fabric_try_wait,
};

int keel_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
	struct keel_fabric *fabric;

	if (!result)
		return -FI_EINVAL;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){
		{FI_CLASS_FABRIC, context, &fabric_fid_ops}, &fabric_ops, attr->api_version};
	keel_opened_add(&fabric->opened, &fabric->fid.fid);
	*result = &fabric->fid;
	return 0;
}
