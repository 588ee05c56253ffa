/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps the cost of a poll independent of the number of same-node peers. The few busiest rings
 * are polled; whoever writes into another one also sets a bit in the reader's inbox.
 */
#include <linux/membarrier.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "link/shm/ring.h"
#include "link/shm/shm.h"

const struct keel_shm_record keel_shm_no_record;
static const struct keel_shm_reader nobody = {.next_record = &keel_shm_no_record, .next_mark = 1};
static struct keel_shm_inbox no_inbox;

void keel_shm_bell_init(struct keel_shm *shm)
{
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		shm->polled[i] = nobody;
	shm->inbox = &no_inbox;
}

void keel_shm_wake(struct keel_shm_connection *connection)
{
	atomic_bool *sleeping = &connection->their_inbox->sleeping;

	/* What we published before the look at the flag; the sleeper does the reverse. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(sleeping, memory_order_relaxed) &&
	    connection->mine != connection->theirs && atomic_exchange(sleeping, false))
		keel_shm_notify(keel_shm_peer(connection), KEEL_SHM_KNOCK);
}

void keel_shm_try_to_poll(struct keel_shm *shm, struct keel_shm_connection *connection)
{
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++) {
		if (!shm->polled[i].peer) {
			connection->reader = &shm->polled[i];
			*connection->reader = connection->unpolled;
			connection->unpolled = nobody;
			connection->mark_at_tick = 0;
			atomic_store(&connection->mine->polled, true);
			return;
		}
	}
	shm->crowded = true;
}

static void stop_polling(struct keel_link *link, struct keel_shm_reader *place)
{
	struct keel_shm_connection *connection;

	if (!place->peer)
		return;
	connection = &place->peer->shm;
	connection->reader = &connection->unpolled;
	connection->unpolled = *place;
	*place = nobody;
	link->shm.suspect_bits |= keel_shm_bit(connection->bell_bit);
	atomic_store(&connection->mine->polled, false);
	keel_shm_queue_if_unread(link, connection);
}

void keel_shm_queue_if_unread(struct keel_link *link, struct keel_shm_connection *connection)
{
	if (!keel_shm_has_record(&connection->unpolled))
		return;
	link->shm.rung_later |= keel_shm_bit(connection->bell_bit);
	link->attention |= KEEL_ATTEND_RUNG;
}

static void check_rings(struct keel_link *link, keel_shm_bits bits)
{
	struct keel_shm_connection *connection;

	for (; bits; bits &= bits - 1)
		DL_FOREACH(link->shm.by_bell_bit[keel_shm_lowest(bits)], connection)
			keel_shm_queue_if_unread(link, connection);
}

void keel_shm_put_off(struct keel_link *link)
{
	struct keel_shm *shm = &link->shm;
	struct keel_shm_connection *first = keel_shm_first_rung(shm);

	shm->rung &= shm->rung - 1;
	DL_DELETE(shm->by_bell_bit[first->bell_bit], first);
	DL_APPEND(shm->by_bell_bit[first->bell_bit], first);
	check_rings(link, keel_shm_bit(first->bell_bit));
}

void keel_shm_tick(struct keel_link *link)
{
	struct keel_shm *shm = &link->shm;
	keel_shm_bits suspects =
		shm->suspect_bits | keel_shm_bit(shm->ticks++ % KEEL_SHM_BELL_BITS);

	/* A record written as polling stopped rang no bell. Every ring gets a look in time. */
	shm->suspect_bits = 0;
	check_rings(link, suspects);
	if (!shm->crowded)
		return;
	shm->crowded = false;
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++) {
		struct keel_shm_reader *reader = &shm->polled[i];

		if (!reader->peer || reader->peer->shm.mark_at_tick == reader->next_mark)
			stop_polling(link, reader);
		else
			reader->peer->shm.mark_at_tick = reader->next_mark;
	}
}

void keel_shm_take_acks(struct keel_link *link, struct keel_shm_connection *connection)
{
	uint32_t consumed =
		atomic_load_explicit(&connection->theirs->consumed, memory_order_acquire);

	if (consumed != connection->acknowledged)
		keel_link_raise(link, keel_shm_peer(connection), KEEL_EVENT_ACKNOWLEDGED);
	connection->acknowledged = consumed;
}

void keel_shm_check_acks(struct keel_link *link)
{
	struct keel_shm_connection **place = &link->shm.awaiting;

	while (*place) {
		struct keel_shm_connection *connection = *place;

		keel_shm_take_acks(link, connection);
		connection->awaiting =
			(int32_t)(connection->acknowledged - connection->awaited) < 0 &&
			connection->state == KEEL_SHM_CONNECTED;
		if (connection->awaiting)
			place = &connection->next_awaiting;
		else
			*place = connection->next_awaiting;
	}
	if (!link->shm.awaiting)
		link->attention &= ~KEEL_ATTEND_SHM_ACKS;
}

/* An endpoint that has slept once polls no ring again, so its peers always fence. */
static void become_a_sleeper(struct keel_link *link)
{
	struct keel_shm_connection *connection;

	link->shm.may_sleep = true;
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		stop_polling(link, &link->shm.polled[i]);
	for (size_t bit = 0; bit < KEEL_SHM_BELL_BITS; bit++)
		DL_FOREACH(link->shm.by_bell_bit[bit], connection)
			atomic_store(&connection->mine->may_sleep, true);
	/* Stands in for the fence of peers that had not seen this. Tickless kernels refuse it. */
	if (link->shm.connection_count && syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0))
		keel_sleep(KEEL_MILLISECOND);
	check_rings(link, link->shm.bits_with_rings);
}

void keel_shm_arm(struct keel_link *link)
{
	if (!link->shm.enabled)
		return;
	if (!link->shm.may_sleep)
		become_a_sleeper(link);
	atomic_store(&link->shm.inbox->sleeping, true);
	/* The flag before the next look at the bell and at what peers have consumed. */
	atomic_thread_fence(memory_order_seq_cst);
}

void keel_shm_give_bit(struct keel_shm *shm, struct keel_shm_connection *connection)
{
	connection->bell_bit = ~shm->bits_given ? keel_shm_lowest(~shm->bits_given)
						: shm->next_shared_bit++ % KEEL_SHM_BELL_BITS;
	shm->bits_given |= keel_shm_bit(connection->bell_bit);
}

void keel_shm_take_bit_back(struct keel_shm *shm, const struct keel_shm_connection *connection)
{
	shm->bits_given &= ~keel_shm_bit(connection->bell_bit) | shm->bits_with_rings;
}

void keel_shm_bell_add(struct keel_link *link, struct keel_shm_connection *connection)
{
	link->shm.bits_with_rings |= keel_shm_bit(connection->bell_bit);
	link->shm.bits_given |= link->shm.bits_with_rings;
	DL_APPEND(link->shm.by_bell_bit[connection->bell_bit], connection);
	/* The peer may have written, and rung, before we knew of the ring. */
	keel_shm_queue_if_unread(link, connection);
}

void keel_shm_bell_remove(struct keel_link *link, struct keel_shm_connection *connection)
{
	if (connection->reader != &connection->unpolled)
		*connection->reader = nobody;
	keel_shm_check_acks(link);
	DL_DELETE(link->shm.by_bell_bit[connection->bell_bit], connection);
	if (!link->shm.by_bell_bit[connection->bell_bit])
		link->shm.bits_with_rings &= ~keel_shm_bit(connection->bell_bit);
	link->shm.rung &= link->shm.bits_with_rings;
}
