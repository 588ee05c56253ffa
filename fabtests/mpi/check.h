/* SPDX-License-Identifier: BSD-2-Clause */
/* What the cases of keel-mpi-check share. Any failure aborts the job. */
#ifndef KEEL_MPI_CHECK_H
#define KEEL_MPI_CHECK_H

#include <stddef.h>
#include <stdint.h>

#include <mpi.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define GUARD_SIZE 64

#define EXPECT_EQUAL(actual, expected) \
	expect_equal((actual), (expected), #actual, __FILE__, __LINE__)

/* Runs on every rank. A list of cases ends with one that has no name. */
struct test_case {
	const char *name;
	void (*run)(void);
};

extern const struct test_case point_to_point_cases[];
extern const struct test_case matching_cases[];
extern const struct test_case collective_cases[];
extern const struct test_case one_sided_cases[];
extern const struct test_case device_cases[];
/* These need MPI_THREAD_MULTIPLE, which would change the paths that the other cases take. */
extern const struct test_case threads_cases[];
/* Nothing but MPI_Finalize may follow one of these. */
extern const struct test_case finalize_cases[];

/* The ranks form a ring: each sends to the next and receives from the previous. */
struct job {
	int rank;
	int ranks;
	int next;
	int previous;
	/* The same half the ring away, and so on the other one of two nodes. */
	int opposite;
	int opposite_previous;
	const char *current_case;
};

extern struct job job;

/* One size or more of every protocol, for cases that need not try them all. */
extern const int typical_sizes[6];

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void expect_equal(long long actual, long long expected, const char *text, const char *file,
		  int line);
void expect_status(const MPI_Status *status, int source, int tag, int size);

/* A message's bytes depend on who sent it, on a label that the case picks, and on their offset. */
void fill_message(uint8_t *bytes, size_t size, int sender, int label);
void expect_message(const uint8_t *bytes, size_t size, int sender, int label);

/* A message from this rank. The caller frees it. */
uint8_t *new_message(size_t size, int label);

/* Room for a message, followed by guard bytes. */
uint8_t *new_buffer(size_t size);
/* Frees a buffer, after checking that nothing was written past its size. */
void free_buffer(uint8_t *buffer, size_t size);
/* expect_message() and free_buffer(). */
void consume_buffer(uint8_t *buffer, size_t size, int sender, int label);

void *allocate(size_t count, size_t size);

/* A window whose atomic operations every MPI hands to libfabric. It takes one kind of them. */
MPI_Win create_atomic_window(void *memory, size_t size, MPI_Comm communicator);

#endif
