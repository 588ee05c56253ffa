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
static struct keel_shm_connection nobody = {.next_record = &keel_shm_no_record, .next_mark = 1};
static struct keel_shm_inbox no_inbox;

void keel_shm_bell_init(struct keel_shm *shm)
{
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		shm->polled[i] = &nobody;
	shm->inbox = &no_inbox;
	shm->rung_end = &shm->rung;
}

void keel_shm_wake(struct keel_shm_connection *connection)
{
	atomic_bool *sleeping = &connection->their_inbox->sleeping;

	/* What we published before the look at the flag; the sleeper does the reverse. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(sleeping, memory_order_relaxed) &&
	    connection->mine != connection->theirs && atomic_exchange(sleeping, false))
		send(connection->socket.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void keel_shm_ring_bell(struct keel_shm_connection *connection)
{
	atomic_fetch_or(&connection->their_inbox->bell, connection->their_bell);
	if (atomic_load(&connection->their_inbox->sleeping))
		keel_shm_wake(connection);
}

static bool is_polled(const struct keel_shm_connection *connection)
{
	return atomic_load_explicit(&connection->mine->polled, memory_order_relaxed);
}

static void try_to_poll(struct keel_shm *shm, struct keel_shm_connection *connection)
{
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++) {
		if (shm->polled[i] == &nobody) {
			shm->polled[i] = connection;
			connection->mark_at_tick = 0;
			atomic_store(&connection->mine->polled, true);
			return;
		}
	}
	shm->crowded = true;
}

static void stop_polling(struct keel_link *link, size_t place)
{
	struct keel_shm_connection *connection = link->shm.polled[place];

	if (connection == &nobody)
		return;
	link->shm.polled[place] = &nobody;
	link->shm.suspect_bits |= UINT64_C(1) << connection->bell_bit;
	atomic_store(&connection->mine->polled, false);
	keel_shm_queue_if_unread(link, connection);
}

void keel_shm_queue_if_unread(struct keel_link *link, struct keel_shm_connection *connection)
{
	if (!keel_shm_has_record(connection) || connection->rung || is_polled(connection))
		return;
	connection->rung = true;
	connection->next_rung = NULL;
	*link->shm.rung_end = connection;
	link->shm.rung_end = &connection->next_rung;
	link->attention |= KEEL_ATTEND_RUNG;
}

static void check_rings(struct keel_link *link, uint64_t bits)
{
	struct keel_shm_connection *connection;

	for (; bits; bits &= bits - 1)
		DL_FOREACH(link->shm.by_bell_bit[__builtin_ctzll(bits)], connection)
			keel_shm_queue_if_unread(link, connection);
}

void keel_shm_answer_bell(struct keel_link *link)
{
	check_rings(link, atomic_exchange(&link->shm.inbox->bell, 0));
}

static struct keel_shm_connection *take_rung(struct keel_link *link)
{
	struct keel_shm_connection *connection = link->shm.rung;

	link->shm.rung = connection->next_rung;
	connection->rung = false;
	if (!link->shm.rung) {
		link->shm.rung_end = &link->shm.rung;
		link->attention &= ~KEEL_ATTEND_RUNG;
	}
	return connection;
}

struct keel_shm_connection *keel_shm_next_rung(struct keel_link *link)
{
	struct keel_shm_connection *connection = link->shm.rung ? take_rung(link) : NULL;

	if (connection && !link->shm.may_sleep && !link->shm.crowded)
		try_to_poll(&link->shm, connection);
	return connection;
}

void keel_shm_tick(struct keel_link *link)
{
	struct keel_shm *shm = &link->shm;
	uint64_t suspects = shm->suspect_bits | UINT64_C(1) << shm->ticks++ % KEEL_SHM_BELL_BITS;

	/* A record written as polling stopped rang no bell. Every ring gets a look in time. */
	shm->suspect_bits = 0;
	check_rings(link, suspects);
	if (!shm->crowded)
		return;
	shm->crowded = false;
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++) {
		struct keel_shm_connection *connection = shm->polled[i];

		if (connection->mark_at_tick == connection->next_mark)
			stop_polling(link, i);
		else if (connection != &nobody)
			connection->mark_at_tick = connection->next_mark;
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
		stop_polling(link, i);
	for (size_t bit = 0; bit < KEEL_SHM_BELL_BITS; bit++)
		DL_FOREACH(link->shm.by_bell_bit[bit], connection)
			atomic_store(&connection->mine->may_sleep, true);
	/* Stands in for the fence of peers that had not seen this. Tickless kernels refuse it. */
	if (link->shm.connection_count && syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0))
		keel_sleep(KEEL_MILLISECOND);
	check_rings(link, UINT64_MAX);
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

void keel_shm_bell_add(struct keel_link *link, struct keel_shm_connection *connection)
{
	DL_APPEND(link->shm.by_bell_bit[connection->bell_bit], connection);
	/* The peer may have written, and rung, before we knew of the ring. */
	keel_shm_queue_if_unread(link, connection);
}

void keel_shm_bell_remove(struct keel_link *link, struct keel_shm_connection *connection)
{
	struct keel_shm *shm = &link->shm;

	connection->next_record = &keel_shm_no_record;
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		if (shm->polled[i] == connection)
			stop_polling(link, i);
	while (connection->rung && shm->rung)
		keel_shm_queue_if_unread(link, take_rung(link));
	keel_shm_check_acks(link);
	DL_DELETE(shm->by_bell_bit[connection->bell_bit], connection);
}
