/* SPDX-License-Identifier: BSD-2-Clause */
/* The ConnectX to ConnectX-3 family: its driver ABI, owner bits, WQEs and CQEs. */
#include "adapter/adapter.h"

#include <endian.h>
#include <errno.h>
#include <infiniband/mlx4dv.h>
#include <rdma/mlx4-abi.h>
#include <string.h>
#include <unistd.h>

#define PREFETCH_BYTES 2048
#define FETCH_BYTES 8192
#define SWEEP_BATCH 256
#define OWNER_BIT 0x80
/* Contexts with more QPs than this are swept at intervals, and not at every doorbell. */
#define SMALL_CONTEXT 32
#define SWEEP_INTERVAL_PER_QP MICROSECOND

static int start_context(struct context *context, struct driver_data data)
{
	struct mlx4_ib_alloc_ucontext_resp *response = data.out;

	doorbell_watch_arming(context, MLX4_CQ_DOORBELL);
	*response = (struct mlx4_ib_alloc_ucontext_resp){
		.dev_caps = context->adapter->cqe_size == 64 ? MLX4_USER_DEV_CAP_LARGE_CQE : 0,
		.qp_tab_size = 1 << 18,
		.bf_reg_size = 2 * context->adapter->blueflame,
		.bf_regs_per_page = 8,
		.cqe_size = context->adapter->cqe_size,
	};
	return 0;
}

/* Zeroed entries would look valid, so the adapter marks the whole ring as its own. */
static int create_cq(struct cq *cq, struct driver_data data)
{
	const struct mlx4_ib_create_cq *request = data.in;
	struct mlx4_ib_create_cq_resp *response = data.out;
	uint8_t filler[16384];
	size_t size;

	cq->buffer = request->buf_addr;
	cq->record = request->db_addr;
	cq->entry_size = cq->object.context->adapter->cqe_size;
	response->cqn = cq->object.handle + 1;
	size = (size_t)cq->entries * cq->entry_size;
	memset(filler, 0xcc, sizeof(filler));
	for (size_t done = 0; done < size; done += sizeof(filler))
		if (!dma_write_now(cq->object.context->space, filler, cq->buffer + done,
				   MIN(sizeof(filler), size - done)))
			return EFAULT;
	return 0;
}

static int create_srq(struct srq *srq, struct driver_data data)
{
	const struct mlx4_ib_create_srq *request = data.in;
	struct mlx4_ib_create_srq_resp *response = data.out;

	srq->queue.buffer = request->buf_addr;
	srq->queue.record = request->db_addr;
	response->srqn = srq->object.handle + 1;
	return 0;
}

static int create_qp(struct qp *qp, struct driver_data data)
{
	const struct mlx4_ib_create_qp *request = data.in;
	struct receive_queue *receives = &qp->receive_queue;
	struct send_queue *sends = &qp->send_queue;

	if (request->inl_recv_sz)
		return EOPNOTSUPP;
	if (request->log_sq_stride < 6 || request->log_sq_stride > 10 ||
	    request->log_sq_bb_count > 15)
		return EINVAL;
	sends->stride = 1 << request->log_sq_stride;
	sends->entries = 1 << request->log_sq_bb_count;
	/* The adapter prefetches, so this much of the ring must never hold live WQEs. */
	sends->capacity = sends->entries - MIN(sends->entries, PREFETCH_BYTES / sends->stride + 1);
	if (!qp->srq) {
		receives->entries = qp->capabilities.max_recv_wr =
			round_up_power_of_two(qp->capabilities.max_recv_wr);
		qp->capabilities.max_recv_sge =
			round_up_power_of_two(qp->capabilities.max_recv_sge);
		receives->stride = qp->capabilities.max_recv_sge * sizeof(struct mlx4_wqe_data_seg);
		receives->record = request->db_addr;
	}
	/* The queue with the wider stride comes first. */
	sends->buffer = receives->buffer = request->buf_addr;
	if (receives->stride > sends->stride)
		sends->buffer += receives->entries * receives->stride;
	else
		receives->buffer += sends->entries * sends->stride;
	/* For BlueFlame the library adds the index and QP number after it has posted the WQE. */
	doorbell_attach(qp, getpagesize(), 1, qp_adapter(qp)->blueflame,
			htobe64(UINT64_C(0xff0000ff000000ff)));
	return 0;
}

