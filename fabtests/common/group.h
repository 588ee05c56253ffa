/* SPDX-License-Identifier: BSD-2-Clause */
/* The ranks of a case, and what they tell each other out of band, over socket pairs. */
#ifndef HARNESS_GROUP_H
#define HARNESS_GROUP_H

#include <stddef.h>
#include <stdint.h>

#include "options.h"

extern int rank, ranks;

static inline int side_of(int which)
{
	return which % SIDES;
}

/* The rank on the other side with which this one forms a pair. */
static inline int partner(void)
{
	return rank ^ 1;
}

/* links[n] is the socket to rank n. */
void group_join(int own_rank, int count, const int *links);

/* All ranks take part in each of these, and drive libfabric's progress while they wait. */
void barrier(void);
void gather(const void *own, void *all, size_t size_each);
uint64_t broadcast(int root, uint64_t value);
uint64_t sum_over_ranks(uint64_t value);

/* Sleeps with no call to libfabric, as a rank that computes would. May meet others' barrier(). */
void quiet_barrier(void);
uint64_t quiet_broadcast(int root, uint64_t value);

#endif
