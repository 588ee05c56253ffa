/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An mlx5 adapter's register pages (UARs), which libmlx5 allocates one by one. The rules are
 * those of Linux's hw/mlx5/main.c.
 */
#include "kernel/kernel.h"

#include <errno.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>
#include <unistd.h>

static int allocate_page(struct call *call)
{
	struct ib_uverbs_attr *handle = ioctl_find(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE);
	struct ib_uverbs_attr *type = ioctl_find(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE);
	struct context *context = call->context;
	struct adapter *adapter = context->adapter;
	struct register_page *page;
	size_t size = getpagesize();
	bool combines;

	if (!handle || !type)
		return EINVAL;
	combines = type->data == MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF;
	if (combines ? !adapter->blueflame : type->data != MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC)
		return EOPNOTSUPP;
	if (adapter->death)
		return adapter->death;
	/* The other kind is part of opening the adapter, and shares the fate of that. */
	if (combines && fault_firmware_refuses(adapter))
		return EBUSY;
	if (adapter->counters[COUNT_REGISTER_PAGES] >= adapter->register_pages ||
	    context->register_pages.count == context->model->doorbell_pages) {
		explain("%s, pid %d: no register page is left", adapter->label,
			context->space->pid);
		return ENOMEM;
	}
	page = object_create(context, OBJECT_REGISTER_PAGE, sizeof(*page), NULL);
	page->number = table_add(&context->register_pages, page);
	page->combines_writes = combines;
	adapter->counters[COUNT_REGISTER_PAGES]++;
	handle->data = page->object.handle;
	if (ioctl_put(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, page->number * size, 8) &&
	    ioctl_put(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, size, 4) &&
	    ioctl_put(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, page->number, 4))
		return 0;
	object_destroy(&page->object);
	return EFAULT;
}

static int free_page(struct call *call)
{
	struct ib_uverbs_attr *handle = ioctl_find(call, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE);
	struct object *page =
		handle ? object_find(call->context, handle->data, OBJECT_REGISTER_PAGE) : NULL;

	if (!page)
		return EINVAL;
	engine_catch_up(call->context);
	object_destroy(page);
	return 0;
}

int registers_execute(struct call *call, uint16_t method)
{
	if (method == MLX5_IB_METHOD_UAR_OBJ_ALLOC)
		return allocate_page(call);
	return method == MLX5_IB_METHOD_UAR_OBJ_DESTROY ? free_page(call) : EPROTONOSUPPORT;
}
