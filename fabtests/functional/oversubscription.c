/* SPDX-License-Identifier: BSD-2-Clause */
/* More ranks than cores, in an application that never yields the processor itself. */
#include <sched.h>
#include <sys/resource.h>

#include "harness.h"

#define LAPS 50

/*
 * A rank that polls until the scheduler stops it gets through about 100,000 empty polls in each
 * turn. This is a count and not a time, so a slow test bed cannot fail it.
 */
#define MOST_POLLS_PER_TURN 20000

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
