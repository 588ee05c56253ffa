/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA by the adapter with keys that the application chooses, whose rkeys have to be fetched. */
#include <sys/mman.h>

#include "harness.h"

#define KEY 42
#define SIZE (256 * KIB)
#define INITIATOR 0
#define TARGET 1

struct window {
	struct endpoint *endpoint;
	unsigned char *bytes;
	struct fid_mr *mr;
	uint64_t address;
};

static unsigned char *map(void *place)
{
	void *bytes = mmap(place, SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);

	CHECK(bytes != MAP_FAILED);
	return bytes;
}

static struct endpoint *start(int mode)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = mode));

	CHECK_EQUAL(mr_mode_of(endpoint), mode & FI_MR_ALLOCATED);
	require_direct_access();
	greet_partner(endpoint);
	return endpoint;
}

static struct window open_window(struct endpoint *endpoint, uint64_t offset)
{
	struct window window = {endpoint, map(NULL), NULL, offset};

	CHECK_OK(fi_mr_reg(endpoint->domain, window.bytes, SIZE, REMOTE_ACCESS, offset, KEY, 0,
			   &window.mr, NULL));
	return window;
}

static struct target target_of(const struct window *window, size_t length)
{
	return (struct target){TARGET, 1, {{window->address + SIZE - length, length, KEY}}};
}

static void put_and_get(const struct window *window, size_t length, uint64_t seed)
{
	const struct message message = {.length = length, .seed = seed};
	struct target target = target_of(window, length);

	finish_write(post_write(window->endpoint, &target, &message));
	finish_read(post_read(window->endpoint, &target, &message));
}

static void check_window(const unsigned char *bytes, size_t length, uint64_t seed)
{
	if (rank == TARGET)
		pattern_check(bytes + SIZE - length, length,
			      message_seed(MESSAGE(.length = length, .seed = seed)), 0);
}

/* Without FI_MR_ALLOCATED, keel has to be able to watch the pages. */
static void fetch_rkeys(const struct window *window)
{
	bool fetched;

	barrier();
	/* An unmap in the target makes a new request necessary, so one access may not be enough. */
	for (int i = 0; rank == INITIATOR && i < 10; i++) {
		uint64_t by_packets = counter(window->endpoint, "rma_by_packets");

		put_and_get(window, SIZE, 0);
		if (counter(window->endpoint, "rma_by_packets") == by_packets + all_on_dc())
			break;
	}
	fetched = broadcast(INITIATOR, counter(window->endpoint, "rma_by_adapter"));
	if (!fetched &&
	    sum_over_ranks(output_count("cannot register") + output_count("not cached")))
		skip("needs registrations that succeed, and the cache");
	CHECK(fetched);
}

static void serve_a_target_that_stands_still(int mode)
{
	static const size_t lengths[] = {8, 92, 93, 5000, SIZE};
	struct window window = open_window(start(mode), 1000);
	uint64_t by_packets;

	fetch_rkeys(&window);
	by_packets = counter(window.endpoint, "rma_by_packets");
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		step("%zu bytes", lengths[i]);
		quiet_barrier();
		if (rank == INITIATOR)
			put_and_get(&window, lengths[i], i + 1);
		quiet_barrier();
		check_window(window.bytes, lengths[i], i + 1);
	}
	CHECK_EQUAL(counter(window.endpoint, "rma_by_packets"),
		    by_packets + (all_on_dc() && rank == INITIATOR ? COUNT_OF(lengths) : 0));
	CHECK_OK(fi_close(&window.mr->fid));
}

#define ON_THE_FABRIC .keel_only = true, .transport = FABRIC_ONLY

CASE(rkeys, with_allocated_memory, ON_THE_FABRIC, .environment = {STEADY_LANES})
{
	serve_a_target_that_stands_still(FI_MR_ALLOCATED | FI_MR_VIRT_ADDR);
}

CASE(rkeys, with_no_mode_bit, ON_THE_FABRIC, .environment = {STEADY_LANES})
{
	serve_a_target_that_stands_still(OFFSET_MODE);
}

