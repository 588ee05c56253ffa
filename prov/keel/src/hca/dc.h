/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Dynamically connected (DC) queue pairs, for the mlx5 driver. A target (DCT) receives from anyone
 * who has its key. An initiator (DCI) sends to any target, which each of its requests names.
 */
#ifndef KEEL_HCA_DC_H
#define KEEL_HCA_DC_H

#include "hca/mlx5.h"

/* What a read takes, or a send whose data fits one block. */
#define KEEL_DC_SHORT_SLOTS 2

/* What each request says about its target. */
struct keel_dc_address {
	uint8_t vector[KEEL_MLX5_BLOCK - KEEL_MLX5_SEGMENT];
	__be32 immediate; /* of each send, as the target's CQE names no sender */
};

/* The two versions of DC do not understand each other. 0 if the adapter has none that works. */
unsigned int keel_dc_version(const struct keel_adapter *adapter);

/* Peers may send to a target and read through it, but never write. NULL with errno set. */
struct ibv_qp *keel_dc_create_target(struct keel_queues *queues, const struct keel_port *port,
				     uint64_t key);
void keel_dc_destroy_target(struct ibv_qp *target);

/* It is ready to send, and keel_qp_stop() and keel_qp_destroy() apply. Returns a negative errno. */
int keel_dc_create_initiator(struct keel_queues *queues, struct keel_qp *qp,
			     const struct keel_port *port);

/* The handle is not needed afterwards. Returns 0 or a negative errno. */
int keel_dc_set_address(struct keel_dc_address *address, struct ibv_ah *handle, uint64_t key,
			uint32_t target, uint32_t immediate);

/*
 * dc_selftest.c: tries DC once for each adapter, on queues of its own. Returns 0, -EOPNOTSUPP if
 * the adapter has to do without, or the negative errno of a hindrance that may pass.
 */
int keel_dc_prove(const struct keel_port *port);

/* The first block has the control segment and the address. The others are in the ring already. */
KEEL_INLINE void keel_dc_submit(struct keel_queues *queues, struct keel_qp *qp,
				const struct keel_dc_address *address, uint8_t opcode,
				uint64_t flags, uint32_t further_segments, enum keel_signal signal)
{
	uint32_t segments = KEEL_MLX5_BLOCK / KEEL_MLX5_SEGMENT + further_segments;
	uint32_t position = qp->head, blocks = signal == KEEL_SIGNAL_BATCHED
						       ? KEEL_DC_SHORT_SLOTS
						       : keel_mlx5_blocks(segments);
	keel_segment first[4];

	memcpy(&first[1], address->vector, sizeof(address->vector));
	keel_mlx5_publish(queues, qp, first, opcode, flags, segments, blocks, signal);
	if (keel_likely(blocks <= KEEL_MAX_REQUEST_SLOTS))
		keel_mlx5_ring(queues, qp, first, position, blocks);
	else
		keel_mlx5_ring_without_copy(queues, qp, first);
}

KEEL_INLINE uint64_t keel_dc_send_flags(const struct keel_dc_address *address)
{
	return (uint64_t)address->immediate << 32;
}

/* `frame` has the headroom and then the data. The longest takes one slot more than on RC. */
KEEL_INLINE void keel_dc_send_inline(struct keel_queues *queues, struct keel_qp *qp,
				     const struct keel_dc_address *address, void *frame,
				     uint32_t length, enum keel_signal signal)
{
	uint32_t segments = howmany(KEEL_INLINE_HEADROOM + length, KEEL_MLX5_SEGMENT);
	const keel_segment *source = frame;
	__be32 byte_count = htobe32(length | KEEL_MLX5_INLINE);

	KEEL_ASSUME(segments && (signal != KEEL_SIGNAL_BATCHED || segments <= 4));
	memcpy(frame, &byte_count, sizeof(byte_count));
	memcpy(keel_mlx5_block(qp, qp->head + 1), source, KEEL_MLX5_BLOCK);
	for (uint32_t i = KEEL_MLX5_BLOCK / KEEL_MLX5_SEGMENT; i < segments; i++)
		keel_mlx5_block(qp, qp->head + 1 + i / 4)[i % 4] = source[i];
	keel_dc_submit(queues, qp, address, KEEL_MLX5_SEND_WITH_IMMEDIATE,
		       keel_dc_send_flags(address), segments, signal);
}

KEEL_INLINE void keel_dc_send_buffer(struct keel_queues *queues, struct keel_qp *qp,
				     const struct keel_dc_address *address, const void *data,
				     uint32_t length, uint32_t lkey, enum keel_signal signal)
{
	keel_mlx5_block(qp, qp->head + 1)[0] = keel_pointer_segment(data, length, lkey);
	keel_dc_submit(queues, qp, address, KEEL_MLX5_SEND_WITH_IMMEDIATE,
		       keel_dc_send_flags(address), 1, signal);
}

/* Always signalled, and never empty. A `fenced` read starts once the earlier ones have finished. */
KEEL_INLINE void keel_dc_read(struct keel_queues *queues, struct keel_qp *qp,
			      const struct keel_dc_address *address, const struct keel_rdma *read,
			      bool fenced)
{
	keel_segment *second = keel_mlx5_block(qp, qp->head + 1);

	second[0] = (keel_segment){htobe64(read->remote), htobe32(read->rkey)};
	second[1] = keel_pointer_segment(read->local, read->length, read->lkey);
	keel_dc_submit(queues, qp, address, KEEL_MLX5_READ, fenced ? htobe32(KEEL_MLX5_FENCED) : 0,
		       2, KEEL_SIGNAL_ALWAYS);
}

#endif
