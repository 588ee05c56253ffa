/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/gpu_route.h"

#include <errno.h>
#include <limits.h>

#include "hca/locality.h"
#include "hca/mlx5.h"

/* A driver that has the call complains of the descriptor instead. */
static bool takes_dmabuf(const struct keel_adapter *adapter)
{
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(adapter->pd, 0, 0, 0, -1, 0);

	if (mr)
		ibv_dereg_mr(mr);
	return mr || (errno != EOPNOTSUPP && errno != EPROTONOSUPPORT && errno != ENOTTY);
}

/* Other adapters are too slow at it, or do it in software, which cannot reach a GPU. */
bool keel_gpu_has_peer_memory(const struct keel_gpu *gpu, const struct keel_adapter *adapter)
{
	return gpu->has_peer_memory && keel_mlx5_is_supported(adapter);
}

enum keel_gpu_way keel_gpu_way(const struct keel_gpu *gpu, const struct keel_adapter *adapter,
			       const char **reason)
{
	*reason = NULL;
	if (keel_gpus()->forbids_p2p)
		*reason = "FI_HMEM_DISABLE_P2P is set";
	else if (!keel_mlx5_is_supported(adapter))
		*reason = "only mlx5 adapters reach device memory";
	else if (gpu->exports_dmabuf && takes_dmabuf(adapter))
		return KEEL_WAY_DMABUF;
	else if (gpu->has_peer_memory)
		return KEEL_WAY_PEER_MEMORY;
	else if (gpu->exports_dmabuf)
		*reason = "the kernel's RDMA driver takes no dma-buf, and no peer-memory module is "
			  "loaded";
	else
		*reason =
			"the GPU's driver exports no dma-buf, and no peer-memory module is loaded";
	return KEEL_WAY_STAGED;
}

unsigned int keel_gpu_nearest_adapters(const struct keel_gpu *gpu, const struct keel_hca *hca)
{
	unsigned int nearest = 0, least = UINT_MAX;

	for (unsigned int i = 0; i < hca->adapter_count; i++) {
		unsigned int distance =
			keel_pci_distance(hca->adapters[i].context->device, gpu->bus_id);

		if (distance <= least)
			nearest = (distance < least ? 0 : nearest) | 1U << i;
		least = MIN(least, distance);
	}
	return nearest;
}
