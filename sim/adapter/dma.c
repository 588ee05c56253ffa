/* SPDX-License-Identifier: BSD-2-Clause */
/* DMA, by cross-memory attach, or through a window if it is to a GPU. */
#include "adapter/adapter.h"
#include "adapter/windows.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/uio.h>

#define BATCH 256
#define STALE_BYTE 0xde

static uint8_t payload_store[DMA_MAX_BUFFER], cqe_store[64 * 1024];
static size_t payload_used, cqes_used;
static SLIST_HEAD(, address_space) spaces_with_writes;

/* Returns how many ranges were moved whole; the next one, if any, could not be. */
static size_t transfer(struct address_space *space, const struct dma_range *ranges, size_t count,
		       bool write)
{
	struct iovec local[BATCH], remote[BATCH];
	size_t done = 0;

	while (done < count && !space->gone) {
		size_t batch = MIN(count - done, BATCH), end = done + batch;
		ssize_t moved;

		for (size_t i = 0; i < batch; i++) {
			const struct dma_range *range = &ranges[done + i];

			local[i] = (struct iovec){range->local, range->length};
			remote[i] = (struct iovec){(void *)range->address, range->length};
		}
		moved = (write ? process_vm_writev : process_vm_readv)(space->pid, local, batch,
								       remote, batch, 0);
		if (moved < 0) {
			space->gone = errno == ESRCH;
			break;
		}
		for (; done < end && (size_t)moved >= ranges[done].length; done++)
			moved -= ranges[done].length;
		if (done < end)
			break;
	}
	return done;
}

/* A real adapter would still reach the old pages, so this is suspect rather than forbidden. */
static void warn_unmapped(struct address_space *space, const struct dma_range *range)
{
	if (!space->warned)
		report("warning: pid %d: DMA to %#" PRIx64 ", which is registered but no longer "
		       "mapped; reads give 0x%x and writes are lost",
		       space->pid, range->address, STALE_BYTE);
	space->warned = true;
}

static void transfer_around_holes(struct address_space *space, const struct dma_range *ranges,
				  size_t count, bool write)
{
	for (size_t done = 0; done < count; done++) {
		done += transfer(space, ranges + done, count - done, write);
		if (done == count || space->gone)
			return;
		warn_unmapped(space, &ranges[done]);
		if (!write)
			memset(ranges[done].local, STALE_BYTE, ranges[done].length);
	}
}

bool dma_read_ranges(struct address_space *space, const struct dma_range *ranges, size_t count)
{
	return transfer(space, ranges, count, false) == count;
}

bool dma_read(struct address_space *space, void *local, uint64_t address, size_t length)
{
	return dma_read_ranges(space, &(struct dma_range){local, address, length}, 1);
}

bool dma_write_now(struct address_space *space, void *local, uint64_t address, size_t length)
{
	return transfer(space, &(struct dma_range){local, address, length}, 1, true) == 1;
}

bool dma_read_payload(struct address_space *space, const struct dma_range *ranges, size_t count)
{
	size_t first = 0;

	/* A read must see the writes that came before it. */
	for (size_t i = 0; i < count && space->payload.count; i++)
		if (ranges[i].address < space->pending_end &&
		    ranges[i].address + ranges[i].length > space->pending_start)
			dma_flush();
	for (size_t i = 0; i < count; i++) {
		if (!is_window_address(ranges[i].address))
			continue;
		transfer_around_holes(space, ranges + first, i - first, false);
		window_read(ranges[i].address, ranges[i].local, ranges[i].length);
		first = i + 1;
	}
	transfer_around_holes(space, ranges + first, count - first, false);
	return !space->gone;
}

uint8_t *dma_buffer(size_t length)
{
	if (length > sizeof(payload_store) - payload_used)
		dma_finish();
	payload_used += length;
	return payload_store + payload_used - length;
}

static void queue_write(struct address_space *space, struct dma_queue *queue, const void *local,
			uint64_t address, size_t length)
{
	if (queue->count == queue->capacity) {
		queue->capacity = MAX(64, 2 * queue->capacity);
		queue->ranges = reallocate(queue->ranges, queue->capacity, sizeof(*queue->ranges));
	}
	queue->ranges[queue->count++] = (struct dma_range){(void *)local, address, length};
	if (!space->has_writes)
		SLIST_INSERT_HEAD(&spaces_with_writes, space, writes_link);
	space->has_writes = true;
}

void dma_write_payload(struct address_space *space, const void *local, uint64_t address,
		       size_t length)
{
	bool first = !space->payload.count;

	if (is_window_address(address)) {
		window_write(address, local, length);
		return;
	}
	space->pending_start = first ? address : MIN(space->pending_start, address);
	space->pending_end = MAX(first ? 0 : space->pending_end, address + length);
	queue_write(space, &space->payload, local, address, length);
}

void dma_write_cqe(struct address_space *space, const void *entry, uint64_t address, size_t length)
{
	uint8_t *copy;

	if (length > sizeof(cqe_store) - cqes_used)
		dma_flush();
	copy = memcpy(cqe_store + cqes_used, entry, length);
	cqes_used += length;
	/* The byte with the owner bit goes last, in a copy of its own. */
	queue_write(space, &space->completions, copy, address, length - 1);
	queue_write(space, &space->completions, copy + length - 1, address + length - 1, 1);
}

void dma_flush(void)
{
	struct address_space *space;

	/* All data first: a sender's completion says that the data is at the receiver. */
	SLIST_FOREACH(space, &spaces_with_writes, writes_link)
		transfer_around_holes(space, space->payload.ranges, space->payload.count, true);
	SLIST_FOREACH(space, &spaces_with_writes, writes_link) {
		transfer_around_holes(space, space->completions.ranges, space->completions.count,
				      true);
		space->payload.count = space->completions.count = 0;
		space->has_writes = false;
	}
	SLIST_INIT(&spaces_with_writes);
	cqes_used = 0;
}

void dma_finish(void)
{
	dma_flush();
	payload_used = 0;
}
