/* SPDX-License-Identifier: BSD-2-Clause */
#include "util.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "check.h"
#include "options.h"

void *allocate(size_t size)
{
	void *memory = calloc(1, size ? size : 1);

	CHECK(memory);
	return memory;
}

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

void sleep_milliseconds(int milliseconds)
{
	struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

static char thread_state(pid_t thread)
{
	char path[64], state;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", thread);
	file = fopen(path, "re");
	CHECK(file);
	CHECK_EQUAL(fscanf(file, "%*s (%*[^)]) %c", &state), 1);
	fclose(file);
	return state;
}

void stop_process(pid_t process)
{
	CHECK_OK(kill(process, SIGSTOP));
	while (thread_state(process) != 'T')
		sleep_milliseconds(1);
}

void await_asleep(pid_t thread)
{
	while (thread_state(thread) != 'S')
		sleep_milliseconds(1);
}

/* SplitMix64 */
uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

uint64_t random_from(uint64_t key)
{
	uint64_t state = options.seed;

	state = random_next(&state) ^ key;
	return random_next(&state);
}

size_t entries_in(const char *path)
{
	DIR *directory = opendir(path);
	size_t count = 0;

	CHECK(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count - 2;
}
