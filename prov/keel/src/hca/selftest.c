/* SPDX-License-Identifier: BSD-2-Clause */
/* Proves a driver on the adapter at hand before it is trusted with a job's data. */
#include <poll.h>
#include <sched.h>

#include "base/clock.h"
#include "hca/driver.h"
#include "hca/pinned.h"

#define TIMEOUT (10 * KEEL_SECOND)
#define NO_LOOPBACK "no loopback queue pair"
#define ATTEMPTS 4
#define PAUSE (10 * KEEL_MILLISECOND)
#define QUERY_INTERVAL (500 * KEEL_MILLISECOND)
#define HALF 4096
#define LONGEST_STREAM 256

const char keel_test_postponed[] = "the firmware is busy";
const char keel_test_port_down[] = "the port is down";

struct trial {
	struct keel_queues *queues;
	struct keel_qp qp;
	struct ibv_mr *mr;
	uint8_t *source; /* the second half is the target of a read and of a write */
	uint64_t deadline, next_query;
	bool disturbed; /* by the fabric or a busy firmware, which says nothing about the driver */
	bool refused;	/* by the firmware */
};

static bool peek(struct keel_queues *queues, struct keel_wc *wc)
{
	return keel_driver_peek(queues->driver, queues, wc) || keel_driver_peek_send(queues, wc);
}

/* An adapter that has died completes nothing, and its event is not read during the test. */
static bool is_overdue(struct trial *trial)
{
	struct ibv_port_attr attributes;
	uint64_t now = keel_now();

	if (now >= trial->next_query) {
		trial->refused = ibv_query_port(trial->queues->adapter->context, 1, &attributes);
		trial->next_query = keel_now() + QUERY_INTERVAL;
	}
	return trial->refused || now > trial->deadline;
}

/* Waits for `count` equal sends to complete and arrive, or if it is 0 for one read or write. */
static const char *await(struct trial *trial, uint32_t count, uint32_t length)
{
	struct keel_queues *queues = trial->queues;
	const uint8_t *data = trial->source + KEEL_INLINE_HEADROOM;
	uint16_t slots = (uint16_t)(trial->qp.head - trial->qp.tail) / MAX(count, 1);
	struct keel_wc wc;

	while (count || trial->qp.tail != trial->qp.head) {
		if (!peek(queues, &wc)) {
			if (is_overdue(trial))
				return "no completion";
			sched_yield();
			continue;
		}
		if (wc.kind != KEEL_WC_SENT && wc.kind != KEEL_WC_RECEIVED) {
			trial->disturbed = wc.status == IBV_WC_WR_FLUSH_ERR ||
					   wc.status == IBV_WC_RETRY_EXC_ERR;
			return ibv_wc_status_str(wc.status);
		}
		if (wc.qp_number != trial->qp.verbs->qp_num)
			return "wrong queue pair number";
		if (wc.kind == KEEL_WC_SENT) {
			uint16_t end = keel_driver_send_end(queues, &trial->qp, &wc);

			if (end != (uint16_t)(trial->qp.tail + slots))
				return "wrong send position";
			keel_qp_complete(queues, &trial->qp, end);
		} else if (!count || wc.length != length || memcmp(wc.data, data, length) != 0) {
			return "wrong data received";
		} else {
			count--;
		}
		keel_driver_consume(queues->driver, queues, keel_wc_is_receive(&wc));
	}
	return NULL;
}

static const char *exercise(struct trial *trial)
{
	/* Inside the CQE, one block, several blocks; both halves of the BlueFlame register. */
	static const uint32_t inline_lengths[] = {24, 44, KEEL_INLINE_LIMIT};
	struct keel_queues *queues = trial->queues;
	const uint8_t *data = trial->source + KEEL_INLINE_HEADROOM;
	uint32_t buffer_length = MIN(queues->buffer_size, HALF / 2);
	struct keel_rdma write = {
		IBV_WR_RDMA_WRITE, HALF - 1,
		trial->source + 1, (uintptr_t)trial->source + HALF,
		trial->mr->lkey,   trial->mr->rkey,
	};
	struct keel_rdma read = {
		IBV_WR_RDMA_READ,     HALF,
		trial->source + HALF, (uintptr_t)trial->source,
		trial->mr->lkey,      trial->mr->rkey,
	};
	const char *fault;

	for (size_t i = 0; i < HALF; i++)
		trial->source[i] = i % 251 + 1;
	for (size_t i = 0; i < count_of(inline_lengths); i++) {
		keel_driver_send_inline(queues->driver, queues, &trial->qp, trial->source,
					inline_lengths[i], KEEL_SIGNAL_ALWAYS);
		fault = await(trial, 1, inline_lengths[i]);
		if (fault)
			return fault;
	}
	keel_driver_send_buffer(queues->driver, queues, &trial->qp, data, buffer_length,
				trial->mr->lkey, KEEL_SIGNAL_ALWAYS);
	fault = await(trial, 1, buffer_length);
	if (fault)
		return fault;
	keel_driver_post_rdma(queues, &trial->qp, &read);
	fault = await(trial, 0, 0);
	if (fault || memcmp(trial->source, trial->source + HALF, HALF) != 0)
		return fault ? fault : "wrong data read";

	keel_driver_post_rdma(queues, &trial->qp, &write);
	fault = await(trial, 0, 0);
	if (fault || memcmp(trial->source + 1, trial->source + HALF, HALF - 1) != 0)
		return fault ? fault : "wrong data written";
	return NULL;
}

