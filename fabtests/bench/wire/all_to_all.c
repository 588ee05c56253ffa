/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Every rank sends 8 bytes to every other, while firmware commands take time. MPI_Alltoall would
 * relay so few bytes through a handful of peers. The ranks keep in step through a shared file,
 * since a barrier of MPI's would make connections.
 */
#include "job.h"

#include <fcntl.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MESSAGE 8
#define COMMAND_TIME 200 /* modelled microseconds */
#define ROUNDS 7
#define FIRST_SLOWDOWN 1000
#define MOST_SLOWDOWN 1000000
#define MOST_COMMAND_SLOWDOWN 2000
#define ROUND_TIME 4.0	  /* real seconds that a later round is meant to last */
#define NAP 5000	  /* real microseconds; the ranks are far more than the cores */
#define QUIET_TIME 300000 /* the same, without a command */
#define POLLS_PER_NAP 16

struct board {
	atomic_int arrivals;
	unsigned int slowdown;
	double commands; /* when the last round ended */
	double ends[];
};

static struct board *board;
static char *outgoing, *incoming;
static MPI_Request *requests;

/* A rank that waits inside MPI_Isend() and yields must nap like any other that waits. */
int sched_yield(void)
{
	return board ? usleep(NAP) : (int)syscall(SYS_sched_yield);
}

static void open_board(const char *path)
{
	size_t size = sizeof(*board) + ranks * sizeof(board->ends[0]);
	int fd = open(path, O_RDWR | O_CREAT, 0600);

	if (fd < 0 || ftruncate(fd, (off_t)size))
		err(EXIT_FAILURE, "%s", path);
	board = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (board == MAP_FAILED)
		err(EXIT_FAILURE, "%s", path);
	close(fd);
}

/* A rank that has finished still serves the others. */
static void wait_for_all(void)
{
	static int expected;
	int found;

	expected += ranks;
	board->arrivals++;
	while (board->arrivals < expected) {
		for (int i = 0; i < POLLS_PER_NAP; i++)
			MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
		usleep(NAP);
	}
}

static unsigned int seed_for(int round, int sender, int receiver)
{
	return (round * ranks + sender) * ranks + receiver;
}

static void exchange(void)
{
	int count = 0, done;

	for (int step = 1; step < ranks; step++) {
		int peer = (rank + ranks - step) % ranks;

		MPI_Irecv(incoming + peer * MESSAGE, MESSAGE, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
			  &requests[count++]);
	}
	for (int step = 1; step < ranks; step++) {
		int peer = (rank + step) % ranks;

		MPI_Isend(outgoing + peer * MESSAGE, MESSAGE, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
			  &requests[count++]);
	}
	for (int finished = 0, polls = 0; finished < count; finished += done) {
		MPI_Test(&requests[finished], &done, MPI_STATUS_IGNORE);
		if (!done && ++polls % POLLS_PER_NAP == 0)
			usleep(NAP);
	}
}

static void set_pace(unsigned int slowdown)
{
	board->slowdown = slowdown;
	control("slowdown %u", slowdown);
	control("slow-commands %juus",
		(uintmax_t)COMMAND_TIME * MIN(slowdown, MOST_COMMAND_SLOWDOWN));
}

/* Only rank 0's slowdown and result count: the modelled time from the start to the last end. */
static double run_round(int round, unsigned int slowdown)
{
	double start, end = 0;

	for (int peer = 0; peer < ranks; peer++)
		fill(outgoing + peer * MESSAGE, MESSAGE, seed_for(round, rank, peer));
	wait_for_all();
	if (rank == 0) {
		control("wait-idle");
		set_pace(slowdown);
		while (board->arrivals % ranks != ranks - 1)
			usleep(NAP);
	}
	start = real_seconds();
	wait_for_all();
	slow_own_time(board->slowdown);
	exchange();
	board->ends[rank] = real_seconds();
	wait_for_all();
	if (rank == 0) {
		board->commands = counter("commands");
		set_pace(0);
	}
	wait_for_all();
	slow_own_time(0);
	for (int peer = 0; peer < ranks; peer++) {
		if (peer != rank)
			check(incoming + peer * MESSAGE, MESSAGE, seed_for(round, peer, rank));
		end = MAX(end, board->ends[peer]);
	}
	return (end - start) / slowdown;
}

/* Time for what a stack does between two rounds: delayed acknowledgements, or further queues. */
static void rest(void)
{
	for (double before = -1, now; rank == 0 && (now = counter("commands")) != before;
	     before = now)
		usleep(QUIET_TIME);
	for (int i = 0; i < 4; i++)
		wait_for_all();
}

/* The growth of a counter since *last, for each rank. */
static double per_rank(const char *name, double *last)
{
	double before = *last;

	*last = rank ? 0 : counter("%s", name);
	return (*last - before) / ranks;
}

/*
 * The hosts and a busy machine only add time, and less of it at a larger factor. So the factor
 * grows from round to round, and the least of the later times counts. At a large factor a
 * command would take minutes, so it is cut short, and a round that has one does not count.
 */
void measure_all_to_all(char **path)
{
	double commands = 0, wqes = 0, dc_wqes = 0, slowdown = FIRST_SLOWDOWN, time;
	double least = INFINITY, later_commands = 0;

	outgoing = allocate(ranks * MESSAGE);
	incoming = allocate(ranks * MESSAGE);
	requests = allocate(2 * ranks * sizeof(MPI_Request));
	open_board(*path);
	wait_for_all();
	print_figure("commands-before", 0, per_rank("commands", &commands));
	time = run_round(0, FIRST_SLOWDOWN);
	print_figure("first", MESSAGE, time);
	print_figure("commands-first", 0, (board->commands - commands) / ranks);
	commands = board->commands;
	per_rank("wqes", &wqes);
	per_rank("dc_wqes", &dc_wqes);
	for (int round = 1; round < ROUNDS; round++) {
		double made;

		rest();
		later_commands += per_rank("commands", &commands);
		if (rank == 0)
			slowdown = MIN(MAX(ROUND_TIME / time, slowdown), MOST_SLOWDOWN);
		time = run_round(round, (unsigned int)slowdown);
		made = board->commands - commands;
		if (made == 0 || slowdown <= MOST_COMMAND_SLOWDOWN)
			least = MIN(least, time);
		print_figure("round", round + 1, time);
	}
	later_commands += per_rank("commands", &commands);
	print_figure("later", MESSAGE, least);
	print_figure("commands-later", 0, later_commands);
	print_figure("wqes", 0, per_rank("wqes", &wqes) / (ROUNDS - 1));
	print_figure("dc-wqes", 0, per_rank("dc_wqes", &dc_wqes) / (ROUNDS - 1));
	wait_for_all();
}
