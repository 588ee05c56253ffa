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
		assert_equal(expect(&a, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
		completion = expect(&b, IBV_WC_SUCCESS);
		cr_assert(completion.wr_id == i && completion.byte_len == size &&
			  completion.imm_data == size);
		cr_assert(holds(b.buffer, size, i));

		fill(a.buffer, size, i + 100);
		post_receive(&b, piece(&b, 0, 1), i);
		post_to_b(IBV_WR_RDMA_WRITE_WITH_IMM, 0, size, flags);
		assert_equal(expect(&a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
		cr_assert(holds(b.buffer, size, i + 100));
		assert_equal(expect(&b, IBV_WC_SUCCESS).opcode, IBV_WC_RECV_RDMA_WITH_IMM);

		fill(b.buffer, size, i + 200);
		post_to_b(IBV_WR_RDMA_READ, 0, size, 0);
		assert_equal(expect(&a, IBV_WC_SUCCESS).byte_len, size);
		cr_assert(holds(a.buffer, size, i + 200));
	}
}

static void send_every_size(void)
{
	open_pair(IBV_QPT_RC);
	move_every_size();
}

SIM_TEST(sizes)
{
	send_every_size();
}

SIM_TEST_ON(mlx4, small_cqes, .adapter = "cqe_size=32")
{
	send_every_size();
}

SIM_TEST_ON(mlx5, sizes_with_pauses, .fabric = "interleave=100us")
{
	settings.srq = true;
	send_every_size();
}

SIM_TEST_ON(mlx5, sizes_under_the_clock, .option = "--slowdown=1")
{
	send_every_size();
}

SIM_TEST(sizes_through_srq)
{
	settings.srq = true;
	settings.depth = 3;
	send_every_size();
}

SIM_TEST(sizes_over_roce, .port_a = "link_layer=roce")
{
	settings.gid_index = 1;
	send_every_size();
}

SIM_TEST_ON(mlx5, without_write_combining)
{
	cr_assert(!setenv("MLX5_SHUT_UP_BF", "1", 1));
	send_every_size();
	assert_equal(counter("blueflame_posts"), 0);
}

SIM_TEST_ON(mlx5, large_cqes)
{
	struct mlx5dv_cq cq;
	struct mlx5dv_obj object = {.cq.out = &cq};

	cr_assert(!setenv("MLX5_CQE_SIZE", "128", 1));
	send_every_size();
	object.cq.in = b.cq;
	cr_assert(!mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) && cq.cqe_size == 128);
}

SIM_TEST(scatter_and_gather)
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
	cr_assert(!ibv_post_recv(b.qp, &receive, &bad));
	post(&a, (struct ibv_send_wr){.sg_list = from, .num_sge = 3, .opcode = IBV_WR_SEND});
	assert_equal(expect(&b, IBV_WC_SUCCESS).byte_len, 200000);
	cr_assert(holds(b.buffer + 500000, 70000, 1) && holds(b.buffer, 1, 70001));
	cr_assert(holds(b.buffer + 1000, 129999, 70002) && !b.buffer[1] && !b.buffer[130999]);
	expect_nothing(&a);
}

/* More than 65,536 requests, so that every 16-bit counter wraps. */
SIM_TEST(counters_wrap)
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

			assert_equal(expect(&a, IBV_WC_SUCCESS).wr_id, 256 * i);
			memcpy(&value, b.buffer + expect(&b, IBV_WC_SUCCESS).wr_id, sizeof(value));
			assert_equal(value, base + i);
		}
	}
}

SIM_TEST(loopback_to_same_qp)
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
	cr_assert(holds(a.buffer + 100000, 100000, 5));
	b.buffer += BUFFER_SIZE;
	post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	expect(&a, IBV_WC_REM_ACCESS_ERR);
}

static void exchange_datagrams(void)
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
	cr_assert(completion.byte_len == GRH_SIZE + 1024 && holds(b.buffer + GRH_SIZE, 1024, 3));
	cr_assert(completion.src_qp == a.qp->qp_num && completion.imm_data == 77);
	assert_equal(!!(completion.wc_flags & IBV_WC_GRH), address.is_global);

	/* libibverbs finds the way back from the completion and the header alone. */
	cr_assert(
		!ibv_init_ah_from_wc(b.context, 1, &completion, (struct ibv_grh *)b.buffer, &back));
	address = address_of(&b, &a);
	assert_equal(back.dlid, address.dlid);
	cr_assert(!memcmp(back.grh.dgid.raw, address.grh.dgid.raw, sizeof(back.grh.dgid.raw)));
	assert_equal(back.grh.sgid_index, address.grh.sgid_index);
}

