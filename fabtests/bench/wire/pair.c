/* SPDX-License-Identifier: BSD-2-Clause */
/* Latency and rate between two ranks. */
#include "job.h"

#include <math.h>
#include <sys/param.h>
#include <unistd.h>

#define LARGEST (64 * MIB)
#define LATENCY_SAMPLE 15e-3 /* real time, one way */
#define RATE_SAMPLE 0.1
#define IN_FLIGHT 64
#define BYTES_IN_FLIGHT (32 * MIB)

#define BULK_SIZE MIB
#define BULK_COUNT 4
#define BULK_HEAD_START 10e-6
#define TRIPS 3
#define OVERLAP_SAMPLES 5

enum tag {
	TAG_PING,
	TAG_BULK
};

enum bulk {
	BULK_NONE,
	BULK_MESSAGES,
	BULK_PUTS,
	BULK_GETS
};

static char *outgoing, *incoming;
static MPI_Win for_puts, for_gets;
static MPI_Request requests[2 * IN_FLIGHT];
static int request_count;
static enum bulk bulk;
static double bulk_load;
static double computing; /* modelled time */

static void allocate_buffers(size_t size)
{
	outgoing = allocate(size);
	incoming = allocate(size);
}

static void open_windows(size_t size)
{
	allocate_buffers(size);
	MPI_Win_create(incoming, (MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &for_puts);
	MPI_Win_create(outgoing, (MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &for_gets);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, for_puts);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, for_gets);
}

static void close_windows(void)
{
	MPI_Win_unlock_all(for_puts);
	MPI_Win_unlock_all(for_gets);
	MPI_Win_free(&for_puts);
	MPI_Win_free(&for_gets);
}

static void fill_outgoing(struct trial *trial)
{
	fill(outgoing, trial->size * trial->count, 2 * trial->seed + rank);
}

static void check_both(struct trial *trial)
{
	check(incoming, trial->size * trial->count, 2 * trial->seed + !rank);
}

static void check_first(struct trial *trial)
{
	if (rank == 0)
		check_both(trial);
}

static void check_second(struct trial *trial)
{
	if (rank == 1)
		check_both(trial);
}

