/* SPDX-License-Identifier: BSD-2-Clause */
/* The start-up self-test must pass a good driver, and only a good one. */
#include "../support.h"
#include "adapter.h"
#include "hca/mlx5.h"

#define BUFFERS 16
#define BUFFER_SIZE 4096

static uint64_t refills;
static const struct keel_queues_attr shape = {
	.buffer_count = BUFFERS, .buffer_size = BUFFER_SIZE, .refills = &refills};
static struct keel_queues queues;

static void stop(void)
{
	keel_queues_close(&queues);
	adapter_close();
}

TestSuite(selftest, .init = capture_reports, .fini = stop, .timeout = TIME_LIMIT);

static void expect_direct(const char *device)
{
	struct keel_port *port = adapter_open(device);

	cr_assert_eq(keel_queues_open(&queues, port, &shape), 0);
	cr_expect_eq(queues.driver, KEEL_DRIVER_MLX5);
	cr_expect_eq(port->adapter->direct, KEEL_DIRECT_WORKS);
	cr_expect_gt(queues.direct.srq_posted, 2 * BUFFERS, "the SRQ has not gone round");
	cr_expect_gt(keel_direct_consumed(&queues.direct), 2 * 128 / KEEL_MAX_REQUEST_SLOTS,
		     "the send ring has not gone round");
	cr_expect(queues.direct.cq_events == 1 && !queues.armed, "no event was taken");
	cr_expect_eq(refills, 0);
	cr_expect_not(keel_direct_has_wc(&queues.direct), "it has left a completion behind");
	cr_expect_str_empty(new_reports());
}

Test(selftest, passes_with_blueflame)
{
	expect_direct(WITH_BLUEFLAME);
	cr_expect_eq(queues.blueflame_size, 256);
}

Test(selftest, passes_without_blueflame)
{
	expect_direct(WITHOUT_BLUEFLAME);
	cr_expect_eq(queues.blueflame_size, 0);
}

static struct keel_port *create_untested(void)
{
	struct keel_port *port = adapter_open(WITH_BLUEFLAME);

	cr_assert_eq(keel_queues_create(&queues, port->adapter, &shape, KEEL_DRIVER_MLX5), 0);
	return port;
}

static void expect_fault(const struct keel_port *port, const char *expected)
{
	const char *fault = keel_queues_test(&queues, port);

	cr_expect_str_eq(fault ? fault : "none", expected);
}

static void point_entries_at(uint32_t first_buffer, uint32_t length)
{
	struct keel_srq_entry *entries = queues.direct.srq_entries;

	for (uint32_t i = 0; i < BUFFERS; i++)
		entries[i].buffer = keel_pointer_segment(
			keel_queues_buffer(&queues, (first_buffer + i) % BUFFERS), length,
			keel_queues_lkey(&queues, 0));
}

Test(selftest, notices_data_that_lands_in_another_buffer)
{
	struct keel_port *port = create_untested();

	point_entries_at(1, BUFFER_SIZE);
	expect_fault(port, "wrong data received");
}

Test(selftest, notices_a_fault_that_only_a_refill_shows)
{
	struct keel_port *port = create_untested();
	struct keel_srq_entry *last = &queues.direct.srq_entries[BUFFERS - 1];

	/* The last entry is the one that only a refill posts. */
	last->buffer = last[-1].buffer;
	expect_fault(port, "wrong data received");
}

Test(selftest, notices_an_error_completion)
{
	struct keel_port *port = create_untested();
	const char *fault;

	point_entries_at(0, 100);
	fault = keel_queues_test(&queues, port);
	cr_assert(fault);
	/* Either end's completion may come first. */
	cr_expect(!strcmp(fault, ibv_wc_status_str(IBV_WC_LOC_LEN_ERR)) ||
			  !strcmp(fault, ibv_wc_status_str(IBV_WC_REM_INV_REQ_ERR)),
		  "%s", fault);
}

Test(selftest, notices_a_queue_pair_with_another_register)
{
	struct keel_port *port = create_untested();

	queues.doorbell = (uintptr_t)&queues;
	expect_fault(port, "no loopback queue pair");
}

Test(selftest, a_failure_falls_back_to_verbs_with_one_warning)
{
	struct keel_port *port = adapter_open(WITH_BLUEFLAME);
	struct keel_queues_attr too_short = {
		.buffer_count = BUFFERS, .buffer_size = 128, .refills = &refills};

	for (int i = 0; i < 2; i++) {
		const char *reports;

		if (i)
			keel_queues_close(&queues);
		cr_assert_eq(keel_queues_open(&queues, port, &too_short), 0);
		cr_expect_eq(queues.driver, KEEL_DRIVER_VERBS);
		cr_expect_eq(port->adapter->direct, KEEL_DIRECT_UNUSABLE);
		reports = new_reports();
		if (i)
			cr_expect_str_empty(reports);
		else
			cr_expect(strstr(reports, "failed its self-test on mlx5_0"), "%s", reports);
	}
}
