/* SPDX-License-Identifier: BSD-2-Clause */
#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUARD_BYTE 0xa5

struct job job;

const int typical_sizes[] = {0, 8, 1000, 5000, 70000, 1200000};

void fail(const char *format, ...)
{
	char reason[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	fprintf(stderr, "FAIL %s, rank %d: %s\n", job.current_case, job.rank, reason);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	exit(EXIT_FAILURE);
}

void expect_equal(long long actual, long long expected, const char *text, const char *file,
		  int line)
{
	if (actual != expected)
		fail("%s:%d: %s is %lld, not %lld", file, line, text, actual, expected);
}

void expect_status(const MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	if (status->MPI_SOURCE != source || status->MPI_TAG != tag || count != size)
		fail("got %d bytes with tag %d from rank %d, not %d bytes with tag %d from rank %d",
		     count, status->MPI_TAG, status->MPI_SOURCE, size, tag, source);
}

/* A hash, so that a block which lands at the wrong offset is noticed whatever the distance. */
static uint8_t message_byte(size_t offset, int sender, int label)
{
	uint32_t mixed = (uint32_t)offset + (uint32_t)sender * 0x3c6ef372 + (uint32_t)label * 40503;

	mixed *= 0x9e3779b1;
	mixed ^= mixed >> 15;
	return (mixed * 0x85ebca6b) >> 24;
}

void fill_message(uint8_t *bytes, size_t size, int sender, int label)
{
	for (size_t offset = 0; offset < size; offset++)
		bytes[offset] = message_byte(offset, sender, label);
}

void expect_message(const uint8_t *bytes, size_t size, int sender, int label)
{
	for (size_t offset = 0; offset < size; offset++) {
		uint8_t expected = message_byte(offset, sender, label);

		if (bytes[offset] != expected)
			fail("byte %zu of %zu in message %d from rank %d is %#x, not %#x", offset,
			     size, label, sender, bytes[offset], expected);
	}
}

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size);

	if (!memory)
		fail("out of memory");
	return memory;
}

uint8_t *new_message(size_t size, int label)
{
	uint8_t *message = allocate(size, 1);

	fill_message(message, size, job.rank, label);
	return message;
}

uint8_t *new_buffer(size_t size)
{
	return memset(allocate(size + GUARD_SIZE, 1), GUARD_BYTE, size + GUARD_SIZE);
}

void free_buffer(uint8_t *buffer, size_t size)
{
	for (size_t offset = size; offset < size + GUARD_SIZE; offset++) {
		if (buffer[offset] != GUARD_BYTE)
			fail("byte %zu was written, past a buffer of %zu", offset, size);
	}
	free(buffer);
}

void consume_buffer(uint8_t *buffer, size_t size, int sender, int label)
{
	expect_message(buffer, size, sender, label);
	free_buffer(buffer, size);
}
