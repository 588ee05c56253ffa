/* SPDX-License-Identifier: BSD-2-Clause */
/* The runner's hold on the processes of one case. */
#ifndef HARNESS_LAUNCH_H
#define HARNESS_LAUNCH_H

#include <sys/types.h>

#include "case.h"

/* Set in a rank's environment: the case's name, the rank, and its socket to every rank. */
#define RANK_VARIABLE "KEEL_TEST_RANK"

enum verdict {
	PASSED,
	FAILED,
	SKIPPED,
	VERDICTS,
};

struct launch {
	const struct test_case *test;
	pid_t processes[MAX_RANKS]; /* 0 once reaped */
	int outputs[MAX_RANKS];
	int gate; /* the ranks' standard input; they begin when it is closed */
	enum verdict verdict;
	char reason[256];
};

/* Starts the ranks, which load their libraries and then wait. */
void launch_prepare(struct launch *launch, char **argv);

/* Lets the ranks run, and sets the verdict once all have ended. The outputs stay open. */
void launch_run(struct launch *launch);

#endif
