/* SPDX-License-Identifier: BSD-2-Clause */
/* The same-node link's data path: one ring for each direction, with one writer and one reader. */
#ifndef KEEL_LINK_SHM_RING_H
#define KEEL_LINK_SHM_RING_H

#include "link/peer.h"

#define KEEL_SHM_FETCH_AHEAD 1024

/* glibc may copy a longer record with `rep movsb`, which is much slower into prefetched lines. */
#define KEEL_SHM_LONGEST_PREPARED (2048 + KEEL_CACHE_LINE)

void keel_shm_wake(struct keel_shm_connection *connection);
void keel_shm_take_acks(struct keel_link *link, struct keel_shm_connection *connection);
void keel_shm_check_acks(struct keel_link *link);

/* Moves the next slice of the oldest long bulk. */
void keel_shm_continue_move(struct keel_link *link);

/* Moves a ring that has rung among the polled, if there is a place. */
void keel_shm_try_to_poll(struct keel_shm *shm, struct keel_shm_connection *connection);

/* Leaves the rest of the first bit's rings for the next round, in which another goes first. */
void keel_shm_put_off(struct keel_link *link);

/* Queues a ring that is not polled, if it has a record. */
void keel_shm_queue_if_unread(struct keel_link *link, struct keel_shm_connection *connection);

/* Upkeep, once in many polls. */
void keel_shm_tick(struct keel_link *link);

/* Positions are multiples of a cache line, so no mark equals the zeroes of a new ring. */
KEEL_INLINE uint32_t keel_shm_mark(uint32_t position)
{
	return position | 1;
}

KEEL_INLINE uint32_t keel_shm_record_size(uint32_t length)
{
	return roundup((uint32_t)sizeof(struct keel_shm_record) + length, KEEL_CACHE_LINE);
}

KEEL_INLINE struct keel_link_peer *keel_shm_peer(struct keel_shm_connection *connection)
{
	return container_of(connection, struct keel_link_peer, shm);
}

/* `size` is that of the record. */
KEEL_INLINE uint8_t *keel_shm_reserve(struct keel_shm_connection *connection, uint32_t size)
{
	uint32_t end = connection->sent + size;

	if (keel_unlikely((int32_t)(connection->send_limit - end) < 0)) {
		if (atomic_load_explicit(&connection->theirs->holds, memory_order_relaxed))
			keel_shm_peer(connection)->quick_path = FI_KEEL_PATH_NONE;
		/* One line stays free: keel_shm_commit() may have to clear its mark. */
		connection->send_limit =
			atomic_load_explicit(&connection->theirs->consumed, memory_order_acquire) +
			connection->mask + 1 - KEEL_CACHE_LINE;
		if ((int32_t)(connection->send_limit - end) < 0)
			return NULL;
	}
	KEEL_ASSUME(connection->send_ring);
	return connection->send_ring + (connection->sent & connection->mask) +
	       sizeof(struct keel_shm_record);
}

/* Returns true if keel_shm_wake() has to follow. */
KEEL_INLINE bool keel_shm_commit(struct keel_link *link, struct keel_shm_connection *connection,
				 uint8_t *body, uint32_t type, uint32_t length, uint32_t size,
				 bool wants_ack)
{
	struct keel_shm_record *record = (void *)(body - sizeof(*record));
	uint32_t start = connection->sent, end = start + size;
	struct keel_shm_record *next = (void *)(connection->send_ring + (end & connection->mask));

	/* Old data where the reader looks next must not pass for a mark. */
	if (keel_unlikely(atomic_load_explicit(&next->mark, memory_order_relaxed) ==
			  keel_shm_mark(end)))
		atomic_store_explicit(&next->mark, 0, memory_order_relaxed);
	record->type = type;
	record->injected = type / KEEL_INJECTED;
	record->length = length;
	atomic_store_explicit(&record->mark, keel_shm_mark(start), memory_order_release);
	connection->sent = end;
	if (wants_ack) {
		connection->awaited = end;
		if (!connection->awaiting) {
			connection->awaiting = true;
			connection->next_awaiting = link->shm.awaiting;
			link->shm.awaiting = connection;
			link->attention |= KEEL_ATTEND_SHM_ACKS;
		}
	}
	/* No fence, so the reader may stop polling unseen just now: keel_shm_tick() covers that. */
	atomic_signal_fence(memory_order_seq_cst);
	if (keel_likely(atomic_load_explicit(&connection->theirs->polled, memory_order_relaxed)))
		return false;
	atomic_fetch_or(connection->their_bell, connection->their_bit);
	return atomic_load(&connection->their_inbox->sleeping);
}

/*
 * Takes the lines of a next record of this size back from the reader while nobody waits for us.
 * The first stays, as the reader polls it.
 */
KEEL_INLINE void keel_shm_prepare_next(const struct keel_shm_connection *connection, uint32_t size)
{
	const uint8_t *record = connection->send_ring + (connection->sent & connection->mask);

	if (size > KEEL_SHM_LONGEST_PREPARED)
		return;
	size = MIN(size, connection->send_limit - connection->sent);
	for (uint32_t offset = KEEL_CACHE_LINE; offset < size; offset += KEEL_CACHE_LINE)
		keel_prefetch_for_write(record + offset);
}

