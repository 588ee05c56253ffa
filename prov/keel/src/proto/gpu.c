/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/gpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/peer.h"
#include "proto/op.h"

/* A copy costs microseconds however short it is, so a stream of packets shares one of this size. */
#define WINDOW_SIZE ((size_t)256 << 10)
/* Shorter windows gain too little from pinned memory to take a staging buffer. */
#define LONGEST_IN_HEAP ((size_t)64 << 10)

/* Host memory that stands in for a span of a request's buffers. */
struct keel_window {
	size_t start, length, size;
	uint8_t *bytes;
	struct keel_stage *stage; /* or NULL, if the bytes follow */
};

struct keel_gpu_peer *keel_gpu_peer(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	if (!peer->gpu && (peer->gpu = calloc(1, sizeof(*peer->gpu)))) {
		peer->gpu->peer = peer;
		keel_map_init(&peer->gpu->exports);
		keel_map_init(&peer->gpu->mappings);
		DL_APPEND(endpoint->gpu.peers, peer->gpu);
	}
	return peer->gpu;
}

void keel_gpu_peer_free(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	keel_map_destroy(&peer->gpu->exports);
	keel_map_destroy(&peer->gpu->mappings);
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
	DL_DELETE(endpoint->gpu.peers, peer->gpu);
	free(peer->gpu);
	peer->gpu = NULL;
}

static void report(const char *fault)
{
	keel_report("a copy of device memory has failed: %s", fault);
}

void keel_gpu_fail(struct keel_op *op, const char *fault)
{
	if (op->status)
		return;
	report(fault);
	op->status = FI_EIO;
	if (op->kind == KEEL_OP_REMOTE_RMA || op->kind == KEEL_OP_REMOTE_ATOMIC) {
		keel_op_silence(op);
		return;
	}
	op->error = FI_EIO;
	op->overflow = 0;
	free(op->explanation);
	if (asprintf(&op->explanation, "a copy of device memory has failed: %s", fault) < 0)
		op->explanation = NULL;
}

static bool copy(struct keel_endpoint *endpoint, struct keel_op *op, size_t offset,
		 const void *flat, size_t length, bool into_buffers)
{
	const char *fault = op->status
				    ? NULL
				    : keel_copier_copy(&endpoint->engine->copier,
						       &(struct keel_copy_job){&op->buffers, offset,
									       (void *)flat, length,
									       into_buffers});

	if (fault)
		keel_gpu_fail(op, fault);
	return !op->status;
}

/* NULL if memory is short. */
static struct keel_window *open_window(struct keel_endpoint *endpoint, struct keel_op *op,
				       size_t size)
{
	struct keel_stage *stage = size > LONGEST_IN_HEAP
					   ? keel_stage_take(&endpoint->engine->copier,
							     keel_buffers_first_gpu(&op->buffers))
					   : NULL;
	struct keel_window *window = malloc(sizeof(*window) + (stage ? 0 : size));

	if (window)
		*window = (struct keel_window){
			op->offset, 0, size, stage ? stage->bytes : (uint8_t *)(window + 1), stage};
	else if (stage)
		keel_stage_put(&endpoint->engine->copier, stage);
	return op->window = window;
}

void keel_gpu_close_window(struct keel_endpoint *endpoint, struct keel_op *op)
{
	if (op->window->stage)
		keel_stage_put(&endpoint->engine->copier, op->window->stage);
	free(op->window);
	op->window = NULL;
}

/* An eager message cannot be taken back, so all of it is copied before its first packet goes. */
static bool gather_through_window(struct keel_endpoint *endpoint, struct keel_op *op, void *target,
				  size_t length)
{
	struct keel_window *window = op->window;
	size_t rest = op->end - op->offset;

	if (!window &&
	    !(window = open_window(endpoint, op,
				   op->kind == KEEL_OP_SEND ? rest : MIN(rest, WINDOW_SIZE)))) {
		keel_gpu_fail(op, "out of host memory");
		return false;
	}
	if (op->offset + length > window->start + window->length) {
		window->start = op->offset;
		window->length = MIN(rest, window->size);
		if (!copy(endpoint, op, window->start, window->bytes, window->length, false))
			return false;
	}
	memcpy(target, window->bytes + (op->offset - window->start), length);
	if (length == rest)
		keel_gpu_close_window(endpoint, op);
	return true;
}

bool keel_gpu_gather(struct keel_op *op, void *target, size_t length)
{
	struct keel_endpoint *endpoint =
		container_of(keel_peer_worker(&op->peer->core), struct keel_endpoint, worker);

	if (op->status || !(!op->window && op->offset + length == op->end
				    ? copy(endpoint, op, op->offset, target, length, false)
				    : gather_through_window(endpoint, op, target, length)))
		return false;
	KEEL_COUNT_DEVICE_BYTES(endpoint, staged,
				keel_buffers_gpu_bytes(&op->buffers, op->offset, length));
	return true;
}

