/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the protocols take packets from any transport. A `queue` is one ring or one adapter's CQ, of
 * the kind that `source` names; a constant `source` leaves only that kind's code.
 */
#ifndef KEEL_CORE_POLL_H
#define KEEL_CORE_POLL_H

#include "core/send.h"
#include "transport/rc/rc.h"

/*
 * completion.c: takes the queue's next completion, which is no packet for the protocols. For a
 * parked peer's packet it only resumes the peer, and returns false if memory is short for that.
 */
bool keel_poll_other(enum keel_source source, void *queue);

/* Gives up the sender of a packet that the protocols have found malformed, and drops the packet. */
KEEL_COLD void keel_poll_reject(enum keel_source source, void *queue, struct keel_peer *peer);

/* Brings keel_peer_has_acknowledged() up to what the peer had consumed when it sent this packet. */
void keel_poll_catch_up(const struct keel_packet *packet);

/* Takes send completions and same-node acks, and goes on with CMA. True if there was anything. */
bool keel_poll_sends(struct keel_worker *worker);
#define KEEL_PENDING_SENDS (KEEL_PENDING_CMA | KEEL_PENDING_SEND_CQ | KEEL_PENDING_SHM_ACKS)

/* Where a poll of all queues of one kind has got to. */
struct keel_cursor {
	unsigned int adapters_left; /* a bit for each */
	struct keel_shm_cursor shm;
};

KEEL_INLINE bool keel_poll_has_completion(enum keel_source source, void *queue)
{
	if (source == KEEL_SOURCE_SHM)
		return keel_shm_has_record(queue);
	if (source == KEEL_SOURCE_TABLE)
		return ((struct keel_interface *)queue)->resources->fabric->has_completion(queue);
	return keel_driver_has_wc((enum keel_driver)source,
				  &((struct keel_rc_rail *)queue)->queues);
}

KEEL_INLINE bool keel_poll_uses_rings(const struct keel_interface *interface)
{
	return interface->shm.has_connected && (!keel_shm_is_quiet(&interface->shm) ||
						(interface->pending & KEEL_PENDING_DOORBELL));
}

/* False if no queue of this kind can have anything. */
KEEL_INLINE bool keel_poll_uses(enum keel_source source, const struct keel_interface *interface)
{
	return source == KEEL_SOURCE_SHM ? keel_poll_uses_rings(interface)
					 : interface->polled[source];
}

KEEL_INLINE struct keel_cursor keel_poll_start(enum keel_source source,
					       const struct keel_interface *interface)
{
	return (struct keel_cursor){
		.adapters_left = source == KEEL_SOURCE_SHM ? 0 : interface->polled[source]};
}

/* The next queue that has a completion, or NULL. */
KEEL_INLINE void *keel_poll_next_queue(enum keel_source source, struct keel_interface *interface,
				       struct keel_cursor *cursor)
{
	if (source == KEEL_SOURCE_SHM)
		return keel_shm_next_ring(interface, &cursor->shm);
	while (cursor->adapters_left) {
		void *queue =
			source == KEEL_SOURCE_TABLE ? (void *)interface : interface->rc.rails[__builtin_ctz(cursor->adapters_left)];

		cursor->adapters_left &= cursor->adapters_left - 1;
		if (keel_poll_has_completion(source, queue))
			return queue;
	}
	return NULL;
}

/* Whether a poll of this kind may stop between two queues, as the next one goes on from there. */
KEEL_INLINE bool keel_poll_can_resume(enum keel_source source)
{
	return source == KEEL_SOURCE_SHM;
}

KEEL_INLINE void keel_poll_end(enum keel_source source, struct keel_interface *interface,
			       const struct keel_cursor *cursor)
{
	if (source == KEEL_SOURCE_SHM)
		keel_shm_end_poll(interface, &cursor->shm);
}

/* Whether the few queues that the fast poll reads are empty, and no doorbell bit is set. */
KEEL_INLINE bool keel_poll_is_quiet(const struct keel_interface *interface)
{
	return !keel_direct_has_wc(interface->fast_queues) && keel_shm_is_quiet(&interface->shm);
}

/*
 * The first of those queues that has a completion, and its kind. If there is none, but another
 * queue has announced something, the kind is one that the fast poll does not read.
 */
KEEL_INLINE bool keel_poll_find_fast(struct keel_interface *interface, enum keel_source *source,
				     void **queue)
{
	if (keel_direct_has_wc(interface->fast_queues)) {
		*source = interface->fast_source == KEEL_SOURCE_MLX5 ? KEEL_SOURCE_MLX5
								     : KEEL_SOURCE_MLX4;
		*queue = interface->rc.primary;
		return true;
	}
	*queue = keel_shm_find_polled(&interface->shm);
	*source = *queue ? KEEL_SOURCE_SHM : KEEL_SOURCE_TABLE;
	return *queue || keel_shm_doorbell_is_set(&interface->shm);
}