static const char *await_events(struct trial *trial)
{
	struct keel_queues *queues = trial->queues;
	struct pollfd channel = {.fd = queues->channel->fd, .events = POLLIN};

	while (queues->armed || queues->verbs_armed) {
		if (poll(&channel, 1, PAUSE / KEEL_MILLISECOND) > 0)
			keel_queues_take_event(queues);
		else if (is_overdue(trial))
			return "no event from the armed CQ";
	}
	return NULL;
}

/* Goes once round the send ring and the SRQ, so that buffers which were posted again are used. */
static const char *stream(struct trial *trial)
{
	struct keel_queues *queues = trial->queues;
	uint32_t burst = queues->refill_batch;
	uint32_t count = MAX(MIN(queues->buffer_count, LONGEST_STREAM),
			     trial->qp.size / KEEL_MAX_REQUEST_SLOTS);
	const char *fault = NULL;

	keel_queues_arm(queues);
	for (uint32_t sent = 0; sent <= count && !fault; sent += burst) {
		trial->source[KEEL_INLINE_HEADROOM]++;
		for (uint32_t i = 0; i < burst; i++)
			keel_driver_send_inline(queues->driver, queues, &trial->qp, trial->source,
						KEEL_INLINE_LIMIT, KEEL_SIGNAL_ALWAYS);
		fault = await(trial, burst, KEEL_INLINE_LIMIT);
	}
	return fault ? fault : await_events(trial);
}

/* After a fault, the PSN of the stopped queue pair is what tells which writes have landed. */
static void check_psn(struct trial *trial)
{
	int32_t psn = keel_qp_stop(&trial->qp);

	if (!psn)
		psn = keel_qp_expected_psn(&trial->qp);
	trial->refused = keel_firmware_is_busy(-psn);
	trial->disturbed = psn < 0;
	trial->queues->adapter->reports_psn =
		(uint32_t)psn == (keel_qp_next_psn(&trial->qp) & KEEL_PSN_MASK);
}

static const char *attempt(struct trial *trial, const struct keel_port *port)
{
	struct keel_queues *queues = trial->queues;
	const char *fault = NO_LOOPBACK;
	struct keel_qp_remote self;
	struct keel_wc wc;
	int error = keel_qp_create(queues, &trial->qp, port, NULL, false);

	trial->disturbed = trial->refused = keel_firmware_is_busy(-error);
	if (error)
		return fault;
	self = (struct keel_qp_remote){port->port_address,
				       trial->qp.verbs->qp_num,
				       trial->qp.first_psn,
				       port->mtu,
				       1,
				       false};
	error = keel_qp_connect(&trial->qp, port, &self);
	trial->disturbed = trial->refused = keel_firmware_is_busy(-error);
	/* Only now, as the commands above may have queued behind those of a whole node. */
	trial->deadline = keel_now() + TIMEOUT;
	trial->next_query = keel_now() + QUERY_INTERVAL;
	if (!error)
		fault = exercise(trial);
	if (!fault && queues->driver != KEEL_DRIVER_VERBS)
		fault = stream(trial);
	if (!fault)
		check_psn(trial);
	keel_qp_destroy(queues, &trial->qp);
	while (trial->disturbed && peek(queues, &wc))
		keel_driver_consume(queues->driver, queues, keel_wc_is_receive(&wc));
	return fault;
}

const char *keel_queues_test(struct keel_queues *queues, const struct keel_port *port)
{
	struct trial trial = {.queues = queues};
	uint64_t refills = *queues->refills;
	const char *fault = NO_LOOPBACK;

	if (!keel_port_may_reach(port, &port->port_address))
		return "a limited member of a partition cannot send to itself";
	trial.source = keel_pages_map(2 * HALF);
	if (trial.source)
		trial.mr = keel_pages_register(port->adapter, trial.source, 2 * HALF,
					       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
						       IBV_ACCESS_REMOTE_WRITE);
	trial.refused = !trial.mr && keel_firmware_is_busy(errno);
	for (int i = 0; trial.mr && (!i || (trial.disturbed && i < ATTEMPTS)); i++) {
		keel_sleep(i * PAUSE);
		fault = attempt(&trial, port);
		if (fault && !trial.refused && keel_port_is_down(port)) {
			fault = keel_test_port_down;
			break;
		}
	}
	if (trial.mr)
		ibv_dereg_mr(trial.mr);
	keel_pages_unmap(trial.source, 2 * HALF);
	*queues->refills = refills;
	return trial.refused ? keel_test_postponed : fault;
}
