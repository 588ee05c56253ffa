/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC link's sending side. */
#ifndef KEEL_LINK_RC_SEND_H
#define KEEL_LINK_RC_SEND_H

#include "hca/driver.h"
#include "link/peer.h"

/* What data leaves free, so that acknowledgements never wait behind it. */
#define KEEL_RC_SPARE_SLOTS 4
#define KEEL_RC_SPARE_CREDITS 16

#define KEEL_RC_INLINE_BODY (KEEL_INLINE_LIMIT - sizeof(struct keel_rc_header))

#define KEEL_RC_PLAIN_BODY \
	(KEEL_MLX5_BLOCK - KEEL_MLX5_SEGMENT - KEEL_INLINE_HEADROOM - sizeof(struct keel_rc_header))

KEEL_COLD bool keel_rc_find_bounce(struct keel_link *link,
				   const struct keel_rc_connection *connection);

/* Posts what the busy connections have waiting. True if that made room for the layer above. */
bool keel_rc_attend(struct keel_link *link);

/* Whether a new bulk's first chunk would be posted now. */
bool keel_rc_posts_at_once(const struct keel_rc_connection *connection);

/* Frees the packets before `received`. A number that is stale or ahead of us changes nothing. */
void keel_rc_acknowledge(struct keel_rc_connection *connection, uint16_t received);

KEEL_INLINE void keel_rc_take_acks(struct keel_rc_connection *connection)
{
	if (connection->reported != connection->acknowledged)
		keel_rc_acknowledge(connection, connection->reported);
}

KEEL_INLINE bool keel_rc_has_asked(const struct keel_rc_connection *connection)
{
	return connection->asked != connection->acknowledged;
}

/* After a post that may have been signalled. */
KEEL_INLINE void keel_rc_watch_sends(enum keel_driver driver, const struct keel_rc_rail *rail)
{
	if (driver != KEEL_DRIVER_MLX5 && rail->queues.awaited_qps)
		rail->link->attention |= KEEL_ATTEND_SENDS;
}

KEEL_INLINE struct keel_link_peer *keel_rc_peer(struct keel_rc_connection *connection)
{
	return container_of(connection, struct keel_link_peer, rc);
}

KEEL_INLINE void keel_rc_mark_busy(struct keel_link *link, struct keel_rc_connection *connection)
{
	if (connection->busy)
		return;
	connection->busy = true;
	connection->next_busy = link->rc.busy;
	link->rc.busy = connection;
	link->attention |= KEEL_ATTEND_RC_BUSY;
}

KEEL_INLINE bool keel_rc_has_room(const struct keel_rc_connection *connection)
{
	return keel_qp_room(&connection->qp) >= KEEL_MAX_REQUEST_SLOTS + KEEL_RC_SPARE_SLOTS &&
	       connection->rail->queues.credits >= KEEL_MAX_REQUEST_SLOTS + KEEL_RC_SPARE_CREDITS;
}

/* The next bounce buffer, which stays in the pool until it is taken. */
KEEL_INLINE struct keel_rc_packet *keel_rc_next_bounce(struct keel_link *link,
						       const struct keel_rc_connection *connection)
{
	if (keel_unlikely(link->rc.bounce_in_use >= link->rc.plentiful_bounces) &&
	    !keel_rc_find_bounce(link, connection))
		return NULL;
	return (struct keel_rc_packet *)link->rc.bounce_buffers.free;
}

KEEL_INLINE void keel_rc_take_bounce(struct keel_rc *rc)
{
	keel_pool_take(&rc->bounce_buffers);
	rc->bounce_in_use++;
}

KEEL_INLINE void keel_rc_free_bounce(struct keel_rc *rc, struct keel_rc_packet *packet)
{
	keel_pool_put(&rc->bounce_buffers, packet);
	rc->bounce_in_use--;
}

KEEL_INLINE uint8_t *keel_rc_reserve(struct keel_link *link, struct keel_rc_connection *connection,
				     uint32_t length)
{
	struct keel_rc_packet *packet;

	keel_rc_take_acks(connection);
	packet = (struct keel_rc_packet *)link->rc.small_packets.free;
	if (keel_unlikely((uint16_t)(connection->sent - connection->acknowledged) >=
				  link->rc.window ||
			  !keel_rc_has_room(connection)))
		return NULL;
	if (length > KEEL_RC_INLINE_BODY)
		packet = keel_rc_next_bounce(link, connection);
	return keel_likely(packet) ? (uint8_t *)packet + offsetof(struct keel_rc_packet, body)
				   : NULL;
}

KEEL_INLINE void keel_rc_post(enum keel_driver driver, struct keel_rc_connection *connection,
			      struct keel_rc_packet *packet, uint32_t length,
			      enum keel_signal signal)
{
	struct keel_rc_rail *rail = connection->rail;

