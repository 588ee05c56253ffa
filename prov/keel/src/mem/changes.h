/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The log of ranges whose pages may have been replaced. It has two rings with one writer each, so
 * that the reader of events never waits for a thread that a debugger has stopped.
 */
#ifndef KEEL_MEM_CHANGES_H
#define KEEL_MEM_CHANGES_H

#include <stdatomic.h>

#include "mem/mappings.h"

#define KEEL_CHANGES_SIZE 4096

enum keel_change_kind {
	KEEL_CHANGE_EVENT,    /* from userfaultfd */
	KEEL_CHANGE_ADOPTION, /* a mapping that was not watched until now */
	KEEL_CHANGE_KINDS,
};

/* In the state: an event may have been read, and not be logged yet. */
#define KEEL_CHANGES_READING UINT64_C(1)

/* In nanoseconds: see `gives_notice`. */
#define KEEL_CHANGES_NOTICE 50000

struct keel_changes {
	/* KEEL_CHANGES_READING, then 39 bits that count events, then 24 that count adoptions. */
	_Atomic uint64_t state;
	atomic_bool saw_changing; /* for the self-test: the probe saw the first, unread event */
	/* Peers read the state, so it changes KEEL_CHANGES_NOTICE before an event is read. */
	atomic_bool gives_notice;
	struct {
		atomic_uintptr_t start, end;
	} rings[KEEL_CHANGE_KINDS][KEEL_CHANGES_SIZE];
};

/* What one entry adds to the state. */
KEEL_INLINE uint64_t keel_change_step(enum keel_change_kind kind)
{
	return kind == KEEL_CHANGE_EVENT ? 2 : UINT64_C(1) << 40;
}

KEEL_INLINE size_t keel_change_slot(uint64_t state, enum keel_change_kind kind)
{
	return state / keel_change_step(kind) % KEEL_CHANGES_SIZE;
}

KEEL_INLINE void keel_changes_add(struct keel_changes *changes, enum keel_change_kind kind,
				  uintptr_t start, uintptr_t end)
{
	size_t slot = keel_change_slot(atomic_load(&changes->state), kind);

	atomic_store(&changes->rings[kind][slot].start, start);
	atomic_store(&changes->rings[kind][slot].end, end);
	atomic_fetch_add(&changes->state, keel_change_step(kind));
}

/* A cache's position is a past state of the log. This is that of one that has taken everything. */
static inline uint64_t keel_changes_end(const struct keel_changes *changes)
{
	return atomic_load(&changes->state) & ~KEEL_CHANGES_READING;
}

KEEL_INLINE bool keel_changes_are_quiet(const struct keel_changes *changes, uint64_t position)
{
	return atomic_load(&changes->state) == position;
}

/* Takes the next entry, if any. After an overrun, that is the whole address space. */
bool keel_changes_next(const struct keel_changes *changes, uint64_t *position,
		       struct keel_range *range);

#endif
