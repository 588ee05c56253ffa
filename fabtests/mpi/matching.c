/* SPDX-License-Identifier: BSD-2-Clause */
/* Which receive gets which message: order, tags, wildcards, probes, cancellation, truncation. */
#include "check.h"

#include <stdlib.h>

#define BURST 48
#define TAG 3

/* Messages of mixed sizes, all in flight at once. Each is labelled with its index. */
struct burst {
	uint8_t *messages[BURST];
	MPI_Request requests[BURST];
};

static int size_in_burst(int index)
{
	return typical_sizes[index % ARRAY_SIZE(typical_sizes)];
}

static int largest_size(void)
{
	return typical_sizes[ARRAY_SIZE(typical_sizes) - 1];
}

/* Message i has tag i * tag_step. */
static void start_burst(struct burst *burst, int destination, int tag_step)
{
	for (int i = 0; i < BURST; i++) {
		burst->messages[i] = new_message(size_in_burst(i), i);
		MPI_Isend(burst->messages[i], size_in_burst(i), MPI_BYTE, destination, i * tag_step,
			  MPI_COMM_WORLD, &burst->requests[i]);
	}
}

static void finish_burst(struct burst *burst)
{
	MPI_Status statuses[BURST];

	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it skips start_burst()'s loop. */
	MPI_Waitall(BURST, burst->requests, statuses);
	for (int i = 0; i < BURST; i++)
		free(burst->messages[i]);
}

/* Expects that a receive for wanted_tag gets the previous rank's message of this index and tag. */
static void receive_from_burst(int wanted_tag, int index, int tag)
{
	int size = size_in_burst(index);
	uint8_t *buffer = new_buffer(size);
	MPI_Status status;

	MPI_Recv(buffer, size, MPI_BYTE, job.previous, wanted_tag, MPI_COMM_WORLD, &status);
	expect_status(&status, job.previous, tag, size);
	consume_buffer(buffer, size, job.previous, index);
}

static void no_overtaking(void)
{
	struct burst burst;

	start_burst(&burst, job.next, 0);
	for (int i = 0; i < BURST; i++)
		receive_from_burst(0, i, 0);
	finish_burst(&burst);
}

static void tags_in_reverse(void)
{
	struct burst burst;

	start_burst(&burst, job.next, 1);
	for (int i = BURST - 1; i >= 0; i--)
		receive_from_burst(i, i, i);
	finish_burst(&burst);
}

static void any_tag(void)
{
	struct burst burst;

	start_burst(&burst, job.next, 1);
	for (int i = 0; i < BURST; i++)
		receive_from_burst(MPI_ANY_TAG, i, i);
	finish_burst(&burst);
}

static void collect_bursts(void)
{
	int *received = allocate(job.ranks, sizeof(*received));
	uint8_t *buffer = new_buffer(largest_size());

	for (int i = 0; i < BURST * (job.ranks - 1); i++) {
		MPI_Status status;
		int source, index;

		MPI_Recv(buffer, largest_size(), MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG,
			 MPI_COMM_WORLD, &status);
		source = status.MPI_SOURCE;
		if (source < 1 || source >= job.ranks)
			fail("a message claims to come from rank %d", source);
		index = received[source]++;
		expect_status(&status, source, index, size_in_burst(index));
		expect_message(buffer, size_in_burst(index), source, index);
	}
	free_buffer(buffer, largest_size());
	free(received);
}

static void any_source(void)
{
	struct burst burst;

	if (job.rank == 0) {
		collect_bursts();
		return;
	}
	start_burst(&burst, 0, 1);
	finish_burst(&burst);
}

