/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Memory descriptors. That of device memory is its GPU's number with the lowest bit set, so the
 * fast paths tell it from a host region's, and from NULL, with one test.
 */
#ifndef KEEL_API_DESCRIPTOR_H
#define KEEL_API_DESCRIPTOR_H

#include "proto/region.h"

static inline void *keel_descriptor_for(unsigned int gpu)
{
	return (void *)((uintptr_t)gpu << 1 | 1);
}

/* Without FI_HMEM a descriptor may hold anything, so this only rules the fast paths out. */
KEEL_INLINE bool keel_may_be_on_gpu(const void *descriptor)
{
	return keel_unlikely((uintptr_t)descriptor & 1);
}

/* Notes which of the buffers are on a GPU. Returns 0, or -FI_EINVAL for a wrong descriptor. */
KEEL_INLINE int keel_buffers_describe(const struct keel_endpoint *endpoint,
				      struct keel_buffers *buffers, void *const *descriptors)
{
	if (!descriptors || !endpoint->engine->regions->has_gpus)
		return 0;
	for (size_t i = 0; i < buffers->count; i++) {
		// NOLINTNEXTLINE(clang-analyzer-core.Undefined*): each part has a descriptor
		uintptr_t gpu = (uintptr_t)descriptors[i] >> 1;

		if (!buffers->parts[i].iov_len || !keel_may_be_on_gpu(descriptors[i]))
			continue;
		if (!gpu || gpu > keel_gpus()->count)
			return -FI_EINVAL;
		buffers->gpus[i] = gpu;
	}
	return 0;
}

static inline int keel_buffers_take(const struct keel_endpoint *endpoint,
				    struct keel_buffers *buffers, const struct iovec *parts,
				    void *const *descriptors, size_t count)
{
	int error = keel_buffers_set_vector(buffers, parts, count);

	return error ? error : keel_buffers_describe(endpoint, buffers, descriptors);
}

#endif
