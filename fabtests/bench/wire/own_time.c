/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Slows this process's monotonic clock and its timerfds as keel-sim slows the fabric. Otherwise a
 * stack's timers of a millisecond would all expire within one modelled microsecond.
 */
#include "job.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/timerfd.h>
#include <time.h>

#define SECOND INT64_C(1000000000)
#define MOST_DESCRIPTORS 1024

static _Atomic int64_t slow_since, factor; /* the latter is 0 at full speed */
static atomic_bool is_timer[MOST_DESCRIPTORS];

static int read_clock(clockid_t clock_id, struct timespec *time)
{
	static int (*_Atomic next)(clockid_t, struct timespec *);

	if (!next)
		next = dlsym(RTLD_NEXT, "clock_gettime");
	return next(clock_id, time);
}

static int64_t nanoseconds_of(struct timespec time)
{
	return time.tv_sec * SECOND + time.tv_nsec;
}

static int64_t real_nanoseconds(void)
{
	struct timespec now;

	read_clock(CLOCK_MONOTONIC, &now);
	return nanoseconds_of(now);
}

double real_seconds(void)
{
	return (double)real_nanoseconds() / SECOND;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int64_t divisor = factor, now;

	if (!divisor || clock_id != CLOCK_MONOTONIC)
		return read_clock(clock_id, tp);
	now = slow_since + (real_nanoseconds() - slow_since) / divisor;
	*tp = (struct timespec){now / SECOND, now % SECOND};
	return 0;
}

static int set_timer(int fd, int flags, const struct itimerspec *value, struct itimerspec *old)
{
	static int (*_Atomic next)(int, int, const struct itimerspec *, struct itimerspec *);

	if (!next)
		next = dlsym(RTLD_NEXT, "timerfd_settime");
	return next(fd, flags, value, old);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int timerfd_settime(int fd, int flags, const struct itimerspec *value, struct itimerspec *old)
{
	int64_t multiplier = factor, since = slow_since, ahead;
	struct itimerspec slowed = *value;

	if (!(flags & TFD_TIMER_ABSTIME) || fd >= MOST_DESCRIPTORS)
		return set_timer(fd, flags, value, old);
	is_timer[fd] = true;
	ahead = nanoseconds_of(value->it_value) - since;
	if (multiplier && ahead > 0) {
		int64_t due = since + (ahead < SECOND * 1000 ? ahead : SECOND * 1000) * multiplier;

		slowed.it_value = (struct timespec){due / SECOND, due % SECOND};
	}
	return set_timer(fd, flags, &slowed, old);
}

void slow_own_time(unsigned int slowdown)
{
	if (slowdown)
		slow_since = real_nanoseconds();
	factor = slowdown;
	/* A timer that expires early only makes its owner look at the clock, and set it again. */
	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
		if (is_timer[fd])
			set_timer(fd, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
}
