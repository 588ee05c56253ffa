/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The benchmarks' endpoint over MPI, between the two ranks of a job; enough for a ping-pong. A
 * receive is only noted until the poll, so that the job runs the usual MPI_Send and MPI_Recv.
 */
#include <stdio.h>
#include <string.h>

#include <mpi.h>

#include "support.h"

struct mpi_endpoint {
	struct endpoint calls;
	int peer;
	void *data; /* NULL if no receive is noted */
	int size, tag;
};

static struct mpi_endpoint *from_calls(struct endpoint *endpoint)
{
	return (struct mpi_endpoint *)endpoint;
}

/* MPI's default error handler ends the job. */
static ssize_t send_blocking(struct endpoint *endpoint, const void *data, size_t size, uint64_t tag)
{
	MPI_Send(data, (int)size, MPI_BYTE, from_calls(endpoint)->peer, (int)tag, MPI_COMM_WORLD);
	return 0;
}

static ssize_t note_receive(struct endpoint *endpoint, void *data, size_t size, uint64_t tag)
{
	struct mpi_endpoint *self = from_calls(endpoint);

	if (self->data)
		errx(EXIT_FAILURE, "over MPI, only the latency can be measured");
	self->data = data;
	self->size = (int)size;
	self->tag = (int)tag;
	return 0;
}

static int receive_blocking(struct endpoint *endpoint)
{
	struct mpi_endpoint *self = from_calls(endpoint);

	MPI_Recv(self->data, self->size, MPI_BYTE, self->peer, self->tag, MPI_COMM_WORLD,
		 MPI_STATUS_IGNORE);
	self->data = NULL;
	return 1;
}

/* mpirun's options choose the stack. */
struct endpoint *endpoint_open(const char *stack, const char *call, size_t message_size)
{
	struct mpi_endpoint *self = allocate(sizeof(*self));
	int rank, ranks;

	(void)stack, (void)call, (void)message_size;
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks != 2)
		errx(EXIT_FAILURE, "the job must have 2 ranks, not %d", ranks);
	self->peer = !rank;
	self->calls.send = send_blocking;
	self->calls.post_receive = note_receive;
	self->calls.poll = receive_blocking;
	return &self->calls;
}

void endpoint_expect_size(struct endpoint *endpoint, size_t message_size)
{
	(void)endpoint, (void)message_size;
}

void endpoint_address(struct endpoint *endpoint, struct address *address)
{
	address->bytes[0] = !from_calls(endpoint)->peer;
}

uint64_t endpoint_connect(struct endpoint *endpoint, const struct address *peer)
{
	from_calls(endpoint)->peer = peer->bytes[0];
	return peer->bytes[0];
}

void endpoint_close(struct endpoint *endpoint)
{
	MPI_Finalize();
	free(endpoint);
}

void print_library_version(void)
{
	char text[MPI_MAX_LIBRARY_VERSION_STRING];
	int length;

	MPI_Get_library_version(text, &length);
	printf("%.*s\n", (int)strcspn(text, ",\n"), text);
}
