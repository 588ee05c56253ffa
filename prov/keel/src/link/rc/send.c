/* SPDX-License-Identifier: BSD-2-Clause */
/* What the RC link sends by itself: acknowledgements, replays, probes and goodbyes. */
#include "link/rc/send.h"

#include "link/rc/rc.h"

static bool has_spare_room(const struct keel_rc_connection *connection)
{
	return keel_qp_room(&connection->qp) > 0 && connection->rail->queues.credits > 0;
}

/* Before posting a one-slot request whose loss does the peer no harm. */
static void mark_optional(struct keel_rc_connection *connection)
{
	uint32_t posted = keel_qp_posted(&connection->qp);

	if (posted != connection->optional_end)
		connection->optional_start = posted;
	connection->optional_end = posted + 1;
}

bool keel_rc_owes_after(const struct keel_rc_connection *connection, uint32_t position)
{
	uint32_t posted = keel_qp_posted(&connection->qp);
	uint32_t owed = posted == connection->optional_end ? connection->optional_start : posted;

	return (int32_t)(owed - position) > 0 || connection->replay || connection->ack_due;
}

bool keel_rc_send_control(struct keel_rc_connection *connection, uint8_t type)
{
	struct keel_queues *queues = &connection->rail->queues;
	_Alignas(16) uint8_t frame[KEEL_MLX5_BLOCK] = {0};
	struct keel_rc_header header = {type, keel_rc_peer(connection)->holds ? KEEL_RC_HOLDS : 0,
					0, connection->sent, connection->received};

	if (!has_spare_room(connection))
		return false;
	if (!connection->ack_due)
		mark_optional(connection);
	memcpy(frame + KEEL_INLINE_HEADROOM, &header, sizeof(header));
	keel_driver_send_inline(queues->driver, queues, &connection->qp, frame, sizeof(header),
				type == KEEL_RC_GOODBYE ? KEEL_SIGNAL_ALWAYS : KEEL_SIGNAL_IF_DUE);
	keel_rc_watch_sends(queues->driver, connection->rail);
	connection->ack_due = connection->hold_changed = false;
	return true;
}

void keel_rc_post_transfer(struct keel_rc_connection *connection,
			   const struct keel_transfer *transfer)
{
	struct keel_rc_rail *rail = connection->rail;

	keel_driver_post_transfer(&rail->queues, &connection->qp, transfer);
	keel_rc_watch_sends(rail->queues.driver, rail);
}

/* The peer's adapter answers an empty write even while its process is stopped. */
void keel_rc_send_probe(struct keel_rc_connection *connection)
{
	static const struct keel_transfer nothing = {.opcode = IBV_WR_RDMA_WRITE};

	if (connection->state == KEEL_RC_DRAINING ? has_spare_room(connection)
						  : keel_rc_has_room(connection)) {
		mark_optional(connection);
		keel_rc_post_transfer(connection, &nothing);
	}
}

static bool replay(struct keel_link *link, struct keel_rc_connection *connection)
{
	for (struct keel_rc_packet *packet; (packet = connection->replay);) {
		if (!keel_rc_has_room(connection))
			return false;
		packet->header.received = connection->received;
		keel_rc_post(connection->rail->queues.driver, connection, packet, packet->length,
			     KEEL_SIGNAL_IF_DUE);
		connection->replay = packet->next;
		link->stats.replayed_packets++;
	}
	connection->open = true;
	return true;
}

/* Returns false if something is left for later. */
static bool serve(struct keel_link *link, struct keel_rc_connection *connection)
{
	/* After a goodbye, the peer takes nothing more. */
	connection->ack_due &= !connection->goodbye_sent;
	if (connection->state != KEEL_RC_CONNECTED || connection->goodbye_sent)
		return true;
	if (connection->ack_due || connection->hold_changed) {
		if (!keel_rc_send_control(connection, KEEL_RC_ACK))
			return false;
		link->stats.acks_sent++;
	}
	return (connection->open || replay(link, connection)) &&
	       (!connection->bulks || keel_rc_post_chunks(connection));
}

bool keel_rc_attend(struct keel_link *link)
{
	struct keel_rc_connection **place = &link->rc.busy;
	bool opened = false;

	while (*place) {
		struct keel_rc_connection *connection = *place;
		bool was_open = connection->open;

		connection->busy = !serve(link, connection);
		opened |= connection->open && !was_open;
		if (connection->busy)
			place = &connection->next_busy;
		else
			*place = connection->next_busy;
	}
	if (!link->rc.busy)
		link->attention &= ~KEEL_ATTEND_RC_BUSY;
	return opened || link->finished_bulks;
}

bool keel_rc_flush(struct keel_link_peer *peer, bool courteous)
{
	struct keel_rc_connection *connection = &peer->rc;

	keel_rc_take_acks(connection);
	if (connection->state == KEEL_RC_DORMANT && connection->has_path &&
	    !connection->goodbye_sent) {
		if (!keel_datagram_has_room(&keel_rc_port_of(peer)->datagrams))
			return !courteous;
		keel_rc_send_step(peer, &connection->path, KEEL_RC_FAREWELL);
		connection->goodbye_sent = true;
	}
	if (connection->ending)
		return true;
	if (connection->state == KEEL_RC_DRAINING)
		return !connection->carried && !connection->undelivered;
	if (connection->state != KEEL_RC_CONNECTED)
		return !connection->undelivered;
	if (connection->open && keel_rc_has_room(connection)) {
		/* The probe needs no receive buffer, so it completes where the goodbye may not. */
		keel_rc_send_probe(connection);
		connection->goodbye_sent = keel_rc_send_control(connection, KEEL_RC_GOODBYE);
		connection->open = false;
		peer->quick_path = FI_KEEL_PATH_NONE;
	}
	/* A completion shows that the peer's adapter holds every packet before it. */
	return connection->goodbye_sent &&
	       (courteous ? connection->qp.tail == connection->qp.head
			  : !keel_rc_owes_after(connection, connection->qp.completed_slots));
}
