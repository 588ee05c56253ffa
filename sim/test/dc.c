/* SPDX-License-Identifier: BSD-2-Clause */
/* DC's commands, address vectors and completions. */
#include "test/dc_rig.h"

#include <endian.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#define LONG_MESSAGE 200000

/* Each attribute of the mask is needed, and no other is allowed but the optional ones. */
static void moves_only_with(struct ibv_qp *qp, enum ibv_qp_state state, int mask, int optional)
{
	for (int bit = IBV_QP_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1)
		if (!(bit & optional))
			cr_assert_eq(dc_modify(&b, qp, state, mask ^ bit), EINVAL, "bit %#x", bit);
	assert_equal(dc_modify(&b, qp, state, mask | optional), 0);
}

SIM_TEST_ON(mlx5, dct_states)
{
	struct ibv_qp *dct;

	side_open(&a, 0);
	cr_assert(!dc_create(&a, MLX5DV_DCTYPE_DCT) && errno == EINVAL, "it needs an SRQ");
	settings.srq = true;
	settings.access |= IBV_ACCESS_REMOTE_ATOMIC;
	side_open(&b, 1);
	dct = dc_create(&b, MLX5DV_DCTYPE_DCT);
	cr_assert(dct);
	moves_only_with(dct, IBV_QPS_INIT, DCT_INIT, 0);
	assert_equal(dct->qp_num, 0);
	moves_only_with(dct, IBV_QPS_RTR, DCT_RTR, 0);
	cr_assert(dct->qp_num);
	assert_equal(dc_modify(&b, dct, IBV_QPS_RTS, DCI_RTS), EINVAL);
	assert_equal(qp_move(dct, IBV_QPS_ERR), EINVAL);
	assert_equal(qp_move(dct, IBV_QPS_RESET), EINVAL);
	assert_equal(qp_state(dct), IBV_QPS_RTR);
	assert_equal(ibv_destroy_srq(b.srq), EBUSY);
	cr_assert(!ibv_destroy_qp(dct) && !ibv_destroy_srq(b.srq));
}

SIM_TEST_ON(mlx5, dci_states)
{
	struct ibv_qp *dci;

	side_open(&b, 1);
	dci = dc_create(&b, MLX5DV_DCTYPE_DCI);
	cr_assert(dci && dci->qp_num);
	assert_equal(qp_move(dci, IBV_QPS_ERR), EINVAL);
	for (int round = 0; round < 2; round++) {
		moves_only_with(dci, IBV_QPS_INIT, DCI_INIT, 0);
		moves_only_with(dci, IBV_QPS_RTR, DCI_RTR, IBV_QP_PKEY_INDEX | IBV_QP_AV);
		moves_only_with(dci, IBV_QPS_RTS, DCI_RTS, IBV_QP_MIN_RNR_TIMER);
		moves_only_with(dci, IBV_QPS_ERR, IBV_QP_STATE, 0);
		assert_equal(dc_modify(&b, dci, IBV_QPS_RTS, DCI_RTS), EINVAL);
		moves_only_with(dci, IBV_QPS_RESET, IBV_QP_STATE, 0);
	}
}

SIM_TEST_ON(mlx5, adapter_without_dc, .adapter = "dc=0")
{
	settings.srq = true;
	side_open(&a, 0);
	cr_assert(!dc_create(&a, MLX5DV_DCTYPE_DCT) && errno == EOPNOTSUPP);
	cr_assert(!dc_create(&a, MLX5DV_DCTYPE_DCI) && errno == EOPNOTSUPP);
}

static void run_each_opcode(void)
{
	struct ibv_wc completion;

	open_dc_pair();
	fill(a.buffer, 2 * LONG_MESSAGE, 1);
	fill(b.buffer + 2 * LONG_MESSAGE, LONG_MESSAGE, 2);
	post_receive(&b, piece(&b, 0, LONG_MESSAGE), 0);
	post_dc(to_b, IBV_WR_RDMA_WRITE, LONG_MESSAGE, LONG_MESSAGE);
	post_dc(to_b, IBV_WR_RDMA_READ, 2 * LONG_MESSAGE, LONG_MESSAGE);
	post_dc(to_b, IBV_WR_SEND_WITH_IMM, 0, LONG_MESSAGE);
	for (int i = 0; i < 3; i++)
		expect(&a, IBV_WC_SUCCESS);
	completion = expect(&b, IBV_WC_SUCCESS);
	assert_equal(completion.qp_num, to_b.number);
	assert_equal(completion.imm_data, LONG_MESSAGE);
	cr_assert(holds(b.buffer, 2 * LONG_MESSAGE, 1));
	cr_assert(holds(a.buffer + 2 * LONG_MESSAGE, LONG_MESSAGE, 2));
	assert_equal(counter("dc_wqes"), 3);
}

SIM_TEST_ON(mlx5, dc_on_infiniband)
{
	run_each_opcode();
}

SIM_TEST_ON(mlx5, dc_with_routing_header, .port_a = "routing_header=1")
{
	settings.gid_index = 0;
	run_each_opcode();
}

SIM_TEST_ON(mlx5, dc_on_roce, .port_a = "link_layer=roce", .option = "--slowdown=10")
{
	settings.gid_index = 3;
	run_each_opcode();
}

