/* SPDX-License-Identifier: BSD-2-Clause */
/* What the driver knows about an address. */
#include "cuda/driver.h"

#define NO_ORDINAL (-2)

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
	const struct allocation *allocation;
	ENTER_CONTEXT();

	allocation = memory_find(address);
	REQUIRE(allocation, CUDA_ERROR_NOT_FOUND);
	if (base)
		*base = allocation->base;
	if (size)
		*size = allocation->size;
	return CUDA_SUCCESS;
}

static CUresult give_32(void *answer, int32_t value)
{
	memcpy(answer, &value, sizeof(value));
	return CUDA_SUCCESS;
}

static CUresult give_64(void *answer, uint64_t value)
{
	memcpy(answer, &value, sizeof(value));
	return CUDA_SUCCESS;
}

/* Of memory that the driver does not know, nearly everything is 0. */
static CUresult describe(const struct allocation *known, CUdeviceptr address,
			 CUpointer_attribute attribute, void *answer)
{
	const struct allocation *memory = known ? known : &(struct allocation){0};

	REQUIRE(answer, CUDA_ERROR_INVALID_VALUE);
	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		return give_64(answer, (uintptr_t)memory->context);
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		return give_32(answer, memory->block ? CU_MEMORYTYPE_DEVICE
				       : known	     ? CU_MEMORYTYPE_HOST
						     : 0);
	case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
		return give_64(answer, known ? address : 0);
	case CU_POINTER_ATTRIBUTE_HOST_POINTER:
		return give_64(answer, memory->block ? 0 : address);
	case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
		return give_32(answer, memory->sync_memops);
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		return give_64(answer, memory->buffer_id);
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		return give_32(answer, false);
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		return give_32(answer, known ? known->context->device : NO_ORDINAL);
	case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
		return give_32(answer, known && known->kind == MEMORY_DEVICE);
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		return give_64(answer, memory->base);
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		return give_64(answer, memory->size);
	case CU_POINTER_ATTRIBUTE_MAPPED:
		return give_32(answer, known != NULL);
	case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
		return give_32(answer, memory->block != NULL);
	case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
		return give_64(answer, 0);
	}
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
	const struct allocation *allocation;
	ENTER();

	allocation = memory_find(address);
	REQUIRE(allocation &&
			!(allocation->block && attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER),
		CUDA_ERROR_INVALID_VALUE);
	return describe(allocation, address, attribute, value);
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **values,
				CUdeviceptr address)
{
	ENTER();
	REQUIRE(count && attributes && values, CUDA_ERROR_INVALID_VALUE);
	for (unsigned int i = 0; i < count; i++)
		TRY(describe(memory_find(address), address, attributes[i], values[i]));
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
			       CUdeviceptr address)
{
	struct allocation *allocation;
	ENTER();

	allocation = memory_find(address);
	REQUIRE(value && allocation && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
		CUDA_ERROR_INVALID_VALUE);
	allocation->sync_memops = *(const char *)value;
	/* Libraries set this after the program's copies, and count on those being over. */
	stream_wait(stream_end(allocation->context->default_stream));
	return CUDA_SUCCESS;
}
