/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/dc_rig.h"

struct dc_address to_b;

struct ibv_qp *dc_create(const struct side *side, enum mlx5dv_dc_type type)
{
	struct mlx5dv_qp_init_attr vendor = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
		.dc_init_attr = {.dc_type = type},
	};
	struct ibv_qp_init_attr_ex attributes = {
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.qp_type = IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = side->pd,
	};

	if (type == MLX5DV_DCTYPE_DCT) {
		attributes.srq = side->srq;
		vendor.dc_init_attr.dct_access_key = DC_KEY;
	} else {
		attributes.cap =
			(struct ibv_qp_cap){.max_send_wr = settings.depth, .max_send_sge = 1};
		attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attributes.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
					    IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
	}
	return mlx5dv_create_qp(side->context, &attributes, &vendor);
}

int dc_modify(const struct side *side, struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attributes = {
		.qp_state = state,
		.port_num = 1,
		.qp_access_flags = settings.access,
		.path_mtu = settings.mtu,
		.min_rnr_timer = settings.rnr_timer,
		.ah_attr = {.port_num = 1,
			    .is_global = side->gid_index >= 0,
			    .grh = {.sgid_index = side->gid_index,
				    .hop_limit = settings.hop_limit}},
		.sq_psn = settings.send_psn,
		.timeout = settings.timeout,
		.retry_cnt = settings.retries,
		.rnr_retry = settings.rnr_retries,
		.max_rd_atomic = settings.reads,
	};

	return ibv_modify_qp(qp, &attributes, mask);
}

struct dc_address add_dct(void)
{
	struct ibv_ah_attr address = address_of(&a, &b);
	struct ibv_ah *handle = ibv_create_ah(a.pd, &address);

	b.qp = dc_create(&b, MLX5DV_DCTYPE_DCT);
	cr_assert(handle && b.qp);
	cr_assert(!dc_modify(&b, b.qp, IBV_QPS_INIT, DCT_INIT));
	cr_assert(!dc_modify(&b, b.qp, IBV_QPS_RTR, DCT_RTR));
	return (struct dc_address){handle, b.qp->qp_num, DC_KEY};
}

void restart_dci(void)
{
	cr_assert(!qp_move(a.qp, IBV_QPS_RESET));
	cr_assert(!dc_modify(&a, a.qp, IBV_QPS_INIT, DCI_INIT));
	cr_assert(!dc_modify(&a, a.qp, IBV_QPS_RTR, DCI_RTR));
	cr_assert(!dc_modify(&a, a.qp, IBV_QPS_RTS, DCI_RTS));
}

void open_dc_pair(void)
{
	side_open(&a, 0);
	settings.srq = true;
	side_open(&b, 1);
	a.qp = dc_create(&a, MLX5DV_DCTYPE_DCI);
	cr_assert(a.qp);
	restart_dci();
	to_b = add_dct();
}

void post_dc(struct dc_address to, enum ibv_wr_opcode opcode, size_t offset, size_t length)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	ibv_wr_start(qp);
	qp->wr_id = offset;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer + offset);
	else if (opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, b.mr->rkey, (uintptr_t)b.buffer + offset);
	else if (opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, length);
	else
		ibv_wr_send(qp);
	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), to.handle, to.number, to.key);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buffer + offset, length);
	cr_assert(!ibv_wr_complete(qp));
}

void pass_message(void)
{
	static unsigned int seed = 1000;

	fill(a.buffer, 3000, ++seed);
	post_receive(&b, piece(&b, 0, 3000), 0);
	post_dc(to_b, IBV_WR_SEND, 0, 3000);
	expect(&a, IBV_WC_SUCCESS);
	assert_equal(expect(&b, IBV_WC_SUCCESS).byte_len, 3000);
	cr_assert(holds(b.buffer, 3000, seed));
}
