/* SPDX-License-Identifier: BSD-2-Clause */
/* How a request copies bytes that may be on a GPU, and how it counts them and fails. */
#ifndef KEEL_PROTO_GPU_H
#define KEEL_PROTO_GPU_H

#include "proto/types.h"

/* What an endpoint keeps for a peer while it sends pieces to it, or shares allocations with it. */
struct keel_gpu_peer {
	struct keel_endpoint_peer *peer;
	struct keel_gpu_peer *prev, *next;
	struct keel_op_queue pulled; /* our sends that have pieces left to start */
	size_t pieces;		     /* of ours, under way */
	bool is_starting, owes_wake;
	struct keel_map exports, mappings; /* see proto/ipc.h */
	uint64_t unmaps;		   /* of mappings, at its request */
};

/* NULL if memory is short. */
struct keel_gpu_peer *keel_gpu_peer(struct keel_endpoint *endpoint,
				    struct keel_endpoint_peer *peer);
void keel_gpu_peer_free(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer);

/* Gives the request the error of a GPU's driver, for its completion and for the peer. */
KEEL_COLD void keel_gpu_fail(struct keel_op *op, const char *fault);

bool keel_gpu_gather(struct keel_op *op, void *target, size_t length);
void keel_gpu_scatter(struct keel_endpoint *endpoint, struct keel_op *op, const void *source,
		      size_t length);
void keel_gpu_close_window(struct keel_endpoint *endpoint, struct keel_op *op);

/*
 * Starts a copy for a request that is linked to its peer, which then is in KEEL_OP_WAIT_COPY. False
 * if the copy has failed the request, or is over already.
 */
bool keel_gpu_start_copy(struct keel_endpoint *endpoint, struct keel_op *op,
			 const struct keel_copy_job *job, enum keel_stream stream,
			 void (*copied)(struct keel_endpoint *endpoint, struct keel_op *op));
/* Calls `copied` for the copies that are over. */
void keel_gpu_poll_copies(struct keel_endpoint *endpoint);
/* Waits for the copies of a peer that has gone, and forgets them. */
void keel_gpu_abandon_copies(struct keel_endpoint *endpoint, const struct keel_endpoint_peer *peer);

/* Counts and flushes a transfer of the request's that has succeeded. False if that has failed it.
 */
bool keel_gpu_transferred(struct keel_endpoint *endpoint, struct keel_op *op);

/* For an inject: copies its payload into `room`, which then replaces the buffers. */
int keel_gpu_take_inject(struct keel_endpoint *endpoint, struct keel_buffers *buffers,
			 uint8_t room[KEEL_INJECT_SIZE]);

/* The request's next bytes, for a packet. False if that has failed the request. */
KEEL_INLINE bool keel_op_gather(struct keel_op *op, void *target, size_t length)
{
	if (keel_unlikely(op->buffers.on_gpu))
		return keel_gpu_gather(op, target, length);
	keel_gather(target, &op->buffers, op->offset, length);
	return true;
}

/* Stores its next bytes. All are in place once it has had the one before its `end`. */
KEEL_INLINE void keel_op_scatter(struct keel_endpoint *endpoint, struct keel_op *op,
				 const void *source, size_t length)
{
	if (keel_unlikely(op->buffers.on_gpu))
		keel_gpu_scatter(endpoint, op, source, length);
	else
		keel_scatter(&op->buffers, op->offset, source, length);
	op->offset += length;
}

/* Whether an adapter or another process may reach the request's device memory. */
static inline bool keel_op_allows_p2p(struct keel_endpoint *endpoint, const struct keel_op *op)
{
	return !keel_front_or(op->front, endpoint)->forbids_p2p && !keel_gpus()->forbids_p2p;
}

static inline struct keel_stats *keel_endpoint_stats(struct keel_endpoint *endpoint)
{
	return &endpoint->worker.interface.stats;
}

/* `way` is direct, ipc or staged. */
#define KEEL_COUNT_DEVICE_BYTES(endpoint, way, bytes)                          \
	do {                                                                   \
		size_t bytes_ = (bytes);                                       \
                                                                               \
		keel_endpoint_stats(endpoint)->device_bytes += bytes_;         \
		keel_endpoint_stats(endpoint)->device_##way##_bytes += bytes_; \
	} while (0)

#endif
