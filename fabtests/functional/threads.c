/* SPDX-License-Identifier: BSD-2-Clause */
/* Many threads at once. These cases find most when built with --enable-sanitizers=thread. */
#include <pthread.h>

#include "atomic_call.h"
#include "harness.h"

#define THREADS 4
#define ROUNDS 60
#define SLICE (70 * KIB)

struct worker {
	pthread_t thread;
	uint64_t index;
	struct endpoint *endpoint;
	struct region *region; /* a word for all threads, and then a slice for each; may be NULL */
};

static size_t random_length(const struct worker *worker, int round)
{
	static const size_t lengths[] = {0, 8, 8, 100, 100, 2000, 30000, SLICE};

	return lengths[random_from(worker->index * ROUNDS + round) % COUNT_OF(lengths)];
}

/* Any thread may read any other's entries. */
static void exchange_messages(const struct worker *worker, int round)
{
	struct message message = {
		.length = random_length(worker, round), .tag = worker->index, .seed = round};
	struct transfer *doomed =
		post_receive(worker->endpoint, ANY_RANK, MESSAGE(.tag = THREADS, .may_fail = true));
	struct transfer *send;

	if (round % 2)
		message.call = inject_if_possible(worker->endpoint, message.length);
	send = post_send(worker->endpoint, partner(), &message);
	receive_message(worker->endpoint, partner(), &message);
	finish_send(send);
	cancel_receive(doomed);
}

static void access_memory(const struct worker *worker, int round)
{
	struct endpoint *endpoint = worker->endpoint;
	const struct message message = {.length = random_length(worker, round),
					.seed = round,
					.flags = FI_DELIVERY_COMPLETE};
	struct target slice =
		target_in(worker->region, partner(), sizeof(uint64_t) + worker->index * SLICE,
			  message.length, 1);
	uint64_t one = 1, fetched;
	struct atomic sum = {
		.kind = FETCH,
		.datatype = FI_UINT64,
		.op = FI_SUM,
		.count = 1,
		.operands = &one,
		.results = &fetched,
		.target = target_in(worker->region, partner(), 0, sizeof(uint64_t), 1),
	};
	struct fid_mr *passing;

	/* The domain's table of keys changes while other threads look keys up in it. */
	CHECK_OK(fi_mr_reg(endpoint->domain, &one, sizeof(one), FI_REMOTE_READ, 0, worker->index, 0,
			   &passing, NULL));
	finish_write(post_write(endpoint, &slice, &message));
	finish_read(post_read(endpoint, &slice, MESSAGE(.length = message.length, .seed = round)));
	POST(try_atomic(endpoint, &sum));
	finish_atomic(&sum);
	CHECK_OK(fi_close(&passing->fid));
}

static void *work(void *argument)
{
	const struct worker *worker = argument;

	progress_only(worker->endpoint);
	for (int round = 0; round < ROUNDS; round++) {
		step("thread %ju, round %d", (uintmax_t)worker->index, round);
		exchange_messages(worker, round);
		if (worker->region && round % 2)
			access_memory(worker, round);
	}
	/*
	 * The partner's thread may still need this endpoint's progress, but not after its answer.
	 */
	send_message(worker->endpoint, partner(),
		     MESSAGE(.tag = worker->index, .flags = FI_DELIVERY_COMPLETE));
	receive_message(worker->endpoint, partner(), MESSAGE(.tag = worker->index));
	return NULL;
}

/* With a setup, each thread gets an endpoint of its own instead of the shared one. */
static void run_workers(struct endpoint *shared, const struct setup *setup, struct region *region)
{
	struct worker workers[THREADS];

	for (int i = 0; i < THREADS; i++)
		workers[i] = (struct worker){.index = i,
					     .endpoint = setup ? endpoint_start(setup) : shared,
					     .region = region};
	for (int i = 0; i < THREADS; i++)
		CHECK_OK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (int i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(workers[i].thread, NULL));
	barrier();
}

CASE(threads, messages_on_one_endpoint, .seconds = 40, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.thread_safe = true));

	CHECK_EQUAL(endpoint->info->domain_attr->threading, FI_THREAD_SAFE);
	run_workers(endpoint, NULL, NULL);
}

CASE(threads, everything_on_one_endpoint, .seconds = 40, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.thread_safe = true, .caps = FI_RMA | FI_ATOMIC,
				     .mr_mode = VIRTUAL_MODE, .counted = FI_READ));
	struct region *region =
		region_share(endpoint, sizeof(uint64_t) + THREADS * SLICE, REMOTE_ACCESS);

	word_set(region->bytes, 0);
	barrier();
	run_workers(endpoint, NULL, region);
	CHECK_EQUAL(word_at(region->bytes), THREADS * ROUNDS / 2);
	CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_READ)), THREADS * ROUNDS);
	region_destroy(region);
}

/* The threads share the domain's addresses, regions and adapters, and each fetches the rkeys. */
CASE(threads, an_endpoint_each, .seconds = 40, .environment = {EVERY_PROTOCOL})
{
	struct setup setup = {
		.thread_safe = true, .caps = FI_RMA | FI_ATOMIC, .mr_mode = OFFSET_MODE};
	struct endpoint *owner = endpoint_start(&setup);
	struct region *region =
		region_share(owner, sizeof(uint64_t) + THREADS * SLICE, REMOTE_ACCESS);

	word_set(region->bytes, 0);
	setup.domain_of = setup.av_of = owner;
	run_workers(NULL, &setup, region);
	CHECK_EQUAL(word_at(region->bytes), THREADS * ROUNDS / 2);
	region_destroy(region);
}

/* Under FI_THREAD_DOMAIN nothing is locked, so domains must share no state. */
CASE(threads, a_domain_each, .seconds = 40, .environment = {EVERY_PROTOCOL})
{
	run_workers(NULL, SETUP(), NULL);
}
