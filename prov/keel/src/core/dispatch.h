/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns what the transports and the protocols report into events of the CM. */
#ifndef KEEL_CORE_DISPATCH_H
#define KEEL_CORE_DISPATCH_H

#include "core/types.h"

/* The callback of the interface's `dispatch` timer. */
void keel_dispatch(struct keel_timer *timer);

/* A datagram of any length and content has arrived on one of the worker's ports. */
void keel_dispatch_message(struct keel_worker *worker, unsigned int port,
			   const struct keel_cm_message *message, size_t length);

/* Connects a peer that has no lane, because an operation waits for it. */
void keel_peer_need(struct keel_peer *peer);

/* The same, only to learn whether it lives. Its silence alone then does not give it up. */
void keel_peer_check_on(struct keel_peer *peer);

/* The lane has failed. `fault` is NULL unless its ports are to blame. */
void keel_peer_fault(struct keel_peer *peer, const char *fault);

/* Gives up a peer that has broken the protocol. */
KEEL_COLD void keel_peer_reject(struct keel_peer *peer, const char *what_it_sent);

/*
 * Has a connected peer's service thread make progress for KEEL_BACKGROUND_TIME, whatever its
 * application does. The request may be lost, so repeat it.
 */
#define KEEL_BACKGROUND_TIME (50 * KEEL_MILLISECOND)
void keel_peer_request_progress(struct keel_peer *peer);

/* Most packets are unsignalled. This has the adapter tell when they have reached the peer's. */
void keel_peer_confirm_delivery(struct keel_peer *peer);

/* Between two requests for progress, when nothing has happened for this long. */
static inline uint64_t keel_progress_request_interval(uint64_t quiet)
{
	return MIN(MAX(quiet / 2, KEEL_BACKGROUND_TIME / 2), KEEL_SECOND);
}

#endif
