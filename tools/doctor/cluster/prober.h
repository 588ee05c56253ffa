/* SPDX-License-Identifier: BSD-2-Clause */
/* A process with an endpoint on one port. It tests paths to other ports, and answers theirs. */
#ifndef DOCTOR_PROBER_H
#define DOCTOR_PROBER_H

#include "support/child.h"
#include "support/hostlist.h"

#define MAX_PROBED_PORTS 16 /* on one host */
#define MAX_ENDPOINTS 8192

/* Longer than any MTU, and still one of keel's packets. */
#define LONG_MESSAGE 6000

/* A positive outcome is the one-way latency in nanoseconds. */
enum outcome {
	OUTCOME_UNTESTED = 0,
	OUTCOME_SILENT = -1,
	OUTCOME_INTERRUPTED = -2, /* it answered, and then no more */
	OUTCOME_LONG_LOST = -3,
	OUTCOME_CORRUPT = -4,
};

/*
 * It first sends {"address"} or {"fault"}. Given {"self", "targets", "addresses"}, where the first
 * two index the last, it sends an outcome for each address.
 * Given {"stream_to"} after that, it sends {"gbps"}. It answers others until it is ended.
 */
struct child prober_start(const char *port);

#endif
