/* SPDX-License-Identifier: BSD-2-Clause */
/* The memory that the daemon and the stand-in libcuda share: a host's GPUs, and their contents. */
#ifndef SIM_GPU_H
#define SIM_GPU_H

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_GPUS 8	      /* per host */
#define GPU_BOARD_NAME "gpus" /* among a host's files */
#define GPU_MAGIC 0x55504753  /* "SGPU" */

enum gpu_counter {
	GPU_INITS,
	GPU_CONTEXTS,
	GPU_ALLOCATIONS,
	GPU_HOST_REGISTRATIONS,
	GPU_COPIES,
	GPU_BYTES_FROM_HOST,
	GPU_BYTES_TO_HOST,
	GPU_BYTES_FROM_DEVICE,
	GPU_IPC_EXPORTS,
	GPU_IPC_OPENS,
	GPU_IPC_CLOSES,
	GPU_DMA_BUF_EXPORTS,
	GPU_DMA_BUF_REGISTRATIONS,
	GPU_PEER_REGISTRATIONS,
	GPU_DMA_READ_BYTES,
	GPU_DMA_WRITTEN_BYTES,
	GPU_FLUSHES,
	GPU_COUNTER_KINDS,
};

enum gpu_refusal {
	REFUSE_IPC_EXPORT,
	REFUSE_IPC_OPEN,
	REFUSE_DMA_BUF,
	REFUSE_PINNING,
	REFUSE_COPIES,
	GPU_REFUSAL_KINDS,
};

enum copy_engine {
	ENGINE_FROM_HOST,
	ENGINE_TO_HOST,
	ENGINE_ON_DEVICE,
	COPY_ENGINES,
};

struct gpu_state {
	char bus_id[16]; /* like 0000:17:00.0 */
	bool needs_flush;
	_Atomic uint64_t free_at[COPY_ENGINES];
	_Atomic uint64_t counters[GPU_COUNTER_KINDS];
};

struct gpu_board {
	uint32_t host, count;
	_Atomic uint32_t refusals; /* a bit for each gpu_refusal */
	_Atomic uint64_t slowdown;
	_Atomic uint64_t last_serial;
	struct gpu_state gpus[MAX_GPUS];
};

/*
 * One large allocation or many small ones, in their process's memfd: a page with this header, the
 * data, and a mask as long.
 * An adapter's write goes into the data at once. Until it is flushed, the mask holds old ^ new,
 * so that readers still see the old bytes.
 */
struct gpu_block {
	uint64_t serial, length;
	uint32_t gpu;
	_Atomic uint32_t holders;
	_Atomic uint32_t unflushed; /* 0: the whole mask is 0 */
	_Atomic bool freed;
};

/* What an IPC handle and a dma-buf file hold: where a block is, and a range of its data. */
struct gpu_reference {
	uint32_t magic, host;
	int32_t pid, fd;
	uint64_t position, serial, length;
	uint64_t start, size;
	uint64_t buffer_id; /* of the allocation there */
};

/* Gives a dma-buf file for the pages of a range of device memory, or -1 for other memory. */
typedef int gpu_exporter(uint64_t address, uint64_t length);

static inline size_t gpu_block_size(uint64_t length)
{
	return getpagesize() + 2 * length;
}

static inline uint8_t *gpu_block_data(struct gpu_block *block)
{
	return (uint8_t *)block + getpagesize();
}

static inline uint8_t *gpu_block_mask(struct gpu_block *block)
{
	return gpu_block_data(block) + block->length;
}

static inline void xor_into(uint8_t *target, const uint8_t *source, size_t length)
{
	size_t i = 0;

	for (uint64_t one, other; i + sizeof(one) <= length; i += sizeof(one)) {
		memcpy(&one, target + i, sizeof(one));
		memcpy(&other, source + i, sizeof(one));
		one ^= other;
		memcpy(target + i, &one, sizeof(one));
	}
	for (; i < length; i++)
		target[i] ^= source[i];
}

static inline void gpu_block_read(struct gpu_block *block, uint64_t offset, void *out,
				  size_t length)
{
	bool masked = block->unflushed;

	memmove(out, gpu_block_data(block) + offset, length);
	if (masked)
		xor_into(out, gpu_block_mask(block) + offset, length);
}

/* Holds and maps the block of any process of the host; NULL if it is gone. */
static inline struct gpu_block *gpu_block_open(const struct gpu_reference *reference)
{
	size_t size = gpu_block_size(reference->length);
	struct gpu_block *block = MAP_FAILED;
	struct stat status;
	uint32_t holders;
	char path[48];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", reference->pid, reference->fd);
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	if (!fstat(fd, &status) && reference->position + size <= (uint64_t)status.st_size)
		block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			     (off_t)reference->position);
	close(fd);
	if (block == MAP_FAILED)
		return NULL;
	holders = block->serial == reference->serial && block->length == reference->length
			  ? block->holders
			  : 0;
	while (holders && !atomic_compare_exchange_weak(&block->holders, &holders, holders + 1))
		continue;
	if (holders)
		return block;
	munmap(block, size);
	return NULL;
}

/* Freed memory keeps its bytes for as long as an importer holds it. */
static inline void gpu_block_close(struct gpu_block *block)
{
	size_t size = gpu_block_size(block->length);

	if (!--block->holders)
		madvise(block, size, MADV_REMOVE);
	munmap(block, size);
}

#endif
