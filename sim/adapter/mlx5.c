/* SPDX-License-Identifier: BSD-2-Clause */
/* The ConnectX-4 and later family: its driver ABI, doorbell records, WQEs and CQEs. */
#include "adapter/adapter.h"

#include <endian.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SEND_WQE 512
#define MAX_RECEIVE_WQE 512
#define MAX_SEND_BLOCKS 32768
#define PAGES_PER_CONTEXT 1024
#define FIRST_REGISTER 0x800
#define RECORD_PAGE_SIZE 4096
#define RECORD_PAGE_BATCH 256
#define SHORT_ADDRESS_VECTOR 16
#define UNARMED_SEQUENCE 3
#define ROCE_IPV6 1
#define ROCE_IPV4 2
#define ROCE_HAS_UDP 8

/* Doorbell records are packed into pages, so one read of a page serves many QPs. */
struct record_page {
	LIST_ENTRY(record_page) link;
	uint64_t address;
	unsigned int users;
	size_t start, end; /* the part that has held a send record */
	uint32_t copy[RECORD_PAGE_SIZE / sizeof(uint32_t)];
};

static int start_context(struct context *context, struct driver_data data)
{
	const struct mlx5_ib_alloc_ucontext_req_v2 *request = data.in;
	struct mlx5_ib_alloc_ucontext_resp *response = data.out;
	const struct adapter *adapter = context->adapter;

	/* libmlx5 asks for DEVX first, and tries again without. */
	if (request->flags || request->max_cqe_version < 1 ||
	    !(request->lib_caps & MLX5_LIB_CAP_DYN_UAR))
		return EOPNOTSUPP;
	if (request->num_low_latency_bfregs >= request->total_num_bfregs)
		return EINVAL;
	*response = (struct mlx5_ib_alloc_ucontext_resp){
		.qp_tab_size = 1 << 18,
		.bf_reg_size = 2 * adapter->blueflame,
		.cache_line_size = 64,
		.max_sq_desc_sz = MAX_SEND_WQE,
		.max_rq_desc_sz = MAX_RECEIVE_WQE,
		.max_send_wqebb = adapter->max_qp_wr,
		.max_recv_wr = adapter->max_qp_wr,
		.max_srq_recv_wr = adapter->max_srq_wr + 1,
		.num_ports = adapter->port_count,
		.response_length = sizeof(*response),
		.cqe_version = 1,
		.cmds_supp_uhw =
			MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
		.log_uar_size = __builtin_ctz(getpagesize()),
		.num_uars_per_page = 1,
	};
	return 0;
}

static void describe_device(struct driver_data data)
{
	struct mlx5_ib_query_device_resp *response = data.out;

	response->response_length = offsetof(typeof(*response), sw_parsing_caps);
	response->flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT;
}

static int create_cq(struct cq *cq, struct driver_data data)
{
	const struct mlx5_ib_create_cq *request = data.in;
	struct mlx5_ib_create_cq_resp *response = data.out;
	struct context *context = cq->object.context;
	/* The first arming can store all zeroes, so the record must start as something else. */
	uint32_t unarmed = htobe32(UNARMED_SEQUENCE << 28);

	if ((request->cqe_size != 64 && request->cqe_size != 128) || request->cqe_comp_en)
		return EINVAL;
	if (!(request->flags & MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX) ||
	    !table_get(&context->register_pages, request->uar_page_index))
		return EINVAL;
	/* libmlx5 names the same page for all of a context's CQs. */
	if (!context->arm_doorbell)
		doorbell_watch_arming(context,
				      request->uar_page_index * getpagesize() + MLX5_CQ_DOORBELL);
	cq->buffer = request->buf_addr;
	cq->record = request->db_addr;
	cq->entry_size = request->cqe_size;
	cq->fired_sequence = UNARMED_SEQUENCE;
	response->cqn = cq->object.handle + 1;
	if (!dma_write_now(context->space, &unarmed, cq->record + sizeof(unarmed), sizeof(unarmed)))
		return EFAULT;
	return 0;
}

static int create_srq(struct srq *srq, struct driver_data data)
{
	const struct mlx5_ib_create_srq *request = data.in;
	struct mlx5_ib_create_srq_resp *response = data.out;

	srq->queue.buffer = request->buf_addr;
	srq->queue.record = request->db_addr;
	response->srqn = srq->object.handle + 1;
	return request->flags ? EOPNOTSUPP : 0;
}

