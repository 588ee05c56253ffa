/* SPDX-License-Identifier: BSD-2-Clause */
/* The simulated fabric, as a case sees it. Rank N runs on the host nodeN. */
#ifndef FAULTS_FABRIC_H
#define FAULTS_FABRIC_H

#include "harness.h"

/* For a case's environment: the adapter gives a packet up after a few milliseconds. */
#define QUICK_RETRIES "FI_KEEL_ACK_TIMEOUT=8", "FI_KEEL_RETRY_COUNT=2"

/* A command of keel-sim ctl, which must succeed. */
void control(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* One of the lines of keel-sim ctl counters, such as live_qps or node0/mlx5_0/wqes. */
uint64_t fabric_counter(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Drives progress for so long. */
void spin_for(double seconds);

#endif
