/* SPDX-License-Identifier: BSD-2-Clause */
/* Every kind of operation among four hosts, while keel-sim injects faults at random. */
#include <malloc.h>

#include "fabric.h"
#include "trace.h"
#include "workload.h"

#define DEFAULT_FAULTS 200

/* Outages outlast the adapter's retries, and overlap each other and the recoveries. */
#define SCHEDULE "schedule 15ms 15ms port path data acks ud qp"

/* On an idle machine a recovery is so short that the faults above can miss them all. */
#define DENSE_SCHEDULE "schedule 3ms 3ms qp"

/* Pools keep what their busiest moment needed. */
#define HEAP_ALLOWANCE (2 * MIB)

/* With two adapters, the registrations of a long soak would fill that allowance too. */
#define SMALL_CACHE "FI_KEEL_CACHE_ENTRIES=256"

/* To each peer: one for each adapter. */
#define MOST_BULK_LANES 2

/* Of a rank with three peers: a queue pair for each, and on two ports a target and initiators. */
#define MOST_DC_QPS (3 + 2 * (1 + 4))

static uint64_t wanted_faults(void)
{
	const char *text = getenv("KEEL_TEST_FAULTS");
	uint64_t count = text ? strtoull(text, NULL, 10) : DEFAULT_FAULTS;

	CHECK_THAT(count, >=, DEFAULT_FAULTS);
	return count;
}

static uint64_t shared_counter(const char *name)
{
	return broadcast(0, rank ? 0 : fabric_counter("%s", name));
}

static uint64_t total(struct endpoint *endpoint, const char *name)
{
	return sum_over_ranks(counter(endpoint, name));
}

/* Attempts at a lane for packets that came to nothing. Each attempt raises the epoch by one. */
static atomic_uint broken_off;

static void note_epoch(const struct cm_step *step)
{
	static unsigned int epochs[MAX_RANKS];

	CHECK_THAT(step->peer, <, MAX_RANKS);
	if (step->bulk_lane || strcmp(step->next_state, "CONNECTED") != 0 ||
	    step->epoch == epochs[step->peer])
		return;
	broken_off += epochs[step->peer] ? step->epoch - epochs[step->peer] - 1 : 0;
	epochs[step->peer] = step->epoch;
}

/* Recoveries that a further fault broke off, counted at both ends like the finished ones. */
static uint64_t interrupted_recoveries(void)
{
	return sum_over_ranks(broken_off);
}

static size_t heap_in_use(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

static void check_coverage(struct endpoint *endpoint, int mr_mode)
{
	static const char *const always[] = {
		"inline_packets",      "eager_sends", "segmented_sends",
		"unexpected_messages", "atomics",     "replayed_packets",
	};

	for (size_t i = 0; i < COUNT_OF(always); i++) {
		step("%s", always[i]);
		CHECK(total(endpoint, always[i]));
	}
	CHECK(total(endpoint, adapters_reach_buffers() ? "rendezvous_reads" : "rendezvous_copies"));
	if (options.way)
		CHECK(sum_over_ranks(bytes_by_way(endpoint, options.way)));
	CHECK(total(endpoint, mr_mode == VIRTUAL_MODE && adapters_reach_buffers()
				      ? "rma_by_adapter"
				      : "rma_by_packets"));
}

static void report_dc(struct endpoint *endpoint)
{
	static const char *const names[] = {"dc_packets", "late_packets", "moves_to_rc",
					    "moves_to_dc"};

	CHECK(total(endpoint, "dc_packets"));
	/* A port that is down while it opens its target leaves its peers to RC until the next
	 * fault. */
	if (all_on_dc())
		CHECK_THAT(total(endpoint, "dc_packets"), >, total(endpoint, "mlx5_packets") / 2);
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		uint64_t count = total(endpoint, names[i]);

		if (!rank)
			printf("%ju %s, ", (uintmax_t)count, names[i]);
	}
}

