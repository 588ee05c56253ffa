/* SPDX-License-Identifier: BSD-2-Clause */
/* More ranks than cores, in an application that never yields the processor itself. */
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include "harness.h"

#define LAPS 50

/*
 * A rank that polls until the scheduler stops it gets through about 100,000 empty polls in each
 * turn. This is a count and not a time, so a slow test bed cannot fail it.
 */
#define MOST_POLLS_PER_TURN 20000

#define RIVAL_SECONDS 0.25
#define STEP_SECONDS 2e-6

static void keep_to_one_core(void)
{
	cpu_set_t cores;
	int core = broadcast(0, sched_getcpu());

	CPU_ZERO(&cores);
	CPU_SET(core, &cores);
	CHECK_OK(sched_setaffinity(0, sizeof(cores), &cores));
}

static uint64_t turns_so_far(void)
{
	struct rusage usage;

	CHECK_OK(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* Returns the number of polls. */
static uint64_t poll_until_done(struct transfer *transfer)
{
	uint64_t polls = 0;

	for (; !transfer->operation.done; polls++)
		progress();
	return polls;
}

static uint64_t pass_token(struct endpoint *endpoint, int lap)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	const struct message token = {.length = 8, .seed = lap};
	struct transfer *receive = post_receive(endpoint, previous, &token), *send;
	uint64_t polls = rank ? poll_until_done(receive) : 0;

	send = post_send(endpoint, next, &token);
	polls += poll_until_done(send) + poll_until_done(receive);
	finish_send(send);
	finish_receive(receive, previous, &token);
	return polls;
}

CASE(oversubscription, four_ranks_on_one_core, .ranks = 4)
{
	struct endpoint *endpoint;
	uint64_t polls = 0, turns;

	keep_to_one_core();
	endpoint = endpoint_start(SETUP());
	pass_token(endpoint, 0);
	turns = turns_so_far();
	for (int lap = 1; lap <= LAPS; lap++)
		polls += pass_token(endpoint, lap);
	turns = turns_so_far() - turns;
	printf("%ju polls in %ju turns\n", (uintmax_t)polls, (uintmax_t)turns);
	/* The token cannot come round unless the others have had the core. */
	CHECK_THAT(turns, >=, LAPS - 1);
	if (on_keel())
		CHECK_THAT(polls / turns, <, MOST_POLLS_PER_TURN);
}

static double processor_seconds(void)
{
	struct timespec time;

	CHECK_OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time));
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void compute(double seconds)
{
	double end = seconds_now() + seconds;

	while (seconds_now() < end)
		;
}

static void *be_rival(void *finished)
{
	while (processor_seconds() < RIVAL_SECONDS)
		compute(RIVAL_SECONDS / 1000);
	atomic_store((atomic_bool *)finished, true);
	return NULL;
}

/* Other load takes from both threads alike, so it does not change their shares. */
CASE(oversubscription, computing_between_polls, .ranks = 1)
{
	atomic_bool finished = false;
	pthread_t rival;
	double own;

	keep_to_one_core();
	endpoint_start(SETUP());
	own = -processor_seconds();
	CHECK_OK(pthread_create(&rival, NULL, be_rival, &finished));
	while (!finished) {
		compute(STEP_SECONDS);
		progress();
	}
	own += processor_seconds();
	CHECK_OK(pthread_join(rival, NULL));
	printf("%.3f s beside the other thread's %.3f s\n", own, RIVAL_SECONDS);
	if (on_keel())
		CHECK(own > RIVAL_SECONDS / 2);
}
