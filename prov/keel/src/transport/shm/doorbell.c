/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps the cost of a poll independent of the number of same-node peers. A few rings are polled,
 * each until it has been idle for a tick while others waited; whoever writes into another ring also
 * sets a bit of the doorbell in the reader's inbox.
 */
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "transport/shm/fast.h"
#include "transport/shm/shm.h"

const struct keel_shm_record keel_shm_no_record;
static const struct keel_shm_reader no_reader = {.next_record = &keel_shm_no_record,
						 .next_mark = 1};
static struct keel_shm_inbox no_inbox;

void keel_shm_doorbell_init(struct keel_shm *shm)
{
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		shm->polled[i] = no_reader;
	shm->inbox = &no_inbox;
}

void keel_shm_wake(struct keel_lane *lane)
{
	atomic_bool *sleeping = &lane->shm.their_inbox->sleeping;

	/* What we published before the look at the flag; the sleeper does the reverse. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(sleeping, memory_order_relaxed) && !keel_lane_is_loopback(lane) &&
	    atomic_exchange(sleeping, false))
		keel_shm_notify(lane, KEEL_SHM_KNOCK);
}

void keel_shm_try_to_poll(struct keel_shm *shm, struct keel_shm_lane *lane)
{
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++) {
		if (!shm->polled[i].lane) {
			lane->reader = &shm->polled[i];
			*lane->reader = lane->unpolled;
			lane->unpolled = no_reader;
			lane->mark_at_tick = 0;
			atomic_store(&lane->mine->polled, true);
			return;
		}
	}
	shm->crowded = true;
}

static void stop_polling(struct keel_interface *interface, struct keel_shm_reader *place)
{
	struct keel_shm_lane *lane;

	if (!place->lane)
		return;
	lane = &place->lane->shm;
	lane->reader = &lane->unpolled;
	lane->unpolled = *place;
	*place = no_reader;
	interface->shm.suspect_bits |= keel_shm_bit(lane->doorbell_bit);
	atomic_store(&lane->mine->polled, false);
	keel_shm_mark_if_unread(interface, lane);
}

void keel_shm_mark_if_unread(struct keel_interface *interface, struct keel_shm_lane *lane)
{
	if (!keel_shm_has_record(&lane->unpolled))
		return;
	interface->shm.ready_later |= keel_shm_bit(lane->doorbell_bit);
	interface->pending |= KEEL_PENDING_DOORBELL;
}

static void check_rings(struct keel_interface *interface, keel_shm_bits bits)
{
	struct keel_shm_lane *lane;

	for (; bits; bits &= bits - 1)
		DL_FOREACH(interface->shm.by_bit[keel_shm_lowest(bits)], lane)
			keel_shm_mark_if_unread(interface, lane);
}

void keel_shm_postpone(struct keel_interface *interface)
{
	struct keel_shm *shm = &interface->shm;
	size_t bit = keel_shm_lowest(shm->ready);
	struct keel_shm_lane *first = shm->by_bit[bit];

	shm->ready &= shm->ready - 1;
	DL_DELETE(shm->by_bit[bit], first);
	DL_APPEND(shm->by_bit[bit], first);
	check_rings(interface, keel_shm_bit(bit));
}

void keel_shm_tick(struct keel_interface *interface)
{
	struct keel_shm *shm = &interface->shm;
	keel_shm_bits suspects =
		shm->suspect_bits | keel_shm_bit(shm->ticks++ % KEEL_SHM_DOORBELL_BITS);

	/* A record written just as polling stopped set no bit, so each ring is checked in turn. */
	shm->suspect_bits = 0;
	check_rings(interface, suspects);
	if (!shm->crowded)
		return;
	shm->crowded = false;
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++) {
		struct keel_shm_reader *reader = &shm->polled[i];

		if (!reader->lane || reader->lane->shm.mark_at_tick == reader->next_mark)
			stop_polling(interface, reader);
		else
			reader->lane->shm.mark_at_tick = reader->next_mark;
	}
}

/* An endpoint that has slept once polls no ring again, so its peers always fence. */
static void become_a_sleeper(struct keel_interface *interface)
{
	struct keel_shm *shm = &interface->shm;
	struct keel_shm_lane *lane;

	shm->may_sleep = true;
	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		stop_polling(interface, &shm->polled[i]);
	for (size_t bit = 0; bit < KEEL_SHM_DOORBELL_BITS; bit++)
		DL_FOREACH(shm->by_bit[bit], lane)
			atomic_store(&lane->mine->may_sleep, true);
	/* Stands in for the fence of peers that had not seen this. Tickless kernels refuse it. */
	if (shm->lane_count && syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0))
		keel_sleep(KEEL_MILLISECOND);
	check_rings(interface, shm->bits_with_rings);
}

void keel_shm_arm(struct keel_interface *interface)
{
	if (!interface->shm.enabled)
		return;
	if (!interface->shm.may_sleep)
		become_a_sleeper(interface);
	atomic_store(&interface->shm.inbox->sleeping, true);
	/* The flag before the next look at the doorbell and at what peers have consumed. */
	atomic_thread_fence(memory_order_seq_cst);
}

void keel_shm_give_bit(struct keel_shm *shm, struct keel_shm_lane *lane)
{
	lane->doorbell_bit = ~shm->bits_given ? keel_shm_lowest(~shm->bits_given)
					      : shm->next_shared_bit++ % KEEL_SHM_DOORBELL_BITS;
	shm->bits_given |= keel_shm_bit(lane->doorbell_bit);
}

void keel_shm_take_bit_back(struct keel_shm *shm, const struct keel_shm_lane *lane)
{
	shm->bits_given &= ~keel_shm_bit(lane->doorbell_bit) | shm->bits_with_rings;
}

void keel_shm_doorbell_add(struct keel_interface *interface, struct keel_shm_lane *lane)
{
	struct keel_shm *shm = &interface->shm;

	shm->bits_with_rings |= keel_shm_bit(lane->doorbell_bit);
	shm->bits_given |= shm->bits_with_rings;
	DL_APPEND(shm->by_bit[lane->doorbell_bit], lane);
	/* The peer may have written, and set its bit, before we knew of the ring. */
	keel_shm_mark_if_unread(interface, lane);
}

void keel_shm_doorbell_remove(struct keel_interface *interface, struct keel_shm_lane *lane)
{
	struct keel_shm *shm = &interface->shm;

	if (lane->reader != &lane->unpolled)
		*lane->reader = no_reader;
	DL_DELETE(shm->by_bit[lane->doorbell_bit], lane);
	if (!shm->by_bit[lane->doorbell_bit])
		shm->bits_with_rings &= ~keel_shm_bit(lane->doorbell_bit);
	shm->ready &= shm->bits_with_rings;
}
