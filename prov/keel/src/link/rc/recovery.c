/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes a queue pair down without losing or repeating a packet, and carries on with the next. */
#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "hca/pinned.h"
#include "link/rc/rc.h"
#include "link/rc/receive.h"

#define DRAIN_INTERVAL (2 * KEEL_MILLISECOND)
#define FIRMWARE_INTERVAL (50 * KEEL_MILLISECOND)

/* Some drivers never raise LAST_WQE_REACHED. */
#define DRAIN_PATIENCE KEEL_SECOND

/* Pulls up everything that is in the CQ now. False if the layer above cannot take it yet. */
static bool empty_cq(struct keel_rc_rail *rail)
{
	struct keel_queues *queues = &rail->queues;

	keel_rc_reap_sends(rail->link);
	/* Each round takes at least one completion, and other peers may keep adding theirs. */
	for (int rounds = queues->cq->cqe; rounds && keel_driver_has_work(queues->driver, queues);
	     rounds--)
		if (!rail->link->progress(rail->link))
			return false;
	return true;
}

static void release(struct keel_link_peer *peer, int error)
{
	struct keel_rc_connection *connection = &peer->rc;
	uint16_t acknowledged = connection->acknowledged;

	keel_timer_cancel(keel_link_service(peer->link), &connection->timer);
	free(connection->fault);
	connection->fault = NULL;
	keel_rc_forget_deferred(peer);
	keel_rc_end_call(peer);
	connection->state = KEEL_RC_ENDED;
	connection->open = false;
	keel_rc_rewind_bulks(connection, error);
	for (const struct keel_rc_packet *packet = connection->retained; packet;
	     packet = packet->next)
		peer->lost_injects[packet->header.type & 1] += packet->header.injected;
	/* Frees the retained packets, which the peer has not acknowledged for all that. */
	keel_rc_acknowledge(connection, connection->sent);
	connection->sent = connection->reported = connection->acknowledged = acknowledged;
}

static void finish_drain(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	keel_rc_take_acks(connection);
	keel_rc_rewind_bulks(connection, 0);
	connection->goodbye_sent = false;
	if (connection->ending) {
		release(peer, connection->ending);
		keel_link_gone(peer, connection->ending);
	} else if (!keel_rc_out_of_patience(peer)) {
		keel_rc_reconnect(peer);
	}
}

/* Whether a command that began at `start` must be tried again. A dead adapter gets none. */
static bool is_refused(struct keel_link_peer *peer, int32_t result, uint64_t start)
{
	/* These commands look up no neighbour, so a timeout is the firmware's. */
	int error = result == -ETIMEDOUT ? EBUSY : -MIN(result, 0);

	keel_rc_command_failed(peer->link->domain, peer->rc.rail->queues.adapter, error, start);
	return keel_refusal_may_pass(error) || error == EIO;
}

/* Until the adapter has confirmed the stop, old requests may still land. */
static void stop(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	uint64_t start = keel_now();

	if (connection->rail->queues.adapter->dead ||
	    is_refused(peer, keel_qp_stop(&connection->qp), start))
		return;
	connection->stopped = true;
	connection->drain_deadline = keel_now() + DRAIN_PATIENCE;
	/* Unsignalled requests that succeeded are not flushed. One more, which is, frees them all.
	 */
	if (connection->qp.tail != connection->qp.head)
		keel_rc_send_probe(connection);
}

/* Notes how far the peer's requests have got. False if the firmware must be asked again. */
static bool write_receipt(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	const struct keel_adapter *adapter = connection->rail->queues.adapter;
	uint64_t start = keel_now();
	int32_t psn = -ENODEV;

	if (!connection->qp_epoch)
		return true;
	if (!adapter->dead && adapter->reports_psn)
		psn = keel_qp_expected_psn(&connection->qp);
	if (is_refused(peer, psn, start))
		return false;
	/* After a handshake that broke off, the peer may still need the receipt before. */
	if (connection->carried || (uint32_t)psn != connection->remote_first_psn)
		connection->receipt = (struct keel_rc_receipt){
			connection->qp_epoch, psn < 0 ? KEEL_RC_UNKNOWN_PSN : (uint32_t)psn};
	return true;
}

/* Notes what a queue pair that could send has left undone. */
static void take_stock(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	connection->sent_epoch = connection->qp_epoch;
	connection->sent_psn = keel_qp_next_psn(&connection->qp);
	connection->undelivered = keel_rc_owes_after(
		connection, connection->has_failed_request ? connection->delivered_end
							   : connection->qp.completed_slots);
	keel_rc_judge_path(peer);
}

static void drain_expired(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, rc.timer);
	struct keel_rc_connection *connection = &peer->rc;
	struct keel_service *service = keel_link_service(peer->link);
	bool dead = connection->rail->queues.adapter->dead;

	if (!connection->stopped && !dead) {
		stop(peer);
		keel_timer_start(service, timer,
				 connection->stopped ? DRAIN_INTERVAL : FIRMWARE_INTERVAL);
		return;
	}
	if (!empty_cq(connection->rail) ||
	    (!dead && keel_now() < connection->drain_deadline &&
	     (!connection->receives_drained || connection->qp.tail != connection->qp.head))) {
		keel_timer_start(service, timer, DRAIN_INTERVAL);
		return;
	}
	if (!write_receipt(peer)) {
		keel_timer_start(service, timer, FIRMWARE_INTERVAL);
		return;
	}
	if (connection->carried)
		take_stock(peer);
	keel_rc_destroy_qp(peer);
	/* The adapter may hand out the same number again, so no completion may outlive it. */
	empty_cq(connection->rail);
	finish_drain(peer);
}

