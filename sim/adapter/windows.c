/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * DMA to and from GPUs. A write is posted: its CQE goes to host memory by another way, and says
 * nothing of whether it has arrived. PCIe lets no read pass a write, so a read from that GPU by
 * the same adapter flushes it.
 */
#include "adapter/windows.h"

#include <stdlib.h>

#define OFFSET_BITS 39
#define OFFSET_MASK ((UINT64_C(1) << OFFSET_BITS) - 1)
#define WINDOW_BIT (UINT64_C(1) << 63)
/* Writes do arrive in the end: beyond so many separate ones, the oldest does. */
#define MAX_POSTED 4096
#define CHANGE_SIZE 4096

struct window {
	struct adapter *adapter;
	struct gpu_block *block;
	struct gpu_state *gpu;
	bool revocable;
};

struct posted_write {
	TAILQ_ENTRY(posted_write) link;
	const struct window *window;
	uint64_t offset, length;
};

static struct table windows;
static TAILQ_HEAD(posted_writes, posted_write) posted = TAILQ_HEAD_INITIALIZER(posted);
static unsigned int posted_count;

static uint32_t index_of(uint64_t address)
{
	return (address & ~WINDOW_BIT) >> OFFSET_BITS;
}

static struct window *window_at(uint64_t address)
{
	return table_get(&windows, index_of(address));
}

uint64_t window_open(struct adapter *adapter, struct gpu_block *block, bool revocable)
{
	struct window *window = allocate(sizeof(*window));

	*window =
		(struct window){adapter, block, &adapter->host->board->gpus[block->gpu], revocable};
	return WINDOW_BIT | (uint64_t)table_add(&windows, window) << OFFSET_BITS;
}

static void land(struct posted_write *write)
{
	struct gpu_block *block = write->window->block;

	memset(gpu_block_mask(block) + write->offset, 0, write->length);
	block->unflushed--;
	TAILQ_REMOVE(&posted, write, link);
	posted_count--;
	free(write);
}

/* Lands the writes through one window, or all that took its way. Returns whether there were any. */
static bool flush(const struct window *window, bool whole_way)
{
	unsigned int before = posted_count;

	for (struct posted_write *write = TAILQ_FIRST(&posted), *next; write; write = next) {
		const struct window *other = write->window;

		next = TAILQ_NEXT(write, link);
		if (other == window ||
		    (whole_way && other->adapter == window->adapter && other->gpu == window->gpu))
			land(write);
	}
	return posted_count != before;
}

void window_close(uint64_t address)
{
	struct window *window = window_at(address);

	flush(window, false);
	gpu_block_close(window->block);
	table_remove(&windows, index_of(address));
	free(window);
}

bool window_is_revoked(uint64_t address)
{
	const struct window *window = window_at(address);

	return window->revocable && window->block->freed;
}

void window_read(uint64_t address, void *local, size_t length)
{
	const struct window *window = window_at(address);

	window->gpu->counters[GPU_FLUSHES] += flush(window, true);
	window->gpu->counters[GPU_DMA_READ_BYTES] += length;
	gpu_block_read(window->block, address & OFFSET_MASK, local, length);
}

static void post(const struct window *window, uint64_t offset, size_t length)
{
	struct posted_write *write;

	TAILQ_FOREACH_REVERSE(write, &posted, posted_writes, link)
	{
		if (write->window == window && write->offset + write->length == offset) {
			write->length += length;
			return;
		}
	}
	if (posted_count == MAX_POSTED)
		land(TAILQ_FIRST(&posted));
	write = allocate(sizeof(*write));
	*write = (struct posted_write){.window = window, .offset = offset, .length = length};
	TAILQ_INSERT_TAIL(&posted, write, link);
	posted_count++;
	window->block->unflushed++;
}

void window_write(uint64_t address, const void *local, size_t length)
{
	const struct window *window = window_at(address);
	uint64_t offset = address & OFFSET_MASK;
	uint8_t *data = gpu_block_data(window->block) + offset;

	window->gpu->counters[GPU_DMA_WRITTEN_BYTES] += length;
	if (window->gpu->needs_flush) {
		uint8_t *mask = gpu_block_mask(window->block) + offset;

		post(window, offset, length);
		/* The mask changes in one step, so that each byte reads as old or as new. */
		for (size_t done = 0; done < length; done += CHANGE_SIZE) {
			size_t part = MIN(length - done, CHANGE_SIZE);
			uint8_t change[CHANGE_SIZE];

			xor_into(memcpy(change, data + done, part), (const uint8_t *)local + done,
				 part);
			xor_into(mask + done, change, part);
		}
	}
	memcpy(data, local, length);
}
