/* SPDX-License-Identifier: BSD-2-Clause */
/* The mlx5 driver's data path: keel writes the WQEs and reads the CQEs itself. */
#ifndef KEEL_HCA_MLX5_H
#define KEEL_HCA_MLX5_H

#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <string.h>

#include "hca/barrier.h"
#include "hca/queues.h"

#define KEEL_MLX5_BLOCK 64
#define KEEL_MLX5_SEGMENT 16
#define KEEL_MLX5_SRQ_ENTRY 32

/* A segment, moved with one load and one store. */
typedef uint64_t keel_mlx5_segment __attribute__((vector_size(KEEL_MLX5_SEGMENT), may_alias));

struct ibv_cq *keel_mlx5_create_cq(struct keel_queues *queues, int depth);
int keel_mlx5_start(struct keel_queues *queues);
int keel_mlx5_create_qp(struct keel_queues *queues, struct keel_qp *qp,
			struct ibv_qp_init_attr_ex *shape);
void keel_mlx5_arm(struct keel_mlx5_queues *mlx5);
void keel_mlx5_post_transfer(struct keel_queues *queues, struct keel_qp *qp,
			     const struct keel_transfer *transfer);
KEEL_COLD void keel_mlx5_parse_other(const struct keel_queues *queues, struct keel_work *work);

/* Queues in which keel_mlx5_has_work() never finds any. */
extern const struct keel_mlx5_queues keel_mlx5_no_queues;

KEEL_INLINE keel_mlx5_segment *keel_mlx5_block(const struct keel_qp *qp, uint32_t position)
{
	return (keel_mlx5_segment *)(qp->ring + (position & qp->ring_mask) * KEEL_MLX5_BLOCK);
}

KEEL_INLINE uint32_t keel_mlx5_blocks(uint32_t segments)
{
	return howmany(segments, KEEL_MLX5_BLOCK / KEEL_MLX5_SEGMENT);
}

/* Never memcpy(): the register needs its stores whole and in order. */
KEEL_INLINE void keel_mlx5_copy_to_register(volatile keel_mlx5_segment *target,
					    const keel_mlx5_segment *block)
{
	target[0] = block[0];
	target[1] = block[1];
	target[2] = block[2];
	target[3] = block[3];
}

/* Adds the control segment to the WQE at the head of the ring, and hands it to the adapter. */
KEEL_INLINE void keel_mlx5_submit(struct keel_queues *queues, struct keel_qp *qp,
				  keel_mlx5_segment *first, uint8_t opcode, uint32_t segments,
				  uint32_t blocks, enum keel_signal signal)
{
	struct keel_mlx5_queues *mlx5 = &queues->mlx5;
	uintptr_t doorbell = mlx5->doorbell, half = mlx5->blueflame_size;
	uint32_t position = qp->head;
	uint64_t control = htobe32(position << 8 | opcode) |
			   (uint64_t)(qp->number_field | htobe32(segments)) << 32;
	uint64_t flags = 0;

	if (keel_qp_charge(queues, qp, blocks, signal))
		flags = htobe32(MLX5_WQE_CTRL_CQ_UPDATE);
	first[0] = (keel_mlx5_segment){control, flags};
	mlx5->doorbell = doorbell ^ half;

	/* The WQE and its data before the record, which lets the adapter fetch them. */
	keel_publish_barrier();
	*qp->record = htobe32(qp->head);
	/* The record before the doorbell, which makes the adapter read it. */
	keel_register_barrier();
	if (keel_likely(blocks * KEEL_MLX5_BLOCK <= half)) {
		keel_mlx5_copy_to_register((void *)doorbell, first);
		for (uint32_t i = 1; i < blocks; i++)
			keel_mlx5_copy_to_register((void *)(doorbell + i * KEEL_MLX5_BLOCK),
						   keel_mlx5_block(qp, position + i));
	} else {
		*(volatile uint64_t *)doorbell = control;
	}
	/* Sends it now, and before a later doorbell that another processor might ring. */
	keel_register_barrier();
}

/* `frame` has the headroom and then the data, which is how an inline segment looks. */
KEEL_INLINE void keel_mlx5_send_inline(struct keel_queues *queues, struct keel_qp *qp, void *frame,
				       uint32_t length, enum keel_signal signal)
{
	uint32_t size = KEEL_MLX5_SEGMENT + KEEL_INLINE_HEADROOM + length;
	uint32_t blocks = howmany(size, KEEL_MLX5_BLOCK);
	keel_mlx5_segment *first = keel_mlx5_block(qp, qp->head);
	const keel_mlx5_segment *source = frame;
	__be32 byte_count = htobe32(length | MLX5_INLINE_SEG);

	memcpy(frame, &byte_count, sizeof(byte_count));
	first[1] = source[0];
	first[2] = source[1];
	first[3] = source[2];
	for (uint32_t i = 1; i < blocks; i++)
		memcpy(keel_mlx5_block(qp, qp->head + i), &source[4 * i - 1], KEEL_MLX5_BLOCK);
	keel_mlx5_submit(queues, qp, first, MLX5_OPCODE_SEND, howmany(size, KEEL_MLX5_SEGMENT),
			 blocks, signal);
}

