/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Exchanges large messages from two threads, and between two exchanges replaces the pages behind
 * the buffers in every way that Linux has. It knows neither libfabric nor MPI.
 */
#ifndef MEMORY_CHURN_H
#define MEMORY_CHURN_H

#include <stddef.h>
#include <stdint.h>

#define CHURN_THREADS 2

/* Both ranks must agree on the seed and the rounds. */
struct churn {
	int rank; /* 0 or 1 */
	uint64_t seed;
	int rounds; /* each goes through all the ways */
	/* With the same thread of the other rank. Returns when both buffers are done with. */
	void (*exchange)(int thread, const void *outgoing, void *incoming, size_t length);
};

/* Prints a line for each way, and returns the number of messages that had a wrong byte. */
uint64_t churn_run(const struct churn *churn);

#endif
