/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A progress engine: a lock, a pool of requests, an MR cache and a service thread, for one or more
 * endpoints. Threads that use different engines share nothing that either writes.
 *
 * A domain's engines form a list, which only grows, and only under the first one's lock. What they
 * all read, such as address vectors and regions, changes only under all their locks.
 */
#ifndef KEEL_PROTO_ENGINE_H
#define KEEL_PROTO_ENGINE_H

#include "proto/types.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared
#define KEEL_FOR_EACH_ENGINE(first, each) \
	for (struct keel_engine *each = (first); each; each = atomic_load(&each->next))
// NOLINTEND(bugprone-macro-parentheses)

/* Opens a domain's first engine, and with it the adapters. */
int keel_engines_open(struct keel_engine **first, struct keel_regions *regions,
		      bool shared_by_threads, bool automatic_progress);
void keel_engines_close(struct keel_engine *first);

/*
 * Needs the first one's lock. Chooses the engine for a new endpoint: an unused or a new one, and
 * the least used once there is one for each processor.
 */
struct keel_engine *keel_engines_choose(struct keel_engine *first);

/* Takes the locks of this engine and all later ones. It may be NULL. */
static inline void keel_engines_lock(struct keel_engine *from)
{
	KEEL_FOR_EACH_ENGINE(from, each)
		keel_lock_acquire(keel_engine_lock(each));
}

/* The first one goes last, or the list could grow by an engine that was never locked. */
static inline void keel_engines_unlock(struct keel_engine *from)
{
	if (!from)
		return;
	KEEL_FOR_EACH_ENGINE(atomic_load(&from->next), each)
		keel_lock_release(keel_engine_lock(each));
	keel_lock_release(keel_engine_lock(from));
}

#endif
