/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registrations of device memory. The kernel does not report that such memory is freed, so each
 * entry has its allocation's id, which is compared on every hit and by a sweep.
 */
#ifndef KEEL_MEM_GPU_CACHE_H
#define KEEL_MEM_GPU_CACHE_H

#include "mem/mr_cache.h"

/* As keel_mr_cache_acquire() and keel_mr_cache_share(), which call it. */
struct keel_mr_entry *keel_gpu_cache_acquire(struct keel_mr_cache *mr_cache,
					     const struct keel_buffer_use *buffer,
					     struct keel_stats *stats);
void keel_gpu_cache_empty(struct keel_mr_cache *mr_cache);

/* Whether it is worth trying that with this GPU and adapter. */
bool keel_gpu_cache_reaches(struct keel_mr_cache *mr_cache, unsigned int gpu,
			    const struct keel_adapter *adapter);

/* keel_gpu_nearest_adapters(), remembered. */
unsigned int keel_gpu_cache_nearest(struct keel_mr_cache *mr_cache, unsigned int gpu,
				    const struct keel_hca *hca);

/* Device memory, with a dma-buf of it if the application has given one. */
struct keel_gpu_memory {
	uint8_t gpu;
	int fd; /* or -1 */
	uint64_t fd_offset;
};

/* As keel_mr_cache_register(). */
struct keel_mr_entry *keel_gpu_cache_register(struct keel_mr_cache *mr_cache,
					      const struct keel_gpu_memory *memory,
					      struct keel_adapter *adapter, struct keel_range range,
					      uint64_t address, unsigned int access);

#endif