static void round_trip(const void *out, void *in, size_t size)
{
	if (rank == 0)
		MPI_Send(out, (int)size, MPI_BYTE, 1, TAG_PING, MPI_COMM_WORLD);
	MPI_Recv(in, (int)size, MPI_BYTE, !rank, TAG_PING, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		MPI_Send(out, (int)size, MPI_BYTE, 0, TAG_PING, MPI_COMM_WORLD);
}

/* Rank 1's send may wait for an answer, which is no part of the round trip. */
static void ping_pong(struct trial *trial)
{
	round_trip(outgoing, incoming, trial->size);
	if (rank == 1)
		trial->end = trial->start;
}

static void put(struct trial *trial)
{
	if (rank == 1)
		return;
	MPI_Put(outgoing, (int)trial->size, MPI_BYTE, 1, 0, (int)trial->size, MPI_BYTE, for_puts);
	MPI_Win_flush(1, for_puts);
}

static void get(struct trial *trial)
{
	if (rank == 1)
		return;
	MPI_Get(incoming, (int)trial->size, MPI_BYTE, 1, 0, (int)trial->size, MPI_BYTE, for_gets);
	MPI_Win_flush(1, for_gets);
}

static void print_latencies(const char *name, struct trial trial, int messages, char **sizes)
{
	trial.prepare = fill_outgoing;
	trial.count = 1;
	for (; *sizes; sizes++) {
		double size = (double)(trial.size = parse_number(*sizes, 1, LARGEST));
		unsigned int slowdown = slowdown_for(LATENCY + size / node_rate, LATENCY_SAMPLE, 1);

		trial.payload = messages * size;
		warm_up(&trial);
		print_figure(name, trial.size, run_best(&trial, slowdown) / messages);
	}
}

void measure_ping_pong(char **sizes)
{
	allocate_buffers(LARGEST);
	print_latencies("ping-pong", (struct trial){.run = ping_pong, .check = check_both}, 2,
			sizes);
}

void measure_rma(char **sizes)
{
	open_windows(LARGEST);
	print_latencies("put", (struct trial){.run = put, .check = check_second}, 1, sizes);
	print_latencies("get", (struct trial){.run = get, .check = check_first}, 1, sizes);
	close_windows();
}

static void start_messages(const struct trial *trial, bool receives, bool sends)
{
	for (int i = 0; receives && i < trial->count; i++)
		MPI_Irecv(incoming + i * trial->size, (int)trial->size, MPI_BYTE, !rank, TAG_BULK,
			  MPI_COMM_WORLD, &requests[request_count++]);
	for (int i = 0; sends && i < trial->count; i++)
		MPI_Isend(outgoing + i * trial->size, (int)trial->size, MPI_BYTE, !rank, TAG_BULK,
			  MPI_COMM_WORLD, &requests[request_count++]);
}

static void finish_messages(void)
{
	MPI_Status statuses[2 * IN_FLIGHT];

	MPI_Waitall(request_count, requests, statuses);
	request_count = 0;
}

static void stream_one_way(struct trial *trial)
{
	start_messages(trial, rank == 1, rank == 0);
	finish_messages();
}

static void stream_both_ways(struct trial *trial)
{
	start_messages(trial, true, true);
	finish_messages();
}

static void print_rate(const char *name, struct trial *trial, int flows)
{
	double bytes = (double)trial->size * trial->count;

	trial->payload = flows * bytes;
	warm_up(trial);
	print_figure(name, trial->size,
		     bytes / run_best(trial, slowdown_for(bytes / node_rate, RATE_SAMPLE, flows)));
}

void measure_stream(char **sizes)
{
	struct trial trial = {.prepare = fill_outgoing};

	allocate_buffers(LARGEST);
	for (; *sizes; sizes++) {
		trial.size = parse_number(*sizes, 1, LARGEST);
		trial.count = (int)MIN(IN_FLIGHT, howmany(BYTES_IN_FLIGHT, trial.size));
		trial.run = stream_one_way;
		trial.check = check_second;
		print_rate("one-way", &trial, 1);
		trial.run = stream_both_ways;
		trial.check = check_both;
		print_rate("both-ways", &trial, 2);
	}
}

static void start_bulk(const struct trial *trial)
{
	int size = (int)trial->size;

	start_messages(trial, bulk == BULK_MESSAGES, bulk == BULK_MESSAGES);
	for (MPI_Aint at = 0; at < (MPI_Aint)trial->count * size; at += size) {
		if (bulk == BULK_PUTS)
			MPI_Put(outgoing + at, size, MPI_BYTE, !rank, at, size, MPI_BYTE, for_puts);
		else if (bulk == BULK_GETS)
			MPI_Get(incoming + at, size, MPI_BYTE, !rank, at, size, MPI_BYTE, for_gets);
	}
}

/* Keeps the slowest round trip, and how full the fabric was during it. */
static void ping_behind_bulk(struct trial *trial)
{
	double slowest = 0;

	start_bulk(trial);
	poll_until(trial->start + BULK_HEAD_START * trial->slowdown);
	for (unsigned int i = 0; i < TRIPS; i++) {
		double bytes = rank ? 0 : counter("received_bytes"), start = seconds_now(), time;
		char out[8], in[8];

		fill(out, sizeof(out), 2 * i + rank);
		round_trip(out, in, sizeof(in));
		time = seconds_now() - start;
		check(in, sizeof(in), 2 * i + !rank);
		if (rank == 1 || time < slowest)
			continue;
		slowest = time;
		bulk_load = (counter("received_bytes") - bytes) * trial->slowdown / time / 2 /
			    node_rate;
	}
	trial->end = trial->start + slowest;
}

static void finish_bulk(struct trial *trial)
{
	finish_messages();
	MPI_Win_flush(!rank, for_puts);
	MPI_Win_flush(!rank, for_gets);
	MPI_Barrier(MPI_COMM_WORLD);
	check_both(trial);
}

void measure_behind_bulk(char **unused)
{
	static const char *const names[][2] = {{"idle", "idle-load"},
					       {"messages", "messages-load"},
					       {"puts", "puts-load"},
					       {"gets", "gets-load"}};
	struct trial trial = {fill_outgoing, ping_behind_bulk, finish_bulk, .size = BULK_SIZE};

	(void)unused;
	open_windows(BULK_COUNT * BULK_SIZE);
	for (bulk = BULK_NONE; bulk <= BULK_GETS; bulk++) {
		double rough;

		trial.count = bulk ? BULK_COUNT : 0;
		trial.payload = 2.0 * trial.count * BULK_SIZE;
		warm_up(&trial);
		/* A round trip may take 2 microseconds or 700, and the factor has to suit it. */
		rough = run_once(&trial, slowdown_for(100 * LATENCY, LATENCY_SAMPLE, 2));
		rough = rough < 50 * LATENCY ? 2 * LATENCY : rough;
		print_figure(names[bulk][0], 8,
			     run_best(&trial, slowdown_for(rough, LATENCY_SAMPLE, 2)) / 2);
		print_figure(names[bulk][1], 8, bulk_load);
	}
	close_windows();
}

/* The receive is posted first, so that no stack can start the transfer within MPI_Irecv. */
static void post_early_receive(struct trial *trial)
{
	fill_outgoing(trial);
	start_messages(trial, rank == 1, false);
}

/* Sleeping stands for computing, and leaves the processors to the simulator. */
static void send_and_compute(struct trial *trial)
{
	start_messages(trial, false, rank == 0);
	usleep((useconds_t)(computing * trial->slowdown * 1e6));
	finish_messages();
}

/* The factor stays fixed: a larger one would shrink the stacks' own delays, which count here. */
static double least_time(struct trial *trial, unsigned int slowdown)
{
	double least = INFINITY;

	for (int i = 0; i < OVERLAP_SAMPLES; i++)
		least = fmin(least, run_once(trial, slowdown));
	return least;
}

/*
 * Both ranks compute for as long as the transfer takes alone. What it adds to that is not hidden.
 */
void measure_overlap(char **size)
{
	struct trial trial = {.prepare = post_early_receive,
			      .run = send_and_compute,
			      .check = check_second,
			      .size = parse_number(*size, 1, LARGEST),
			      .count = 1};
	unsigned int slowdown = slowdown_for((double)trial.size / node_rate, RATE_SAMPLE, 1);
	double exposed;

	allocate_buffers(trial.size);
	trial.payload = (double)trial.size;
	warm_up(&trial);
	computing = least_time(&trial, slowdown);
	exposed = fmax(0, least_time(&trial, slowdown) - computing);
	print_figure("hidden", trial.size, fmax(0, 1 - exposed / computing));
	print_figure("exposed", trial.size, exposed * slowdown);
}
