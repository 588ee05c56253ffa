/* SPDX-License-Identifier: BSD-2-Clause */
/* Pulls packets and events up from the links. */
#ifndef KEEL_PROTO_PROGRESS_H
#define KEEL_PROTO_PROGRESS_H

#include "proto/receive.h"

/* Takes what has arrived on one endpoint, up to a bound. True if there was anything. */
bool keel_progress(struct keel_endpoint *endpoint);

/*
 * The same for an endpoint with only a primary rail, whose receive CQ is empty. It writes the
 * completions of expected single-packet messages straight to `entries`, and returns how many.
 */
size_t keel_progress_into(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *entries,
			  size_t count);

/*
 * Progresses the endpoints that feed a CQ or counter, or all for NULL, and now and then all
 * anyway. If it returns true, call keel_progress_yield() once the lock is released.
 */
bool keel_progress_domain(struct keel_domain *domain, const void *consumer);

/* Lets another rank run, which matters when ranks outnumber the cores. */
void keel_progress_yield(void);

/* Takes the links' finished bulks and peer events. */
bool keel_progress_events(struct keel_endpoint *endpoint);

KEEL_INLINE bool keel_progress_tick_due(struct keel_domain *domain)
{
	return keel_unlikely(--domain->polls_until_tick < 0);
}

#endif
