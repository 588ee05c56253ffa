/* SPDX-License-Identifier: BSD-2-Clause */
/* The mlx5 driver's data path: keel writes the WQEs and reads the CQEs itself. */
#ifndef KEEL_HCA_MLX5_H
#define KEEL_HCA_MLX5_H

#include <string.h>
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "hca/direct.h"

#define KEEL_MLX5_BLOCK 64
#define KEEL_MLX5_SEGMENT 16

/* So many posts without a barrier save about as much time as keel_drain_other_threads() takes. */
#define KEEL_MLX5_LONE_POSTS 256

/* In a WQE. */
enum {
	KEEL_MLX5_WRITE = 0x08,
	KEEL_MLX5_SEND = 0x0a,
	KEEL_MLX5_SEND_WITH_IMMEDIATE = 0x0b,
	KEEL_MLX5_READ = 0x10,
	KEEL_MLX5_SIGNALLED = 0x08,
	KEEL_MLX5_FENCED = 0x80,
};

#define KEEL_MLX5_INLINE 0x80000000

/* In a CQE's status. */
enum {
	KEEL_MLX5_OWNER = 0x01,
	KEEL_MLX5_HOLDS_DATA = 0x04,
	KEEL_MLX5_KIND = 0xf0,
	KEEL_MLX5_SENT = 0x00,
	KEEL_MLX5_RECEIVED = 0x20,
	KEEL_MLX5_RECEIVED_WITH_IMMEDIATE = 0x30,
	KEEL_MLX5_SEND_FAILED = 0xd0,
};

struct keel_mlx5_cqe {
	uint8_t data[32];
	__be32 reserved;
	__be32 immediate;
	__be32 unused;
	__be32 length;
	uint8_t more_reserved[6];
	uint8_t vendor_code, syndrome; /* after an error */
	__be32 qp_number;	       /* in the low 24 bits */
	__be16 index;
	uint8_t signature;
	uint8_t status;
} __attribute__((may_alias));

bool keel_mlx5_is_supported(const struct keel_adapter *adapter);
struct ibv_cq *keel_mlx5_create_cq(struct keel_queues *queues, int depth);
int keel_mlx5_start(struct keel_queues *queues);
int keel_mlx5_create_qp(struct keel_queues *queues, struct keel_qp *qp,
			struct ibv_qp_init_attr_ex *init_attr);

/* For hca/dc.c. What returns an int returns 0 or an errno. */
bool keel_mlx5_has_dc(const struct keel_adapter *adapter);
struct ibv_qp *keel_mlx5_create_target(struct keel_queues *queues, uint64_t key);
int keel_mlx5_create_initiator(struct keel_queues *queues, struct keel_qp *qp);
int keel_mlx5_write_vector(void *vector, struct ibv_ah *handle, uint64_t key, uint32_t target);

static inline uint64_t keel_mlx5_control_base(uint32_t qp_number)
{
	return (uint64_t)KEEL_MLX5_SEND << 32 | qp_number << 8;
}

KEEL_INLINE keel_segment *keel_mlx5_block(const struct keel_qp *qp, uint32_t position)
{
	return (keel_segment *)(qp->ring + (position & qp->ring_mask) * KEEL_MLX5_BLOCK);
}

KEEL_INLINE uint32_t keel_mlx5_blocks(uint32_t segments)
{
	return howmany(segments, KEEL_MLX5_BLOCK / KEEL_MLX5_SEGMENT);
}

/* Never memcpy(): the register needs its stores whole and in order. */
KEEL_INLINE void keel_mlx5_copy_block(volatile keel_segment *target, const keel_segment *block)
{
	target[0] = block[0];
	target[1] = block[1];
	target[2] = block[2];
	target[3] = block[3];
}

/* Some Arm cores combine a block's stores only if they are one instruction, as in libmlx5. */
KEEL_INLINE void keel_mlx5_write_block(uintptr_t target, const keel_segment *block)
{
#ifdef __aarch64__
	vst4q_u64((uint64_t *)target, vld4q_u64((const uint64_t *)block));
	__asm__ volatile("" ::: "memory");
#else
	keel_mlx5_copy_block((void *)target, block);
#endif
}

