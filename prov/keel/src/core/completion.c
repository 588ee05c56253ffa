/* SPDX-License-Identifier: BSD-2-Clause */
/* Completions that are no packets for the protocols: sends, failures, ACKs and DREQs. */
#include "core/cm.h"
#include "core/liveness.h"
#include "core/poll.h"
#include "core/promotion.h"
#include "core/short.h"
#include "core/table.h"

/* Nothing promises that initiators never repeat or skip a packet around a fault. */
static KEEL_COLD void drop_stray_packet(struct keel_peer *peer, uint16_t sequence)
{
	keel_peer_stats(peer)->late_packets++;
	if ((int16_t)(sequence - peer->session.received) > 0)
		keel_peer_fault(peer, NULL);
}

KEEL_INLINE void handle_session_packet(struct keel_peer *peer, struct keel_header header)
{
	/* After a malformed packet, those behind it are out of sequence. */
	if (peer->error == FI_EIO)
		return;
	if (keel_unlikely(peer->lane.connectionless) && header.type < KEEL_FIRST_SESSION_TYPE &&
	    header.sequence != peer->session.received) {
		drop_stray_packet(peer, header.sequence);
		return;
	}
	if (header.type != KEEL_SESSION_ACK && header.type != KEEL_SESSION_DREQ) {
		keel_peer_reject(peer, "a packet that is malformed or out of sequence");
		return;
	}
	keel_session_acknowledge(peer, header.received);
	peer->session.paused = (header.flags & KEEL_PAUSES) && !keel_peer_is_draining(peer);
	if (peer->session.paused)
		peer->lane.fast_path = KEEL_DATAPATH_NONE;
	if (header.type == KEEL_SESSION_ACK &&
	    (header.flags & (KEEL_WANTS_ACK | KEEL_COLLECTS_ACK))) {
		peer->session.ack_due |= header.flags & KEEL_WANTS_ACK;
		peer->session.has_news |= !peer->session.ack_due;
		keel_session_schedule(peer);
	}
	if (header.type == KEEL_SESSION_DREQ)
		keel_cm_raise(peer, KEEL_CM_DREQ);
}

KEEL_INLINE void handle_sent(struct keel_peer *peer, uint16_t position)
{
	size_t in_flight = peer->pipeline.bytes_in_flight;

	if (peer->lane.datapath == KEEL_DATAPATH_MLX5 && keel_rc_end_short_batch(&peer->lane.rc))
		keel_session_reserve_batch(KEEL_DATAPATH_MLX5, keel_peer_worker(peer), peer);
	if (keel_unlikely(peer->liveness.unproven))
		keel_liveness_note_completion(peer);
	if (peer->pipeline.shorts)
		keel_short_confirm(peer, position);
	if (peer->pipeline.count)
		keel_pipeline_complete(peer, position);
	if (peer->lane.connectionless) {
		peer->usage.packets_read +=
			howmany(in_flight - peer->pipeline.bytes_in_flight, KEEL_MAX_PAYLOAD);
		keel_promotion_consider(peer);
	}
}

static KEEL_COLD void handle_failure(struct keel_peer *peer, const struct keel_completion *failure)
{
	/* Requests fail in order, so those before the first have succeeded. */
	if (failure->is_request && peer->pipeline.shorts && !peer->pipeline.has_failure) {
		peer->pipeline.has_failure = true;
		keel_short_confirm(peer, failure->position - 1);
	}
	/* A packet that is at fault is replayed. If it always fails, the timeout must end that. */
	if (failure->timed_out ||
	    (failure->error && !keel_pipeline_blame(peer, failure->position, failure->error)))
		peer->liveness.timed_out = true;
	if (failure->error)
		peer->liveness.trial = KEEL_TRIAL_NONE;
	/* Whether the peer lives is for its own lane to find out. */
	if (failure->timed_out && peer->parent && peer->parent->session.open)
		peer->parent->lane.transport->probe(&peer->parent->lane);
	keel_peer_fault(peer, *failure->fault ? failure->fault : NULL);
}

KEEL_INLINE bool handle(struct keel_interface *interface, const struct keel_completion *completion)
{
	if (completion->kind == KEEL_COMPLETION_SENT)
		handle_sent(keel_lane_peer(completion->lane), completion->position);
	else if (completion->kind == KEEL_COMPLETION_RECEIVED)
		handle_session_packet(keel_lane_peer(completion->lane), completion->header);
	else if (completion->kind == KEEL_COMPLETION_FAILED)
		handle_failure(keel_lane_peer(completion->lane), completion);
	else if (completion->kind == KEEL_COMPLETION_PARKED)
		return keel_peer_recall(container_of(interface, struct keel_worker, interface),
					completion->parked_id);
	return true;
}

