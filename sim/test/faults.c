/* SPDX-License-Identifier: BSD-2-Clause */
/* Each fault of keel-sim ctl has the effect that it promises. */
#include "test/rig.h"

#include <errno.h>
#include <sys/resource.h>

static void write_expecting(enum ibv_wc_status status)
{
	post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	expect(&a, status);
}

static struct ibv_port_attr port_of(const struct side *side)
{
	struct ibv_port_attr port;

	cr_assert(!ibv_query_port(side->context, 1, &port));
	return port;
}

SIM_TEST(port_down)
{
	open_pair(IBV_QPT_RC);
	control("port-down host/b:1");
	expect_event(&b, IBV_EVENT_PORT_ERR);
	cr_assert(port_of(&b).state == IBV_PORT_DOWN && !is_readable(a.context->async_fd));
	write_expecting(IBV_WC_RETRY_EXC_ERR);
	control("port-up host/b");
	expect_event(&b, IBV_EVENT_PORT_ACTIVE);
	reconnect();
	write_expecting(IBV_WC_SUCCESS);
}

SIM_TEST(short_outage_is_ridden_out)
{
	settings.timeout = 18;
	settings.retries = 7;
	open_pair(IBV_QPT_RC);
	control("path-down host/a host/b");
	post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	expect_nothing(&a);
	control("path-up host/b host/a");
	expect(&a, IBV_WC_SUCCESS);
	cr_assert(counter("retries") && !is_readable(a.context->async_fd));
}

SIM_TEST(lost_data)
{
	open_pair(IBV_QPT_RC);
	control("lose-data 100 host/b");
	write_expecting(IBV_WC_SUCCESS);
	post_to_b(IBV_WR_RDMA_READ, 0, 8, 0);
	expect(&a, IBV_WC_RETRY_EXC_ERR);
	reconnect();
	control("lose-data 100%% host/a host/b");
	fill(a.buffer, 8, 1);
	write_expecting(IBV_WC_RETRY_EXC_ERR);
	cr_assert(!holds(b.buffer, 8, 1));
}

/* "Retry exceeded" does not mean "not delivered", and the retries deliver nothing twice. */
SIM_TEST(lost_acks)
{
	struct ibv_send_wr second = {.opcode = IBV_WR_SEND};

	open_pair(IBV_QPT_RC);
	control("lose-acks 100");
	for (int i = 0; i < 4; i++)
		post_receive(&b, piece(&b, 0, 8), 0);
	post(&a, (struct ibv_send_wr){.next = &second, .opcode = IBV_WR_SEND});
	expect(&a, IBV_WC_RETRY_EXC_ERR);
	expect(&a, IBV_WC_WR_FLUSH_ERR);
	expect(&b, IBV_WC_SUCCESS);
	expect(&b, IBV_WC_SUCCESS);
	expect_nothing(&b);
	cr_assert(counter("duplicates") >= 3);
}

/* SENDs, WRITEs and READs of many sizes, each with a slot of its own, with receives posted late. */
static void run_mixed_traffic(unsigned int round)
{
	enum {
		SLOTS = 12,
		SLOT = 150000
	};
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_READ,
						     IBV_WR_RDMA_WRITE};
	size_t lengths[SLOTS];

	for (unsigned int i = 0; i < SLOTS; i++) {
		lengths[i] = 1 + (round * SLOTS + i) * 7919 % (i % 2 ? SLOT : 3000);
		fill((i % 3 == 1 ? b.buffer : a.buffer) + i * SLOT, lengths[i], round + i);
		post_to_b(opcodes[i % 3], i * SLOT, lengths[i],
			  (round + i) % 5 ? 0 : IBV_SEND_FENCE);
	}
	for (unsigned int i = 0; i < SLOTS; i += 3) {
		post_receive(&b, piece(&b, i * SLOT, SLOT), i);
		assert_equal(expect(&b, IBV_WC_SUCCESS).byte_len, lengths[i]);
	}
	for (unsigned int i = 0; i < SLOTS; i++) {
		assert_equal(expect(&a, IBV_WC_SUCCESS).wr_id, i * SLOT);
		cr_assert(holds((i % 3 == 1 ? a.buffer : b.buffer) + i * SLOT, lengths[i],
				round + i));
	}
}

SIM_TEST(random_loss_is_repaired)
{
	settings.timeout = 6;
	settings.retries = 7;
	open_pair(IBV_QPT_RC);
	control("lose-data 4");
	control("lose-acks 4");
	for (unsigned int round = 0; round < 200; round++)
		run_mixed_traffic(round);
	cr_assert(counter("retries") > 50 && counter("duplicates") > 10);
	expect_nothing(&a);
}

