/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/parking.h"

#include "core/handshake.h"
#include "core/policy.h"
#include "core/scheduler.h"
#include "core/session.h"
#include "core/table.h"

/* So many connectionless lanes are never parked. */
#define AWAKE_LANES 128

/* The application waits for the lock meanwhile. */
#define MOST_VISITS_BY_TIMER 1024

/*
 * Has both ends acknowledge all that they have received. A parked peer keeps no packet, and the
 * datagram that tells it of the close may be lost, so it must need no acknowledgement either.
 */
static void settle(struct keel_peer *peer)
{
	struct keel_session *session = &peer->session;

	session->has_news |= session->received != session->received_at_ack;
	keel_peer_collect_acks(peer);
	if (session->has_news)
		keel_session_schedule(peer);
}

static bool has_nothing_under_way(struct keel_peer *peer)
{
	const struct keel_session *session = &peer->session;

	return !session->retransmit && !session->ack_due && !session->paused &&
	       !peer->pipeline.transfers && !peer->pipeline.injects && !peer->bulk &&
	       !peer->liveness.unproven && !keel_peer_is_failed_over(peer) &&
	       keel_peer_is_unlisted(peer);
}

/* The oldest lane goes to the back, and is parked if it has been idle for a whole round. */
static void visit_oldest(struct keel_worker *worker)
{
	struct keel_parking *parking = &worker->parking;
	struct keel_peer *peer = parking->lanes;
	uint32_t activity = keel_session_activity(&peer->session);
	bool is_idle = activity == peer->usage.activity_at_scan;

	peer->usage.activity_at_scan = activity;
	DL_DELETE2(parking->lanes, peer, usage.prev, usage.next);
	DL_APPEND2(parking->lanes, peer, usage.prev, usage.next);
	if (!peer->session.open)
		return;
	settle(peer);
	if (is_idle && has_nothing_under_way(peer) && worker->owner->may_park(peer))
		keel_peer_park(peer);
}

static void visit(struct keel_worker *worker, size_t count)
{
	struct keel_parking *parking = &worker->parking;

	parking->visits = 0;
	for (count = MIN(count, parking->lane_count);
	     count && parking->lane_count > parking->most_awake && !worker->closing; count--)
		visit_oldest(worker);
	if (worker->scheduled)
		keel_scheduler_run(worker);
}

void keel_parking_visit(struct keel_worker *worker)
{
	visit(worker, worker->parking.visits);
}

/* For the lanes that are left when no more are added. */
static void visit_later(struct keel_timer *timer)
{
	struct keel_worker *worker = container_of(timer, struct keel_worker, parking.timer);
	struct keel_parking *parking = &worker->parking;
	size_t before = parking->lane_count;

	visit(worker, MOST_VISITS_BY_TIMER);
	if (parking->lane_count <= parking->most_awake)
		return;
	if (parking->lane_count == before)
		parking->delay = MIN(2 * parking->delay, keel_worker_probe_interval(worker));
	keel_timer_start(keel_worker_service(worker), timer, parking->delay);
}

/* A close waits for these acks, and a peer that has exited by then could not send them. */
static void collect_from_quiet_lanes(struct keel_timer *timer)
{
	struct keel_worker *worker = container_of(timer, struct keel_worker, parking.collection);
	struct keel_peer *peer;

	DL_FOREACH2(worker->parking.lanes, peer, usage.next) {
		bool is_quiet = peer->session.sent == peer->usage.sent_at_collection;

		peer->usage.sent_at_collection = peer->session.sent;
		if (!peer->session.open || !keel_session_is_in_doubt(peer))
			continue;
		if (is_quiet)
			keel_peer_collect_acks(peer);
		else
			keel_session_plan_collection(worker);
	}
	if (worker->scheduled)
		worker->owner->wake(worker);
}

void keel_parking_init(struct keel_worker *worker)
{
	keel_map_init(&worker->parking.records);
	worker->parking.most_awake = AWAKE_LANES;
	worker->parking.collection.expired = collect_from_quiet_lanes;
	worker->parking.timer.expired = visit_later;
}

bool keel_parking_say_goodbye(struct keel_worker *worker, size_t *position)
{
	struct keel_interface *interface = &worker->interface;
	size_t next = *position;
	struct keel_peer peer;

	for (int sent = 0; keel_table_next_parked(worker, &next, &peer); *position = next) {
		unsigned int port = peer.lane.ports.local;

		if (!interface->ports[port]->active)
			continue;
		if (sent++ == KEEL_DATAGRAM_SENDS ||
		    !interface->resources->fabric->has_message_room(interface, port))
			return false;
		keel_handshake_send(&peer, KEEL_STEP_DREQ);
	}
	return true;
}
