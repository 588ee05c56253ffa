/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Child processes. Only they touch an adapter or libfabric, so that firmware which hangs, or a
 * library which crashes, becomes a finding. Each can also have an environment of its own.
 */
#ifndef DOCTOR_CHILD_H
#define DOCTOR_CHILD_H

#include <sys/types.h>

#include "support/support.h"

struct child {
	pid_t pid;   /* 0 in the child itself */
	int channel; /* a socket between the two */
	int output;  /* a file with all that the child has printed */
};

/* fork(), with a child that does not outlive its parent. */
pid_t fork_dependent(void);

/* Returns in both processes. */
struct child child_start(void);

/* Its wait status, or -1 if it had to be killed at the deadline. */
int process_finish(pid_t pid, uint64_t deadline);
int child_finish(struct child *child, uint64_t deadline);

void channel_send(const struct child *child, const json_t *message);

/* NULL if the other side has ended, or has begun no message by the deadline. */
json_t *channel_receive(const struct child *child, uint64_t deadline);

/* In a child: what keel and libibverbs have complained of since the last call, or "". */
const char *complaints(void);

/* What a command prints, to be freed. NULL if it fails or is not done in time. */
char *command_output(const char *const command[], uint64_t time_limit);

#endif
