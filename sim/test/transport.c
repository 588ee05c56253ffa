/* SPDX-License-Identifier: BSD-2-Clause */
/* Correct programs get the right bytes, in the ways and at the times that an adapter may choose. */
#include "test/rig.h"

#include <infiniband/mlx5dv.h>
#include <stdlib.h>
#include <string.h>

static void move_every_size(void)
{
	static const size_t sizes[] = {0,   1,	  31,	32,   33,    64,    65,
				       200, 1023, 1024, 1025, 65536, 65537, BUFFER_SIZE};

	for (unsigned int i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
		size_t size = sizes[i];
		int flags = size <= 200 && i % 2 ? IBV_SEND_INLINE : 0;
		struct ibv_wc completion;

		fill(a.buffer, size, i);
		post_receive(&b, piece(&b, 0, BUFFER_SIZE), i);
		post_to_b(IBV_WR_SEND_WITH_IMM, 0, size, flags);
		CHECK_EQUAL(expect(&a, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
		completion = expect(&b, IBV_WC_SUCCESS);
		CHECK(completion.wr_id == i && completion.byte_len == size &&
		      completion.imm_data == size);
		CHECK(holds(b.buffer, size, i));

		fill(a.buffer, size, i + 100);
		post_receive(&b, piece(&b, 0, 1), i);
		post_to_b(IBV_WR_RDMA_WRITE_WITH_IMM, 0, size, flags);
		CHECK_EQUAL(expect(&a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
		CHECK(holds(b.buffer, size, i + 100));
		CHECK_EQUAL(expect(&b, IBV_WC_SUCCESS).opcode, IBV_WC_RECV_RDMA_WITH_IMM);

		fill(b.buffer, size, i + 200);
		post_to_b(IBV_WR_RDMA_READ, 0, size, 0);
		CHECK_EQUAL(expect(&a, IBV_WC_SUCCESS).byte_len, size);
		CHECK(holds(a.buffer, size, i + 200));
	}
}

static void sizes(void)
{
	open_pair(IBV_QPT_RC);
	move_every_size();
}

static void sizes_through_srq(void)
{
	settings.srq = true;
	settings.depth = 3;
	sizes();
}

static void sizes_over_roce(void)
{
	settings.gid_index = 1;
	sizes();
}

static void without_write_combining(void)
{
	CHECK(!setenv("MLX5_SHUT_UP_BF", "1", 1));
	sizes();
	CHECK_EQUAL(counter("blueflame_posts"), 0);
}

static void large_cqes(void)
{
	struct mlx5dv_cq cq;
	struct mlx5dv_obj object = {.cq.out = &cq};

	CHECK(!setenv("MLX5_CQE_SIZE", "128", 1));
	sizes();
	object.cq.in = b.cq;
	CHECK(!mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) && cq.cqe_size == 128);
}

static void scatter_and_gather(void)
{
	struct ibv_sge from[3], to[3];
	struct ibv_recv_wr receive = {.sg_list = to, .num_sge = 3}, *bad;

	open_pair(IBV_QPT_RC);
	fill(a.buffer, 200000, 1);
	from[0] = piece(&a, 0, 7);
	from[1] = piece(&a, 7, 99993);
	from[2] = piece(&a, 100000, 100000);
	to[0] = piece(&b, 500000, 70000);
	to[1] = piece(&b, 0, 1);
	to[2] = piece(&b, 1000, 200000);
	CHECK(!ibv_post_recv(b.qp, &receive, &bad));
	post(&a, (struct ibv_send_wr){.sg_list = from, .num_sge = 3, .opcode = IBV_WR_SEND});
	CHECK_EQUAL(expect(&b, IBV_WC_SUCCESS).byte_len, 200000);
	CHECK(holds(b.buffer + 500000, 70000, 1) && holds(b.buffer, 1, 70001));
	CHECK(holds(b.buffer + 1000, 129999, 70002) && !b.buffer[1] && !b.buffer[130999]);
	expect_nothing(&a);
}

/* More than 65,536 requests, so that every 16-bit counter wraps. */
static void counters_wrap(void)
{
	settings.srq = true;
	open_pair(IBV_QPT_RC);
	for (uint32_t base = 0; base < 70000; base += 50) {
		for (uint32_t i = 0; i < 50; i++) {
			uint32_t value = base + i;

			memcpy(a.buffer + 256 * i, &value, sizeof(value));
			post_receive(&b, piece(&b, 256 * i, 256), 256 * i);
			post_to_b(IBV_WR_SEND, 256 * i, 4 + value % 190,
				  i % 3 ? IBV_SEND_INLINE : 0);
		}
		for (uint32_t i = 0; i < 50; i++) {
			uint32_t value;

			CHECK_EQUAL(expect(&a, IBV_WC_SUCCESS).wr_id, 256 * i);
			memcpy(&value, b.buffer + expect(&b, IBV_WC_SUCCESS).wr_id, sizeof(value));
			CHECK_EQUAL(value, base + i);
		}
	}
}

static void loopback_to_same_qp(void)
{
	side_open(&a, 0);
	qp_create(&a, IBV_QPT_RC);
	qp_connect(&a, &a);
	b = a;
	fill(a.buffer, 100000, 5);
	post_receive(&a, piece(&a, 100000, 100000), 1);
	post_to_b(IBV_WR_SEND, 0, 100000, 0);
	expect(&a, IBV_WC_SUCCESS);
	expect(&a, IBV_WC_SUCCESS);
	CHECK(holds(a.buffer + 100000, 100000, 5));
	b.buffer += BUFFER_SIZE;
	post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	expect(&a, IBV_WC_REM_ACCESS_ERR);
}

static void datagrams(void)
{
	struct ibv_ah_attr address, back;
	struct ibv_wc completion;

	open_pair(IBV_QPT_UD);
	address = address_of(&a, &b);
	fill(a.buffer, 1024, 3);
	post_receive(&b, piece(&b, 0, GRH_SIZE + 1024), 0);
	post_datagram(ibv_create_ah(a.pd, &address), QKEY, 1024, 77);
	expect(&a, IBV_WC_SUCCESS);
	completion = expect(&b, IBV_WC_SUCCESS);
	CHECK(completion.byte_len == GRH_SIZE + 1024 && holds(b.buffer + GRH_SIZE, 1024, 3));
	CHECK(completion.src_qp == a.qp->qp_num && completion.imm_data == 77);
	CHECK_EQUAL(!!(completion.wc_flags & IBV_WC_GRH), address.is_global);

	/* libibverbs finds the way back from the completion and the header alone. */
	CHECK(!ibv_init_ah_from_wc(b.context, 1, &completion, (struct ibv_grh *)b.buffer, &back));
	address = address_of(&b, &a);
	CHECK_EQUAL(back.dlid, address.dlid);
	CHECK(!memcmp(back.grh.dgid.raw, address.grh.dgid.raw, sizeof(back.grh.dgid.raw)));
	CHECK_EQUAL(back.grh.sgid_index, address.grh.sgid_index);
}

static void datagrams_with_grh(void)
{
	settings.gid_index = 0;
	datagrams();
}

static void datagrams_over_ipv4(void)
{
	settings.gid_index = 3;
	datagrams();
}

static void buffers_are_read_late(void)
{
	open_pair(IBV_QPT_RC);
	fill(a.buffer, 200, 1);
	post_to_b(IBV_WR_SEND, 0, 100, 0);
	post_to_b(IBV_WR_SEND, 100, 100, IBV_SEND_INLINE);
	/* With no receive posted, neither can have gone yet. */
	wait_idle();
	fill(a.buffer, 200, 2);
	/* A retry that has read the old bytes must be over before it could find a receive. */
	wait_idle();
	post_receive(&b, piece(&b, 0, 100), 0);
	post_receive(&b, piece(&b, 100, 100), 0);
	expect(&b, IBV_WC_SUCCESS);
	expect(&b, IBV_WC_SUCCESS);
	CHECK(holds(b.buffer, 100, 2));
	CHECK(holds(b.buffer + 100, 100, 101));
}

static void send_delay(void)
{
	double start;
	bool in_time;

	open_pair(IBV_QPT_RC);
	/* A round in which this process was held up for the whole delay shows nothing. */
	do {
		fill(a.buffer, 100, 1);
		start = start_timing();
		post_to_b(IBV_WR_RDMA_WRITE, 0, 100, 0);
		fill(a.buffer, 100, 2);
		in_time = seconds() - start < 0.5;
		control(" Wait_Idle\r\n"); /* wait_idle(), as a script might spell it */
	} while (!in_time);
	CHECK(seconds() - start >= 0.5 && holds(b.buffer, 100, 2));
}

/* b reuses its buffer as soon as the SEND says "done"; returns how many seconds that took. */
static double read_then_send(int flags)
{
	double start = start_timing(), duration;
	struct ibv_sge sge = piece(&a, 0, 1000);
	struct ibv_send_wr done = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED | flags};

	fill(b.buffer, 1000, 1);
	post_receive(&b, piece(&b, 2000, 8), 0);
	post(&a, (struct ibv_send_wr){.next = &done,
				      .sg_list = &sge,
				      .num_sge = 1,
				      .opcode = IBV_WR_RDMA_READ,
				      .send_flags = IBV_SEND_SIGNALED,
				      .wr.rdma = {(uintptr_t)b.buffer, b.mr->rkey}});
	expect(&b, IBV_WC_SUCCESS);
	fill(b.buffer, 1000, 2);
	duration = seconds() - start;
	CHECK_EQUAL(expect(&a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_READ);
	CHECK_EQUAL(expect(&a, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
	return duration;
}

static void send_overtakes_read(void)
{
	open_pair(IBV_QPT_RC);
	read_then_send(IBV_SEND_FENCE);
	CHECK(holds(a.buffer, 1000, 1));
	/* Again, if this process was held up for the whole of the READ's delay. */
	while (read_then_send(0) >= 1)
		continue;
	CHECK(holds(a.buffer, 1000, 2));
}

static void read_sees_earlier_write(void)
{
	struct ibv_sge sge;

	open_pair(IBV_QPT_RC);
	sge = piece(&a, 1000000, 300000);
	fill(a.buffer, 300000, 9);
	post_to_b(IBV_WR_RDMA_WRITE, 0, 300000, 0);
	post(&a, (struct ibv_send_wr){.sg_list = &sge,
				      .num_sge = 1,
				      .opcode = IBV_WR_RDMA_READ,
				      .send_flags = IBV_SEND_SIGNALED,
				      .wr.rdma = {(uintptr_t)b.buffer, b.mr->rkey}});
	expect(&a, IBV_WC_SUCCESS);
	expect(&a, IBV_WC_SUCCESS);
	CHECK(holds(a.buffer + 1000000, 300000, 9));
}

/* Doorbells overwrite each other here; none of the requests may be missed. */
static void many_qps(void)
{
	enum {
		COUNT = 2000
	};
	static struct ibv_qp *senders[COUNT];

	settings.depth = 1;
	settings.cq_size = COUNT;
	side_open(&a, 0);
	side_open(&b, 1);
	for (int i = 0; i < COUNT; i++) {
		senders[i] = qp_create(&a, IBV_QPT_RC);
		qp_create(&b, IBV_QPT_RC);
		qp_connect(&a, &b);
		qp_connect(&b, &a);
	}
	CHECK_EQUAL(counter("live_qps"), 2 * COUNT);
	fill(a.buffer, 8 * COUNT, 4);
	for (int i = 0; i < COUNT; i++) {
		a.qp = senders[i];
		post_to_b(IBV_WR_RDMA_WRITE, 8 * i, 8, i % 2 ? IBV_SEND_INLINE : 0);
	}
	for (int i = 0; i < COUNT; i++)
		expect(&a, IBV_WC_SUCCESS);
	CHECK(holds(b.buffer, 8 * COUNT, 4));
}

static void counters(void)
{
	open_pair(IBV_QPT_RC);
	post_receive(&b, piece(&b, 0, 8), 0);
	post_to_b(IBV_WR_SEND, 0, 8, IBV_SEND_INLINE);
	wait_idle();
	post_to_b(IBV_WR_RDMA_WRITE, 0, 200, IBV_SEND_INLINE);
	wait_idle();
	post_to_b(IBV_WR_RDMA_READ, 0, 4096, 0);
	wait_idle();
	CHECK_EQUAL(counter("doorbells"), 3);
	CHECK_EQUAL(counter("blueflame_posts"), 3);
	CHECK_EQUAL(counter("wqes"), 3);
	CHECK_EQUAL(counter("wqe_fetches"), 0);
	CHECK_EQUAL(counter("host/a/wire_packets"), 3);
	CHECK_EQUAL(counter("host/b/wire_packets"), 4);
	CHECK_EQUAL(counter("host/a/payload_dma_reads"), 0);
	CHECK_EQUAL(counter("host/b/payload_dma_reads"), 1);
	CHECK_EQUAL(counter("cqes"), 4);
	CHECK_EQUAL(counter("registrations"), 2);
	CHECK(counter("pinned_bytes") > 2 * BUFFER_SIZE);
	CHECK(!ibv_close_device(a.context) && !ibv_close_device(b.context));
	CHECK(!counter("live_qps") && !counter("live_mrs") && !counter("pinned_bytes"));
}

static void without_blueflame(void)
{
	sizes();
	CHECK_EQUAL(counter("blueflame_posts"), 0);
	CHECK_EQUAL(counter("wqe_fetches"), counter("wqes"));
}

const struct test_case transport_cases[] = {
	{.name = "sizes", .run = sizes},
	{.name = "sizes-through-srq", .run = sizes_through_srq},
	{.name = "sizes-over-roce", .run = sizes_over_roce, .topology = "roce"},
	{.name = "small-cqes", .run = sizes, .models = "mlx4", .topology = "small-cqes"},
	{.name = "large-cqes", .run = large_cqes, .models = "mlx5"},
	{.name = "without-blueflame", .run = without_blueflame, .topology = "no-blueflame"},
	{.name = "without-write-combining", .run = without_write_combining, .models = "mlx5"},
	{.name = "scatter-and-gather", .run = scatter_and_gather},
	{.name = "counters-wrap", .run = counters_wrap},
	{.name = "loopback-to-same-qp", .run = loopback_to_same_qp},
	{.name = "datagrams", .run = datagrams},
	{.name = "datagrams-with-grh", .run = datagrams_with_grh},
	{.name = "datagrams-over-roce", .run = datagrams_with_grh, .topology = "roce"},
	{.name = "datagrams-over-ipv4",
	 .run = datagrams_over_ipv4,
	 .models = "mlx5",
	 .topology = "roce"},
	{.name = "buffers-are-read-late", .run = buffers_are_read_late},
	{.name = "send-delay", .run = send_delay, .options = "--send-delay 500ms"},
	{.name = "send-overtakes-read", .run = send_overtakes_read, .options = "--read-delay 1s"},
	{.name = "read-sees-earlier-write", .run = read_sees_earlier_write},
	{.name = "many-qps", .run = many_qps},
	{.name = "counters", .run = counters},
	{0},
};
