/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/ration.h"

#include "core/policy.h"
#include "core/session.h"

/* An adapter caches the state of far fewer queue pairs than it can have. */
#define QPS_PER_PLACE 32
#define FEWEST_PLACES 16
#define MOST_PLACES 256

/* After so many lanes on which no data passed, the two ends may differ in their DC. */
#define MOST_FUTILE_LANES 3

/* Each refusal doubles the threshold, which sequence numbers must still be able to measure. */
#define HIGHEST_THRESHOLD (1U << 15)
#define IDLE_FRACTION 8

static const struct keel_params *params_of(const struct keel_worker *worker)
{
	return &worker->interface.resources->params;
}

size_t keel_ration_share(const struct keel_worker *worker)
{
	const struct keel_params *params = params_of(worker);
	size_t places = keel_hca_qp_share(&worker->interface.resources->hca) / QPS_PER_PLACE;

	if (params->dc == 1)
		return 0;
	if (params->max_connections != KEEL_AUTO)
		return params->max_connections;
	return MAX(MIN(MAX(places, FEWEST_PLACES), MOST_PLACES), params->rc_peers);
}

/* `own` of the places that handshakes have reserved are the asker's. */
static bool is_below(const struct keel_worker *worker, size_t limit, size_t own)
{
	const struct keel_admission *admission = &worker->admission;
	size_t taken = admission->lane_count + admission->reserved - own;

	return taken < admission->max_lanes &&
	       taken - admission->bulk_lane_count < MIN(limit, admission->share);
}

bool keel_ration_has_place(const struct keel_worker *worker)
{
	return is_below(worker, SIZE_MAX, 0);
}

uint32_t keel_ration_wish(const struct keel_peer *peer)
{
	const struct keel_worker *worker = keel_peer_worker(peer);
	size_t own = keel_wish_reserves(peer->cm.wish);
	uint32_t wish = KEEL_FEATURE_HAS_PLACE;

	if (peer->parent || peer->usage.move == KEEL_MOVE_OFF_QP ||
	    !is_below(worker, SIZE_MAX, own))
		return 0;
	if (is_below(worker, params_of(worker)->rc_peers, own))
		wish |= KEEL_FEATURE_HAS_FIRST_PLACE;
	return wish | (peer->usage.move == KEEL_MOVE_TO_QP ? KEEL_FEATURE_BUSY : 0);
}

uint32_t keel_ration_version(const struct keel_peer *peer, unsigned int port)
{
	const struct keel_interface *interface = peer->lane.interface;
	const struct keel_transport *transport = interface->resources->fabric->connectionless;
	unsigned int version;

	/* Initiators are shared, so they cannot follow one path's lower MTU. */
	if (!transport || !interface->resources->params.dc || peer->parent ||
	    peer->failover.mtu_limit ||
	    (peer->lane.connectionless && peer->liveness.futile_since &&
	     peer->failover.futile_recoveries >= MOST_FUTILE_LANES))
		return 0;
	version = transport->version(interface, port);
	return version ? KEEL_FEATURE_DC_VERSION_1 << (version - 1) : 0;
}

uint32_t keel_ration_offer(const struct keel_peer *peer, unsigned int port,
			   const struct keel_cm_message *message)
{
	return message->mtu == peer->lane.interface->ports[port]->mtu
		       ? message->features
		       : message->features & ~KEEL_FEATURE_DC_VERSIONS;
}

bool keel_ration_withholds(const struct keel_peer *peer, unsigned int port, uint32_t offer)
{
	uint32_t wish = keel_ration_wish(peer), both = wish & offer;

	if (!(offer & keel_ration_version(peer, port)))
		return false;
	if (!(both & KEEL_FEATURE_HAS_PLACE) ||
	    !keel_policy_may_open(keel_peer_worker(peer), KEEL_STEP_SOLICIT))
		return true;
	return !(both & KEEL_FEATURE_HAS_FIRST_PLACE) && !((wish | offer) & KEEL_FEATURE_BUSY);
}

bool keel_ration_is_busy(const struct keel_peer *peer)
{
	const struct keel_usage *usage = &peer->usage;
	size_t threshold = params_of(keel_peer_worker(peer))->rc_threshold;

	return keel_session_packets_since(&peer->session, usage->activity_at_start) +
		       usage->packets_read >=
	       MIN(threshold << usage->refusals, HIGHEST_THRESHOLD);
}

bool keel_ration_is_little(const struct keel_peer *peer, uint32_t packets)
{
	/* A few packets can stand for long transfers. One may be a probe. */
	return packets <=
	       (peer->bulk ? 1
			   : params_of(keel_peer_worker(peer))->rc_threshold / IDLE_FRACTION + 1);
}

bool keel_ration_may_take_away(const struct keel_peer *peer)
{
	return peer->session.open && !peer->parent && !peer->pipeline.transfers &&
	       !peer->pipeline.shorts &&
	       (peer->cm.offer & keel_ration_version(peer, peer->lane.ports.local));
}
