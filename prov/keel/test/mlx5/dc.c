/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two initiators get the same requests for one target: one from keel's driver, and its twin from
 * libmlx5. Their WQEs must be equal, and so must what arrives.
 */
#include "hca/dc.h"

#include <infiniband/mlx5dv.h>

#include "../support.h"
#include "adapter.h"
#include "base/clock.h"
#include "hca/driver.h"
#include "hca/pinned.h"

#define BUFFER_SIZE 1024
#define MEMORY_SIZE (4 * BUFFER_SIZE)
#define KEY UINT64_C(0x0123456789abcdef)
#define QP_NUMBER_OFFSET offsetof(struct mlx5_wqe_ctrl_seg, qpn_ds)
#define QP_NUMBER_SIZE 3

enum kind {
	INLINE_SEND,
	BUFFER_SEND,
	READ,
	FENCED_READ,
};

static struct keel_queues queues;
static struct keel_qp ours, twin;
static struct ibv_cq *twin_cq;
static struct ibv_qp *target;
static struct ibv_ah *handle;
static struct ibv_mr *memory;
static uint64_t refills;
static size_t straddling, unsignalled;

TestSuite(dc, .timeout = TIME_LIMIT);

/* The twin has a CQ and a doorbell of its own, which only libmlx5 uses. */
static void create_twin(const struct keel_port *port)
{
	struct keel_queues own = {.adapter = port->adapter};

	own.cq = twin_cq = ibv_create_cq(port->adapter->context, 16, NULL, NULL, 0);
	cr_assert(twin_cq);
	cr_assert_eq(keel_dc_create_initiator(&own, &twin, port), 0);
}

static void open_both(const char *device)
{
	struct keel_queues_attr shape = {64, BUFFER_SIZE, &refills, false, 0, 0};
	struct keel_port *port = adapter_open(device);
	struct ibv_ah_attr path = keel_port_ah_attr(port, &port->port_address);

	cr_assert_eq(keel_queues_create(&queues, port->adapter, &shape, KEEL_DRIVER_MLX5), 0);
	cr_assert_eq(keel_dc_create_initiator(&queues, &ours, port), 0);
	cr_assert_eq(!queues.blueflame_size, !strcmp(device, WITHOUT_BLUEFLAME));
	create_twin(port);
	target = keel_dc_create_target(&queues, port, KEY);
	handle = ibv_create_ah(port->adapter->pd, &path);
	memory = ibv_reg_mr(port->adapter->pd, keel_pages_map(MEMORY_SIZE), MEMORY_SIZE,
			    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				    IBV_ACCESS_REMOTE_WRITE);
	cr_assert(target && handle && memory);
}

static void close_both(void)
{
	void *pages = memory->addr;

	ibv_destroy_qp(twin.verbs);
	ibv_destroy_cq(twin_cq);
	keel_qp_destroy(&queues, &ours);
	keel_dc_destroy_target(target);
	ibv_destroy_ah(handle);
	ibv_dereg_mr(memory);
	keel_pages_unmap(pages, MEMORY_SIZE);
	keel_queues_close(&queues);
	adapter_close();
}

static void post_ours(enum kind kind, const struct keel_rdma *request, uint32_t immediate,
		      bool signal)
{
	enum keel_signal when = signal ? KEEL_SIGNAL_ALWAYS : KEEL_SIGNAL_IF_DUE;
	_Alignas(16) uint8_t frame[KEEL_INLINE_FRAME];
	struct keel_dc_address address;

	cr_assert_eq(keel_dc_set_address(&address, handle, KEY, target->qp_num, immediate), 0);
	if (kind == INLINE_SEND) {
		memset(frame, 0xee, sizeof(frame));
		memcpy(frame + KEEL_INLINE_HEADROOM, request->local, request->length);
		keel_dc_send_inline(&queues, &ours, &address, frame, request->length, when);
	} else if (kind == BUFFER_SEND) {
		keel_dc_send_buffer(&queues, &ours, &address, request->local, request->length,
				    request->lkey, when);
	} else {
		keel_dc_read(&queues, &ours, &address, request, kind == FENCED_READ);
	}
}

static void post_twin(enum kind kind, const struct keel_rdma *request, uint32_t immediate,
		      bool signalled)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(twin.verbs);

	/* libmlx5 leaves the unused immediate data of a read as it finds it. */
	memset(keel_mlx5_block(&twin, be32toh(*twin.record)), 0, KEEL_MLX5_SEGMENT);
	ibv_wr_start(qp);
	qp->wr_flags =
		(signalled ? IBV_SEND_SIGNALED : 0) | (kind == FENCED_READ ? IBV_SEND_FENCE : 0);
	if (kind < READ)
		ibv_wr_send_imm(qp, htobe32(immediate));
	else
		ibv_wr_rdma_read(qp, request->rkey, request->remote);
	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), handle, target->qp_num, KEY);
	if (kind == INLINE_SEND)
		ibv_wr_set_inline_data(qp, (void *)request->local, request->length);
	else
		ibv_wr_set_sge(qp, request->lkey, (uintptr_t)request->local, request->length);
	cr_assert(!ibv_wr_complete(qp), "libmlx5 refused a request");
}

