/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends in every mode and size, to receives posted before and after the message arrives. */
#include "check.h"

#include <stdlib.h>

#define LARGEST_POWER (4 << 20)
#define TAG 7
#define MARKER_TAG 8

typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int nonblocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void send_to_posted_receive(blocking_send *send, int size)
{
	uint8_t *message = new_message(size, size);
	uint8_t *buffer = new_buffer(size);
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(buffer, size, MPI_BYTE, job.previous, TAG, MPI_COMM_WORLD, &request);
	MPI_Barrier(MPI_COMM_WORLD);
	send(message, size, MPI_BYTE, job.next, TAG, MPI_COMM_WORLD);
	/* A completed send no longer reads its buffer. */
	fill_message(message, size, job.rank, -1);
	MPI_Wait(&request, &status);
	expect_status(&status, job.previous, TAG, size);
	consume_buffer(buffer, size, job.previous, size);
	free(message);
}

/* Returns once what the previous rank sent before its own call has arrived. */
static void pass_marker(void)
{
	MPI_Sendrecv(NULL, 0, MPI_BYTE, job.next, MARKER_TAG, NULL, 0, MPI_BYTE, job.previous,
		     MARKER_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void receive_from_previous(int size)
{
	uint8_t *buffer = new_buffer(size);
	MPI_Status status;

	MPI_Recv(buffer, size, MPI_BYTE, job.previous, TAG, MPI_COMM_WORLD, &status);
	expect_status(&status, job.previous, TAG, size);
	consume_buffer(buffer, size, job.previous, size);
}

static void send_before_receive(nonblocking_send *send, int size)
{
	uint8_t *message = new_message(size, size);
	MPI_Request request;

	send(message, size, MPI_BYTE, job.next, TAG, MPI_COMM_WORLD, &request);
	pass_marker();
	receive_from_previous(size);
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it cannot see through send(). */
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	free(message);
}

static void every_size_expected(void)
{
	for (int power = 1; power <= LARGEST_POWER; power *= 2) {
		for (int size = power - 1; size <= power + 1; size++)
			send_to_posted_receive(MPI_Send, size);
	}
}

static void every_size_unexpected(void)
{
	for (int power = 1; power <= LARGEST_POWER; power *= 2) {
		for (int size = power - 1; size <= power + 1; size++)
			send_before_receive(MPI_Isend, size);
	}
}

static void synchronous_mode(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		send_to_posted_receive(MPI_Ssend, typical_sizes[i]);
		send_before_receive(MPI_Issend, typical_sizes[i]);
	}
}

static void synchronous_waits(void)
{
	const int size = 8;
	uint8_t *message = new_message(size, size);
	MPI_Request request;
	int complete;

	MPI_Issend(message, size, MPI_BYTE, job.next, TAG, MPI_COMM_WORLD, &request);
	pass_marker();
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Test(&request, &complete, MPI_STATUS_IGNORE);
	EXPECT_EQUAL(complete, 0);
	MPI_Barrier(MPI_COMM_WORLD);
	receive_from_previous(size);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	free(message);
}

static void ready_mode(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++)
		send_to_posted_receive(MPI_Rsend, typical_sizes[i]);
}

static void buffered_mode(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		int room = 2 * (typical_sizes[i] + MPI_BSEND_OVERHEAD);
		void *space = allocate(room, 1);

		MPI_Buffer_attach(space, room);
		send_to_posted_receive(MPI_Bsend, typical_sizes[i]);
		send_before_receive(MPI_Ibsend, typical_sizes[i]);
		MPI_Buffer_detach(&space, &room);
		free(space);
	}
}

static void reuse_requests(int size)
{
	uint8_t *message = new_message(size, 0);
	uint8_t *buffer = new_buffer(size);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Recv_init(buffer, size, MPI_BYTE, job.previous, TAG, MPI_COMM_WORLD, &requests[0]);
	MPI_Send_init(message, size, MPI_BYTE, job.next, TAG, MPI_COMM_WORLD, &requests[1]);
	for (int round = 0; round < 4; round++) {
		fill_message(message, size, job.rank, round);
		MPI_Startall(2, requests);
		/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): blind to MPI_Startall. */
		MPI_Waitall(2, requests, statuses);
		expect_message(buffer, size, job.previous, round);
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free_buffer(buffer, size);
	free(message);
}

static void persistent_requests(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++)
		reuse_requests(typical_sizes[i]);
}

static void send_to_self(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		int size = typical_sizes[i];
		uint8_t *message = new_message(size, size);
		uint8_t *buffer = new_buffer(size);
		MPI_Status status;

		MPI_Sendrecv(message, size, MPI_BYTE, job.rank, TAG, buffer, size, MPI_BYTE,
			     job.rank, TAG, MPI_COMM_WORLD, &status);
		expect_status(&status, job.rank, TAG, size);
		consume_buffer(buffer, size, job.rank, size);
		free(message);
	}
}

/* Sends every other block of an array into a contiguous buffer. */
static void strided_datatype(void)
{
	const int blocks = 3000, block_size = 100, size = blocks * block_size;
	uint8_t *array = allocate(blocks, 2 * block_size);
	uint8_t *buffer = new_buffer(size);
	MPI_Datatype strided;

	for (int block = 0; block < blocks; block++)
		fill_message(array + 2 * block * block_size, block_size, job.rank, block);
	MPI_Type_vector(blocks, block_size, 2 * block_size, MPI_BYTE, &strided);
	MPI_Type_commit(&strided);
	MPI_Sendrecv(array, 1, strided, job.next, TAG, buffer, size, MPI_BYTE, job.previous, TAG,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int block = 0; block < blocks; block++)
		expect_message(buffer + block * block_size, block_size, job.previous, block);
	MPI_Type_free(&strided);
	free_buffer(buffer, size);
	free(array);
}

const struct test_case point_to_point_cases[] = {
	{"every-size-expected", every_size_expected},
	{"every-size-unexpected", every_size_unexpected},
	{"synchronous-mode", synchronous_mode},
	{"synchronous-waits", synchronous_waits},
	{"ready-mode", ready_mode},
	{"buffered-mode", buffered_mode},
	{"persistent-requests", persistent_requests},
	{"send-to-self", send_to_self},
	{"strided-datatype", strided_datatype},
	{NULL, NULL},
};
