/* SPDX-License-Identifier: BSD-2-Clause */
/* What the MPI programs of the wire benchmark share. Times are in seconds. */
#ifndef KEEL_BENCH_JOB_H
#define KEEL_BENCH_JOB_H

#include <stdint.h>

#include <mpi.h>

#include "../support.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define LATENCY 1e-6 /* keel-sim's default */

extern int rank, ranks;
extern double node_rate; /* bytes a second, one way, of all of a host's ports */

/* simulator.c. Counters are named as by keel-sim ctl counters. */
__attribute__((format(printf, 1, 2))) void control(const char *format, ...);
__attribute__((format(printf, 1, 2))) double counter(const char *format, ...);
int connections_between_hosts(void);

/* job.c. A pattern depends on the seed and the offset, so stale or misplaced data shows. */
void fill(void *buffer, size_t size, unsigned int seed);
void check(const void *buffer, size_t size, unsigned int seed);
void poll_until(double real_time);
void print_figure(const char *measure, size_t size, double value);
/* A barrier would connect two ranks, so rank 0 and one other meet at a named pipe. */
void meet(const char *fifo);

/* Something to time. All ranks call each step; only run() is under the clock. */
struct trial {
	void (*prepare)(struct trial *trial);
	void (*run)(struct trial *trial);
	void (*check)(struct trial *trial);
	size_t size;
	int count;	/* of messages */
	double payload; /* bytes that must cross the fabric */
	unsigned int seed, slowdown;
	/* Real times. They are set around run(), which may narrow them. */
	double start, end;
};

/* Makes a modelled time last real_time, unless keel-sim could not then keep up with the flows. */
unsigned int slowdown_for(double modelled, double real_time, int flows);
/* These return the modelled time from rank 0's start to the last end, on every rank. */
double run_once(struct trial *trial, unsigned int slowdown);
double run_best(struct trial *trial, unsigned int slowdown);
/* Makes the connections and registrations that the trial needs. */
void warm_up(struct trial *trial);

/* pair.c, for two ranks. */
void measure_ping_pong(char **sizes);
void measure_rma(char **sizes);
void measure_stream(char **sizes);
void measure_behind_bulk(char **unused);
void measure_overlap(char **size);

/* crowd.c */
void measure_spread(char **sizes);
void measure_pause(char **counts);

/* all_to_all.c */
void measure_all_to_all(char **path);

/* own_time.c. A slowdown of 0 ends it, and the clock jumps forward to the real time. */
void slow_own_time(unsigned int slowdown);
double real_seconds(void);

/* device.c */
void measure_device_direct(char **size);
void measure_device_staged(char **size);

/* trouble.c */
void measure_pulled_rail(char **place);
void measure_first_message(char **fifo);

/* away.c */
void measure_away(char **fifo);
void measure_away_atomic(char **unused);

#endif
