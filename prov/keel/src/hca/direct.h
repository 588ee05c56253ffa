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

/* Queues in which keel_direct_has_wc() never finds a completion. */
extern const struct keel_direct keel_direct_none;

/* `first` is the ring's first byte. */
void keel_direct_adopt_cq(struct keel_direct *direct, void *first, uint32_t count, size_t size);

/* The library has linked the entries in order. */
void keel_direct_adopt_srq(struct keel_queues *queues, void *entries, __be32 *record);

/* Posts the buffers from `first` on, by which the SRQ has grown. */
void keel_direct_add_buffers(struct keel_queues *queues, uint32_t first);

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

/* Appends neighbouring entries to the SRQ's list, whose links among themselves are still right. */
KEEL_INLINE void keel_direct_post_run(struct keel_direct *direct, uint32_t first, uint32_t count)
{
	direct->srq_entries[direct->srq_tail].next = htobe16(first);
	direct->srq_tail = first + count - 1;
	direct->srq_posted += count;
	/* The CQEs go with their buffers, as the CQ has room for one for each buffer. */
	keel_direct_release_cqes(direct);
	/* The link, the CQ's record and our reads of the buffers before the adapter fills them. */
	keel_handover_barrier();
	*direct->srq_record = htobe32(direct->srq_posted & 0xffff);
}

/*
 * Buffer i belongs to SRQ entry i for good. Long packets from several peers complete out of order,
 * but the adapter is fast only on neighbouring entries. So they form fixed runs, and a run is
 * posted again when all of it is free. A packet that stays half received holds up only its own run.
 */
KEEL_INLINE void keel_direct_consume_receive(enum keel_driver driver, struct keel_queues *queues,
					     __be16 index)
{
	uint32_t run = be16toh(index) & queues->direct.run_mask;

	keel_direct_advance(driver, &queues->direct);
	if (keel_likely(--queues->in_use[run]))
		return;
	queues->in_use[run] = queues->refill_batch;
	keel_direct_post_run(&queues->direct, run, queues->refill_batch);
	++*queues->refills;
}

#endif