	if (length <= KEEL_INLINE_LIMIT)
		keel_driver_send_inline(driver, &rail->queues, &connection->qp, packet->frame,
					length, signal);
	else
		keel_driver_send_buffer(driver, &rail->queues, &connection->qp, &packet->header,
					length, rail->slabs[packet->slab]->lkey, signal);
	keel_rc_watch_sends(driver, rail);
}

KEEL_INLINE struct keel_rc_packet *keel_rc_retain(struct keel_rc_connection *connection,
						  uint8_t *body, uint32_t type, uint32_t length,
						  bool wants_ack)
{
	struct keel_rc_packet *packet = container_of(body, struct keel_rc_packet, body);
	uint32_t words[2] = {type | (wants_ack ? KEEL_RC_WANTS_ACK : 0) << 8};

	/* The two sequence numbers lie side by side here as they do in the header. */
	memcpy(&words[1], (uint8_t *)connection + offsetof(struct keel_rc_connection, sent),
	       sizeof(words[1]));
	connection->sent++;
	memcpy(&packet->header, &words[0], sizeof(words[0]));
	memcpy((uint8_t *)&packet->header + sizeof(words[0]), &words[1], sizeof(words[1]));
	packet->next = NULL;
	packet->length = length + sizeof(packet->header);
	*connection->retained_end = packet;
	connection->retained_end = &packet->next;
	return packet;
}

_Static_assert(offsetof(struct keel_rc_connection, received) ==
		       offsetof(struct keel_rc_connection, sent) + sizeof(uint16_t),
	       "see keel_rc_retain()");

/* Until the next packet that has to ask for an acknowledgement, tiny ones need no checks. */
KEEL_INLINE void keel_rc_grant_plain(const struct keel_rc *rc,
				     struct keel_rc_connection *connection)
{
	int32_t unacknowledged = (uint16_t)(connection->sent - connection->acknowledged);

	keel_qp_grant_plain(
		&connection->rail->queues, &connection->qp,
		MIN(~unacknowledged & rc->ack_interval_mask, rc->window - unacknowledged),
		KEEL_MAX_REQUEST_SLOTS + KEEL_RC_SPARE_SLOTS);
}

KEEL_INLINE void keel_rc_commit(enum keel_driver driver, struct keel_link *link,
				struct keel_rc_connection *connection, uint8_t *body, uint32_t type,
				uint32_t length, bool wants_ack)
{
	int32_t unacknowledged = (uint16_t)(connection->sent + 1 - connection->acknowledged);
	struct keel_rc *rc = &link->rc;
	enum keel_signal signal = KEEL_SIGNAL_IF_DUE;
	int32_t mask = rc->ack_interval_mask;

	connection->prompt |= wants_ack;
	if (length <= KEEL_RC_INLINE_BODY) {
		keel_pool_take(&rc->small_packets);
		link->stats.inline_packets++;
	} else {
		keel_rc_take_bounce(rc);
		connection->bounces++;
		connection->prompt = true;
		wants_ack |= rc->bounce_in_use > rc->scarce_bounces;
	}
	/* Traffic in the other direction usually acknowledges before it comes to this. */
	wants_ack |= !(unacknowledged & mask) ||
		     (unacknowledged > mask && !keel_rc_has_asked(connection));
	if (wants_ack)
		connection->asked = connection->sent + 1;
	/* A signal that would break the next run comes with it. */
	if (!(unacknowledged & mask) &&
	    keel_qp_until_signal(&connection->rail->queues, &connection->qp) <= mask + 1)
		signal = KEEL_SIGNAL_ALWAYS;
	connection->ack_due = false;
	++*(driver == KEEL_DRIVER_MLX5 ? &link->stats.mlx5_packets : &link->stats.verbs_packets);
	keel_rc_post(driver, connection, keel_rc_retain(connection, body, type, length, wants_ack),
		     length + sizeof(struct keel_rc_header), signal);
}

/* The same two steps for a packet of one mlx5 block, as long as the run lasts. */
KEEL_INLINE uint8_t *keel_rc_reserve_plain(struct keel_link *link,
					   struct keel_rc_connection *connection)
{
	uint8_t *packet = (uint8_t *)link->rc.small_packets.free;

	if (keel_unlikely(!packet || !keel_qp_has_plain(&connection->qp)))
		return NULL;
	/* Now, while the compiler still knows what the list holds. */
	keel_pool_take(&link->rc.small_packets);
	return packet + offsetof(struct keel_rc_packet, body);
}

KEEL_INLINE void keel_rc_commit_plain(enum keel_driver driver,
				      struct keel_rc_connection *connection, uint8_t *body,
				      uint32_t type, uint32_t length, bool wants_ack)
{
	struct keel_rc_packet *packet = keel_rc_retain(connection, body, type, length, wants_ack);

	if (wants_ack)
		connection->prompt = true;
	keel_driver_send_inline(driver, &connection->rail->queues, &connection->qp, packet->frame,
				length + sizeof(packet->header), KEEL_SIGNAL_PLAIN);
}

#endif