static void watch_record(struct qp *qp, uint64_t address)
{
	struct context *context = qp->object.context;
	size_t offset = address % RECORD_PAGE_SIZE;
	struct record_page *page;

	LIST_FOREACH(page, &context->record_pages, link)
		if (page->address == address - offset)
			break;
	if (!page) {
		page = allocate(sizeof(*page));
		page->address = address - offset;
		page->start = offset;
		LIST_INSERT_HEAD(&context->record_pages, page, link);
	}
	page->users++;
	page->start = MIN(page->start, offset);
	page->end = MAX(page->end, offset + sizeof(uint32_t));
	qp->send_queue.record_page = page;
	qp->send_queue.record_copy = &page->copy[offset / sizeof(uint32_t)];
}

/* As create_dct() in the kernel's hw/mlx5/qp.c, which sets no scatter for CQEs of 64 bytes. */
static int create_dct(struct qp *qp, const struct mlx5_ib_create_qp *request)
{
	qp->dc_role = DC_TARGET;
	qp->dc_key = request->access_key;
	qp->scatter_receives =
		(request->flags & MLX5_QP_FLAG_SCATTER_CQE) && qp->receive_cq->entry_size == 128;
	return qp->srq ? 0 : EINVAL;
}

static int create_qp(struct qp *qp, struct driver_data data)
{
	const uint32_t dc_flags = MLX5_QP_FLAG_TYPE_DCT | MLX5_QP_FLAG_TYPE_DCI;
	const uint32_t known_flags = MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE |
				     MLX5_QP_FLAG_UAR_PAGE_INDEX | dc_flags;
	const struct mlx5_ib_create_qp *request = data.in;
	struct receive_queue *receives = &qp->receive_queue;
	struct send_queue *sends = &qp->send_queue;
	const struct register_page *page =
		table_get(&qp->object.context->register_pages, request->bfreg_index);

	if (request->flags & ~known_flags)
		return EOPNOTSUPP;
	if (__builtin_popcount(request->flags & dc_flags) != (qp->type == IBV_QPT_DRIVER))
		return EINVAL;
	qp->user_index = request->uidx;
	if (request->flags & MLX5_QP_FLAG_TYPE_DCT)
		return create_dct(qp, request);
	if (request->flags & MLX5_QP_FLAG_TYPE_DCI)
		qp->dc_role = DC_INITIATOR;
	if (qp->dc_role && (qp->capabilities.max_recv_wr || qp->capabilities.max_recv_sge))
		return EINVAL;
	if (request->sq_wqe_count > MAX_SEND_BLOCKS || !powerof2(request->sq_wqe_count) ||
	    !powerof2(request->rq_wqe_count) || request->rq_wqe_shift > 9 || request->db_addr % 8)
		return EINVAL;
	if (!(request->flags & MLX5_QP_FLAG_UAR_PAGE_INDEX) || !page)
		return EINVAL;
	qp->scatter_receives =
		qp->type != IBV_QPT_UD && (request->flags & MLX5_QP_FLAG_SCATTER_CQE);
	qp->scatter_reads = qp->scatter_receives &&
			    (qp->signal_all || (request->flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE));
	receives->buffer = request->buf_addr;
	receives->record = request->db_addr;
	receives->entries = request->rq_wqe_count;
	receives->stride = 1 << request->rq_wqe_shift;
	sends->buffer = request->buf_addr + receives->entries * receives->stride;
	sends->entries = sends->capacity = request->sq_wqe_count;
	sends->stride = MLX5_SEND_WQE_BB;
	watch_record(qp, request->db_addr + MLX5_SND_DBR * sizeof(uint32_t));
	/*
	 * The adapter knows only a QP's page, and takes its doorbells at either register of that.
	 */
	doorbell_attach(qp, page->number * getpagesize() + FIRST_REGISTER, 2, page->combines_writes,
			UINT64_MAX);
	return 0;
}

static void destroy_qp(struct qp *qp)
{
	struct record_page *page = qp->send_queue.record_page;

	if (page && !--page->users) {
		LIST_REMOVE(page, link);
		free(page);
	}
}

