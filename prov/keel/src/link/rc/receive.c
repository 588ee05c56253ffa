/* SPDX-License-Identifier: BSD-2-Clause */
/* Completions other than packets for the layer above. */
#include "link/rc/receive.h"

#include "hca/status.h"
#include "link/rc/rc.h"

void keel_rc_acknowledge(struct keel_rc_connection *connection, uint16_t received)
{
	struct keel_link_peer *peer = keel_rc_peer(connection);
	struct keel_rc_packet *packet = connection->retained;
	struct keel_rc *rc = &peer->link->rc;
	uint16_t count = received - connection->acknowledged;

	if (keel_unlikely(count > (uint16_t)(connection->sent - connection->acknowledged)))
		return;
	connection->acknowledged = received;
	for (; count; count--) {
		struct keel_rc_packet *next = packet->next;

		if (keel_unlikely(packet == connection->replay))
			connection->replay = next;
		if (keel_likely(packet->length <= KEEL_INLINE_LIMIT))
			keel_pool_put(&rc->small_packets, packet);
		else
			keel_rc_free_bounce(rc, packet);
		packet = next;
	}
	connection->retained = packet;
	if (!packet)
		connection->retained_end = &connection->retained;
	if (peer->awaits_ack)
		keel_link_raise(peer->link, peer, KEEL_EVENT_ACKNOWLEDGED);
}

static void handle_link_packet(struct keel_link_peer *peer, const struct keel_work *work)
{
	const struct keel_rc_header *header = (const struct keel_rc_header *)work->data;

	if (peer->rc.ending == FI_EIO)
		return;
	if (work->length < sizeof(*header) ||
	    (header->type != KEEL_RC_ACK && header->type != KEEL_RC_GOODBYE)) {
		keel_link_reject(peer, "a packet that is malformed or out of sequence");
		return;
	}
	keel_rc_acknowledge(&peer->rc, header->received);
	peer->rc.held = (header->flags & KEEL_RC_HOLDS) && peer->rc.state != KEEL_RC_DRAINING;
	if (peer->rc.held)
		peer->quick_path = FI_KEEL_PATH_NONE;
	if (header->type == KEEL_RC_GOODBYE)
		keel_rc_end(peer, FI_ECONNRESET);
}

static void handle_sent(struct keel_rc_connection *connection, const struct keel_work *work)
{
	struct keel_queues *queues = &connection->rail->queues;

	keel_qp_complete(queues, &connection->qp,
			 keel_driver_send_end(queues, &connection->qp, work));
	if (keel_unlikely(connection->silent_since))
		keel_rc_path_works(connection);
	if (connection->chunk_count)
		keel_rc_complete_chunks(connection);
}

/* The error for a request that is itself at fault, and would fail again; otherwise 0. */
static int request_error(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
		return FI_EACCES;
	case IBV_WC_LOC_LEN_ERR:
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		return FI_EIO;
	default:
		return 0;
	}
}

static KEEL_COLD void handle_failure(struct keel_link_peer *peer, const struct keel_work *work)
{
	struct keel_rc_connection *connection = &peer->rc;
	struct keel_queues *queues = &connection->rail->queues;
	char fault[KEEL_FAULT_TEXT_SIZE];
	int error = request_error(work->status);

	if (work->kind == KEEL_WORK_SEND_FAILED) {
		uint16_t end = keel_driver_send_end(queues, &connection->qp, work);

		keel_qp_complete(queues, &connection->qp, end);
		if (error)
			keel_rc_blame_chunk(connection, end, error);
	} else if (work->status == IBV_WC_REM_ABORT_ERR) {
		/* The sender broke off a packet, and will send it again. */
		return;
	}
	keel_status_text(work->status, work->vendor_code, fault);
	keel_rc_recover(peer,
			work->status == IBV_WC_WR_FLUSH_ERR || error == FI_EACCES ? NULL : fault);
}

void keel_rc_handle_other(struct keel_rc_rail *rail)
{
	struct keel_queues *queues = &rail->queues;
	struct keel_link_peer *peer;
	struct keel_work work;

	if (!keel_driver_peek(queues->driver, queues, &work))
		return;
	/* Without a peer, it is left over from a queue pair that has been destroyed. */
	peer = keel_map_get(&rail->connections, work.qp_number);
	if (peer && work.kind == KEEL_WORK_SENT)
		handle_sent(&peer->rc, &work);
	else if (peer && work.kind == KEEL_WORK_RECEIVED)
		handle_link_packet(peer, &work);
	else if (peer)
		handle_failure(peer, &work);
	keel_driver_consume(queues->driver, queues, keel_work_is_receive(&work));
}
