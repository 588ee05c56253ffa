/* SPDX-License-Identifier: BSD-2-Clause */
/* Device memory for other processes, by IPC handles, and for adapters. */
#include "cuda/driver.h"

#include <dlfcn.h>

_Static_assert(sizeof(struct gpu_reference) <= sizeof(CUipcMemHandle), "a handle is a reference");

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
	const struct allocation *allocation;
	ENTER_CONTEXT();

	allocation = memory_find(address);
	REQUIRE(handle && allocation && allocation->kind == MEMORY_DEVICE,
		CUDA_ERROR_INVALID_VALUE);
	REQUIRE(!is_refused(REFUSE_IPC_EXPORT), CUDA_ERROR_NOT_SUPPORTED);
	memset(handle, 0, sizeof(*handle));
	memcpy(handle, &allocation->reference, sizeof(allocation->reference));
	count(allocation->context, GPU_IPC_EXPORTS, 1);
	return CUDA_SUCCESS;
}

static struct allocation *find_import(CUcontext context, const struct gpu_reference *reference)
{
	struct allocation *allocation;

	for (size_t i = 0; (allocation = memory_at(i)); i++)
		if (allocation->context == context &&
		    !memcmp(&allocation->reference, reference, sizeof(*reference)))
			break;
	return allocation;
}

static bool is_visible(uint32_t gpu)
{
	for (CUdevice device = 0; device_state(device); device++)
		if (device_state(device) == &board->gpus[gpu])
			return true;
	return false;
}

static CUresult import(CUcontext context, const struct gpu_reference *reference, unsigned int flags,
		       struct allocation **imported)
{
	struct gpu_block *block = gpu_block_open(reference);
	bool is_own_gpu;

	REQUIRE(block, CUDA_ERROR_INVALID_VALUE);
	is_own_gpu = device_state(context->device) == &board->gpus[block->gpu];
	if (block->freed || !is_visible(block->gpu) || (!is_own_gpu && !flags)) {
		gpu_block_close(block);
		return CUDA_ERROR_INVALID_VALUE;
	}
	*imported = memory_map(context, MEMORY_IMPORTED, block, reference);
	return *imported ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned int flags)
{
	struct gpu_reference reference;
	struct allocation *allocation;
	ENTER_CONTEXT();

	memcpy(&reference, &handle, sizeof(reference));
	REQUIRE(address && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS &&
			reference.magic == GPU_MAGIC && reference.host == board->host,
		CUDA_ERROR_INVALID_VALUE);
	REQUIRE(reference.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);
	REQUIRE(!is_refused(REFUSE_IPC_OPEN), CUDA_ERROR_MAP_FAILED);
	allocation = find_import(current, &reference);
	if (!allocation)
		TRY(import(current, &reference, flags, &allocation));
	allocation->opens++;
	count(current, GPU_IPC_OPENS, 1);
	*address = allocation->base;
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned int flags)
{
	return cuIpcOpenMemHandle_v2(address, handle, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
	struct allocation *allocation;
	ENTER_CONTEXT();

	allocation = memory_find(address);
	REQUIRE(allocation && allocation->kind == MEMORY_IMPORTED && allocation->base == address,
		CUDA_ERROR_INVALID_VALUE);
	count(allocation->context, GPU_IPC_CLOSES, 1);
	if (!--allocation->opens)
		memory_release(allocation);
	return CUDA_SUCCESS;
}

/* A file as long as the range, which begins with the way to it. */
static int export_pages(const struct allocation *allocation, CUdeviceptr address, size_t size)
{
	struct gpu_reference reference = allocation->reference;
	int fd = memfd_create("keel-sim-dma-buf", MFD_CLOEXEC);

	reference.start += address - allocation->base;
	reference.size = size;
	if (fd < 0 || (!ftruncate(fd, (off_t)size) &&
		       pwrite(fd, &reference, sizeof(reference), 0) == sizeof(reference)))
		return fd;
	close(fd);
	return -1;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
				       unsigned int type, unsigned long long flags)
{
	const struct allocation *allocation;
	int fd;
	ENTER_CONTEXT();

	REQUIRE(!is_refused(REFUSE_DMA_BUF), CUDA_ERROR_NOT_SUPPORTED);
	allocation = memory_find_pages(address, size);
	REQUIRE(handle && size && (address | size) % getpagesize() == 0 && !flags &&
			type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && allocation &&
			allocation->kind == MEMORY_DEVICE,
		CUDA_ERROR_INVALID_VALUE);
	fd = export_pages(allocation, address, size);
	REQUIRE(fd >= 0, CUDA_ERROR_OPERATING_SYSTEM);
	count(allocation->context, GPU_DMA_BUF_EXPORTS, 1);
	*(int *)handle = fd;
	return CUDA_SUCCESS;
}

static int export_peer_memory(uint64_t address, uint64_t length)
{
	uint64_t page = getpagesize(), start = address - address % page;
	uint64_t size = roundup(address - start + length, page);
	const struct allocation *allocation;
	LOCK();

	allocation = board ? memory_find_pages(start, size) : NULL;
	return allocation ? export_pages(allocation, start, size) : -1;
}

/* As nvidia-peermem does with the kernel's verbs. The daemon knows whether the host has that. */
void sharing_offer_peer_memory(void)
{
	void (*offer)(gpu_exporter *) = dlsym(RTLD_DEFAULT, "keel_sim_offer_peer_memory");

	if (offer)
		offer(export_peer_memory);
}

CUresult cuFlushGPUDirectRDMAWrites(unsigned int target, unsigned int scope)
{
	const struct allocation *allocation;
	ENTER_CONTEXT();

	REQUIRE(!target && scope >= CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER,
		CUDA_ERROR_INVALID_VALUE);
	for (size_t i = 0; (allocation = memory_at(i)); i++)
		if (allocation->block && allocation->block->unflushed &&
		    allocation->context->device == current->device)
			madvise(gpu_block_mask(allocation->block), allocation->block->length,
				MADV_REMOVE);
	count(current, GPU_FLUSHES, 1);
	return CUDA_SUCCESS;
}
