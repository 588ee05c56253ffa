/* SPDX-License-Identifier: BSD-2-Clause */
/* One-sided calls, in each kind of window and of synchronisation. */
#include "check.h"

#include <stdlib.h>

#define ATOMIC_ROUNDS 25

/* A window is never empty, since some MPIs refuse that. */
static MPI_Win create_window(void *memory, size_t size)
{
	MPI_Win window;

	MPI_Win_create(memory, size ? size : 1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	return window;
}

static void put_with_fence(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		int size = typical_sizes[i];
		uint8_t *message = new_message(size, size);
		uint8_t *exposed = new_buffer(size);
		MPI_Win window = create_window(exposed, size);

		MPI_Win_fence(0, window);
		MPI_Put(message, size, MPI_BYTE, job.next, 0, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		expect_message(exposed, size, job.previous, size);
		MPI_Win_free(&window);
		free_buffer(exposed, size);
		free(message);
	}
}

static void get_with_lock(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		int size = typical_sizes[i];
		uint8_t *exposed = new_message(size, size);
		uint8_t *buffer = new_buffer(size);
		MPI_Win window = create_window(exposed, size);

		MPI_Win_lock(MPI_LOCK_SHARED, job.next, 0, window);
		MPI_Get(buffer, size, MPI_BYTE, job.next, 0, size, MPI_BYTE, window);
		MPI_Win_unlock(job.next, window);
		consume_buffer(buffer, size, job.next, size);
		MPI_Win_free(&window);
		free(exposed);
	}
}

static MPI_Group group_of(int rank)
{
	MPI_Group world, group;

	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &rank, &group);
	MPI_Group_free(&world);
	return group;
}

static void post_and_start(void)
{
	const int size = 70000;
	MPI_Group origin = group_of(job.previous), target = group_of(job.next);
	uint8_t *message = new_message(size, size), *exposed;
	MPI_Win window;

	MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
	MPI_Win_post(origin, 0, window);
	MPI_Win_start(target, 0, window);
	MPI_Put(message, size, MPI_BYTE, job.next, 0, size, MPI_BYTE, window);
	MPI_Win_complete(window);
	MPI_Win_wait(window);
	expect_message(exposed, size, job.previous, size);
	MPI_Win_free(&window);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	free(message);
}

/* Memory that the MPI allocates, which it could share among the ranks of a node. */
static void allocated_window(void)
{
	const int size = 500000;
	uint8_t *message = new_message(size, size), *read_back = new_buffer(size), *exposed;
	MPI_Win window;

	MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
	MPI_Win_lock_all(0, window);
	MPI_Put(message, size, MPI_BYTE, job.opposite, 0, size, MPI_BYTE, window);
	MPI_Win_flush(job.opposite, window);
	MPI_Get(read_back, size, MPI_BYTE, job.opposite, 0, size, MPI_BYTE, window);
	MPI_Win_unlock_all(window);
	MPI_Barrier(MPI_COMM_WORLD);

	expect_message(exposed, size, job.opposite_previous, size);
	MPI_Win_free(&window);
	consume_buffer(read_back, size, job.rank, size);
	free(message);
}

/* Writes to memory attached to a dynamic window, and reads it back after a flush. */
static void dynamic_window(void)
{
	const int size = 70000;
	uint8_t *message = new_message(size, size);
	uint8_t *exposed = new_buffer(size), *read_back = new_buffer(size);
	MPI_Aint local, remote;
	MPI_Win window;

	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_attach(window, exposed, size);
	MPI_Get_address(exposed, &local);
	MPI_Sendrecv(&local, 1, MPI_AINT, job.previous, 0, &remote, 1, MPI_AINT, job.next, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);

	MPI_Win_lock_all(0, window);
	MPI_Put(message, size, MPI_BYTE, job.next, remote, size, MPI_BYTE, window);
	MPI_Win_flush(job.next, window);
	MPI_Get(read_back, size, MPI_BYTE, job.next, remote, size, MPI_BYTE, window);
	MPI_Win_unlock_all(window);
	MPI_Barrier(MPI_COMM_WORLD);

	MPI_Win_detach(window, exposed);
	MPI_Win_free(&window);
	consume_buffer(read_back, size, job.rank, size);
	consume_buffer(exposed, size, job.previous, size);
	free(message);
}

