/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The transfers that cannot go straight to their endpoint's worker: those of an alias, of a
 * connected endpoint, of an endpoint with a named address vector, and those that wait for a
 * trigger. The fast paths turn them down by themselves, as an endpoint without a worker has no
 * peers.
 */
#ifndef KEEL_API_CALL_H
#define KEEL_API_CALL_H

#include "api/objects.h"
#include "proto/atomic.h"

struct keel_call {
	uint64_t kind; /* FI_MSG for any message, FI_RMA or FI_ATOMIC */
	union {
		struct keel_request message;
		struct keel_rma_request rma; /* an atomic starts with one too */
		struct keel_atomic_request atomic;
	};
};

KEEL_INLINE bool keel_call_is_indirect(const struct keel_endpoint *endpoint, uint64_t flags)
{
	return keel_unlikely(endpoint->is_indirect || (flags & FI_TRIGGER));
}

/* The endpoint that carries out a call on this one, with its address vector brought up to date. */
struct keel_endpoint *keel_call_endpoint(struct keel_endpoint *endpoint);

/* These three take the lock. The last is for a thread of keel's own. */
ssize_t keel_call_submit(struct keel_endpoint *endpoint, struct keel_call *call);
ssize_t keel_call_start(struct keel_endpoint *endpoint, struct keel_call *call);
ssize_t keel_call_start_aside(struct keel_endpoint *endpoint, struct keel_call *call);

/* Gives an error completion for a call that was accepted and has not started. */
void keel_call_fail(struct keel_endpoint *endpoint, struct keel_call *call, int error);

static inline uint64_t *keel_call_flags(struct keel_call *call)
{
	return call->kind == FI_MSG ? &call->message.flags : &call->rma.flags;
}

static inline void *keel_call_context(const struct keel_call *call)
{
	return call->kind == FI_MSG ? call->message.context : call->rma.context;
}

/* trigger.c. None of these may be called with an engine's lock. */
ssize_t keel_trigger_hold(struct keel_ep *ep, struct keel_call *call);
bool keel_trigger_cancel(struct keel_ep *ep, void *context);
void keel_triggers_drop(struct keel_ep *ep);

#endif
