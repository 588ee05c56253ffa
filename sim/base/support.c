/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/base.h"

#include <stdlib.h>
#include <time.h>

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		die("out of memory");
	return memory;
}

void *reallocate(void *old, size_t count, size_t size)
{
	void *memory = reallocarray(old, count, size);

	if (!memory)
		die("out of memory");
	return memory;
}

uint64_t clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

/* SplitMix64: neighbouring seeds give unrelated sequences, the same on every C library. */
uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

bool random_percent(uint64_t *state, double percent)
{
	return percent > 0 && (double)(random_next(state) >> 11) * 0x1p-53 * 100 < percent;
}
