/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm transport's data path: one ring for each direction, with one writer and one reader. */
#ifndef KEEL_TRANSPORT_SHM_FAST_H
#define KEEL_TRANSPORT_SHM_FAST_H

#include "transport/transport.h"

#define KEEL_SHM_FETCH_AHEAD 1024

/* glibc may copy a longer record with `rep movsb`, which is much slower into prefetched lines. */
#define KEEL_SHM_LONGEST_PREFETCHED (2048 + KEEL_CACHE_LINE)

/* Wakes the peer if it sleeps. */
void keel_shm_wake(struct keel_lane *lane);

/* Gives a ring whose doorbell bit was set a place among the polled, if one is free. */
void keel_shm_try_to_poll(struct keel_shm *shm, struct keel_shm_lane *lane);

/* Leaves the rings of the round's first bit for the next round, in which another goes first. */
void keel_shm_postpone(struct keel_interface *interface);

/* Has the next round visit a ring that is not polled, if it has a record. */
void keel_shm_mark_if_unread(struct keel_interface *interface, struct keel_shm_lane *lane);

/* Upkeep of the polled rings, once in many polls. */
void keel_shm_tick(struct keel_interface *interface);

/* Positions are multiples of a cache line, so no mark equals the zeroes of a new ring. */
KEEL_INLINE uint32_t keel_shm_mark(uint32_t position)
{
	return position | 1;
}

KEEL_INLINE uint32_t keel_shm_record_size(uint32_t length)
{
	return roundup((uint32_t)sizeof(struct keel_shm_record) + length, KEEL_CACHE_LINE);
}

/* The longest body of a fragment that starts at this position. */
KEEL_INLINE uint32_t keel_shm_longest_fragment(uint32_t mask, uint32_t position)
{
	uint32_t room = mask + 1 + KEEL_SHM_OVERHANG - (position & mask);

	if (mask < KEEL_SHM_LARGE_RING - 1)
		return KEEL_MAX_PAYLOAD;
	return MIN(KEEL_SHM_LONG_FRAGMENT, room - KEEL_CACHE_LINE);
}

/* Room for the body of a record of this size, or NULL. */
KEEL_INLINE uint8_t *keel_shm_reserve(struct keel_lane *lane, uint32_t size)
{
	struct keel_shm_lane *shm = &lane->shm;
	uint32_t end = shm->sent + size;

	if (keel_unlikely((int32_t)(shm->send_limit - end) < 0)) {
		if (atomic_load_explicit(&shm->theirs->pauses, memory_order_relaxed))
			lane->fast_path = KEEL_DATAPATH_NONE;
		/* One line stays free: keel_shm_commit() may have to clear its mark. */
		shm->send_limit =
			atomic_load_explicit(&shm->theirs->consumed, memory_order_acquire) +
			shm->mask + 1 - KEEL_CACHE_LINE;
		if ((int32_t)(shm->send_limit - end) < 0)
			return NULL;
	}
	KEEL_ASSUME(shm->send_ring);
	return shm->send_ring + (shm->sent & shm->mask) + sizeof(struct keel_shm_record);
}

/* Publishes a reserved record. If it returns true, the caller must call keel_shm_wake(). */
KEEL_INLINE bool keel_shm_commit(struct keel_shm_lane *lane, uint8_t *body, uint32_t type,
				 uint32_t length, uint32_t size)
{
	struct keel_shm_record *record = (void *)(body - sizeof(*record));
	uint32_t start = lane->sent, end = start + size;
	struct keel_shm_record *next = (void *)(lane->send_ring + (end & lane->mask));

	/* Old data where the reader looks next must not pass for a mark. */
	if (keel_unlikely(atomic_load_explicit(&next->mark, memory_order_relaxed) ==
			  keel_shm_mark(end)))
		atomic_store_explicit(&next->mark, 0, memory_order_relaxed);
	record->type = type;
	record->injected = type / KEEL_INJECTED;
	record->length = length;
	atomic_store_explicit(&record->mark, keel_shm_mark(start), memory_order_release);
	lane->sent = end;
	/* No fence, so the reader may stop polling unseen just now: keel_shm_tick() covers that. */
	atomic_signal_fence(memory_order_seq_cst);
	if (keel_likely(atomic_load_explicit(&lane->theirs->polled, memory_order_relaxed)))
		return false;
	atomic_fetch_or(lane->their_doorbell, lane->their_bit);
	return atomic_load(&lane->their_inbox->sleeping);
}

/*
 * Takes the cache lines of a next record of this size back from the reader while nobody waits for
 * us. The first stays, as the reader polls it.
 */
