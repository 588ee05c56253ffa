/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Open MPI asks of every buffer whether it comes from cuMemCreate() or from a pool. The stand-in
 * makes neither kind, so no address or handle is valid for these.
 */
#include "cuda/driver.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static CUresult refuse(void)
{
	ENTER();
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemRetainAllocationHandle(unsigned long long *handle, void *address)
{
	return refuse();
}

CUresult cuMemGetAllocationPropertiesFromHandle(void *properties, unsigned long long handle)
{
	return refuse();
}

CUresult cuMemGetAccess(unsigned long long *flags, const void *location, CUdeviceptr address)
{
	return refuse();
}

CUresult cuMemRelease(unsigned long long handle)
{
	return refuse();
}

CUresult cuMemPoolGetAccess(void *flags, void *pool, void *location)
{
	return refuse();
}
