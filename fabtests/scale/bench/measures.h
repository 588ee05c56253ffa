/* SPDX-License-Identifier: BSD-2-Clause */
/* Each measure prints its figures as lines of "figure NAME VALUE", or leaves callgrind dumps. */
#ifndef KEEL_SCALE_MEASURES_H
#define KEEL_SCALE_MEASURES_H

#include <stddef.h>

struct job {
	const char *program;
	const char *stack;
	size_t count; /* of what the measure is about */
};

void measure_peers(const struct job *job);
void measure_dc_peers(const struct job *job);
void measure_local_ranks(const struct job *job);
void measure_flood(const struct job *job); /* count is in MiB */
void measure_cycles(const struct job *job);
void measure_instructions(const struct job *job);

#endif