KEEL_INLINE void keel_shm_prefetch_next(const struct keel_shm_lane *lane, uint32_t size)
{
	const uint8_t *record = lane->send_ring + (lane->sent & lane->mask);

	if (size > KEEL_SHM_LONGEST_PREFETCHED)
		return;
	size = MIN(size, lane->send_limit - lane->sent);
	for (uint32_t offset = KEEL_CACHE_LINE; offset < size; offset += KEEL_CACHE_LINE)
		keel_prefetch_for_write(record + offset);
}

KEEL_INLINE bool keel_shm_has_record(const struct keel_shm_reader *reader)
{
	return atomic_load_explicit(&reader->next_record->mark, memory_order_acquire) ==
	       reader->next_mark;
}

KEEL_INLINE bool keel_shm_doorbell_is_set(const struct keel_shm *shm)
{
	return atomic_load_explicit(&shm->inbox->doorbell[0], memory_order_relaxed) |
	       atomic_load_explicit(&shm->inbox->doorbell[1], memory_order_relaxed);
}

/* The first polled ring that has a record, or NULL. */
KEEL_INLINE struct keel_shm_reader *keel_shm_find_polled(struct keel_shm *shm)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		if (keel_shm_has_record(&shm->polled[i]))
			return &shm->polled[i];
	return NULL;
}

KEEL_INLINE bool keel_shm_is_quiet(const struct keel_shm *shm)
{
	return !keel_shm_find_polled((struct keel_shm *)shm) && !keel_shm_doorbell_is_set(shm);
}

KEEL_INLINE keel_shm_bits keel_shm_bit(unsigned int number)
{
	return (keel_shm_bits)1 << number;
}

/* The number of the lowest bit. One must be set. */
KEEL_INLINE size_t keel_shm_lowest(keel_shm_bits bits)
{
	return (uint64_t)bits ? __builtin_ctzll(bits)
			      : KEEL_SHM_WORD_BITS + __builtin_ctzll(bits >> KEEL_SHM_WORD_BITS);
}

KEEL_INLINE keel_shm_bits keel_shm_take_word(_Atomic uint64_t *word)
{
	return atomic_load_explicit(word, memory_order_relaxed) ? atomic_exchange(word, 0) : 0;
}

/* Where a poll of all rings has got to. It starts as all zeroes. */
struct keel_shm_cursor {
	unsigned int polled;
	bool has_new_round;
	struct keel_shm_lane *lane; /* the last returned, unless its ring is a polled one */
};

/* Ends a poll of all rings, at any point. */
KEEL_INLINE void keel_shm_end_poll(struct keel_interface *interface,
				   const struct keel_shm_cursor *cursor)
{
	if (cursor->lane)
		keel_shm_postpone(interface);
	interface->pending &= ~KEEL_PENDING_DOORBELL;
	if (interface->shm.ready | interface->shm.ready_later)
		interface->pending |= KEEL_PENDING_DOORBELL;
}

KEEL_INLINE void keel_shm_start_round(struct keel_shm *shm)
{
	keel_shm_bits set = keel_shm_take_word(&shm->inbox->doorbell[0]) |
			    keel_shm_take_word(&shm->inbox->doorbell[1]) << KEEL_SHM_WORD_BITS;

	shm->ready = (set | shm->ready_later) & shm->bits_with_rings;
	shm->ready_later = 0;
}

/* The next lane with a doorbell bit: of what is left of the last round, and of one new round. */
KEEL_INLINE struct keel_shm_lane *keel_shm_next_ready(struct keel_shm *shm,
						      struct keel_shm_cursor *cursor)
{
	if (cursor->lane && cursor->lane->next)
		return cursor->lane->next;
	if (cursor->lane)
		shm->ready &= shm->ready - 1;
	if (!shm->ready && !cursor->has_new_round) {
		keel_shm_start_round(shm);
		cursor->has_new_round = true;
	}
	return shm->ready ? shm->by_bit[keel_shm_lowest(shm->ready)] : NULL;
}

/* Whether a ring that the doorbell announces might get a place among the polled. */
KEEL_INLINE bool keel_shm_may_poll_more(const struct keel_shm *shm)
{
	return !shm->crowded && !shm->may_sleep;
}

/* The next ring that has a record, or NULL. */
KEEL_INLINE struct keel_shm_reader *keel_shm_next_ring(struct keel_interface *interface,
						       struct keel_shm_cursor *cursor)
{
	struct keel_shm *shm = &interface->shm;

