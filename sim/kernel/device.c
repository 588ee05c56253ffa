/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening an adapter, and asking what it and its ports can do. */
#include "kernel/kernel.h"

#include <endian.h>
#include <errno.h>

#define MELLANOX 0x02c9
#define PHYSICAL_POLLING 2
#define PHYSICAL_LINK_UP 5

int device_get_context(struct call *call)
{
	struct ib_uverbs_get_context_resp *response = call->out;
	struct context *context = call->context;
	int error = context->model->start_context(context, call->driver);
	struct file *events;

	if (error)
		return error;
	events = file_adopt_events(call, FILE_EVENTS);
	if (!events)
		return EMFILE;
	context->async_events = &events->events;
	context->started = true;
	context->next_link = context->adapter->next_link++;
	response->async_fd = events->number;
	response->num_comp_vectors = 1;
	return 0;
}

int device_query(struct call *call)
{
	struct ib_uverbs_ex_query_device_resp *response = call->out;
	const struct adapter *adapter = call->context->adapter;
	uint32_t max_sge = call->context->model->max_sge;

	response->base = (struct ib_uverbs_query_device_resp){
		.fw_ver = adapter->firmware_code,
		.node_guid = htobe64(adapter->guid),
		.sys_image_guid = htobe64(adapter->card_guid),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~UINT64_C(0xfff),
		.vendor_id = MELLANOX,
		.vendor_part_id = adapter->part_id,
		.max_qp = adapter->max_qp,
		.max_qp_wr = adapter->max_qp_wr,
		.device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
				    IBV_DEVICE_RC_RNR_NAK_GEN,
		.max_sge = max_sge,
		.max_sge_rd = 30,
		.max_cq = 65408,
		.max_cqe = adapter->max_cqe,
		.max_mr = adapter->max_mr,
		.max_pd = 32764,
		.max_qp_rd_atom = adapter->max_rd_atomic,
		.max_res_rd_atom = adapter->max_rd_atomic * adapter->max_qp,
		.max_qp_init_rd_atom = adapter->max_rd_atomic,
		.atomic_cap = IBV_ATOMIC_NONE,
		.max_ah = INT32_MAX,
		.max_srq = 65472,
		.max_srq_wr = adapter->max_srq_wr,
		.max_srq_sge = MAX_RECEIVE_SEGMENTS - 1,
		.max_pkeys = adapter->ports[0].pkey_table,
		.local_ca_ack_delay = 16,
		.phys_port_cnt = adapter->port_count,
	};
	if (call->extended) {
		response->response_length = MIN(
			sizeof(*response), (size_t)((char *)call->driver.out - (char *)call->out));
		response->device_cap_flags_ex = response->base.device_cap_flags;
		if (call->context->model->describe_device)
			call->context->model->describe_device(call->driver);
	}
	return 0;
}

int device_query_port(struct call *call)
{
	const struct ib_uverbs_query_port *command = call->in;
	const struct port *port = adapter_port(call->context->adapter, command->port_num);
	struct ib_uverbs_query_port_resp *response = call->out;
	bool managed;

	if (!port)
		return EINVAL;
	/* Until a subnet manager has been by, a port has no LID. */
	managed = !port_is_roce(port) && port->state != IBV_PORT_INIT;
	*response = (struct ib_uverbs_query_port_resp){
		.port_cap_flags =
			IBV_PORT_CM_SUP | (port_is_roce(port) ? IBV_PORT_IP_BASED_GIDS : 0),
		.max_msg_sz = port->adapter->max_msg_sz,
		.gid_tbl_len = MAX_GIDS,
		.pkey_tbl_len = port->pkey_table,
		.lid = managed ? port->lid : 0,
		.sm_lid = managed,
		.state = port->state,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port_mtu_code(port),
		.max_vl_num = 4,
		.subnet_timeout = 18,
		.active_width = port->width,
		.active_speed = port->speed,
		.phys_state = port->state == IBV_PORT_DOWN ? PHYSICAL_POLLING : PHYSICAL_LINK_UP,
		.link_layer = port->link_layer,
		.flags = port_needs_routing_header(port) ? IBV_QPF_GRH_REQUIRED : 0,
	};
	return 0;
}
