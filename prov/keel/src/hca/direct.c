/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/direct.h"

#define MLX5_ARM 0
#define MLX4_ARM (2 << 24)
#define CQ_DOORBELL_OFFSET 0x20

static uint8_t no_cqe[KEEL_CQE_SIZE];
const struct keel_direct keel_direct_none = {.next_cqe = no_cqe, .expected = 1, .owner_mask = 1};

void keel_direct_adopt_cq(struct keel_direct *direct, void *first, uint32_t count, size_t size)
{
	direct->next_cqe = direct->cq_start = (uint8_t *)((uintptr_t)first + size - KEEL_CQE_SIZE);
	direct->cq_end = direct->cq_start + count * size;
	direct->cqe_count = count;
	direct->cqe_size = size;
}

static void describe_buffers(struct keel_queues *queues, uint32_t first)
{
	for (uint32_t i = first; i < queues->buffer_count; i++) {
		queues->direct.srq_entries[i].buffer =
			keel_pointer_segment(keel_queues_buffer(queues, i), queues->buffer_size,
					     keel_queues_lkey(queues, i));
		queues->in_use[i] = queues->refill_batch;
	}
}

void keel_direct_adopt_srq(struct keel_queues *queues, void *entries, __be32 *record)
{
	struct keel_direct *direct = &queues->direct;

	direct->srq_entries = entries;
	direct->srq_record = record;
	direct->run_mask = -queues->refill_batch;
	describe_buffers(queues, 0);
	/* The list starts as entry 0 alone. */
	keel_direct_post_run(direct, 1, queues->buffer_count - 1);
}

void keel_direct_add_buffers(struct keel_queues *queues, uint32_t first)
{
	describe_buffers(queues, first);
	keel_direct_post_run(&queues->direct, first, queues->buffer_count - first);
}

void keel_direct_arm(struct keel_direct *direct, enum keel_driver driver)
{
	bool mlx5 = driver == KEEL_DRIVER_MLX5;
	uint32_t command = (direct->cq_events & 3) << 28 | (mlx5 ? MLX5_ARM : MLX4_ARM);
	uint32_t consumed = keel_direct_consumed(direct);
	uint64_t high = command | (mlx5 ? consumed : direct->cq_number);

	keel_direct_release_cqes(direct);
	*direct->arm_record = htobe32(command | consumed);
	/* The records before the doorbell, which makes the adapter read them. */
	keel_register_barrier();
	/* One store, as the queues of all engines share this register. */
	__atomic_store_n((volatile uint64_t *)(direct->registers + CQ_DOORBELL_OFFSET),
			 htobe64(high << 32 | (mlx5 ? direct->cq_number : consumed)),
			 __ATOMIC_RELAXED);
	/* The doorbell must not wait in a write-combining buffer while we sleep. */
	keel_drain_barrier();
}

enum ibv_wc_status keel_direct_status(uint8_t syndrome)
{
	static const enum ibv_wc_status statuses[UINT8_MAX + 1] = {
		[0x01] = IBV_WC_LOC_LEN_ERR,	   [0x02] = IBV_WC_LOC_QP_OP_ERR,
		[0x04] = IBV_WC_LOC_PROT_ERR,	   [0x05] = IBV_WC_WR_FLUSH_ERR,
		[0x10] = IBV_WC_BAD_RESP_ERR,	   [0x11] = IBV_WC_LOC_ACCESS_ERR,
		[0x12] = IBV_WC_REM_INV_REQ_ERR,   [0x13] = IBV_WC_REM_ACCESS_ERR,
		[0x14] = IBV_WC_REM_OP_ERR,	   [0x15] = IBV_WC_RETRY_EXC_ERR,
		[0x16] = IBV_WC_RNR_RETRY_EXC_ERR, [0x22] = IBV_WC_REM_ABORT_ERR,
	};

	return statuses[syndrome] ? statuses[syndrome] : IBV_WC_GENERAL_ERR;
}
