/* SPDX-License-Identifier: BSD-2-Clause */
#include "cuda/driver.h"

#include <stdlib.h>

struct CUevent_st {
	CUcontext context; /* NULL once that is destroyed */
	struct milestone recorded;
	LIST_ENTRY(CUevent_st) link;
};

static LIST_HEAD(, CUevent_st) events;

static CUresult check(CUevent event)
{
	REQUIRE(event, CUDA_ERROR_INVALID_HANDLE);
	return event->context ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

void event_destroy_context(CUcontext context)
{
	CUevent event;

	LIST_FOREACH(event, &events, link)
		if (event->context == context)
			event->context = NULL;
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	ENTER_CONTEXT();
	REQUIRE(event && flags < 8, CUDA_ERROR_INVALID_VALUE);
	*event = calloc(1, sizeof(**event));
	REQUIRE(*event, CUDA_ERROR_OUT_OF_MEMORY);
	(*event)->context = current;
	LIST_INSERT_HEAD(&events, *event, link);
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
	ENTER();
	TRY(check(event));
	LIST_REMOVE(event, link);
	free(event);
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	ENTER();
	TRY(check(event));
	TRY(stream_resolve(&stream));
	REQUIRE(stream->context == event->context, CUDA_ERROR_INVALID_HANDLE);
	event->recorded = stream_end(stream);
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	ENTER();
	TRY(check(event));
	return stream_poll(event->recorded);
}

CUresult cuEventSynchronize(CUevent event)
{
	ENTER();
	TRY(check(event));
	stream_wait(event->recorded);
	return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags)
{
	struct work *work;
	ENTER();

	TRY(check(event));
	TRY(stream_resolve(&stream));
	REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE);
	work = calloc(1, sizeof(*work));
	REQUIRE(work, CUDA_ERROR_OUT_OF_MEMORY);
	work->awaited = event->recorded;
	stream_add(stream, work, MAX(stream_end(stream).due, work->awaited.due));
	return CUDA_SUCCESS;
}
