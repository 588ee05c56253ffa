/* SPDX-License-Identifier: BSD-2-Clause */
/* DC under errors and faults, and requests that arrive after their DCI has stopped. */
#include "test/dc_rig.h"

#include <string.h>

#define ROUNDS 50
#define PIECE 5000

/* A request for a healthy target is flushed behind it. Afterwards the DCI is ready again. */
static void fails_with(struct dc_address to, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	post_dc(to, opcode, 0, 100);
	post_dc(to_b, IBV_WR_RDMA_READ, 0, 100);
	expect(&a, status);
	expect(&a, IBV_WC_WR_FLUSH_ERR);
	assert_equal(qp_state(a.qp), IBV_QPS_ERR);
	restart_dci();
}

SIM_TEST_ON(mlx5, dct_survives_errors_of_senders)
{
	settings.access = IBV_ACCESS_REMOTE_READ;
	settings.rnr_retries = 2;
	open_dc_pair();
	fails_with(to_b, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
	fails_with(to_b, IBV_WR_SEND, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_equal(counter("rnr_naks"), 3);
	post_receive(&b, piece(&b, 0, 99), 0);
	fails_with(to_b, IBV_WR_SEND, IBV_WC_REM_INV_REQ_ERR);
	expect(&b, IBV_WC_LOC_LEN_ERR);
	cr_assert(!is_readable(b.context->async_fd));
	pass_message();
}

SIM_TEST_ON(mlx5, dc_targets_that_do_not_answer)
{
	struct dc_address wrong;

	open_dc_pair();
	wrong = add_dct();
	wrong.key ^= UINT64_C(1) << 63;
	fails_with(wrong, IBV_WR_RDMA_READ, IBV_WC_RETRY_EXC_ERR);
	wrong.key = DC_KEY;
	cr_assert(!ibv_destroy_qp(b.qp));
	fails_with(wrong, IBV_WR_RDMA_READ, IBV_WC_RETRY_EXC_ERR);
	control("port-down host/b");
	fails_with(to_b, IBV_WR_RDMA_READ, IBV_WC_RETRY_EXC_ERR);
	control("port-up host/b");
	control("lose-dc 100");
	fails_with(to_b, IBV_WR_RDMA_READ, IBV_WC_RETRY_EXC_ERR);
	control("heal");
	control("error-qp host/a dci");
	expect_event(&a, IBV_EVENT_QP_FATAL);
	restart_dci();
	pass_message();
}

SIM_TEST_ON(mlx5, dct_keeps_its_gid_index, .port_a = "link_layer=roce")
{
	settings.gid_index = 3;
	open_dc_pair();
	pass_message();
	control("move-gid host/b 3 5");
	fails_with(to_b, IBV_WR_RDMA_READ, IBV_WC_RETRY_EXC_ERR);
	b.gid_index = 5;
	to_b = add_dct();
	pass_message();
}

SIM_TEST_ON(mlx5, dc_delivers_once_despite_losses)
{
	struct dc_address targets[2];

	settings.timeout = 6;
	settings.retries = 7;
	open_dc_pair();
	targets[0] = to_b;
	targets[1] = add_dct();
	control("lose-data 5");
	control("lose-acks 5");
	for (int round = 0; round < 4 || !counter("duplicates"); round++) {
		fill(a.buffer, ROUNDS * PIECE, round);
		for (int i = 0; i < ROUNDS; i++) {
			post_receive(&b, piece(&b, i * PIECE, PIECE), i);
			post_dc(targets[i / 3 % 2], IBV_WR_SEND, i * PIECE, PIECE);
		}
		for (int i = 0; i < ROUNDS; i++) {
			expect(&a, IBV_WC_SUCCESS);
			assert_equal(expect(&b, IBV_WC_SUCCESS).qp_num, targets[i / 3 % 2].number);
		}
		cr_assert(holds(b.buffer, ROUNDS * PIECE, round));
	}
	assert_equal(counter("rnr_naks"), 0);
}

/* The pause after the first packet outlasts the case. */
SIM_TEST_ON(mlx5, dc_message_that_is_cut_off, .fabric = "interleave=1000s")
{
	settings.timeout = 0;
	open_dc_pair();
	post_receive(&b, piece(&b, 0, PIECE), 77);
	post_dc(to_b, IBV_WR_SEND, 0, PIECE);
	while (!counter("wire_packets"))
		continue;
	cr_assert(!ibv_destroy_qp(a.qp));
	assert_equal(expect(&b, IBV_WC_REM_ABORT_ERR).wr_id, 77);
	assert_equal(qp_state(b.qp), IBV_QPS_RTR);
}

/* Leaves a write to offset 10,000 and a send in the fabric. Later requests pass. */
static void hold_write_and_send(void)
{
	fill(a.buffer, 20000, 1);
	control("hold-dc 100 host/a");
	post_dc(to_b, IBV_WR_RDMA_WRITE, 10000, 100);
	post_dc(to_b, IBV_WR_SEND_WITH_IMM, 0, PIECE);
	wait_idle();
	control("hold-dc 0");
	assert_equal(counter("held_requests"), 2);
}

static void expect_late_write_and_send(void)
{
	memset(a.buffer, 0, 20000);
	post_receive(&b, piece(&b, 0, PIECE), 0);
	expect_nothing(&b);
	cr_assert(!holds(b.buffer + 10000, 100, 10001));
	control("release-dc");
	assert_equal(expect(&b, IBV_WC_SUCCESS).imm_data, PIECE);
	cr_assert(holds(b.buffer, PIECE, 1) && holds(b.buffer + 10000, 100, 10001));
	assert_equal(counter("host/b/late_requests"), 2);
	expect_nothing(&a);
}

/* The clock holds the retry timer off, and stopping the clock starts that timer again. */
#define SLOW_RETRIES .fabric = "latency=1ns", .option = "--slowdown=10000"

SIM_TEST_ON(mlx5, late_after_retries_and_reset, SLOW_RETRIES)
{
	open_dc_pair();
	hold_write_and_send();
	control("slowdown 0");
	expect(&a, IBV_WC_RETRY_EXC_ERR);
	expect(&a, IBV_WC_WR_FLUSH_ERR);
	restart_dci();
	pass_message();
	expect_late_write_and_send();
}

SIM_TEST_ON(mlx5, late_after_destruction)
{
	settings.timeout = 0;
	open_dc_pair();
	hold_write_and_send();
	cr_assert(!ibv_destroy_qp(a.qp));
	expect_late_write_and_send();
}

static void expect_no_late_request(void)
{
	post_receive(&b, piece(&b, 0, PIECE), 0);
	control("release-dc");
	expect_nothing(&b);
	cr_assert(!holds(b.buffer + 10000, 100, 10001));
	assert_equal(counter("late_requests"), 0);
}

SIM_TEST_ON(mlx5, late_write_needs_the_right)
{
	settings.timeout = 0;
	settings.access = IBV_ACCESS_REMOTE_READ;
	open_dc_pair();
	hold_write_and_send();
	restart_dci();
	expect_no_late_request();
}

SIM_TEST_ON(mlx5, late_request_needs_its_dct)
{
	settings.timeout = 0;
	open_dc_pair();
	hold_write_and_send();
	restart_dci();
	cr_assert(!ibv_destroy_qp(b.qp));
	expect_no_late_request();
}

SIM_TEST_ON(mlx5, release_to_a_running_dci, SLOW_RETRIES)
{
	open_dc_pair();
	post_receive(&b, piece(&b, 0, PIECE), 0);
	post_receive(&b, piece(&b, 0, PIECE), 0);
	hold_write_and_send();
	control("release-dc");
	control("slowdown 0");
	expect(&a, IBV_WC_SUCCESS);
	expect(&a, IBV_WC_SUCCESS);
	expect(&b, IBV_WC_SUCCESS);
	expect_nothing(&b);
	assert_equal(counter("late_requests"), 0);
}

SIM_TEST_ON(mlx5, schedule_has_late_requests)
{
	settings.timeout = 0;
	open_dc_pair();
	control("schedule 2ms 2ms late");
	while (counter("late_requests") < 5) {
		struct ibv_wc completion;

		post_dc(to_b, IBV_WR_RDMA_WRITE, 0, 8);
		while (!ibv_poll_cq(a.cq, 1, &completion))
			wait_idle();
		if (completion.status)
			restart_dci();
	}
	control("heal");
	restart_dci();
	pass_message();
}
