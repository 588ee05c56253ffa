/* SPDX-License-Identifier: BSD-2-Clause */
/* Two ranks with a rail that fails, and with firmware that is slow. */
#include "job.h"

#include <unistd.h>

#define MESSAGE (16 * MIB)
#define IN_FLIGHT 4
#define WARM_UPS 3
#define SLOWDOWN 200

/* A rank of the second host that MPICH's MPI_Init does not connect to rank 0. */
#define STRANGER 3

/* Real times, from the start of the stream. */
enum moment {
	STEADY,
	PULLED,
	RECOVERED,
	FINISHED,
	MOMENTS
};

static const double schedule[MOMENTS] = {0.3, 0.8, 1.8, 2.3};

enum tag {
	TAG_MORE,
	TAG_LAST
};

static const char *pulled_port;
static double started, times[MOMENTS], bytes[MOMENTS];
static enum moment next_moment;

static void keep_schedule(void)
{
	if (next_moment == MOMENTS || seconds_now() < started + schedule[next_moment])
		return;
	bytes[next_moment] = counter("received_bytes");
	times[next_moment] = seconds_now();
	if (next_moment == PULLED)
		control("port-down %s", pulled_port);
	/* A stream that has stalled on a retry timer still has to end, with the right data. */
	if (next_moment++ == FINISHED)
		control("slowdown 0");
}

static void send_stream(char *buffers)
{
	MPI_Request requests[IN_FLIGHT];
	MPI_Status statuses[IN_FLIGHT];
	int last_ones = 0;

	for (unsigned int i = 0; last_ones < IN_FLIGHT; i++) {
		char *buffer = buffers + i % IN_FLIGHT * MESSAGE;

		for (int done = i < IN_FLIGHT; !done; usleep(1)) {
			keep_schedule();
			MPI_Test(&requests[i % IN_FLIGHT], &done, MPI_STATUS_IGNORE);
		}
		fill(buffer, MESSAGE, i);
		last_ones += next_moment == MOMENTS;
		MPI_Isend(buffer, MESSAGE, MPI_BYTE, 1, last_ones ? TAG_LAST : TAG_MORE,
			  MPI_COMM_WORLD, &requests[i % IN_FLIGHT]);
	}
	MPI_Waitall(IN_FLIGHT, requests, statuses);
}

/* The last window of messages has its own tag, so that no receive is left over. */
static void receive_stream(char *buffers)
{
	MPI_Request requests[IN_FLIGHT];
	int last_ones = 0;

	for (unsigned int i = 0; last_ones < IN_FLIGHT; i++) {
		char *buffer = buffers + i % IN_FLIGHT * MESSAGE;
		MPI_Status status;

		if (i >= IN_FLIGHT) {
			MPI_Wait(&requests[i % IN_FLIGHT], &status);
			check(buffer, MESSAGE, i - IN_FLIGHT);
			last_ones += status.MPI_TAG == TAG_LAST;
		}
		if (!last_ones)
			MPI_Irecv(buffer, MESSAGE, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD,
				  &requests[i % IN_FLIGHT]);
	}
}

static double rate_until(enum moment end)
{
	return (bytes[end] - bytes[end - 1]) / (times[end] - times[end - 1]) * SLOWDOWN;
}

void measure_pulled_rail(char **place)
{
	char *buffers = allocate(IN_FLIGHT * MESSAGE);

	pulled_port = *place;
	/* The stream is to be in full swing, with its connections and registrations made. */
	for (int i = 0; i < WARM_UPS * IN_FLIGHT; i++) {
		char *buffer = buffers + i % IN_FLIGHT * MESSAGE;

		if (rank == 0)
			MPI_Send(buffer, MESSAGE, MPI_BYTE, 1, TAG_MORE, MPI_COMM_WORLD);
		else
			MPI_Recv(buffer, MESSAGE, MPI_BYTE, 0, TAG_MORE, MPI_COMM_WORLD,
				 MPI_STATUS_IGNORE);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 1) {
		receive_stream(buffers);
	} else {
		control("slowdown %d", SLOWDOWN);
		started = seconds_now();
		send_stream(buffers);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	print_figure("before", MESSAGE, rate_until(PULLED));
	print_figure("after", MESSAGE, rate_until(FINISHED));
	free(buffers);
}

static void send_first(const char *fifo)
{
	double start, arrival;
	char message[8];
	int connections;
	double commands;

	fill(message, sizeof(message), 1);
	meet(fifo);
	connections = connections_between_hosts();
	commands = counter("commands");
	control("slow-commands 60ms node1");
	start = seconds_now();
	MPI_Send(message, sizeof(message), MPI_BYTE, STRANGER, 0, MPI_COMM_WORLD);
	MPI_Recv(&arrival, 1, MPI_DOUBLE, STRANGER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	print_figure("new-connections", 0, connections_between_hosts() - connections);
	print_figure("commands", 0, counter("commands") - commands);
	print_figure("first", sizeof(message), arrival - start);
}

static void receive_first(const char *fifo)
{
	char message[8];
	double arrival;

	meet(fifo);
	MPI_Recv(message, sizeof(message), MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	arrival = seconds_now();
	check(message, sizeof(message), 1);
	control("slow-commands 0");
	MPI_Send(&arrival, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
}

void measure_first_message(char **fifo)
{
	if (rank == STRANGER)
		receive_first(*fifo);
	if (rank == 0)
		send_first(*fifo);
	/* The other ranks stay silent until rank 0 calls them. */
	for (int other = 1; rank == 0 && other < ranks; other++)
		MPI_Sendrecv(NULL, 0, MPI_BYTE, other, 0, NULL, 0, MPI_BYTE, other, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank != 0) {
		MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
	}
}
