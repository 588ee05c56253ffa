/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies between packets and the application's buffers. */
#ifndef KEEL_BASE_COPY_H
#define KEEL_BASE_COPY_H

#include <string.h>
#include <sys/uio.h>

#include "base/compiler.h"

#define KEEL_IOV_LIMIT 4

/* Up to this many bytes are copied without a call. */
#define KEEL_SHORT_PAYLOAD 16

struct keel_buffers {
	uint32_t count;
	union {
		uint8_t gpus[KEEL_IOV_LIMIT]; /* each part's, by number; 0 for host memory */
		uint32_t on_gpu;	      /* so the processor must not touch them */
	};
	size_t length; /* of all parts */
	struct iovec parts[KEEL_IOV_LIMIT];
};

KEEL_INLINE void keel_copy(void *restrict target, const void *restrict source, size_t length)
{
	const uint8_t *from = source;
	uint8_t *to = target;

	if (__builtin_constant_p(length)) {
		memcpy(to, from, length);
	} else if (length > KEEL_SHORT_PAYLOAD) {
		/* Hide the bound, or the compiler would use slow-starting string instructions. */
		__asm__("" : "+r"(length));
		memcpy(to, from, length);
	} else if (keel_likely(length >= 8)) {
		memcpy(to, from, 8);
		memcpy(to + length - 8, from + length - 8, 8);
	} else if (length >= 4) {
		memcpy(to, from, 4);
		memcpy(to + length - 4, from + length - 4, 4);
	} else if (length) {
		to[0] = from[0];
		to[length / 2] = from[length / 2];
		to[length - 1] = from[length - 1];
	}
}

KEEL_INLINE void keel_buffers_set(struct keel_buffers *buffers, const void *base, size_t length)
{
	buffers->count = 1;
	buffers->on_gpu = 0;
	buffers->length = length;
	buffers->parts[0] = (struct iovec){(void *)base, length};
}

KEEL_INLINE void keel_buffers_copy(struct keel_buffers *target, const struct keel_buffers *source)
{
	if (keel_likely(source->count == 1 && !source->on_gpu))
		keel_buffers_set(target, source->parts[0].iov_base, source->length);
	else
		*target = *source;
}

/* Returns 0, or -FI_EINVAL for too many parts or a total that overflows. */
int keel_buffers_set_vector(struct keel_buffers *buffers, const struct iovec *parts, size_t count);

/* The contiguous run that starts at `offset`; empty past the end. */
static inline struct iovec keel_buffers_at(const struct keel_buffers *buffers, size_t offset)
{
	for (size_t i = 0; i < buffers->count; i++) {
		const struct iovec *part = &buffers->parts[i];

		if (offset < part->iov_len)
			return (struct iovec){(char *)part->iov_base + offset,
					      part->iov_len - offset};
		offset -= part->iov_len;
	}
	return (struct iovec){0};
}

/* The GPU of the byte at `offset`, or 0. */
static inline unsigned int keel_buffers_gpu_at(const struct keel_buffers *buffers, size_t offset)
{
	for (size_t i = 0; i < buffers->count; offset -= buffers->parts[i++].iov_len)
		if (offset < buffers->parts[i].iov_len)
			return buffers->gpus[i];
	return 0;
}

/* The GPU of the first part that has one. */
static inline unsigned int keel_buffers_first_gpu(const struct keel_buffers *buffers)
{
	return buffers->gpus[__builtin_ctz(buffers->on_gpu) / 8];
}

/* As much of the span as the buffers have, without empty parts. */
struct keel_buffers keel_buffers_slice(const struct keel_buffers *buffers, size_t offset,
				       size_t length);
size_t keel_buffers_gpu_bytes(const struct keel_buffers *buffers, size_t offset, size_t length);

/* For host memory. Both leave out whatever lies past the end of the buffers. */
void keel_gather(void *target, const struct keel_buffers *source, size_t offset, size_t length);
void keel_scatter(const struct keel_buffers *target, size_t offset, const void *source,
		  size_t length);

#endif
