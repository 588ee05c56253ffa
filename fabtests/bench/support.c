/* SPDX-License-Identifier: BSD-2-Clause */
#include "support.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* Page-aligned, zeroed, and already backed by memory. */
void *allocate(size_t size)
{
	void *memory;

	if (posix_memalign(&memory, sysconf(_SC_PAGESIZE), size))
		errx(EXIT_FAILURE, "cannot allocate %zu bytes", size);
	return memset(memory, 0, size);
}

/* Page-aligned and zeroed, but not yet touched. It is never given back. */
void *reserve(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(EXIT_FAILURE, "cannot map %zu bytes", size);
	return memory;
}

size_t parse_number(const char *text, size_t lowest, size_t highest)
{
	char *end;
	size_t number = strtoul(text, &end, 10);

	if (end == text || *end || number < lowest || number > highest)
		errx(EXIT_FAILURE, "'%s' is not a number from %zu to %zu", text, lowest, highest);
	return number;
}

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

void pin_to_processor(int index, bool same_node)
{
	cpu_set_t allowed, chosen;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		err(EXIT_FAILURE, "sched_getaffinity");
	if (!same_node)
		index %= CPU_COUNT(&allowed);
	CPU_ZERO(&chosen);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, &allowed) && index-- == 0)
			CPU_SET(cpu, &chosen);
	}
	if (sched_setaffinity(0, sizeof(chosen), &chosen))
		err(EXIT_FAILURE, "two processors are needed");
}