SIM_TEST(half_received_message)
{
	settings.srq = true;
	open_pair(IBV_QPT_RC);
	post_receive(&b, piece(&b, 0, BUFFER_SIZE), 7);
	/* The key covers only the first bursts of the message. */
	a.mr = ibv_reg_mr(a.pd, a.buffer, 200000, 0);
	cr_assert(a.mr);
	post_to_b(IBV_WR_SEND, 0, 400000, 0);
	expect(&a, IBV_WC_LOC_PROT_ERR);
	expect_nothing(&b);
	control("error-qp host/b %u", b.qp->qp_num);
	expect_event(&b, IBV_EVENT_QP_FATAL);
	expect_event(&b, IBV_EVENT_QP_LAST_WQE_REACHED);
	assert_equal(expect(&b, IBV_WC_REM_ABORT_ERR).wr_id, 7);
}

SIM_TEST(upset_datagrams)
{
	struct ibv_ah_attr address;
	struct ibv_ah *handle;
	uint32_t last = 0, seen = 0, inversions = 0;

	open_pair(IBV_QPT_UD);
	address = address_of(&a, &b);
	handle = ibv_create_ah(a.pd, &address);
	for (int i = 0; i < 40; i++)
		post_receive(&b, piece(&b, 0, 100), 0);
	control("drop-ud 100");
	post_datagram(handle, QKEY, 8, 1);
	expect_nothing(&b);
	control("heal");
	control("duplicate-ud 100");
	post_datagram(handle, QKEY, 8, 2);
	cr_assert(expect(&b, IBV_WC_SUCCESS).imm_data == 2 &&
		  expect(&b, IBV_WC_SUCCESS).imm_data == 2);
	control("duplicate-ud 0");
	control("reorder-ud 100");
	for (uint32_t i = 0; i < 31; i++)
		post_datagram(handle, QKEY, 8, i);
	for (uint32_t i = 0; i < 31; i++) {
		uint32_t value = expect(&b, IBV_WC_SUCCESS).imm_data;

		inversions += value < last;
		seen |= 1u << value;
		last = value;
	}
	cr_assert(seen == INT32_MAX && inversions);
	expect_nothing(&b);
}

SIM_TEST(dead_adapter)
{
	open_pair(IBV_QPT_RC);
	control("kill-adapter host/b silent");
	cr_assert(!is_readable(b.context->async_fd));
	cr_assert(!ibv_reg_mr(b.pd, b.buffer, 8, 0) && errno == EBUSY);
	write_expecting(IBV_WC_RETRY_EXC_ERR);
	control("kill-adapter host/b");
	expect_event(&b, IBV_EVENT_DEVICE_FATAL);
	assert_equal(qp_move(b.qp, IBV_QPS_ERR), EIO);
	cr_assert(!ibv_destroy_qp(b.qp) && !ibv_dereg_mr(b.mr));
}

SIM_TEST(new_lid)
{
	open_pair(IBV_QPT_RC);
	write_expecting(IBV_WC_SUCCESS);
	control("set-lid host/b 0x99");
	expect_event(&b, IBV_EVENT_LID_CHANGE);
	assert_equal(port_of(&b).lid, 0x99);
	write_expecting(IBV_WC_RETRY_EXC_ERR);
	reconnect();
	write_expecting(IBV_WC_SUCCESS);
}

SIM_TEST(moved_gid, .port_a = "link_layer=roce")
{
	settings.gid_index = 1;
	open_pair(IBV_QPT_RC);
	write_expecting(IBV_WC_SUCCESS);
	control("move-gid host/a 1 9");
	expect_event(&a, IBV_EVENT_GID_CHANGE);
	write_expecting(IBV_WC_RETRY_EXC_ERR);
	a.gid_index = 9;
	reconnect();
	write_expecting(IBV_WC_SUCCESS);
}

SIM_TEST(failing_registrations)
{
	int out_of_memory = 0, busy = 0;

	side_open(&a, 0);
	control("fail-registrations 50");
	for (int i = 0; i < 400; i++) {
		if (ibv_reg_mr(a.pd, a.buffer, 8, 0))
			continue;
		out_of_memory += errno == ENOMEM;
		busy += errno == EBUSY;
	}
	cr_assert(out_of_memory > 60 && busy > 60 && out_of_memory + busy < 260);
	assert_equal(counter("failed_registrations"), out_of_memory + busy);
}

