/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/promotion.h"

#include "core/handshake.h"
#include "core/ration.h"
#include "core/session.h"

/* A peer is idle only over so long a time, or a job's phases would keep moving its peers. */
#define SCAN_INTERVAL (250 * KEEL_MILLISECOND)
#define MOST_MOVES_PER_SCAN 8
#define MAX_REFUSALS 16

/* The other end needs two requests to see that it is idle too. Then others get their turn. */
#define REQUESTS_PER_TURN 2

static uint32_t next_psn(const struct keel_peer *peer)
{
	return peer->lane.transport->next_psn(&peer->lane);
}

static void ask_for_place(struct keel_admission *admission, struct keel_peer *peer)
{
	keel_handshake_send(peer, KEEL_STEP_MOVE);
	if (++peer->usage.requests % REQUESTS_PER_TURN)
		return;
	DL_DELETE2(admission->lanes, peer, usage.prev, usage.next);
	DL_APPEND2(admission->lanes, peer, usage.prev, usage.next);
}

/* A busy peer has found no place. Frees one for a later try, if some other peer is idle. */
static void make_room(struct keel_worker *worker)
{
	struct keel_admission *admission = &worker->admission;
	struct keel_peer *peer, *idle[MOST_MOVES_PER_SCAN];
	size_t count = 0;

	admission->wanted_places = MIN(admission->wanted_places + 1, count_of(idle));
	if (keel_now() - admission->last_scan < SCAN_INTERVAL)
		return;
	DL_FOREACH2(admission->lanes, peer, usage.next) {
		if (count < admission->wanted_places && keel_ration_may_take_away(peer) &&
		    peer->usage.connected_since < admission->last_scan &&
		    keel_ration_is_little(peer,
					  keel_session_packets_since(&peer->session,
								     peer->usage.activity_at_scan)))
			idle[count++] = peer;
		peer->usage.activity_at_scan = keel_session_activity(&peer->session);
	}
	while (count)
		ask_for_place(admission, idle[--count]);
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
		make_room(worker);
		return;
	}
	/* The peer may have no place, and each request interrupts it. */
	usage->refusals = MIN(usage->refusals + 1, MAX_REFUSALS);
	keel_handshake_send(peer, KEEL_STEP_MOVE);
}

bool keel_promotion_agree(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	uint32_t before = peer->usage.psn_at_request;

	if (worker->closing || !peer->session.open)
		return false;
	if (peer->lane.connectionless) {
		if (!keel_ration_has_place(worker) && worker->admission.share)
			make_room(worker);
		return keel_ration_has_place(worker);
	}
	/* Only this end sees its own RMA by the adapter, which takes no packets but takes PSNs. */
	peer->usage.psn_at_request = next_psn(peer);
	return keel_ration_may_take_away(peer) &&
	       keel_ration_is_little(peer, next_psn(peer) - before);
}
