/* SPDX-License-Identifier: BSD-2-Clause */
/* With no argument, lists the cases for cases.tap; with a name, runs that case. */
#include "test/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *or_else(const char *text, const char *otherwise)
{
	return text ? text : otherwise;
}

int main(int argc, char **argv)
{
	const struct test_case *lists[] = {transport_cases, rule_cases,	 direct_cases,
					   event_cases,	    fault_cases, process_cases};

	for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
		for (const struct test_case *test = lists[i]; test->name; test++) {
			if (argc < 2) {
				printf("%s|%s|%s|%s|%s\n", test->name,
				       or_else(test->models, "mlx5 mlx4"),
				       or_else(test->topology, "plain"), or_else(test->options, ""),
				       or_else(test->violation, ""));
			} else if (!strcmp(argv[1], test->name)) {
				test->run();
				return EXIT_SUCCESS;
			}
		}
	}
	CHECK(argc < 2);
	return EXIT_SUCCESS;
}