/* Without these hints MPICH emulates atomic operations with messages. */
MPI_Win create_atomic_window(void *memory, size_t size, MPI_Comm communicator)
{
	MPI_Info info;
	MPI_Win window;

	MPI_Info_create(&info);
	MPI_Info_set(info, "accumulate_ops", "same_op");
	MPI_Info_set(info, "disable_shm_accumulate", "true");
	MPI_Win_create(memory, (MPI_Aint)size, 1, info, communicator, &window);
	MPI_Info_free(&info);
	return window;
}

static void accumulate(void)
{
	const int count = 1000;
	int64_t *sums = allocate(count, sizeof(*sums)), *terms = allocate(count, sizeof(*terms));
	MPI_Win window = create_atomic_window(sums, count * sizeof(*sums), MPI_COMM_WORLD);

	for (int i = 0; i < count; i++)
		terms[i] = i + job.rank;
	MPI_Win_fence(0, window);
	for (int rank = 0; rank < job.ranks; rank++)
		MPI_Accumulate(terms, count, MPI_INT64_T, rank, 0, count, MPI_INT64_T, MPI_SUM,
			       window);
	MPI_Win_fence(0, window);
	for (int i = 0; i < count; i++)
		EXPECT_EQUAL(sums[i], i * job.ranks + job.ranks * (job.ranks - 1) / 2);
	MPI_Win_free(&window);
	free(terms);
	free(sums);
}

/* All ranks draw tickets from a counter on rank 0; each number must be drawn exactly once. */
static void draw_tickets(int64_t (*draw)(MPI_Win window))
{
	const int tickets = ATOMIC_ROUNDS * job.ranks;
	int *drawn = allocate(tickets, sizeof(*drawn));
	int64_t *counter = allocate(1, sizeof(*counter));
	MPI_Win window = create_atomic_window(counter, sizeof(*counter), MPI_COMM_WORLD);

	MPI_Win_lock_all(0, window);
	for (int round = 0; round < ATOMIC_ROUNDS; round++) {
		int64_t ticket = draw(window);

		if (ticket < 0 || ticket >= tickets)
			fail("drew ticket %lld of %d", (long long)ticket, tickets);
		drawn[ticket]++;
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);

	MPI_Allreduce(MPI_IN_PLACE, drawn, tickets, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int ticket = 0; ticket < tickets; ticket++)
		EXPECT_EQUAL(drawn[ticket], 1);
	EXPECT_EQUAL(*counter, job.rank == 0 ? tickets : 0);
	free(counter);
	free(drawn);
}

static int64_t draw_by_adding(MPI_Win window)
{
	int64_t one = 1, ticket = -1;

	MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
	MPI_Win_flush(0, window);
	return ticket;
}

static int64_t draw_by_swapping(MPI_Win window)
{
	int64_t guess, found = 0;

	do {
		int64_t successor = found + 1;

		guess = found;
		MPI_Compare_and_swap(&successor, &guess, &found, MPI_INT64_T, 0, 0, window);
		MPI_Win_flush(0, window);
	} while (found != guess);
	return found;
}

static void fetch_and_add(void)
{
	draw_tickets(draw_by_adding);
}

static void compare_and_swap(void)
{
	draw_tickets(draw_by_swapping);
}

const struct test_case one_sided_cases[] = {
	{"put-with-fence", put_with_fence},
	{"get-with-lock", get_with_lock},
	{"post-and-start", post_and_start},
	{"allocated-window", allocated_window},
	{"dynamic-window", dynamic_window},
	{"accumulate", accumulate},
	{"fetch-and-add", fetch_and_add},
	{"compare-and-swap", compare_and_swap},
	{NULL, NULL},
};