/* Returns the size of the address vector, which has a short form without the GID. */
static size_t parse_address(const struct qp *qp, struct request *request, size_t room)
{
	struct mlx5_wqe_av vector = {0};
	bool roce = port_is_roce(qp->port);

	memcpy(&vector, request->wqe + sizeof(struct mlx5_wqe_ctrl_seg), MIN(room, sizeof(vector)));
	request->remote_qp = be32toh(vector.dqp_dct) & 0xffffff;
	request->qkey = be32toh(vector.key.qkey.qkey);
	request->dc_key = be64toh(vector.key.dc_key);
	request->path.lid = be16toh(vector.rlid);
	request->path.service_level = (vector.stat_rate_sl & 0xf) >> roce;
	if (!(be32toh(vector.dqp_dct) & MLX5_EXTENDED_UD_AV))
		return SHORT_ADDRESS_VECTOR;
	request->path.global = roce || (be32toh(vector.grh_gid_fl) >> 30 & 1);
	request->path.gid_index = be32toh(vector.grh_gid_fl) >> 20;
	request->path.hop_limit = vector.hop_limit;
	request->path.traffic_class = vector.tclass;
	memcpy(&request->path.gid, vector.rgid, sizeof(vector.rgid));
	for (size_t i = 0; i < sizeof(vector.rmac); i++)
		request->path.mac = request->path.mac << 8 | vector.rmac[i];
	return sizeof(vector);
}

static const char *parse_wqe(const struct qp *qp, struct request *request, size_t size)
{
	struct mlx5_wqe_ctrl_seg control;
	size_t offset = sizeof(control);
	const char *flaw;
	uint32_t first;

	memcpy(&control, request->wqe, sizeof(control));
	first = be32toh(control.opmod_idx_opcode);
	request->opcode = first;
	request->signalled = control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE;
	request->solicited = control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED;
	request->fenced = (control.fm_ce_se & 0xe0) > MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
	request->immediate = control.imm;
	if ((uint16_t)(first >> 8) != request->index)
		return "its index field is not its place in the queue";
	if (be32toh(control.qpn_ds) >> 8 != qp->number)
		return "it names another QP";
	if (first >> 24 || (be32toh(control.qpn_ds) & 0xc0) || (control.fm_ce_se & 0x11) ||
	    (control.fm_ce_se & 0xe0) > MLX5_WQE_CTRL_FENCE)
		return "reserved bits are set";
	flaw = request_check_opcode(qp, request);
	if (flaw || request->opcode == OPCODE_NOP)
		return flaw;
	if (qp->type != IBV_QPT_RC)
		offset += parse_address(qp, request, size - offset);
	if (qp->dc_role && offset == sizeof(control) + SHORT_ADDRESS_VECTOR) {
		qp_adapter(qp)->counters[COUNT_DC_SHORT_WQES]++;
		/* No violation: without DEVX, trying is the only way to learn that it is lacking.
		 */
		if (!qp_adapter(qp)->dc_short_address)
			request->error = SYNDROME_LOCAL_OPERATION;
	}
	offset += request_parse_remote(request, offset, size);
	return request_parse_segments(request, offset, size, false);
}

static bool read_blocks(struct qp *qp, uint8_t *copy, uint32_t blocks)
{
	const struct send_queue *queue = &qp->send_queue;
	size_t start = queue->fetched % queue->entries * queue->stride;
	size_t length = blocks * queue->stride;
	size_t before_wrap = MIN(length, queue->entries * queue->stride - start);
	struct dma_range ranges[] = {
		{copy, queue->buffer + start, before_wrap},
		{copy + before_wrap, queue->buffer, length - before_wrap},
	};

	return dma_read_ranges(qp_space(qp), ranges, before_wrap < length ? 2 : 1);
}

static void fetch_wqes(struct qp *qp, uint32_t blocks)
{
	static uint8_t copy[MAX_SEND_BLOCKS * MLX5_SEND_WQE_BB];
	struct send_queue *queue = &qp->send_queue;

	if (!send_queue_admits(qp, blocks) || !read_blocks(qp, copy, blocks))
		return;
	for (uint32_t done = 0, used; done < blocks; done += used) {
		const uint8_t *wqe = copy + done * queue->stride;
		size_t size = wqe_size(wqe);
		struct request *request;
		const char *flaw = NULL;

		used = howmany(size, queue->stride);
		if (!size || size > MAX_SEND_WQE)
			flaw = "its size is 0, or above the 512 bytes that the adapter allows";
		else if (used > blocks - done)
			flaw = "the doorbell record stops short of its end";
		if (flaw) {
			size = sizeof(struct mlx5_wqe_ctrl_seg);
			used = blocks - done;
		}
		request = request_create(wqe, size);
		request->index = queue->fetched;
		request->next_index = queue->fetched += used;
		doorbell_remember(qp, wqe, size, !done);
		send_queue_add(qp, request, flaw ? flaw : parse_wqe(qp, request, size));
	}
}

static bool read_records(struct context *context)
{
	struct dma_range ranges[RECORD_PAGE_BATCH];
	struct record_page *page;
	size_t count = 0;

	LIST_FOREACH(page, &context->record_pages, link) {
		ranges[count++] =
			(struct dma_range){(uint8_t *)page->copy + page->start,
					   page->address + page->start, page->end - page->start};
		if (count < RECORD_PAGE_BATCH && LIST_NEXT(page, link))
			continue;
		if (!dma_read_ranges(context->space, ranges, count))
			return false;
		count = 0;
	}
	return true;
}

