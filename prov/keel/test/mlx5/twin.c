/* SPDX-License-Identifier: BSD-2-Clause */
#include "twin.h"

#include <infiniband/mlx5dv.h>

#include "../support.h"
#include "adapter.h"
#include "base/clock.h"
#include "hca/driver.h"
#include "hca/pinned.h"

/* libmlx5 counts requests where keel counts blocks, and takes 32. */
#define MOST_OUTSTANDING 30
#define MEMORY_SIZE (4 * TWIN_BUFFER_SIZE)
#define ONE_BLOCK (KEEL_MLX5_BLOCK - KEEL_MLX5_SEGMENT - KEEL_INLINE_HEADROOM)
#define QP_NUMBER_OFFSET offsetof(struct mlx5_wqe_ctrl_seg, qpn_ds)
#define QP_NUMBER_SIZE 3

struct twin_tally twin_tally;

static struct keel_port *port;
static struct keel_queues queues;
static struct keel_qp ours;
static uint64_t refills;
static struct ibv_mr *memory;

static struct {
	struct keel_qp qp;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct mlx5dv_qp qp_layout;
	struct mlx5dv_cq cq_layout;
	struct mlx5dv_srq srq_layout;
	uint32_t posted_receives;
} twin;

/* Since the last drain. */
static unsigned int outstanding, completions_due;

static void connect_to_itself(struct keel_qp *qp)
{
	struct keel_qp_remote self = {port->port_address,
				      qp->verbs->qp_num,
				      qp->first_psn,
				      port->mtu,
				      keel_adapter_read_depth(port->adapter),
				      false};

	cr_assert_eq(keel_qp_connect(qp, port, &self), 0);
}

/* Both SRQs get the same buffers, so that their entries can be equal. */
static void post_twin_receive(void)
{
	uint32_t index = twin.posted_receives++ % queues.buffer_count;
	struct ibv_sge part = {(uintptr_t)keel_queues_buffer(&queues, index), queues.buffer_size,
			       keel_queues_lkey(&queues, index)};
	struct ibv_recv_wr request = {.sg_list = &part, .num_sge = 1}, *bad;

	cr_assert(!ibv_post_srq_recv(twin.srq, &request, &bad), "libmlx5 refused a receive");
}

static void create_twin(void)
{
	struct keel_adapter *adapter = port->adapter;
	struct ibv_srq_init_attr srq_shape = {.attr = {queues.buffer_count - 1, 1, 0}};
	struct ibv_qp_init_attr_ex shape = {
		.cap = {.max_send_wr = 32, .max_send_sge = 1, .max_inline_data = KEEL_INLINE_LIMIT},
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = adapter->pd,
		.send_ops_flags =
			IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.pkey_index = port->pkey_index,
		.port_num = port->number,
	};
	struct mlx5dv_obj objects;

	shape.send_cq = shape.recv_cq = twin.cq =
		ibv_create_cq(adapter->context, queues.cq->cqe, NULL, NULL, 0);
	shape.srq = twin.srq = ibv_create_srq(adapter->pd, &srq_shape);
	cr_assert(twin.cq && twin.srq);
	twin.qp.verbs = ibv_create_qp_ex(adapter->context, &shape);
	cr_assert(twin.qp.verbs);
	cr_assert(!ibv_modify_qp(twin.qp.verbs, &attributes,
				 IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX |
					 IBV_QP_PORT));
	objects = (struct mlx5dv_obj){.qp = {twin.qp.verbs, &twin.qp_layout},
				      .cq = {twin.cq, &twin.cq_layout},
				      .srq = {twin.srq, &twin.srq_layout}};
	cr_assert(!mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ));
	cr_assert_eq(twin.qp_layout.sq.wqe_cnt, ours.ring_mask + 1);
	cr_assert_eq(twin.srq_layout.stride, sizeof(struct keel_srq_entry));
	twin.qp.ring = twin.qp_layout.sq.buf;
	twin.qp.ring_mask = ours.ring_mask;
	while (twin.posted_receives < queues.buffer_count - 1)
		post_twin_receive();
}

/* libmlx5 writes an entry only when it posts it, and the last one is not posted at first. */
static void compare_srq_entries(void)
{
	size_t size =
		MIN(twin.posted_receives, queues.buffer_count) * sizeof(struct keel_srq_entry);

	cr_assert(!memcmp(queues.direct.srq_entries, twin.srq_layout.buf, size),
		  "the SRQ entries differ after %zu receives", twin_tally.receives);
}

