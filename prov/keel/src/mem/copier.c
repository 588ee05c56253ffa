/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/copier.h"

#include <stdlib.h>
#include <utlist.h>

#include "hca/pinned.h"

static const struct keel_gpu_vendor *vendor_of(unsigned int gpu)
{
	return keel_gpu_at(gpu)->vendor;
}

void keel_copier_close(struct keel_copier *copier)
{
	struct keel_stage *stage, *next;

	LL_FOREACH_SAFE(copier->spare_stages, stage, next) {
		if (stage->pinned_by)
			vendor_of(stage->pinned_by)
				->unpin(copier->queues[stage->pinned_by], stage->bytes);
		keel_pages_unmap(stage->bytes, KEEL_STAGE_SIZE);
		free(stage);
	}
	for (unsigned int gpu = 1; gpu <= KEEL_MAX_GPUS; gpu++)
		if (copier->queues[gpu])
			vendor_of(gpu)->close(copier->queues[gpu]);
}

const char *keel_copier_queues(struct keel_copier *copier, unsigned int gpu,
			       struct keel_gpu_queues **queues)
{
	const char *fault = copier->queues[gpu]
				    ? NULL
				    : vendor_of(gpu)->open(keel_gpu_at(gpu), &copier->queues[gpu]);

	*queues = copier->queues[gpu];
	return fault;
}

/* The pages are keel's and not the driver's, so they stay when the application resets the GPU. */
struct keel_stage *keel_stage_take(struct keel_copier *copier, unsigned int gpu)
{
	struct keel_stage *stage = copier->spare_stages;
	struct keel_gpu_queues *queues;

	if (stage) {
		copier->spare_stages = stage->next;
		return stage;
	}
	stage = calloc(1, sizeof(*stage));
	if (!stage || !(stage->bytes = keel_pages_map(KEEL_STAGE_SIZE))) {
		free(stage);
		return NULL;
	}
	if (!keel_copier_queues(copier, gpu, &queues) &&
	    !vendor_of(gpu)->pin(queues, stage->bytes, KEEL_STAGE_SIZE))
		stage->pinned_by = gpu;
	return stage;
}

void keel_stage_put(struct keel_copier *copier, struct keel_stage *stage)
{
	LL_PREPEND(copier->spare_stages, stage);
}

static const char *drain(struct keel_copier *copier, const struct keel_gpu_copy *copy)
{
	return copy->gpu ? vendor_of(copy->gpu)->drain(copier->queues[copy->gpu], copy->stream)
			 : NULL;
}

/* Only one GPU has parts under way at a time, which `copy` names. */
static const char *start_part(struct keel_copier *copier, struct keel_gpu_copy *copy,
			      unsigned int gpu, void *to, const void *from, size_t length)
{
	struct keel_gpu_queues *queues;
	const char *fault;

	if (!gpu) {
		memcpy(to, from, length);
		return NULL;
	}
	fault = keel_copier_queues(copier, gpu, &queues);
	if (!fault && gpu != copy->gpu)
		fault = drain(copier, copy);
	if (fault)
		return fault;
	copy->gpu = gpu;
	return vendor_of(gpu)->start_copy(queues, copy->stream, to, from, length);
}

static const char *start_parts(struct keel_copier *copier, const struct keel_copy_job *job,
			       struct keel_gpu_copy *copy)
{
	struct keel_buffers slice = keel_buffers_slice(job->buffers, job->offset, job->length);
	const char *fault = NULL;
	uint8_t *flat = job->flat;

	for (size_t i = 0; i < slice.count && !fault; flat += slice.parts[i++].iov_len) {
		void *part = slice.parts[i].iov_base;

		fault = start_part(copier, copy, slice.gpus[i], job->into_buffers ? part : flat,
				   job->into_buffers ? flat : part, slice.parts[i].iov_len);
	}
	return fault;
}

const char *keel_copier_copy(struct keel_copier *copier, const struct keel_copy_job *job)
{
	struct keel_gpu_copy copy = {.stream = KEEL_STREAM_NOW};
	const char *fault = start_parts(copier, job, &copy), *later = drain(copier, &copy);

	return fault ? fault : later;
}

const char *keel_copier_start(struct keel_copier *copier, const struct keel_copy_job *job,
			      enum keel_stream stream, struct keel_gpu_copy *copy)
{
	const char *fault;

	*copy = (struct keel_gpu_copy){.stream = stream};
	fault = start_parts(copier, job, copy);
	if (!fault && copy->gpu)
		fault = vendor_of(copy->gpu)->mark(copier->queues[copy->gpu], stream, &copy->event);
	if (fault)
		drain(copier, copy);
	return fault;
}

const char *keel_copier_test(struct keel_copier *copier, struct keel_gpu_copy *copy, bool wait)
{
	const char *fault = wait ? drain(copier, copy) : NULL;
	const char *later = vendor_of(copy->gpu)->test(copier->queues[copy->gpu], &copy->event);

	return fault ? fault : later;
}

const char *keel_copier_flush(struct keel_copier *copier, unsigned int gpu)
{
	struct keel_gpu_queues *queues;
	const char *fault;

	if (keel_gpu_at(gpu)->writes == KEEL_WRITES_ORDERED)
		return NULL;
	fault = keel_copier_queues(copier, gpu, &queues);
	return fault ? fault : vendor_of(gpu)->flush_writes(queues);
}