KEEL_INLINE keel_mlx5_segment keel_mlx5_pointer(const void *data, uint32_t length, uint32_t lkey)
{
	return (keel_mlx5_segment){htobe64((uint64_t)length << 32 | lkey),
				   htobe64((uintptr_t)data)};
}

KEEL_INLINE void keel_mlx5_send_buffer(struct keel_queues *queues, struct keel_qp *qp,
				       const void *data, uint32_t length, uint32_t lkey,
				       enum keel_signal signal)
{
	keel_mlx5_segment *first = keel_mlx5_block(qp, qp->head);

	first[1] = keel_mlx5_pointer(data, length, lkey);
	keel_mlx5_submit(queues, qp, first, MLX5_OPCODE_SEND, 2, 1, signal);
}

KEEL_INLINE uint8_t keel_mlx5_cqe_status(const struct keel_mlx5_queues *mlx5)
{
	return ((const volatile struct mlx5_cqe64 *)mlx5->next_cqe)->op_own;
}

KEEL_INLINE bool keel_mlx5_has_work(const struct keel_mlx5_queues *mlx5)
{
	return !((keel_mlx5_cqe_status(mlx5) ^ mlx5->owner) & MLX5_CQE_OWNER_MASK);
}

/* Looks at the next CQE if it is a good receive. */
KEEL_INLINE bool keel_mlx5_peek_receive(const struct keel_queues *queues, struct keel_work *work)
{
	const struct mlx5_cqe64 *cqe = (const struct mlx5_cqe64 *)queues->mlx5.next_cqe;
	uint8_t status = keel_mlx5_cqe_status(&queues->mlx5);

	if (((status ^ queues->mlx5.owner) & (0xf0 | MLX5_CQE_OWNER_MASK)) != MLX5_CQE_RESP_SEND
										      << 4)
		return false;
	/* The owner bit before the rest of the CQE and the data. */
	keel_observe_barrier();
	work->kind = KEEL_WORK_RECEIVED;
	work->qp_number = be32toh(cqe->sop_drop_qpn) & 0xffffff;
	work->length = be32toh(cqe->byte_cnt);
	if (keel_likely(status & MLX5_INLINE_SCATTER_32))
		work->data = (const uint8_t *)cqe;
	else
		work->data = keel_queues_buffer(queues, be16toh(cqe->wqe_counter));
	return true;
}

KEEL_INLINE bool keel_mlx5_peek(const struct keel_queues *queues, struct keel_work *work)
{
	if (!keel_mlx5_has_work(&queues->mlx5))
		return false;
	if (!keel_mlx5_peek_receive(queues, work))
		keel_mlx5_parse_other(queues, work);
	return true;
}

/* A CQE names the first block of a WQE, which is still in the ring and knows its size. */
KEEL_INLINE uint16_t keel_mlx5_request_end(const struct keel_qp *qp, uint16_t start)
{
	const struct mlx5_wqe_ctrl_seg *control = (const void *)keel_mlx5_block(qp, start);

	return start + keel_mlx5_blocks(be32toh(control->qpn_ds) & 0x3f);
}

/* Buffer i belongs to SRQ entry i for good, so posting it again only appends it to the list. */
KEEL_INLINE void keel_mlx5_recycle(struct keel_queues *queues, __be16 index)
{
	struct keel_mlx5_queues *mlx5 = &queues->mlx5;

	((struct mlx5_wqe_srq_next_seg *)mlx5->srq_tail)->next_wqe_index = index;
	mlx5->srq_tail = mlx5->srq_entries + (size_t)be16toh(index) * KEEL_MLX5_SRQ_ENTRY;
	if (keel_unlikely(!(++mlx5->srq_posted & (queues->refill_batch - 1)))) {
		/* The links, and our reads of the buffers, before the adapter may fill them. */
		keel_handover_barrier();
		*mlx5->srq_record = htobe32(mlx5->srq_posted & 0xffff);
		++*queues->refills;
	}
}

KEEL_INLINE void keel_mlx5_consume(struct keel_queues *queues, bool receive)
{
	struct keel_mlx5_queues *mlx5 = &queues->mlx5;
	uint8_t *cqe = mlx5->next_cqe;

	if (receive)
		keel_mlx5_recycle(queues, ((const struct mlx5_cqe64 *)cqe)->wqe_counter);
	cqe += sizeof(struct mlx5_cqe64);
	if (keel_unlikely(cqe == mlx5->cq_end)) {
		cqe = mlx5->cq_start;
		mlx5->owner ^= 1;
	}
	mlx5->next_cqe = cqe;
	/* Our reads of the CQE before the adapter may overwrite it. */
	keel_observe_barrier();
	*mlx5->cq_record = htobe32(++mlx5->consumed & 0xffffff);
}

#endif
