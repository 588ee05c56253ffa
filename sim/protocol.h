/* SPDX-License-Identifier: BSD-2-Clause */
/* What the preloaded shim and the daemon say to each other: one request, then one reply. */
#ifndef SIM_PROTOCOL_H
#define SIM_PROTOCOL_H

#include <stdint.h>

/* Names the run's private directory, which holds the socket and each host's files. */
#define SIM_ROOT_VARIABLE "KEEL_SIM_ROOT"
#define SIM_SOCKET_NAME "socket"
#define SIM_MAX_ROOT 100 /* with its NUL; the socket's address has to hold it */

#define SIM_EXIT_VIOLATION 99
#define SIM_EXIT_FAILURE 125

#define SIM_MAX_PAYLOAD 1024
#define SIM_UVERBS_MAJOR 231
#define SIM_UVERBS_FIRST_MINOR 192
#define SIM_FIRST_BOND_INDEX 30000 /* bond0's as a network interface, far above real ones */

enum sim_operation {
	SIM_OPEN_UVERBS, /* argument: N of uverbsN; attached: the doorbell pages */
	SIM_OPEN_CM,	 /* attached: an eventfd */
	SIM_CLOSE,
	SIM_WRITE,   /* payload: a command; attached: its new eventfd, or its GPU memory */
	SIM_IOCTL,   /* payload: a command, which comes back filled in; attached: a dma-buf */
	SIM_READ,    /* argument: the size of the buffer */
	SIM_CONTROL, /* payload: the words of a keel-sim ctl command */
};

enum sim_request_flags {
	SIM_UNPINNABLE = 1 << 0, /* the range to register is unmapped or read-only */
};

struct sim_request {
	uint32_t operation;
	uint32_t host;
	int32_t fd; /* files are named by the application's descriptor numbers */
	int32_t attached_fd;
	uint32_t argument;
	uint32_t flags;
	uint64_t length;
};

struct sim_reply {
	int32_t error;
	uint32_t length;
	uint64_t address; /* where a command asked for its response */
	uint64_t delay;	  /* nanoseconds that the command takes, which its caller sleeps */
};

#endif
