/* SPDX-License-Identifier: BSD-2-Clause */
/* Threads that communicate at the same time, each with a communicator of its own. */
#include "check.h"

#include <pthread.h>
#include <stdlib.h>

#define THREADS 3
#define ROUNDS 3
#define SIZES ARRAY_SIZE(typical_sizes)
#define PUT_SIZE 70000

struct exposed {
	int64_t counter;
	uint8_t bytes[PUT_SIZE];
};

struct thread {
	pthread_t id;
	int index;
	MPI_Comm communicator;
	MPI_Win window;
	struct exposed *exposed; /* NULL without a window */
};

/* All threads use the same tags, so only the communicator keeps their messages apart. */
static void exchange_messages(const struct thread *thread, int label)
{
	uint8_t *messages[SIZES], *buffers[SIZES];
	MPI_Request requests[2 * SIZES];
	MPI_Status statuses[2 * SIZES];

	for (int i = 0; i < (int)SIZES; i++) {
		buffers[i] = new_buffer(typical_sizes[i]);
		messages[i] = new_message(typical_sizes[i], label + i);
	}
	for (int i = 0; i < (int)SIZES; i++) {
		MPI_Irecv(buffers[i], typical_sizes[i], MPI_BYTE, job.opposite_previous, i,
			  thread->communicator, &requests[i]);
		MPI_Isend(messages[i], typical_sizes[i], MPI_BYTE, job.opposite, i,
			  thread->communicator, &requests[SIZES + i]);
	}
	MPI_Waitall(2 * SIZES, requests, statuses);
	for (int i = 0; i < (int)SIZES; i++) {
		expect_status(&statuses[i], job.opposite_previous, i, typical_sizes[i]);
		consume_buffer(buffers[i], typical_sizes[i], job.opposite_previous, label + i);
		free(messages[i]);
	}
}

static void access_window(const struct thread *thread, int round, int label)
{
	const MPI_Aint place = offsetof(struct exposed, bytes);
	uint8_t *message = new_message(PUT_SIZE, label), *read_back = new_buffer(PUT_SIZE);
	int64_t one = 1, before = -1;

	MPI_Win_lock_all(MPI_MODE_NOCHECK, thread->window);
	MPI_Put(message, PUT_SIZE, MPI_BYTE, job.opposite, place, PUT_SIZE, MPI_BYTE,
		thread->window);
	MPI_Fetch_and_op(&one, &before, MPI_INT64_T, job.opposite, 0, MPI_SUM, thread->window);
	MPI_Win_flush(job.opposite, thread->window);
	MPI_Get(read_back, PUT_SIZE, MPI_BYTE, job.opposite, place, PUT_SIZE, MPI_BYTE,
		thread->window);
	MPI_Win_unlock_all(thread->window);
	EXPECT_EQUAL(before, round);
	consume_buffer(read_back, PUT_SIZE, job.rank, label);

	MPI_Barrier(thread->communicator);
	expect_message(thread->exposed->bytes, PUT_SIZE, job.opposite_previous, label);
	MPI_Barrier(thread->communicator);
	free(message);
}

static void *communicate(void *argument)
{
	const struct thread *thread = argument;

	for (int round = 0; round < ROUNDS; round++) {
		int label = (round * THREADS + thread->index) * (int)SIZES;

		exchange_messages(thread, label);
		if (thread->exposed)
			access_window(thread, round, label);
	}
	return NULL;
}

/* The order in which they are made is how an MPI gives each its context or VCI. */
static void make_communicators(struct thread *threads)
{
	int level;

	MPI_Query_thread(&level);
	EXPECT_EQUAL(level, MPI_THREAD_MULTIPLE);
	for (int i = 0; i < THREADS; i++) {
		threads[i] = (struct thread){.index = i};
		MPI_Comm_dup(MPI_COMM_WORLD, &threads[i].communicator);
	}
}

static void run_threads(struct thread *threads)
{
	for (int i = 0; i < THREADS; i++)
		EXPECT_EQUAL(pthread_create(&threads[i].id, NULL, communicate, &threads[i]), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i].id, NULL);
}

static void messages_and_windows(void)
{
	struct thread threads[THREADS];

	make_communicators(threads);
	for (struct thread *thread = threads; thread < threads + THREADS; thread++) {
		thread->exposed = allocate(1, sizeof(*thread->exposed));
		thread->window = create_atomic_window(thread->exposed, sizeof(*thread->exposed),
						      thread->communicator);
	}
	run_threads(threads);
	for (struct thread *thread = threads; thread < threads + THREADS; thread++) {
		MPI_Win_free(&thread->window);
		MPI_Comm_free(&thread->communicator);
		EXPECT_EQUAL(thread->exposed->counter, ROUNDS);
		free(thread->exposed);
	}
}

/*
 * With mtl_ofi_thread_grouping, Open MPI 5 goes on polling the closed CQ of a communicator that was
 * freed. So this frees none, and makes no window, which would.
 */
static void messages_only(void)
{
	struct thread threads[THREADS];

	make_communicators(threads);
	run_threads(threads);
}

const struct test_case threads_cases[] = {
	{"threads", messages_and_windows},
	{"threads-messages", messages_only},
	{NULL, NULL},
};