SIM_TEST(datagrams)
{
	exchange_datagrams();
}

SIM_TEST(datagrams_with_grh)
{
	settings.gid_index = 0;
	exchange_datagrams();
}

SIM_TEST(datagrams_over_roce, .port_a = "link_layer=roce")
{
	settings.gid_index = 0;
	exchange_datagrams();
}

SIM_TEST_ON(mlx5, datagrams_over_ipv4, .port_a = "link_layer=roce")
{
	settings.gid_index = 3;
	exchange_datagrams();
}

SIM_TEST(buffers_are_read_late)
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
	cr_assert(holds(b.buffer, 100, 2));
	cr_assert(holds(b.buffer + 100, 100, 101));
}

SIM_TEST(send_delay, .option = "--send-delay=500ms")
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
	cr_assert(seconds() - start >= 0.5 && holds(b.buffer, 100, 2));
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
	assert_equal(expect(&a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_READ);
	assert_equal(expect(&a, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
	return duration;
}

SIM_TEST(send_overtakes_read, .option = "--read-delay=1s")
{
	open_pair(IBV_QPT_RC);
	read_then_send(IBV_SEND_FENCE);
	cr_assert(holds(a.buffer, 1000, 1));
	/* Again, if this process was held up for the whole of the READ's delay. */
	while (read_then_send(0) >= 1)
		continue;
	cr_assert(holds(a.buffer, 1000, 2));
}

SIM_TEST(read_sees_earlier_write)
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
	cr_assert(holds(a.buffer + 1000000, 300000, 9));
}

/* Doorbells overwrite each other here; none of the requests may be missed. */
SIM_TEST(many_qps)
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
	assert_equal(counter("live_qps"), 2 * COUNT);
	fill(a.buffer, 8 * COUNT, 4);
	for (int i = 0; i < COUNT; i++) {
		a.qp = senders[i];
		post_to_b(IBV_WR_RDMA_WRITE, 8 * i, 8, i % 2 ? IBV_SEND_INLINE : 0);
	}
	for (int i = 0; i < COUNT; i++)
		expect(&a, IBV_WC_SUCCESS);
	cr_assert(holds(b.buffer, 8 * COUNT, 4));
}

SIM_TEST(counters)
{
	open_pair(IBV_QPT_RC);
	post_receive(&b, piece(&b, 0, 8), 0);
	post_to_b(IBV_WR_SEND, 0, 8, IBV_SEND_INLINE);
	wait_idle();
	post_to_b(IBV_WR_RDMA_WRITE, 0, 200, IBV_SEND_INLINE);
	wait_idle();
	post_to_b(IBV_WR_RDMA_READ, 0, 4096, 0);
	wait_idle();
	assert_equal(counter("doorbells"), 3);
	assert_equal(counter("blueflame_posts"), 3);
	assert_equal(counter("wqes"), 3);
	assert_equal(counter("wqe_fetches"), 0);
	assert_equal(counter("host/a/wire_packets"), 3);
	assert_equal(counter("host/b/wire_packets"), 4);
	assert_equal(counter("host/a/payload_dma_reads"), 0);
	assert_equal(counter("host/b/payload_dma_reads"), 1);
	assert_equal(counter("cqes"), 4);
	assert_equal(counter("registrations"), 2);
	cr_assert(counter("pinned_bytes") > 2 * BUFFER_SIZE);
	cr_assert(!ibv_close_device(a.context) && !ibv_close_device(b.context));
	cr_assert(!counter("live_qps") && !counter("live_mrs") && !counter("pinned_bytes"));
}

SIM_TEST(without_blueflame, .adapter = "blueflame=0")
{
	send_every_size();
	assert_equal(counter("blueflame_posts"), 0);
	assert_equal(counter("wqe_fetches"), counter("wqes"));
}
