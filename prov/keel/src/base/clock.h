/* SPDX-License-Identifier: BSD-2-Clause */
/* Monotonic time in nanoseconds. */
#ifndef KEEL_BASE_CLOCK_H
#define KEEL_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#include "base/thread.h"

#define KEEL_MICROSECOND UINT64_C(1000)
#define KEEL_MILLISECOND UINT64_C(1000000)
#define KEEL_SECOND UINT64_C(1000000000)

static inline uint64_t keel_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * KEEL_SECOND + now.tv_nsec;
}

static inline struct timespec keel_timespec(uint64_t time)
{
	return (struct timespec){.tv_sec = time / KEEL_SECOND, .tv_nsec = time % KEEL_SECOND};
}

static inline void keel_sleep(uint64_t duration)
{
	KEEL_UNCANCELLABLE;
	struct timespec span = keel_timespec(duration);

	nanosleep(&span, NULL);
}

#endif
