/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/promotion.h"

#include "core/cm.h"
#include "core/ration.h"
#include "core/session.h"

/* A peer counts as idle only over so long a time, or phases of a job would keep moving its peers.
 */
#define SCAN_INTERVAL (250 * KEEL_MILLISECOND)
#define MOST_MOVES_PER_SCAN 8
#define MAX_REFUSALS 16

static void move(struct keel_peer *peer, enum keel_move where)
{
	peer->usage.move = where;
	keel_cm_raise(peer, KEEL_CM_MOVE);
}

void keel_promotion_make_room(struct keel_worker *worker)
{
	struct keel_admission *admission = &worker->admission;
	struct keel_peer *peer;

	if (keel_ration_has_place(worker))
		return;
	admission->wanted_places = MIN(admission->wanted_places + 1, MOST_MOVES_PER_SCAN);
	if (keel_now() - admission->last_scan < SCAN_INTERVAL)
		return;
	DL_FOREACH2(admission->lanes, peer, usage.next) {
		if (admission->wanted_places && keel_ration_may_take_away(peer)) {
			admission->wanted_places--;
			move(peer, KEEL_MOVE_OFF_QP);
		}
		peer->usage.activity_at_scan = keel_session_activity(&peer->session);
		peer->usage.psn_at_scan = peer->lane.transport->next_psn(&peer->lane);
	}
	admission->wanted_places = 0;
	admission->last_scan = keel_now();
}

void keel_promotion_consider(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_usage *usage = &peer->usage;

	if (keel_likely(!worker->admission.share || !keel_ration_is_busy(peer)) ||
	    !peer->session.open || worker->closing)
		return;
	usage->activity_at_start = keel_session_activity(&peer->session);
	usage->packets_read = 0;
	if (!keel_ration_has_place(worker)) {
		keel_promotion_make_room(worker);
		return;
	}
	/* The peer may have no place, and each try holds the traffic up. */
	usage->refusals = MIN(usage->refusals + 1, MAX_REFUSALS);
	move(peer, KEEL_MOVE_TO_QP);
}
