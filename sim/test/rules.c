/* SPDX-License-Identifier: BSD-2-Clause */
/* Wrong states, keys, rights, sequence numbers and addresses get the errors that adapters give. */
#include "test/rig.h"

#include <endian.h>
#include <errno.h>

#include <sys/mman.h>

static void expect_failure(enum ibv_wc_status status, uint32_t vendor_code)
{
	assert_equal(expect(&a, status).vendor_err, vendor_code);
	assert_equal(qp_state(a.qp), IBV_QPS_ERR);
}

static void expect_unreachable(size_t length)
{
	post_to_b(IBV_WR_RDMA_WRITE, 0, length, 0);
	expect_failure(IBV_WC_RETRY_EXC_ERR, 0x81);
}

static void expect_reachable(size_t length)
{
	post_to_b(IBV_WR_RDMA_WRITE, 0, length, 0);
	expect(&a, IBV_WC_SUCCESS);
}

SIM_TEST(state_changes)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT, .port_num = 2};
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;

	side_open(&a, 0);
	qp_create(&a, IBV_QPT_RC);
	assert_equal(qp_move(a.qp, IBV_QPS_RTS), EINVAL);
	assert_equal(qp_move(a.qp, IBV_QPS_ERR), EINVAL);
	assert_equal(qp_move(a.qp, IBV_QPS_INIT), EINVAL);
	assert_equal(ibv_modify_qp(a.qp, &attributes, mask), EINVAL);
	attributes.port_num = 1;
	assert_equal(ibv_modify_qp(a.qp, &attributes, mask | IBV_QP_QKEY), EINVAL);
	assert_equal(qp_state(a.qp), IBV_QPS_RESET);
	qp_connect(&a, &a);
	assert_equal(qp_move(a.qp, IBV_QPS_ERR), 0);
	assert_equal(qp_move(a.qp, IBV_QPS_RTS), EINVAL);
	assert_equal(ibv_destroy_cq(a.cq), EBUSY);
	assert_equal(ibv_dealloc_pd(a.pd), EBUSY);
}

SIM_TEST(peer_not_ready)
{
	open_pair(IBV_QPT_RC);
	expect_reachable(8);
	cr_assert(!qp_move(b.qp, IBV_QPS_RESET));
	qp_to_init(b.qp);
	expect_unreachable(8);

	cr_assert(!qp_move(a.qp, IBV_QPS_RESET));
	qp_connect(&a, &b);
	qp_to_rtr(b.qp, address_of(&b, &a), a.qp->qp_num);
	expect_reachable(8);
	expect_event(&b, IBV_EVENT_COMM_EST);
}

