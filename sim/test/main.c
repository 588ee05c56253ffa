/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/bed.h"

#include <signal.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	struct criterion_test_set *tests = criterion_initialize();
	bool passed = true;

	/* After a violation keel-sim sends SIGTERM, at which Criterion would leave files behind. */
	if (is_simulated())
		signal(SIGTERM, SIG_IGN);
	if (criterion_handle_args(argc, argv, true))
		passed = criterion_run_all_tests(tests);
	criterion_finalize(tests);
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