static uint8_t wqe_byte(const struct keel_qp *qp, uint16_t position, size_t offset)
{
	return ((const uint8_t *)keel_mlx5_block(
		qp, position + offset / KEEL_MLX5_BLOCK))[offset % KEEL_MLX5_BLOCK];
}

static void compare(enum kind kind, uint32_t length, uint16_t position)
{
	size_t size = wqe_byte(&twin, position, QP_NUMBER_OFFSET + QP_NUMBER_SIZE) *
		      (size_t)KEEL_MLX5_SEGMENT;
	__be32 number = htobe32(ours.verbs->qp_num << 8);

	/* libmlx5 leaves the rest of an inline segment as it finds it. */
	if (kind == INLINE_SEND)
		size = KEEL_MLX5_BLOCK + KEEL_INLINE_HEADROOM + length;
	for (size_t offset = 0; offset < size; offset++) {
		uint8_t actual = wqe_byte(&ours, position, offset);
		uint8_t expected = offset - QP_NUMBER_OFFSET < QP_NUMBER_SIZE
					   ? ((uint8_t *)&number)[offset - QP_NUMBER_OFFSET]
					   : wqe_byte(&twin, position, offset);

		cr_assert(actual == expected, "kind %d, length %u: byte %zu is %#x, not %#x", kind,
			  length, offset, actual, expected);
	}
	cr_assert(*ours.record == *twin.record, "the doorbell records differ");
}

static void take_completions(size_t count, const struct keel_rdma *request, uint32_t immediate)
{
	for (struct keel_wc wc; count; count--) {
		while (!keel_mlx5_peek(&queues, &wc))
			keel_sleep(20 * KEEL_MICROSECOND);
		if (wc.kind == KEEL_WC_RECEIVED_BY_DC)
			cr_assert(wc.immediate == immediate && wc.length == request->length &&
				  !memcmp(wc.data, request->local, wc.length));
		else
			cr_assert(wc.kind == KEEL_WC_SENT, "%s", ibv_wc_status_str(wc.status));
		if (wc.kind == KEEL_WC_SENT)
			keel_qp_complete(&queues, &ours, keel_mlx5_request_end(&ours, wc.position));
		keel_driver_consume(KEEL_DRIVER_MLX5, &queues, keel_wc_is_receive(&wc));
	}
}

static void post(enum kind kind, uint32_t length)
{
	uint8_t *local = (uint8_t *)memory->addr + random_below(BUFFER_SIZE);
	const struct keel_rdma request = {.length = length,
					  .local = local,
					  .remote = (uintptr_t)local + MEMORY_SIZE / 2,
					  .lkey = memory->lkey,
					  .rkey = memory->rkey};
	uint32_t immediate = random_below(UINT32_MAX);
	uint16_t position = ours.head;
	struct ibv_wc completion = {0};
	bool signalled;

	for (size_t i = 0; i < length; i++)
		local[i] = local[i + MEMORY_SIZE / 2] = random_below(256);
	post_ours(kind, &request, immediate, random_below(2));
	signalled = ours.signalled == ours.head;
	post_twin(kind, &request, immediate, signalled);
	compare(kind, length, position);
	take_completions(signalled + 2 * (kind < READ), &request, immediate);
	while (signalled && !ibv_poll_cq(twin_cq, 1, &completion))
		keel_sleep(20 * KEEL_MICROSECOND);
	cr_assert(!completion.status, "libmlx5: %s", ibv_wc_status_str(completion.status));
	unsignalled += !signalled;
	straddling += (position & ours.ring_mask) > ((ours.head - 1) & ours.ring_mask);
}

static void post_every_kind(const char *device)
{
	open_both(device);
	for (uint32_t length = 1; length <= KEEL_INLINE_LIMIT; length++) {
		post(INLINE_SEND, length);
		post(INLINE_SEND, KEEL_INLINE_LIMIT + 1 - length);
		post(BUFFER_SEND + length % 3, 1 + random_below(BUFFER_SIZE));
	}
	/* Every way for the longest to straddle the end of the ring. */
	for (unsigned int left = 1; left <= KEEL_MAX_REQUEST_SLOTS; left++) {
		while ((ours.head + left) & ours.ring_mask)
			post(INLINE_SEND, (ours.head + left) % 2 ? 100 : 8);
		post(INLINE_SEND, KEEL_INLINE_LIMIT);
	}
	close_both();
	cr_expect_geq(straddling, KEEL_MAX_REQUEST_SLOTS);
	cr_expect_gt(unsignalled, 50);
}

Test(dc, requests_equal_those_of_libmlx5)
{
	post_every_kind(WITH_BLUEFLAME);
}

Test(dc, requests_equal_those_of_libmlx5_without_blueflame)
{
	post_every_kind(WITHOUT_BLUEFLAME);
}
