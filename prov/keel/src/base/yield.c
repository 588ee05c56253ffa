/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/yield.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/compiler.h"

/* Polls in a run: few while yields let someone else run, many otherwise. */
#define SHORTEST_RUN 16
#define LONGEST_RUN 2048
#define YIELD_THAT_SWITCHED (5 * KEEL_MICROSECOND)

/* In nanoseconds. An MPI's waiting loop polls more often than this. */
#define SLOW_POLL 100

/* Ranks that wait give the processor back sooner than this, and no time slice is so short. */
#define COSTLY_YIELD (500 * KEEL_MICROSECOND)

/*
 * What a slow poller may lose to costly yields in each period. Periods begin at the same time in
 * every process: slow pollers that only wait for one another then all start to yield again at
 * once. One that started alone would find yields costly, and stop.
 */
#define PERIOD (250 * KEEL_MILLISECOND)
#define ALLOWANCE (PERIOD / 32)

/* Enough polls that a few in quick succession, between pieces of work, do not pass for waiting. */
#define FAIR_SAMPLE 256

/* After a costly yield, a thread gets one poll for each such time lost before it yields again. */
#define TIME_AWAY_PER_POLL (2 * KEEL_MICROSECOND)

/* A slow poller pauses for longer after each yield that has brought nothing. */
#define PAUSE_STEP (2 * KEEL_MICROSECOND)
#define LONGEST_PAUSE (100 * KEEL_MICROSECOND)

struct poller {
	int run;
	uint64_t polls, since;	/* the sample by which its pace is judged */
	uint64_t fewest_polls;	/* in a sample */
	uint64_t pause;		/* 0 unless it has yielded since something last happened */
	uint64_t slow_yield_at; /* before this time, it yields only if it polls quickly */
	uint64_t period_end, lost;
};

/* Not _Thread_local: in a loaded library, that aborts the process if memory is short. */
static pthread_key_t key;
static bool has_key;

static __attribute__((constructor)) void make_key(void)
{
	has_key = !pthread_key_create(&key, free);
}

static KEEL_COLD struct poller *new_poller(void)
{
	struct poller *poller = malloc(sizeof(*poller));

	if (!poller || pthread_setspecific(key, poller)) {
		free(poller);
		return NULL;
	}
	*poller = (struct poller){.run = LONGEST_RUN};
	return poller;
}

static bool may_yield(struct poller *poller)
{
	uint64_t now;
	bool slow;

	if (poller->polls < poller->fewest_polls)
		return false;
	now = keel_now();
	slow = now - poller->since > poller->polls * SLOW_POLL;
	poller->polls = 0;
	poller->since = now;
	return !slow || now >= poller->slow_yield_at;
}

bool keel_yield_is_due(bool idle, int *next_run)
{
	struct poller *poller = has_key ? pthread_getspecific(key) ?: new_poller() : NULL;

	if (!poller) {
		*next_run = LONGEST_RUN;
		return false;
	}
	poller->polls += poller->run;
	if (!idle) {
		/* A busy rank never yields, so its runs cannot wait for a yield to grow. */
		poller->run = MIN(poller->run + poller->run / 8, LONGEST_RUN);
		poller->fewest_polls = MIN(poller->fewest_polls, FAIR_SAMPLE);
		poller->pause = 0;
	}
	*next_run = poller->run;
	return idle && may_yield(poller);
}

/* True once the period's allowance is used up. */
static bool charge(struct poller *poller, uint64_t now, uint64_t away)
{
	if (now >= poller->period_end) {
		poller->period_end = now - now % PERIOD + PERIOD;
		poller->lost = 0;
	}
	poller->lost += away;
	return poller->lost > ALLOWANCE;
}

void keel_yield(void)
{
	struct poller *poller = pthread_getspecific(key);
	uint64_t now, away;

	sched_yield();
	now = keel_now();
	away = now - poller->since;
	poller->since = now;
	poller->run = away > YIELD_THAT_SWITCHED ? MAX(poller->run / 4, SHORTEST_RUN)
						 : MIN(poller->run * 2, LONGEST_RUN);
	if (away > COSTLY_YIELD && charge(poller, now, away)) {
		poller->slow_yield_at = poller->period_end;
		poller->fewest_polls = MAX(
			poller->pause ? MIN(away, PERIOD) / TIME_AWAY_PER_POLL : 0, FAIR_SAMPLE);
	} else {
		poller->slow_yield_at = now + poller->pause;
		/* A thread that has its processor to itself need hardly ask. */
		poller->fewest_polls = poller->run == LONGEST_RUN ? 4 * LONGEST_RUN : 0;
	}
	poller->pause = MIN(poller->pause + PAUSE_STEP, LONGEST_PAUSE);
}
