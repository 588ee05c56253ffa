/* SPDX-License-Identifier: BSD-2-Clause */
#include "buffer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "util.h"

#define GUARD_SIZE 64
#define GUARD_BYTE 0xa5
#define SCRIBBLE_BYTE 0x5c

/*
 * Patterns are stretches of one ring of random bytes, so that filling and checking are memcpy and
 * memcmp. Its length is prime: no misplaced segment or page lines up with it.
 */
#define RING_SIZE 65521

static unsigned char ring[RING_SIZE];
static pthread_once_t ring_once = PTHREAD_ONCE_INIT;

static void make_ring(void)
{
	uint64_t state = random_from(0);

	for (size_t i = 0; i < RING_SIZE; i++) {
		do
			ring[i] = random_next(&state);
		while (ring[i] == GUARD_BYTE || ring[i] == SCRIBBLE_BYTE);
	}
}

/* Returns the pattern at position, and shortens length to what is contiguous there. */
static const unsigned char *stretch(uint64_t seed, size_t position, size_t *length)
{
	size_t start = (seed % RING_SIZE * 7919 + position) % RING_SIZE;

	pthread_once(&ring_once, make_ring);
	*length = MIN(*length, RING_SIZE - start);
	return ring + start;
}

/* A copy in host memory, to be freed; NULL if the memory is the host's itself. */
static unsigned char *fetch(const void *memory, size_t length)
{
	unsigned char *copy = length && is_device_memory(memory) ? allocate(length) : NULL;

	if (copy)
		memory_copy(copy, memory, length);
	return copy;
}

void pattern_fill(void *memory, size_t length, uint64_t seed, size_t position)
{
	char *copy = length && is_device_memory(memory) ? allocate(length) : NULL;

	for (size_t done = 0, part; done < length; done += part) {
		const unsigned char *pattern;

		part = length - done;
		pattern = stretch(seed, position + done, &part);
		memcpy((copy ? copy : (char *)memory) + done, pattern, part);
	}
	if (copy)
		memory_copy(memory, copy, length);
	free(copy);
}

static const char *origin_of(unsigned char byte)
{
	if (byte == GUARD_BYTE)
		return "it was never written";
	return byte == SCRIBBLE_BYTE ? "it was read after its buffer was given back" : "wrong data";
}

void pattern_check(const void *memory, size_t length, uint64_t seed, size_t position)
{
	unsigned char *copy = fetch(memory, length);

	for (size_t done = 0, part; done < length; done += part) {
		const unsigned char *actual = (copy ? copy : (const unsigned char *)memory) + done,
				    *pattern;

		part = length - done;
		pattern = stretch(seed, position + done, &part);
		if (!memcmp(actual, pattern, part))
			continue;
		for (size_t i = 0; i < part; i++)
			if (actual[i] != pattern[i])
				FAIL("byte %zu is %#x, not %#x: %s", position + done + i, actual[i],
				     pattern[i], origin_of(actual[i]));
		FAIL("the data was still changing");
	}
	free(copy);
}

void untouched_check(const void *memory, size_t length)
{
	unsigned char *copy = fetch(memory, length);
	const unsigned char *bytes = copy ? copy : memory;

	if (length && (bytes[0] != GUARD_BYTE || memcmp(bytes, bytes + 1, length - 1) != 0))
		FAIL("memory outside the transfer was written");
	free(copy);
}

void buffer_create(struct buffer *buffer, size_t length, size_t count, uint64_t seed)
{
	buffer_create_in(buffer, on_gpu(), length, count, seed);
}

void buffer_create_in(struct buffer *buffer, bool device_memory, size_t length, size_t count,
		      uint64_t seed)
{
	uint64_t state = random_from(seed);
	size_t offset = random_next(&state) % 16, left = length;

	CHECK(count <= MAX_PIECES && (count || !length));
	*buffer = (struct buffer){
		.count = count,
		.length = length,
		.memory_size = offset + length + (count + 1) * GUARD_SIZE,
	};
	buffer->memory = (device_memory ? gpu_allocate : malloc)(buffer->memory_size);
	CHECK(buffer->memory);
	buffer_clear(buffer);
	for (size_t i = 0; i < count; i++) {
		size_t size = left;

		/* One cut in four leaves a piece of at most two bytes. */
		if (i + 1 < count) {
			size_t most = random_next(&state) % 4 ? left : MIN(left, 2);

			size = random_next(&state) % (most + 1);
		}
		offset += GUARD_SIZE;
		buffer->pieces[i] = (struct iovec){buffer->memory + offset, size};
		offset += size;
		left -= size;
	}
}

void buffer_destroy(struct buffer *buffer)
{
	if (buffer->registration)
		registration_close(buffer->registration);
	(is_device_memory(buffer->memory) ? gpu_free : free)(buffer->memory);
}

void *buffer_descriptor(struct buffer *buffer, struct fid_domain *domain)
{
	if (!buffer->registration && is_device_memory(buffer->memory))
		buffer->registration =
			registration_open(domain, buffer->memory, buffer->memory_size);
	return buffer->registration ? registration_descriptor(buffer->registration) : NULL;
}

void buffer_fill(struct buffer *buffer, uint64_t seed)
{
	for (size_t i = 0, position = 0; i < buffer->count; position += buffer->pieces[i++].iov_len)
		pattern_fill(buffer->pieces[i].iov_base, buffer->pieces[i].iov_len, seed, position);
}

void buffer_clear(struct buffer *buffer)
{
	memory_set(buffer->memory, GUARD_BYTE, buffer->memory_size);
}

void buffer_scribble(struct buffer *buffer)
{
	memory_set(buffer->memory, SCRIBBLE_BYTE, buffer->memory_size);
}

void buffer_check(const struct buffer *buffer, uint64_t seed, size_t filled)
{
	const unsigned char *checked = buffer->memory;
	size_t position = 0;

	CHECK_THAT(filled, <=, buffer->length);
	for (size_t i = 0; i < buffer->count; i++) {
		const unsigned char *start = buffer->pieces[i].iov_base;
		size_t part = MIN(buffer->pieces[i].iov_len, filled - position);

		untouched_check(checked, start - checked);
		pattern_check(start, part, seed, position);
		checked = start + part;
		position += part;
	}
	untouched_check(checked, buffer->memory + buffer->memory_size - checked);
}