KEEL_INLINE const struct keel_header *keel_packet_header(const struct keel_packet *packet)
{
	return (const struct keel_header *)packet->body - 1;
}

/*
 * For a queue that has a completion: shows it if it is its session's next packet, with its type and
 * length unchecked. With `fast`, a packet that involves an ack shows as one of an unknown type.
 */
KEEL_INLINE bool keel_poll_peek(enum keel_source source, void *queue, bool fast,
				struct keel_packet *packet)
{
	const struct keel_header *header;
	const struct keel_session *session;
	struct keel_lane *lane;
	uint32_t length;

	if (source == KEEL_SOURCE_SHM) {
		const struct keel_shm_reader *ring = queue;
		const struct keel_shm_record *record = ring->next_record;

		*packet = (struct keel_packet){keel_lane_peer(ring->lane), record->body,
					       record->length, record->type};
		return true;
	}
	if (source == KEEL_SOURCE_TABLE)
		lane = ((struct keel_interface *)queue)
			       ->resources->fabric->peek_packet(queue, &header, &length);
	else
		lane = keel_rc_peek_packet((enum keel_driver)source, queue, &header, &length);
	if (source == KEEL_SOURCE_MLX5 && !fast && !lane)
		lane = keel_dc_peek_packet(queue, &header, &length);
	if (keel_unlikely(!lane))
		return false;
	/* `received` and `eager_acks` are adjacent, so one 32-bit comparison checks both. */
	session = &keel_lane_peer(lane)->session;
	if (keel_unlikely(header->sequence !=
			  (session->received | (fast ? (uint32_t)session->eager_acks << 16 : 0))))
		return false;
	*packet = (struct keel_packet){keel_lane_peer(lane), (const uint8_t *)(header + 1),
				       length - sizeof(*header),
				       header->type | (fast ? header->flags << 8 : 0)};
	return true;
}

/* Whether a packet that the peek has shown is the protocols', and of a possible length. */
KEEL_INLINE bool keel_packet_is_sound(const struct keel_packet *packet)
{
	return packet->type < KEEL_FIRST_SESSION_TYPE && packet->length <= KEEL_MAX_BODY;
}

/* Whether a middle fragment that is longer than any other packet may come from this queue. */
KEEL_INLINE bool keel_poll_fits_fragment(enum keel_source source, const void *queue,
					 uint32_t length)
{
	const struct keel_shm_reader *ring = queue;

	return source == KEEL_SOURCE_SHM &&
	       length <= keel_shm_longest_fragment(ring->mask, ring->next_mark - 1);
}

/* `fast` is as for the peek, and also promises that the body is short. */
KEEL_INLINE void keel_poll_consume(enum keel_source source, void *queue, bool fast,
				   const struct keel_packet *packet)
{
	struct keel_peer *peer = packet->peer;

	if (source == KEEL_SOURCE_SHM) {
		keel_shm_consume(queue,
				 fast ? KEEL_CACHE_LINE : keel_shm_record_size(packet->length));
		/* Long packets are handed back one by one, so that both sides' copies overlap. */
		if (!fast && packet->length >= KEEL_MAX_PAYLOAD && keel_shm_release(queue))
			keel_peer_wake(peer);
		return;
	}
	if (!fast && keel_unlikely(keel_packet_header(packet)->flags & KEEL_WANTS_ACK)) {
		peer->session.ack_due = true;
		keel_session_schedule(peer);
	}
	keel_session_advance(&peer->session, keel_packet_header(packet));
	if (source == KEEL_SOURCE_TABLE)
		peer->lane.transport->consume_packet(queue);
	else
		keel_driver_consume((enum keel_driver)source,
				    &((struct keel_rc_rail *)queue)->queues, true);
	if (!fast && peer->session.eager_acks)
		keel_session_take_acks(peer);
}

/* Must follow a queue's last consumed packet. Returns a peer that keel_peer_wake() must wake. */
KEEL_INLINE struct keel_peer *keel_poll_release(enum keel_source source, void *queue)
{
	if (source != KEEL_SOURCE_SHM || !keel_shm_release(queue))
		return NULL;
	return keel_lane_peer(((struct keel_shm_reader *)queue)->lane);
}

/* The first cache lines of a packet can be on their way while it is matched. */
KEEL_INLINE void keel_poll_fetch_ahead(enum keel_source source, const void *queue)
{
	if (source == KEEL_SOURCE_SHM)
		keel_shm_fetch_ahead(((const struct keel_shm_reader *)queue)->next_record);
}

/* Upkeep, once in many polls. */
static inline void keel_poll_tick(struct keel_worker *worker)
{
	keel_shm_tick(&worker->interface);
	if (worker->interface.rc.polled_for_bulk)
		keel_rc_tick(&worker->interface);
}

#endif