/* Receives that could all take the same message get messages in the order of their posting. */
static void wildcards_in_order(void)
{
	uint8_t *buffers[BURST];
	MPI_Request requests[BURST];
	MPI_Status statuses[BURST];
	struct burst burst;

	for (int i = 0; i < BURST; i++) {
		buffers[i] = new_buffer(size_in_burst(i));
		MPI_Irecv(buffers[i], size_in_burst(i), MPI_BYTE,
			  i & 1 ? MPI_ANY_SOURCE : job.previous, i & 2 ? MPI_ANY_TAG : 0,
			  MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	start_burst(&burst, job.next, 0);
	MPI_Waitall(BURST, requests, statuses);
	for (int i = 0; i < BURST; i++) {
		expect_status(&statuses[i], job.previous, 0, size_in_burst(i));
		consume_buffer(buffers[i], size_in_burst(i), job.previous, i);
	}
	finish_burst(&burst);
}

static void separate_communicators(void)
{
	int sent[2] = {job.rank, job.rank + job.ranks}, received;
	MPI_Request requests[2];
	MPI_Status statuses[2];
	MPI_Comm twin;

	MPI_Comm_dup(MPI_COMM_WORLD, &twin);
	MPI_Isend(&sent[0], 1, MPI_INT, job.next, TAG, MPI_COMM_WORLD, &requests[0]);
	MPI_Isend(&sent[1], 1, MPI_INT, job.next, TAG, twin, &requests[1]);
	MPI_Recv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, twin, MPI_STATUS_IGNORE);
	EXPECT_EQUAL(received, job.previous + job.ranks);
	MPI_Recv(&received, 1, MPI_INT, job.previous, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	EXPECT_EQUAL(received, job.previous);
	MPI_Waitall(2, requests, statuses);
	MPI_Comm_free(&twin);
}

static void probe(void)
{
	struct burst burst;
	MPI_Status status;
	int found;

	start_burst(&burst, job.next, 1);
	for (int i = 0; i < BURST; i++) {
		MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		expect_status(&status, job.previous, i, size_in_burst(i));
		MPI_Iprobe(job.previous, BURST, MPI_COMM_WORLD, &found, &status);
		EXPECT_EQUAL(found, 0);
		receive_from_burst(i, i, i);
	}
	finish_burst(&burst);
}

/* Claims every message before receiving any, and then receives them backwards. */
static void matched_probe(void)
{
	MPI_Message claimed[BURST];
	struct burst burst;
	MPI_Status status;

	start_burst(&burst, job.next, 0);
	for (int i = 0; i < BURST; i++) {
		MPI_Mprobe(job.previous, 0, MPI_COMM_WORLD, &claimed[i], &status);
		expect_status(&status, job.previous, 0, size_in_burst(i));
	}
	for (int i = BURST - 1; i >= 0; i--) {
		uint8_t *buffer = new_buffer(size_in_burst(i));

		MPI_Mrecv(buffer, size_in_burst(i), MPI_BYTE, &claimed[i], &status);
		consume_buffer(buffer, size_in_burst(i), job.previous, i);
	}
	finish_burst(&burst);
}

static void cancel_receive(void)
{
	int untouched = -1, received, cancelled;
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(&untouched, 1, MPI_INT, job.previous, TAG, MPI_COMM_WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	EXPECT_EQUAL(cancelled, 1);

	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Sendrecv(&job.rank, 1, MPI_INT, job.next, TAG, &received, 1, MPI_INT, job.previous, TAG,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	EXPECT_EQUAL(received, job.previous);
	EXPECT_EQUAL(untouched, -1);
}

static void receive_half(MPI_Comm tolerant, int size)
{
	uint8_t *message = new_message(size, size);
	uint8_t *buffer = new_buffer(size / 2);
	MPI_Request request;
	MPI_Status status;
	int error, error_class;

	MPI_Isend(message, size, MPI_BYTE, job.next, TAG, tolerant, &request);
	error = MPI_Recv(buffer, size / 2, MPI_BYTE, job.previous, TAG, tolerant, &status);
	MPI_Error_class(error, &error_class);
	EXPECT_EQUAL(error_class, MPI_ERR_TRUNCATE);
	EXPECT_EQUAL(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
	free_buffer(buffer, size / 2);
	free(message);
}

static void truncation(void)
{
	MPI_Comm tolerant;

	MPI_Comm_dup(MPI_COMM_WORLD, &tolerant);
	MPI_Comm_set_errhandler(tolerant, MPI_ERRORS_RETURN);
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		if (typical_sizes[i])
			receive_half(tolerant, typical_sizes[i]);
	}
	MPI_Comm_free(&tolerant);
}

const struct test_case matching_cases[] = {
	{"no-overtaking", no_overtaking},
	{"tags-in-reverse", tags_in_reverse},
	{"any-tag", any_tag},
	{"any-source", any_source},
	{"wildcards-in-order", wildcards_in_order},
	{"separate-communicators", separate_communicators},
	{"probe", probe},
	{"matched-probe", matched_probe},
	{"cancel-receive", cancel_receive},
	{"truncation", truncation},
	{NULL, NULL},
};
