/* SPDX-License-Identifier: BSD-2-Clause */
/* Calls that need a rank which has left MPI to compute. All times are real. */
#include "job.h"

#include <sys/param.h>
#include <unistd.h>

#define ABSENCE 0.3
#define HEAD_START 0.02
#define SAMPLES 3
#define SHORT_SIZE 6000
#define LONG_SIZE (16 * MIB)

static char *outgoing, *incoming;
static MPI_Win window;
static long sum;
static unsigned int seed;

static void compute(double seconds)
{
	usleep((useconds_t)(seconds * 1e6));
}

static void put(void)
{
	MPI_Put(outgoing, SHORT_SIZE, MPI_BYTE, 1, 0, SHORT_SIZE, MPI_BYTE, window);
	MPI_Win_flush(1, window);
}

/* It reads what the last put has left. */
static void get(void)
{
	MPI_Get(incoming, SHORT_SIZE, MPI_BYTE, 1, 0, SHORT_SIZE, MPI_BYTE, window);
	MPI_Win_flush(1, window);
	check(incoming, SHORT_SIZE, seed);
}

static void fetch_and_add(void)
{
	long one = 1, before;

	MPI_Fetch_and_op(&one, &before, MPI_LONG, 1, 0, MPI_SUM, window);
	MPI_Win_flush(1, window);
	if (before != sum++)
		errx(EXIT_FAILURE, "a fetch-and-add returned %ld, not %ld", before, sum - 1);
}

static void send_short(void)
{
	MPI_Send(outgoing, SHORT_SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
}

/* How long rank 0's call takes while rank 1 is away. */
static double time_call(void (*call)(void))
{
	double start;

	MPI_Barrier(MPI_COMM_WORLD);
	compute(rank ? ABSENCE : HEAD_START);
	start = seconds_now();
	if (rank == 0) {
		call();
	} else if (call == send_short) {
		MPI_Recv(incoming, SHORT_SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check(incoming, SHORT_SIZE, seed);
	}
	return seconds_now() - start;
}

/* Both ranks post, and then only the simulator's counter tells when the data has crossed. */
static double time_long_message(void)
{
	double before = counter("received_bytes"), start, time;
	MPI_Request request;

	fill(outgoing, LONG_SIZE, ++seed);
	if (rank == 1)
		MPI_Irecv(incoming, LONG_SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
	MPI_Barrier(MPI_COMM_WORLD);
	compute(rank ? HEAD_START + ABSENCE : HEAD_START);
	start = seconds_now();
	if (rank == 0)
		MPI_Isend(outgoing, LONG_SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
	while (rank == 0 && seconds_now() - start < ABSENCE &&
	       counter("received_bytes") - before < LONG_SIZE)
		compute(1e-3);
	time = seconds_now() - start;
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	if (rank == 1)
		check(incoming, LONG_SIZE, seed);
	return time;
}

/* Here the sender is the one that is away. */
static double time_first_message(const char *fifo)
{
	MPI_Request request;
	double start, time;

	meet(fifo);
	if (rank == 0) {
		start = seconds_now();
		MPI_Isend(&start, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, &request);
		compute(ABSENCE);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	} else {
		MPI_Recv(&start, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	time = seconds_now() - start;
	MPI_Bcast(&time, 1, MPI_DOUBLE, 1, MPI_COMM_WORLD);
	return time;
}

/* The first sample also makes registrations, and a busy machine only adds time. */
static void print_least(const char *name, void (*call)(void))
{
	double least = 2 * ABSENCE;

	for (int i = 0; i < SAMPLES; i++) {
		double time = call ? time_call(call) : time_long_message();

		least = MIN(least, time);
	}
	print_figure(name, 0, least);
}

/* Without the hint, MPICH answers atomic operations in its own code. */
static void open_window(void *memory, size_t size)
{
	MPI_Info hints;

	MPI_Info_create(&hints);
	MPI_Info_set(hints, "accumulate_ops", "same_op");
	MPI_Win_create(memory, (MPI_Aint)size, 1, hints, MPI_COMM_WORLD, &window);
	MPI_Info_free(&hints);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
}

static void close_window(void)
{
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}

void measure_away(char **fifo)
{
	control("slowdown 0");
	outgoing = allocate(LONG_SIZE);
	incoming = allocate(LONG_SIZE);
	fill(outgoing, SHORT_SIZE, seed);
	print_figure("first-send", 0, time_first_message(*fifo));
	print_least("send", send_short);
	open_window(incoming, SHORT_SIZE);
	fill(outgoing, SHORT_SIZE, ++seed);
	print_least("put", put);
	print_least("get", get);
	close_window();
	print_least("long-message", NULL);
}

void measure_away_atomic(char **unused)
{
	(void)unused;
	control("slowdown 0");
	open_window(&sum, sizeof(sum));
	print_least("fetch-and-add", fetch_and_add);
	close_window();
}
