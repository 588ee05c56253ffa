/* SPDX-License-Identifier: BSD-2-Clause */
/* A program that writes its own mlx5 WQEs: rightly, and in each way that must fail the run. */
#include "test/rig.h"

#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <stdatomic.h>
#include <string.h>

union wqe {
	struct mlx5_wqe_ctrl_seg control;
	uint32_t words[64];
	uint64_t double_words[32];
};

static struct mlx5dv_qp queue;
static uint32_t next_block, register_offset;
static bool use_thread_domain = true;

static void create_direct_qp(void)
{
	struct ibv_td_init_attr thread_domain = {0};
	struct ibv_parent_domain_init_attr parent;
	struct ibv_qp_init_attr_ex attributes = {
		.cap = {.max_send_wr = 8, .max_send_sge = 1},
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct mlx5dv_obj object = {.qp.out = &queue};

	side_open(&a, 0);
	side_open(&b, 1);
	parent = (struct ibv_parent_domain_init_attr){
		.pd = a.pd, .td = ibv_alloc_td(a.context, &thread_domain)};
	attributes.pd = use_thread_domain ? ibv_alloc_parent_domain(a.context, &parent) : a.pd;
	attributes.send_cq = attributes.recv_cq = a.cq;
	cr_assert(attributes.pd && (parent.td || !use_thread_domain));
	object.qp.in = a.qp = mlx5dv_create_qp(a.context, &attributes, NULL);
	cr_assert(a.qp && !mlx5dv_init_obj(&object, MLX5DV_OBJ_QP));
	assert_equal(queue.sq.wqe_cnt, 8);
	qp_create(&b, IBV_QPT_RC);
	qp_connect(&b, &a);
}

static void open_direct(void)
{
	create_direct_qp();
	qp_connect(&a, &b);
}

static union wqe make_wqe(uint8_t opcode, uint8_t units)
{
	union wqe wqe = {.words = {0}};

	mlx5dv_set_ctrl_seg(&wqe.control, next_block, opcode, 0, a.qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, units, 0, 0);
	return wqe;
}

static unsigned int blocks_of(const union wqe *wqe)
{
	return ((be32toh(wqe->control.qpn_ds) & 0x3f) + 3) / 4;
}

static void write_wqe(const union wqe *wqe, unsigned int blocks)
{
	for (unsigned int i = 0; i < blocks; i++)
		memcpy((char *)queue.sq.buf + next_block++ % queue.sq.wqe_cnt * 64,
		       &wqe->words[16 * i], 64);
	atomic_thread_fence(memory_order_seq_cst);
	queue.dbrec[MLX5_SND_DBR] = htobe32(next_block & 0xffff);
	atomic_thread_fence(memory_order_seq_cst);
}

/* Last word first, so that the simulator has the whole copy when it sees the first. */
static void ring(const union wqe *wqe, unsigned int double_words)
{
	volatile uint64_t *target = (uint64_t *)((char *)queue.bf.reg + register_offset);

	while (double_words--) {
		target[double_words] = wqe->double_words[double_words];
		atomic_thread_fence(memory_order_seq_cst);
	}
	register_offset ^= queue.bf.size;
	wait_idle();
}

static void submit(const union wqe *wqe)
{
	write_wqe(wqe, blocks_of(wqe));
	ring(wqe, 1);
}

static struct mlx5_cqe64 *cqe_at(struct side *side, unsigned int index)
{
	struct mlx5dv_cq cq;
	struct mlx5dv_obj object = {.cq = {side->cq, &cq}};

	cr_assert(!mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) && cq.cqe_size == 64);
	return (struct mlx5_cqe64 *)cq.buf + index;
}

