/* SPDX-License-Identifier: BSD-2-Clause */
#include "clock.h"

#include <dlfcn.h>
#include <stdbool.h>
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