	while (cursor->polled < KEEL_SHM_POLLED)
		if (keel_shm_has_record(&shm->polled[cursor->polled++]))
			return &shm->polled[cursor->polled - 1];
	if (cursor->lane && keel_unlikely(keel_shm_has_record(&cursor->lane->unpolled)))
		keel_shm_mark_if_unread(interface, cursor->lane);
	do
		cursor->lane = keel_shm_next_ready(shm, cursor);
	while (cursor->lane && !keel_shm_has_record(&cursor->lane->unpolled));
	if (cursor->lane && keel_shm_may_poll_more(shm))
		keel_shm_try_to_poll(shm, cursor->lane);
	return cursor->lane ? cursor->lane->reader : NULL;
}

/* The first lines of a longer record can be on their way while it is matched. */
KEEL_INLINE void keel_shm_fetch_ahead(const struct keel_shm_record *record)
{
	uint32_t end = MIN(record->length, KEEL_SHM_FETCH_AHEAD);

	for (uint32_t offset = KEEL_CACHE_LINE - sizeof(*record); offset < end;
	     offset += KEEL_CACHE_LINE)
		__builtin_prefetch(record->body + offset);
}

/* Steps over a record of this size. */
KEEL_INLINE void keel_shm_consume(struct keel_shm_reader *reader, uint32_t size)
{
	reader->next_mark += size;
	reader->next_record =
		(const void *)(reader->ring + ((reader->next_mark - 1) & reader->mask));
}

/*
 * Hands the consumed records back to their writer, which acknowledges them. If it returns true, the
 * caller must call keel_shm_wake().
 */
KEEL_INLINE bool keel_shm_hand_back(const struct keel_shm_lane *lane,
				    const struct keel_shm_reader *reader)
{
	atomic_store_explicit(&lane->mine->consumed, reader->next_mark - 1, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	return atomic_load_explicit(&lane->theirs->may_sleep, memory_order_relaxed);
}

KEEL_INLINE bool keel_shm_release(const struct keel_shm_reader *reader)
{
	return keel_unlikely(keel_shm_hand_back(&reader->lane->shm, reader));
}

/* The fast poll's way through a round: one word of its bits at a time, which fits in a register. */
struct keel_shm_walk {
	const struct keel_shm *shm;
	size_t first_bit;
	uint64_t bits; /* the lowest is the lane's */
	struct keel_shm_lane *lane;
};

KEEL_INLINE bool keel_shm_walk_to_bit(struct keel_shm_walk *walk)
{
	if (keel_unlikely(!walk->bits))
		return false;
	walk->lane = walk->shm->by_bit[walk->first_bit + __builtin_ctzll(walk->bits)];
	return true;
}

/*
 * These two come to a lane, whose ring may be empty. They return false at the end of the word, when
 * no bits are left, and rather than leave a lane whose peer may have to be woken.
 */
KEEL_INLINE bool keel_shm_start_walk(struct keel_shm *shm, struct keel_shm_walk *walk, size_t word)
{
	walk->shm = shm;
	walk->first_bit = word * KEEL_SHM_WORD_BITS;
	walk->bits = shm->ready >> walk->first_bit;
	return keel_shm_walk_to_bit(walk);
}

KEEL_INLINE bool keel_shm_walk_on(struct keel_shm_walk *walk, bool has_consumed)
{
	struct keel_shm_lane *lane = walk->lane;
	uintptr_t may_sleep = has_consumed ? keel_shm_hand_back(lane, &lane->unpolled) : 0;

	if (keel_unlikely(may_sleep | (uintptr_t)lane->next)) {
		if (has_consumed && (atomic_load(&lane->theirs->may_sleep) || !lane->next))
			return false;
		walk->lane = lane->next;
		return true;
	}
	walk->bits &= walk->bits - 1;
	return keel_shm_walk_to_bit(walk);
}

/* The round goes on at the bit of the lane `last`, or with `postpone` after it. NULL ends it. */
KEEL_INLINE void keel_shm_end_walk(struct keel_interface *interface, struct keel_shm_lane *last,
				   bool postpone)
{
	struct keel_shm_cursor cursor = {0};

	interface->shm.ready &= last ? -keel_shm_bit(last->doorbell_bit) : 0;
	if (last && last->prev == last && !keel_shm_has_record(&last->unpolled))
		interface->shm.ready &= interface->shm.ready - 1;
	else if (postpone)
		cursor.lane = last;
	keel_shm_end_poll(interface, &cursor);
	if (last && keel_shm_release(&last->unpolled))
		keel_shm_wake(last->unpolled.lane);
}

#endif
