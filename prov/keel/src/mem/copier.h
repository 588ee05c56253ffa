/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An engine's copies to and from device memory, and the pinned host buffers that long ones pass
 * through. All zeroes is a copier that has done nothing, and it touches a GPU only for a buffer
 * that is there. A function that returns text returns NULL, or the name of the driver's error.
 */
#ifndef KEEL_MEM_COPIER_H
#define KEEL_MEM_COPIER_H

#include "base/copy.h"
#include "mem/gpu.h"

#define KEEL_STAGE_SIZE ((size_t)1 << 20)

/* A staging buffer. */
struct keel_stage {
	struct keel_stage *next;
	uint8_t *bytes;
	uint8_t pinned_by; /* a GPU's number, or 0 if that was refused, which only slows copies */
};

struct keel_copier {
	struct keel_gpu_queues *queues[KEEL_MAX_GPUS + 1]; /* by the GPU's number */
	struct keel_stage *spare_stages;
};

/* A copy that is under way as long as it has an event. */
struct keel_gpu_copy {
	void *event;
	uint8_t gpu, stream;
};

void keel_copier_close(struct keel_copier *copier);

const char *keel_copier_queues(struct keel_copier *copier, unsigned int gpu,
			       struct keel_gpu_queues **queues);

/* NULL if memory is short. */
struct keel_stage *keel_stage_take(struct keel_copier *copier, unsigned int gpu);
void keel_stage_put(struct keel_copier *copier, struct keel_stage *stage);

/* Contiguous memory, and the bytes from `offset` on of buffers that have some on a GPU. */
struct keel_copy_job {
	const struct keel_buffers *buffers;
	size_t offset;
	void *flat;
	size_t length; /* what lies past the end of the buffers is left out */
	bool into_buffers;
};

/* Returns once the bytes are there. */
const char *keel_copier_copy(struct keel_copier *copier, const struct keel_copy_job *job);

/* After an error nothing is under way. */
const char *keel_copier_start(struct keel_copier *copier, const struct keel_copy_job *job,
			      enum keel_stream stream, struct keel_gpu_copy *copy);
const char *keel_copier_test(struct keel_copier *copier, struct keel_gpu_copy *copy, bool wait);

/* Makes what an adapter has finished writing visible on the GPU. */
const char *keel_copier_flush(struct keel_copier *copier, unsigned int gpu);

#endif
