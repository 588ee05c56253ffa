/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Workers send to the root, finalize and exit, while the root stays outside MPI. KEEL_BUSY_SECONDS
 * after the last has gone, the root must receive everything. The ranks signal through files in
 * KEEL_SHARED_DIR, so an MPI whose MPI_Finalize waits for the root fails these cases.
 */
#include "check.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

#define ROOT 0
#define DEFAULT_BUSY_SECONDS 30
#define LONGEST_SETTING 86400

/* How long a rank waits for a signal or a message, before KEEL_TIME_SCALE. */
#define PATIENCE_SECONDS 30

/* From six workers, more than a receive queue of 256 holds; from each, less than a send queue. */
#define BLOCKING_SENDS 48
#define FREED_SENDS 100

/* Up to this size a blocking send returns without the root's help, if there is room. */
#define LARGEST_INJECT 4096

#define LARGE_SIZE 4000000

static int setting(const char *name, int fallback)
{
	const char *text = getenv(name);
	char *end;
	long value;

	if (!text)
		return fallback;
	value = strtol(text, &end, 10);
	if (end == text || *end || value < 0 || value > LONGEST_SETTING)
		fail("%s is \"%s\", not a whole number from 0 to %d", name, text, LONGEST_SETTING);
	return (int)value;
}

static time_t new_deadline(void)
{
	return time(NULL) + (time_t)PATIENCE_SECONDS * setting("KEEL_TIME_SCALE", 1);
}

static const char *signal_file(int rank)
{
	static char path[FILENAME_MAX];
	const char *directory = getenv("KEEL_SHARED_DIR");

	if (!directory)
		fail("KEEL_SHARED_DIR must name an empty directory that every rank sees");
	snprintf(path, sizeof(path), "%s/rank-%d-has-left-mpi", directory, rank);
	return path;
}

/* It may run after MPI_Finalize, so it leaves failing to whoever waits. */
static void signal_leaving(void)
{
	FILE *file = fopen(signal_file(job.rank), "w");

	if (!file || fclose(file))
		perror(signal_file(job.rank));
}

static void await_leaving(int rank)
{
	time_t deadline = new_deadline();

	while (access(signal_file(rank), F_OK)) {
		if (time(NULL) > deadline)
			fail("rank %d is still in MPI: a send or MPI_Finalize waits for the root",
			     rank);
		thrd_sleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
	}
}

/* Together they fit in a same-node ring, and each takes one block of an mlx5 send queue. */
static int injected_size(int index)
{
	return index % 8 == 7 ? LARGEST_INJECT - index / 8 * 700 : index % 9;
}

/* Together more than a sender can have in flight. The one in the middle waits for its receive. */
static int mixed_size(int index)
{
	return index == FREED_SENDS / 2 ? LARGE_SIZE : LARGEST_INJECT + 1 + index * 3701 % 26000;
}

static void send_blocking(int index, int size)
{
	uint8_t *message = new_message(size, index);

	MPI_Send(message, size, MPI_BYTE, ROOT, index, MPI_COMM_WORLD);
	free(message);
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): blind to MPI_Request_free and MPI_Test. */

/* Nothing says when the buffer may be reused, so it stays until the process ends. */
static void send_and_free_request(int index, int size)
{
	static uint8_t *messages[FREED_SENDS];
	MPI_Request request;

	messages[index] = new_message(size, index);
	MPI_Isend(messages[index], size, MPI_BYTE, ROOT, index, MPI_COMM_WORLD, &request);
	MPI_Request_free(&request);
}

/* Any tag, so that a message which is missing or out of order shows. */
static void receive(int worker, int index, int size)
{
	time_t deadline = new_deadline();
	uint8_t *buffer = new_buffer(size);
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(buffer, size, MPI_BYTE, worker, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
	for (int done = false; !done;) {
		MPI_Test(&request, &done, &status);
		if (!done && time(NULL) > deadline)
			fail("message %d from rank %d has not come", index, worker);
	}
	expect_status(&status, worker, index, size);
	consume_buffer(buffer, size, worker, index);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void run(void (*send)(int index, int size), int (*size_of)(int index), int count)
{
	struct timespec busy = {.tv_sec = setting("KEEL_BUSY_SECONDS", DEFAULT_BUSY_SECONDS)};

	if (!access(signal_file(job.rank), F_OK))
		fail("%s is left from another job", signal_file(job.rank));
	MPI_Barrier(MPI_COMM_WORLD);
	if (job.rank != ROOT) {
		await_leaving(ROOT);
		for (int index = 0; index < count; index++)
			send(index, size_of(index));
		EXPECT_EQUAL(atexit(signal_leaving), 0);
		return;
	}
	signal_leaving();
	for (int worker = 1; worker < job.ranks; worker++)
		await_leaving(worker);
	while (thrd_sleep(&busy, &busy) == -1)
		;
	for (int worker = 1; worker < job.ranks; worker++) {
		for (int index = 0; index < count; index++)
			receive(worker, index, size_of(index));
	}
}

static void finalize_after_send(void)
{
	run(send_blocking, injected_size, BLOCKING_SENDS);
}

/* MPI lets a process finalize once it has freed a send's request, even before the receive. */
static void finalize_after_free(void)
{
	run(send_and_free_request, mixed_size, FREED_SENDS);
}

const struct test_case finalize_cases[] = {
	{"finalize-after-send", finalize_after_send},
	{"finalize-after-free", finalize_after_free},
	{NULL, NULL},
};
