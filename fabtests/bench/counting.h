/* SPDX-License-Identifier: BSD-2-Clause */
/* Callgrind counts the instructions inside functions whose names start with measured_. */
#ifndef KEEL_BENCH_COUNTING_H
#define KEEL_BENCH_COUNTING_H

#include <stdio.h>

#include <valgrind/callgrind.h>

#include "endpoint.h"

/* Callgrind goes by names: keep the compiler from inlining, merging or renaming these. */
#if __has_attribute(noipa)
#define MEASURED __attribute__((noipa, unused))
#else
#define MEASURED __attribute__((noinline, unused))
#endif

static MEASURED ssize_t measured_send(struct endpoint *endpoint, const void *data, size_t size,
				      uint64_t tag)
{
	return endpoint->send(endpoint, data, size, tag);
}

static MEASURED ssize_t measured_post_receive(struct endpoint *endpoint, void *data, size_t size,
					      uint64_t tag)
{
	return endpoint->post_receive(endpoint, data, size, tag);
}

static MEASURED int measured_poll(struct endpoint *endpoint)
{
	return endpoint->poll(endpoint);
}

/* A dump's label says by how many to divide its counts. */
static inline void dump_counts(const char *name, int operations)
{
	char label[64];

	snprintf(label, sizeof(label), "%s %d", name, operations);
	CALLGRIND_DUMP_STATS_AT(label);
}

#endif