KEEL_INLINE void keel_mlx5_blueflame(struct keel_queues *queues, const struct keel_qp *qp,
				     const keel_segment first[4], uint32_t position,
				     uint32_t blocks)
{
	uintptr_t doorbell = queues->doorbell;

	keel_mlx5_write_block(doorbell, first);
	for (uint32_t i = 1; i < blocks; i++)
		keel_mlx5_write_block(doorbell + i * KEEL_MLX5_BLOCK,
				      keel_mlx5_block(qp, position + i));
	queues->doorbell = doorbell ^ queues->blueflame_size;
}

/* The lone thread may be running yet, with its last copy still in a write-combining buffer. */
KEEL_INLINE void keel_mlx5_note_thread(struct keel_queues *queues, uintptr_t thread)
{
	if (queues->lone_thread)
		keel_drain_other_threads();
	queues->posts_in_a_row = thread == queues->last_thread ? queues->posts_in_a_row + 1 : 1;
	queues->last_thread = thread;
	queues->lone_thread = queues->posts_in_a_row == KEEL_MLX5_LONE_POSTS ? thread : 0;
}

/*
 * A barrier after a BlueFlame copy only keeps it ahead of one from another processor, since whole
 * blocks leave a write-combining buffer by themselves. So UCX's uct_ib_mlx5_txwq_ring_doorbell()
 * has none for a single thread. Here a thread that has long been the only one to post leaves it out
 * too, and the next other thread makes up for it.
 */
KEEL_INLINE void keel_mlx5_ring(struct keel_queues *queues, const struct keel_qp *qp,
				const keel_segment first[4], uint32_t position, uint32_t blocks)
{
	if (keel_likely(keel_is_this_thread(queues->lone_thread))) {
		keel_mlx5_blueflame(queues, qp, first, position, blocks);
		return;
	}
	if (keel_likely(queues->doorbells == KEEL_DOORBELLS_BLUEFLAME)) {
		keel_mlx5_blueflame(queues, qp, first, position, blocks);
	} else if (queues->doorbells == KEEL_DOORBELLS_BY_THREAD) {
		keel_mlx5_note_thread(queues, keel_this_thread());
		keel_mlx5_blueflame(queues, qp, first, position, blocks);
	} else {
		*qp->doorbell = first[0][0];
	}
	keel_register_barrier();
}

/* For a WQE that is too long for the BlueFlame register, which then takes 8 bytes as any does. */
KEEL_INLINE void keel_mlx5_ring_without_copy(struct keel_queues *queues, const struct keel_qp *qp,
					     const keel_segment first[4])
{
	if (queues->doorbells == KEEL_DOORBELLS_BY_THREAD &&
	    !keel_is_this_thread(queues->lone_thread))
		keel_mlx5_note_thread(queues, keel_this_thread());
	*(queues->doorbell ? (volatile uint64_t *)queues->doorbell : qp->doorbell) = first[0][0];
	queues->doorbell ^= queues->blueflame_size;
	keel_register_barrier();
}

/*
 * Adds the control segment to a WQE's first block, and lets the adapter fetch the WQE. Any other
 * blocks are in the ring already. `flags` is that segment's second half, without the signal.
 */
KEEL_INLINE void keel_mlx5_publish(struct keel_queues *queues, struct keel_qp *qp,
				   keel_segment first[4], uint8_t opcode, uint64_t flags,
				   uint32_t segments, uint32_t blocks, enum keel_signal signal)
{
	uint32_t position = qp->head;
	uint64_t control = htobe64(((uint64_t)position << 40) + qp->control_base +
				   ((uint64_t)(opcode - KEEL_MLX5_SEND) << 32) + segments);
	bool signalled = keel_qp_charge(queues, qp, blocks, signal);
	__be32 record = htobe32(qp->head);

	first[0] = (keel_segment){control, flags | (signalled ? htobe32(KEEL_MLX5_SIGNALLED) : 0)};
	keel_mlx5_copy_block(keel_mlx5_block(qp, position), first);
	/* The WQE and its data before the record, which lets the adapter fetch them. */
	keel_publish_barrier();
	*qp->record = record;
	/* The record before the doorbell, which makes the adapter read it. */
	keel_register_barrier();
}

