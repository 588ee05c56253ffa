/* SPDX-License-Identifier: BSD-2-Clause */
/* Which adapters are nearest to a GPU, and which way data takes between the two. */
#ifndef KEEL_MEM_GPU_ROUTE_H
#define KEEL_MEM_GPU_ROUTE_H

#include "hca/port.h"
#include "mem/gpu.h"

enum keel_gpu_way {
	KEEL_WAY_DMABUF,
	KEEL_WAY_PEER_MEMORY,
	KEEL_WAY_STAGED,
};

/* The first way that keel will try, found without a context. For staging it gives the reason. */
enum keel_gpu_way keel_gpu_way(const struct keel_gpu *gpu, const struct keel_adapter *adapter,
			       const char **reason);

/* Whether peer memory is left to try where dma-buf has failed. */
bool keel_gpu_has_peer_memory(const struct keel_gpu *gpu, const struct keel_adapter *adapter);

/* A bit for each of the adapters, by index, that no other is nearer to the GPU than. */
unsigned int keel_gpu_nearest_adapters(const struct keel_gpu *gpu, const struct keel_hca *hca);

#endif