static size_t parse_address(struct request *request, size_t room)
{
	struct mlx4_wqe_datagram_seg segment = {0};
	uint32_t classes;

	memcpy(&segment, request->wqe + sizeof(struct mlx4_wqe_ctrl_seg),
	       MIN(room, sizeof(segment)));
	classes = be32toh(segment.av.sl_tclass_flowlabel);
	request->remote_qp = be32toh(segment.dqpn) & 0xffffff;
	request->qkey = be32toh(segment.qkey);
	request->path = (struct path){
		.lid = be16toh(segment.av.dlid),
		.service_level = classes >> 28,
		.global = segment.av.g_slid & 0x80,
		.gid_index = segment.av.gid_index,
		.hop_limit = segment.av.hop_limit,
		.traffic_class = classes >> 20,
	};
	memcpy(&request->path.gid, segment.av.dgid, sizeof(segment.av.dgid));
	return sizeof(segment);
}

static const char *parse_wqe(const struct qp *qp, struct request *request, size_t size)
{
	struct mlx4_wqe_ctrl_seg control;
	size_t offset = sizeof(control);
	const char *flaw;

	memcpy(&control, request->wqe, sizeof(control));
	request->opcode = be32toh(control.owner_opcode) & 0x1f;
	request->signalled = be32toh(control.srcrb_flags) & MLX4_WQE_CTRL_CQ_UPDATE;
	request->solicited = be32toh(control.srcrb_flags) & MLX4_WQE_CTRL_SOLICIT;
	request->fenced = control.fence_size & MLX4_WQE_CTRL_FENCE;
	request->immediate = control.imm;
	flaw = request_check_opcode(qp, request);
	if (flaw || request->opcode == OPCODE_NOP)
		return flaw;
	if (qp->type == IBV_QPT_UD)
		offset += parse_address(request, size - offset);
	else
		offset += request_parse_remote(request, offset, size);
	return request_parse_segments(request, offset, size, true);
}

static uint64_t next_wqe_address(const struct send_queue *queue)
{
	return queue->buffer + queue->fetched % queue->entries * queue->stride;
}

/* There is no send doorbell record: a WQE is posted once its owner bit matches the lap. */
static bool is_posted(const struct send_queue *queue, uint8_t first_byte)
{
	return !(first_byte & OWNER_BIT) == !(queue->fetched & queue->entries);
}

static void add_wqe(struct qp *qp, const uint8_t *wqe, bool first_of_batch)
{
	struct send_queue *queue = &qp->send_queue;
	size_t size = wqe_size(wqe);
	bool fits = size && size <= queue->stride;
	struct request *request;

	size = fits ? size : sizeof(struct mlx4_wqe_ctrl_seg);
	request = request_create(wqe, size);
	request->index = queue->fetched++;
	request->next_index = queue->fetched;
	doorbell_remember(qp, wqe, size, first_of_batch);
	send_queue_add(qp, request,
		       fits ? parse_wqe(qp, request, size) : "its size is 0, or above the stride");
}

static void fetch_wqes(struct qp *qp)
{
	struct send_queue *queue = &qp->send_queue;
	uint8_t owners[FETCH_BYTES], wqes[FETCH_BYTES];
	bool first = true;

	for (size_t count = 1;;) {
		struct dma_range ranges[2];

		count = MIN(4 * count, FETCH_BYTES / queue->stride);
		count = MIN(count, queue->entries - queue->fetched % queue->entries);
		/* Two copies in order: the body is only good if it is read after the owner bit. */
		ranges[0] =
			(struct dma_range){owners, next_wqe_address(queue), count * queue->stride};
		ranges[1] = (struct dma_range){wqes, ranges[0].address, ranges[0].length};
		if (!dma_read_ranges(qp_space(qp), ranges, 2))
			return;
		for (size_t i = 0; i < count; i++, first = false) {
			if (!is_posted(queue, owners[i * queue->stride]) ||
			    !send_queue_admits(qp, 1))
				return;
			add_wqe(qp, wqes + i * queue->stride, first);
		}
	}
}

static void sweep(struct context *context, struct doorbell *doorbell)
{
	struct dma_range ranges[SWEEP_BATCH];
	struct qp *qps[SWEEP_BATCH], *qp;
	uint8_t first_bytes[SWEEP_BATCH] = {0};
	size_t count = 0;

	LIST_FOREACH(qp, &doorbell->qps, send_queue.doorbell_link) {
		/* The library prepares the ring as the QP leaves RESET. */
		if (qp->state != IBV_QPS_RESET) {
			ranges[count] = (struct dma_range){&first_bytes[count],
							   next_wqe_address(&qp->send_queue), 1};
			qps[count++] = qp;
		}
		if (!count || (count < SWEEP_BATCH && LIST_NEXT(qp, send_queue.doorbell_link)))
			continue;
		if (!dma_read_ranges(context->space, ranges, count))
			return;
		for (size_t i = 0; i < count; i++)
			if (is_posted(&qps[i]->send_queue, first_bytes[i]))
				fetch_wqes(qps[i]);
		count = 0;
	}
}

