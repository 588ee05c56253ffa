/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm transport uses nameless segments, so that a killed job leaves nothing behind. */
#include "harness.h"

/* Counts the shared mappings that are nameless, and fails on any that has a name. */
static size_t nameless_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], access[5];
	size_t count = 0;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		if (sscanf(line, "%*s %4s", access) != 1 || strcmp(access, "rw-s") != 0)
			continue;
		if (!strstr(line, "(deleted)") || strstr(line, "/dev/shm") || strstr(line, "SYSV"))
			FAIL("a shared mapping has a name: %s", line);
		count += strstr(line, "/memfd:") != NULL;
	}
	fclose(maps);
	return count;
}

CASE(same_node, segments_are_nameless, .transport = SHM_ONLY, .memory = HOST_MEMORY_ONLY)
{
	size_t before = nameless_mappings();

	greet_partner(endpoint_start(SETUP()));
	CHECK_THAT(nameless_mappings(), >, before);
	endpoint_finish_all();
	CHECK_EQUAL(nameless_mappings(), before);
}
