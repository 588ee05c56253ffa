/* SPDX-License-Identifier: BSD-2-Clause */
/* Choices of ports, pacing and eviction. These functions answer questions and change no state. */
#ifndef KEEL_CORE_POLICY_H
#define KEEL_CORE_POLICY_H

#include "core/peer.h"

#define KEEL_MAX_PORT_PAIRS (KEEL_MAX_PORTS * KEEL_MAX_PORTS)
#define KEEL_FIRST_RETRY (10 * KEEL_MILLISECOND)

/* The best pair of ports gets so many SOLICITs before the others, or a race would choose. */
#define KEEL_HEAD_START 2

/* Why no pair of ports could ever reach the peer, or NULL. */
const char *keel_policy_obstacle(const struct keel_peer *peer);

/* The pairs whose local port is up and whose remote one has been, in the order to try them in. */
size_t keel_policy_ports(const struct keel_peer *peer,
			 struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS]);

/* Those of them that are worth a datagram even if it will never be answered. */
size_t keel_policy_likely_ports(const struct keel_peer *peer,
				struct keel_port_pair chosen[KEEL_MAX_PORT_PAIRS]);

/* Those on which this attempt of the handshake is to be sent. */
size_t keel_policy_ports_to_solicit(const struct keel_peer *peer,
				    struct keel_port_pair chosen[KEEL_MAX_PORT_PAIRS]);

/* The ports of each bulk lane. Both ends of a connected peer get the same list. */
size_t keel_policy_bulk_ports(const struct keel_peer *peer,
			      struct keel_port_pair chosen[KEEL_MAX_BULK_LANES]);

/* The worker's routes, with what a handshake that this side began has shown about the fabric. */
struct keel_routes keel_policy_learn_routes(const struct keel_peer *peer);

/* The pause before a CM message is repeated, and that between two tries of the primary ports. */
uint64_t keel_policy_retry_delay(const struct keel_peer *peer);
uint64_t keel_policy_failback_delay(const struct keel_peer *peer);

/* The cap on a worker's fabric lanes when nothing is short. */
size_t keel_policy_max_lanes(const struct keel_worker *worker);

/* Whether the worker may start another handshake. */
bool keel_policy_may_connect(const struct keel_worker *worker);

/* Whether it may start one for a bulk lane, which must not keep a new peer waiting. */
bool keel_policy_has_spare_turns(const struct keel_worker *worker);

/* Whether it may open another lane in answer to this step, a SOLICIT or a REQ. */
bool keel_policy_may_open(const struct keel_worker *worker, enum keel_cm_step step);

/* Whether it has so many places left that it may open a bulk lane. */
bool keel_policy_has_spare_lanes(const struct keel_worker *worker);

/* How many lanes to evict for so many handshakes that wait. */
size_t keel_policy_evictions(const struct keel_worker *worker, size_t waiting);

/* `idle` says that the lane has carried nothing since the last scan. */
bool keel_policy_may_evict(const struct keel_peer *peer, bool idle);

static inline enum ibv_mtu keel_policy_mtu(const struct keel_peer *peer,
					   const struct keel_port *local)
{
	enum ibv_mtu limit = peer->failover.mtu_limit;

	if (!limit && peer->parent)
		limit = peer->parent->failover.mtu_limit;
	return limit ? MIN(limit, local->mtu) : local->mtu;
}

/* A bit for each of the interface's ports that it stripes over. */
uint8_t keel_policy_rails(const struct keel_interface *interface);

static inline bool keel_ports_are_same(const struct keel_port_pair *one,
				       const struct keel_port_pair *other)
{
	return one->local == other->local && one->remote == other->remote;
}

static inline bool keel_peer_is_failed_over(const struct keel_peer *peer)
{
	return !keel_ports_are_same(&peer->lane.ports, &peer->failover.primary);
}

static inline bool keel_peer_has_usable_ports(const struct keel_peer *peer)
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];

	return keel_policy_ports(peer, pairs);
}

#endif
