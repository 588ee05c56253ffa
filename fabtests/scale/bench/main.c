/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes one measure of one stack, for fabtests/scale/bench/measure. */
#include <string.h>

#include "hub.h"
#include "measures.h"

static const struct {
	const char *name;
	void (*take)(const struct job *job);
	size_t least, most;
} measures[] = {
	{"memory", measure_peers, 2, MOST_PEERS},
	{"dc", measure_dc_peers, 256, MOST_PEERS},
	{"ranks", measure_local_ranks, 2, MOST_PEERS},
	{"flood", measure_flood, 1, 1 << 20},
	{"cycles", measure_cycles, 10, 1 << 30},
	{"instructions", measure_instructions, 2, MOST_PEERS},
};

int main(int argc, char **argv)
{
	if (argc == 4 && !strcmp(argv[2], "peers")) {
		serve_hub(argv[1], parse_number(argv[3], 1, FLOOD_MESSAGE_SIZE));
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; argc == 4 && i < sizeof(measures) / sizeof(measures[0]); i++) {
		if (!strcmp(argv[2], measures[i].name)) {
			size_t count = parse_number(argv[3], measures[i].least, measures[i].most);

			measures[i].take(&(struct job){argv[0], argv[1], count});
			return EXIT_SUCCESS;
		}
	}
	errx(2, "arguments: STACK memory|ranks|flood|cycles|instructions COUNT");
}
