/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reading a completion queue. The quick read is a chain of jumps: each link handles one common case
 * without a call, and so without saving registers for one, and passes the rest on.
 */
#ifndef KEEL_PROTO_READ_H
#define KEEL_PROTO_READ_H

#include "proto/progress.h"

/* For any CQ and format. `sources` may be NULL. */
ssize_t keel_read(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources);

/*
 * The links of the chain, for tagged entries from a CQ that one endpoint feeds. They are entered
 * with the lock's bias held. The first serves any case, with `done` entries written.
 */
ssize_t keel_read_rest(struct keel_cq *cq, struct fi_cq_tagged_entry *entries, size_t count,
		       size_t done);
ssize_t keel_read_attended(struct keel_cq *cq, struct fi_cq_tagged_entry *entries, size_t count);
ssize_t keel_read_mlx5(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *entries,
		       size_t count);
ssize_t keel_read_mlx4(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *entries,
		       size_t count);
ssize_t keel_read_ring(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *entries,
		       size_t count, struct keel_shm_reader *ring);

/* `receives` says whether the endpoint's receives complete in this CQ. */
KEEL_INLINE ssize_t keel_read_quick(struct keel_cq *cq, struct fi_cq_tagged_entry *entries,
				    size_t count, bool receives)
{
	struct keel_domain *domain = cq->domain;
	struct keel_endpoint *endpoint;
	struct keel_link *link;

	if (!keel_lock_try_enter(keel_domain_lock(domain)) || keel_progress_tick_due(domain))
		return keel_read(cq, entries, count, NULL);
	endpoint = cq->only;
	link = &endpoint->link;
	if (keel_unlikely(link->attention | (uintptr_t)cq->first))
		return receives ? keel_read_attended(cq, entries, count)
				: keel_read_rest(cq, entries, count, 0);
	if (keel_direct_has_work(link->quick_queues)) {
		if (!receives)
			return keel_read_rest(cq, entries, count, 0);
		if (keel_likely(link->quick_driver == KEEL_DRIVER_MLX5))
			return keel_read_mlx5(endpoint, entries, count);
		return keel_read_mlx4(endpoint, entries, count);
	}
#pragma GCC unroll 8
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		if (keel_shm_has_record(&link->shm.polled[i]))
			return receives ? keel_read_ring(endpoint, entries, count,
							 &link->shm.polled[i])
					: keel_read_rest(cq, entries, count, 0);
	if (keel_shm_bell(&link->shm))
		return receives ? keel_read_attended(cq, entries, count)
				: keel_read_rest(cq, entries, count, 0);
	keel_lock_leave_biased(keel_domain_lock(domain));
	return -FI_EAGAIN;
}

#endif
