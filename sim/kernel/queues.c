/* SPDX-License-Identifier: BSD-2-Clause */
/* Creating completion channels, CQs, SRQs and QPs. */
#include "kernel/kernel.h"

#include <errno.h>
#include <string.h>

/* A legacy command is the extended one with a response address in front and no flags behind. */
static void read_either_form(const struct call *call, void *command, size_t size, size_t shared)
{
	memset(command, 0, size);
	if (call->extended)
		memcpy(command, call->in, size);
	else
		memcpy(command, (const uint64_t *)call->in + 1, shared);
}

static int finish_creating(struct object *object, int error, uint64_t queue_bytes)
{
	if (!error)
		error = object_pin(object, 0, queue_bytes);
	if (error)
		object_destroy(object);
	return error;
}

int queue_create_channel(struct call *call)
{
	struct ib_uverbs_create_comp_channel_resp *response = call->out;
	struct file *file = file_adopt_events(call, FILE_EVENTS);

	if (!file)
		return EMFILE;
	response->fd = file->number;
	return 0;
}

int queue_create_cq(struct call *call)
{
	struct ib_uverbs_ex_create_cq_resp *response = call->out;
	struct context *context = call->context;
	struct ib_uverbs_ex_create_cq command;
	struct file *channel;
	struct cq *cq;
	int error;

	read_either_form(call, &command, sizeof(command), offsetof(typeof(command), comp_mask));
	channel = file_find(call->process, command.comp_channel);
	if (command.comp_channel >= 0 && (!channel || channel->kind != FILE_EVENTS))
		return EBADF;
	/* The libraries have already rounded the size up to a power of two, less one. */
	if (!command.cqe || command.cqe >= round_up_power_of_two(context->adapter->max_cqe + 1) ||
	    command.comp_vector)
		return EINVAL;
	cq = object_create(context, OBJECT_CQ, sizeof(*cq), NULL);
	cq->object.user_handle = command.user_handle;
	cq->entries = round_up_power_of_two(command.cqe + 1);
	cq->ignore_overrun = command.flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
	if (channel) {
		cq->channel = &channel->events;
		LIST_INSERT_HEAD(&context->notifying_cqs, cq, notifying_link);
	}
	response->base.cq_handle = cq->object.handle;
	response->base.cqe = cq->entries - 1;
	if (call->extended)
		response->response_length = sizeof(*response);
	error = context->model->create_cq(cq, call->driver);
	return finish_creating(&cq->object, error, (uint64_t)cq->entries * cq->entry_size);
}

int queue_create_srq(struct call *call)
{
	const struct ib_uverbs_create_srq *command = call->in;
	struct ib_uverbs_create_srq_resp *response = call->out;
	struct context *context = call->context;
	struct object *domain = object_find(context, command->pd_handle, OBJECT_DOMAIN);
	struct receive_queue *queue;
	struct srq *srq;

	if (!domain || command->max_wr >= round_up_power_of_two(context->adapter->max_srq_wr + 1) ||
	    command->max_sge >= MAX_RECEIVE_SEGMENTS)
		return EINVAL;
	srq = object_create(context, OBJECT_SRQ, sizeof(*srq), domain);
	srq->object.user_handle = command->user_handle;
	srq->max_sge = command->max_sge;
	queue = &srq->queue;
	queue->entries = round_up_power_of_two(command->max_wr + 1);
	/* The link to the next entry takes the room of one segment. */
	queue->stride =
		sizeof(struct raw_segment) * round_up_power_of_two(MAX(srq->max_sge, 1) + 1);
	receive_queue_init(queue, true);
	response->srq_handle = srq->object.handle;
	response->max_wr = queue->entries - 1;
	response->max_sge = srq->max_sge;
	return finish_creating(&srq->object, context->model->create_srq(srq, call->driver),
			       queue->entries * queue->stride);
}

int queue_modify_srq(struct call *call)
{
	const struct ib_uverbs_modify_srq *command = call->in;
	struct srq *srq = object_find(call->context, command->srq_handle, OBJECT_SRQ);

	if (!srq || command->attr_mask != IBV_SRQ_LIMIT || command->srq_limit >= srq->queue.entries)
		return EINVAL;
	srq->limit = command->srq_limit;
	return 0;
}

