/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs episodes until enough faults have been injected. */
#include <err.h>
#include <getopt.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

/* The rarest cells come up a few times in a million faults. */
#define MOST_FAULTS_FOR_CELLS 5000000

static const char usage[] =
	"arguments: [OPTION]...\n"
	"  --faults N    run until N faults have been injected; 100000 by default\n"
	"  --seed N      the first episode; 1 by default\n"
	"  --all-cells   go on until each legal cell of the state table is reached\n"
	"  --episode N   run only this episode, and print each step\n"
	"  --plant NAME  repeats-writes, closes-early, gives-up-idle-peers or trusts-dc";

static uint64_t number(const char *text)
{
	char *end;
	uint64_t value = strtoull(text, &end, 10);

	if (*end || *text < '0' || *text > '9')
		errx(2, "'%s' is not a number", text);
	return value;
}

int main(int argc, char **argv)
{
	static const struct option known[] = {
		{"faults", required_argument, NULL, 'f'},  {"seed", required_argument, NULL, 's'},
		{"episode", required_argument, NULL, 'e'}, {"plant", required_argument, NULL, 'p'},
		{"all-cells", no_argument, NULL, 'a'},	   {0},
	};
	uint64_t faults = 100000, seed = 1, episodes = 0;
	bool all_cells = false;

	for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		if (letter == 'f')
			faults = number(optarg);
		else if (letter == 's' || letter == 'e')
			seed = number(optarg);
		else if (letter != 'a' && (letter != 'p' || !plant(optarg)))
			errx(2, "%s", usage);
		verbose |= letter == 'e';
		all_cells |= letter == 'a';
	}
	if (optind != argc)
		errx(2, "%s", usage);
	/* Otherwise each episode would map and unmap its memory anew. */
	mallopt(M_TRIM_THRESHOLD, 256 << 20);
	mallopt(M_MMAP_THRESHOLD, 16 << 20);
	do
		run_episode(seed + episodes++);
	while (!verbose && (faults_injected < faults || (all_cells && !coverage_is_complete() &&
							 faults_injected < MOST_FAULTS_FOR_CELLS)));
	printf("%ju faults in %ju episodes, %ju operations checked, digest %016jx\n",
	       (uintmax_t)faults_injected, (uintmax_t)episodes, (uintmax_t)operations_checked,
	       (uintmax_t)step_digest);
	printf("%ju transfers were striped, and %ju moved to another lane\n",
	       (uintmax_t)totals.striped_transfers, (uintmax_t)totals.moved_transfers);
	printf("%ju packets went by DC and %ju came late; %ju moves to RC, %ju to DC, %ju peers "
	       "parked\n",
	       (uintmax_t)totals.dc_packets, (uintmax_t)totals.late_packets,
	       (uintmax_t)totals.moves_to_rc, (uintmax_t)totals.moves_to_dc,
	       (uintmax_t)totals.peers_parked);
	coverage_report();
	return all_cells && !coverage_is_complete() ? EXIT_FAILURE : EXIT_SUCCESS;
}
