/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Streams. Their work is done as late as the API allows: in the call that tells the program that
 * it is over. So a program that does not ask, or asks the wrong stream, fails every time.
 */
#include "cuda/driver.h"

#include <stdlib.h>
#include <time.h>

#define SECOND 1000000000
#define LONGEST_SPIN 50000
#define LAST_DEFAULT_NAME 2 /* NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD */

/* Records are used again but never freed, since milestones point to them. */
static SLIST_HEAD(, CUstream_st) streams;
static uint64_t last_number;

uint64_t stream_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * SECOND + now.tv_nsec;
}

CUstream stream_create(CUcontext context, bool blocking)
{
	CUstream stream;

	SLIST_FOREACH(stream, &streams, link)
		if (!stream->context)
			break;
	if (!stream) {
		stream = calloc(1, sizeof(*stream));
		if (!stream)
			return NULL;
		STAILQ_INIT(&stream->queue);
		SLIST_INSERT_HEAD(&streams, stream, link);
	}
	stream->context = context;
	stream->blocking = blocking;
	stream->due = 0;
	return stream;
}

CUresult stream_resolve(CUstream *stream)
{
	CUcontext current;

	if ((uintptr_t)*stream > LAST_DEFAULT_NAME)
		return (*stream)->context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
	TRY(context_current(&current));
	*stream = current->default_stream;
	return CUDA_SUCCESS;
}

/* A context's default stream and its blocking streams wait for each other. */
static bool waits_for(CUstream stream, CUstream other)
{
	CUcontext context = stream->context;

	return context && other != stream && other->context == context && stream->blocking &&
	       other->blocking &&
	       (stream == context->default_stream || other == context->default_stream);
}

struct milestone stream_end(CUstream stream)
{
	struct milestone end = {stream, last_number, stream->due};
	CUstream other;

	SLIST_FOREACH(other, &streams, link)
		if (waits_for(stream, other))
			end.due = MAX(end.due, other->due);
	return end;
}

void stream_add(CUstream stream, struct work *work, uint64_t due)
{
	work->number = ++last_number;
	stream->due = due;
	STAILQ_INSERT_TAIL(&stream->queue, work, link);
}

static bool has_work(CUstream stream, uint64_t number)
{
	return stream && !STAILQ_EMPTY(&stream->queue) &&
	       STAILQ_FIRST(&stream->queue)->number <= number;
}

static void run(CUstream stream, uint64_t number);

/* NOLINTNEXTLINE(misc-no-recursion): each step down is to earlier work. */
static void run_others(CUstream stream, uint64_t number)
{
	CUstream other;

	SLIST_FOREACH(other, &streams, link)
		if (waits_for(stream, other))
			run(other, number);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void run(CUstream stream, uint64_t number)
{
	while (has_work(stream, number)) {
		struct work *work = STAILQ_FIRST(&stream->queue);

		run_others(stream, work->number);
		if (work->awaited.stream) {
			run_others(work->awaited.stream, work->awaited.number);
			run(work->awaited.stream, work->awaited.number);
		}
		STAILQ_REMOVE_HEAD(&stream->queue, link);
		copy_execute(work);
		free(work);
	}
}

void stream_reach(struct milestone milestone)
{
	if (!milestone.stream)
		return;
	run(milestone.stream, milestone.number);
	run_others(milestone.stream, milestone.number);
}

CUresult stream_poll(struct milestone milestone)
{
	REQUIRE(stream_clock() >= milestone.due, CUDA_ERROR_NOT_READY);
	stream_reach(milestone);
	return CUDA_SUCCESS;
}

/* Other threads may call in meanwhile. A short wait spins, as the real driver's do. */
static void sleep_until(uint64_t due)
{
	struct timespec until = {(time_t)(due / SECOND), (long)(due % SECOND)};

	driver_unlock(NULL);
	for (uint64_t now; (now = stream_clock()) < due;)
		if (due - now > LONGEST_SPIN)
			clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
	driver_lock();
}

void stream_wait(struct milestone milestone)
{
	stream_reach(milestone);
	sleep_until(milestone.due);
}

void stream_drain(CUcontext context)
{
	CUstream stream;

	SLIST_FOREACH(stream, &streams, link)
		if (!context || stream->context == context)
			run(stream, last_number);
}

void stream_wait_context(CUcontext context)
{
	CUstream stream;

	SLIST_FOREACH(stream, &streams, link)
		if (stream->context == context)
			stream_wait(stream_end(stream));
}

void stream_destroy_context(CUcontext context)
{
	CUstream stream;

	stream_drain(context);
	SLIST_FOREACH(stream, &streams, link)
		if (stream->context == context)
			stream->context = NULL;
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
	ENTER_CONTEXT();
	REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
	*stream = stream_create(current, !flags);
	return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	ENTER();
	REQUIRE((uintptr_t)stream > LAST_DEFAULT_NAME && stream->context,
		CUDA_ERROR_INVALID_HANDLE);
	run(stream, last_number);
	stream->context = NULL;
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
	ENTER();
	TRY(stream_resolve(&stream));
	return stream_poll(stream_end(stream));
}

CUresult cuStreamSynchronize(CUstream stream)
{
	ENTER();
	TRY(stream_resolve(&stream));
	stream_wait(stream_end(stream));
	return CUDA_SUCCESS;
}

/* The stand-in captures no graphs, so it only keeps the mode. */
CUresult cuThreadExchangeStreamCaptureMode(unsigned int *mode)
{
	static _Thread_local unsigned int threads_mode;
	unsigned int previous = threads_mode;
	ENTER();

	REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE);
	threads_mode = *mode;
	*mode = previous;
	return CUDA_SUCCESS;
}
