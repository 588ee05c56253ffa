/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion counters count each operation of their kind once, and nothing that a provider adds. */
#include <sched.h>

#include "atomic_call.h"
#include "harness.h"

#define INITIATED (FI_SEND | FI_RECV | FI_READ | FI_WRITE)

/* Reads the counter alone, which must be enough to drive progress. */
static void await_count(const struct endpoint *endpoint, uint64_t kind, uint64_t count)
{
	while (fi_cntr_read(cntr_for(endpoint, kind)) < count)
		sched_yield();
}

static void check_counts(struct endpoint *endpoint, uint64_t sends, uint64_t receives,
			 uint64_t reads, uint64_t writes)
{
	barrier();
	spin_a_while();
	CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_SEND)), sends);
	CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_RECV)), receives);
	CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_READ)), reads);
	CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_WRITE)), writes);
	barrier();
}

CASE(cntr, messages, .environment = {EVERY_PROTOCOL})
{
	static const struct message messages[] = {
		{.length = 0},
		{.length = 8, .call = CALL_INJECT},
		{.length = 1000, .untagged = true},
		{.length = 40000},
		{.length = 300000},
		{.length = 9, .flags = FI_COMPLETION},
	};
	struct endpoint *endpoint = endpoint_start(SETUP(.counted = INITIATED, .selective = true));
	struct transfer *send, *receive;
	uint64_t count = 0;

	for (; count < COUNT_OF(messages); count++) {
		const struct message *message = &messages[count];
		struct message fitting = receive_for(message);

		step("%zu bytes", message->length);
		receive = post_receive(endpoint, partner(), &fitting);
		send = post_send(endpoint, partner(), message);
		await_count(endpoint, FI_SEND, count + 1);
		await_count(endpoint, FI_RECV, count + 1);
		finish_send(send);
		finish_receive(receive, partner(), message);
	}
	/* A rendezvous reads, but not in the application's name. */
	check_counts(endpoint, count, count, 0, 0);

	step("a truncated receive");
	receive = post_receive(endpoint, partner(), MESSAGE(.length = 4, .may_fail = true));
	send_message(endpoint, partner(), MESSAGE(.length = 8, .flags = FI_COMPLETION));
	finish_receive(receive, partner(), MESSAGE(.length = 8));
	check_counts(endpoint, count + 1, count, 0, 0);
	CHECK_EQUAL(fi_cntr_readerr(cntr_for(endpoint, FI_RECV)), 1);
	CHECK_EQUAL(fi_cntr_readerr(cntr_for(endpoint, FI_SEND)), 0);
}

/* As MPICH does it: no entries, and a count that says that the data is at the target. */
static void count_rma(int mode)
{
	static const struct message messages[] = {
		{.length = 8},
		{.length = 30000, .call = CALL_VECTOR, .pieces = 3},
		{.length = 2 * MIB}};
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = mode, .counted = INITIATED,
				     .selective = true, .send_flags = FI_DELIVERY_COMPLETE));
	struct region *region = region_share(endpoint, 2 * MIB, REMOTE_ACCESS);
	struct target target;
	uint64_t count = 0;

	for (; count < COUNT_OF(messages); count++) {
		struct transfer *transfer;

		step("mr_mode %#x, %zu bytes", mode, messages[count].length);
		target = target_in(region, partner(), 0, messages[count].length, 1);
		transfer = post_write(endpoint, &target, &messages[count]);
		await_count(endpoint, FI_WRITE, count + 1);
		finish_write(transfer);
		transfer = post_read(endpoint, &target, &messages[count]);
		await_count(endpoint, FI_READ, count + 1);
		finish_read(transfer);
	}
	target = target_in(region, partner(), 0, 8, 1);
	finish_write(post_write(endpoint, &target, MESSAGE(.length = 8, .call = CALL_INJECT)));
	await_count(endpoint, FI_WRITE, count + 1);
	check_counts(endpoint, 0, 0, count, count + 1);
	region_destroy(region);
}

CASE(cntr, rma)
{
	count_rma(OFFSET_MODE);
	count_rma(VIRTUAL_MODE);
}

