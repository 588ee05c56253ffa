/* SPDX-License-Identifier: BSD-2-Clause */
/* The clock, interleaving and bonds. A busy machine may be late, so times have no upper bound. */
#include "test/rig.h"

#include <net/if.h>
#include <stdio.h>
#include <string.h>

#define BOND "link_layer=roce bond=2"

/* Another connected pair of QPs, on the same queues. The first pair is left in a and b. */
static struct side add_pair(void)
{
	struct side sender = a, receiver = b;

	qp_create(&sender, IBV_QPT_RC);
	qp_create(&receiver, IBV_QPT_RC);
	qp_connect(&sender, &receiver);
	qp_connect(&receiver, &sender);
	return sender;
}

static void post_on(const struct side *sender, enum ibv_wr_opcode opcode, size_t offset,
		    size_t length)
{
	struct ibv_qp *first = a.qp;

	a.qp = sender->qp;
	post_to_b(opcode, offset, length, 0);
	a.qp = first;
}

static double time_to_complete(enum ibv_wr_opcode opcode, size_t length, enum ibv_wc_status status)
{
	double start = start_timing();

	post_to_b(opcode, 0, length, 0);
	expect(&a, status);
	return seconds() - start;
}

SIM_TEST(clock_delays_data_and_answers, .fabric = "latency=10us", .port_b = "rate=10",
	 .option = "--slowdown=100")
{
	const double least = 2e-3 + 100 * 256 * (1024 + 26) * 8 / 10e9;

	open_pair(IBV_QPT_RC);
	fill(a.buffer, 256 << 10, 1);
	cr_assert_geq(time_to_complete(IBV_WR_RDMA_WRITE, 256 << 10, IBV_WC_SUCCESS), least);
	cr_assert(holds(b.buffer, 256 << 10, 1));
	assert_equal(counter("host/b/received_bytes"), 256 * (1024 + 26) + 16);
	fill(b.buffer, 256 << 10, 2);
	cr_assert_geq(time_to_complete(IBV_WR_RDMA_READ, 256 << 10, IBV_WC_SUCCESS), least);
	cr_assert(holds(a.buffer, 256 << 10, 2));
	assert_equal(counter("host/b/sent_bytes"), 256 * (1024 + 26));
}

SIM_TEST_ON(mlx5, clock_scales_timers, .option = "--slowdown=1000")
{
	settings.timeout = 1;
	settings.rnr_retries = 2;
	open_pair(IBV_QPT_RC);
	cr_assert_geq(time_to_complete(IBV_WR_SEND, 8, IBV_WC_RNR_RETRY_EXC_ERR), 2 * 10e-3);
	reconnect();
	control("path-down all all");
	cr_assert_geq(time_to_complete(IBV_WR_SEND, 8, IBV_WC_RETRY_EXC_ERR), 4 * 8.192e-3);
}

/* The long request would take half a minute, so the clock stops once it has been passed. */
static void pass_only_on_another_qp(enum ibv_wr_opcode opcode)
{
	struct side other = add_pair();

	control("slowdown 20000");
	post_to_b(opcode, 0, BUFFER_SIZE, 0);
	post_to_b(opcode, 1, 8, 0);
	post_on(&other, opcode, 2, 8);
	assert_equal(expect(&a, IBV_WC_SUCCESS).wr_id, 2);
	control("slowdown 0");
	assert_equal(expect(&a, IBV_WC_SUCCESS).wr_id, 0);
	assert_equal(expect(&a, IBV_WC_SUCCESS).wr_id, 1);
}

SIM_TEST_ON(mlx5, clock_gives_qps_turns, .port_a = "rate=10")
{
	open_pair(IBV_QPT_RC);
	pass_only_on_another_qp(IBV_WR_RDMA_WRITE);
	pass_only_on_another_qp(IBV_WR_RDMA_READ);
}

SIM_TEST_ON(mlx5, clock_recovers_from_losses, .option = "--slowdown=1")
{
	settings.timeout = 5;
	settings.retries = 7;
	open_pair(IBV_QPT_RC);
	control("lose-data 2");
	control("lose-acks 2");
	fill(a.buffer, BUFFER_SIZE, 1);
	time_to_complete(IBV_WR_RDMA_WRITE, BUFFER_SIZE, IBV_WC_SUCCESS);
	memset(a.buffer, 0, BUFFER_SIZE);
	time_to_complete(IBV_WR_RDMA_READ, BUFFER_SIZE, IBV_WC_SUCCESS);
	cr_assert(holds(a.buffer, BUFFER_SIZE, 1));
	cr_assert_gt(counter("retries"), 0);
}

SIM_TEST(half_a_message_holds_its_srq_entry, .fabric = "interleave=600s")
{
	struct side other;

	settings.srq = true;
	open_pair(IBV_QPT_RC);
	other = add_pair();
	post_receive(&b, piece(&b, 0, 4096), 0);
	post_receive(&b, piece(&b, 4096, 4096), 1);
	fill(a.buffer, 3000, 1);
	post_to_b(IBV_WR_SEND, 0, 3000, 0);
	for (double end = seconds() + 20; !counter("wire_packets");)
		cr_assert(seconds() < end);
	post_on(&other, IBV_WR_SEND, 0, 1024);
	assert_equal(expect(&b, IBV_WC_SUCCESS).wr_id, 1);
	cr_assert(holds(b.buffer, 1024, 1) && !holds(b.buffer, 3000, 1));
	cr_assert(!qp_move(b.qp, IBV_QPS_ERR));
	assert_equal(expect(&b, IBV_WC_REM_ABORT_ERR).wr_id, 0);
}

SIM_TEST_ON(mlx5, qps_take_the_links_of_a_bond_in_turn, .port_a = BOND)
{
	struct side second, third;

	settings.gid_index = 3;
	open_pair(IBV_QPT_RC);
	second = add_pair();
	third = add_pair();
	post_to_b(IBV_WR_RDMA_WRITE, 0, 100, 0);
	post_on(&second, IBV_WR_RDMA_WRITE, 0, 20);
	post_on(&third, IBV_WR_RDMA_WRITE, 0, 3);
	wait_idle();
	assert_equal(counter("host/a/link1/sent_bytes"), 103 + 2 * (82 + 16));
	assert_equal(counter("host/a/link2/sent_bytes"), 20 + 82 + 16);
	assert_equal(counter("host/b/link2/received_bytes"), 20 + 82 + 16);
}

SIM_TEST_ON(mlx5, a_gid_leads_to_its_bond, .port_a = BOND)
{
	char name[IF_NAMESIZE], links[8] = "";
	struct ibv_port_attr port;
	struct ibv_gid_entry entry;
	FILE *file;

	side_open(&b, 1);
	cr_assert(!ibv_query_port(b.context, 1, &port));
	cr_assert(port.active_width == 2 && port.active_speed == 32, "one link's 100 Gb/s");
	cr_assert(!ibv_query_gid_ex(b.context, 1, 3, &entry, 0));
	cr_assert(if_indextoname(entry.ndev_ifindex, name));
	cr_assert_str_eq(name, "bond1");
	file = fopen("/sys/class/net/bond1/bonding/ad_num_ports", "re");
	cr_assert(file && fgets(links, sizeof(links), file));
	cr_assert_str_eq(links, "2\n");
	fclose(file);
}
