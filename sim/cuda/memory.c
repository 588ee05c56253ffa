/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Device memory and pinned host memory. A device address lies in a range that the processor
 * cannot touch; its bytes are elsewhere, in a block. The lowest free address is taken first.
 */
#include "cuda/driver.h"

#include <stdlib.h>

/* As in the real driver, small buffers are packed into blocks, and so share pages. */
#define SMALL_SIZE (1 << 20)
#define SMALL_ALIGNMENT 512
#define PACKED_LENGTH (2 << 20)

static struct allocation **allocations;
static size_t allocation_count;
static CUdeviceptr arena;
static int heap_fd = -1;
static uint64_t heap_size;

/* The number of allocations that begin at or below an address. */
static size_t rank_of(CUdeviceptr address)
{
	size_t low = 0, high = allocation_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (allocations[middle]->base <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct allocation *memory_at(size_t index)
{
	return index < allocation_count ? allocations[index] : NULL;
}

struct allocation *memory_find(CUdeviceptr address)
{
	struct allocation *found = memory_at(rank_of(address) - 1);

	return found && address - found->base < found->size ? found : NULL;
}

static CUdeviceptr first_page(const struct allocation *allocation)
{
	return allocation->base - allocation->reference.start;
}

struct allocation *memory_find_pages(CUdeviceptr address, size_t size)
{
	struct allocation *found = memory_at(rank_of(address | (getpagesize() - 1)) - 1);

	if (!found || !found->block || size > found->block->length)
		return NULL;
	return address - first_page(found) <= found->block->length - size ? found : NULL;
}

static struct allocation *add(CUcontext context, enum memory_kind kind, CUdeviceptr base,
			      size_t size)
{
	static uint64_t last_buffer_id;
	struct allocation **grown = reallocarray(allocations, allocation_count + 1, sizeof(void *));
	struct allocation *added;
	size_t rank;

	if (!grown)
		return NULL;
	allocations = grown;
	added = malloc(sizeof(*added));
	if (!added)
		return NULL;
	*added = (struct allocation){.base = base,
				     .size = size,
				     .kind = kind,
				     .context = context,
				     .buffer_id = ++last_buffer_id};
	rank = rank_of(base);
	memmove(grown + rank + 1, grown + rank, (allocation_count++ - rank) * sizeof(void *));
	return grown[rank] = added;
}

static CUdeviceptr find_room(uint64_t length)
{
	CUdeviceptr start;

	if (!arena) {
		void *range = mmap(NULL, DEVICE_MEMORY, PROT_NONE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		if (range == MAP_FAILED)
			return 0;
		arena = (uintptr_t)range;
	}
	start = arena;
	for (size_t i = 0; i < allocation_count; i++) {
		if (!allocations[i]->block || first_page(allocations[i]) < start)
			continue;
		if (first_page(allocations[i]) - start >= length)
			break;
		start = first_page(allocations[i]) + allocations[i]->block->length;
	}
	return arena + DEVICE_MEMORY - start >= length ? start : 0;
}

struct allocation *memory_map(CUcontext context, enum memory_kind kind, struct gpu_block *block,
			      const struct gpu_reference *reference)
{
	CUdeviceptr start = find_room(block->length);
	struct allocation *mapped =
		start ? add(context, kind, start + reference->start, reference->size) : NULL;

	if (!mapped) {
		gpu_block_close(block);
		return NULL;
	}
	mapped->block = block;
	mapped->reference = *reference;
	return mapped;
}

static bool is_in(size_t index, const struct gpu_block *block)
{
	return index < allocation_count && allocations[index]->block == block;
}

void memory_release(struct allocation *allocation)
{
	size_t rank = rank_of(allocation->base);

	stream_drain(NULL);
	memmove(allocations + rank - 1, allocations + rank,
		(allocation_count-- - rank) * sizeof(void *));
	if (allocation->block && !is_in(rank - 2, allocation->block) &&
	    !is_in(rank - 1, allocation->block)) {
		allocation->block->freed |= allocation->kind == MEMORY_DEVICE;
		gpu_block_close(allocation->block);
	}
	if (allocation->kind == MEMORY_HOST_ALLOCATED)
		munmap((void *)allocation->base, allocation->size);
	free(allocation);
}

void memory_release_context(CUcontext context)
{
	for (size_t i = allocation_count; i-- > 0;)
		if (allocations[i]->context == context)
			memory_release(allocations[i]);
}

/* No place in the heap is used twice, so that a stale reference finds no other block. */
static struct gpu_block *create_block(CUdevice device, size_t size, struct gpu_reference *reference)
{
	uint64_t length = size <= SMALL_SIZE ? PACKED_LENGTH : roundup(size, (size_t)getpagesize());
	struct gpu_block *block;

	if (heap_fd < 0)
		heap_fd = memfd_create("keel-sim-gpu", MFD_CLOEXEC);
	if (ftruncate(heap_fd, (off_t)(heap_size + gpu_block_size(length))))
		return NULL;
	block = mmap(NULL, gpu_block_size(length), PROT_READ | PROT_WRITE, MAP_SHARED, heap_fd,
		     (off_t)heap_size);
	if (block == MAP_FAILED)
		return NULL;
	block->serial = ++board->last_serial;
	block->length = length;
	block->gpu = device_state(device) - board->gpus;
	block->holders = 1;
	*reference = (struct gpu_reference){
		.magic = GPU_MAGIC,
		.host = board->host,
		.pid = getpid(),
		.fd = heap_fd,
		.position = heap_size,
		.serial = block->serial,
		.length = length,
		.size = size,
	};
	heap_size += gpu_block_size(length);
	return block;
}

/* Puts a small buffer into the first gap beside other small ones, if there is any. */
static struct allocation *pack(CUcontext context, size_t size)
{
	for (size_t i = 0; i < allocation_count; i++) {
		const struct allocation *other = allocations[i];
		CUdeviceptr base = roundup(other->base + other->size, SMALL_ALIGNMENT);
		CUdeviceptr end = is_in(i + 1, other->block) ? allocations[i + 1]->base
							     : first_page(other) + PACKED_LENGTH;
		struct allocation *packed;

		if (other->kind != MEMORY_DEVICE || other->context != context ||
		    other->size > SMALL_SIZE)
			continue;
		if (!is_in(i - 1, other->block) && other->reference.start >= size)
			base = first_page(other);
		else if (end - base < size)
			continue;
		packed = add(context, MEMORY_DEVICE, base, size);
		if (packed) {
			packed->block = other->block;
			packed->reference = other->reference;
			packed->reference.start = base - first_page(other);
			packed->reference.size = size;
		}
		return packed;
	}
	return NULL;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
	struct gpu_reference reference;
	struct allocation *allocation;
	struct gpu_block *block;
	ENTER_CONTEXT();

	REQUIRE(address && size, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(size <= DEVICE_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
	allocation = size <= SMALL_SIZE ? pack(current, size) : NULL;
	if (!allocation && (block = create_block(current->device, size, &reference)))
		allocation = memory_map(current, MEMORY_DEVICE, block, &reference);
	REQUIRE(allocation, CUDA_ERROR_OUT_OF_MEMORY);
	allocation->reference.buffer_id = allocation->buffer_id;
	count(current, GPU_ALLOCATIONS, 1);
	*address = allocation->base;
	return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address, enum memory_kind kind)
{
	struct allocation *allocation = memory_find(address);

	REQUIRE(allocation && allocation->kind == kind && allocation->base == address,
		CUDA_ERROR_INVALID_VALUE);
	memory_release(allocation);
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
	ENTER();
	return address ? release(address, MEMORY_DEVICE) : CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned int flags)
{
	void *pages;
	ENTER_CONTEXT();

	REQUIRE(address && flags < 8, CUDA_ERROR_INVALID_VALUE);
	*address = NULL;
	if (!size)
		return CUDA_SUCCESS;
	REQUIRE(!is_refused(REFUSE_PINNING), CUDA_ERROR_OUT_OF_MEMORY);
	pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	REQUIRE(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
	if (!add(current, MEMORY_HOST_ALLOCATED, (uintptr_t)pages, size)) {
		munmap(pages, size);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	count(current, GPU_HOST_REGISTRATIONS, 1);
	*address = pages;
	return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **address, size_t size)
{
	return cuMemHostAlloc(address, size, 0);
}

CUresult cuMemFreeHost(void *address)
{
	ENTER();
	return address ? release((uintptr_t)address, MEMORY_HOST_ALLOCATED) : CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned int flags)
{
	CUdeviceptr base = (uintptr_t)address;
	struct allocation *below;
	ENTER_CONTEXT();

	REQUIRE(address && size && flags < 16, CUDA_ERROR_INVALID_VALUE);
	below = memory_at(rank_of(base + size - 1) - 1);
	if (below && below->base + below->size > base)
		return below->kind == MEMORY_HOST_REGISTERED
			       ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
			       : CUDA_ERROR_INVALID_VALUE;
	REQUIRE(!is_refused(REFUSE_PINNING) && add(current, MEMORY_HOST_REGISTERED, base, size),
		CUDA_ERROR_OUT_OF_MEMORY);
	count(current, GPU_HOST_REGISTRATIONS, 1);
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address)
{
	ENTER();
	REQUIRE(memory_find((uintptr_t)address), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
	return release((uintptr_t)address, MEMORY_HOST_REGISTERED);
}
