/* SPDX-License-Identifier: BSD-2-Clause */
/* A session on the fabric: sequence numbers, acks, the retransmit queue and the window. */
#ifndef KEEL_CORE_SESSION_H
#define KEEL_CORE_SESSION_H

#include "core/peer.h"
#include "transport/dc/fast.h"

#define KEEL_INLINE_BODY (KEEL_INLINE_LIMIT - sizeof(struct keel_header))

/* Frees the packets before `received`. A number that is stale or ahead of us changes nothing. */
void keel_session_acknowledge(struct keel_peer *peer, uint16_t received);

/* Frees the retransmit queue of a peer that is gone, and counts the injects in it. */
void keel_session_abandon(struct keel_peer *peer);

/* Sends an ACK or a DREQ. False if the send queue is full. */
bool keel_session_send_control(struct keel_peer *peer, uint8_t type);

/* For an open fabric lane: whether something that the peer needs has not reached its adapter. */
bool keel_session_owes(const struct keel_peer *peer);

/*
 * In any state: whether packets that did reach it may have been dropped as late. On a
 * connectionless lane only an ack rules that out.
 */
bool keel_session_is_in_doubt(struct keel_peer *peer);

/* Leaves a packet that has just been enqueued to the scheduler. */
void keel_session_hold_back(struct keel_peer *peer, struct keel_tx_packet *packet);

/* Has the acks of connectionless lanes collected, once those have been quiet for a while. */
KEEL_COLD void keel_session_plan_collection(struct keel_worker *worker);

/* Between two rounds of progress for packets that wait while the application is away. */
#define KEEL_REPLAY_INTERVAL (2 * KEEL_MILLISECOND)

/* For when bounce buffers are no longer plentiful: whether this session may take one. */
KEEL_COLD bool keel_session_find_bounce(struct keel_peer *peer);

KEEL_INLINE void keel_session_take_acks(struct keel_peer *peer)
{
	if (peer->session.latest_ack != peer->session.acknowledged)
		keel_session_acknowledge(peer, peer->session.latest_ack);
}

KEEL_INLINE uint16_t keel_session_unacknowledged(const struct keel_session *session)
{
	return session->sent - session->acknowledged;
}

KEEL_INLINE bool keel_session_expects_ack(const struct keel_session *session)
{
	return session->ack_requested != session->acknowledged;
}

/* Changes with every packet in either direction. */
static inline uint32_t keel_session_activity(const struct keel_session *session)
{
	return (uint32_t)session->sent << 16 | session->received;
}

/* In both directions, since the activity had this value. */
static inline uint32_t keel_session_packets_since(const struct keel_session *session,
						  uint32_t activity)
{
	return (uint16_t)(session->sent - (activity >> 16)) +
	       (uint16_t)(session->received - activity);
}

/* Has the scheduler post what the session has waiting. */
KEEL_INLINE void keel_session_schedule(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	if (peer->session.scheduled)
		return;
	peer->session.scheduled = true;
	peer->session.next = worker->scheduled;
	worker->scheduled = peer;
	worker->interface.pending |= KEEL_PENDING_SESSIONS;
}

KEEL_INLINE bool keel_lane_is_connectionless(enum keel_datapath datapath,
					     const struct keel_lane *lane)
{
	return datapath == KEEL_DATAPATH_DC ||
	       (datapath == KEEL_DATAPATH_TABLE && lane->connectionless);
}

/* Whether the lane's send queue takes one more packet or RDMA request. */
KEEL_INLINE bool keel_lane_has_room(enum keel_datapath datapath, struct keel_lane *lane)
{
	if (datapath == KEEL_DATAPATH_DC && !keel_dc_may_post(lane))
		return false;
	return datapath == KEEL_DATAPATH_TABLE ? lane->transport->has_room(lane)
					       : keel_rc_has_room(&lane->rc);
}

/*
 * A connectionless lane mostly waits only for its turn. So its session takes packets meanwhile, and
 * the scheduler posts them as it would a replay.
 */
KEEL_INLINE bool keel_session_may_hold_back(enum keel_datapath datapath,
					    const struct keel_peer *peer)
{
	return datapath == KEEL_DATAPATH_DC ? keel_dc_turn_is_near(&peer->lane.dc)
					    : keel_lane_is_connectionless(datapath, &peer->lane);
}

/* The request is signalled if a signal is due within `signal_within` more. */
KEEL_INLINE void keel_lane_post(enum keel_datapath datapath, struct keel_lane *lane,
				struct keel_tx_packet *packet, uint32_t length,
				int32_t signal_within)
{
	if (datapath == KEEL_DATAPATH_TABLE)
		lane->transport->post(lane, packet);
	else if (datapath == KEEL_DATAPATH_DC)
		keel_dc_post(&lane->dc, packet, length);
	else
		keel_rc_post(keel_datapath_driver(datapath), &lane->rc, packet, length,
			     signal_within);
}

/* The next bounce buffer, which stays in the pool until it is taken. */
KEEL_INLINE struct keel_tx_packet *keel_session_next_bounce(struct keel_worker *worker,
							    struct keel_peer *peer)
{
	struct keel_bounce_pool *pool = &worker->interface.bounce;

	if (keel_unlikely(pool->in_use >= pool->plentiful) && !keel_session_find_bounce(peer))
		return NULL;
	return (struct keel_tx_packet *)pool->buffers.free;
}