KEEL_INLINE void keel_mlx5_submit(struct keel_queues *queues, struct keel_qp *qp,
				  keel_segment first[4], uint8_t opcode, uint32_t segments,
				  uint32_t blocks, enum keel_signal signal)
{
	uint32_t position = qp->head;

	keel_mlx5_publish(queues, qp, first, opcode, 0, segments, blocks, signal);
	keel_mlx5_ring(queues, qp, first, position, blocks);
}

/* `frame` has the headroom and then the data, which is how an inline segment looks. */
KEEL_INLINE void keel_mlx5_send_inline(struct keel_queues *queues, struct keel_qp *qp, void *frame,
				       uint32_t length, enum keel_signal signal)
{
	uint32_t size = KEEL_MLX5_SEGMENT + KEEL_INLINE_HEADROOM + length;
	uint32_t blocks = signal == KEEL_SIGNAL_BATCHED ? 1 : howmany(size, KEEL_MLX5_BLOCK);
	const keel_segment *source = frame;
	__be32 byte_count = htobe32(length | KEEL_MLX5_INLINE);

	memcpy(frame, &byte_count, sizeof(byte_count));
	/* Inline data fits the smallest MTU, so all the blocks make one packet. */
	qp->psn_surplus -= blocks - 1;
	for (uint32_t i = 1; i < blocks; i++)
		memcpy(keel_mlx5_block(qp, qp->head + i), &source[4 * i - 1], KEEL_MLX5_BLOCK);
	keel_mlx5_submit(queues, qp, (keel_segment[4]){{0}, source[0], source[1], source[2]},
			 KEEL_MLX5_SEND, howmany(size, KEEL_MLX5_SEGMENT), blocks, signal);
}

KEEL_INLINE void keel_mlx5_send_buffer(struct keel_queues *queues, struct keel_qp *qp,
				       const void *data, uint32_t length, uint32_t lkey,
				       enum keel_signal signal)
{
	keel_segment first[4] = {{0}, keel_pointer_segment(data, length, lkey)};

	keel_mlx5_submit(queues, qp, first, KEEL_MLX5_SEND, 2, 1, signal);
}

KEEL_INLINE void keel_mlx5_post_rdma(struct keel_queues *queues, struct keel_qp *qp,
				     const struct keel_rdma *transfer, enum keel_signal signal)
{
	keel_segment first[4] = {
		{0},
		{htobe64(transfer->remote), htobe32(transfer->rkey)},
		keel_pointer_segment(transfer->local, transfer->length, transfer->lkey)};
	bool read = transfer->opcode == IBV_WR_RDMA_READ;

	/* A byte count of 0 would mean 2 GiB, so an empty transfer has no such segment. */
	keel_mlx5_submit(queues, qp, first, read ? KEEL_MLX5_READ : KEEL_MLX5_WRITE,
			 transfer->length ? 3 : 2, 1, signal);
}

/* `frame` has the headroom and then the data. */
KEEL_INLINE void keel_mlx5_write_inline(struct keel_queues *queues, struct keel_qp *qp,
					const struct keel_rdma *transfer, uint8_t *frame,
					enum keel_signal signal)
{
	const size_t in_first_block = 2 * (size_t)KEEL_MLX5_SEGMENT;
	uint32_t size = KEEL_INLINE_HEADROOM + transfer->length, blocks = 1;
	keel_segment first[4] = {{0}, {htobe64(transfer->remote), htobe32(transfer->rkey)}};
	__be32 byte_count = htobe32(transfer->length | KEEL_MLX5_INLINE);

	memcpy(frame, &byte_count, sizeof(byte_count));
	memcpy(&first[2], frame, in_first_block);
	if (keel_unlikely(size > in_first_block)) {
		memcpy(keel_mlx5_block(qp, qp->head + 1), frame + in_first_block, KEEL_MLX5_BLOCK);
		/* Both blocks make one packet. */
		qp->psn_surplus--;
		blocks++;
	}
	keel_mlx5_submit(queues, qp, first, KEEL_MLX5_WRITE, 2 + howmany(size, KEEL_MLX5_SEGMENT),
			 blocks, signal);
}

