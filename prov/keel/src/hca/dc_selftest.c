/* SPDX-License-Identifier: BSD-2-Clause */
/* Proves DC on the adapter at hand. It runs while the job does, so it has queues of its own. */
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/dc.h"
#include "hca/driver.h"
#include "hca/pinned.h"

#define TIMEOUT (10 * KEEL_SECOND)
#define HALF 2048
#define BUFFERS 16
#define SMALLEST_QUEUES 7
#define KEY UINT64_C(0x6b65656c74657374)
#define IMMEDIATE 0x12345678

/* Nothing congests a loopback, and the job waits: the adapter tries a packet for 0.13 s. */
#define ACK_TIMEOUT 12
#define RETRY_COUNT 7

/* A test that the fabric has spoilt so often counts against the adapter. */
#define ATTEMPTS 4

struct trial {
	struct keel_queues queues;
	struct ibv_qp *target;
	struct keel_qp initiator;
	struct keel_dc_address address;
	struct ibv_mr *mr;
	uint8_t *source; /* the second half is the target of reads */
	uint64_t refills;
	bool disturbed;
};

/* Waits for all requests to complete, and unless `length` is 0 for one send to arrive. */
static const char *await(struct trial *trial, uint32_t length)
{
	struct keel_queues *queues = &trial->queues;
	uint64_t deadline = keel_now() + TIMEOUT;
	struct keel_wc wc = {0};

	while (length || trial->initiator.tail != trial->initiator.head) {
		bool is_overdue = keel_now() > deadline;

		if (!keel_mlx5_peek(queues, &wc)) {
			if (is_overdue)
				return "no completion";
			sched_yield();
			continue;
		}
		if (wc.kind == KEEL_WC_SENT) {
			keel_qp_complete(queues, &trial->initiator,
					 keel_mlx5_request_end(&trial->initiator, wc.position));
		} else if (wc.kind != KEEL_WC_RECEIVED_BY_DC) {
			trial->disturbed = wc.status == IBV_WC_WR_FLUSH_ERR ||
					   wc.status == IBV_WC_RETRY_EXC_ERR;
			return ibv_wc_status_str(wc.status);
		} else if (wc.immediate != IMMEDIATE || wc.length != length ||
			   memcmp(wc.data, trial->source + KEEL_INLINE_HEADROOM, length) != 0) {
			return "wrong data received";
		} else {
			length = 0;
		}
		keel_driver_consume(KEEL_DRIVER_MLX5, queues, keel_wc_is_receive(&wc));
	}
	return NULL;
}

static const char *exercise(struct trial *trial)
{
	/* Inside the CQE, the most that BlueFlame takes, and the longest. */
	static const uint32_t inline_lengths[] = {24, 188, KEEL_INLINE_LIMIT};
	struct keel_queues *queues = &trial->queues;
	uint8_t *source = trial->source;
	const char *fault;

	for (size_t i = 0; i < HALF; i++)
		source[i] = i % 251 + 1;
	for (size_t i = 0; i < count_of(inline_lengths); i++) {
		keel_dc_send_inline(queues, &trial->initiator, &trial->address, source,
				    inline_lengths[i], KEEL_SIGNAL_ALWAYS);
		fault = await(trial, inline_lengths[i]);
		if (fault)
			return fault;
	}
	keel_dc_send_buffer(queues, &trial->initiator, &trial->address,
			    source + KEEL_INLINE_HEADROOM, HALF / 2, trial->mr->lkey,
			    KEEL_SIGNAL_ALWAYS);
	for (size_t offset = 0; offset < HALF; offset += HALF / 2)
		keel_dc_read(queues, &trial->initiator, &trial->address,
			     &(struct keel_rdma){IBV_WR_RDMA_READ, HALF / 2, source + HALF + offset,
						 (uintptr_t)source + offset, trial->mr->lkey,
						 trial->mr->rkey},
			     offset);
	fault = await(trial, HALF / 2);
	if (!fault && memcmp(source, source + HALF, HALF) != 0)
		return "wrong data read";
	return fault;
}

/* Returns a negative errno if the trial cannot be set up, and otherwise 0. */
static int run(struct trial *trial, const struct keel_port *port, const char **fault)
{
	struct ibv_ah_attr path = keel_port_ah_attr(port, &port->port_address);
	struct ibv_ah *handle;
	int result;

	trial->target = keel_dc_create_target(&trial->queues, port, KEY);
	trial->source = trial->target ? keel_pages_map(2 * HALF) : NULL;
	if (!trial->source)
		return -errno;
	trial->mr = keel_pages_register(port->adapter, trial->source, 2 * HALF,
					IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	handle = trial->mr ? ibv_create_ah(port->adapter->pd, &path) : NULL;
	if (!handle)
		return -errno;
	result =
		keel_dc_set_address(&trial->address, handle, KEY, trial->target->qp_num, IMMEDIATE);
	ibv_destroy_ah(handle);
	if (!result)
		result = keel_dc_create_initiator(&trial->queues, &trial->initiator, port);
	if (!result)
		*fault = exercise(trial);
	return result;
}

static void tear_down(struct trial *trial)
{
	keel_qp_destroy(&trial->queues, &trial->initiator);
	if (trial->target)
		keel_dc_destroy_target(trial->target);
	if (trial->mr)
		ibv_dereg_mr(trial->mr);
	keel_pages_unmap(trial->source, 2 * HALF);
	keel_queues_close(&trial->queues);
}

/* Returns 0 or a negative errno. With -EOPNOTSUPP, `fault` is set if DC has misbehaved. */
static int attempt(struct trial *trial, const struct keel_port *port, const char **fault)
{
	const struct keel_queues_attr shape = {.buffer_count = BUFFERS,
					       .buffer_size = HALF,
					       .refills = &trial->refills,
					       .size_shift = SMALLEST_QUEUES};
	int result;

	*trial = (struct trial){0};
	*fault = NULL;
	result = keel_queues_create(&trial->queues, port->adapter, &shape, KEEL_DRIVER_MLX5);
	if (result)
		return result;
	result = run(trial, port, fault);
	tear_down(trial);
	if ((!result && !*fault) || keel_refusal_may_pass(-result) || result == -EIO)
		return result;
	if (result)
		KEEL_INFO("%s has no DC: %s\n", port->adapter->name, strerror(-result));
	return keel_port_is_down(port) ? -ENETDOWN : -EOPNOTSUPP;
}

int keel_dc_prove(const struct keel_port *port)
{
	struct keel_adapter *adapter = port->adapter;
	struct keel_params params = *port->params;
	struct keel_port impatient = *port;
	struct trial *trial;
	const char *fault;
	int result, attempts = 0;

	if (adapter->dc != KEEL_DIRECT_UNTESTED)
		return adapter->dc == KEEL_DIRECT_WORKS ? 0 : -EOPNOTSUPP;
	trial = malloc(sizeof(*trial));
	if (!trial)
		return -ENOMEM;
	params.ack_timeout = ACK_TIMEOUT;
	params.retry_count = RETRY_COUNT;
	impatient.params = &params;
	do
		result = attempt(trial, &impatient, &fault);
	while (result == -EOPNOTSUPP && trial->disturbed && ++attempts < ATTEMPTS);
	free(trial);
	if (result == -EOPNOTSUPP && fault)
		keel_report(
			"DC failed its self-test on %s (%s); each peer gets a queue pair instead",
			adapter->name, fault);
	if (!result || result == -EOPNOTSUPP)
		adapter->dc = result ? KEEL_DIRECT_UNUSABLE : KEEL_DIRECT_WORKS;
	return result;
}
