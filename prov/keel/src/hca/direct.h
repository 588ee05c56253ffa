/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the mlx4 and mlx5 drivers share: both adapters have a ring of CQEs whose last byte is a
 * status with an owner bit, and an SRQ that is a linked list. A CQE is seen as 64 bytes; a shorter
 * one is the end of those.
 */
#ifndef KEEL_HCA_DIRECT_H
#define KEEL_HCA_DIRECT_H

#include <endian.h>

#include "hca/barrier.h"
#include "hca/queues.h"

#define KEEL_CQE_SIZE 64

/* 16 bytes of a request, moved with one load and one store. */
typedef uint64_t keel_segment __attribute__((vector_size(16), may_alias));

struct keel_srq_entry {
	__be16 reserved;
	__be16 next;
	keel_segment buffer;
} __attribute__((may_alias));

/*
 * Buffer i belongs to SRQ entry i for good. Long packets from several peers complete out of order,
 * but the adapter is fast only on runs of neighbouring entries. So the links stay a fixed cycle:
 * entries are marked as free, and those that follow the list's tail are posted again.
 */
enum {
	KEEL_ENTRY_FREE = 1,
	KEEL_ENTRY_RELINKED = 2, /* its link does not follow the cycle */
};

/* Queues in which keel_direct_has_wc() never finds a completion. */
extern const struct keel_direct keel_direct_none;

/* `first` is the ring's first byte. */
void keel_direct_adopt_cq(struct keel_direct *direct, void *first, uint32_t count, size_t size);

/* The library has linked the entries in order. */
void keel_direct_adopt_srq(struct keel_queues *queues, void *entries, __be32 *record);

/* Posts the buffers from `first` on, by which the SRQ has grown. */
void keel_direct_add_buffers(struct keel_queues *queues, uint32_t first);

/* After a batch of receives: appends free entries to the list, one by one. */
KEEL_COLD void keel_direct_link_batch(struct keel_queues *queues);

/* Asks for an event. The adapters differ only in where the doorbell has the CQ's number. */
void keel_direct_arm(struct keel_direct *direct, enum keel_driver driver);

/* For an error CQE's syndrome. */
enum ibv_wc_status keel_direct_status(uint8_t syndrome);

KEEL_INLINE keel_segment keel_pointer_segment(const void *data, uint32_t length, uint32_t lkey)
{
	return (keel_segment){htobe64((uint64_t)length << 32 | lkey), htobe64((uintptr_t)data)};
}

KEEL_INLINE uint8_t keel_direct_cqe_status(const struct keel_direct *direct)
{
	return ((const volatile uint8_t *)direct->next_cqe)[KEEL_CQE_SIZE - 1];
}

KEEL_INLINE bool keel_direct_has_wc(const struct keel_direct *direct)
{
	return !((keel_direct_cqe_status(direct) ^ direct->expected) & direct->owner_mask);
}

KEEL_INLINE uint32_t keel_direct_consumed(const struct keel_direct *direct)
{
	size_t on_this_lap =
		(size_t)(direct->next_cqe - direct->cq_start) >> __builtin_ctzll(direct->cqe_size);

	return (direct->earlier_laps + on_this_lap) & 0xffffff;
}

KEEL_INLINE void keel_direct_release_cqes(struct keel_direct *direct)
{
	/* Our reads of the CQEs before the adapter may overwrite them. */
	keel_observe_barrier();
	*direct->cq_record = htobe32(keel_direct_consumed(direct));
}

KEEL_INLINE void keel_direct_advance(enum keel_driver driver, struct keel_direct *direct)
{
	direct->next_cqe += driver == KEEL_DRIVER_MLX5 ? KEEL_CQE_SIZE : direct->cqe_size;
	if (keel_likely(direct->next_cqe != direct->cq_end))
		return;
	direct->next_cqe = direct->cq_start;
	direct->expected ^= direct->owner_mask;
	direct->earlier_laps += direct->cqe_count;
}

/* Appends a whole batch to the list if it follows the tail, and needs no link changed. */
KEEL_INLINE bool keel_direct_link_run(struct keel_queues *queues)
{
	const uint64_t all_free = UINT64_MAX / UINT8_MAX * KEEL_ENTRY_FREE;
	struct keel_direct *direct = &queues->direct;
	size_t tail = direct->srq_tail, first = tail + 1 == queues->buffer_count ? 0 : tail + 1;
	uint64_t states[KEEL_VERBS_BATCH / 8];

	memcpy(states, &queues->entry_states[first], sizeof(states));
	if (queues->entry_states[tail] || states[0] != all_free || states[1] != all_free)
		return false;
	memset(&queues->entry_states[first], 0, sizeof(states));
	direct->srq_tail = first + KEEL_VERBS_BATCH - 1;
	direct->srq_posted += KEEL_VERBS_BATCH;
	direct->srq_waiting += queues->refill_batch - KEEL_VERBS_BATCH;
	return true;
}

/* The CQEs are released with their buffers, as the CQ has room for one for each buffer. */
KEEL_INLINE void keel_direct_post_entries(struct keel_direct *direct)
{
	keel_direct_release_cqes(direct);
	/* The links, the CQ's record and our reads of the buffers before the adapter fills them. */
	keel_handover_barrier();
	*direct->srq_record = htobe32(direct->srq_posted & 0xffff);
}

KEEL_INLINE void keel_direct_consume_receive(enum keel_driver driver, struct keel_queues *queues,
					     __be16 index)
{
	struct keel_direct *direct = &queues->direct;

	keel_direct_advance(driver, direct);
	queues->entry_states[be16toh(index)] |= KEEL_ENTRY_FREE;
	if (keel_likely(--direct->until_refill))
		return;
	direct->until_refill = queues->refill_batch;
	if (keel_unlikely(!keel_direct_link_run(queues)))
		keel_direct_link_batch(queues);
	keel_direct_post_entries(direct);
	++*queues->refills;
}

#endif