SIM_TEST(flushing)
{
	open_pair(IBV_QPT_RC);
	post_receive(&a, piece(&a, 0, 8), 1);
	post(&a, (struct ibv_send_wr){.wr_id = 2, .opcode = IBV_WR_SEND});
	cr_assert(!qp_move(a.qp, IBV_QPS_ERR));
	assert_equal(expect(&a, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
	assert_equal(expect(&a, IBV_WC_WR_FLUSH_ERR).wr_id, 1);
	post(&a, (struct ibv_send_wr){.wr_id = 3, .opcode = IBV_WR_SEND});
	assert_equal(expect(&a, IBV_WC_WR_FLUSH_ERR).wr_id, 3);
	post_receive(&a, piece(&a, 0, 8), 4);
	assert_equal(expect(&a, IBV_WC_WR_FLUSH_ERR).wr_id, 4);
}

static struct ibv_mr *register_buffer(const struct side *side, struct ibv_pd *pd, int access)
{
	struct ibv_mr *region = ibv_reg_mr(pd, side->buffer, 4096, access);

	cr_assert(region);
	return region;
}

SIM_TEST(local_keys)
{
	struct ibv_mr stale;

	open_pair(IBV_QPT_RC);
	post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	post_to_b(IBV_WR_RDMA_WRITE, BUFFER_SIZE - 7, 8, 0);
	post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	expect(&a, IBV_WC_SUCCESS);
	expect_failure(IBV_WC_LOC_PROT_ERR, 0x52);
	expect_failure(IBV_WC_WR_FLUSH_ERR, 0xf9);

	reconnect();
	a.mr = register_buffer(&a, a.pd, 0);
	expect_reachable(8);
	post_to_b(IBV_WR_RDMA_READ, 0, 100, 0);
	expect_failure(IBV_WC_LOC_PROT_ERR, 0x52);

	reconnect();
	stale = *a.mr;
	cr_assert(!ibv_dereg_mr(a.mr));
	cr_assert(register_buffer(&a, a.pd, ALL_ACCESS)->lkey != stale.lkey);
	a.mr = &stale;
	post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	expect_failure(IBV_WC_LOC_PROT_ERR, 0x52);

	reconnect();
	a.mr = register_buffer(&a, ibv_alloc_pd(a.context), ALL_ACCESS);
	post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	expect_failure(IBV_WC_LOC_PROT_ERR, 0x52);
}

static void expect_refusal(enum ibv_wr_opcode opcode, size_t offset, size_t length)
{
	post_to_b(opcode, offset, length, 0);
	expect_failure(IBV_WC_REM_ACCESS_ERR, 0x88);
	expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);
	assert_equal(qp_state(b.qp), IBV_QPS_ERR);
	reconnect();
}

SIM_TEST(remote_keys)
{
	open_pair(IBV_QPT_RC);
	fill(a.buffer, 8192, 1);
	b.mr = register_buffer(&b, b.pd, ALL_ACCESS);
	expect_refusal(IBV_WR_RDMA_WRITE, 1, 4096);
	cr_assert(!b.buffer[1] && !b.buffer[2]);
	expect_refusal(IBV_WR_RDMA_READ, 4096, 1);
	b.mr = register_buffer(&b, b.pd, IBV_ACCESS_REMOTE_READ);
	expect_refusal(IBV_WR_RDMA_WRITE, 0, 8);
	b.mr = register_buffer(&b, b.pd, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	expect_refusal(IBV_WR_RDMA_READ, 0, 8);
	b.mr->rkey = 0;
	expect_reachable(0);
	settings.access = IBV_ACCESS_REMOTE_READ;
	expect_refusal(IBV_WR_RDMA_WRITE, 0, 8);
	b.mr->rkey = b.mr->lkey;
	expect_refusal(IBV_WR_RDMA_WRITE, 0, 8);
}

SIM_TEST(bad_receives)
{
	open_pair(IBV_QPT_RC);
	post_receive(&b, piece(&b, 0, 99), 0);
	post_to_b(IBV_WR_SEND, 0, 100, 0);
	expect_failure(IBV_WC_REM_INV_REQ_ERR, 0x8a);
	expect(&b, IBV_WC_LOC_LEN_ERR);

	reconnect();
	b.mr = register_buffer(&b, b.pd, 0);
	post_receive(&b, piece(&b, 0, 100), 0);
	post_to_b(IBV_WR_SEND, 0, 100, 0);
	expect_failure(IBV_WC_REM_OP_ERR, 0x89);
	expect(&b, IBV_WC_LOC_PROT_ERR);
}

SIM_TEST(registration)
{
	uint8_t *pages = mmap(NULL, 1 << 17, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	side_open(&a, 0);
	cr_assert(pages != MAP_FAILED && ibv_reg_mr(a.pd, pages, 1 << 17, IBV_ACCESS_REMOTE_READ));
	cr_assert(!ibv_reg_mr(a.pd, pages, 1 << 17, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	cr_assert(!munmap(pages + (1 << 16), 1 << 16));
	cr_assert(!ibv_reg_mr(a.pd, pages, 1 << 17, 0) && errno == EFAULT);
	cr_assert(!ibv_reg_mr(a.pd, a.buffer, 8, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
}

SIM_TEST(sequence_numbers)
{
	settings.send_psn = 101;
	settings.receive_psn = 100;
	open_pair(IBV_QPT_RC);
	fill(a.buffer, 8, 1);
	expect_unreachable(8);
	settings.send_psn = 50;
	reconnect();
	expect_unreachable(8);
	cr_assert(!holds(b.buffer, 8, 1));
}

/* What a fresh PSN is for: an old connection's packet lands in the QP that took its number. */
SIM_TEST(old_packet_meets_new_qp)
{
	uint32_t number;

	settings.timeout = 18;
	settings.retries = 7;
	open_pair(IBV_QPT_RC);
	number = b.qp->qp_num;
	post_to_b(IBV_WR_SEND, 0, 8, 0);
	cr_assert(!ibv_destroy_qp(b.qp));
	assert_equal(qp_create(&b, IBV_QPT_RC)->qp_num, number);
	qp_to_init(b.qp);
	post_receive(&b, piece(&b, 0, 8), 0);
	qp_to_rtr(b.qp, address_of(&b, &a), 0x999);
	expect(&b, IBV_WC_SUCCESS);
	/*
	 * The ACK went to the new connection's peer, so the sender tries on until it is cut short.
	 */
	expect_nothing(&a);
	cr_assert(!qp_move(a.qp, IBV_QPS_ERR));
	expect_failure(IBV_WC_WR_FLUSH_ERR, 0xf9);
}

SIM_TEST(retry_timer)
{
	double start;

	settings.timeout = 14;
	open_pair(IBV_QPT_RC);
	cr_assert(!qp_move(b.qp, IBV_QPS_ERR));
	start = start_timing();
	expect_unreachable(8);
	cr_assert(seconds() - start >= 4 * 4.096e-6 * (1 << 14));
	assert_equal(counter("retries"), 3);
}

SIM_TEST(rnr_timer)
{
	double start;

	settings.rnr_retries = 1;
	settings.rnr_timer = 0;
	open_pair(IBV_QPT_RC);
	start = start_timing();
	post_to_b(IBV_WR_SEND, 0, 8, 0);
	expect_failure(IBV_WC_RNR_RETRY_EXC_ERR, 0x87);
	cr_assert(seconds() - start >= 0.655);
	assert_equal(counter("rnr_naks"), 2);
}

SIM_TEST(read_depth)
{
	struct ibv_send_wr reads[6];
	struct ibv_sge sge;

	open_pair(IBV_QPT_RC);
	sge = piece(&a, 0, BUFFER_SIZE);
	for (int i = 0; i < 6; i++)
		reads[i] = (struct ibv_send_wr){.next = i < 5 ? &reads[i + 1] : NULL,
						.sg_list = &sge,
						.num_sge = 1,
						.opcode = IBV_WR_RDMA_READ,
						.send_flags = IBV_SEND_SIGNALED,
						.wr.rdma = {(uintptr_t)b.buffer, b.mr->rkey}};
	post(&a, reads[0]);
	for (int i = 0; i < 6; i++)
		expect(&a, IBV_WC_SUCCESS);
	settings.responder_reads = 1;
	reconnect();
	post(&a, reads[0]);
	expect_event(&b, IBV_EVENT_QP_REQ_ERR);
}

SIM_TEST(mtu_mismatch)
{
	open_pair(IBV_QPT_RC);
	cr_assert(!qp_move(b.qp, IBV_QPS_RESET));
	settings.mtu = IBV_MTU_4096;
	qp_connect(&b, &a);
	expect_reachable(1024);
	post_to_b(IBV_WR_RDMA_WRITE, 0, 1025, 0);
	expect_failure(IBV_WC_REM_INV_REQ_ERR, 0x8a);
}

SIM_TEST(limits, .fabric = "mtu=1k", .adapter = "max_cqe=255 max_mr=2 max_msg_sz=1MiB",
	 .port_a = "link_layer=0")
{
	struct ibv_port_attr port;

	settings.mtu = IBV_MTU_4096;
	open_pair(IBV_QPT_RC);
	cr_assert(!ibv_query_port(a.context, 1, &port));
	cr_assert(port.max_msg_sz == 1 << 20 && port.link_layer == IBV_LINK_LAYER_UNSPECIFIED);
	cr_assert(!ibv_create_cq(a.context, 256, NULL, NULL, 0) && errno == EINVAL);
	register_buffer(&a, a.pd, 0);
	cr_assert(!ibv_reg_mr(a.pd, a.buffer, 8, 0) && errno == ENOMEM);
	/* The switch between the ports is narrower than they are. */
	expect_reachable(1024);
	expect_unreachable(1025);
	settings.mtu = IBV_MTU_1024;
	reconnect();
	expect_reachable(1 << 20);
	post_to_b(IBV_WR_RDMA_WRITE, 0, (1 << 20) + 1, 0);
	expect(&a, IBV_WC_LOC_LEN_ERR);
}

SIM_TEST(partitions, .port_a = "pkeys=0x7fff,0x8001,0x8003", .port_b = "pkeys=0x7fff,0x8002,0x0003")
{
	uint16_t key;

	open_pair(IBV_QPT_RC);
	cr_assert(!ibv_query_pkey(a.context, 1, 0, &key) && be16toh(key) == 0x7fff);
	expect_unreachable(8);
	settings.pkey_index = 1;
	reconnect();
	expect_unreachable(8);
	settings.pkey_index = 2;
	reconnect();
	expect_reachable(8);
}

/* Both ports have LID 1, so each side's packets come back to its own adapter. */
SIM_TEST(separate_fabrics, .port_a = "lid=1", .port_b = "lid=1 fabric=other")
{
	side_open(&a, 0);
	side_open(&b, 1);
	assert_equal(address_of(&a, &b).dlid, address_of(&b, &a).dlid);
	qp_create(&a, IBV_QPT_RC);
	qp_create(&b, IBV_QPT_RC);
	qp_create(&b, IBV_QPT_RC);
	qp_connect(&a, &b);
	qp_connect(&b, &a);
	expect_unreachable(8);
}

SIM_TEST_ON(mlx5, roce_routing,
	    .port_a = "link_layer=roce\ngid 192.0.2.1/24 type=v1 index=4\ngid 192.0.2.1/24",
	    .port_b = "link_layer=roce\ngid 198.51.100.1/24 type=v1 index=4\ngid 198.51.100.1/24")
{
	struct ibv_gid_entry entries[8];
	struct ibv_ah_attr address;

	settings.gid_index = 5;
	open_pair(IBV_QPT_RC);
	assert_equal(ibv_query_gid_table(a.context, entries, 8, 0), 2);
	cr_assert(entries[0].gid_index == 4 && entries[0].gid_type == IBV_GID_TYPE_ROCE_V1);
	cr_assert(entries[1].gid_index == 5 && entries[1].gid_type == IBV_GID_TYPE_ROCE_V2);
	assert_equal(ibv_query_gid_ex(a.context, 1, 0, entries, 0), ENODATA);
	expect_reachable(8);
	settings.hop_limit = 1;
	reconnect();
	expect_unreachable(8);
	settings.hop_limit = 64;
	a.gid_index = b.gid_index = 4;
	reconnect();
	expect_unreachable(8);
	address = address_of(&a, &b);
	address.grh.dgid.raw[15]++;
	cr_assert(!ibv_create_ah(a.pd, &address) && errno == ETIMEDOUT);
}

SIM_TEST(bad_datagrams)
{
	struct ibv_ah_attr address;
	struct ibv_ah *handle;

	open_pair(IBV_QPT_UD);
	address = address_of(&a, &b);
	handle = ibv_create_ah(a.pd, &address);
	post_datagram(handle, QKEY, 8, 0);
	expect(&a, IBV_WC_SUCCESS);
	post_receive(&b, piece(&b, 0, GRH_SIZE + 7), 0);
	post_datagram(handle, QKEY + 1, 7, 0);
	expect(&a, IBV_WC_SUCCESS);
	expect_nothing(&b);
	assert_equal(counter("ud_drops"), 2);
	post_datagram(handle, QKEY, 4097, 0);
	expect(&a, IBV_WC_LOC_LEN_ERR);
	assert_equal(qp_state(a.qp), IBV_QPS_SQE);
	cr_assert(!qp_move(a.qp, IBV_QPS_RTS));
	post_datagram(handle, QKEY, 8, 0);
	expect(&b, IBV_WC_LOC_LEN_ERR);
}

SIM_TEST(cq_overrun, .violation = "CQ overrun")
{
	settings.cq_size = 3;
	open_pair(IBV_QPT_RC);
	for (int i = 0; i < 5; i++)
		post_to_b(IBV_WR_RDMA_WRITE, 0, 8, 0);
	wait_idle();
}