CASE(rkeys, the_first_short_access_fetches_them, ON_THE_FABRIC, .environment = {STEADY_LANES})
{
	struct window window = open_window(start(FI_MR_ALLOCATED), 0);

	barrier();
	if (rank == INITIATOR)
		put_and_get(&window, 8, 1);
	barrier();
	if (sum_over_ranks(output_count("cannot register")))
		skip("needs registrations that succeed");
	/* On DC the first access that the adapter could carry is the read. */
	CHECK_EQUAL(counter(window.endpoint, "rma_by_packets"),
		    rank == INITIATOR ? 1 + all_on_dc() : 0);
	CHECK_EQUAL(counter(window.endpoint, "rma_by_adapter"), rank == INITIATOR && !all_on_dc());
	CHECK_OK(fi_close(&window.mr->fid));
}

/* Sandia OpenSHMEM's default build counts the writes to it, but not the reads. */
CASE(rkeys, reads_that_nobody_counts, ON_THE_FABRIC)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_RMA | FI_RMA_EVENT, .mr_mode = OFFSET_MODE,
				     .counted = FI_REMOTE_WRITE));
	struct window window = open_window(endpoint, 0);
	uint64_t writes, by_adapter;
	struct fid_cntr *of_region, *late;
	bool fetched;

	require_direct_access();
	CHECK_OK(fi_cntr_open(endpoint->domain, &(struct fi_cntr_attr){0}, &of_region, NULL));
	CHECK_OK(fi_mr_bind(window.mr, &of_region->fid, FI_REMOTE_WRITE));
	barrier();
	for (int i = 0; rank == INITIATOR && i < 10; i++)
		put_and_get(&window, SIZE, i);
	fetched = broadcast(INITIATOR, counter(endpoint, "rma_by_adapter"));
	if (!fetched &&
	    sum_over_ranks(output_count("cannot register") + output_count("not cached")))
		skip("needs registrations that succeed, and the cache");
	writes = fi_cntr_read(cntr_for(endpoint, FI_REMOTE_WRITE));
	by_adapter = counter(endpoint, "rma_by_adapter");
	CHECK(fetched);
	CHECK_THAT(by_adapter, <=, 10);
	CHECK_EQUAL(writes, rank == TARGET ? 10 : 0);
	CHECK_EQUAL(fi_cntr_read(of_region), writes);
	check_window(window.bytes, SIZE, 9);

	step("a counter of reads would miss some now");
	CHECK_OK(fi_cntr_open(endpoint->domain, &(struct fi_cntr_attr){0}, &late, NULL));
	if (rank == TARGET)
		CHECK_EQUAL(fi_ep_bind(endpoint->ep, &late->fid, FI_REMOTE_READ), -FI_EOPBADSTATE);
	CHECK_OK(fi_close(&late->fid));
	CHECK_OK(fi_close(&window.mr->fid));
	CHECK_OK(fi_close(&of_region->fid));
}

/* Returns the recoveries that it took. With `told`, a message follows the new registration. */
static uint64_t reuse_the_key(struct endpoint *endpoint, bool told)
{
	enum {
		WRITES = 20
	};
	struct window old = open_window(endpoint, 0), new;
	uint64_t recoveries = counter(endpoint, "recoveries");
	struct transfer *writes[WRITES];

	fetch_rkeys(&old);
	quiet_barrier();
	CHECK_OK(fi_close(&old.mr->fid));
	new = open_window(endpoint, 0);
	quiet_barrier();
	if (told)
		greet_partner(endpoint);
	for (size_t i = 0; i < WRITES && rank == INITIATOR; i++) {
		struct target target = target_of(&new, i % 2 ? 8 : 1000);

		target.pieces[0].addr = i * 1000;
		writes[i] = post_write(endpoint, &target,
				       MESSAGE(.length = target.pieces[0].len, .seed = 1));
	}
	for (size_t i = 0; i < WRITES && rank == INITIATOR; i++)
		finish_write(writes[i]);
	barrier();
	for (size_t i = 0; i < WRITES && rank == TARGET; i++) {
		size_t length = i % 2 ? 8 : 1000;

		pattern_check(new.bytes + i * 1000, length,
			      message_seed(MESSAGE(.length = length, .seed = 1)), 0);
	}
	check_window(old.bytes, SIZE, 0);
	CHECK_OK(fi_close(&new.mr->fid));
	return counter(endpoint, "recoveries") - recoveries;
}

