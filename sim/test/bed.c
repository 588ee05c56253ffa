/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/bed.h"

#include <libgen.h>
#include <limits.h>
#include <regex.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIME_LIMIT 60 /* seconds */
#define EXIT_VIOLATION 99

bool is_simulated(void)
{
	return getenv("KEEL_SIM_ROOT");
}

static const char *or_else(const char *text, const char *otherwise)
{
	return text ? text : otherwise;
}

static int write_topology(const struct bed *bed, const char *model)
{
	const char *adapter = or_else(bed->adapter, ""), *port = or_else(bed->port_a, "");
	int fd = memfd_create("topology", 0);

	cr_assert_geq(fd, 0);
	dprintf(fd, "keel-sim-topology 1\nfabric main %s\nfabric other\nhost host\n",
		or_else(bed->fabric, ""));
	dprintf(fd, "adapter a model=%s %s\nport %s\n", model, adapter, port);
	dprintf(fd, "adapter b model=%s %s\nport %s\n", model, adapter, or_else(bed->port_b, port));
	if (bed->gpu)
		dprintf(fd, "gpu %s\n", bed->gpu);
	return fd;
}

/* The inner Criterion must neither take itself for a worker nor write the outer one's reports. */
static void clean_environment(void)
{
	static const char *const names[] = {"BXFI_MAP", "CRITERION_OUTPUTS", "CRITERION_ENABLE_TAP",
					    "CRITERION_ALWAYS_SUCCEED", "KEEL_SIM_HOST"};

	for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
		unsetenv(names[i]);
}

/* Returns keel-sim's wait status. timeout(1) keeps the limit, as Criterion's cannot be scaled. */
static int simulate(const struct bed *bed, const char *model, const char *name, int output_fd)
{
	char self[PATH_MAX] = "", keel_sim[PATH_MAX + 16], limit[24], topology[48], filter[128];
	const char *arguments[12] = {"timeout", "--kill-after=10", limit, keel_sim, topology};
	long scale = strtol(or_else(getenv("KEEL_TIME_SCALE"), "1"), NULL, 10);
	posix_spawn_file_actions_t actions;
	int count = 5, status;
	pid_t child;

	cr_assert_gt(scale, 0, "KEEL_TIME_SCALE must be a whole number");
	cr_assert_gt(readlink("/proc/self/exe", self, sizeof(self) - 1), 0);
	snprintf(keel_sim, sizeof(keel_sim), "%s/../keel-sim", dirname(strdupa(self)));
	snprintf(limit, sizeof(limit), "%ld", TIME_LIMIT * scale);
	snprintf(topology, sizeof(topology), "--topology=/dev/fd/%d", write_topology(bed, model));
	snprintf(filter, sizeof(filter), "--filter=%s/%s", model, name);
	if (bed->option)
		arguments[count++] = bed->option;
	arguments[count++] = "--";
	arguments[count++] = self;
	arguments[count++] = filter;

	clean_environment();
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO);
	cr_assert(!posix_spawnp(&child, arguments[0], &actions, NULL, (char **)arguments, environ));
	posix_spawn_file_actions_destroy(&actions);
	cr_assert_eq(waitpid(child, &status, 0), child);
	return status;
}

static bool has_line(const char *text, const char *pattern)
{
	regex_t expression;
	bool found;

	cr_assert(!regcomp(&expression, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB));
	found = !regexec(&expression, text, 0, NULL, 0);
	regfree(&expression);
	return found;
}

void run_on_bed(const struct bed *bed, void (*body)(void))
{
	char output[16384] = "", pattern[256] = "Tested: 1 \\| Passing: 1 ";
	int output_fd, status, wanted = bed->violation ? EXIT_VIOLATION : 0;

	if (is_simulated()) {
		body();
		return;
	}
	output_fd = memfd_create("output", MFD_CLOEXEC);
	cr_assert_geq(output_fd, 0);
	status = simulate(bed, criterion_current_suite->name, criterion_current_test->name,
			  output_fd);
	cr_assert_geq(pread(output_fd, output, sizeof(output) - 1, 0), 0);
	if (bed->violation)
		snprintf(pattern, sizeof(pattern), "violation: .*%s", bed->violation);
	cr_assert(status == W_EXITCODE(wanted, 0) && has_line(output, pattern),
		  "exit status %d; wanted %d and '%s':\n%s", WEXITSTATUS(status), wanted, pattern,
		  output);
}
