/* SPDX-License-Identifier: BSD-2-Clause */
#include "clock.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/timerfd.h>
#include <time.h>

static _Thread_local bool held;
static _Thread_local struct timespec reading; /* all zero until there is one */

void hold_clock(void)
{
	held = true;
	reading = (struct timespec){0};
}

void release_clock(void)
{
	held = false;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	static int (*_Atomic next)(clockid_t, struct timespec *);

	if (!next)
		next = dlsym(RTLD_NEXT, "clock_gettime");
	if (!held || clock_id != CLOCK_MONOTONIC)
		return next(clock_id, tp);
	if (!reading.tv_sec && !reading.tv_nsec && next(clock_id, &reading))
		return -1;
	*tp = reading;
	return 0;
}

#define MOST_DESCRIPTORS 1024

static atomic_bool timers_held, is_timer[MOST_DESCRIPTORS];

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int timerfd_settime(int fd, int flags, const struct itimerspec *value, struct itimerspec *old)
{
	static int (*_Atomic next)(int, int, const struct itimerspec *, struct itimerspec *);
	static const struct itimerspec never = {.it_value.tv_sec = INT32_MAX};

	if (!next)
		next = dlsym(RTLD_NEXT, "timerfd_settime");
	if (fd < MOST_DESCRIPTORS)
		is_timer[fd] = true;
	return next(fd, flags, timers_held ? &never : value, old);
}

/* A timer that expires early only makes its owner look at the clock. */
static void set_timers(bool held_from_now)
{
	timers_held = held_from_now;
	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
		if (is_timer[fd])
			timerfd_settime(fd, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
}

void hold_timers(void)
{
	set_timers(true);
}

void release_timers(void)
{
	set_timers(false);
}
