/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/drain.h"

#include "core/handshake.h"
#include "core/liveness.h"
#include "core/transfer.h"
#include "transport/shm/shm.h"

#define STEP_INTERVAL (2 * KEEL_MILLISECOND)
#define STALL_INTERVAL (50 * KEEL_MILLISECOND)

/* Returns the time until the next try, or 0 if the lane is flushed. */
static uint64_t flush(struct keel_peer *peer, uint32_t *expected_psn)
{
	enum keel_flush result = peer->lane.transport->lane_flush(&peer->lane, expected_psn);

	if (result != KEEL_FLUSH_REFUSED) {
		peer->cm.drain_stalls = 0;
		return result == KEEL_FLUSH_DONE ? 0 : STEP_INTERVAL;
	}
	/* If only this queue pair's commands fail, destroying it ends it, with its PSN unknown. */
	return ++peer->cm.drain_stalls * STALL_INTERVAL <=
			       2 * keel_worker_peer_timeout(keel_peer_worker(peer))
		       ? STALL_INTERVAL
		       : 0;
}

uint64_t keel_drain_start(struct keel_peer *peer)
{
	uint32_t unused;

	peer->cm.drain_stalls = 0;
	return flush(peer, &unused);
}

/* Has the protocols take all that has arrived for the lane. False if they cannot yet. */
static bool catch_up(struct keel_peer *peer, const struct keel_transport *transport)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	worker->owner->progress(worker);
	/* The bound matters, as other peers may keep adding to the same CQ. */
	for (size_t polls = transport->backlog(&peer->lane);
	     polls && transport->backlog(&peer->lane); polls--)
		if (!worker->owner->progress(worker))
			return false;
	return true;
}

/* Notes how far each side's requests have got on a fabric lane that is flushed. */
static void take_stock(struct keel_peer *peer, uint32_t expected_psn)
{
	struct keel_cm *cm = &peer->cm;

	/* If a handshake broke off with nothing received, the earlier receipt still counts. */
	if (cm->receive_epoch && (cm->could_send || expected_psn != cm->remote_first_psn))
		cm->receipt = (struct keel_receipt){cm->receive_epoch, expected_psn};
	if (!cm->could_send)
		return;
	cm->sent_epoch = cm->receive_epoch;
	cm->sent_psn = peer->lane.transport->next_psn(&peer->lane);
	peer->liveness.undelivered = keel_session_owes(peer);
	keel_liveness_note_drain(peer);
}

uint64_t keel_drain_step(struct keel_peer *peer)
{
	const struct keel_transport *transport = peer->lane.transport;
	uint32_t expected_psn;
	uint64_t delay;

	if (!catch_up(peer, transport)) {
		peer->cm.drain_stalls = MAX(peer->cm.drain_stalls, 1);
		return STEP_INTERVAL;
	}
	delay = flush(peer, &expected_psn);
	if (delay)
		return delay;
	if (keel_peer_has_fabric_lane(peer))
		take_stock(peer, expected_psn);
	else
		keel_shm_count_injects(&peer->lane, peer->session.lost_injects);
	keel_handshake_close_lane(peer);
	/* The adapter may reuse the QP number, so no completion may outlive the lane. */
	catch_up(peer, transport);
	keel_session_take_acks(peer);
	keel_pipeline_rewind(peer, 0);
	return 0;
}
