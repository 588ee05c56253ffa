/* SPDX-License-Identifier: BSD-2-Clause */
#include "case.h"

#include <string.h>

#define DEFAULT_RANKS 2
#define DEFAULT_SECONDS 20

struct test_case *all_cases;

void case_register(struct test_case *test)
{
	struct test_case **place = &all_cases;

	if (!test->ranks)
		test->ranks = DEFAULT_RANKS;
	if (!test->seconds)
		test->seconds = DEFAULT_SECONDS;
	while (*place && strcmp((*place)->name, test->name) < 0)
		place = &(*place)->next;
	test->next = *place;
	*place = test;
}