static void empty_window(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_window *window = op->window;

	copy(endpoint, op, window->start, window->bytes, window->length, true);
	window->start += window->length;
	window->length = 0;
}

void keel_gpu_scatter(struct keel_endpoint *endpoint, struct keel_op *op, const void *source,
		      size_t length)
{
	size_t rest = op->end - MIN(op->offset, op->end);
	struct keel_window *window = op->window;

	length = MIN(length, rest);
	if (!length)
		return;
	KEEL_COUNT_DEVICE_BYTES(endpoint, staged,
				keel_buffers_gpu_bytes(&op->buffers, op->offset, length));
	if (!window && length < MIN(rest, LONGEST_IN_HEAP))
		window = open_window(endpoint, op, MIN(rest, WINDOW_SIZE));
	if (!window) {
		copy(endpoint, op, op->offset, source, length, true);
		return;
	}
	if (window->length + length > window->size)
		empty_window(endpoint, op);
	memcpy(window->bytes + window->length, source, length);
	window->length += length;
	if (length == rest) {
		empty_window(endpoint, op);
		keel_gpu_close_window(endpoint, op);
	}
}

bool keel_gpu_start_copy(struct keel_endpoint *endpoint, struct keel_op *op,
			 const struct keel_copy_job *job, enum keel_stream stream,
			 void (*copied)(struct keel_endpoint *endpoint, struct keel_op *op))
{
	const char *fault =
		keel_copier_start(&endpoint->engine->copier, job, stream, &op->gpu.copy);

	if (fault)
		keel_gpu_fail(op, fault);
	if (fault || !op->gpu.copy.event)
		return false;
	op->state = KEEL_OP_WAIT_COPY;
	op->gpu.copied = copied;
	keel_op_queue_append(&endpoint->gpu.copying, op);
	endpoint->worker.interface.pending |= KEEL_PENDING_GPU;
	return true;
}

/* Moves the copies that are over out of the list. With a peer, it waits for that one's. */
static struct keel_op_queue take_finished(struct keel_endpoint *endpoint,
					  const struct keel_endpoint_peer *peer)
{
	struct keel_op_queue all = endpoint->gpu.copying, finished = {0};
	uint8_t busy_streams[KEEL_MAX_GPUS + 1] = {0};

	endpoint->gpu.copying.first = NULL;
	while (all.first) {
		struct keel_op *op = keel_op_queue_take(&all);
		struct keel_gpu_copy *copy = &op->gpu.copy;
		const char *fault = NULL;

		if (peer ? op->peer == peer : !(busy_streams[copy->gpu] >> copy->stream & 1))
			fault = keel_copier_test(&endpoint->engine->copier, copy, peer);
		if (fault && !peer)
			keel_gpu_fail(op, fault);
		busy_streams[copy->gpu] |= !!copy->event << copy->stream;
		keel_op_queue_append(
			copy->event && op->peer != peer ? &endpoint->gpu.copying : &finished, op);
	}
	if (!endpoint->gpu.copying.first)
		endpoint->worker.interface.pending &= ~KEEL_PENDING_GPU;
	return finished;
}

void keel_gpu_poll_copies(struct keel_endpoint *endpoint)
{
	for (struct keel_op_queue finished = take_finished(endpoint, NULL); finished.first;) {
		struct keel_op *op = keel_op_queue_take(&finished);

		op->state = KEEL_OP_READY;
		op->gpu.copied(endpoint, op);
	}
}

void keel_gpu_abandon_copies(struct keel_endpoint *endpoint, const struct keel_endpoint_peer *peer)
{
	take_finished(endpoint, peer);
}

bool keel_gpu_transferred(struct keel_endpoint *endpoint, struct keel_op *op)
{
	const char *fault =
		op->transfer.write ? NULL
				   : keel_copier_flush(&endpoint->engine->copier, op->transfer.gpu);

	if (fault)
		keel_gpu_fail(op, fault);
	else
		KEEL_COUNT_DEVICE_BYTES(endpoint, direct, op->transfer.remote.length);
	return !fault;
}

int keel_gpu_take_inject(struct keel_endpoint *endpoint, struct keel_buffers *buffers,
			 uint8_t room[KEEL_INJECT_SIZE])
{
	const char *fault;

	if (buffers->length > KEEL_INJECT_SIZE)
		return -FI_EMSGSIZE;
	fault = keel_copier_copy(&endpoint->engine->copier,
				 &(struct keel_copy_job){buffers, 0, room, buffers->length, false});
	if (fault) {
		report(fault);
		return -FI_EIO;
	}
	KEEL_COUNT_DEVICE_BYTES(endpoint, staged,
				keel_buffers_gpu_bytes(buffers, 0, buffers->length));
	keel_buffers_set(buffers, room, buffers->length);
	return 0;
}
