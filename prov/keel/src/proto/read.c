/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/read.h"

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
	ssize_t result =
		result_of(cq, keel_cq_copy_out(cq, entries, count, cq->entry_size, sources));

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
		done += keel_cq_copy_out(cq, (uint8_t *)(entries + done), count - done,
					 sizeof(*entries), NULL);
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

/* Goes on where a record is not tiny, and takes expected messages of one packet. */
static KEEL_TWIN ssize_t read_longer(struct keel_endpoint *endpoint,
				     struct fi_cq_tagged_entry *next, size_t count,
				     struct keel_shm_reader *ring, size_t done)
{
	struct keel_packet packet;

	do {
		keel_shm_peek(ring, &packet);
		keel_shm_fetch_ahead(&packet);
		if (!keel_receive_into(endpoint, &packet, false, next))
			break;
		keel_shm_consume(ring, keel_shm_record_size(packet.length));
		next++;
	} while (++done != count && keel_shm_has_record(ring));
	if (done)
		keel_shm_release(ring);
	if (done == count || (done && keel_link_is_quiet(&endpoint->link)))
		return finish(endpoint->domain, done);
	return pass_on(endpoint, next, done, count);
}

static KEEL_TWIN ssize_t wake_and_finish(struct keel_endpoint *endpoint,
					 struct keel_shm_reader *ring, size_t done)
{
	keel_shm_wake(&ring->peer->shm);
	return finish(endpoint->domain, done);
}

/* For an endpoint that already polls as many rings as it can. */
KEEL_INLINE bool only_bell_is_left(struct keel_link *link)
{
	return !(link->attention & ~KEEL_ATTEND_RUNG) && !keel_shm_may_poll_more(&link->shm) &&
	       !keel_direct_has_work(link->quick_queues);
}

/* `last` is the ring at which the round stops, or NULL if it is over. */
static KEEL_TWIN ssize_t leave_round(struct keel_endpoint *endpoint,
				     struct fi_cq_tagged_entry *next, size_t count,
				     const struct fi_cq_tagged_entry *end,
				     struct keel_shm_connection *last)
{
	struct keel_link *link = &endpoint->link;
	size_t done = count - (end - next);

	link->shm.rung &= last ? -keel_shm_bit(last->bell_bit) : 0;
	if (last) {
		if (keel_shm_hand_back(last, &last->unpolled))
			keel_shm_wake(last);
		if (!last->next && !keel_shm_has_record(&last->unpolled))
			link->shm.rung &= link->shm.rung - 1;
		else if (next == end)
			keel_shm_put_off(link);
	}
	keel_shm_pause_round(link);
	if (next == end || (done && keel_link_is_quiet(link)))
		return finish(endpoint->domain, done);
	return pass_on(endpoint, next, done, count);
}

/* Takes the tiny messages of the rings that one word stands for. Returns the ring that stops it. */
KEEL_INLINE struct keel_shm_connection *read_word(struct keel_endpoint *endpoint, size_t first_bit,
						  struct fi_cq_tagged_entry **next,
						  const struct fi_cq_tagged_entry *end)
{
	struct keel_shm *shm = &endpoint->link.shm;

	for (uint64_t bits = shm->rung >> first_bit; bits; bits &= bits - 1) {
		struct keel_shm_connection *connection =
			shm->by_bell_bit[first_bit + keel_lowest_bit(bits)];

		do {
			struct keel_shm_reader *ring = &connection->unpolled;

			if (keel_unlikely(!keel_shm_has_record(ring)))
				continue;
			do {
				if (keel_unlikely(!take_tiny(endpoint, ring, *next) ||
						  ++*next == end))
					return connection;
			} while (keel_unlikely(keel_shm_has_record(ring)));
			if (keel_shm_hand_back(connection, ring))
				return connection;
		} while (keel_unlikely(connection = connection->next));
	}
	return NULL;
}

/* As `count` is volatile, it takes no register from the loops. */
static KEEL_TWIN ssize_t read_rung(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *next,
				   volatile size_t count, const struct fi_cq_tagged_entry *end)
{
	struct keel_shm_connection *last;

	if (!endpoint->link.shm.rung)
		keel_shm_start_round(&endpoint->link.shm);
	last = read_word(endpoint, 0, &next, end);
	if (!last)
		last = read_word(endpoint, KEEL_SHM_WORD_BITS, &next, end);
	return leave_round(endpoint, next, count, end, last);
}

static ssize_t read_ring(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *next,
			 size_t count, struct keel_shm_reader *ring, size_t done);

static KEEL_TWIN ssize_t read_more_rings(struct keel_endpoint *endpoint,
					 struct fi_cq_tagged_entry *entries, size_t count,
					 size_t done)
{
	struct keel_shm_reader *ring = keel_shm_find_record(&endpoint->link.shm);

	if (!only_bell_is_left(&endpoint->link))
		return keel_read_rest(endpoint->receive_cq, entries, count, done);
	if (ring)
		return read_ring(endpoint, entries + done, count, ring, done);
	return read_rung(endpoint, entries + done, count, entries + count);
}

static KEEL_TWIN ssize_t read_ring(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *next,
				   size_t count, struct keel_shm_reader *ring, size_t done)
{
	if (keel_unlikely(!count))
		return pass_on(endpoint, next, done, count);
	do {
		if (!take_tiny(endpoint, ring, next))
			return read_longer(endpoint, next, count, ring, done);
		next++;
	} while (++done != count && keel_shm_has_record(ring));
	if (keel_shm_hand_back(&ring->peer->shm, ring))
		return wake_and_finish(endpoint, ring, done);
	if (done != count && (!keel_shm_is_quiet(&endpoint->link.shm) || endpoint->link.attention))
		return read_more_rings(endpoint, next - done, count, done);
	return finish(endpoint->domain, done);
}

ssize_t keel_read_ring(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *entries,
		       size_t count, struct keel_shm_reader *ring)
{
	return read_ring(endpoint, entries, count, ring, 0);
}

ssize_t keel_read_attended(struct keel_cq *cq, struct fi_cq_tagged_entry *entries, size_t count)
{
	if (cq->first || !count)
		return keel_read_rest(cq, entries, count, 0);
	return read_more_rings(cq->only, entries, count, 0);
}
