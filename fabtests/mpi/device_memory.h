/* SPDX-License-Identifier: BSD-2-Clause */
/* Device memory for MPI programs, from whichever libcuda.so.1 is found. A failure ends the rank. */
#ifndef KEEL_MPI_DEVICE_MEMORY_H
#define KEEL_MPI_DEVICE_MEMORY_H

#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>

/* A device address is passed like a host's. */
#define CUDA(name, types, ...) cuda_check(#name, ((int(*) types)cuda_find(#name))(__VA_ARGS__))

static inline void *cuda_find(const char *name)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	void *symbol = library ? dlsym(library, name) : NULL;

	if (!symbol)
		errx(EXIT_FAILURE, "a GPU is needed, or keel-sim --gpus: %s", dlerror());
	return symbol;
}

static inline void cuda_check(const char *name, int result)
{
	if (result)
		errx(EXIT_FAILURE, "%s failed with CUDA's error %d", name, result);
}

/* Ranks take the node's GPUs in turn. */
static inline void cuda_start(int turn)
{
	void *context;
	int count;

	CUDA(cuInit, (unsigned int), 0);
	CUDA(cuDeviceGetCount, (int *), &count);
	CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, turn % count);
	CUDA(cuCtxSetCurrent, (void *), context);
}

static inline void *cuda_allocate(size_t size)
{
	void *memory;

	CUDA(cuMemAlloc_v2, (void **, size_t), &memory, size);
	return memory;
}

static inline void cuda_free(void *memory)
{
	CUDA(cuMemFree_v2, (void *), memory);
}

/* It waits only for the default stream, so a copy that the MPI has left unfinished stays so. */
static inline void cuda_copy(void *to, const void *from, size_t size)
{
	CUDA(cuMemcpy, (void *, const void *, size_t), to, from, size);
	CUDA(cuStreamSynchronize, (void *), NULL);
}

#endif
