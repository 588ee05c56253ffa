/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the fast poll walks through the queues that a doorbell has announced. It shares its rounds
 * with the general poll, so either goes on where the other has stopped. A walk releases each queue
 * that it has consumed from.
 */
#ifndef KEEL_CORE_WALK_H
#define KEEL_CORE_WALK_H

#include "core/poll.h"

/* The kind of queue that a doorbell announces. */
#define KEEL_SOURCE_RING KEEL_SOURCE_SHM

/* Where a walk through one of the two halves of a round has got to. */
struct keel_walk {
	struct keel_shm_walk shm;
};

_Static_assert(KEEL_SHM_DOORBELL_BITS == 2 * KEEL_SHM_WORD_BITS, "a half is one word");

/* False if the general poll has other work, or could make an announced queue a polled one. */
KEEL_INLINE bool keel_walk_prepare(struct keel_interface *interface)
{
	if ((interface->pending & ~KEEL_PENDING_DOORBELL) ||
	    keel_shm_may_poll_more(&interface->shm))
		return false;
	if (!interface->shm.ready)
		keel_shm_start_round(&interface->shm);
	return true;
}

/* These two come to a queue, which may be empty, or return false if the walk cannot go on. */
KEEL_INLINE bool keel_walk_start(struct keel_walk *walk, struct keel_interface *interface,
				 size_t half)
{
	return keel_shm_start_walk(&interface->shm, &walk->shm, half);
}

KEEL_INLINE bool keel_walk_on(struct keel_walk *walk, bool has_consumed)
{
	return keel_shm_walk_on(&walk->shm, has_consumed);
}

KEEL_INLINE bool keel_walk_is_through(const struct keel_walk *walk)
{
	return !walk->shm.bits;
}

KEEL_INLINE void *keel_walk_queue(const struct keel_walk *walk)
{
	return &walk->shm.lane->unpolled;
}

/* After both halves. */
KEEL_INLINE void keel_walk_finish(struct keel_interface *interface)
{
	keel_shm_end_walk(interface, NULL, false);
}

/* The round will go on at the walk's queue, or with `postpone` after it. */
KEEL_INLINE void keel_walk_stop(const struct keel_walk *walk, struct keel_interface *interface,
				bool postpone)
{
	keel_shm_end_walk(interface, walk->shm.lane, postpone);
}

/* Goes on from an emptied queue to another polled one of its kind that has a completion. */
KEEL_INLINE bool keel_walk_to_polled(enum keel_source source, struct keel_interface *interface,
				     void **queue)
{
	void *other = source == KEEL_SOURCE_SHM ? keel_shm_find_polled(&interface->shm) : NULL;

	if (!other || keel_poll_release(source, *queue))
		return false;
	*queue = other;
	return true;
}

#endif
