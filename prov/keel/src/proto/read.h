/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads a CQ: by the fast poll if one endpoint feeds it, and otherwise by the general one. */
#ifndef KEEL_PROTO_READ_H
#define KEEL_PROTO_READ_H

#include "proto/progress.h"

/* Stands in for the one endpoint of a CQ that has none or several. It always has work pending. */
extern struct keel_endpoint keel_no_single_endpoint;

/* For a thread that keel_lock_try_enter() has turned down, and for a tick. */
ssize_t keel_read_slowly(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources);

/*
 * These must be called after a successful keel_lock_try_enter(), and leave the lock. If the fast
 * poll has written `done` entries already, `sources` is NULL.
 */
ssize_t keel_read_general(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources,
			  size_t done);
ssize_t keel_read_announced(struct keel_cq *cq, struct fi_cq_tagged_entry *entries, size_t count,
			    size_t done);
#define KEEL_DECLARE_READ(source)                                  \
	ssize_t keel_read_##source(struct keel_endpoint *endpoint, \
				   struct fi_cq_tagged_entry *entries, size_t count, void *queue);
KEEL_FAST_SOURCES(KEEL_DECLARE_READ)

/* `sources` may be NULL. An empty poll makes no call. */
KEEL_INLINE ssize_t keel_read(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
#define KEEL_TRY_READ(each)   \
	if (source == (each)) \
		return keel_read_##each(endpoint, entries, count, queue);
	struct keel_engine *engine = cq->share.engine;
	struct keel_endpoint *endpoint;
	enum keel_source source;
	void *queue;

	if (!keel_lock_try_enter(keel_engine_lock(engine)))
		return keel_read_slowly(cq, entries, count, sources);
	if (keel_progress_tick_due(engine)) {
		keel_lock_leave_fast(keel_engine_lock(engine));
		return keel_read_slowly(cq, entries, count, sources);
	}
	endpoint = cq->single;
	if (keel_unlikely(endpoint->worker.interface.pending | (uintptr_t)cq->first))
		return keel_read_general(cq, entries, count, sources, 0);
	if (!keel_poll_find_fast(&endpoint->worker.interface, &source, &queue)) {
		keel_lock_leave_fast(keel_engine_lock(engine));
		return -FI_EAGAIN;
	}
	if (keel_likely(cq->takes_entries) && keel_likely(count) && !sources) {
		KEEL_FAST_SOURCES(KEEL_TRY_READ)
		return keel_read_announced(cq, entries, count, 0);
	}
	return keel_read_general(cq, entries, count, sources, 0);
#undef KEEL_TRY_READ
}

#endif
