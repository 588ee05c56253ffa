/* SPDX-License-Identifier: BSD-2-Clause */
/* Each GPU, its nearest adapters and the way that data takes, from the provider's own code. */
#include <stdlib.h>
#include <unistd.h>

#include "hca/locality.h"
#include "mem/gpu_route.h"
#include "node/steps.h"

/* The kernel's driver makes this, whatever libraries a process finds. */
#define DRIVER_FILE "/proc/driver/nvidia/version"

static const struct {
	const char *name, *phrase;
} ways[] = {
	[KEEL_WAY_DMABUF] = {"dma-buf", "goes straight between them, by dma-buf"},
	[KEEL_WAY_PEER_MEMORY] = {"peer-memory", "goes straight between them, by peer memory"},
	[KEEL_WAY_STAGED] = {"staged", "is copied through host memory: "},
};

static const char *place_of(unsigned int distance)
{
	if (distance == KEEL_PCI_OTHER_NODE)
		return "other-numa-node";
	return distance == KEEL_PCI_SAME_NODE ? "same-numa-node" : "same-host-bridge";
}

static void judge_route(json_t *report, json_t *entry, const struct keel_gpu *gpu,
			const struct keel_adapter *adapter)
{
	unsigned int distance = keel_pci_distance(adapter->context->device, gpu->bus_id);
	bool is_far = distance == KEEL_PCI_OTHER_NODE;
	const char *reason, *cure = NULL;
	enum keel_gpu_way way = keel_gpu_way(gpu, adapter, &reason);

	json_array_append_new(array_of(entry, "nearest"),
			      json_pack("{so ss ss ss*}", "adapter", text("%s", adapter->name),
					"place", place_of(distance), "way", ways[way].name,
					"reason", reason));
	if (reason)
		cure = "jobs work. For zero copies, use an mlx5 adapter with NVIDIA's open kernel "
		       "modules on Linux 5.12 or later, or load nvidia-peermem; and unset "
		       "FI_HMEM_DISABLE_P2P";
	else if (is_far)
		cure = "jobs work, but across sockets the rate can be far lower: enable or fit an "
		       "adapter beside this GPU";
	find(report, "gpu", cure ? VERDICT_NOTE : VERDICT_OK, cure,
	     "GPU %d (%s, %s) is nearest to %s%s; data %s%s", gpu->ordinal, text_of(entry, "name"),
	     gpu->bus_id, adapter->name, is_far ? ", on another NUMA node" : "", ways[way].phrase,
	     reason ? reason : "");
}

/* As for a rank that has chosen this GPU. */
static void check_gpu(json_t *report, const struct keel_gpu *gpu, const struct keel_params *params)
{
	json_t *entry = json_pack("{si so so s[]}", "number", gpu->ordinal, "name",
				  text("%s", gpu->name), "pci", text("%s", gpu->bus_id), "nearest");
	unsigned int nearest;
	struct keel_hca hca;

	json_array_append_new(array_of(report, "gpus"), entry);
	keel_assume_gpu(gpu->bus_id);
	/* The check of the choice has said why. */
	if (keel_hca_open(&hca, params))
		return;
	nearest = keel_gpu_nearest_adapters(gpu, &hca);
	for (unsigned int i = 0; i < hca.adapter_count; i++)
		if (nearest >> i & 1)
			judge_route(report, entry, gpu, &hca.adapters[i]);
	if (!nearest)
		find(report, "gpu", VERDICT_OK, NULL,
		     "GPU %d (%s, %s) has no adapter; data reaches only processes on this node",
		     gpu->ordinal, text_of(entry, "name"), gpu->bus_id);
	keel_hca_close(&hca);
}

void check_gpus(json_t *report, const char *subject KEEL_UNUSED)
{
	const struct keel_gpus *gpus = keel_gpus();
	struct keel_params params;

	read_params(&params);
	for (size_t i = 0; i < gpus->count; i++)
		check_gpu(report, &gpus->list[i], &params);
	if (!gpus->count && (!access(DRIVER_FILE, F_OK) || getenv("CUDA_VISIBLE_DEVICES")))
		find(report, "gpu", VERDICT_NOTE,
		     "if jobs are to use a GPU, check CUDA_VISIBLE_DEVICES, LD_LIBRARY_PATH and "
		     "nvidia-smi",
		     "keel finds no GPU, and offers no FI_HMEM: %s", gpus->fault);
}
