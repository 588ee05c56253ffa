/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies and memsets. Which of them return early follows "API synchronization behavior" in the
 * manual of the driver API.
 */
#include "cuda/driver.h"

#include <stdlib.h>

/* The model: nanoseconds, and bytes a nanosecond. The bus is PCIe 4.0 x16. */
#define COPY_LATENCY 6000
#define PINNED_RATE 25
#define PAGEABLE_RATE 10
#define DEVICE_RATE 700

enum expectation {
	ANY_MEMORY,
	HOST_MEMORY,
	DEVICE_ADDRESS,
};

/* One end of a copy, as the program names it. */
struct end {
	CUdeviceptr address;
	enum expectation expected;
	struct place place;
	bool pageable, sync_memops;
};

static uint8_t *bytes_at(struct place place)
{
	return place.block ? gpu_block_data(place.block) + place.offset : (uint8_t *)place.offset;
}

void copy_execute(const struct work *work)
{
	uint8_t *to = bytes_at(work->to);

	if (!work->size)
		return;
	if (work->fills)
		for (size_t i = 0; i < work->size; i++)
			to[i] = (uint8_t)(work->pattern >> i % 4 * 8);
	else if (work->from.block)
		gpu_block_read(work->from.block, work->from.offset, to, work->size);
	else
		memmove(to, bytes_at(work->from), work->size);
	if (work->to.block && work->to.block->unflushed)
		memset(gpu_block_mask(work->to.block) + work->to.offset, 0, work->size);
}

static CUresult locate(struct end *end, size_t size)
{
	const struct allocation *memory = memory_find(end->address);

	end->place = (struct place){.offset = end->address};
	end->pageable = !memory;
	if (!memory)
		return end->address && end->expected != DEVICE_ADDRESS ? CUDA_SUCCESS
								       : CUDA_ERROR_INVALID_VALUE;
	REQUIRE(size <= memory->base + memory->size - end->address, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(!memory->block || end->expected != HOST_MEMORY, CUDA_ERROR_INVALID_VALUE);
	end->sync_memops = memory->sync_memops;
	if (memory->block)
		end->place = (struct place){memory->block,
					    end->address - memory->base + memory->reference.start};
	return CUDA_SUCCESS;
}

/* An engine serves the copies of all processes in the order in which they were asked for. */
static uint64_t book(CUstream stream, enum copy_engine engine, size_t size, uint64_t rate)
{
	_Atomic uint64_t *free_at = &device_state(stream->context->device)->free_at[engine];
	uint64_t slowdown = board->slowdown, seen = *free_at, done;
	uint64_t start =
		MAX(stream_clock() + COPY_LATENCY * MAX(slowdown, 1), stream_end(stream).due);

	if (!slowdown)
		return start;
	do
		done = MAX(start, seen) + size * slowdown / rate;
	while (!atomic_compare_exchange_weak(free_at, &seen, done));
	return done;
}

static void submit_copy(CUstream stream, struct work *work, bool pageable)
{
	static const enum gpu_counter counters[] = {GPU_BYTES_FROM_HOST, GPU_BYTES_TO_HOST,
						    GPU_BYTES_FROM_DEVICE};
	const struct gpu_block *to = work->to.block, *from = work->from.block;
	enum copy_engine engine = !from ? ENGINE_FROM_HOST
				  : !to ? ENGINE_TO_HOST
					: ENGINE_ON_DEVICE;
	uint64_t rate = pageable			     ? PAGEABLE_RATE
			: to && from && to->gpu == from->gpu ? DEVICE_RATE
							     : PINNED_RATE;

	if (to || from) {
		count(stream->context, GPU_COPIES, 1);
		count(stream->context, counters[engine], work->size);
	}
	stream_add(stream, work, book(stream, engine, work->size, rate));
}

static bool is_forced(CUstream stream, const struct end *end)
{
	return end->sync_memops || (stream->context->flags & CU_CTX_SYNC_MEMOPS);
}

static CUresult copy(struct end to, struct end from, size_t size, CUstream stream, bool async)
{
	struct work *work;
	bool waits;
	ENTER();

	TRY(stream_resolve(&stream));
	if (!size)
		return CUDA_SUCCESS;
	TRY(locate(&to, size));
	TRY(locate(&from, size));
	REQUIRE(!is_refused(REFUSE_COPIES), CUDA_ERROR_UNKNOWN);
	waits = to.pageable || (!to.place.block && !from.place.block);
	if (!async)
		waits |= !to.place.block || (!from.place.block && !from.pageable) ||
			 is_forced(stream, &to) || is_forced(stream, &from);
	work = malloc(sizeof(*work) + (from.pageable && !waits ? size : 0));
	REQUIRE(work, CUDA_ERROR_OUT_OF_MEMORY);
	*work = (struct work){.to = to.place, .from = from.place, .size = size};
	if (from.pageable && !waits) {
		if (!async)
			stream_reach(stream_end(stream));
		work->from.offset = (uintptr_t)memcpy(work->staged, bytes_at(from.place), size);
	}
	submit_copy(stream, work, to.pageable || from.pageable);
	if (waits)
		stream_wait(stream_end(stream));
	return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr address, uint32_t pattern, size_t size, CUstream stream,
		     bool async)
{
	struct end to = {.address = address, .expected = DEVICE_ADDRESS};
	struct work *work;
	ENTER();

	TRY(stream_resolve(&stream));
	if (!size)
		return CUDA_SUCCESS;
	TRY(locate(&to, size));
	work = malloc(sizeof(*work));
	REQUIRE(work, CUDA_ERROR_OUT_OF_MEMORY);
	*work = (struct work){.to = to.place, .size = size, .fills = true, .pattern = pattern};
	stream_add(stream, work, book(stream, ENGINE_ON_DEVICE, size, DEVICE_RATE));
	if (!async && (!to.place.block || is_forced(stream, &to)))
		stream_wait(stream_end(stream));
	return CUDA_SUCCESS;
}

static struct end anywhere(CUdeviceptr address)
{
	return (struct end){.address = address, .expected = ANY_MEMORY};
}

static struct end on_host(const void *address)
{
	return (struct end){.address = (uintptr_t)address, .expected = HOST_MEMORY};
}

static struct end on_device(CUdeviceptr address)
{
	return (struct end){.address = address, .expected = DEVICE_ADDRESS};
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	return copy(anywhere(to), anywhere(from), size, NULL, false);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
	return copy(on_device(to), on_host(from), size, NULL, false);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
	return copy(on_host(to), on_device(from), size, NULL, false);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	return copy(on_device(to), on_device(from), size, NULL, false);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return copy(anywhere(to), anywhere(from), size, stream, true);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
	return copy(on_device(to), on_host(from), size, stream, true);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
	return copy(on_host(to), on_device(from), size, stream, true);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return copy(on_device(to), on_device(from), size, stream, true);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count)
{
	return fill(to, value * 0x01010101u, count, NULL, false);
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned int value, size_t count)
{
	return to % 4 ? CUDA_ERROR_INVALID_VALUE : fill(to, value, 4 * count, NULL, false);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
	return fill(to, value * 0x01010101u, count, stream, true);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned int value, size_t count, CUstream stream)
{
	return to % 4 ? CUDA_ERROR_INVALID_VALUE : fill(to, value, 4 * count, stream, true);
}
