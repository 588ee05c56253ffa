/* SPDX-License-Identifier: BSD-2-Clause */
/* keel-mpi-check: an MPI job that checks every byte it moves. It knows nothing of keel. */
#include "check.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct group {
	const char *name;
	const struct test_case *cases;
	bool by_default;
	bool needs_gpu; /* and so is no part of "all" */
} groups[] = {
	{"point-to-point", point_to_point_cases, true, false},
	{"matching", matching_cases, true, false},
	{"collective", collective_cases, true, false},
	{"one-sided", one_sided_cases, false, false},
	{"device", device_cases, false, true},
};

static void print_names(const struct test_case *cases)
{
	for (; cases->name; cases++)
		fprintf(stderr, "    %s\n", cases->name);
}

static void print_usage(void)
{
	fprintf(stderr, "Usage: mpirun -n RANKS keel-mpi-check [all | GROUP | CASE]... [LAST]\n"
			"RANKS is at least 2. The groups and their cases:\n");
	for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
		fprintf(stderr, "  %s%s\n", groups[i].name,
			groups[i].by_default  ? " (default)"
			: groups[i].needs_gpu ? " (needs a GPU; not in all)"
					      : "");
		print_names(groups[i].cases);
	}
	fprintf(stderr, "These cases run only by their own names:\n");
	print_names(threads_cases);
	fprintf(stderr, "LAST ends the job, and is one of:\n");
	print_names(finalize_cases);
}

static bool is_selected_by(const char *word, const struct group *group,
			   const struct test_case *test)
{
	if (!word)
		return group->by_default;
	return (!strcmp(word, "all") && !group->needs_gpu) || !strcmp(word, group->name) ||
	       !strcmp(word, test->name);
}

/*
 * A rank that fails aborts, so a case has passed once all have reached the barrier. In a last case
 * the root checks everything, and the others must not wait for it.
 */
static void run_case(const struct test_case *test, bool last)
{
	double start = MPI_Wtime();

	job.current_case = test->name;
	test->run();
	if (!last)
		MPI_Barrier(MPI_COMM_WORLD);
	if (job.rank == 0) {
		printf("ok  %-24s %6.2f s\n", test->name, MPI_Wtime() - start);
		fflush(stdout);
	}
}

/* Runs the cases that a word names, or the default ones for NULL. Returns how many. */
static int run_selected(const char *word)
{
	int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
		for (const struct test_case *test = groups[i].cases; test->name; test++) {
			if (is_selected_by(word, &groups[i], test)) {
				run_case(test, false);
				count++;
			}
		}
	}
	return count;
}

static const struct test_case *find_case(const struct test_case *cases, const char *name)
{
	while (cases->name && strcmp(cases->name, name) != 0)
		cases++;
	return cases->name ? cases : NULL;
}

static int run_named(const struct test_case *cases, const char *word)
{
	const struct test_case *test = find_case(cases, word);

	if (test)
		run_case(test, cases == finalize_cases);
	return test != NULL;
}

/* Returns the number of cases that ran, or 0 after a word that names none. */
static int run_all_selected(char **words)
{
	int total = 0;

	if (!*words)
		return run_selected(NULL);
	for (; *words; words++) {
		int count = run_selected(*words) + run_named(threads_cases, *words);

		if (!count && !words[1])
			count = run_named(finalize_cases, *words);
		if (!count)
			return 0;
		total += count;
	}
	return total;
}

int main(int argc, char **argv)
{
	int passed = 0, level = MPI_THREAD_SINGLE;

	for (int i = 1; i < argc; i++) {
		if (find_case(threads_cases, argv[i]))
			level = MPI_THREAD_MULTIPLE;
	}
	MPI_Init_thread(&argc, &argv, level, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
	job.next = (job.rank + 1) % job.ranks;
	job.previous = (job.rank + job.ranks - 1) % job.ranks;
	job.opposite = (job.rank + job.ranks / 2) % job.ranks;
	job.opposite_previous = (job.rank + job.ranks - job.ranks / 2) % job.ranks;

	if (job.ranks >= 2)
		passed = run_all_selected(argv + 1);
	if (job.rank == 0 && passed)
		printf("All data was correct in %d cases on %d ranks.\n", passed, job.ranks);
	else if (job.rank == 0)
		print_usage();
	MPI_Finalize();
	return passed ? EXIT_SUCCESS : 2;
}