KEEL_INLINE const struct keel_mlx5_cqe *keel_mlx5_cqe(const struct keel_queues *queues)
{
	return (const struct keel_mlx5_cqe *)queues->direct.next_cqe;
}

/* Looks at the next CQE if it is a good receive. */
KEEL_INLINE bool keel_mlx5_peek_receive(const struct keel_queues *queues, struct keel_wc *wc)
{
	const struct keel_mlx5_cqe *cqe = keel_mlx5_cqe(queues);
	uint8_t status = keel_direct_cqe_status(&queues->direct);

	/* The owner bit before the rest of the CQE and the data. */
	keel_observe_barrier();
	if (keel_likely(status == queues->direct.expected))
		wc->data = cqe->data;
	else if ((status ^ queues->direct.expected) & (KEEL_MLX5_KIND | KEEL_MLX5_OWNER))
		return false;
	else
		wc->data = status & KEEL_MLX5_HOLDS_DATA
				   ? cqe->data
				   : keel_queues_buffer(queues, be16toh(cqe->index));
	wc->kind = KEEL_WC_RECEIVED;
	wc->qp_number = be32toh(cqe->qp_number) & 0xffffff;
	wc->length = be32toh(cqe->length);
	return true;
}

/* The same for a receive with immediate data, which keel sends only by DC. */
KEEL_INLINE bool keel_mlx5_peek_dc_receive(const struct keel_queues *queues, struct keel_wc *wc)
{
	const struct keel_mlx5_cqe *cqe = keel_mlx5_cqe(queues);
	uint8_t status = keel_direct_cqe_status(&queues->direct);

	if (((status ^ queues->direct.expected) & (KEEL_MLX5_KIND | KEEL_MLX5_OWNER)) !=
	    (KEEL_MLX5_RECEIVED ^ KEEL_MLX5_RECEIVED_WITH_IMMEDIATE))
		return false;
	/* The owner bit before the rest of the CQE and the data. */
	keel_observe_barrier();
	wc->kind = KEEL_WC_RECEIVED_BY_DC;
	wc->data = status & KEEL_MLX5_HOLDS_DATA ? cqe->data
						 : keel_queues_buffer(queues, be16toh(cqe->index));
	wc->immediate = be32toh(cqe->immediate);
	wc->length = be32toh(cqe->length);
	return true;
}

KEEL_INLINE bool keel_mlx5_peek(const struct keel_queues *queues, struct keel_wc *wc)
{
	const struct keel_mlx5_cqe *cqe = keel_mlx5_cqe(queues);
	uint8_t kind;

	if (!keel_direct_has_wc(&queues->direct))
		return false;
	if (keel_mlx5_peek_receive(queues, wc))
		return true;
	/* The owner bit before the rest of the CQE. */
	keel_observe_barrier();
	kind = cqe->status & KEEL_MLX5_KIND;
	*wc = (struct keel_wc){
		.kind = KEEL_WC_SENT,
		.qp_number = be32toh(cqe->qp_number) & 0xffffff,
		.position = be16toh(cqe->index),
	};
	if (keel_likely(kind == KEEL_MLX5_SENT) || keel_mlx5_peek_dc_receive(queues, wc))
		return true;
	/* Receives of a kind that keel never sends count as failed too. */
	wc->kind = kind == KEEL_MLX5_SEND_FAILED ? KEEL_WC_SEND_FAILED : KEEL_WC_RECEIVE_FAILED;
	wc->status = keel_direct_status(cqe->syndrome);
	wc->vendor_code = cqe->vendor_code;
	return true;
}

/* A CQE names the first block of a WQE, which is still in the ring and has its size in byte 7. */
KEEL_INLINE uint16_t keel_mlx5_request_end(const struct keel_qp *qp, uint16_t start)
{
	return start + keel_mlx5_blocks(((const uint8_t *)keel_mlx5_block(qp, start))[7] & 0x3f);
}

#endif
