/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC link's receiving side. */
#ifndef KEEL_LINK_RC_RECEIVE_H
#define KEEL_LINK_RC_RECEIVE_H

#include "link/rc/send.h"

/* Deals with the next completion, which keel_rc_peek() did not show, and consumes it. */
void keel_rc_handle_other(struct keel_rc_rail *rail);

/* Takes what the CQs that have only sends hold. True if there was anything. */
bool keel_rc_reap_sends(struct keel_link *link);

KEEL_INLINE struct keel_link_peer *keel_rc_peer_with(struct keel_rc_rail *rail, uint32_t qp_number)
{
	struct keel_link_peer **recent = &rail->recent[qp_number % KEEL_RC_RECENT], *peer = *recent;

	KEEL_ASSUME(peer);
	if (keel_likely(peer->rc.qp_number == qp_number))
		return peer;
	peer = keel_map_get(&rail->connections, qp_number);
	if (peer)
		*recent = peer;
	return peer;
}

KEEL_INLINE const struct keel_rc_header *keel_rc_header_of(const struct keel_packet *packet)
{
	return (const struct keel_rc_header *)packet->body - 1;
}

/*
 * As keel_rc_peek(), but the type may be the link's own, and the length may have wrapped below 0.
 * With `plain`, it shows a packet as one of ours only if keel_rc_consume_plain() will do for it.
 */
KEEL_INLINE bool keel_rc_glance(enum keel_driver driver, struct keel_rc_rail *rail, bool plain,
				struct keel_packet *packet)
{
	const struct keel_rc_header *header;
	struct keel_link_peer *peer;
	struct keel_work work;

	if (!keel_driver_peek_receive(driver, &rail->queues, &work))
		return false;
	peer = keel_rc_peer_with(rail, work.qp_number);
	header = (const struct keel_rc_header *)work.data;
	/* Two neighbours at a time take one load and one comparison. */
	if (keel_unlikely(!peer ||
			  header->sequence != (peer->rc.received |
					       (plain ? (uint32_t)peer->rc.prompt << 16 : 0))))
		return false;
	*packet = (struct keel_packet){peer, work.data + sizeof(*header),
				       work.length - sizeof(*header),
				       header->type | (plain ? header->flags << 8 : 0)};
	return true;
}

/* Shows the next completion if it is the packet that its connection expects. */
KEEL_INLINE bool keel_rc_peek(enum keel_driver driver, struct keel_rc_rail *rail,
			      struct keel_packet *packet)
{
	return keel_rc_glance(driver, rail, false, packet) && packet->type < KEEL_FIRST_LINK_TYPE &&
	       (int32_t)packet->length >= 0;
}

KEEL_INLINE void keel_rc_consume_plain(enum keel_driver driver, struct keel_rc_rail *rail,
				       const struct keel_packet *packet)
{
	packet->peer->rc.reported = keel_rc_header_of(packet)->received;
	packet->peer->rc.received++;
	keel_driver_consume(driver, &rail->queues, true);
}

KEEL_INLINE void keel_rc_consume(enum keel_driver driver, struct keel_rc_rail *rail,
				 const struct keel_packet *packet)
{
	struct keel_rc_connection *connection = &packet->peer->rc;

	if (keel_unlikely(keel_rc_header_of(packet)->flags & KEEL_RC_WANTS_ACK)) {
		connection->ack_due = true;
		keel_rc_mark_busy(rail->link, connection);
	}
	keel_rc_consume_plain(driver, rail, packet);
	if (connection->prompt)
		keel_rc_take_acks(connection);
}

#endif