/* Three blocks each in a ring of eight, so that the WQEs wrap at every place. */
SIM_TEST_ON(mlx5, own_wqes)
{
	open_direct();
	assert_equal(queue.bf.size, 256);
	for (unsigned int i = 0; i < 24; i++) {
		union wqe wqe = make_wqe(MLX5_OPCODE_SEND_IMM, 9);
		struct mlx5_cqe64 *cqe = cqe_at(&a, i);

		wqe.control.imm = i;
		wqe.words[4] = htobe32(MLX5_INLINE_SEG | 100);
		fill((uint8_t *)&wqe.words[5], 100, i);
		fill(a.buffer, 5000, i + 100);
		mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)&wqe.words[32], 5000, a.mr->lkey,
				    (uintptr_t)a.buffer);
		post_receive(&b, piece(&b, 0, 5100), 0);
		write_wqe(&wqe, 3);
		ring(&wqe, i % 3 ? 24 : 1);
		cr_assert(expect(&b, IBV_WC_SUCCESS).imm_data == i && holds(b.buffer, 5100, i));
		assert_equal(mlx5dv_get_cqe_opcode(cqe), MLX5_CQE_REQ);
		assert_equal(be16toh(cqe->wqe_counter), 3 * i);
		assert_equal(be32toh(cqe->sop_drop_qpn), MLX5_OPCODE_SEND_IMM << 24 | a.qp->qp_num);
	}
	assert_equal(counter("blueflame_posts"), 16);
	assert_equal(counter("wqe_fetches"), 8);
}

SIM_TEST_ON(mlx5, nop_and_scatter_to_cqe)
{
	union wqe wqe;

	open_direct();
	wqe = make_wqe(MLX5_OPCODE_NOP, 1);
	submit(&wqe);
	assert_equal(mlx5dv_get_cqe_opcode(cqe_at(&a, 0)), MLX5_CQE_REQ);
	assert_equal(counter("wire_packets"), 0);
	post_receive(&b, piece(&b, 0, 100), 0);
	wqe = make_wqe(MLX5_OPCODE_SEND, 4);
	wqe.words[4] = htobe32(MLX5_INLINE_SEG | 32);
	fill((uint8_t *)&wqe.words[5], 32, 1);
	submit(&wqe);
	cr_assert(cqe_at(&b, 0)->op_own & MLX5_INLINE_SCATTER_32);
	cr_assert(holds((uint8_t *)cqe_at(&b, 0), 32, 1) && !holds(b.buffer, 32, 1));
}

SIM_TEST_ON(mlx5, error_cqes_are_scrambled)
{
	open_direct();
	cr_assert(!qp_move(a.qp, IBV_QPS_ERR));
	for (int i = 0; i < 2; i++) {
		union wqe wqe = make_wqe(MLX5_OPCODE_SEND, 1);

		submit(&wqe);
		assert_equal(mlx5dv_get_cqe_opcode(cqe_at(&a, i)), MLX5_CQE_REQ_ERR);
		assert_equal(be16toh(cqe_at(&a, i)->wqe_counter), i);
	}
	cr_assert(cqe_at(&a, 0)->byte_cnt != cqe_at(&a, 1)->byte_cnt);
}

static void submit_altered(uint8_t opcode, uint8_t units, unsigned int word, uint32_t flipped)
{
	union wqe wqe;

	open_direct();
	wqe = make_wqe(opcode, units);
	wqe.words[word] ^= htobe32(flipped);
	write_wqe(&wqe, 1);
	ring(&wqe, 1);
}

SIM_TEST_ON(mlx5, wrong_index, .violation = "malformed WQE.*index field")
{
	submit_altered(MLX5_OPCODE_SEND, 1, 0, 0x100);
}

SIM_TEST_ON(mlx5, wrong_qp, .violation = "malformed WQE.*another QP")
{
	submit_altered(MLX5_OPCODE_SEND, 1, 1, 0x100);
}

SIM_TEST_ON(mlx5, unknown_opcode, .violation = "malformed WQE.*opcode is unknown")
{
	submit_altered(MLX5_OPCODE_SEND, 1, 0, 0x70);
}

SIM_TEST_ON(mlx5, reserved_bits, .violation = "malformed WQE.*reserved bits")
{
	submit_altered(MLX5_OPCODE_SEND, 1, 2, 0x10);
}

SIM_TEST_ON(mlx5, empty_wqe, .violation = "malformed WQE.*size is 0")
{
	submit_altered(MLX5_OPCODE_SEND, 0, 0, 0);
}

