/* SPDX-License-Identifier: BSD-2-Clause */
/* One timed sample between two processes, which both call take_sample() with the same request. */
#ifndef KEEL_BENCH_SAMPLE_H
#define KEEL_BENCH_SAMPLE_H

#include <stdatomic.h>

#include "support.h"

#define LARGEST_SIZE (64 << 20)

/* Two lines, since processors fetch them in pairs. */
struct bounce {
	_Alignas(128) atomic_ulong value;
};

struct side {
	int index; /* side 0 starts each exchange, and its clock counts */
	struct endpoint *endpoint;
	struct bounce *bounces; /* one for each side, in shared memory; NULL between two hosts */
};

/*
 * A virtual machine's processors can move between near and far cores at any time, which changes
 * every figure severalfold. A bare cache line's latency, in nanoseconds, tells where they were.
 */
struct sample {
	double value, cache_line_before, cache_line_after;
};

/*
 * The names of the measures:
 *
 *   latency     half a round trip, in nanoseconds
 *   rewritten   the same, while each side copies what it has received into its send buffer
 *   posted      the same, behind receives that nothing matches
 *   unexpected  the same, behind messages that nothing matches
 *   rate        millions of messages a second
 *   bandwidth   millions of bytes a second
 */
struct sample take_sample(const struct side *side, const char *name, size_t size);

#endif
