/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The log of ranges whose pages may have been replaced. It has two lanes with one writer each, so
 * that the reader of events never waits for a thread that a debugger has stopped.
 */
#ifndef KEEL_MEM_CHANGES_H
#define KEEL_MEM_CHANGES_H

#include <stdatomic.h>

#include "mem/mappings.h"

#define KEEL_CHANGES_SIZE 4096

enum keel_change_lane {
	KEEL_CHANGE_EVENT,    /* from userfaultfd */
	KEEL_CHANGE_ADOPTION, /* a mapping that was not watched until now */
	KEEL_CHANGE_LANES,
};

/* In the state: an event may have been read, and not be logged yet. */
#define KEEL_CHANGES_READING UINT64_C(1)

struct keel_changes {
	/* KEEL_CHANGES_READING, then 39 bits that count events, then 24 that count adoptions. */
	_Atomic uint64_t state;
	atomic_bool saw_changing; /* the probe said so while the first event was unread */
	struct {
		atomic_uintptr_t start, end;
	} lanes[KEEL_CHANGE_LANES][KEEL_CHANGES_SIZE];
};

/* What one entry adds to the state. */
KEEL_INLINE uint64_t keel_change_step(enum keel_change_lane lane)
{
	return lane == KEEL_CHANGE_EVENT ? 2 : UINT64_C(1) << 40;
}

KEEL_INLINE size_t keel_change_slot(uint64_t state, enum keel_change_lane lane)
{
	return state / keel_change_step(lane) % KEEL_CHANGES_SIZE;
}

KEEL_INLINE void keel_changes_add(struct keel_changes *changes, enum keel_change_lane lane,
				  uintptr_t start, uintptr_t end)
{
	size_t slot = keel_change_slot(atomic_load(&changes->state), lane);

	atomic_store(&changes->lanes[lane][slot].start, start);
	atomic_store(&changes->lanes[lane][slot].end, end);
	atomic_fetch_add(&changes->state, keel_change_step(lane));
}

/* A domain's place in the log is the state that the log has when there is nothing to take. */
static inline uint64_t keel_changes_end(const struct keel_changes *changes)
{
	return atomic_load(&changes->state) & ~KEEL_CHANGES_READING;
}

KEEL_INLINE bool keel_changes_are_quiet(const struct keel_changes *changes, uint64_t place)
{
	return atomic_load(&changes->state) == place;
}

/* Takes the next entry, if any. A place that the log has overrun gets the whole address space. */
bool keel_changes_next(const struct keel_changes *changes, uint64_t *place,
		       struct keel_range *range);

#endif