/* Posts one inline SEND of 8 bytes with the first bytes of an address vector. */
static void post_own_wqe(struct mlx5_wqe_av vector, size_t vector_size, uint8_t syndrome)
{
	struct mlx5dv_qp queue = {0};
	struct mlx5dv_cq cq = {0};
	struct mlx5dv_obj object = {.qp = {a.qp, &queue}, .cq = {a.cq, &cq}};
	struct mlx5_err_cqe *cqe;
	uint8_t *wqe, *data;

	cr_assert(!mlx5dv_init_obj(&object, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	wqe = queue.sq.buf;
	data = wqe + 16 + vector_size;
	mlx5dv_set_ctrl_seg((void *)wqe, 0, MLX5_OPCODE_SEND, 0, a.qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, 2 + vector_size / 16, 0, 0);
	vector.key.dc_key = htobe64(DC_KEY);
	vector.dqp_dct = htobe32(to_b.number | (vector_size > 16 ? MLX5_EXTENDED_UD_AV : 0));
	memcpy(wqe + 16, &vector, vector_size);
	*(uint32_t *)data = htobe32(MLX5_INLINE_SEG | 8);
	fill(data + 4, 8, 7);
	post_receive(&b, piece(&b, 0, 8), 0);
	queue.dbrec[MLX5_SND_DBR] = htobe32(vector_size > 16 ? 2 : 1);
	atomic_thread_fence(memory_order_seq_cst);
	*(volatile uint64_t *)queue.bf.reg = *(uint64_t *)wqe;
	cqe = cq.buf;
	while (cqe->op_own >> 4 == MLX5_CQE_INVALID)
		wait_idle();
	assert_equal(cqe->op_own >> 4, syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ);
	if (syndrome) {
		assert_equal(cqe->syndrome, syndrome);
		expect_nothing(&b);
	} else {
		expect(&b, IBV_WC_SUCCESS);
		cr_assert(holds(b.buffer, 8, 7));
	}
}

static struct mlx5_wqe_av open_and_get_vector(void)
{
	struct mlx5dv_ah handle = {0};
	struct mlx5dv_obj object = {.ah.out = &handle};

	open_dc_pair();
	object.ah.in = to_b.handle;
	cr_assert(!mlx5dv_init_obj(&object, MLX5DV_OBJ_AH));
	return *handle.av;
}

SIM_TEST_ON(mlx5, dc_short_address)
{
	post_own_wqe(open_and_get_vector(), 16, 0);
	assert_equal(counter("dc_short_wqes"), 1);
}

SIM_TEST_ON(mlx5, dc_short_address_lacking, .adapter = "dc_short_address=0")
{
	post_own_wqe(open_and_get_vector(), 16, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

SIM_TEST_ON(mlx5, dc_short_address_on_roce, .port_a = "link_layer=roce")
{
	settings.gid_index = 3;
	post_own_wqe(open_and_get_vector(), 16, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
}

SIM_TEST_ON(mlx5, dc_wrong_mac, .port_a = "link_layer=roce")
{
	struct mlx5_wqe_av vector;

	settings.gid_index = 3;
	vector = open_and_get_vector();
	vector.rmac[5] ^= 1;
	post_own_wqe(vector, sizeof(vector), MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
}

/* Returns whether a message of 8 bytes comes inside a CQE of this size. */
static bool is_scattered(uint16_t cqe_size)
{
	struct mlx5dv_cq_init_attr vendor = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
					     .cqe_size = cqe_size};
	struct ibv_cq_ex *cq =
		mlx5dv_create_cq(b.context, &(struct ibv_cq_init_attr_ex){.cqe = 7}, &vendor);
	bool landed;

	cr_assert(cq);
	b.cq = ibv_cq_ex_to_cq(cq);
	fill(a.buffer, 8, cqe_size);
	post_receive(&b, piece(&b, 0, 8), 0);
	post_dc(add_dct(), IBV_WR_SEND_WITH_IMM, 0, 8);
	expect(&a, IBV_WC_SUCCESS);
	landed = holds(b.buffer, 8, cqe_size);
	assert_equal(expect(&b, IBV_WC_SUCCESS).imm_data, 8);
	cr_assert(holds(b.buffer, 8, cqe_size));
	return !landed;
}

SIM_TEST_ON(mlx5, dct_scatters_only_to_long_cqes)
{
	open_dc_pair();
	cr_assert(!is_scattered(64));
	cr_assert(is_scattered(128));
}

SIM_TEST_ON(mlx5, dci_serves_one_target_at_a_time)
{
	struct dc_address other;

	open_dc_pair();
	other = add_dct();
	fill(a.buffer, 300, 1);
	post_dc(to_b, IBV_WR_SEND, 0, 100);
	post_dc(other, IBV_WR_RDMA_WRITE, 100, 100);
	post_dc(to_b, IBV_WR_RDMA_WRITE, 200, 100);
	while (counter("rnr_naks") < 3)
		continue;
	expect_nothing(&a);
	cr_assert(!holds(b.buffer + 100, 100, 101));
	post_receive(&b, piece(&b, 0, 100), 0);
	for (int i = 0; i < 3; i++)
		assert_equal(expect(&a, IBV_WC_SUCCESS).wr_id, 100 * i);
	assert_equal(expect(&b, IBV_WC_SUCCESS).qp_num, to_b.number);
	cr_assert(holds(b.buffer, 300, 1));
	assert_equal(counter("dc_connects"), 3);
}

SIM_TEST_ON(mlx5, dc_under_the_clock, .option = "--slowdown=1000")
{
	struct dc_address other;
	double start;

	open_dc_pair();
	other = add_dct();
	start = start_timing();
	for (int i = 0; i < 10; i++)
		post_dc(i % 2 ? other : to_b, IBV_WR_RDMA_WRITE, 0, 8);
	for (int i = 0; i < 10; i++)
		expect(&a, IBV_WC_SUCCESS);
	cr_assert_geq(seconds() - start, 10 * 2.06e-3, "each change of target takes a round trip");
}
