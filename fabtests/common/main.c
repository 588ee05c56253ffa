/* SPDX-License-Identifier: BSD-2-Clause */
/* The runner: goes through the chosen cases and reports on each. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launch.h"
#include "options.h"
#include "output.h"
#include "rank.h"

/* Loading Debian's libfabric sleeps for 0.2 s, so ranks start this many cases before their turn. */
#define CASES_AHEAD 4

static void show_output(const struct launch *launch, int which)
{
	char *text = output_read(launch->outputs[which]), *rest = text, *line;

	while ((line = strsep(&rest, "\n")))
		if (*line)
			printf("    rank %d: %s\n", which, line);
	free(text);
}

static enum verdict run_and_report(struct launch *launch)
{
	static const char *const words[VERDICTS] = {"PASS", "FAIL", "SKIP"};
	double start = seconds_now();

	launch_run(launch);
	printf("%s %-40s %6.2f s%s%s\n", words[launch->verdict], launch->test->name,
	       seconds_now() - start, launch->reason[0] ? "  " : "", launch->reason);
	for (int which = 0; which < launch->test->ranks; which++) {
		if (launch->verdict == FAILED || options.verbose)
			show_output(launch, which);
		close(launch->outputs[which]);
	}
	fflush(stdout);
	return launch->verdict;
}

static int run_cases(char **argv)
{
	struct launch launches[CASES_AHEAD];
	size_t prepared = 0, finished = 0;
	int tally[VERDICTS] = {0};

	for (const struct test_case *test = all_cases; test || finished < prepared;) {
		if (!test || prepared - finished == CASES_AHEAD) {
			tally[run_and_report(&launches[finished++ % CASES_AHEAD])]++;
			continue;
		}
		if (options_select(test)) {
			struct launch *launch = &launches[prepared++ % CASES_AHEAD];

			*launch = (struct launch){.test = test};
			launch_prepare(launch, argv);
		}
		test = test->next;
	}
	printf("%d passed, %d failed, %d skipped\n", tally[PASSED], tally[FAILED], tally[SKIPPED]);
	return tally[FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	const char *identity = getenv(RANK_VARIABLE);

	options_parse(argc, argv);
	if (identity)
		return rank_main(identity);
	if (!options.list)
		return run_cases(argv);
	for (const struct test_case *test = all_cases; test; test = test->next)
		if (options_select(test))
			puts(test->name);
	return EXIT_SUCCESS;
}
