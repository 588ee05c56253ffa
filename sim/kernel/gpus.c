/* SPDX-License-Identifier: BSD-2-Clause */
/* The controls and counters of GPUs, which the stand-in libcuda sees on its host's board. */
#include "kernel/kernel.h"

#include <inttypes.h>

static const char *const counter_names[GPU_COUNTER_KINDS] = {
	[GPU_INITS] = "gpu_inits",
	[GPU_CONTEXTS] = "gpu_contexts",
	[GPU_ALLOCATIONS] = "gpu_allocations",
	[GPU_HOST_REGISTRATIONS] = "gpu_host_registrations",
	[GPU_COPIES] = "gpu_copies",
	[GPU_BYTES_FROM_HOST] = "gpu_bytes_from_host",
	[GPU_BYTES_TO_HOST] = "gpu_bytes_to_host",
	[GPU_BYTES_FROM_DEVICE] = "gpu_bytes_from_device",
	[GPU_IPC_EXPORTS] = "gpu_ipc_exports",
	[GPU_IPC_OPENS] = "gpu_ipc_opens",
	[GPU_IPC_CLOSES] = "gpu_ipc_closes",
	[GPU_DMA_BUF_EXPORTS] = "gpu_dma_buf_exports",
	[GPU_DMA_BUF_REGISTRATIONS] = "gpu_dma_buf_registrations",
	[GPU_PEER_REGISTRATIONS] = "gpu_peer_registrations",
	[GPU_DMA_READ_BYTES] = "gpu_dma_read_bytes",
	[GPU_DMA_WRITTEN_BYTES] = "gpu_dma_written_bytes",
	[GPU_FLUSHES] = "gpu_flushes",
};

void gpus_print_counters(FILE *output)
{
	for (int kind = 0; topology.gpu_count && kind < GPU_COUNTER_KINDS; kind++) {
		uint64_t total = 0;

		for (unsigned int i = 0; i < topology.host_count; i++) {
			const struct host *host = topology.hosts[i];

			for (unsigned int j = 0; j < host->gpu_count; j++) {
				uint64_t value = host->board->gpus[j].counters[kind];

				fprintf(output, "%s/gpu%u/%s %" PRIu64 "\n", host->name, j,
					counter_names[kind], value);
				total += value;
			}
		}
		fprintf(output, "%s %" PRIu64 "\n", counter_names[kind], total);
	}
}

bool gpus_refuse(const char *what, const struct host *host)
{
	static const char *const names[GPU_REFUSAL_KINDS] = {"ipc-export", "ipc-open", "dma-buf",
							     "pinning", "copies"};
	unsigned int refusals = 0;

	for (unsigned int kind = 0; kind < GPU_REFUSAL_KINDS; kind++)
		refusals |= (unsigned int)same_word(what, names[kind]) << kind;
	for (unsigned int i = 0; i < topology.host_count; i++)
		if (topology.hosts[i]->board && (!host || host == topology.hosts[i]))
			topology.hosts[i]->board->refusals |= refusals;
	return refusals;
}

void gpus_heal(void)
{
	for (unsigned int i = 0; i < topology.host_count; i++)
		if (topology.hosts[i]->board)
			topology.hosts[i]->board->refusals = 0;
}

void gpus_follow_clock(void)
{
	for (unsigned int i = 0; i < topology.host_count; i++)
		if (topology.hosts[i]->board)
			topology.hosts[i]->board->slowdown = engine.slowdown;
}
