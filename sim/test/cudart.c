/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of libcudart.so that fabtests makes, for one thread, on keel-sim's driver. NVIDIA's
 * runtime needs the real driver's private interfaces. The two number these errors alike.
 */
#include "test/libcuda.h"

#include <stdint.h>

int cudaSetDevice(int device);
int cudaMalloc(void **memory, size_t size);
int cudaMallocHost(void **memory, size_t size);
int cudaFree(void *memory);
int cudaFreeHost(void *memory);
int cudaMemcpy(void *to, const void *from, size_t size, int kind);
int cudaMemset(void *memory, int value, size_t size);
const char *cudaGetErrorName(int error);
const char *cudaGetErrorString(int error);

int cudaSetDevice(int device)
{
	CUresult result = CU(cuInit)(0);
	CUcontext context;

	if (!result)
		result = CU(cuDevicePrimaryCtxRetain)(&context, device);
	return (int)(result ? result : CU(cuCtxSetCurrent)(context));
}

int cudaMalloc(void **memory, size_t size)
{
	CUdeviceptr address = 0;
	CUresult result = size ? CU(cuMemAlloc_v2)(&address, size) : CUDA_SUCCESS;

	*memory = (void *)(uintptr_t)address;
	return (int)result;
}

int cudaMallocHost(void **memory, size_t size)
{
	return (int)CU(cuMemAllocHost_v2)(memory, size);
}

int cudaFree(void *memory)
{
	return (int)CU(cuMemFree_v2)((uintptr_t)memory);
}

int cudaFreeHost(void *memory)
{
	return (int)CU(cuMemFreeHost)(memory);
}

int cudaMemcpy(void *to, const void *from, size_t size, int kind __attribute__((unused)))
{
	return (int)CU(cuMemcpy)((uintptr_t)to, (uintptr_t)from, size);
}

int cudaMemset(void *memory, int value, size_t size)
{
	return (int)CU(cuMemsetD8_v2)((uintptr_t)memory, value, size);
}

const char *cudaGetErrorName(int error)
{
	const char *name;

	return CU(cuGetErrorName)(error, &name) ? "an unknown error" : name;
}

const char *cudaGetErrorString(int error)
{
	const char *text;

	return CU(cuGetErrorString)(error, &text) ? "an unknown error" : text;
}
