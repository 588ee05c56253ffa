/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC link's receiving side. */
#ifndef KEEL_LINK_RC_RECEIVE_H
#define KEEL_LINK_RC_RECEIVE_H

#include "link/rc/send.h"

/* Deals with the next completion, which keel_rc_peek() did not show, and consumes it. */
void keel_rc_handle_other(struct keel_rc_rail *rail);

/* Frees the packets before `received`. A number that is stale or ahead of us changes nothing. */
void keel_rc_acknowledge(struct keel_rc_connection *connection, uint16_t received);

/* Shows the next completion if it is the packet that its connection expects. */
KEEL_INLINE bool keel_rc_peek(enum keel_driver driver, struct keel_rc_rail *rail,
			      struct keel_packet *packet)
{
	const struct keel_rc_header *header;
	struct keel_link_peer *peer;
	struct keel_work work;

	if (!keel_driver_peek_receive(driver, &rail->queues, &work))
		return false;
	if (work.qp_number != rail->recent_number) {
		peer = keel_map_get(&rail->connections, work.qp_number);
		if (keel_unlikely(!peer))
			return false;
		rail->recent = peer;
		rail->recent_number = work.qp_number;
	}
	peer = rail->recent;
	header = (const struct keel_rc_header *)work.data;
	if (keel_unlikely(work.length < sizeof(*header) || header->sequence != peer->rc.received))
		return false;
	*packet = (struct keel_packet){peer, work.data + sizeof(*header),
				       work.length - sizeof(*header), header->type};
	return header->type < KEEL_FIRST_LINK_TYPE;
}

KEEL_INLINE const struct keel_rc_header *keel_rc_header_of(const struct keel_packet *packet)
{
	return (const struct keel_rc_header *)packet->body - 1;
}

KEEL_INLINE void keel_rc_consume(enum keel_driver driver, struct keel_rc_rail *rail,
				 const struct keel_packet *packet)
{
	const struct keel_rc_header *header = keel_rc_header_of(packet);
	struct keel_rc_connection *connection = &packet->peer->rc;
	uint16_t received = header->received;

	connection->received++;
	if (keel_unlikely(header->flags & KEEL_RC_WANTS_ACK)) {
		connection->ack_due = true;
		keel_rc_mark_busy(rail->link, connection);
	}
	keel_driver_consume(driver, &rail->queues, true);
	if (received != connection->acknowledged)
		keel_rc_acknowledge(connection, received);
}

#endif