void twin_open(const char *device, uint32_t buffer_count)
{
	struct keel_queues_attr shape = {
		.buffer_count = buffer_count, .buffer_size = TWIN_BUFFER_SIZE, .refills = &refills};
	uint8_t *pages = keel_pages_map(MEMORY_SIZE);

	port = adapter_open(device);
	cr_assert_eq(keel_queues_create(&queues, port->adapter, &shape, KEEL_DRIVER_MLX5), 0);
	cr_assert_eq(keel_qp_create(&queues, &ours, port, NULL, false), 0);
	cr_assert_eq(!queues.blueflame_size, !strcmp(device, WITHOUT_BLUEFLAME));
	memory = ibv_reg_mr(port->adapter->pd, pages, MEMORY_SIZE,
			    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				    IBV_ACCESS_REMOTE_WRITE);
	cr_assert(memory);
	create_twin();
	connect_to_itself(&ours);
	connect_to_itself(&twin.qp);
	compare_srq_entries();
	cr_assert_eq(*queues.direct.srq_record, *twin.srq_layout.dbrec);
}

static struct ibv_wc next_twin_completion(void)
{
	struct ibv_wc completion;

	while (ibv_poll_cq(twin.cq, 1, &completion) != 1)
		keel_sleep(20 * KEEL_MICROSECOND);
	cr_assert(!completion.status, "libmlx5: %s", ibv_wc_status_str(completion.status));
	return completion;
}

/* The adapter may interleave sends and receives differently, so each kind is queued apart. */
static uint64_t next_twin_result(bool receive)
{
	static struct {
		uint64_t results[2 * MOST_OUTSTANDING];
		size_t added, taken;
	} kinds[2];

	while (kinds[receive].taken == kinds[receive].added) {
		struct ibv_wc completion = next_twin_completion();
		bool received = completion.opcode == IBV_WC_RECV;

		kinds[received].results[kinds[received].added++ % count_of(kinds->results)] =
			received ? completion.byte_len : completion.wr_id;
	}
	return kinds[receive].results[kinds[receive].taken++ % count_of(kinds->results)];
}

static void take_receive(const struct keel_wc *work)
{
	__be32 record = *queues.direct.srq_record;
	uint16_t held_back;

	cr_assert(work->length == next_twin_result(true), "a receive's length differs");
	keel_driver_consume(KEEL_DRIVER_MLX5, &queues, true);
	post_twin_receive();
	twin_tally.receives++;
	held_back = be32toh(*twin.srq_layout.dbrec) - be32toh(*queues.direct.srq_record);
	cr_assert(held_back < queues.refill_batch, "%u receives are held back", held_back);
	if (record == *queues.direct.srq_record)
		return;
	cr_assert(*queues.direct.srq_record == *twin.srq_layout.dbrec, "the SRQ records differ");
	twin_tally.refills++;
}

static void drain(void)
{
	uint32_t held_back;

	for (; completions_due; completions_due--) {
		struct keel_wc work;
		uint16_t end;

		while (!keel_mlx5_peek(&queues, &work))
			keel_sleep(20 * KEEL_MICROSECOND);
		cr_assert(work.kind == KEEL_WC_SENT || work.kind == KEEL_WC_RECEIVED, "keel: %s",
			  ibv_wc_status_str(work.status));
		cr_assert(work.qp_number == ours.verbs->qp_num, "the wrong queue pair completed");
		if (work.kind == KEEL_WC_RECEIVED) {
			take_receive(&work);
			continue;
		}
		end = keel_driver_send_end(&queues, &ours, &work);
		cr_assert(end == next_twin_result(false), "the wrong request completed");
		keel_qp_complete(&queues, &ours, end);
		keel_driver_consume(KEEL_DRIVER_MLX5, &queues, false);
	}
	outstanding = 0;
	compare_srq_entries();
	held_back = be32toh(twin.cq_layout.dbrec[0]) - be32toh(*queues.direct.cq_record);
	cr_assert(held_back < queues.refill_batch, "%u CQEs are held back", held_back);
	keel_direct_release_cqes(&queues.direct);
	cr_assert(*queues.direct.cq_record == twin.cq_layout.dbrec[0], "the CQ records differ");
}

static void post_ours(const struct twin_request *request, const struct ibv_send_wr *model)
{
	_Alignas(16) uint8_t frame[KEEL_INLINE_FRAME];
	const struct ibv_sge *part = model->sg_list;
	enum keel_signal signal = request->signal ? KEEL_SIGNAL_ALWAYS : KEEL_SIGNAL_IF_DUE;
	const void *data = (void *)(uintptr_t)part->addr;
	const struct keel_rdma rdma = {
		request->opcode, part->length,	     data, model->wr.rdma.remote_addr,
		part->lkey,	 model->wr.rdma.rkey};

	memset(frame, 0xee, sizeof(frame));
	memcpy(frame + KEEL_INLINE_HEADROOM, data, request->inlined ? part->length : 0);
	if (request->opcode != IBV_WR_SEND && request->inlined) {
		keel_mlx5_write_inline(&queues, &ours, &rdma, frame, signal);
	} else if (request->opcode != IBV_WR_SEND) {
		keel_mlx5_post_rdma(&queues, &ours, &rdma, signal);
	} else if (request->inlined) {
		if (!request->signal && part->length <= ONE_BLOCK && keel_qp_in_batch(&ours))
			signal = KEEL_SIGNAL_BATCHED;
		keel_mlx5_send_inline(&queues, &ours, frame, part->length, signal);
		twin_tally.plain += signal == KEEL_SIGNAL_BATCHED;
		if (signal != KEEL_SIGNAL_BATCHED)
			keel_qp_reserve_batch(&queues, &ours, INT16_MAX, 0);
	} else {
		keel_mlx5_send_buffer(&queues, &ours, data, part->length, part->lkey, signal);
	}
}

