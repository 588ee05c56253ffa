/* SPDX-License-Identifier: BSD-2-Clause */
/* When a polling thread yields, on a clock and under a scheduler that the test plays itself. */
#include "base/yield.h"

#include "base/clock.h"
#include "support.h"

#define WAITING_POLL 20 /* nanoseconds */
#define TIME_SLICE (3 * KEEL_MILLISECOND)
#define RANK_THAT_WAITS (10 * KEEL_MICROSECOND)
#define NOBODY 200

static uint64_t now = 1000 * KEEL_SECOND, time_away;
static int polls_left;

struct outcome {
	uint64_t polls, yields, time_away;
};

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_sched_yield(void);

int __wrap_clock_gettime(clockid_t clock KEEL_UNUSED, struct timespec *time)
{
	*time = keel_timespec(now);
	return 0;
}

int __wrap_sched_yield(void)
{
	now += time_away;
	return 0;
}

/* Polls once in each `interval`, while every yield gives the processor to `other` for so long. */
static struct outcome poll_for(uint64_t duration, uint64_t interval, uint64_t other, bool idle)
{
	struct outcome outcome = {0};

	time_away = other;
	for (uint64_t end = now + duration; now < end; outcome.polls++) {
		now += interval;
		if (--polls_left >= 0 || !keel_yield_is_due(idle, &polls_left))
			continue;
		keel_yield();
		outcome.yields++;
		outcome.time_away += other;
	}
	return outcome;
}

static void expect_prompt_yields(uint64_t interval, uint64_t other, uint64_t most_time_held)
{
	struct outcome outcome = poll_for(KEEL_SECOND, interval, other, true);

	cr_assert_gt(outcome.yields, 0);
	cr_expect_leq(outcome.polls * interval / outcome.yields, most_time_held,
		      "%lu polls of %lu ns for %lu yields", outcome.polls, interval,
		      outcome.yields);
}

static void expect_little_loss(uint64_t interval)
{
	struct outcome outcome = poll_for(4 * KEEL_SECOND, interval, TIME_SLICE, true);

	cr_expect_leq(outcome.time_away, 4 * KEEL_SECOND / 10, "steps of %lu ns lose %lu ms in 4 s",
		      interval, outcome.time_away / KEEL_MILLISECOND);
}

TestSuite(yield, .timeout = TIME_LIMIT);

Test(yield, a_thread_that_computes_keeps_its_time)
{
	for (uint64_t interval = 150; interval < KEEL_MILLISECOND; interval *= 4)
		expect_little_loss(interval);
}

Test(yield, a_waiting_thread_makes_way_for_one_that_waits)
{
	expect_prompt_yields(WAITING_POLL, RANK_THAT_WAITS, KEEL_MICROSECOND);
}

Test(yield, a_waiting_thread_makes_way_for_one_that_computes)
{
	expect_prompt_yields(WAITING_POLL, TIME_SLICE, TIME_SLICE / 50);
}

Test(yield, slow_waiting_loops_make_way_for_one_another)
{
	expect_prompt_yields(KEEL_MICROSECOND, RANK_THAT_WAITS, TIME_SLICE / 20);
}

Test(yield, a_thread_may_change_between_computing_and_waiting)
{
	for (int round = 0; round < 3; round++) {
		expect_little_loss(2 * KEEL_MICROSECOND);
		expect_prompt_yields(WAITING_POLL, TIME_SLICE, TIME_SLICE / 50);
	}
}

Test(yield, a_slow_loop_yields_again_once_that_is_cheap)
{
	expect_little_loss(KEEL_MICROSECOND);
	expect_prompt_yields(KEEL_MICROSECOND, RANK_THAT_WAITS, TIME_SLICE / 10);
}

Test(yield, a_thread_that_is_alone_hardly_yields)
{
	struct outcome outcome = poll_for(KEEL_SECOND / 10, WAITING_POLL, NOBODY, true);

	cr_expect_leq(outcome.yields, outcome.polls / 2048);
}

Test(yield, a_thread_with_traffic_never_yields)
{
	cr_expect_eq(poll_for(KEEL_SECOND / 10, WAITING_POLL, RANK_THAT_WAITS, false).yields, 0);
}