CASE(cntr, atomics)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_ATOMIC | FI_RMA_EVENT,
				     .counted = INITIATED | REMOTE_ACCESS, .selective = true));
	struct region *region = region_share(endpoint, sizeof(uint64_t), REMOTE_ACCESS);
	struct atomic atomics[] = {
		{.kind = BASE, .op = FI_SUM},
		{.kind = BASE, .op = FI_SUM, .call = CALL_INJECT},
		{.kind = FETCH, .op = FI_SUM},
		{.kind = FETCH, .op = FI_ATOMIC_READ},
		{.kind = COMPARE, .op = FI_CSWAP},
	};
	uint64_t operand = 1, results[COUNT_OF(atomics)];

	for (size_t i = 0; i < COUNT_OF(atomics); i++) {
		atomics[i].datatype = FI_UINT64;
		atomics[i].count = 1;
		atomics[i].operands = atomics[i].compares = &operand;
		atomics[i].results = &results[i];
		atomics[i].target = target_in(region, partner(), 0, sizeof(uint64_t), 1);
		POST(try_atomic(endpoint, &atomics[i]));
	}
	/* Whatever fetches counts as a read, at both ends. */
	await_count(endpoint, FI_WRITE, 2);
	await_count(endpoint, FI_READ, 3);
	check_counts(endpoint, 0, 0, 3, 2);
	CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_REMOTE_WRITE)), 2);
	CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_REMOTE_READ)), 3);
	region_destroy(region);
}

CASE(cntr, set_add_and_wait, .ranks = 1)
{
	struct fid_cntr *cntr = cntr_for(
		endpoint_start(SETUP(.counted = FI_SEND, .wait = FI_WAIT_UNSPEC)), FI_SEND);
	const uint64_t large = 1ULL << 40;

	CHECK_OK(fi_cntr_set(cntr, large));
	CHECK_OK(fi_cntr_add(cntr, 2));
	CHECK_EQUAL(fi_cntr_read(cntr), large + 2);
	CHECK_OK(fi_cntr_wait(cntr, large + 2, 0));
	CHECK_OK(fi_cntr_wait(cntr, 1, -1));
	/* Intel MPI polls with a timeout of 0. */
	CHECK_RETURNS(fi_cntr_wait(cntr, large + 3, 0), -FI_ETIMEDOUT);
	CHECK_RETURNS(fi_cntr_wait(cntr, large + 3, 5), -FI_ETIMEDOUT);
	CHECK_EQUAL(fi_cntr_readerr(cntr), 0);
	CHECK_OK(fi_cntr_seterr(cntr, 5));
	CHECK_OK(fi_cntr_adderr(cntr, 1));
	CHECK_EQUAL(fi_cntr_readerr(cntr), 6);
	CHECK_EQUAL(fi_cntr_read(cntr), large + 2);
	CHECK_RETURNS(fi_close(&cntr->fid), -FI_EBUSY);
}

/* fi_cntr(3) does not promise this, but programs such as fi_multi_mr rely on it. */
CASE(cntr, wait_without_wait_object, .ranks = 1, .keel_only = true)
{
	struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_NONE};
	struct fid_cntr *cntr;

	CHECK_OK(fi_cntr_open(endpoint_start(SETUP())->domain, &attr, &cntr, NULL));
	CHECK_RETURNS(fi_cntr_wait(cntr, 1, 10), -FI_ETIMEDOUT);
	CHECK_OK(fi_cntr_add(cntr, 1));
	CHECK_OK(fi_cntr_wait(cntr, 1, -1));
	CHECK_OK(fi_close(&cntr->fid));
}

CASE(cntr, flags_and_kinds, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.counted = FI_SEND));
	/* FI_CNTR_EVENTS_BYTES, which older headers lack. */
	struct fi_cntr_attr bytes = {.events = FI_CNTR_EVENTS_COMP + 1};
	struct fid_cntr *cntr = cntr_for(endpoint, FI_SEND);
	uint64_t flags = UINT64_MAX;

	CHECK_RETURNS(fi_control(&cntr->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
	CHECK_OK(fi_control(&cntr->fid, FI_GETOPSFLAG, &flags));
	CHECK_EQUAL(flags, 0);
	CHECK_OK(fi_control(&cntr->fid, FI_SETOPSFLAG, &flags));
	CHECK_RETURNS(fi_cntr_open(endpoint->domain, &bytes, &cntr, NULL), -FI_ENOSYS);
}

CASE(cntr, one_for_a_region, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_RMA | FI_RMA_EVENT, .counted = FI_SEND | FI_RECV));
	struct fid_cntr *first = cntr_for(endpoint, FI_SEND), *second = cntr_for(endpoint, FI_RECV);
	struct region *region = region_share(endpoint, 8, REMOTE_ACCESS);
	struct target target = target_in(region, rank, 0, 8, 1);

	CHECK_OK(fi_mr_bind(region->mr, &first->fid, FI_REMOTE_WRITE));
	CHECK_RETURNS(fi_mr_bind(region->mr, &second->fid, FI_REMOTE_WRITE), -FI_ENOSYS);
	finish_write(post_write(endpoint, &target, MESSAGE(.length = 8)));
	CHECK_EQUAL(fi_cntr_read(first), 1);
	CHECK_EQUAL(fi_cntr_read(second), 0);
	region_destroy(region);
}
