/* SPDX-License-Identifier: BSD-2-Clause */
/* The same-node link's data path: one ring for each direction, with one writer and one reader. */
#ifndef KEEL_LINK_SHM_RING_H
#define KEEL_LINK_SHM_RING_H

#include "link/peer.h"

void keel_shm_ring_bell(struct keel_shm_connection *connection);
void keel_shm_wake(struct keel_shm_connection *connection);
void keel_shm_take_acks(struct keel_link *link, struct keel_shm_connection *connection);
void keel_shm_check_acks(struct keel_link *link);

/* Moves the next slice of the oldest long bulk. */
void keel_shm_continue_move(struct keel_link *link);

/* Queues the rings whose senders rang, for keel_shm_next_rung(). */
void keel_shm_answer_bell(struct keel_link *link);
struct keel_shm_connection *keel_shm_next_rung(struct keel_link *link);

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

KEEL_INLINE uint8_t *keel_shm_reserve(struct keel_shm_connection *connection, uint32_t length)
{
	uint32_t end = connection->sent + keel_shm_record_size(length);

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
	return connection->send_ring + (connection->sent & connection->mask) +
	       sizeof(struct keel_shm_record);
}

KEEL_INLINE void keel_shm_commit(struct keel_link *link, struct keel_shm_connection *connection,
				 uint8_t *body, uint8_t type, uint32_t length, bool wants_ack)
{
	struct keel_shm_record *record = (void *)(body - sizeof(*record));
	uint32_t start = connection->sent, end = start + keel_shm_record_size(length);
	struct keel_shm_record *next = (void *)(connection->send_ring + (end & connection->mask));

	/* Old data where the reader looks next must not pass for a mark. */
	if (keel_unlikely(atomic_load_explicit(&next->mark, memory_order_relaxed) ==
			  keel_shm_mark(end)))
		atomic_store_explicit(&next->mark, 0, memory_order_relaxed);
	record->type = type;
	record->reserved = 0;
	record->length = length;
	atomic_store_explicit(&record->mark, keel_shm_mark(start), memory_order_release);
	connection->sent = end;
	link->stats.shm_packets++;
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
	if (keel_unlikely(!atomic_load_explicit(&connection->theirs->polled, memory_order_relaxed)))
		keel_shm_ring_bell(connection);
}

KEEL_INLINE bool keel_shm_has_record(const struct keel_shm_connection *connection)
{
	return atomic_load_explicit(&connection->next_record->mark, memory_order_acquire) ==
	       connection->next_mark;
}

KEEL_INLINE bool keel_shm_bell_rang(const struct keel_shm *shm)
{
	return atomic_load_explicit(&shm->inbox->bell, memory_order_relaxed);
}

KEEL_INLINE bool keel_shm_is_quiet(const struct keel_shm *shm)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		if (keel_shm_has_record(shm->polled[i]))
			return false;
	return !keel_shm_bell_rang(shm);
}

/* For a connection that has a record. False if it is longer than any packet may be. */
KEEL_INLINE bool keel_shm_peek(struct keel_shm_connection *connection, struct keel_packet *packet)
{
	const struct keel_shm_record *record = connection->next_record;

	*packet = (struct keel_packet){keel_shm_peer(connection), record->body, record->length,
				       record->type};
	return packet->length <= KEEL_MAX_BODY;
}

KEEL_INLINE void keel_shm_consume(struct keel_shm_connection *connection,
				  const struct keel_packet *packet)
{
	connection->next_mark += keel_shm_record_size(packet->length);
	connection->next_record = (const void *)(connection->receive_ring +
						 ((connection->next_mark - 1) & connection->mask));
}

/* Hands the consumed records back to the sender, which also acknowledges them. */
KEEL_INLINE void keel_shm_release(struct keel_shm_connection *connection)
{
	atomic_store_explicit(&connection->mine->consumed, connection->next_mark - 1,
			      memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	if (keel_unlikely(
		    atomic_load_explicit(&connection->theirs->may_sleep, memory_order_relaxed)))
		keel_shm_wake(connection);
}

#endif
