/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/bulk.h"

#include <stdlib.h>

bool keel_bulk_plan(struct keel_peer *peer)
{
	struct keel_port_pair pairs[KEEL_MAX_BULK_LANES];
	size_t count;

	if (!peer->was_connected || peer->error || keel_lane_is_loopback(&peer->lane))
		return false;
	count = keel_policy_bulk_ports(peer, pairs);
	peer->bulk = count ? calloc(1, sizeof(*peer->bulk) + count * sizeof(*peer)) : NULL;
	if (!peer->bulk)
		return false;
	peer->bulk->count = count;
	for (size_t i = 0; i < count; i++) {
		struct keel_peer *bulk = &peer->bulk->lanes[i];

		keel_peer_init(bulk, keel_peer_worker(peer), &peer->party.address);
		bulk->parent = peer;
		bulk->party = peer->party;
		bulk->lane.index = i + 1;
		bulk->session.number = peer->session.number;
		bulk->session.peers_number = peer->session.peers_number;
		bulk->cm.state = KEEL_CM_DISCONNECTED;
		bulk->failover.primary = pairs[i];
	}
	return true;
}

struct keel_peer *keel_bulk_lane_for(struct keel_peer *peer, const struct keel_cm_message *message)
{
	bool solicits = message->step == KEEL_STEP_SOLICIT;
	struct keel_peer *bulk;

	if (peer->error || message->session != peer->session.peers_number ||
	    message->target_session != peer->session.number ||
	    (!peer->bulk && !(solicits && keel_bulk_plan(peer))) ||
	    message->lane_index > peer->bulk->count)
		return NULL;
	bulk = &peer->bulk->lanes[message->lane_index - 1];
	/* Only a write that waits for its receipt is worth another lane's place. */
	if (solicits && !bulk->lane.transport && !bulk->pipeline.transfers &&
	    !(message->features & KEEL_FEATURE_AWAITS_RECEIPT) &&
	    !keel_policy_has_spare_lanes(keel_peer_worker(peer)))
		return NULL;
	return bulk;
}