SIM_TEST(busy_firmware)
{
	struct ibv_port_attr port;
	struct ibv_ah_attr route;
	int refused = 0;

	open_pair(IBV_QPT_RC);
	route = address_of(&b, &a);
	control("busy-firmware 100 host/b");
	cr_assert(!ibv_reg_mr(b.pd, b.buffer, 8, 0) && errno == EBUSY);
	assert_equal(qp_move(b.qp, IBV_QPS_ERR), EBUSY);
	cr_assert(ibv_create_ah(b.pd, &route));
	cr_assert(ibv_reg_mr(a.pd, a.buffer, 8, 0));
	write_expecting(IBV_WC_SUCCESS);
	cr_assert(!is_readable(b.context->async_fd));
	control("busy-firmware 50");
	for (int i = 0; i < 400; i++)
		refused += ibv_query_port(a.context, 1, &port) == EBUSY;
	cr_assert(refused > 140 && refused < 260);
	control("heal");
	cr_assert(!qp_move(b.qp, IBV_QPS_ERR));
}

/* How far the PSN that b's stopped QP reports has moved after a write of three packets. */
static uint32_t reported_psns(void)
{
	struct ibv_qp_init_attr shape;
	struct ibv_qp_attr attributes;

	settings.mtu = IBV_MTU_1024;
	settings.send_psn = settings.receive_psn = 100;
	open_pair(IBV_QPT_RC);
	post_to_b(IBV_WR_RDMA_WRITE, 0, 2049, 0);
	expect(&a, IBV_WC_SUCCESS);
	cr_assert(!qp_move(b.qp, IBV_QPS_ERR));
	cr_assert(!ibv_query_qp(b.qp, &attributes, IBV_QP_RQ_PSN, &shape));
	return attributes.rq_psn - settings.receive_psn;
}

SIM_TEST(live_psn)
{
	assert_equal(reported_psns(), 3);
}

SIM_TEST(stale_psn, .adapter = "reports_psn=0")
{
	assert_equal(reported_psns(), 0);
}

SIM_TEST(slow_commands)
{
	uint64_t before;
	double start;

	side_open(&a, 0);
	control("slow-commands 200ms host/a");
	before = counter("commands");
	start = seconds();
	port_of(&a);
	cr_assert(seconds() - start >= 0.2);
	assert_equal(counter("commands"), before + 1);
}

SIM_TEST_ON(mlx5, slow_neighbours, .port_a = "link_layer=roce")
{
	struct ibv_ah_attr address;
	double start;

	settings.gid_index = 3;
	side_open(&a, 0);
	side_open(&b, 1);
	control("slow-neighbours 200ms");
	address = address_of(&a, &b);
	cr_assert(ibv_create_ah(a.pd, &address) && !counter("silent_neighbours"));
	address.grh.dgid.raw[15] += 100;
	start = seconds();
	cr_assert(!ibv_create_ah(a.pd, &address) && seconds() - start >= 0.2);
	assert_equal(counter("silent_neighbours"), 1);
}

SIM_TEST(routing_header_is_needed, .port_a = "routing_header=1")
{
	struct ibv_ah_attr address;

	settings.gid_index = 0;
	open_pair(IBV_QPT_RC);
	cr_assert(port_of(&a).flags & IBV_QPF_GRH_REQUIRED);
	write_expecting(IBV_WC_SUCCESS);
	address = address_of(&a, &b);
	address.is_global = 0;
	a.qp = qp_create(&a, IBV_QPT_RC);
	qp_to_init(a.qp);
	cr_assert(ibv_modify_qp(a.qp,
				&(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR,
						      .ah_attr = address,
						      .path_mtu = IBV_MTU_1024},
				IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					IBV_QP_MIN_RNR_TIMER) == EINVAL);
}

SIM_TEST(locked_memory, .option = "--locked-memory=3MiB")
{
	struct rlimit limit;

	cr_assert(!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur == 3 << 20);
	side_open(&a, 0);
	cr_assert(!ibv_reg_mr(a.pd, a.buffer, 1 << 20, 0) && errno == ENOMEM);
	cr_assert(!ibv_create_cq(a.context, 20000, NULL, NULL, 0) && errno == ENOMEM);
	cr_assert(!ibv_dereg_mr(a.mr));
	cr_assert(ibv_create_cq(a.context, 20000, NULL, NULL, 0));
}

SIM_TEST(random_schedule)
{
	unsigned int failures = 0, successes = 0;
	double deadline = seconds() + 30;

	settings.timeout = 6;
	open_pair(IBV_QPT_RC);
	control("schedule 5ms 5ms");
	while (failures < 20 || successes < 20 || counter("scheduled_faults") < 100) {
		struct ibv_wc completion;

		post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
		while (!ibv_poll_cq(a.cq, 1, &completion))
			wait_idle();
		cr_assert(seconds() < deadline);
		successes += !completion.status;
		failures += !!completion.status;
		if (completion.status)
			reconnect();
	}
	control("heal");
	cr_assert(port_of(&a).state == IBV_PORT_ACTIVE && port_of(&b).state == IBV_PORT_ACTIVE);
	reconnect();
	for (unsigned int round = 0; round < 10; round++)
		run_mixed_traffic(round);
}
