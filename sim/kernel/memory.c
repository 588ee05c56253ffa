/* SPDX-License-Identifier: BSD-2-Clause */
/* Protection domains and memory registration. */
#include "adapter/windows.h"
#include "kernel/kernel.h"

#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>

int memory_allocate_domain(struct call *call)
{
	struct object *domain = object_create(call->context, OBJECT_DOMAIN, sizeof(*domain), NULL);
	struct ib_uverbs_alloc_pd_resp *response = call->out;
	uint32_t *number = call->driver.out; /* all that either driver's response holds */

	response->pd_handle = domain->handle;
	*number = domain->handle + 1;
	return 0;
}

static int check_registration(const struct ib_uverbs_reg_mr *command)
{
	const uint32_t known = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
			       IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
	uint32_t access = command->access_flags;

	if (access & ~known)
		return EOPNOTSUPP;
	if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return EINVAL;
	if (!command->length || command->start + command->length < command->start ||
	    (command->start ^ command->hca_va) % 4096)
		return EINVAL;
	return 0;
}

/* Opens a window on part of the file that came with the call, and gives its bus address. */
static int attach(const struct call *call, uint64_t offset, uint64_t length, bool is_peer_memory,
		  uint64_t *address)
{
	struct adapter *adapter = call->context->adapter;
	struct gpu_reference reference;
	struct gpu_block *block;

	if (call->attached_fd < 0)
		return EBADF;
	if (pread(call->attached_fd, &reference, sizeof(reference), 0) != sizeof(reference) ||
	    reference.magic != GPU_MAGIC || reference.host != adapter->host->index ||
	    offset + length > reference.size)
		return EINVAL;
	block = gpu_block_open(&reference);
	if (!block)
		return EINVAL;
	*address = window_open(adapter, block, is_peer_memory) + reference.start + offset;
	adapter->host->board->gpus[block->gpu]
		.counters[is_peer_memory ? GPU_PEER_REGISTRATIONS : GPU_DMA_BUF_REGISTRATIONS]++;
	return 0;
}

/* With a dma-buf, the command's start is an offset in it. GPU memory is not charged as pinned. */
static int create_region(struct call *call, const struct ib_uverbs_reg_mr *command, bool is_dma_buf,
			 struct region **created)
{
	struct object *domain = object_find(call->context, command->pd_handle, OBJECT_DOMAIN);
	struct adapter *adapter = call->context->adapter;
	bool is_peer_memory = !is_dma_buf && call->attached_fd >= 0 && adapter->host->peer_memory;
	int error = domain ? check_registration(command) : EINVAL;
	uint64_t start = command->start;
	struct region *region;

	if (!error && (call->request->flags & SIM_UNPINNABLE) && !is_peer_memory)
		error = EFAULT;
	if (!error)
		error = adapter->regions.count >= adapter->max_mr ? ENOMEM
								  : fault_registration_error();
	if (!error && (is_dma_buf || is_peer_memory))
		error = attach(call, is_dma_buf ? start : start % getpagesize(), command->length,
			       is_peer_memory, &start);
	if (error)
		return error;
	region = *created = object_create(call->context, OBJECT_REGION, sizeof(*region), domain);
	region->access = command->access_flags;
	region->start = start;
	region->io_address = command->hca_va;
	region->length = command->length;
	key_assign(region);
	adapter->counters[COUNT_LIVE_MRS]++;
	error = is_window_address(start) ? 0 : object_pin(&region->object, start, region->length);
	if (error)
		object_destroy(&region->object);
	return error;
}

static int count_registration(const struct call *call, int error)
{
	call->context->adapter
		->counters[error ? COUNT_FAILED_REGISTRATIONS : COUNT_REGISTRATIONS]++;
	return error;
}

int memory_register(struct call *call)
{
	struct ib_uverbs_reg_mr_resp *response = call->out;
	struct region *region;
	int error = create_region(call, call->in, false, &region);

	if (!error) {
		response->mr_handle = region->object.handle;
		response->lkey = response->rkey = region->key;
	}
	return count_registration(call, error);
}

/* The rules are those of Linux's uverbs_std_types_mr.c and umem_dmabuf.c. */
static int create_dma_buf_region(struct call *call)
{
	const uint32_t allowed = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				 IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC |
				 IBV_ACCESS_RELAXED_ORDERING;
	struct ib_uverbs_attr *handle = ioctl_find(call, UVERBS_ATTR_REG_DMABUF_MR_HANDLE);
	struct ib_uverbs_attr *domain = ioctl_find(call, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE);
	struct ib_uverbs_reg_mr command = {0};
	struct region *region;
	int error;

	if (!handle || !domain ||
	    !ioctl_get(call, UVERBS_ATTR_REG_DMABUF_MR_OFFSET, &command.start, 8) ||
	    !ioctl_get(call, UVERBS_ATTR_REG_DMABUF_MR_LENGTH, &command.length, 8) ||
	    !ioctl_get(call, UVERBS_ATTR_REG_DMABUF_MR_IOVA, &command.hca_va, 8) ||
	    !ioctl_get(call, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS, &command.access_flags, 4) ||
	    (command.access_flags & ~allowed))
		return EINVAL;
	command.pd_handle = domain->data;
	error = create_region(call, &command, true, &region);
	if (error)
		return error;
	handle->data = region->object.handle;
	if (ioctl_put(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, region->key, 4) &&
	    ioctl_put(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, region->key, 4))
		return 0;
	object_destroy(&region->object);
	return EFAULT;
}

int memory_register_dma_buf(struct call *call)
{
	const struct adapter *adapter = call->context->adapter;

	if (adapter->death)
		return adapter->death;
	if (fault_firmware_refuses(adapter))
		return EBUSY;
	engine_catch_up(call->context);
	return count_registration(call, create_dma_buf_region(call));
}