KEEL_INLINE bool take_from_rail(enum keel_driver driver, struct keel_rc_rail *rail)
{
	struct keel_completion completion;
	struct keel_wc wc = {0};

	if (!keel_driver_peek(driver, &rail->queues, &wc))
		return true;
	if (driver == KEEL_DRIVER_MLX5)
		keel_dc_take(rail, &wc, &completion);
	else
		keel_rc_take(driver, rail, &wc, &completion);
	return handle(rail->interface, &completion);
}

bool keel_poll_other(enum keel_source source, void *queue)
{
	struct keel_completion completion;

	if (source == KEEL_SOURCE_MLX5)
		return take_from_rail(KEEL_DRIVER_MLX5, queue);
	if (source == KEEL_SOURCE_SHM) {
		/* Every record is a packet, so this one has an impossible type or length. */
		keel_poll_reject(source, queue,
				 keel_lane_peer(((struct keel_shm_reader *)queue)->lane));
		return true;
	}
	if (source != KEEL_SOURCE_TABLE)
		return take_from_rail((enum keel_driver)source, queue);
	((struct keel_interface *)queue)->resources->fabric->take_completion(queue, &completion);
	return handle(queue, &completion);
}

void keel_poll_reject(enum keel_source source, void *queue, struct keel_peer *peer)
{
	keel_peer_reject(peer, "a malformed packet");
	/* The sequence number stays unused, or the ring unread, so later packets are dropped. */
	if (source == KEEL_SOURCE_SHM)
		((struct keel_shm_reader *)queue)->next_record = &keel_shm_no_record;
	else
		keel_poll_other(source, queue);
}

static void take_ring_acks(struct keel_peer *peer)
{
	struct keel_shm_lane *shm = &peer->lane.shm;
	uint32_t consumed = atomic_load_explicit(&shm->theirs->consumed, memory_order_acquire);

	if (consumed != shm->acknowledged)
		keel_peer_raise(peer, KEEL_PEER_ACKNOWLEDGED);
	shm->acknowledged = consumed;
}

void keel_poll_catch_up(const struct keel_packet *packet)
{
	if (keel_peer_shares_memory(packet->peer))
		take_ring_acks(packet->peer);
	else
		keel_session_acknowledge(packet->peer, keel_packet_header(packet)->received);
}

static void check_watched_rings(struct keel_worker *worker)
{
	for (struct keel_peer **place = &worker->watched, *peer; (peer = *place);) {
		if (peer->lane.transport)
			take_ring_acks(peer);
		peer->session.watched =
			peer->lane.transport &&
			!keel_peer_has_acknowledged(peer, peer->session.watched_until);
		if (peer->session.watched)
			place = &peer->session.next;
		else
			*place = peer->session.next;
	}
	if (!worker->watched)
		worker->interface.pending &= ~KEEL_PENDING_SHM_ACKS;
}

/* For the drivers whose sends complete in a CQ of their own. */
static bool poll_send_cqs(struct keel_interface *interface)
{
	struct keel_completion completion;
	struct keel_wc wc = {0};
	bool worked = false;

	interface->pending &= ~KEEL_PENDING_SEND_CQ;
	for (size_t i = 0; i < KEEL_MAX_PORTS; i++) {
		struct keel_rc_rail *rail = interface->rc.rails[i];

		if (!rail)
			continue;
		for (; keel_driver_peek_send(&rail->queues, &wc); worked = true) {
			keel_rc_take(KEEL_DRIVER_VERBS, rail, &wc, &completion);
			handle(interface, &completion);
		}
		keel_rc_watch_sends(rail->queues.driver, rail);
	}
	return worked;
}

bool keel_poll_sends(struct keel_worker *worker)
{
	struct keel_interface *interface = &worker->interface;
	bool worked = interface->pending & KEEL_PENDING_CMA;

	if (worked)
		keel_shm_continue_transfer(interface);
	if (interface->pending & KEEL_PENDING_SEND_CQ)
		worked |= poll_send_cqs(interface);
	if (interface->pending & KEEL_PENDING_SHM_ACKS)
		check_watched_rings(worker);
	return worked;
}
