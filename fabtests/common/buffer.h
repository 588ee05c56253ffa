/* SPDX-License-Identifier: BSD-2-Clause */
/* Data buffers in one or more unaligned pieces, with guard bytes around each piece. */
#ifndef HARNESS_BUFFER_H
#define HARNESS_BUFFER_H

#include <sys/uio.h>

#include "gpu.h"

#define MAX_PIECES 8

struct buffer {
	struct iovec pieces[MAX_PIECES];
	size_t count;
	size_t length; /* of all pieces */
	unsigned char *memory;
	size_t memory_size;
	struct registration *registration; /* of device memory, once it has been asked for */
};

/* The seed picks the alignment and the cuts; a piece may be empty. The first follows on_gpu(). */
void buffer_create(struct buffer *buffer, size_t length, size_t count, uint64_t seed);
void buffer_create_in(struct buffer *buffer, bool device_memory, size_t length, size_t count,
		      uint64_t seed);
void buffer_destroy(struct buffer *buffer);

/* For every piece. NULL for host memory. */
void *buffer_descriptor(struct buffer *buffer, struct fid_domain *domain);

void buffer_fill(struct buffer *buffer, uint64_t seed);
void buffer_clear(struct buffer *buffer); /* back to how it was created */
void buffer_scribble(struct buffer *buffer);

/* The first bytes must be the seed's pattern, and the rest and all guards as they were created. */
void buffer_check(const struct buffer *buffer, uint64_t seed, size_t filled);

/* The pattern of a seed, from the given position in it. It holds no guard or scribble byte. The
 * memory may be a GPU's. */
void pattern_fill(void *memory, size_t length, uint64_t seed, size_t position);
void pattern_check(const void *memory, size_t length, uint64_t seed, size_t position);
void untouched_check(const void *memory, size_t length);

#endif