static void run_chaos(int mr_mode, const char *more_kinds)
{
	struct workload *workload = workload_start(mr_mode);
	struct endpoint *endpoint = workload_endpoint(workload);
	uint64_t queue_pairs = shared_counter("live_qps");
	uint64_t faults, recoveries, interrupted, replayed, striped, moved, operations;
	bool stripes = getenv("FI_KEEL_STRIPE_SIZE");
	bool has_dc = strstr(more_kinds, "late"), moves = getenv("FI_KEEL_RC_THRESHOLD");
	size_t heap = heap_in_use();

	/* Only a buffer that is used again is striped. */
	if (stripes)
		gpu_keep_freed(MIB / 4);
	if (strstr(more_kinds, "adapter"))
		workload_expect_dying_adapters(workload);
	if (!rank)
		control(SCHEDULE " %s", more_kinds);
	/* A duplicate is a packet that an adapter saw again, its acknowledgement being lost. */
	while (shared_counter("scheduled_faults") < wanted_faults() ||
	       !shared_counter("duplicates") || (has_dc && !total(endpoint, "late_packets")) ||
	       (moves && !(total(endpoint, "moves_to_rc") && total(endpoint, "moves_to_dc"))) ||
	       (stripes &&
		!(total(endpoint, "striped_transfers") && total(endpoint, "moved_transfers"))))
		workload_round(workload);
	/*
	 * The case runs out of time unless some fault has struck a recovery. But a DC lane has no
	 * queue pair that a fault could strike during its handshake.
	 */
	if (!interrupted_recoveries() && !rank && !all_on_dc())
		control(DENSE_SCHEDULE);
	while (!(interrupted = interrupted_recoveries()) && !all_on_dc())
		workload_round(workload);
	faults = shared_counter("scheduled_faults");
	if (!rank)
		control("heal");
	workload_round(workload);

	check_coverage(endpoint, mr_mode);
	recoveries = total(endpoint, "recoveries");
	CHECK_THAT(recoveries, >=, faults / 10);

	step("looking for leaks");
	CHECK_THAT(shared_counter("live_qps"), <=,
		   queue_pairs + ranks * (ranks - 1) * MOST_BULK_LANES +
			   has_dc * ranks * MOST_DC_QPS);
	CHECK_THAT(heap_in_use(), <=, heap + HEAP_ALLOWANCE);

	replayed = total(endpoint, "replayed_packets");
	striped = total(endpoint, "striped_transfers");
	moved = total(endpoint, "moved_transfers");
	operations = sum_over_ranks(workload_operations(workload));
	if (has_dc)
		report_dc(endpoint);
	if (!rank)
		printf("%ju faults, %ju operations, %ju recoveries, %ju more interrupted, %ju "
		       "packets replayed, %ju transfers striped, %ju moved\n",
		       (uintmax_t)faults, (uintmax_t)operations, (uintmax_t)recoveries,
		       (uintmax_t)interrupted, (uintmax_t)replayed, (uintmax_t)striped,
		       (uintmax_t)moved);
	workload_finish(workload);
}

static void run_chaos_and_close(int mr_mode, const char *more_kinds)
{
	size_t descriptors;

	/* Libraries keep some descriptors from their first use on. */
	endpoint_close(endpoint_open(SETUP()));
	if (on_gpu())
		gpu_free(gpu_allocate(1));
	descriptors = entries_in("/proc/self/fd");
	observe_cm(note_epoch);
	run_chaos(mr_mode, more_kinds);
	endpoint_finish_all();
	CHECK_EQUAL(entries_in("/proc/self/fd"), descriptors);
	barrier();
	CHECK_EQUAL(shared_counter("pinned_bytes"), 0);
}

CASE(chaos, one_port, .ranks = 4, .seconds = 60, .environment = {QUICK_RETRIES})
{
	run_chaos_and_close(VIRTUAL_MODE, "");
}

/* Small queues are full most of the time, and RMA goes by packets. */
CASE(chaos, small_queues, .ranks = 4, .seconds = 60,
     .environment = {QUICK_RETRIES, "FI_KEEL_SRQ_SIZE=8", "FI_KEEL_SEND_WINDOW=8"})
{
	run_chaos_and_close(OFFSET_MODE, "");
}

CASE(chaos, two_adapters, .ranks = 4, .seconds = 60,
     .environment = {QUICK_RETRIES, "FI_KEEL_STRIPE_SIZE=4k", SMALL_CACHE})
{
	run_chaos_and_close(VIRTUAL_MODE, "");
}

/* Sooner or later each host loses one of its two adapters for good. */
CASE(chaos, two_adapters_dying, .ranks = 4, .seconds = 60, .environment = {QUICK_RETRIES})
{
	run_chaos_and_close(VIRTUAL_MODE, "adapter");
}

/* Any command of a recovery may be refused, and so may those of a port's repair. */
CASE(chaos, busy_firmware, .ranks = 4, .seconds = 60, .environment = {QUICK_RETRIES})
{
	/* One of libfabric's own providers crashes if a command fails while it is loaded. */
	endpoint_close(endpoint_open(SETUP()));
	CONTROL_TOGETHER("busy-firmware 10");
	run_chaos_and_close(VIRTUAL_MODE, "");
}

CASE(chaos, on_dc, .ranks = 4, .seconds = 60, .environment = {QUICK_RETRIES, "FI_KEEL_DC=always"})
{
	run_chaos_and_close(VIRTUAL_MODE, "late");
}

/* Each fault puts a peer back on DC, from where its traffic moves it to RC again. */
CASE(chaos, two_adapters_between_rc_and_dc, .ranks = 4, .seconds = 60,
     .environment = {QUICK_RETRIES, "FI_KEEL_RC_PEERS=0", "FI_KEEL_RC_THRESHOLD=16", SMALL_CACHE})
{
	run_chaos_and_close(VIRTUAL_MODE, "late");
}
