/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/scheduler.h"

#include "core/transfer.h"
#include "transport/shm/fast.h"

static bool replay(struct keel_peer *peer)
{
	struct keel_session *session = &peer->session;
	struct keel_lane *lane = &peer->lane;

	for (struct keel_tx_packet *packet; (packet = session->replay);) {
		if (!keel_lane_has_room(lane->datapath, lane))
			return false;
		packet->header.received = session->received;
		/* The request for that ack may have been an ACK, which is not replayed. */
		if (!packet->next && keel_session_expects_ack(session))
			packet->header.flags |= KEEL_WANTS_ACK;
		keel_lane_post(lane->datapath, lane, packet, packet->length, 0);
		session->replay = packet->next;
		lane->interface->stats.replayed_packets += !session->open;
	}
	session->open = true;
	return true;
}

/* False if something is left for later. A lane that gets connected is scheduled again. */
static bool serve(struct keel_peer *peer)
{
	struct keel_session *session = &peer->session;

	/* After a DREQ the peer takes nothing more. */
	session->ack_due &= peer->cm.state != KEEL_CM_DREQ_SENT;
	if (peer->cm.state != KEEL_CM_CONNECTED)
		return true;
	if (session->ack_due || session->has_news || session->ack_request) {
		if (!keel_session_send_control(peer, KEEL_SESSION_ACK))
			return false;
		keel_peer_stats(peer)->acks_sent++;
	}
	if (peer->pipeline.unconfirmable && !keel_pipeline_ask_for_confirmation(peer))
		return false;
	return ((session->open && !session->replay) || replay(peer)) &&
	       (!peer->pipeline.transfers || keel_pipeline_post(peer));
}

bool keel_scheduler_run(struct keel_worker *worker)
{
	struct keel_peer **place = &worker->scheduled;
	bool opened = false;

	while (*place) {
		struct keel_session *session = &(*place)->session;
		bool was_open = session->open;

		session->scheduled = !serve(*place);
		opened |= session->open && !was_open;
		if (session->scheduled)
			place = &session->next;
		else
			*place = session->next;
	}
	if (!worker->scheduled)
		worker->interface.pending &= ~KEEL_PENDING_SESSIONS;
	return opened || worker->interface.finished_transfers;
}

static void ask(struct keel_peer *peer, uint8_t flag)
{
	peer->session.ack_request |= flag;
	if (!serve(peer))
		keel_session_schedule(peer);
}

void keel_peer_request_ack(struct keel_peer *peer)
{
	if (!keel_peer_shares_memory(peer))
		ask(peer, KEEL_WANTS_ACK);
}

void keel_peer_collect_acks(struct keel_peer *peer)
{
	struct keel_session *session = &peer->session;

	keel_session_take_acks(peer);
	if (session->retransmit && !keel_session_expects_ack(session)) {
		session->ack_requested = session->sent;
		ask(peer, KEEL_COLLECTS_ACK);
	}
}

void keel_peer_pause(struct keel_peer *peer, bool pause)
{
	peer->session.pauses = pause;
	if (peer->cm.state == KEEL_CM_SHM_CONNECTED) {
		atomic_store(&peer->lane.shm.mine->pauses, pause);
		keel_shm_wake(&peer->lane);
	} else if (peer->cm.state == KEEL_CM_CONNECTED) {
		peer->session.has_news = true;
		keel_session_schedule(peer);
		keel_scheduler_run(keel_peer_worker(peer));
	}
}
