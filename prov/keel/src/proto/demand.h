/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Progress on demand. An endpoint lists the peers that it waits for, and wakes the service thread
 * of one that does not take its packets. If its own application stops polling while requests are
 * unfinished, its own service thread takes over.
 */
#ifndef KEEL_PROTO_DEMAND_H
#define KEEL_PROTO_DEMAND_H

#include "proto/types.h"

#define KEEL_EARLY_TICK 16 /* polls */

void keel_demand_start(struct keel_endpoint *endpoint);
void keel_demand_forget(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer);

/* For a tick of an endpoint that has listed peers or a running timer. */
void keel_demand_tick(struct keel_endpoint *endpoint);

/* Has the service thread take over, unless the application polls on. */
KEEL_COLD void keel_demand_watch(struct keel_endpoint *endpoint);

/* Has it make progress now, and for KEEL_BACKGROUND_TIME after the last that it has made. */
void keel_demand_serve(struct keel_endpoint *endpoint);

/* For a wait that matters only while the application polls or sleeps. It makes no call. */
KEEL_INLINE void keel_demand_list(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	if (keel_likely(peer->wait.listed))
		return;
	peer->wait.listed = true;
	peer->wait.next = endpoint->demand.peers;
	endpoint->demand.peers = peer;
	/* An application that naps between its polls would take long to reach the next tick. */
	endpoint->engine->polls_until_tick =
		MIN(endpoint->engine->polls_until_tick, KEEL_EARLY_TICK);
}

/* For a request that is to go on while the application computes. */
KEEL_INLINE void keel_demand_note(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	keel_demand_list(endpoint, peer);
	if (keel_unlikely(!endpoint->demand.watching))
		keel_demand_watch(endpoint);
}

/* A thread that sleeps has no ticks in which to wake its peers. */
static inline void keel_demand_watch_for_sleeper(struct keel_endpoint *endpoint)
{
	if (endpoint->demand.peers && !endpoint->demand.timer.due && !endpoint->demand.watching)
		keel_demand_watch(endpoint);
}

/* Whether the peer is in the list, from which it drops out once nothing waits for it. */
bool keel_demand_holds(const struct keel_endpoint *endpoint, const struct keel_endpoint_peer *peer);

#endif
