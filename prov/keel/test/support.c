/* SPDX-License-Identifier: BSD-2-Clause */
#include "support.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/params.h"

static int reports_fd = -1;

uint64_t random_bits(void)
{
	static unsigned short state[3];
	static bool seeded;
	uint64_t high;

	if (!seeded) {
		const char *text = getenv("KEEL_TEST_SEED");
		uint64_t seed = text ? strtoull(text, NULL, 0) : 1;

		for (size_t i = 0; i < count_of(state); i++)
			state[i] = seed >> 16 * i;
		seeded = true;
	}
	high = (uint32_t)jrand48(state);
	return high << 32 | (uint32_t)jrand48(state);
}

/* The generator's high bits are its best. */
uint64_t random_below(uint64_t limit)
{
	return (unsigned __int128)random_bits() * limit >> 64;
}

void reset_params(void)
{
	for (char **entry = environ; *entry;) {
		char name[128];

		if (strncmp(*entry, "FI_KEEL_", 8) != 0 || sscanf(*entry, "%127[^=]", name) != 1) {
			entry++;
			continue;
		}
		unsetenv(name);
		entry = environ;
	}
	keel_params_define();
}

void capture_reports(void)
{
	reports_fd = memfd_create("reports", 0);
	cr_assert_geq(reports_fd, 0);
	cr_assert_eq(dup2(reports_fd, STDERR_FILENO), STDERR_FILENO);
}

const char *new_reports(void)
{
	static char text[4096];
	static off_t seen;
	ssize_t length = pread(reports_fd, text, sizeof(text) - 1, seen);

	cr_assert_geq(length, 0);
	text[MAX(length, 0)] = '\0';
	seen += length;
	return text;
}
