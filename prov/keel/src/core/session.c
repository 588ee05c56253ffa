/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/session.h"

#define QUIET_TIME (100 * KEEL_MILLISECOND)

static void free_one_by_one(struct keel_peer *peer, uint16_t count)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_session *session = &peer->session;

	for (; count; count--) {
		struct keel_tx_packet *packet = session->retransmit;

		session->retransmit = packet->next;
		if (packet == session->replay)
			session->replay = packet->next;
		if (packet->length <= KEEL_INLINE_LIMIT) {
			keel_pool_put(&worker->inline_packets, packet);
		} else {
			peer->failover.longest_passed =
				MAX(peer->failover.longest_passed, packet->length);
			keel_bounce_put(&worker->interface.bounce, packet);
			session->bounces--;
		}
	}
}

/* The pool links its items as the retransmit queue does, so a run of them moves in one step. */
static void free_inline_packets(struct keel_worker *worker, struct keel_session *session,
				uint16_t count)
{
	struct keel_tx_packet *first = session->retransmit, *last = first;

	if (session->acknowledged == session->sent)
		last = container_of(session->retransmit_end, struct keel_tx_packet, next);
	else
		while (--count)
			last = last->next;
	session->retransmit = last->next;
	keel_pool_put_chain(&worker->inline_packets, first, last);
}

void keel_session_acknowledge(struct keel_peer *peer, uint16_t received)
{
	struct keel_session *session = &peer->session;
	uint16_t count = received - session->acknowledged;

	if (keel_unlikely(count > keel_session_unacknowledged(session))) {
		session->latest_ack = session->acknowledged;
		return;
	}
	if ((uint16_t)(session->ack_requested - session->acknowledged) <= count)
		session->ack_requested = received;
	session->latest_ack = session->acknowledged = received;
	if (!count)
		return;
	if (session->bounces || session->replay)
		free_one_by_one(peer, count);
	else
		free_inline_packets(keel_peer_worker(peer), session, count);
	if (!session->retransmit)
		session->retransmit_end = &session->retransmit;
	session->eager_acks = session->bounces || session->awaits_ack;
	if (session->awaits_ack)
		keel_peer_raise(peer, KEEL_PEER_ACKNOWLEDGED);
}

void keel_session_abandon(struct keel_peer *peer)
{
	struct keel_session *session = &peer->session;
	const struct keel_tx_packet *packet;

	LL_FOREACH(session->retransmit, packet)
		session->lost_injects[packet->header.type & 1] += packet->header.injected;
	free_one_by_one(peer, keel_session_unacknowledged(session));
	/* `acknowledged` stays behind, so that the sends which wait for it fail. */
	session->sent = session->acknowledged;
}

bool keel_session_send_control(struct keel_peer *peer, uint8_t type)
{
	struct keel_session *session = &peer->session;
	struct keel_header header = {type,
				     (session->pauses ? KEEL_PAUSES : 0) | session->ack_request, 0,
				     session->sent, session->received};

	if (!peer->lane.transport->post_control(&peer->lane, header, !session->ack_due))
		return false;
	session->received_at_ack = session->received;
	session->ack_due = session->has_news = false;
	session->ack_request = 0;
	return true;
}

void keel_session_plan_collection(struct keel_worker *worker)
{
	KEEL_UNCANCELLABLE;

	if (!worker->parking.collection.due)
		keel_timer_start(keel_worker_service(worker), &worker->parking.collection,
				 QUIET_TIME);
}

static void post_held_back(struct keel_timer *timer)
{
	struct keel_worker *worker = container_of(timer, struct keel_worker, held_back);

	if (worker->scheduled)
		worker->owner->progress(worker);
	if (worker->scheduled)
		keel_timer_start(keel_worker_service(worker), timer, KEEL_REPLAY_INTERVAL);
}

void keel_session_hold_back(struct keel_peer *peer, struct keel_tx_packet *packet)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	if (peer->session.replay)
		return;
	peer->session.replay = packet;
	if (peer->lane.datapath == KEEL_DATAPATH_DC)
		keel_qp_end_batch(&peer->lane.rc.rail->queues, &peer->lane.rc.qp);
	keel_session_schedule(peer);
	/* An MPI takes an accepted inject as sent, and may not call again for hours. */
	if (!worker->held_back.due) {
		KEEL_UNCANCELLABLE;

		worker->held_back.expired = post_held_back;
		keel_timer_start(keel_worker_service(worker), &worker->held_back,
				 KEEL_REPLAY_INTERVAL);
	}
}

bool keel_session_owes(const struct keel_peer *peer)
{
	return peer->lane.transport->delivery(&peer->lane) == KEEL_DELIVERED_PART ||
	       peer->session.replay || peer->session.ack_due;
}

bool keel_session_is_in_doubt(struct keel_peer *peer)
{
	keel_session_take_acks(peer);
	return peer->cm.was_connectionless && peer->session.retransmit;
}

/*
 * Peers that do not poll must not hold all the buffers. So the last quarter is only for sessions
 * that have none on its way back, one buffer each, and the service thread goes after the holders.
 */
bool keel_session_find_bounce(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_interface *interface = &worker->interface;

	if (keel_now() >= worker->slab_retry_time) {
		if (interface->resources->fabric->add_bounce_slab(interface))
			return true;
		worker->slab_retry_time = keel_now() + KEEL_SECOND;
		worker->lacks_bounces = true;
		keel_interface_notify(interface);
	}
	return interface->bounce.buffers.free && !keel_session_expects_ack(&peer->session) &&
	       !peer->pipeline.transfers;
}
