/* SPDX-License-Identifier: BSD-2-Clause */
/* One peer, and what the core tells the protocols and the operator about it. */
#ifndef KEEL_CORE_PEER_H
#define KEEL_CORE_PEER_H

#include "base/clock.h"
#include "core/types.h"

#define KEEL_PEER_TEXT_SIZE (KEEL_ADDRESS_TEXT_SIZE + 32)

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared
#define KEEL_FOR_EACH_BULK_LANE(peer, each)                                      \
	for (struct keel_peer *each = (peer)->bulk ? (peer)->bulk->lanes : NULL; \
	     each && each < (peer)->bulk->lanes + (peer)->bulk->count; each++)
// NOLINTEND(bugprone-macro-parentheses)

/* For memory that is zeroed. */
void keel_peer_init(struct keel_peer *peer, struct keel_worker *worker,
		    const struct keel_address *address);

/* Whether no list of the core refers to it, or to one of its bulk lanes. */
bool keel_peer_is_unlisted(const struct keel_peer *peer);

/* The two ends of a peer's lane, for messages. */
const char *keel_peer_self_text(const struct keel_peer *peer, char text[KEEL_PEER_TEXT_SIZE]);
const char *keel_peer_text(const struct keel_peer *peer, char text[KEEL_PEER_TEXT_SIZE]);

/* Reports why a peer is about to be given up, and keeps the first reason for its operations. */
KEEL_COLD KEEL_PRINTF(2, 3) void keel_peer_explain(struct keel_peer *peer, const char *format, ...);

KEEL_INLINE struct keel_worker *keel_peer_worker(const struct keel_peer *peer)
{
	return container_of(peer->lane.interface, struct keel_worker, interface);
}

KEEL_INLINE struct keel_peer *keel_lane_peer(struct keel_lane *lane)
{
	return container_of(lane, struct keel_peer, lane);
}

/* The peer itself, or the one whose bulk lane this is. */
static inline struct keel_peer *keel_session_peer(struct keel_peer *peer)
{
	return peer->parent ? peer->parent : peer;
}

KEEL_INLINE struct keel_stats *keel_peer_stats(const struct keel_peer *peer)
{
	return &peer->lane.interface->stats;
}

/* NULL also for a peer that is parked; see core/table.h. */
static inline struct keel_peer *keel_peer_find(const struct keel_worker *worker, uint64_t id)
{
	return keel_map_get(&worker->peers_by_id, id);
}

static inline bool keel_peer_is_gone(const struct keel_peer *peer)
{
	return peer->cm.state == KEEL_CM_CLOSED;
}

static inline bool keel_peer_is_lost(const struct keel_peer *peer)
{
	return keel_peer_is_gone(peer) && peer->error != FI_ECONNRESET;
}

/* Whether its lane is, or last was, a pair of rings. */
KEEL_INLINE bool keel_peer_shares_memory(const struct keel_peer *peer)
{
	return peer->lane.datapath == KEEL_DATAPATH_SHM;
}

static inline bool keel_cm_is_drain(enum keel_cm_state state)
{
	return state == KEEL_CM_DRAIN_RECONNECT || state == KEEL_CM_DRAIN_ANSWER ||
	       state == KEEL_CM_DRAIN_EVICT || state == KEEL_CM_DRAIN_CLOSE;
}

static inline bool keel_peer_is_draining(const struct keel_peer *peer)
{
	return keel_cm_is_drain(peer->cm.state);
}

static inline bool keel_peer_has_fabric_lane(const struct keel_peer *peer)
{
	return peer->lane.transport == peer->lane.interface->resources->fabric ||
	       (peer->lane.transport && peer->lane.connectionless);
}

KEEL_INLINE void keel_peer_raise(struct keel_peer *peer, uint8_t event)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	if (!peer->events) {
		peer->next_event = worker->events;
		worker->events = peer;
	}
	peer->events |= event;
	worker->interface.pending |= KEEL_PENDING_PEER_EVENTS;
}

static inline struct keel_service *keel_worker_service(const struct keel_worker *worker)
{
	return keel_interface_service(&worker->interface);
}

static inline void keel_peer_start_timer(struct keel_peer *peer, uint64_t delay)
{
	keel_timer_start(keel_interface_service(peer->lane.interface), &peer->cm.timer, delay);
}

static inline uint64_t keel_worker_peer_timeout(const struct keel_worker *worker)
{
	return worker->interface.resources->params.peer_timeout * KEEL_SECOND;
}

/* How often a silent peer is checked on. */
static inline uint64_t keel_worker_probe_interval(const struct keel_worker *worker)
{
	return keel_worker_peer_timeout(worker) / 4;
}

#endif
