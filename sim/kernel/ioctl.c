/* SPDX-License-Identifier: BSD-2-Clause */
/* Decodes the commands that exist only as an ioctl. The command itself is the response. */
#include "kernel/kernel.h"

#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <string.h>

struct ib_uverbs_attr *ioctl_find(const struct call *call, uint16_t id)
{
	struct ib_uverbs_ioctl_hdr *header = call->out;

	for (unsigned int i = 0; i < header->num_attrs; i++)
		if (header->attrs[i].attr_id == id)
			return &header->attrs[i];
	return NULL;
}

bool ioctl_get(const struct call *call, uint16_t id, void *value, size_t size)
{
	const struct ib_uverbs_attr *attribute = ioctl_find(call, id);

	if (!attribute || attribute->len != size)
		return false;
	memcpy(value, &attribute->data, size);
	return true;
}

bool ioctl_put(const struct call *call, uint16_t id, uint64_t value, size_t size)
{
	struct ib_uverbs_attr *attribute = ioctl_find(call, id);

	if (!attribute || attribute->len < size)
		return false;
	attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
	return dma_write_now(call->context->space, &value, attribute->data, size);
}

int ioctl_execute(struct call *call, const void *command)
{
	const struct ib_uverbs_ioctl_hdr *header = command;
	struct context *context = call->context = call->file->context;
	int error;

	call->response_length = call->request->length;
	if (!context->started ||
	    call->response_length != sizeof(*header) + header->num_attrs * sizeof(*header->attrs))
		return EINVAL;
	/* mlx4's driver has none of these methods. */
	if (context->adapter->family != FAMILY_MLX5)
		return EOPNOTSUPP;
	memcpy(call->out, command, call->response_length);
	error = header->object_id == UVERBS_OBJECT_MR ? memory_register_dma_buf(call)
						      : registers_execute(call, header->method_id);
	if (!error) {
		context->adapter->counters[COUNT_COMMANDS]++;
		call->delay = context->adapter->delays[DELAY_COMMAND];
	}
	return error;
}
