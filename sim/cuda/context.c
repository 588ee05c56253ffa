/* SPDX-License-Identifier: BSD-2-Clause */
/* Contexts, and each thread's stack of them. Their records stay, so that a stale handle shows. */
#include "cuda/driver.h"

#include <stdlib.h>

#define STACK_DEPTH 64

static SLIST_HEAD(, CUctx_st) contexts;
static struct CUctx_st primaries[MAX_GPUS];
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local unsigned int depth;

static bool is_known(CUcontext wanted)
{
	CUcontext context;

	SLIST_FOREACH(context, &contexts, link)
		if (context == wanted)
			return true;
	return false;
}

CUresult context_current(CUcontext *context)
{
	REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT);
	*context = stack[depth - 1];
	return (*context)->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult start(CUcontext context, CUdevice device)
{
	static uint64_t last_id;

	context->default_stream = stream_create(context, true);
	REQUIRE(context->default_stream, CUDA_ERROR_OUT_OF_MEMORY);
	if (!is_known(context))
		SLIST_INSERT_HEAD(&contexts, context, link);
	context->device = device;
	context->alive = true;
	context->id = ++last_id;
	count(context, GPU_CONTEXTS, 1);
	return CUDA_SUCCESS;
}

static void end(CUcontext context)
{
	stream_destroy_context(context);
	event_destroy_context(context);
	memory_release_context(context);
	context->alive = false;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	ENTER();
	REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(device_state(device), CUDA_ERROR_INVALID_DEVICE);
	if (!primaries[device].alive)
		TRY(start(&primaries[device], device));
	primaries[device].primary = true;
	primaries[device].retained++;
	*context = &primaries[device];
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	ENTER();
	REQUIRE(device_state(device), CUDA_ERROR_INVALID_DEVICE);
	REQUIRE(primaries[device].retained, CUDA_ERROR_INVALID_CONTEXT);
	if (!--primaries[device].retained)
		end(&primaries[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	return cuDevicePrimaryCtxRelease_v2(device);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
	ENTER();
	REQUIRE(device_state(device), CUDA_ERROR_INVALID_DEVICE);
	end(&primaries[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *active)
{
	ENTER();
	REQUIRE(flags && active, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(device_state(device), CUDA_ERROR_INVALID_DEVICE);
	*flags = primaries[device].flags;
	*active = primaries[device].alive;
	return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device)
{
	CUcontext created;
	ENTER();

	REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(device_state(device), CUDA_ERROR_INVALID_DEVICE);
	created = depth < STACK_DEPTH ? calloc(1, sizeof(*created)) : NULL;
	if (!created || start(created, device)) {
		free(created);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	created->flags = flags;
	*context = stack[depth++] = created;
	return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
	ENTER();
	REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(is_known(context) && context->alive && !context->primary,
		CUDA_ERROR_INVALID_CONTEXT);
	end(context);
	if (depth && stack[depth - 1] == context)
		depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	ENTER();
	REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
	*context = depth ? stack[depth - 1] : NULL;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	ENTER();
	REQUIRE(!context || is_known(context), CUDA_ERROR_INVALID_CONTEXT);
	if (depth)
		depth--;
	if (context)
		stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	ENTER();
	REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(is_known(context), CUDA_ERROR_INVALID_CONTEXT);
	REQUIRE(depth < STACK_DEPTH, CUDA_ERROR_OUT_OF_MEMORY);
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	ENTER();
	REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT);
	depth--;
	if (context)
		*context = stack[depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	ENTER_CONTEXT();
	REQUIRE(device, CUDA_ERROR_INVALID_VALUE);
	*device = current->device;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
	ENTER();
	if (!context)
		TRY(context_current(&context));
	REQUIRE(id, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(is_known(context), CUDA_ERROR_INVALID_CONTEXT);
	REQUIRE(context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
	*id = context->id;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned int flags)
{
	ENTER_CONTEXT();
	current->flags = flags;
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	ENTER_CONTEXT();
	stream_wait_context(current);
	return CUDA_SUCCESS;
}