KEEL_INLINE bool keel_shm_has_record(const struct keel_shm_reader *reader)
{
	return atomic_load_explicit(&reader->next_record->mark, memory_order_acquire) ==
	       reader->next_mark;
}

/* The first polled ring that has a record, or NULL. */
KEEL_INLINE struct keel_shm_reader *keel_shm_find_record(struct keel_shm *shm)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		if (keel_shm_has_record(&shm->polled[i]))
			return &shm->polled[i];
	return NULL;
}

KEEL_INLINE bool keel_shm_bell(const struct keel_shm *shm)
{
	const struct keel_shm_inbox *inbox = shm->inbox;

	return atomic_load_explicit(&inbox->bell, memory_order_relaxed) |
	       atomic_load_explicit(&inbox->high_bell, memory_order_relaxed);
}

KEEL_INLINE bool keel_shm_is_quiet(struct keel_shm *shm)
{
	return !keel_shm_find_record(shm) && !keel_shm_bell(shm);
}

KEEL_INLINE keel_shm_bits keel_shm_bit(unsigned int number)
{
	return (keel_shm_bits)1 << number;
}

/* There must be one. */
KEEL_INLINE size_t keel_shm_lowest(keel_shm_bits bits)
{
	return (uint64_t)bits ? keel_lowest_bit(bits)
			      : KEEL_SHM_WORD_BITS + keel_lowest_bit(bits >> KEEL_SHM_WORD_BITS);
}

KEEL_INLINE keel_shm_bits keel_shm_take_word(_Atomic uint64_t *word)
{
	return atomic_load_explicit(word, memory_order_relaxed) ? atomic_exchange(word, 0) : 0;
}

/* For when no bit of the last round is left. */
KEEL_INLINE void keel_shm_start_round(struct keel_shm *shm)
{
	struct keel_shm_inbox *inbox = shm->inbox;
	keel_shm_bits rung = keel_shm_take_word(&inbox->bell);

	rung |= keel_shm_take_word(&inbox->high_bell) << KEEL_SHM_WORD_BITS;
	shm->rung = (rung | shm->rung_later) & shm->bits_with_rings;
	shm->rung_later = 0;
}

/* The rings that share the round's first bit, of which some may have a record. */
KEEL_INLINE struct keel_shm_connection *keel_shm_first_rung(const struct keel_shm *shm)
{
	return shm->by_bell_bit[keel_shm_lowest(shm->rung)];
}

KEEL_INLINE void keel_shm_pause_round(struct keel_link *link)
{
	link->attention &= ~KEEL_ATTEND_RUNG;
	if (link->shm.rung | link->shm.rung_later)
		link->attention |= KEEL_ATTEND_RUNG;
}

/* Whether a ring that rings should be offered a place among the polled. */
KEEL_INLINE bool keel_shm_may_poll_more(const struct keel_shm *shm)
{
	return !shm->crowded && !shm->may_sleep;
}

/* For a ring that has a record. False if it is longer than any packet may be. */
KEEL_INLINE bool keel_shm_peek(const struct keel_shm_reader *reader, struct keel_packet *packet)
{
	const struct keel_shm_record *record = reader->next_record;

	*packet = (struct keel_packet){reader->peer, record->body, record->length, record->type};
	return packet->length <= KEEL_MAX_BODY;
}

/* The first lines of a longer record can be on their way while it is matched. */
KEEL_INLINE void keel_shm_fetch_ahead(const struct keel_packet *packet)
{
	uint32_t end = MIN(packet->length, KEEL_SHM_FETCH_AHEAD);

	for (uint32_t offset = KEEL_CACHE_LINE - sizeof(struct keel_shm_record); offset < end;
	     offset += KEEL_CACHE_LINE)
		__builtin_prefetch(packet->body + offset);
}

/* `size` is that of the record. */
KEEL_INLINE void keel_shm_consume(struct keel_shm_reader *reader, uint32_t size)
{
	reader->next_mark += size;
	reader->next_record =
		(const void *)(reader->ring + ((reader->next_mark - 1) & reader->mask));
}

/* Hands the consumed records back, which acknowledges them. True if keel_shm_wake() has to follow.
 */
KEEL_INLINE bool keel_shm_hand_back(const struct keel_shm_connection *connection,
				    const struct keel_shm_reader *reader)
{
	atomic_store_explicit(&connection->mine->consumed, reader->next_mark - 1,
			      memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	return keel_unlikely(
		atomic_load_explicit(&connection->theirs->may_sleep, memory_order_relaxed));
}

KEEL_INLINE void keel_shm_release(const struct keel_shm_reader *reader)
{
	if (keel_shm_hand_back(&reader->peer->shm, reader))
		keel_shm_wake(&reader->peer->shm);
}

#endif
