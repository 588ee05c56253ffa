/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes a queue pair down without losing or repeating a packet, and carries on with the next. */
#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "link/rc/rc.h"
#include "link/rc/receive.h"

#define DRAIN_INTERVAL (2 * KEEL_MILLISECOND)

/* Some drivers never raise LAST_WQE_REACHED. */
#define DRAIN_PATIENCE KEEL_SECOND

static uint64_t peer_timeout(const struct keel_link *link)
{
	return link->domain->params.peer_timeout * KEEL_SECOND;
}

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

static void drain_expired(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, rc.timer);
	struct keel_rc_connection *connection = &peer->rc;
	bool overdue =
		keel_now() >= connection->drain_deadline || connection->rail->queues.adapter->dead;

	if (!empty_cq(connection->rail) ||
	    (!overdue &&
	     (!connection->receives_drained || connection->qp.tail != connection->qp.head))) {
		keel_timer_start(keel_link_service(peer->link), timer, DRAIN_INTERVAL);
		return;
	}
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
	connection->drain_deadline = keel_now() + DRAIN_PATIENCE;
	connection->timer.expired = drain_expired;
	keel_timer_start(keel_link_service(peer->link), &connection->timer, DRAIN_INTERVAL);
	connection->held = false;
	if (keel_qp_stop(&connection->qp))
		keel_rc_adapter_failed(peer->link->domain, connection->rail->queues.adapter,
				       KEEL_RC_NO_COMMANDS);
	/* Unsignalled requests that succeeded are not flushed. One more, which is, frees them all.
	 */
	else if (connection->qp.tail != connection->qp.head)
		keel_rc_send_probe(connection);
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
	if (connection->has_path && !connection->ending && !connection->goodbye_sent)
		keel_rc_send_step(peer, &connection->path,
				  connection->retained ? KEEL_RC_REFUSE : KEEL_RC_FAREWELL);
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
	 * Handshakes can pass where data does not, so only a completion ends the silence. The probe
	 * follows the replay, as it is short enough to pass where long packets vanish.
	 */
	if (connection->silent_since)
		keel_rc_send_probe(connection);
	plan_tending(peer);
}

void keel_rc_path_works(struct keel_rc_connection *connection)
{
	connection->silent_since = 0;
	connection->futile_recoveries = 0;
	if (connection->state != KEEL_RC_CONNECTED)
		return;
	free(connection->fault);
	connection->fault = NULL;
}

bool keel_rc_out_of_patience(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	if (!connection->silent_since)
		connection->silent_since = keel_now();
	if (keel_now() - connection->silent_since < peer_timeout(peer->link))
		return false;
	keel_rc_explain_silence(peer);
	keel_rc_end(peer, FI_ETIMEDOUT);
	return true;
}

/* Firmware that hangs raises no event and completes nothing, so it has to be asked. */
static void check_adapter(struct keel_link_peer *peer)
{
	const struct keel_port *port = keel_rc_port_of(peer)->datagrams.port;
	struct ibv_port_attr attributes;
	int error = ibv_query_port(port->adapter->context, port->number, &attributes);

	if (error == EIO || error == EBUSY)
		keel_rc_adapter_failed(peer->link->domain, port->adapter, KEEL_RC_NO_COMMANDS);
}

/* An idle queue pair never notices that its peer is dead. */
void keel_rc_check_liveness(struct keel_timer *timer)
{
	struct keel_link *link = container_of(timer, struct keel_link, rc.liveness);
	bool checked[KEEL_MAX_PORTS] = {false};
	struct keel_link_peer *peer;

	/* A shortage that lowered the cap may be over. */
	keel_rc_reset_capacity(link);
	LL_FOREACH(link->peers, peer) {
		struct keel_rc_connection *connection = &peer->rc;

		if (connection->open && connection->received == connection->received_at_probe) {
			keel_rc_send_probe(connection);
			if (!checked[connection->path.local])
				check_adapter(peer);
			checked[connection->path.local] = true;
		}
		connection->received_at_probe = connection->received;
	}
	keel_timer_start(keel_link_service(link), timer, keel_link_probe_interval(link));
}
