/* SPDX-License-Identifier: BSD-2-Clause */
#include "usage.h"

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

static long read_size(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	char line[256];

	if (!file)
		err(EXIT_FAILURE, "%s", path);
	while (fgets(line, sizeof(line), file)) {
		if (!strncmp(line, label, strlen(label))) {
			fclose(file);
			return strtol(line + strlen(label), NULL, 10) * 1024;
		}
	}
	errx(EXIT_FAILURE, "%s has no %s", path, label);
}

long resident_memory(void)
{
	return read_size("/proc/self/smaps_rollup", "Rss:");
}

long peak_resident_memory(void)
{
	return read_size("/proc/self/status", "VmHWM:");
}

long allocated_memory(void)
{
	return read_size("/proc/self/status", "VmData:") + mapped_shared_memory();
}

long heap_in_use(void)
{
	struct mallinfo2 heap = mallinfo2();

	return (long)(heap.uordblks + heap.hblkhd);
}

long shared_memory(void)
{
	return read_size("/proc/self/smaps_rollup", "Pss_Shmem:");
}

long mapped_shared_memory(void)
{
	return read_size("/proc/self/status", "RssShmem:");
}

long open_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	long count = 0;

	if (!directory)
		err(EXIT_FAILURE, "/proc/self/fd");
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

long adapter_counter(const char *name)
{
	int (*control)(const char *, char **) = dlsym(RTLD_DEFAULT, "keel_sim_control");
	char label[64], *text, *line;
	long value;

	if (!control)
		return 0;
	snprintf(label, sizeof(label), "\nnode0/mlx5_0/%s ", name);
	line = control("counters", &text) ? NULL : strstr(text, label);
	if (!line)
		errx(EXIT_FAILURE, "keel-sim has no counter named %s", name);
	value = strtol(line + strlen(label), NULL, 10);
	free(text);
	return value;
}

static _Thread_local bool yields_ignored;

void ignore_yields(void)
{
	yields_ignored = true;
}

int sched_yield(void)
{
	return yields_ignored ? 0 : (int)syscall(SYS_sched_yield);
}

void wait_for_idle_adapters(void)
{
	int (*wait_idle)(void) = dlsym(RTLD_DEFAULT, "keel_sim_wait_idle");

	if (wait_idle && wait_idle())
		errx(EXIT_FAILURE, "cannot wait for the adapters");
}