/* The initiator does not poll meanwhile, so it cannot hear of the new region unless it is told. */
CASE(rkeys, a_reused_key_never_reaches_the_old_memory, ON_THE_FABRIC,
     .environment = {MANUAL_PROGRESS, STEADY_LANES})
{
	struct endpoint *endpoint = start(FI_MR_ALLOCATED);
	uint64_t recoveries = reuse_the_key(endpoint, false);

	CHECK(rank == TARGET || recoveries == !all_on_dc());
	barrier();
	endpoint = start(FI_MR_ALLOCATED);
	CHECK_EQUAL(reuse_the_key(endpoint, true), 0);
}

CASE(rkeys, a_closed_key_is_refused, ON_THE_FABRIC)
{
	struct window window = open_window(start(FI_MR_ALLOCATED), 0);
	struct target target = target_of(&window, 8);

	fetch_rkeys(&window);
	CHECK_OK(fi_close(&window.mr->fid));
	barrier();
	if (rank == INITIATOR) {
		struct transfer *write =
			post_write(window.endpoint, &target,
				   MESSAGE(.length = 8, .seed = 1, .may_fail = true));

		await(&write->operation);
		CHECK_EQUAL(write->operation.entry.err, FI_EACCES);
		transfer_destroy(write);
	}
	greet_partner(window.endpoint);
	check_window(window.bytes, SIZE, 0);
}

/* The old pages stay mapped elsewhere, so that a write to them would show. */
CASE(rkeys, follow_pages_that_are_replaced, ON_THE_FABRIC)
{
	struct endpoint *endpoint = start(OFFSET_MODE);

	for (size_t length = 8; length <= SIZE; length *= 32) {
		struct window window = open_window(endpoint, 0);
		unsigned char *old = map(NULL);

		step("%zu bytes", length);
		fetch_rkeys(&window);
		CHECK(mremap(window.bytes, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, old) == old);
		map(window.bytes);
		quiet_barrier();
		if (rank == INITIATOR)
			put_and_get(&window, length, 1);
		barrier();
		check_window(window.bytes, length, 1);
		check_window(old, SIZE, 0);
		CHECK_OK(fi_close(&window.mr->fid));
	}
}

CASE(rkeys, are_withdrawn_for_a_counter, ON_THE_FABRIC)
{
	struct window window = open_window(start(FI_MR_ALLOCATED), 0);
	struct fid_cntr *cntr;

	fetch_rkeys(&window);
	CHECK_OK(fi_cntr_open(window.endpoint->domain, &(struct fi_cntr_attr){0}, &cntr, NULL));
	CHECK_OK(fi_mr_bind(window.mr, &cntr->fid, FI_REMOTE_WRITE));
	barrier();
	for (int i = 0; i < 3 && rank == INITIATOR; i++)
		put_and_get(&window, 8, i);
	barrier();
	CHECK_EQUAL(fi_cntr_read(cntr), rank == TARGET ? 3 : 0);
	CHECK_OK(fi_close(&window.mr->fid));
	CHECK_OK(fi_close(&cntr->fid));
}

/* The reads are refused with the old rkey and repeated, while the fenced write waits already. */
CASE(rkeys, a_fence_waits_for_repeated_reads, ON_THE_FABRIC, .environment = {MANUAL_PROGRESS})
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_RMA | FI_FENCE, .mr_mode = FI_MR_ALLOCATED));
	struct window window = open_window(endpoint, 0);
	struct target target = target_of(&window, 8);
	struct transfer *reads[60], *fenced;

	require_direct_access();
	fetch_rkeys(&window);
	quiet_barrier();
	CHECK_OK(fi_close(&window.mr->fid));
	window = open_window(endpoint, 0);
	pattern_fill(window.bytes + SIZE - 8, 8, message_seed(MESSAGE(.length = 8)), 0);
	quiet_barrier();
	if (rank == INITIATOR) {
		for (size_t i = 0; i < COUNT_OF(reads); i++)
			reads[i] = post_read(endpoint, &target, MESSAGE(.length = 8));
		fenced = post_send(endpoint, TARGET, MESSAGE(.length = 8, .flags = FI_FENCE));
		await(&fenced->operation);
		for (size_t i = 0; i < COUNT_OF(reads); i++)
			CHECK(reads[i]->operation.done);
		for (size_t i = 0; i < COUNT_OF(reads); i++)
			finish_read(reads[i]);
		finish_send(fenced);
	}
	barrier();
	CHECK_OK(fi_close(&window.mr->fid));
}