/* Doorbells overwrite each other, so they only wake the adapter; the records say what is new. */
static bool sample(struct context *context, bool thorough)
{
	struct doorbell *doorbell;
	bool rung = false;
	struct qp *qp;

	(void)thorough;
	LIST_FOREACH(doorbell, &context->doorbells, link)
		rung |= doorbell_collect(doorbell);
	if (!rung || !read_records(context))
		return rung;
	LIST_FOREACH(doorbell, &context->doorbells, link) {
		if (!doorbell->rung)
			continue;
		LIST_FOREACH(qp, &doorbell->qps, send_queue.doorbell_link) {
			uint16_t blocks =
				be32toh(*qp->send_queue.record_copy) - qp->send_queue.fetched;

			/* The library clears the record only after the QP has been reset. */
			if (blocks && qp->state != IBV_QPS_RESET)
				fetch_wqes(qp, blocks);
		}
		doorbell_judge(context, doorbell, true);
	}
	return true;
}

/*
 * On RoCE this field gives the kind of packet, by which UCX and the kernel read a routing header.
 */
static uint32_t service_level_field(const struct completion *completion)
{
	if (completion->roce_version == 2)
		return ROCE_HAS_UDP | (completion->is_ipv4 ? ROCE_IPV4 : ROCE_IPV6);
	return completion->roce_version ? 0 : completion->service_level;
}

static uint8_t format_receive(const struct completion *completion, struct mlx5_cqe64 *cqe)
{
	cqe->slid = htobe16(completion->source_lid);
	cqe->flags_rqpn = htobe32(completion->has_grh << 28 |
				  service_level_field(completion) << 24 | completion->source_qp);
	if (completion->opcode == OPCODE_SEND) {
		cqe->imm_inval_pkey = htobe32(completion->qp->attributes.pkey_index);
		return MLX5_CQE_RESP_SEND;
	}
	cqe->imm_inval_pkey = completion->immediate;
	return completion->opcode == OPCODE_SEND_IMMEDIATE ? MLX5_CQE_RESP_SEND_IMM
							   : MLX5_CQE_RESP_WR_IMM;
}

static void format_cqe(const struct cq *cq, const struct completion *completion, uint8_t *entry)
{
	uint8_t *place = entry + cq->entry_size - sizeof(struct mlx5_cqe64);
	uint8_t kind, send_opcode = completion->is_send ? completion->opcode : 0;
	struct mlx5_cqe64 cqe = {0};

	if (completion->syndrome) {
		completion_scramble(&cqe, sizeof(cqe));
		completion_scramble(&send_opcode, sizeof(send_opcode));
		kind = completion->is_send ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR;
	} else {
		cqe.byte_cnt = htobe32(completion->length);
		kind = completion->is_send ? MLX5_CQE_REQ : format_receive(completion, &cqe);
	}
	cqe.srqn_uidx = htobe32(completion->qp->user_index);
	cqe.sop_drop_qpn = htobe32((uint32_t)send_opcode << 24 | completion->qp->number);
	cqe.wqe_counter = htobe16(completion->index);
	cqe.op_own = kind << 4 | completion->solicited << 1 | !!(cq->produced & cq->entries);
	if (completion->scattered)
		cqe.op_own |=
			completion->length <= 32 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
	memcpy(place, &cqe, sizeof(cqe));
	if (completion->syndrome) {
		place[offsetof(struct mlx5_err_cqe, syndrome)] = completion->syndrome;
		place[offsetof(struct mlx5_err_cqe, vendor_err_synd)] =
			completion_vendor_code(completion);
	} else if (completion->scattered) {
		/* The data takes the place of the first 32 bytes, source address included. */
		if (completion->length <= 32)
			memset(place, 0xa5, 32);
		memcpy(completion->length <= 32 ? place : entry, completion->scattered,
		       completion->length);
	}
}

const struct model mlx5_model = {
	.doorbell_pages = PAGES_PER_CONTEXT,
	.max_sge = 30,
	.solicited_arm_command = MLX5_CQ_DB_REQ_NOT_SOL >> 24,
	.start_context = start_context,
	.describe_device = describe_device,
	.create_cq = create_cq,
	.create_srq = create_srq,
	.create_qp = create_qp,
	.destroy_qp = destroy_qp,
	.sample = sample,
	.format_cqe = format_cqe,
};
