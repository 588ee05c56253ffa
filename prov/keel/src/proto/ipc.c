/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ipc.h"

#include <stdlib.h>

#include "proto/reply.h"

#define SWEEP_INTERVAL (250 * KEEL_MILLISECOND)
/* A loop that frees its buffer each time must not wait for that, so a new export checks a few. */
#define MOST_CHECKED_AT_ONCE 64
#define EVERYWHERE ((struct keel_range){0, UINTPTR_MAX})

/* Either is also kept if the driver has refused it, so that it is not asked again. */
struct export
{
	const struct keel_gpu *gpu;
	struct keel_range range;
	uint64_t id;
	bool is_refused;
	uint8_t handle[KEEL_IPC_HANDLE_SIZE];
	struct export *next_freed;
};

struct mapping {
	uint8_t *start; /* NULL if it was refused */
	uint64_t size;
	uint64_t generation; /* of our GPU, or if it was refused the peer's `unmaps` by then */
	uint8_t gpu;
};

static void withdraw_freed(struct keel_endpoint *endpoint, struct keel_gpu_peer *state,
			   struct keel_range where)
{
	struct export *freed = NULL, *export, *next;
	bool has_told = false;

	for (size_t i = 0; i <= state->exports.mask; i++) {
		export = state->exports.slots[i].value;
		if (export && export->range.start < where.end && where.start < export->range.end &&
		    !keel_gpu_still_has(export->gpu, export->range.start, export->id))
			LL_PREPEND2(freed, export, next_freed);
	}
	LL_FOREACH_SAFE2(freed, export, next, next_freed) {
		if (!export->is_refused) {
			struct keel_op *notice =
				keel_reply_new_notice(endpoint, KEEL_UNMAP, export->id);

			if (!notice)
				break;
			keel_reply_send_notice(endpoint, state->peer, notice);
			has_told = true;
		}
		keel_map_remove(&state->exports, export->id);
		free(export);
	}
	state->owes_wake |= has_told;
}

/* The peer may be computing, and nothing else would have it take the UNMAP. */
static void sweep(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, gpu.sweep);
	struct keel_gpu_peer *state;
	bool has_exports = false;

	DL_FOREACH(endpoint->gpu.peers, state) {
		if (!keel_peer_is_open(&state->peer->core))
			continue;
		withdraw_freed(endpoint, state, EVERYWHERE);
		if (state->owes_wake)
			keel_peer_request_progress(&state->peer->core);
		state->owes_wake = false;
		has_exports |= state->exports.count;
	}
	if (has_exports)
		keel_timer_start(keel_endpoint_service(endpoint), timer, SWEEP_INTERVAL);
}

/* NULL if memory is short. */
static struct export *add_export(struct keel_endpoint *endpoint, struct keel_gpu_peer *state,
				 const struct keel_gpu *gpu,
				 const struct keel_allocation *allocation)
{
	KEEL_UNCANCELLABLE;
	struct export *export = malloc(sizeof(*export));
	const char *fault;

	/* The peer's driver may refuse an allocation while a freed one in its place is mapped. */
	withdraw_freed(endpoint, state,
		       state->exports.count <= MOST_CHECKED_AT_ONCE ? EVERYWHERE
								    : allocation->range);
	if (!export || !keel_map_put(&state->exports, allocation->id, export)) {
		free(export);
		return NULL;
	}
	*export = (struct export){.gpu = gpu, .range = allocation->range, .id = allocation->id};
	fault = gpu->vendor->export_ipc(allocation, export->handle);
	if (fault)
		KEEL_INFO("the allocation at %p has no IPC handle, and is staged: %s\n",
			  (void *)export->range.start, fault);
	export->is_refused = fault;
	endpoint->gpu.sweep.expired = sweep;
	if (!endpoint->gpu.sweep.due)
		keel_timer_start(keel_endpoint_service(endpoint), &endpoint->gpu.sweep,
				 SWEEP_INTERVAL);
	return export;
}

bool keel_ipc_export(struct keel_endpoint *endpoint, struct keel_op *op,
		     struct keel_ipc_buffer *buffer)
{
	uintptr_t address = (uintptr_t)op->buffers.parts[0].iov_base;
	struct keel_allocation allocation;
	struct keel_gpu_peer *state;
	const struct keel_gpu *gpu;
	struct export *export;

	if (op->buffers.count != 1 || !op->buffers.length || !keel_op_allows_p2p(endpoint, op))
		return false;
	gpu = keel_gpu_at(op->buffers.gpus[0]);
	if (!keel_gpu_allocation(gpu, (struct keel_range){address, address + op->buffers.length},
				 &allocation) ||
	    !(state = keel_gpu_peer(endpoint, op->peer)))
		return false;
	export = keel_map_get(&state->exports, allocation.id);
	if (!export)
		export = add_export(endpoint, state, gpu, &allocation);
	if (!export || export->is_refused)
		return false;
	*buffer = (struct keel_ipc_buffer){.offset = address - allocation.range.start,
					   .start = allocation.range.start,
					   .size = keel_range_length(allocation.range),
					   .id = allocation.id,
					   .process = keel_gpus()->process,
					   .iface = gpu->vendor->iface};
	memcpy(buffer->handle, export->handle, sizeof(buffer->handle));
	return true;
}