int queue_query_srq(struct call *call)
{
	const struct ib_uverbs_query_srq *command = call->in;
	struct ib_uverbs_query_srq_resp *response = call->out;
	struct srq *srq = object_find(call->context, command->srq_handle, OBJECT_SRQ);

	if (!srq)
		return EINVAL;
	response->max_wr = srq->queue.entries - 1;
	response->max_sge = srq->max_sge;
	response->srq_limit = srq->limit;
	return 0;
}

static int check_qp(const struct context *context, const struct ib_uverbs_ex_create_qp *command)
{
	const struct adapter *adapter = context->adapter;
	bool offered = command->qp_type == IBV_QPT_RC || command->qp_type == IBV_QPT_UD ||
		       (command->qp_type == IBV_QPT_DRIVER && adapter->dc);

	if (!offered || command->comp_mask || command->create_flags)
		return EOPNOTSUPP;
	if (command->max_send_wr > adapter->max_qp_wr ||
	    (!command->is_srq && (command->max_recv_wr > adapter->max_qp_wr ||
				  command->max_recv_sge > MAX_RECEIVE_SEGMENTS)))
		return EINVAL;
	return adapter->qps.count < adapter->max_qp ? 0 : ENOMEM;
}

static void describe_qp(const struct qp *qp, struct ib_uverbs_create_qp_resp *response)
{
	response->qp_handle = qp->object.handle;
	/* The adapter learns of a DCT, and numbers it, only on its way to RTR. */
	response->qpn = qp->dc_role == DC_TARGET ? 0 : qp->number;
	response->max_send_wr = qp->capabilities.max_send_wr;
	response->max_recv_wr = qp->capabilities.max_recv_wr;
	response->max_send_sge = qp->capabilities.max_send_sge;
	response->max_recv_sge = qp->capabilities.max_recv_sge;
	response->max_inline_data = qp->capabilities.max_inline_data;
}

int queue_create_qp(struct call *call)
{
	struct ib_uverbs_ex_create_qp_resp *response = call->out;
	struct context *context = call->context;
	struct ib_uverbs_ex_create_qp command;
	struct cq *send_cq, *receive_cq;
	struct object *domain;
	struct srq *srq;
	struct qp *qp;
	int error;

	read_either_form(call, &command, sizeof(command), offsetof(typeof(command), comp_mask));
	error = check_qp(context, &command);
	if (error)
		return error;
	domain = object_find(context, command.pd_handle, OBJECT_DOMAIN);
	send_cq = object_find(context, command.send_cq_handle, OBJECT_CQ);
	receive_cq = object_find(context, command.recv_cq_handle, OBJECT_CQ);
	srq = command.is_srq ? object_find(context, command.srq_handle, OBJECT_SRQ) : NULL;
	if (!domain || !send_cq || !receive_cq || (command.is_srq && !srq))
		return EINVAL;

	qp = object_create(context, OBJECT_QP, sizeof(*qp), domain);
	qp->object.user_handle = command.user_handle;
	qp->number = FIRST_QP_NUMBER + table_add(&context->adapter->qps, qp);
	context->adapter->counters[COUNT_LIVE_QPS]++;
	qp->type = command.qp_type;
	qp->signal_all = command.sq_sig_all;
	qp->port = &context->adapter->ports[0];
	qp->capabilities =
		(struct ibv_qp_cap){command.max_send_wr, command.max_recv_wr, command.max_send_sge,
				    command.max_recv_sge, command.max_inline_data};
	qp->send_cq = send_cq;
	qp->receive_cq = receive_cq;
	qp->srq = srq;
	send_cq->object.users++;
	receive_cq->object.users++;
	if (srq)
		srq->object.users++;
	TAILQ_INIT(&qp->send_queue.requests);
	error = context->model->create_qp(qp, call->driver);
	receive_queue_init(&qp->receive_queue, false);
	describe_qp(qp, &response->base);
	if (call->extended)
		response->response_length = sizeof(*response);
	return finish_creating(&qp->object, error,
			       qp->send_queue.entries * qp->send_queue.stride +
				       qp->receive_queue.entries * qp->receive_queue.stride);
}