KEEL_INLINE uint8_t *keel_session_reserve(enum keel_datapath datapath, struct keel_worker *worker,
					  struct keel_peer *peer, uint32_t length)
{
	struct keel_tx_packet *packet;

	keel_session_take_acks(peer);
	if (keel_unlikely(keel_session_unacknowledged(&peer->session) >= worker->window ||
			  (!keel_lane_has_room(datapath, &peer->lane) &&
			   !keel_session_may_hold_back(datapath, peer))))
		return NULL;
	if (length > KEEL_INLINE_BODY)
		packet = keel_session_next_bounce(worker, peer);
	else if (keel_likely(worker->inline_packets.free) ||
		 keel_pool_grow(&worker->inline_packets))
		packet = (struct keel_tx_packet *)worker->inline_packets.free;
	else
		packet = NULL;
	return keel_likely(packet) ? (uint8_t *)packet + offsetof(struct keel_tx_packet, body)
				   : NULL;
}

/* Gives a packet its header, and appends it to the retransmit queue. */
KEEL_INLINE struct keel_tx_packet *keel_session_enqueue(struct keel_session *session, uint8_t *body,
							uint32_t type, uint32_t length,
							bool wants_ack)
{
	struct keel_tx_packet *packet = container_of(body, struct keel_tx_packet, body);
	uint32_t type_and_flags = type | (wants_ack ? KEEL_WANTS_ACK : 0) << 8, numbers;

	/* `sent` and `received` lie side by side as in the header, so one copy takes both. */
	memcpy(&numbers, session, sizeof(numbers));
	session->sent++;
	memcpy(&packet->header, &type_and_flags, sizeof(type_and_flags));
	memcpy((uint8_t *)&packet->header + sizeof(type_and_flags), &numbers, sizeof(numbers));
	packet->next = NULL;
	packet->length = length + sizeof(packet->header);
	*session->retransmit_end = packet;
	session->retransmit_end = &packet->next;
	return packet;
}

_Static_assert(offsetof(struct keel_session, received) == sizeof(uint16_t),
	       "keel_session_enqueue() copies both");

KEEL_INLINE void keel_session_commit(enum keel_datapath datapath, struct keel_worker *worker,
				     struct keel_peer *peer, uint8_t *body, uint32_t type,
				     uint32_t length, bool wants_ack)
{
	struct keel_interface *interface = &worker->interface;
	struct keel_session *session = &peer->session;
	int32_t unacknowledged = (uint16_t)(keel_session_unacknowledged(session) + 1);
	int32_t mask = worker->ack_interval_mask;
	bool ends_interval = !(unacknowledged & mask);
	struct keel_tx_packet *packet;

	session->eager_acks |= wants_ack;
	if (length <= KEEL_INLINE_BODY) {
		keel_pool_take(&worker->inline_packets);
		interface->stats.inline_packets++;
	} else {
		keel_bounce_take(&interface->bounce);
		session->bounces++;
		session->eager_acks = true;
		wants_ack |= interface->bounce.in_use > interface->bounce.scarce;
	}
	/* Traffic in the other direction usually acknowledges before half the window is used. */
	wants_ack |= ends_interval || (unacknowledged > mask && !keel_session_expects_ack(session));
	if (wants_ack)
		session->ack_requested = session->sent + 1;
	session->ack_due = false;
	++*(datapath == KEEL_DATAPATH_MLX5 || datapath == KEEL_DATAPATH_DC
		    ? &interface->stats.mlx5_packets
		    : &interface->stats.verbs_packets);
	interface->stats.dc_packets += keel_lane_is_connectionless(datapath, &peer->lane);
	packet = keel_session_enqueue(session, body, type, length, wants_ack);
	if (keel_lane_is_connectionless(datapath, &peer->lane) &&
	    keel_unlikely(!worker->parking.collection.due))
		keel_session_plan_collection(worker);
	if (keel_lane_is_connectionless(datapath, &peer->lane) &&
	    keel_unlikely(session->replay || !keel_lane_has_room(datapath, &peer->lane))) {
		keel_session_hold_back(peer, packet);
		return;
	}
	/* A signal that is due within half a window is sent now, or it would cut a batch short. */
	keel_lane_post(datapath, &peer->lane, packet, length + sizeof(struct keel_header),
		       ends_interval ? mask + 1 : 0);
}

/* Checks window and send queue once for all short packets up to the next request for an ack. */
KEEL_INLINE void keel_session_reserve_batch(enum keel_datapath datapath,
					    const struct keel_worker *worker,
					    struct keel_peer *peer)
{
	int32_t unacknowledged = keel_session_unacknowledged(&peer->session);
	int32_t limit =
		MIN(~unacknowledged & worker->ack_interval_mask, worker->window - unacknowledged);

	if (datapath != KEEL_DATAPATH_DC)
		keel_rc_reserve_batch(&peer->lane.rc, limit);
	else if (!peer->session.replay)
		keel_dc_reserve_batch(&peer->lane.dc, limit);
}

/* Steps over the packet that the session expected. Its ack is only noted. */
KEEL_INLINE void keel_session_advance(struct keel_session *session,
				      const struct keel_header *header)
{
	session->latest_ack = header->received;
	session->received++;
}

#endif
