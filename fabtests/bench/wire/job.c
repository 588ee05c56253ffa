/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: wire-mpi MEASURE GIGABITS ARGUMENT...
 *
 * Times trials under keel-sim's clock. All ranks are on one real machine, so they can compare their
 * times. Rank 0 prints the figures.
 */
#include "job.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define SIMULATOR_RATE 400e6 /* bytes in a real second, which leaves it time to spare */
#define SETTLING 2e-3
#define WARM_UPS 2
#define MOST_SAMPLES 7
#define AGREEMENT 1.01

int rank, ranks;
double node_rate;

static uint64_t word_at(size_t offset, unsigned int seed)
{
	return (offset + 8) * UINT64_C(0x9e3779b97f4a7c15) + seed * UINT64_C(0x0101010101010101);
}

void fill(void *buffer, size_t size, unsigned int seed)
{
	size_t offset = 0;
	uint64_t word = word_at(offset, seed);

	for (; offset + sizeof(word) <= size; word = word_at(offset += sizeof(word), seed))
		memcpy((char *)buffer + offset, &word, sizeof(word));
	memcpy((char *)buffer + offset, &word, size - offset);
}

void check(const void *buffer, size_t size, unsigned int seed)
{
	size_t offset = 0;
	uint64_t word = word_at(offset, seed);

	while (offset + sizeof(word) <= size &&
	       !memcmp((const char *)buffer + offset, &word, sizeof(word)))
		word = word_at(offset += sizeof(word), seed);
	if (memcmp((const char *)buffer + offset, &word, MIN(sizeof(word), size - offset)) != 0)
		errx(EXIT_FAILURE, "rank %d: wrong data near byte %zu of %zu", rank, offset, size);
}

void poll_until(double real_time)
{
	int found;

	while (seconds_now() < real_time) {
		MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
		usleep(1);
	}
}

void meet(const char *fifo)
{
	int fd = open(fifo, rank ? O_RDONLY : O_WRONLY);

	if (fd < 0)
		err(EXIT_FAILURE, "%s", fifo);
	close(fd);
}

void print_figure(const char *measure, size_t size, double value)
{
	if (rank == 0)
		printf("figure %s %zu %.6g\n", measure, size, value);
	fflush(stdout);
}

unsigned int slowdown_for(double modelled, double real_time, int flows)
{
	return (unsigned int)ceil(MAX(real_time / modelled, flows * node_rate / SIMULATOR_RATE));
}

/*
 * Rank 0 starts the clock once the message that gives the time of the start has had time to pass.
 */
static void start_together(struct trial *trial)
{
	MPI_Barrier(MPI_COMM_WORLD);
	trial->start = seconds_now() + ranks * SETTLING;
	MPI_Bcast(&trial->start, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	if (rank == 0) {
		poll_until(trial->start - SETTLING / 2);
		control("slowdown %u", trial->slowdown);
	}
	poll_until(trial->start);
}

double run_once(struct trial *trial, unsigned int slowdown)
{
	double before = rank ? 0 : counter("received_bytes"), end, time;

	trial->slowdown = slowdown;
	trial->seed++;
	trial->end = 0;
	trial->prepare(trial);
	start_together(trial);
	trial->run(trial);
	trial->end = trial->end ? trial->end : seconds_now();
	MPI_Reduce(&trial->end, &end, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
	if (rank == 0) {
		control("slowdown 0");
		time = (end - trial->start) / MAX(slowdown, 1);
	}
	MPI_Bcast(&time, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	trial->check(trial);
	if (rank == 0 && counter("received_bytes") - before < trial->payload)
		errx(EXIT_FAILURE, "the data did not cross the simulated fabric");
	return time;
}

/*
 * The hosts and a busy machine only add time, and less of it at a larger factor. So the factor
 * grows until two samples bear each other out, and the least counts.
 */
double run_best(struct trial *trial, unsigned int slowdown)
{
	double best = run_once(trial, slowdown), second = INFINITY;

	for (int i = 1; i < MOST_SAMPLES && second > best * AGREEMENT; i++) {
		double time = run_once(trial, slowdown += slowdown / 2);

		second = MIN(second, MAX(best, time));
		best = MIN(best, time);
	}
	return best;
}

void warm_up(struct trial *trial)
{
	for (int i = 0; i < WARM_UPS; i++) {
		run_once(trial, 0);
		/* A stack may finish connecting in the background. */
		poll_until(seconds_now() + 3 * SETTLING);
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*measure)(char **arguments);
	} measures[] = {
		{"ping-pong", measure_ping_pong},
		{"rma", measure_rma},
		{"stream", measure_stream},
		{"behind-bulk", measure_behind_bulk},
		{"overlap", measure_overlap},
		{"spread", measure_spread},
		{"pause", measure_pause},
		{"all-to-all", measure_all_to_all},
		{"pulled-rail", measure_pulled_rail},
		{"first-message", measure_first_message},
		{"device-direct", measure_device_direct},
		{"device-staged", measure_device_staged},
		{"away", measure_away},
		{"away-atomic", measure_away_atomic},
	};

	for (size_t i = 0; argc > 2 && i < sizeof(measures) / sizeof(measures[0]); i++) {
		if (strcmp(argv[1], measures[i].name) != 0)
			continue;
		node_rate = (double)parse_number(argv[2], 1, 100000) * 1e9 / 8;
		MPI_Init(NULL, NULL);
		MPI_Comm_rank(MPI_COMM_WORLD, &rank);
		MPI_Comm_size(MPI_COMM_WORLD, &ranks);
		measures[i].measure(argv + 3);
		MPI_Finalize();
		return EXIT_SUCCESS;
	}
	errx(EXIT_FAILURE, "fabtests/bench/wire/run starts this program");
}