void keel_rc_note_fault(struct keel_rc_connection *connection, const char *fault)
{
	free(connection->fault);
	connection->fault = strdup(fault);
	connection->path_failed = connection->avoids_path = true;
}

void keel_rc_recover(struct keel_link_peer *peer, const char *fault)
{
	KEEL_UNCANCELLABLE;
	struct keel_rc_connection *connection = &peer->rc;

	if (!connection->qp.verbs)
		return;
	/* Some drivers only flush the queue pair when its port goes down. */
	if (!fault && !connection->fault && !keel_rc_port_of(peer)->datagrams.port->active)
		fault = KEEL_RC_PORT_DOWN;
	if (fault)
		keel_rc_note_fault(connection, fault);
	if (connection->state == KEEL_RC_DRAINING)
		return;
	/* Until it is connected, a queue pair takes no buffer from the SRQ. */
	connection->receives_drained = connection->state < KEEL_RC_ACCEPT_SENT;
	connection->state = KEEL_RC_DRAINING;
	connection->open = false;
	peer->quick_path = FI_KEEL_PATH_NONE;
	connection->timer.expired = drain_expired;
	keel_timer_start(keel_link_service(peer->link), &connection->timer, DRAIN_INTERVAL);
	connection->held = false;
	stop(peer);
}

void keel_rc_park(struct keel_link_peer *peer)
{
	peer->rc.parking = peer->rc.parked = true;
	peer->rc.silent_since = 0;
	peer->link->stats.idle_closes++;
	keel_rc_recover(peer, NULL);
}

void keel_rc_end(struct keel_link_peer *peer, int error)
{
	struct keel_rc_connection *connection = &peer->rc;

	if (connection->state == KEEL_RC_ENDED)
		return;
	/* A goodbye that turns up in the drain explains whatever went wrong before. */
	if (!connection->ending || error == FI_ECONNRESET)
		connection->ending = error;
	if (connection->qp.verbs)
		keel_rc_recover(peer, NULL);
	else
		finish_drain(peer);
}

void keel_rc_disconnect(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	keel_rc_take_acks(connection);
	if (connection->has_path && !connection->ending &&
	    (!connection->goodbye_sent || connection->qp.tail != connection->qp.head))
		keel_rc_send_step(peer, &connection->path, KEEL_RC_FAREWELL);
	keel_rc_destroy_qp(peer);
	release(peer, FI_ECANCELED);
}

static void plan_tending(struct keel_link_peer *peer);

static void send_the_rest(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, rc.timer);

	peer->link->progress(peer->link);
	if (peer->rc.state == KEEL_RC_CONNECTED)
		plan_tending(peer);
}

static void look_for_home(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, rc.timer);

	keel_rc_ping_home(peer);
	plan_tending(peer);
}

/* What a connection needs after a recovery, though the application may not call for hours. */
static void plan_tending(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	struct keel_service *service = keel_link_service(peer->link);

	if (connection->replay || peer->injected_bulks) {
		connection->timer.expired = send_the_rest;
		keel_timer_start(service, &connection->timer, DRAIN_INTERVAL);
	} else if (keel_rc_is_away(connection)) {
		connection->timer.expired = look_for_home;
		keel_timer_start(service, &connection->timer, keel_rc_ping_interval(connection));
	} else {
		keel_timer_cancel(service, &connection->timer);
	}
}

static void note_recovery(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	bool back = connection->was_away && !keel_rc_is_away(connection);

	connection->recoveries++;
	peer->link->stats.recoveries++;
	peer->link->stats.failbacks += back;
	connection->futile_recoveries++;
	if (connection->path_failed)
		keel_rc_report_recovery(peer, connection->fault ? connection->fault : "a fault");
	else if (back)
		keel_rc_report_recovery(peer, "its first pair of ports came back");
}

void keel_rc_resume(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	connection->state = KEEL_RC_CONNECTED;
	connection->restarts = 0;
	connection->silent_since = 0;
	connection->carried = connection->unproven = true;
	connection->wanted = connection->undelivered = false;
	if (!connection->futile_since)
		connection->needed_since = 0;
	connection->replay = connection->retained;
	connection->hold_changed = peer->holds;
	connection->connected_since = keel_now();
	connection->activity_at_start = keel_rc_activity(connection);
	if (!connection->has_home)
		connection->home = connection->path;
	if (connection->has_home && (!connection->parked || connection->path_failed))
		note_recovery(peer);
	else
		keel_rc_path_works(connection);
	connection->has_home = true;
	connection->parked = false;
	connection->path_failed = connection->avoids_path = false;
	connection->was_away = keel_rc_is_away(connection);
	keel_link_connected(peer);
	keel_rc_mark_busy(peer->link, connection);
	keel_rc_attend(peer->link);
	/*
	 * Handshakes can pass where data does not, so only a completion proves the path. The probe
	 * follows the replay, as it is short enough to pass where long packets vanish.
	 */
	if (connection->unproven)
		keel_rc_send_probe(connection);
	plan_tending(peer);
}
