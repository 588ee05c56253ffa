/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Rounds of every kind of operation between all pairs of ranks. Each round checks content, order,
 * that each operation completed once, and that each atomic took effect once.
 */
#ifndef FAULTS_WORKLOAD_H
#define FAULTS_WORKLOAD_H

#include "harness.h"

struct workload;

/* All ranks take part in these. Starting runs a first round, which connects them. */
struct workload *workload_start(int mr_mode);
void workload_round(struct workload *workload);

/* For two ranks, in a case that depends on which ports keel picks. */
struct workload *workload_start_on_first_choice(int mr_mode);

/* The halves of a round, for a case that strikes while operations are under way. */
void workload_post(struct workload *workload);
void workload_complete(struct workload *workload);

/* From now on a write may be in doubt, and is then repeated. Any other error still fails. */
void workload_expect_dying_adapters(struct workload *workload);

/* Requires that no peer was lost, and frees all but the endpoint. */
void workload_finish(struct workload *workload);

struct endpoint *workload_endpoint(const struct workload *workload);
uint64_t workload_operations(const struct workload *workload);

#endif
