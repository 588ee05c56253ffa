/* SPDX-License-Identifier: BSD-2-Clause */
/* Many ranks at once: over a node's adapters, and to one receiver. */
#include "job.h"

#include <sys/param.h>
#include <unistd.h>

#define ADAPTERS 4
#define EXCHANGES 8
#define LARGEST_EXCHANGE MIB

#define BURST_SIZE KIB
#define LONGEST_BURST 1000
#define PAUSE 20e-3
#define PAUSE_SLOWDOWN 100
#define IDLE 2.0 /* real time */

static char *outgoing, *incoming;

static void fill_outgoing(struct trial *trial)
{
	fill(outgoing, trial->size * trial->count, trial->seed * ranks + rank);
}

/* The first half of the ranks is on one host. In each round they pair up anew with the second. */
static int partner(int round)
{
	int half = ranks / 2;

	return rank < half ? half + (rank + round) % half : (rank + half - round % half) % half;
}

static void exchange(struct trial *trial)
{
	for (int i = 0; i < trial->count; i++)
		MPI_Sendrecv(outgoing, (int)trial->size, MPI_BYTE, partner(i), 0,
			     incoming + i * trial->size, (int)trial->size, MPI_BYTE, partner(i), 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void check_exchange(struct trial *trial)
{
	for (int i = 0; i < trial->count; i++)
		check(incoming + i * trial->size, trial->size, trial->seed * ranks + partner(i));
}

/* Adds each adapter's counter, times the sign, to its sum. */
static void add_sent_bytes(double sums[2][ADAPTERS], int sign)
{
	for (int host = 0; rank == 0 && host < 2; host++)
		for (int i = 0; i < ADAPTERS; i++)
			sums[host][i] += sign * counter("node%d/mlx5_%d/sent_bytes", host, i);
}

static double busiest_share(const double bytes[ADAPTERS])
{
	double most = 0, total = 0;

	for (int i = 0; i < ADAPTERS; i++) {
		most = MAX(most, bytes[i]);
		total += bytes[i];
	}
	return most / MAX(total, 1);
}

void measure_spread(char **sizes)
{
	struct trial trial = {fill_outgoing, exchange, check_exchange, .count = EXCHANGES};

	outgoing = allocate(EXCHANGES * LARGEST_EXCHANGE);
	incoming = allocate(EXCHANGES * LARGEST_EXCHANGE);
	for (; *sizes; sizes++) {
		double bytes[2][ADAPTERS] = {{0}};

		trial.size = parse_number(*sizes, 1, LARGEST_EXCHANGE);
		trial.payload = (double)trial.size * trial.count * ranks;
		warm_up(&trial);
		add_sent_bytes(bytes, -1);
		run_once(&trial, slowdown_for(1, 0, 2));
		add_sent_bytes(bytes, 1);
		print_figure("busiest", trial.size,
			     MAX(busiest_share(bytes[0]), busiest_share(bytes[1])));
	}
}

static char *burst_from(int sender)
{
	return incoming + sender * BURST_SIZE * LONGEST_BURST;
}

static void pause_and_receive(struct trial *trial)
{
	if (rank == 0)
		usleep((useconds_t)(PAUSE * 1e6 * trial->slowdown));
	for (size_t at = 0; at < BURST_SIZE * trial->count; at += BURST_SIZE) {
		if (rank)
			MPI_Send(outgoing + at, BURST_SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
		for (int sender = 1; rank == 0 && sender < ranks; sender++)
			MPI_Recv(burst_from(sender) + at, BURST_SIZE, MPI_BYTE, sender, 0,
				 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
}

static void check_bursts(struct trial *trial)
{
	for (int sender = 1; rank == 0 && sender < ranks; sender++)
		check(burst_from(sender), BURST_SIZE * trial->count, trial->seed * ranks + sender);
}

/* Rank 0 has node0 to itself. */
void measure_pause(char **counts)
{
	struct trial trial = {fill_outgoing, pause_and_receive, check_bursts, .size = BURST_SIZE,
			      .count = 1};

	outgoing = allocate(BURST_SIZE * LONGEST_BURST);
	incoming = allocate(rank ? 1 : BURST_SIZE * LONGEST_BURST * ranks);
	warm_up(&trial);
	print_figure("pinned-before", 0, counter("node0/mlx5_0/pinned_bytes"));
	for (; *counts; counts++) {
		double naks = counter("node0/mlx5_0/rnr_naks");

		trial.count = (int)parse_number(*counts, 1, LONGEST_BURST);
		trial.payload = (double)BURST_SIZE * trial.count * (ranks - 1);
		run_once(&trial, PAUSE_SLOWDOWN);
		print_figure("rnr-naks", BURST_SIZE * trial.count,
			     counter("node0/mlx5_0/rnr_naks") - naks);
	}
	if (rank == 0)
		poll_until(seconds_now() + IDLE);
	print_figure("pinned-after", 0, counter("node0/mlx5_0/pinned_bytes"));
	MPI_Barrier(MPI_COMM_WORLD);
}