static uint8_t wqe_byte(const struct keel_qp *qp, uint16_t position, size_t offset)
{
	return qp->ring[(position * KEEL_MLX5_BLOCK + offset) %
			((qp->ring_mask + 1) * KEEL_MLX5_BLOCK)];
}

static void compare_wqes(const struct twin_request *request, uint16_t position)
{
	size_t size =
		wqe_byte(&twin.qp, position, QP_NUMBER_OFFSET + QP_NUMBER_SIZE) * KEEL_MLX5_SEGMENT;
	uint32_t blocks = howmany(size, KEEL_MLX5_BLOCK);
	__be32 number = htobe32(ours.verbs->qp_num << 8);

	/* libmlx5 leaves the rest of an inline segment as it finds it. */
	if (request->inlined)
		size = sizeof(struct mlx5_wqe_ctrl_seg) + sizeof(struct mlx5_wqe_inl_data_seg) +
		       (request->opcode == IBV_WR_SEND ? 0 : sizeof(struct mlx5_wqe_raddr_seg)) +
		       request->length;
	for (size_t offset = 0; offset < size; offset++) {
		uint8_t actual = wqe_byte(&ours, position, offset);
		uint8_t expected = offset - QP_NUMBER_OFFSET < QP_NUMBER_SIZE
					   ? ((uint8_t *)&number)[offset - QP_NUMBER_OFFSET]
					   : wqe_byte(&twin.qp, position, offset);

		cr_assert(actual == expected,
			  "opcode %d, length %u, position %u: byte %zu is %#x, not %#x",
			  request->opcode, request->length, position, offset, actual, expected);
	}
	cr_assert(*ours.record == twin.qp_layout.dbrec[MLX5_SND_DBR],
		  "the doorbell records differ after position %u", position);
	twin_tally.requests++;
	twin_tally.split_by_ring += (position & ours.ring_mask) + blocks > ours.ring_mask + 1;
	twin_tally.split_by_index += position + blocks > UINT16_MAX + 1;
}

void twin_post(struct twin_request request)
{
	uint8_t *local = (uint8_t *)memory->addr + random_below(TWIN_BUFFER_SIZE);
	uint64_t remote = (uintptr_t)local + MEMORY_SIZE / 2;
	bool is_probe = request.opcode == IBV_WR_RDMA_WRITE && !request.length;
	struct ibv_sge part = {(uintptr_t)local, request.length, memory->lkey};
	struct ibv_send_wr model = {
		.sg_list = &part,
		.num_sge = 1,
		.opcode = request.opcode,
		.wr.rdma = {is_probe ? 0 : remote, is_probe ? 0 : memory->rkey},
	};
	struct ibv_send_wr *bad;
	uint16_t position = ours.head;
	uint8_t inline_data[KEEL_INLINE_LIMIT];
	bool last = ++outstanding == MIN(MOST_OUTSTANDING, queues.buffer_count / 2), signalled;

	if (request.inlined) {
		for (size_t i = 0; i < request.length; i++)
			inline_data[i] = random_below(256);
		part.addr = (uintptr_t)inline_data;
	}
	request.signal |= last || is_probe;
	/* The driver may also signal of its own accord, and libmlx5 is asked to do the same. */
	post_ours(&request, &model);
	signalled = request.signal || ours.signalled == ours.head;
	model.wr_id = ours.head;
	model.send_flags =
		(request.inlined ? IBV_SEND_INLINE : 0) | (signalled ? IBV_SEND_SIGNALED : 0);
	cr_assert(!ibv_post_send(twin.qp.verbs, &model, &bad), "libmlx5 refused a request");
	compare_wqes(&request, position);
	twin_tally.signalled += signalled;
	completions_due += signalled + (request.opcode == IBV_WR_SEND);
	if (last)
		drain();
}

uint16_t twin_position(void)
{
	return ours.head;
}

void twin_close(void)
{
	void *pages = memory->addr;

	twin_post((struct twin_request){.opcode = IBV_WR_RDMA_WRITE});
	drain();
	cr_expect_eq(keel_qp_room(&ours), (int32_t)ours.ring_mask + 1);
	cr_expect_eq(refills, twin_tally.refills);
	ibv_destroy_qp(twin.qp.verbs);
	ibv_destroy_srq(twin.srq);
	ibv_destroy_cq(twin.cq);
	keel_qp_destroy(&queues, &ours);
	ibv_dereg_mr(memory);
	keel_pages_unmap(pages, MEMORY_SIZE);
	keel_queues_close(&queues);
	adapter_close();
}
