/* SPDX-License-Identifier: BSD-2-Clause */
/* Address handles, and the attributes and states of a QP. */
#include "kernel/kernel.h"

#include <errno.h>
#include <rdma/mlx5-abi.h>
#include <string.h>

#define RC_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RC_RTR                                                           \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | \
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_RTS                                                                  \
	(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | \
	 IBV_QP_MAX_QP_RD_ATOMIC)
#define RC_RUNNING (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER)
#define UD_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
#define UD_RUNNING (IBV_QP_CUR_STATE | IBV_QP_QKEY)
#define DCI_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define DCT_RTR (IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU)

/*
 * Besides these, any state may go to RESET, and any but RESET to ERR; but not a DCT's. DC is as in
 * modify_dci_qp_is_ok() and mlx5_ib_modify_dct() of the kernel's hw/mlx5/qp.c.
 */
static const struct transition {
	enum ibv_qp_type type;
	enum dc_role dc_role;
	enum ibv_qp_state from, to;
	uint32_t required, optional;
} transitions[] = {
	{IBV_QPT_RC, DC_NONE, IBV_QPS_RESET, IBV_QPS_INIT, RC_INIT, 0},
	{IBV_QPT_RC, DC_NONE, IBV_QPS_INIT, IBV_QPS_INIT, 0, RC_INIT},
	{IBV_QPT_RC, DC_NONE, IBV_QPS_INIT, IBV_QPS_RTR, RC_RTR,
	 IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
	{IBV_QPT_RC, DC_NONE, IBV_QPS_RTR, IBV_QPS_RTS, RC_RTS, RC_RUNNING},
	{IBV_QPT_RC, DC_NONE, IBV_QPS_RTS, IBV_QPS_RTS, 0, RC_RUNNING},
	{IBV_QPT_UD, DC_NONE, IBV_QPS_RESET, IBV_QPS_INIT, UD_INIT, 0},
	{IBV_QPT_UD, DC_NONE, IBV_QPS_INIT, IBV_QPS_INIT, 0, UD_INIT},
	{IBV_QPT_UD, DC_NONE, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
	{IBV_QPT_UD, DC_NONE, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, UD_RUNNING},
	{IBV_QPT_UD, DC_NONE, IBV_QPS_RTS, IBV_QPS_RTS, 0, UD_RUNNING},
	{IBV_QPT_UD, DC_NONE, IBV_QPS_SQE, IBV_QPS_RTS, 0, UD_RUNNING},
	{IBV_QPT_DRIVER, DC_INITIATOR, IBV_QPS_RESET, IBV_QPS_INIT, DCI_INIT, 0},
	{IBV_QPT_DRIVER, DC_INITIATOR, IBV_QPS_INIT, IBV_QPS_INIT, 0, DCI_INIT},
	{IBV_QPT_DRIVER, DC_INITIATOR, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU,
	 IBV_QP_PKEY_INDEX | IBV_QP_AV},
	{IBV_QPT_DRIVER, DC_INITIATOR, IBV_QPS_RTR, IBV_QPS_RTS, RC_RTS, IBV_QP_MIN_RNR_TIMER},
	{IBV_QPT_DRIVER, DC_INITIATOR, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_MIN_RNR_TIMER},
	{IBV_QPT_DRIVER, DC_TARGET, IBV_QPS_RESET, IBV_QPS_INIT, RC_INIT, 0},
	{IBV_QPT_DRIVER, DC_TARGET, IBV_QPS_INIT, IBV_QPS_RTR, DCT_RTR, 0},
};

static bool transition_allowed(const struct qp *qp, enum ibv_qp_state to, uint32_t mask)
{
	if (qp->dc_role && !(mask & IBV_QP_STATE))
		return false;
	mask &= ~IBV_QP_STATE;
	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp->state != IBV_QPS_RESET))
		return !mask && qp->dc_role != DC_TARGET;
	for (size_t i = 0; i < ARRAY_LENGTH(transitions); i++) {
		const struct transition *transition = &transitions[i];

		if (transition->type == qp->type && transition->dc_role == qp->dc_role &&
		    transition->from == qp->state && transition->to == to)
			return (mask & ~transition->optional) == transition->required;
	}
	return false;
}

static bool has_source(const struct port *port, const struct path *path)
{
	if (!port)
		return false;
	return path->global ? path->gid_index < MAX_GIDS && port->gids[path->gid_index].version
			    : !port_needs_routing_header(port);
}

