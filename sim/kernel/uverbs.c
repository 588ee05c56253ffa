/* SPDX-License-Identifier: BSD-2-Clause */
/* Decodes the commands that libibverbs writes to a uverbs device. */
#include "kernel/kernel.h"

#include <errno.h>

struct command {
	int (*execute)(struct call *call);
	size_t in_size, out_size; /* of the core parts, in the legacy form */
	bool has_extended_form;
	bool destroys; /* works on a dead adapter too, so that programs can clean up */
	bool needs_no_firmware;
};

/* Destroying waits for as many acknowledgements as the reply says that events were read. */
static int destroy(struct call *call, enum object_kind kind, bool has_response)
{
	const uint32_t *handle = (const uint32_t *)call->in + (has_response ? 2 : 0);
	struct object *object = object_find(call->context, *handle, kind);
	uint32_t *counts = call->out;

	if (!object)
		return EINVAL;
	if (object->users)
		return EBUSY;
	if (kind == OBJECT_CQ)
		*counts++ = ((struct cq *)object)->notifications_read;
	*counts = object->events_read;
	object_destroy(object);
	return 0;
}

static int destroy_domain(struct call *call)
{
	return destroy(call, OBJECT_DOMAIN, false);
}

static int destroy_address(struct call *call)
{
	return destroy(call, OBJECT_ADDRESS, false);
}

static int destroy_region(struct call *call)
{
	return destroy(call, OBJECT_REGION, false);
}

static int destroy_cq(struct call *call)
{
	return destroy(call, OBJECT_CQ, true);
}

static int destroy_srq(struct call *call)
{
	return destroy(call, OBJECT_SRQ, true);
}

static int destroy_qp(struct call *call)
{
	return destroy(call, OBJECT_QP, true);
}

#define SIZES(name)                                 \
	.in_size = sizeof(struct ib_uverbs_##name), \
	.out_size = sizeof(struct ib_uverbs_##name##_resp)

static const struct command commands[] = {
	[IB_USER_VERBS_CMD_GET_CONTEXT] = {.execute = device_get_context, SIZES(get_context)},
	[IB_USER_VERBS_CMD_QUERY_DEVICE] = {.execute = device_query, .has_extended_form = true},
	[IB_USER_VERBS_CMD_QUERY_PORT] = {.execute = device_query_port},
	[IB_USER_VERBS_CMD_ALLOC_PD] = {.execute = memory_allocate_domain, SIZES(alloc_pd)},
	[IB_USER_VERBS_CMD_DEALLOC_PD] = {.execute = destroy_domain, .destroys = true},
	[IB_USER_VERBS_CMD_CREATE_AH] = {.execute = attributes_create_address,
					 .needs_no_firmware = true},
	[IB_USER_VERBS_CMD_DESTROY_AH] = {.execute = destroy_address, .destroys = true},
	[IB_USER_VERBS_CMD_REG_MR] = {.execute = memory_register},
	[IB_USER_VERBS_CMD_DEREG_MR] = {.execute = destroy_region, .destroys = true},
	[IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL] = {.execute = queue_create_channel,
						   .needs_no_firmware = true},
	[IB_USER_VERBS_CMD_CREATE_CQ] = {.execute = queue_create_cq,
					 SIZES(create_cq),
					 .has_extended_form = true},
	[IB_USER_VERBS_CMD_DESTROY_CQ] = {.execute = destroy_cq, .destroys = true},
	[IB_USER_VERBS_CMD_CREATE_QP] = {.execute = queue_create_qp,
					 SIZES(create_qp),
					 .has_extended_form = true},
	[IB_USER_VERBS_CMD_QUERY_QP] = {.execute = attributes_query_qp},
	[IB_USER_VERBS_CMD_MODIFY_QP] = {.execute = attributes_modify_qp,
					 .has_extended_form = true},
	[IB_USER_VERBS_CMD_DESTROY_QP] = {.execute = destroy_qp, .destroys = true},
	[IB_USER_VERBS_CMD_CREATE_SRQ] = {.execute = queue_create_srq, SIZES(create_srq)},
	[IB_USER_VERBS_CMD_MODIFY_SRQ] = {.execute = queue_modify_srq},
	[IB_USER_VERBS_CMD_QUERY_SRQ] = {.execute = queue_query_srq},
	[IB_USER_VERBS_CMD_DESTROY_SRQ] = {.execute = destroy_srq, .destroys = true},
};

/*
 * libmlx5 repeats a failed start at once in older forms, which are not simulated. All share a fate.
 */
static bool is_refused(struct context *context)
{
	bool refused = context->start_refused || fault_firmware_refuses(context->adapter);

	context->start_refused = refused && !context->started;
	return refused;
}

static int execute(struct call *call, const struct command *command)
{
	struct adapter *adapter = call->context->adapter;
	int error;

	engine_catch_up(call->context);
	error = command->execute(call);
	/*
	 * Only the look-up of a RoCE neighbour times out, and it comes before the firmware's turn.
	 */
	if (error == ETIMEDOUT) {
		adapter->counters[COUNT_SILENT_NEIGHBOURS]++;
		call->delay = adapter->delays[DELAY_SILENT_NEIGHBOUR];
	} else if (!command->needs_no_firmware && command->execute != destroy_address) {
		adapter->counters[COUNT_COMMANDS]++;
		call->delay = adapter->delays[DELAY_COMMAND];
	}
	return error;
}

int uverbs_execute(struct call *call, const void *bytes)
{
	const struct ib_uverbs_cmd_hdr *header = bytes;
	const struct ib_uverbs_ex_cmd_hdr *extension = (const void *)(header + 1);
	uint32_t number = header->command & ~IB_USER_VERBS_CMD_FLAG_EXTENDED;
	const struct command *command = number < ARRAY_LENGTH(commands) ? &commands[number] : NULL;
	size_t in_size, out_size;

	call->context = call->file->context;
	call->extended = header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED;
	if (!command || !command->execute || (call->extended && !command->has_extended_form)) {
		explain("pid %d: uverbs command %#x is not simulated", call->process->space.pid,
			header->command);
		return EOPNOTSUPP;
	}
	/* Extended commands count 8-byte words, core and driver apart; legacy ones 4-byte words. */
	if (call->extended) {
		call->in = extension + 1;
		in_size = 8 * header->in_words;
		out_size = 8 * header->out_words;
		call->response_address = extension->response;
		call->response_length = out_size + 8 * extension->provider_out_words;
	} else {
		call->in = header + 1;
		in_size = command->in_size;
		out_size = command->out_size;
		call->response_address = header->out_words ? *(const uint64_t *)call->in : 0;
		call->response_length = 4 * header->out_words;
	}
	if (in_size > SIM_MAX_PAYLOAD || out_size > SIM_MAX_PAYLOAD ||
	    call->context->started == (number == IB_USER_VERBS_CMD_GET_CONTEXT))
		return EINVAL;
	call->driver = (struct driver_data){(const char *)call->in + in_size,
					    (char *)call->out + out_size};
	if (call->context->adapter->death && !command->destroys)
		return call->context->adapter->death;
	/* mlx5_core gives EBUSY for a full command queue and for the status "resource busy". */
	if (!command->destroys && !command->needs_no_firmware && is_refused(call->context))
		return EBUSY;
	return execute(call, command);
}