static void fetch_named(struct context *context, uint32_t number)
{
	struct qp *qp = table_get(&context->adapter->qps, number - FIRST_QP_NUMBER);

	if (qp && qp->object.context == context && qp->state != IBV_QPS_RESET)
		fetch_wqes(qp);
}

/* A doorbell may have overwritten another, so every QP's next owner bit has to be looked at. */
static bool sample(struct context *context, bool thorough)
{
	struct doorbell *doorbell = LIST_FIRST(&context->doorbells);
	uint32_t *plain = (uint32_t *)(context->pages + MLX4_SEND_DOORBELL), named = 0;
	bool copied;

	if (!doorbell)
		return false;
	copied = doorbell_collect(doorbell);
	if (__atomic_load_n(plain, __ATOMIC_ACQUIRE))
		named = be32toh(__atomic_exchange_n(plain, 0, __ATOMIC_SEQ_CST)) >> 8;
	if (!copied && !named && !context->sweep_due)
		return false;
	context->adapter->counters[COUNT_DOORBELLS] += !!named;
	context->sweep_due =
		!thorough && doorbell->qp_count > SMALL_CONTEXT &&
		engine.now < context->last_sweep + doorbell->qp_count * SWEEP_INTERVAL_PER_QP;
	if (context->sweep_due) {
		fetch_named(context, named);
		for (int half = 0; half < 2; half++)
			if (doorbell_half_rung(doorbell, half))
				fetch_named(context,
					    be64toh(doorbell->seen[half][0]) >> 8 & 0xffffff);
	} else {
		sweep(context, doorbell);
		context->last_sweep = clock_now();
	}
	doorbell_judge(context, doorbell, !context->sweep_due);
	return copied || named;
}

static void format_cqe(const struct cq *cq, const struct completion *completion, uint8_t *entry)
{
	uint8_t *place = entry + cq->entry_size - sizeof(struct mlx4_cqe);
	struct mlx4_cqe cqe = {
		.immed_rss_invalid = completion->immediate,
		.g_mlpath_rqpn =
			htobe32((uint32_t)completion->has_grh << 31 | completion->source_qp),
		.sl_vid = htobe16(completion->service_level << 12),
		.rlid = htobe16(completion->source_lid),
		.byte_cnt = htobe32(completion->length),
	};
	uint8_t kind;

	if (completion->syndrome) {
		completion_scramble(&cqe, sizeof(cqe));
		kind = MLX4_CQE_OPCODE_ERROR;
	} else if (completion->is_send) {
		kind = completion->opcode;
	} else if (completion->opcode == OPCODE_SEND) {
		cqe.immed_rss_invalid = htobe32(completion->qp->attributes.pkey_index);
		kind = MLX4_RECV_OPCODE_SEND;
	} else {
		kind = completion->opcode == OPCODE_SEND_IMMEDIATE
			       ? MLX4_RECV_OPCODE_SEND_IMM
			       : MLX4_RECV_OPCODE_RDMA_WRITE_IMM;
	}
	cqe.vlan_my_qpn = htobe32(completion->qp->number);
	cqe.wqe_index = htobe16(completion->index);
	cqe.owner_sr_opcode = kind | (completion->is_send ? MLX4_CQE_IS_SEND_MASK : 0) |
			      (cq->produced & cq->entries ? MLX4_CQE_OWNER_MASK : 0);
	memcpy(place, &cqe, sizeof(cqe));
	if (completion->syndrome) {
		place[offsetof(struct mlx4_err_cqe, syndrome)] = completion->syndrome;
		place[offsetof(struct mlx4_err_cqe, vendor_err)] =
			completion_vendor_code(completion);
	}
}

const struct model mlx4_model = {
	.doorbell_pages = 2,
	.max_sge = 32,
	.solicited_arm_command = MLX4_CQ_DB_REQ_NOT_SOL >> 24,
	.start_context = start_context,
	.create_cq = create_cq,
	.create_srq = create_srq,
	.create_qp = create_qp,
	.sample = sample,
	.format_cqe = format_cqe,
};
