/* SPDX-License-Identifier: BSD-2-Clause */
/* Buffers in a GPU's memory, for an MPI that is CUDA-aware. */
#include "check.h"
#include "device_memory.h"

#include <stdbool.h>

#define LARGEST_POWER (4 << 20)
#define TAG 7
#define MARKER_TAG 8
#define ROUNDS 4

/* What MPI gets, and its image in host memory, with guard bytes. They are the same on the host. */
struct buffer {
	uint8_t *memory, *image;
	size_t size;
};

static struct buffer open_buffer(size_t size, bool on_device)
{
	struct buffer buffer = {.image = new_buffer(size), .size = size};

	cuda_start(job.rank);
	buffer.memory = on_device ? cuda_allocate(size + GUARD_SIZE) : buffer.image;
	if (on_device)
		cuda_copy(buffer.memory, buffer.image, size + GUARD_SIZE);
	return buffer;
}

static void upload(struct buffer buffer)
{
	if (buffer.memory != buffer.image)
		cuda_copy(buffer.memory, buffer.image, buffer.size);
}

static const uint8_t *download(struct buffer buffer)
{
	if (buffer.memory != buffer.image)
		cuda_copy(buffer.image, buffer.memory, buffer.size + GUARD_SIZE);
	return buffer.image;
}

static struct buffer write_message(struct buffer buffer, int label)
{
	fill_message(buffer.image, buffer.size, job.rank, label);
	upload(buffer);
	return buffer;
}

static void close_buffer(struct buffer buffer)
{
	download(buffer);
	if (buffer.memory != buffer.image)
		cuda_free(buffer.memory);
	free_buffer(buffer.image, buffer.size);
}

static void pass_round(int size, int label, bool from_device, bool to_device, bool expected)
{
	struct buffer out = write_message(open_buffer(size, from_device), label);
	struct buffer in = open_buffer(size, to_device);
	MPI_Request receive, send;
	MPI_Status status;

	if (expected) {
		MPI_Irecv(in.memory, size, MPI_BYTE, job.previous, TAG, MPI_COMM_WORLD, &receive);
		MPI_Barrier(MPI_COMM_WORLD);
	}
	MPI_Isend(out.memory, size, MPI_BYTE, job.next, TAG, MPI_COMM_WORLD, &send);
	if (!expected) {
		MPI_Sendrecv(NULL, 0, MPI_BYTE, job.next, MARKER_TAG, NULL, 0, MPI_BYTE,
			     job.previous, MARKER_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Irecv(in.memory, size, MPI_BYTE, job.previous, TAG, MPI_COMM_WORLD, &receive);
	}
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	/* A completed send no longer reads its buffer. */
	write_message(out, -1);
	MPI_Wait(&receive, &status);
	expect_status(&status, job.previous, TAG, size);
	expect_message(download(in), size, job.previous, label);
	close_buffer(in);
	close_buffer(out);
}

static void every_size(void)
{
	for (int power = 1; power <= LARGEST_POWER; power *= 2) {
		pass_round(power - 1, 0, true, true, true);
		pass_round(power, 1, true, true, false);
		pass_round(power + 1, 2, true, true, true);
	}
}

static void one_end_on_the_host(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++)
		for (int way = 0; way < 4; way++)
			pass_round(typical_sizes[i], way, way & 1, !(way & 1), way & 2);
}

/* Each round's buffers are freed, and the driver gives the next round the same addresses. */
static void reallocation(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++)
		for (int round = 0; round < ROUNDS; round++)
			pass_round(typical_sizes[i], round, true, true, true);
}

static void reuse(void)
{
	const int size = 300000;
	struct buffer out = open_buffer(size, true), in = open_buffer(size, true);

	for (int round = 0; round < ROUNDS; round++) {
		int peer = round ? job.next : job.rank, source = round ? job.previous : job.rank;

		write_message(out, round);
		MPI_Sendrecv(out.memory, size, MPI_BYTE, peer, TAG, in.memory, size, MPI_BYTE,
			     source, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		expect_message(download(in), size, source, round);
	}
	close_buffer(in);
	close_buffer(out);
}

static void all_to_all_of(int size)
{
	struct buffer out = open_buffer((size_t)size * job.ranks, true),
		      in = open_buffer(out.size, true);

	for (int peer = 0; peer < job.ranks; peer++)
		fill_message(out.image + (size_t)peer * size, size, job.rank, peer);
	upload(out);
	MPI_Alltoall(out.memory, size, MPI_BYTE, in.memory, size, MPI_BYTE, MPI_COMM_WORLD);
	download(in);
	for (int peer = 0; peer < job.ranks; peer++)
		expect_message(in.image + (size_t)peer * size, size, peer, job.rank);
	close_buffer(in);
	close_buffer(out);
}

static void broadcast_of(int size)
{
	struct buffer buffer = write_message(open_buffer(size, true), size);

	MPI_Bcast(buffer.memory, size, MPI_BYTE, 1, MPI_COMM_WORLD);
	expect_message(download(buffer), size, 1, size);
	close_buffer(buffer);
}

static void collectives(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(typical_sizes); i++) {
		broadcast_of(typical_sizes[i]);
		all_to_all_of(typical_sizes[i]);
	}
}

const struct test_case device_cases[] = {
	{"device-every-size", every_size},     {"device-and-host", one_end_on_the_host},
	{"device-reallocation", reallocation}, {"device-reuse", reuse},
	{"device-collectives", collectives},   {NULL, NULL},
};
