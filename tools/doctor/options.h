/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line. */
#ifndef DOCTOR_OPTIONS_H
#define DOCTOR_OPTIONS_H

#include "support/support.h"

struct options {
	bool json, verbose, quiet, only_mpi, environment;
	uint64_t patience; /* with a port or a process that is silent */

	size_t ranks; /* on a node, for the spread; 0 for one on each processor */
	pid_t pid;    /* 0 unless a process is asked */

	const char *directory; /* NULL unless a cluster is checked */
	uint64_t timeout;      /* for each stage of that */

	/* Who is awaited. One of the three is set. */
	json_t *hosts;
	size_t host_count, process_count;
};

extern struct options options;

/* Ends the program at a mistake, and after --help or --version. */
void options_parse(int count, char **arguments);

/* For anything that one child process does. */
static inline uint64_t step_time_limit(void)
{
	return 10 * options.patience;
}

#endif