/* On RoCE the kernel looks up the neighbour's MAC address, and gives up if nobody answers. */
static int check_path(const struct port *port, const struct path *path)
{
	if (!has_source(port, path))
		return EINVAL;
	if (!port_is_roce(port) || IN6_IS_ADDR_LINKLOCAL(&path->gid))
		return 0;
	if (IN6_IS_ADDR_V4MAPPED(&port->gids[path->gid_index].address) !=
	    IN6_IS_ADDR_V4MAPPED(&path->gid))
		return EINVAL;
	return fabric_neighbour(port, &path->gid) ? 0 : ETIMEDOUT;
}

/* libmlx5 puts the MAC address into the address vectors of its WQEs. */
static void tell_mac(struct mlx5_ib_create_ah_resp *response, uint64_t mac)
{
	response->response_length = offsetof(typeof(*response), reserved);
	for (int i = sizeof(response->dmac) - 1; i >= 0; i--, mac >>= 8)
		response->dmac[i] = mac;
}

int attributes_create_address(struct call *call)
{
	const struct ib_uverbs_create_ah *command = call->in;
	struct ib_uverbs_create_ah_resp *response = call->out;
	struct object *domain = object_find(call->context, command->pd_handle, OBJECT_DOMAIN);
	struct path path = {.global = command->attr.is_global,
			    .gid_index = command->attr.grh.sgid_index};
	const struct port *port = adapter_port(call->context->adapter, command->attr.port_num);
	struct object *address;
	int error;

	memcpy(&path.gid, command->attr.grh.dgid, sizeof(path.gid));
	error = check_path(port, &path);
	if (error || !domain)
		return error ? error : EINVAL;
	address = object_create(call->context, OBJECT_ADDRESS, sizeof(*address), domain);
	response->ah_handle = address->handle;
	if (port->adapter->family == FAMILY_MLX5 && port_is_roce(port))
		tell_mac((void *)(response + 1), fabric_neighbour(port, &path.gid));
	return 0;
}

static struct path path_from(const struct ib_uverbs_qp_dest *destination)
{
	struct path path = {
		.lid = destination->dlid,
		.service_level = destination->sl & 0xf,
		.global = destination->is_global,
		.gid_index = destination->sgid_index,
		.hop_limit = destination->hop_limit,
		.traffic_class = destination->traffic_class,
	};

	memcpy(&path.gid, destination->dgid, sizeof(path.gid));
	return path;
}

static void merge(struct ib_uverbs_modify_qp *kept, const struct ib_uverbs_modify_qp *given)
{
#define MERGE(bit, field) (kept->field = given->attr_mask & (bit) ? given->field : kept->field)
	MERGE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	MERGE(IBV_QP_PKEY_INDEX, pkey_index);
	MERGE(IBV_QP_PORT, port_num);
	MERGE(IBV_QP_QKEY, qkey);
	MERGE(IBV_QP_AV, dest);
	MERGE(IBV_QP_PATH_MTU, path_mtu);
	MERGE(IBV_QP_TIMEOUT, timeout);
	MERGE(IBV_QP_RETRY_CNT, retry_cnt);
	MERGE(IBV_QP_RNR_RETRY, rnr_retry);
	MERGE(IBV_QP_RQ_PSN, rq_psn);
	MERGE(IBV_QP_SQ_PSN, sq_psn);
	MERGE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
	MERGE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	MERGE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	MERGE(IBV_QP_DEST_QPN, dest_qp_num);
#undef MERGE
	kept->rq_psn &= PSN_MASK;
	kept->sq_psn &= PSN_MASK;
}

static int check_attributes(const struct qp *qp, const struct ib_uverbs_modify_qp *attributes,
			    uint32_t mask)
{
	struct adapter *adapter = qp_adapter(qp);
	const struct port *port = adapter_port(adapter, attributes->port_num);
	struct path path = path_from(&attributes->dest);

	if (((mask & IBV_QP_PORT) && !port) ||
	    ((mask & IBV_QP_PATH_MTU) &&
	     (attributes->path_mtu < IBV_MTU_256 || attributes->path_mtu > IBV_MTU_4096)) ||
	    attributes->pkey_index >= (port ? port->pkey_table : MAX_PKEYS) ||
	    attributes->dest_qp_num > 0xffffff || attributes->timeout > 31 ||
	    attributes->min_rnr_timer > 31 || attributes->retry_cnt > 7 ||
	    attributes->rnr_retry > 7 || attributes->max_rd_atomic > adapter->max_rd_atomic ||
	    attributes->max_dest_rd_atomic > adapter->max_rd_atomic)
		return EINVAL;
	if (!(mask & IBV_QP_AV))
		return 0;
	/* On DC the AV names no peer, so no neighbour is looked up. */
	if (qp->dc_role)
		return attributes->dest.port_num == attributes->port_num && has_source(port, &path)
			       ? 0
			       : EINVAL;
	return check_path(adapter_port(adapter, attributes->dest.port_num), &path);
}

