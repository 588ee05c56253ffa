/* SPDX-License-Identifier: BSD-2-Clause */
/* The keel-sim command. */
#ifndef SIM_LAUNCHER_H
#define SIM_LAUNCHER_H

#include "base/base.h"

#include <signal.h>
#include <sys/types.h>

#define MAX_START_FAULTS 64

struct options {
	const char *topology_file, *device, *link_layer;
	uint64_t hosts, gpus, seed, locked_memory;
	bool peer_memory;
	const char *faults[MAX_START_FAULTS];
	unsigned int fault_count;
	char **command;
};

/* options.c */
void options_parse(struct options *options, int argc, char **argv);

/* workspace.c: makes the run's private directory, which is removed at exit. */
const char *workspace_create(void);

/* command.c */
/* Makes the stand-in the libcuda.so.1 that the command finds. */
void command_provide_cuda(const char *root);
pid_t command_start(char **command, const char *root, const sigset_t *signal_mask);
/* Collects finished children; true, with its exit status, once the command is among them. */
bool command_reap(pid_t command, int *status);

/* ctl.c */
int ctl_main(int argc, char **argv);

#endif
