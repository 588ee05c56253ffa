/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/read.h"

KEEL_INLINE size_t copy_out(struct keel_cq *cq, uint8_t *entries, size_t count, size_t entry_size,
			    fi_addr_t *sources)
{
	size_t copied = 0;

	for (; copied < count && cq->first && !cq->first->error; copied++) {
		struct keel_op *op = keel_cq_take(cq);

		memcpy(entries + copied * entry_size, &op->entry, entry_size);
		if (sources)
			sources[copied] = op->source;
		keel_pool_put(&cq->domain->ops, op);
	}
	return copied;
}

/* A read of no entries tells whether there are any. */
KEEL_INLINE ssize_t result_of(const struct keel_cq *cq, size_t copied)
{
	if (copied)
		return (ssize_t)copied;
	if (!cq->first)
		return -FI_EAGAIN;
	return cq->first->error ? -FI_EAVAIL : 0;
}

ssize_t keel_read(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
	struct keel_lock *lock = keel_domain_lock(cq->domain);
	bool biased = keel_lock_enter(lock);
	bool idle = keel_progress_domain(cq->domain, cq);
	ssize_t result = result_of(cq, copy_out(cq, entries, count, cq->entry_size, sources));

	keel_lock_leave(lock, biased);
	if (idle && result == -FI_EAGAIN)
		keel_progress_yield();
	return result;
}

KEEL_TWIN ssize_t keel_read_rest(struct keel_cq *cq, struct fi_cq_tagged_entry *entries,
				 size_t count, size_t done)
{
	struct keel_endpoint *endpoint = cq->only;
	ssize_t result;

	if (keel_unlikely(!count || (endpoint->link.attention & KEEL_ATTEND_RAILS)))
		return keel_read(cq, entries, count, NULL);
	if (done)
		cq->domain->worked = true;
	if (!cq->first) {
		if (keel_likely(endpoint->receive_cq == cq))
			done += keel_progress_into(endpoint, entries + done, count - done);
		else
			keel_progress(endpoint);
	}
	if (cq->first)
		done += copy_out(cq, (uint8_t *)(entries + done), count - done, sizeof(*entries),
				 NULL);
	result = result_of(cq, done);
	keel_lock_leave_biased(keel_domain_lock(cq->domain));
	return result;
}

KEEL_INLINE ssize_t finish(struct keel_domain *domain, size_t done)
{
	domain->worked = true;
	keel_lock_leave_biased(keel_domain_lock(domain));
	return (ssize_t)done;
}

/* Passes on from a link that has written `done` entries before `next`. */
KEEL_INLINE ssize_t pass_on(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *next,
			    size_t done, size_t count)
{
	return keel_read_rest(endpoint->receive_cq, next - done, count, done);
}

KEEL_INLINE ssize_t read_rail(enum keel_driver driver, struct keel_endpoint *endpoint,
			      struct fi_cq_tagged_entry *next, size_t count)
{
	struct keel_rc_rail *rail = endpoint->link.rc.primary;
	struct keel_packet packet;
	size_t done = 0;

	if (keel_unlikely(!count))
		return pass_on(endpoint, next, done, count);
	do {
		if (keel_unlikely(!keel_rc_glance(driver, rail, true, &packet) ||
				  !keel_receive_into(endpoint, &packet, true, next)))
			return pass_on(endpoint, next, done, count);
		keel_rc_consume_plain(driver, rail, &packet);
		next++;
		if (keel_unlikely(++done == count))
			return finish(endpoint->domain, done);
	} while (keel_direct_has_work(&rail->queues.direct));
	if (keel_unlikely(endpoint->link.shm.has_connected) &&
	    !keel_shm_is_quiet(&endpoint->link.shm))
		return pass_on(endpoint, next, done, count);
	return finish(endpoint->domain, done);
}

ssize_t keel_read_mlx5(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *entries,
		       size_t count)
{
	return read_rail(KEEL_DRIVER_MLX5, endpoint, entries, count);
}

ssize_t keel_read_mlx4(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *entries,
		       size_t count)
{
	return read_rail(KEEL_DRIVER_MLX4, endpoint, entries, count);
}

KEEL_INLINE bool take_tiny(struct keel_endpoint *endpoint, struct keel_shm_reader *ring,
			   struct fi_cq_tagged_entry *entry)
{
	struct keel_packet packet;

	keel_shm_peek(ring, &packet);
	if (keel_unlikely(!keel_receive_into(endpoint, &packet, true, entry)))
		return false;
	keel_shm_consume(ring, KEEL_CACHE_LINE);
	return true;
}

static KEEL_TWIN ssize_t wake_and_finish(struct keel_endpoint *endpoint,
					 struct keel_shm_reader *ring, size_t done)
{
	keel_shm_wake(&ring->peer->shm);
	return finish(endpoint->domain, done);
}

ssize_t keel_read_ring(struct keel_cq *cq, struct fi_cq_tagged_entry *next, size_t count,
		       struct keel_shm_reader *ring)
{
	struct keel_endpoint *endpoint = cq->only;
	size_t done = 0;

	if (keel_unlikely(!count))
		return pass_on(endpoint, next, done, count);
	do {
		/* The record that is left makes the next link hand back the others too. */
		if (!take_tiny(endpoint, ring, next))
			return pass_on(endpoint, next, done, count);
		next++;
	} while (++done != count && keel_shm_has_record(ring));
	if (keel_shm_hand_back(ring))
		return wake_and_finish(endpoint, ring, done);
	if (done != count && !keel_shm_is_quiet(&endpoint->link.shm))
		return pass_on(endpoint, next, done, count);
	return finish(endpoint->domain, done);
}

/* For an endpoint that polls as many rings as it can, with nothing to do but answer the bell. */
static KEEL_TWIN ssize_t read_rung(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *next,
				   size_t count)
{
	struct keel_link *link = &endpoint->link;
	struct keel_shm *shm = &link->shm;
	struct keel_shm_connection *connection;
	size_t done = 0;

	if (!shm->rung)
		keel_shm_start_round(shm);
	for (; shm->rung; shm->rung &= shm->rung - 1) {
		DL_FOREACH(keel_shm_first_rung(shm), connection) {
			struct keel_shm_reader *ring = &connection->unpolled;

			if (!keel_shm_has_record(ring))
				continue;
			do {
				if (!take_tiny(endpoint, ring, next)) {
					keel_shm_pause_round(link);
					return pass_on(endpoint, next, done, count);
				}
				next++;
			} while (++done != count && keel_shm_has_record(ring));
			keel_shm_release(ring);
			if (keel_unlikely(done == count)) {
				keel_shm_put_off(link);
				keel_shm_pause_round(link);
				return finish(endpoint->domain, done);
			}
		}
	}
	keel_shm_pause_round(link);
	return done && keel_link_is_quiet(link) ? finish(endpoint->domain, done)
						: pass_on(endpoint, next, done, count);
}

ssize_t keel_read_attended(struct keel_cq *cq, struct fi_cq_tagged_entry *entries, size_t count)
{
	struct keel_link *link = &cq->only->link;

	if (cq->first || (link->attention & ~KEEL_ATTEND_RUNG) || !count ||
	    keel_shm_may_poll_more(&link->shm) || keel_direct_has_work(link->quick_queues) ||
	    keel_shm_find_record(&link->shm))
		return keel_read_rest(cq, entries, count, 0);
	return read_rung(cq->only, entries, count);
}