int attributes_modify_qp(struct call *call)
{
	const struct ib_uverbs_modify_qp *command = call->in;
	struct qp *qp = object_find(call->context, command->qp_handle, OBJECT_QP);
	struct ib_uverbs_modify_qp attributes;
	uint32_t mask = command->attr_mask;
	enum ibv_qp_state to;
	int error;

	if (!qp)
		return EINVAL;
	to = mask & IBV_QP_STATE ? command->qp_state : qp->state;
	attributes = qp->attributes;
	merge(&attributes, command);
	error = transition_allowed(qp, to, mask) ? check_attributes(qp, &attributes, mask) : EINVAL;
	if (error) {
		explain("%s: refused to go from state %d to %d with mask %#x: %s", qp_name(qp),
			qp->state, to, mask, strerror(error));
		return error;
	}
	if (mask & IBV_QP_AV) {
		attributes.port_num = attributes.dest.port_num;
		qp->path = path_from(&attributes.dest);
		/* The kernel takes over the fields of a routing header only if there is one. */
		if (qp->dc_role && !qp->path.global)
			qp->path.gid_index = 0;
		qp->responder.expected_psn = attributes.rq_psn;
	}
	qp->attributes = attributes;
	if (mask & (IBV_QP_PORT | IBV_QP_AV))
		qp->port = &qp_adapter(qp)->ports[attributes.port_num - 1];
	/* As get_tx_affinity() in the kernel's hw/mlx5/qp.c: in turn, for RC and UD alike. */
	if (qp->state == IBV_QPS_RESET && to == IBV_QPS_INIT)
		qp->link = qp->object.context->next_link++;
	if (to == IBV_QPS_RESET) {
		qp_reset(qp);
	} else if (to == IBV_QPS_ERR) {
		qp_enter_error(qp);
		qp_flush(qp);
	} else {
		qp->state = to;
	}
	if (qp->dc_role == DC_TARGET && to == IBV_QPS_RTR && call->extended)
		*(struct mlx5_ib_modify_qp_resp *)call->driver.out =
			(struct mlx5_ib_modify_qp_resp){
				.response_length = sizeof(struct mlx5_ib_modify_qp_resp),
				.dctn = qp->number};
	return 0;
}

int attributes_query_qp(struct call *call)
{
	const struct ib_uverbs_query_qp *command = call->in;
	const struct qp *qp = object_find(call->context, command->qp_handle, OBJECT_QP);
	struct ib_uverbs_query_qp_resp *response = call->out;

	if (!qp || (qp->dc_role == DC_TARGET &&
		    (qp->state != IBV_QPS_RTR ||
		     (command->attr_mask & ~(IBV_QP_STATE | RC_INIT | DCT_RTR)))))
		return EINVAL;
	*response = (struct ib_uverbs_query_qp_resp){
		.dest = qp->attributes.dest,
		.max_send_wr = qp->capabilities.max_send_wr,
		.max_recv_wr = qp->capabilities.max_recv_wr,
		.max_send_sge = qp->capabilities.max_send_sge,
		.max_recv_sge = qp->capabilities.max_recv_sge,
		.max_inline_data = qp->capabilities.max_inline_data,
		.qkey = qp->attributes.qkey,
		.rq_psn = qp_adapter(qp)->reports_psn ? qp->responder.expected_psn
						      : qp->attributes.rq_psn,
		.sq_psn = (qp->attributes.sq_psn + qp->requester.sent) & PSN_MASK,
		.dest_qp_num = qp->attributes.dest_qp_num,
		.qp_access_flags = qp->attributes.qp_access_flags,
		.pkey_index = qp->attributes.pkey_index,
		.qp_state = qp->state,
		.cur_qp_state = qp->state,
		.path_mtu = qp->attributes.path_mtu,
		.max_rd_atomic = qp->attributes.max_rd_atomic,
		.max_dest_rd_atomic = qp->attributes.max_dest_rd_atomic,
		.min_rnr_timer = qp->attributes.min_rnr_timer,
		.port_num = qp->attributes.port_num,
		.timeout = qp->attributes.timeout,
		.retry_cnt = qp->attributes.retry_cnt,
		.rnr_retry = qp->attributes.rnr_retry,
		.sq_sig_all = qp->signal_all,
	};
	return 0;
}
