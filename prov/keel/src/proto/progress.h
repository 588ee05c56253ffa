/* SPDX-License-Identifier: BSD-2-Clause */
/* The general poll: takes packets and events from an endpoint's worker. */
#ifndef KEEL_PROTO_PROGRESS_H
#define KEEL_PROTO_PROGRESS_H

#include "proto/fast.h"

/* The unfilled part of a CQ read's array. Expected one-packet messages complete straight in it. */
struct keel_sink {
	struct fi_cq_tagged_entry *next, *end;
	fi_addr_t *sources; /* beside `next`; may be NULL */
};

/* Takes what has arrived, up to a bound. True if there was anything. */
bool keel_progress(struct keel_endpoint *endpoint);

/* The same for a read of the endpoint's receive CQ. */
bool keel_progress_into(struct keel_endpoint *endpoint, struct keel_sink *sink);

/*
 * Makes progress on the endpoints that feed the CQ or counter `consumer`; on all if that is NULL or
 * a tick is due. If it returns true, call keel_yield() once the lock is released.
 */
bool keel_progress_engine(struct keel_engine *engine, const void *consumer);

/* Takes the worker's finished transfers and peer events. */
bool keel_progress_events(struct keel_endpoint *endpoint);

/* Counts a poll. Once in many there is a tick, for upkeep and to decide on yielding. */
KEEL_INLINE bool keel_progress_tick_due(struct keel_engine *engine)
{
	return keel_unlikely(--engine->polls_until_tick < 0);
}

KEEL_INLINE bool keel_progress_is_due(const struct keel_endpoint *endpoint)
{
	return endpoint->worker.interface.pending ||
	       !keel_poll_is_quiet(&endpoint->worker.interface);
}

#endif
