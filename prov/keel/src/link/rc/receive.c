/* SPDX-License-Identifier: BSD-2-Clause */
/* Completions other than packets for the layer above. */
#include "link/rc/receive.h"

#include "hca/status.h"
#include "link/rc/rc.h"

static void free_one_by_one(struct keel_rc *rc, struct keel_rc_connection *connection,
			    uint16_t count)
{
	for (; count; count--) {
		struct keel_rc_packet *packet = connection->retained;

		connection->retained = packet->next;
		if (packet == connection->replay)
			connection->replay = packet->next;
		if (packet->length <= KEEL_INLINE_LIMIT) {
			keel_pool_put(&rc->small_packets, packet);
		} else {
			keel_rc_free_bounce(rc, packet);
			connection->bounces--;
		}
	}
}

/* The pool links its items as the connection does. */
static void free_small_packets(struct keel_rc *rc, struct keel_rc_connection *connection,
			       uint16_t count)
{
	struct keel_rc_packet *first = connection->retained, *last = first;

	if (connection->acknowledged == connection->sent)
		last = container_of(connection->retained_end, struct keel_rc_packet, next);
	else
		while (--count)
			last = last->next;
	connection->retained = last->next;
	keel_pool_put_chain(&rc->small_packets, first, last);
}

void keel_rc_acknowledge(struct keel_rc_connection *connection, uint16_t received)
{
	struct keel_link_peer *peer = keel_rc_peer(connection);
	uint16_t count = received - connection->acknowledged;

	if (keel_unlikely(count > (uint16_t)(connection->sent - connection->acknowledged))) {
		connection->reported = connection->acknowledged;
		return;
	}
	if ((uint16_t)(connection->asked - connection->acknowledged) <= count)
		connection->asked = received;
	connection->reported = connection->acknowledged = received;
	if (!count)
		return;
	if (connection->bounces || connection->replay)
		free_one_by_one(&peer->link->rc, connection, count);
	else
		free_small_packets(&peer->link->rc, connection, count);
	if (!connection->retained)
		connection->retained_end = &connection->retained;
	connection->prompt = connection->bounces || peer->awaits_ack;
	if (peer->awaits_ack)
		keel_link_raise(peer->link, peer, KEEL_EVENT_ACKNOWLEDGED);
}

KEEL_INLINE void handle_link_packet(struct keel_link_peer *peer, const struct keel_work *work)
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

KEEL_INLINE void handle_sent(struct keel_rc_connection *connection, const struct keel_work *work)
{
	struct keel_queues *queues = &connection->rail->queues;

	keel_qp_complete(queues, &connection->qp,
			 keel_driver_send_end(queues, &connection->qp, work));
	/* The run may have been cut short for lack of room. */
	if (queues->driver == KEEL_DRIVER_MLX5 && keel_qp_has_plain(&connection->qp) &&
	    keel_qp_signal_interval(queues, &connection->qp) == connection->qp.size / 2) {
		keel_qp_end_plain(queues, &connection->qp);
		keel_rc_grant_plain(&connection->rail->link->rc, connection);
	}
	if (keel_unlikely(connection->unproven))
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

static KEEL_COLD void handle_failure(struct keel_link_peer *peer, struct keel_work work)
{
	struct keel_rc_connection *connection = &peer->rc;
	struct keel_queues *queues = &connection->rail->queues;
	char fault[KEEL_FAULT_TEXT_SIZE];
	int error = request_error(work.status);

	if (work.kind == KEEL_WORK_SEND_FAILED) {
		uint16_t end = keel_driver_send_end(queues, &connection->qp, &work);

		keel_qp_complete(queues, &connection->qp, end);
		/* Requests fail in order, so those before the first have reached the peer. */
		if (!connection->has_failed_request)
			connection->delivered_end = connection->qp.completed_slots - 1;
		connection->has_failed_request = true;
		connection->timed_out |= work.status == IBV_WC_RETRY_EXC_ERR;
		if (error)
			keel_rc_blame_chunk(connection, end, error);
	} else if (work.status == IBV_WC_REM_ABORT_ERR) {
		/* The sender broke off a packet, and will send it again. */
		return;
	}
	keel_status_text(work.status, work.vendor_code, fault);
	keel_rc_recover(peer,
			work.status == IBV_WC_WR_FLUSH_ERR || error == FI_EACCES ? NULL : fault);
}

KEEL_INLINE void handle(enum keel_driver driver, struct keel_rc_rail *rail,
			const struct keel_work *work)
{
	/* Without a peer, it is left over from a queue pair that has been destroyed. */
	struct keel_link_peer *peer = keel_rc_peer_with(rail, work->qp_number);

	if (peer && work->kind == KEEL_WORK_SENT)
		handle_sent(&peer->rc, work);
	else if (peer && work->kind == KEEL_WORK_RECEIVED)
		handle_link_packet(peer, work);
	else if (peer)
		handle_failure(peer, *work);
	keel_driver_consume(driver, &rail->queues, keel_work_is_receive(work));
}

KEEL_INLINE void handle_next(enum keel_driver driver, struct keel_rc_rail *rail)
{
	struct keel_work work = {0};

	if (keel_driver_peek(driver, &rail->queues, &work))
		handle(driver, rail, &work);
}

void keel_rc_handle_other(struct keel_rc_rail *rail)
{
	if (rail->queues.driver == KEEL_DRIVER_MLX5)
		handle_next(KEEL_DRIVER_MLX5, rail);
	else
		handle_next(rail->queues.driver, rail);
}

bool keel_rc_reap_sends(struct keel_link *link)
{
	struct keel_work work = {0};
	bool worked = false;

	link->attention &= ~KEEL_ATTEND_SENDS;
	for (size_t i = 0; i < count_of(link->rc.rails); i++) {
		struct keel_rc_rail *rail = link->rc.rails[i];

		if (!rail)
			continue;
		for (; keel_driver_peek_send(&rail->queues, &work); worked = true)
			handle(KEEL_DRIVER_VERBS, rail, &work);
		keel_rc_watch_sends(rail->queues.driver, rail);
	}
	return worked;
}
