/* SPDX-License-Identifier: BSD-2-Clause */
/* What real adapters were given and gave back, from their users' reports, field by field. */
#include <infiniband/mlx5dv.h>

#include "../support.h"
#include "hca/driver.h"

static struct keel_queues queues;

TestSuite(real, .timeout = TIME_LIMIT);

struct failure {
	uint8_t hardware_syndrome[2], vendor_code, syndrome, opcode;
	uint32_t qp_number;
	uint16_t index;
	uint8_t signature, op_own;
};

/*
 * Returns what the driver makes of the CQE on its lap, having checked that the other lap skips it.
 */
static struct keel_wc decode(struct failure failure)
{
	static struct mlx5_err_cqe cqe;
	uint8_t lap = failure.op_own & MLX5_CQE_OWNER_MASK;
	struct keel_wc wc = {0};

	cqe = (struct mlx5_err_cqe){
		.vendor_err_synd = failure.vendor_code,
		.syndrome = failure.syndrome,
		.s_wqe_opcode_qpn = htobe32((uint32_t)failure.opcode << 24 | failure.qp_number),
		.wqe_counter = htobe16(failure.index),
		.signature = failure.signature,
		.op_own = failure.op_own,
	};
	memcpy(&cqe.vendor_err_synd - 2, failure.hardware_syndrome, 2);
	queues.direct.next_cqe = (uint8_t *)&cqe;
	queues.direct.owner_mask = KEEL_MLX5_OWNER;
	queues.direct.expected = KEEL_MLX5_RECEIVED | KEEL_MLX5_HOLDS_DATA | !lap;
	cr_expect_not(keel_mlx5_peek(&queues, &wc));
	queues.direct.expected ^= KEEL_MLX5_OWNER;
	cr_assert(keel_mlx5_peek(&queues, &wc));
	cr_expect_eq(wc.kind, KEEL_WC_SEND_FAILED);
	cr_expect_eq(wc.qp_number, failure.qp_number);
	cr_expect_eq(wc.position, failure.index);
	cr_expect_eq(wc.vendor_code, failure.vendor_code);
	return wc;
}

/* https://github.com/spdk/spdk/issues/961 */
Test(real, a_send_with_a_local_protection_error)
{
	struct failure send = {{0x93, 0}, 0x52, 0x04, MLX5_OPCODE_SEND, 0x19a1, 0xc092, 0x1c, 0xd2};

	cr_expect_eq(decode(send).status, IBV_WC_LOC_PROT_ERR);
}

/* https://github.com/ofiwg/libfabric/issues/4283 */
Test(real, a_refused_read_on_the_second_lap_with_a_long_qp_number)
{
	struct failure read = {{0}, 0x88, 0x13, MLX5_OPCODE_RDMA_READ, 0x12abe, 0xdd0, 0xc1, 0xd3};

	cr_expect_eq(decode(read).status, IBV_WC_REM_ACCESS_ERR);
}

/* Linux's netdev list, on IFF_TX_SKB_NO_LINEAR: a ConnectX-4 Lx, with an empty Ethernet segment. */
Test(real, a_wqe_and_its_cqe)
{
	static keel_segment ring[16][4];
	static __be32 record;
	static uint64_t doorbell;
	struct failure send = {{0x60, 0x10}, 0x68, 0x01, MLX5_OPCODE_SEND, 0x1dbb, 15, 0x9f, 0xd2};
	const __be32 words[12] = {
		htobe32(15 << 8 | 0x0a), htobe32(0x1dbb << 8 | 3), htobe32(0x08),
		[8] = htobe32(43),	 htobe32(0x80000),	   htobe32(0x5),
		htobe32(0x9ee30800),
	};
	struct keel_qp qp = {
		.head = 15,
		.batch_end = 15,
		.ring = (uint8_t *)ring,
		.ring_mask = count_of(ring) - 1,
		.record = &record,
		.doorbell = &doorbell,
		.control_base = keel_mlx5_control_base(0x1dbb),
	};
	keel_segment first[4] = {{0}, {0}, keel_pointer_segment((void *)0x59ee30800, 43, 0x80000)};
	struct keel_wc wc;

	keel_mlx5_submit(&queues, &qp, first, KEEL_MLX5_SEND, 3, 1, KEEL_SIGNAL_ALWAYS);
	cr_expect_arr_eq(ring[15], words, sizeof(words));
	cr_expect_arr_eq(&doorbell, words, sizeof(doorbell));
	wc = decode(send);
	cr_expect_eq(wc.status, IBV_WC_LOC_LEN_ERR);
	cr_expect_eq(keel_mlx5_request_end(&qp, wc.position), 16);
}