/* Each of our GPUs has a mapping of its own. */
static uint64_t key_of(uint64_t id, unsigned int gpu)
{
	return id * (KEEL_MAX_GPUS + 1) + gpu;
}

static uint64_t generation_of(struct keel_endpoint *endpoint, unsigned int gpu)
{
	return keel_gpu_at(gpu)->vendor->generation(endpoint->engine->copier.queues[gpu]);
}

/* After a reset of the GPU, the address may be another buffer's. */
static bool is_mapped(struct keel_endpoint *endpoint, const struct mapping *mapping)
{
	return mapping->start && mapping->generation == generation_of(endpoint, mapping->gpu);
}

static void unmap(struct keel_endpoint *endpoint, struct mapping *mapping)
{
	const struct keel_gpu_vendor *vendor = keel_gpu_at(mapping->gpu)->vendor;
	struct keel_gpu_queues *queues = endpoint->engine->copier.queues[mapping->gpu];

	if (is_mapped(endpoint, mapping)) {
		vendor->drain(queues, KEEL_STREAM_ACROSS);
		vendor->close_ipc(queues, mapping->start);
	}
	keel_endpoint_stats(endpoint)->ipc_closes += !!mapping->start;
	free(mapping);
}

/* NULL if memory is short. */
static struct mapping *add_mapping(struct keel_endpoint *endpoint, struct keel_gpu_peer *state,
				   unsigned int gpu, const struct keel_ipc_buffer *buffer)
{
	struct mapping *mapping = malloc(sizeof(*mapping));
	struct keel_gpu_queues *queues;
	const char *fault;
	void *start;

	if (!mapping || !keel_map_put(&state->mappings, key_of(buffer->id, gpu), mapping)) {
		free(mapping);
		return NULL;
	}
	fault = keel_copier_queues(&endpoint->engine->copier, gpu, &queues);
	if (!fault)
		fault = keel_gpu_at(gpu)->vendor->open_ipc(queues, buffer->handle, &start);
	if (fault)
		KEEL_INFO("a peer's device memory cannot be mapped, and is staged: %s\n", fault);
	*mapping = (struct mapping){fault ? NULL : start, buffer->size,
				    fault ? state->unmaps : generation_of(endpoint, gpu), gpu};
	keel_endpoint_stats(endpoint)->ipc_opens += !fault;
	return mapping;
}

static bool holds(uint64_t size, const struct keel_ipc_buffer *buffer, size_t length)
{
	return buffer->offset <= size && length <= size - buffer->offset;
}

/* Host memory is left out, as mapping would make a context on a GPU that the rank may not use. */
void *keel_ipc_map(struct keel_endpoint *endpoint, struct keel_op *op,
		   const struct keel_ipc_buffer *buffer)
{
	unsigned int gpu = op->buffers.on_gpu ? keel_buffers_first_gpu(&op->buffers) : 0;
	struct keel_gpu_peer *state;
	struct mapping *mapping;

	for (size_t i = 0; i < op->buffers.count; i++)
		if (op->buffers.gpus[i] != gpu && op->buffers.parts[i].iov_len)
			return NULL;
	if (!gpu || !keel_peer_shares_memory(&op->peer->core) ||
	    !keel_op_allows_p2p(endpoint, op) || buffer->iface != keel_gpu_at(gpu)->vendor->iface)
		return NULL;
	/* A process cannot open its own handle, and need not. */
	if (buffer->process == keel_gpus()->process)
		return holds(buffer->size, buffer, op->end)
			       ? (void *)(buffer->start + buffer->offset)
			       : NULL;
	state = keel_gpu_peer(endpoint, op->peer);
	if (!state)
		return NULL;
	mapping = keel_map_get(&state->mappings, key_of(buffer->id, gpu));
	/* What was refused gets another try after an UNMAP, which may have made room for it. */
	if (mapping && (mapping->start ? !is_mapped(endpoint, mapping)
				       : mapping->generation != state->unmaps)) {
		keel_map_remove(&state->mappings, key_of(buffer->id, gpu));
		unmap(endpoint, mapping);
		mapping = NULL;
	}
	if (!mapping)
		mapping = add_mapping(endpoint, state, gpu, buffer);
	return mapping && mapping->start && holds(mapping->size, buffer, op->end)
		       ? mapping->start + buffer->offset
		       : NULL;
}

enum keel_handling keel_ipc_unmap_arrived(struct keel_endpoint *endpoint,
					  const struct keel_packet *packet)
{
	struct keel_gpu_peer *state = keel_endpoint_peer_of(packet->peer)->gpu;
	uint64_t id = ((const struct keel_status *)packet->body)->id;

	for (unsigned int gpu = 1; state && gpu <= KEEL_MAX_GPUS; gpu++) {
		struct mapping *mapping = keel_map_get(&state->mappings, key_of(id, gpu));

		if (mapping) {
			keel_map_remove(&state->mappings, key_of(id, gpu));
			state->unmaps += !!mapping->start;
			unmap(endpoint, mapping);
		}
	}
	return KEEL_HANDLED;
}

void keel_ipc_forget(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	for (size_t i = 0; i <= peer->gpu->exports.mask; i++)
		free(peer->gpu->exports.slots[i].value);
	for (size_t i = 0; i <= peer->gpu->mappings.mask; i++)
		if (peer->gpu->mappings.slots[i].value)
			unmap(endpoint, peer->gpu->mappings.slots[i].value);
}
