/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends 8-byte MPI messages from rank 0 to rank 1 under keel-sim, for callgrind to count. The ranks
 * take turns outside MPI, through two named pipes, so no counted call waits for the other rank.
 */
#include <fcntl.h>
#include <unistd.h>

#include <mpi.h>

#include "counting.h"
#include "support.h"
#include "usage.h"

#define MEASURED_MESSAGES 2048

enum {
	SENDER,
	RECEIVER
};

static int rank, turns[2];
static uint64_t words[WINDOW], messages;
static MPI_Request requests[WINDOW];
/* Not a constant, as GCC takes MPICH's MPI_STATUSES_IGNORE for an array that is too short. */
static MPI_Status *no_statuses;

static MEASURED void measured_isend(int tag)
{
	MPI_Isend(&words[tag], sizeof(*words), MPI_BYTE, RECEIVER, tag, MPI_COMM_WORLD,
		  &requests[tag]);
}

static MEASURED void measured_irecv(int tag)
{
	MPI_Irecv(&words[tag], sizeof(*words), MPI_BYTE, SENDER, tag, MPI_COMM_WORLD,
		  &requests[tag]);
}

static MEASURED void measured_waitall(void)
{
	// NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): other functions start the requests
	MPI_Waitall(WINDOW, requests, no_statuses);
}

static void await_turn(void)
{
	char token;

	if (read(turns[rank], &token, 1) != 1)
		err(EXIT_FAILURE, "cannot wait for the other rank");
	wait_for_idle_adapters();
}

static void pass_turn(void)
{
	if (write(turns[!rank], "", 1) != 1)
		err(EXIT_FAILURE, "cannot signal the other rank");
}

/* A stack may keep some of the sends back until the wait. */
static void send_window(void)
{
	await_turn();
	for (int tag = 0; tag < WINDOW; tag++) {
		words[tag] = ++messages;
		measured_isend(tag);
	}
	wait_for_idle_adapters();
	measured_waitall();
	pass_turn();
}

static void receive_window(void)
{
	for (int tag = 0; tag < WINDOW; tag++)
		measured_irecv(tag);
	pass_turn();
	await_turn();
	measured_waitall();
	for (int tag = 0; tag < WINDOW; tag++) {
		if (words[tag] != ++messages)
			errx(EXIT_FAILURE, "wrong data in message %ju", (uintmax_t)messages);
	}
}

static void exchange(int count)
{
	for (int first = 0; first < count; first += WINDOW)
		(rank == SENDER ? send_window : receive_window)();
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "arguments: the named pipes of rank 0 and of rank 1");
	for (int i = 0; i < 2; i++) {
		turns[i] = open(argv[1 + i], O_RDWR | O_CLOEXEC);
		if (turns[i] < 0)
			err(EXIT_FAILURE, "%s", argv[1 + i]);
	}
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	no_statuses = MPI_STATUSES_IGNORE;
	/* Connecting needs both ranks in MPI at once. */
	for (int i = 0; i < WINDOW; i++)
		MPI_Barrier(MPI_COMM_WORLD);
	ignore_yields();
	CALLGRIND_START_INSTRUMENTATION;
	exchange(MEASURED_MESSAGES / 2);
	CALLGRIND_ZERO_STATS;
	exchange(MEASURED_MESSAGES);
	dump_counts(rank == SENDER ? "sender" : "receiver", MEASURED_MESSAGES);
	CALLGRIND_STOP_INSTRUMENTATION;
	MPI_Finalize();
	return EXIT_SUCCESS;
}
