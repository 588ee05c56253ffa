/* SPDX-License-Identifier: BSD-2-Clause */
/* Collective calls, which make many peers talk at once. */
#include "check.h"

#include <stdlib.h>

static void broadcast(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		for (int root = 0; root < job.ranks; root++) {
			int size = typical_sizes[i];
			uint8_t *buffer = new_buffer(size);

			if (job.rank == root)
				fill_message(buffer, size, root, size);
			MPI_Bcast(buffer, size, MPI_BYTE, root, MPI_COMM_WORLD);
			consume_buffer(buffer, size, root, size);
		}
	}
}

/* Element i of each rank's terms is i * (rank + 1). */
static int64_t *new_terms(int count)
{
	int64_t *terms = allocate(count, sizeof(*terms));

	for (int i = 0; i < count; i++)
		terms[i] = (int64_t)i * (job.rank + 1);
	return terms;
}

/* Expects the sums over the first so many ranks, and clears them for the next call. */
static void consume_sums(int64_t *sums, int count, int ranks)
{
	for (int i = 0; i < count; i++) {
		EXPECT_EQUAL(sums[i], (int64_t)i * ranks * (ranks + 1) / 2);
		sums[i] = -1;
	}
}

static void reductions(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		int count = typical_sizes[i] / sizeof(int64_t) + 2;
		int root = i % job.ranks;
		int64_t *terms = new_terms(count);
		int64_t *sums = allocate(count, sizeof(*sums));

		MPI_Allreduce(terms, sums, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
		consume_sums(sums, count, job.ranks);
		MPI_Scan(terms, sums, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
		consume_sums(sums, count, job.rank + 1);
		MPI_Reduce(terms, sums, count, MPI_INT64_T, MPI_SUM, root, MPI_COMM_WORLD);
		if (job.rank == root)
			consume_sums(sums, count, job.ranks);
		free(sums);
		free(terms);
	}
}

/* One block for each rank, labelled with that rank. */
static uint8_t *new_blocks(size_t size)
{
	uint8_t *blocks = allocate(size * job.ranks, 1);

	for (int rank = 0; rank < job.ranks; rank++)
		fill_message(blocks + rank * size, size, job.rank, rank);
	return blocks;
}

/* Expects one block from each rank. */
static void consume_blocks(uint8_t *blocks, size_t size, int label)
{
	for (int rank = 0; rank < job.ranks; rank++)
		expect_message(blocks + rank * size, size, rank, label);
	free_buffer(blocks, size * job.ranks);
}

static void scatter(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		int size = typical_sizes[i], root = i % job.ranks;
		uint8_t *blocks = new_blocks(size);
		uint8_t *buffer = new_buffer(size);

		MPI_Scatter(blocks, size, MPI_BYTE, buffer, size, MPI_BYTE, root, MPI_COMM_WORLD);
		consume_buffer(buffer, size, root, job.rank);
		free(blocks);
	}
}

static void all_gather(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		int size = typical_sizes[i];
		uint8_t *message = new_message(size, size);
		uint8_t *blocks = new_buffer(size * job.ranks);

		MPI_Allgather(message, size, MPI_BYTE, blocks, size, MPI_BYTE, MPI_COMM_WORLD);
		consume_blocks(blocks, size, size);
		free(message);
	}
}

static void all_to_all(void)
{
	/* The job's memory grows with the square of its ranks. */
	const int longest = (1 << 30) / job.ranks / job.ranks;

	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes) && typical_sizes[i] <= longest; i++) {
		int size = typical_sizes[i];
		uint8_t *sent = new_blocks(size);
		uint8_t *received = new_buffer(size * job.ranks);

		MPI_Alltoall(sent, size, MPI_BYTE, received, size, MPI_BYTE, MPI_COMM_WORLD);
		consume_blocks(received, size, job.rank);
		free(sent);
	}
}

static void overlapping_collectives(void)
{
	const int size = 100000, count = 5000;
	uint8_t *sent = new_blocks(size);
	uint8_t *received = new_buffer(size * job.ranks);
	int64_t *terms = new_terms(count);
	int64_t *sums = allocate(count, sizeof(*sums));
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Ialltoall(sent, size, MPI_BYTE, received, size, MPI_BYTE, MPI_COMM_WORLD, &requests[0]);
	MPI_Iallreduce(terms, sums, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD, &requests[1]);
	MPI_Waitall(2, requests, statuses);
	consume_blocks(received, size, job.rank);
	consume_sums(sums, count, job.ranks);
	free(sums);
	free(terms);
	free(sent);
}

static void split_communicator(void)
{
	int parity = job.rank % 2, expected = 0, sum;
	MPI_Comm half;

	for (int rank = parity; rank < job.ranks; rank += 2)
		expected += rank;
	/* In reverse, so that a rank's number differs between the communicators. */
	MPI_Comm_split(MPI_COMM_WORLD, parity, job.ranks - job.rank, &half);
	MPI_Allreduce(&job.rank, &sum, 1, MPI_INT, MPI_SUM, half);
	EXPECT_EQUAL(sum, expected);
	MPI_Comm_free(&half);
}

const struct test_case collective_cases[] = {
	{"broadcast", broadcast},
	{"reductions", reductions},
	{"scatter", scatter},
	{"all-gather", all_gather},
	{"all-to-all", all_to_all},
	{"overlapping-collectives", overlapping_collectives},
	{"split-communicator", split_communicator},
	{NULL, NULL},
};