SIM_TEST_ON(mlx5, short_record, .violation = "malformed WQE.*stops short")
{
	submit_altered(MLX5_OPCODE_SEND, 5, 0, 0);
}

SIM_TEST_ON(mlx5, missing_address, .violation = "malformed WQE.*too short")
{
	submit_altered(MLX5_OPCODE_RDMA_WRITE, 1, 0, 0);
}

SIM_TEST_ON(mlx5, zero_length_segment, .violation = "malformed WQE.*2 GiB")
{
	submit_altered(MLX5_OPCODE_SEND, 2, 0, 0);
}

SIM_TEST_ON(mlx5, long_inline, .violation = "malformed WQE.*past its end")
{
	submit_altered(MLX5_OPCODE_SEND, 2, 4, MLX5_INLINE_SEG | 13);
}

SIM_TEST_ON(mlx5, inline_read, .violation = "malformed WQE.*READ with inline")
{
	submit_altered(MLX5_OPCODE_RDMA_READ, 3, 8, MLX5_INLINE_SEG | 4);
}

static void copy_with_blueflame(uint32_t flipped)
{
	union wqe wqe;

	open_direct();
	wqe = make_wqe(MLX5_OPCODE_SEND, 6);
	wqe.words[4] = htobe32(MLX5_INLINE_SEG | 76);
	write_wqe(&wqe, 2);
	wqe.words[21] ^= flipped;
	ring(&wqe, 16);
}

SIM_TEST_ON(mlx5, differing_copy, .violation = "differs from its WQE at byte 80")
{
	copy_with_blueflame(1);
}

SIM_TEST_ON(mlx5, copy_without_blueflame, .adapter = "blueflame=0",
	    .violation = "register whose size is 0")
{
	/* Before version 60, libmlx5 makes no thread domain on such an adapter. */
	use_thread_domain = false;
	copy_with_blueflame(0);
}

SIM_TEST_ON(mlx5, doorbell_before_record, .violation = "not the start of a posted WQE")
{
	union wqe wqe;

	open_direct();
	wqe = make_wqe(MLX5_OPCODE_SEND, 1);
	ring(&wqe, 1);
}

SIM_TEST_ON(mlx5, send_before_rts, .violation = "before the QP was ready")
{
	union wqe wqe;

	create_direct_qp();
	qp_to_init(a.qp);
	wqe = make_wqe(MLX5_OPCODE_SEND, 1);
	submit(&wqe);
}

static void post_unsignalled(int count)
{
	open_direct();
	while (count--) {
		union wqe wqe = make_wqe(MLX5_OPCODE_RDMA_WRITE, 2);

		wqe.control.fm_ce_se = 0;
		submit(&wqe);
	}
}

SIM_TEST_ON(mlx5, full_send_queue)
{
	post_unsignalled(8);
	assert_equal(counter("wire_packets"), 8);
}

SIM_TEST_ON(mlx5, send_queue_overflow, .violation = "send queue overflow")
{
	post_unsignalled(9);
}

static void damage_srq(uint16_t link, uint32_t count)
{
	struct mlx5dv_srq srq = {0};
	struct mlx5dv_obj object = {.srq.out = &srq};

	settings.srq = true;
	open_pair(IBV_QPT_RC);
	post_receive(&b, piece(&b, 0, 8), 0);
	object.srq.in = b.srq;
	cr_assert(!mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ));
	((struct mlx5_wqe_srq_next_seg *)srq.buf)->next_wqe_index = htobe16(link);
	*srq.dbrec = htobe32(count);
	post_to_b(IBV_WR_SEND, 0, 8, 0);
	post_to_b(IBV_WR_SEND, 0, 8, 0);
	wait_idle();
}

SIM_TEST_ON(mlx5, srq_loop, .violation = "entry 0, which is already posted")
{
	damage_srq(0, 2);
}

SIM_TEST_ON(mlx5, srq_wild_link, .violation = "entry 9999, but it has only")
{
	damage_srq(9999, 2);
}

SIM_TEST_ON(mlx5, srq_overflow, .violation = "SRQ overflow")
{
	damage_srq(1, 9999);
}
