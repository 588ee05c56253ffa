/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes a queue pair down without losing or repeating a packet, and carries on with the next. */
#include <stdio.h>
#include <utlist.h>

#include "base/clock.h"
#include "link/rc/rc.h"
#include "link/rc/receive.h"

#define DRAIN_INTERVAL (2 * KEEL_MILLISECOND)

/* Some drivers never raise LAST_WQE_REACHED. */
#define DRAIN_PATIENCE KEEL_SECOND

#define PROBES_PER_TIMEOUT 4

static uint64_t peer_timeout(const struct keel_link *link)
{
	return link->domain->params.peer_timeout * KEEL_SECOND;
}

/* Pulls up everything that is in the CQ now. False if the layer above cannot take it yet. */
static bool empty_cq(struct keel_rc_rail *rail)
{
	struct keel_queues *queues = &rail->queues;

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

	keel_timer_cancel(keel_rc_service(peer), &connection->timer);
	connection->state = KEEL_RC_ENDED;
	connection->open = false;
	keel_rc_rewind_bulks(connection, error);
	/* Frees the retained packets, which the peer has not acknowledged for all that. */
	keel_rc_acknowledge(connection, connection->sent);
	connection->sent = connection->acknowledged = acknowledged;
}

static void finish_drain(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	keel_rc_rewind_bulks(connection, 0);
	connection->goodbye_sent = false;
	if (connection->ending) {
		release(peer, connection->ending);
		keel_link_gone(peer, connection->ending);
	} else if (!keel_rc_out_of_patience(peer)) {
		keel_rc_connect(peer);
	}
}

static void drain_expired(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, rc.timer);
	struct keel_rc_connection *connection = &peer->rc;
	bool overdue = keel_now() >= connection->drain_deadline;

	if (!empty_cq(connection->rail) ||
	    (!overdue &&
	     (!connection->receives_drained || connection->qp.tail != connection->qp.head))) {
		keel_timer_start(keel_rc_service(peer), timer, DRAIN_INTERVAL);
		return;
	}
	keel_rc_destroy_qp(peer);
	/* The adapter may hand out the same number again, so no completion may outlive it. */
	empty_cq(connection->rail);
	finish_drain(peer);
}

void keel_rc_recover(struct keel_link_peer *peer, const char *fault)
{
	struct keel_rc_connection *connection = &peer->rc;

	if (fault)
		snprintf(connection->fault, sizeof(connection->fault), "%s", fault);
	if (!connection->qp.verbs || connection->state == KEEL_RC_DRAINING)
		return;
	/* Until it is connected, a queue pair takes no buffer from the SRQ. */
	connection->receives_drained = connection->state == KEEL_RC_OFFER_SENT;
	connection->state = KEEL_RC_DRAINING;
	connection->open = false;
	peer->quick_path = FI_KEEL_PATH_NONE;
	connection->drain_deadline = keel_now() + DRAIN_PATIENCE;
	keel_qp_stop(&connection->qp);
	connection->timer.expired = drain_expired;
	keel_timer_start(keel_rc_service(peer), &connection->timer, DRAIN_INTERVAL);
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
	if (peer->rc.state == KEEL_RC_OFFER_SENT || peer->rc.state == KEEL_RC_ACCEPT_SENT)
		keel_rc_refuse(peer);
	keel_rc_destroy_qp(peer);
	release(peer, FI_ECANCELED);
}

void keel_rc_resume(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	const struct keel_port *port = connection->port->datagrams.port;
	struct keel_link *link = peer->link;
	char name[KEEL_PEER_TEXT_SIZE];

	keel_timer_cancel(keel_rc_service(peer), &connection->timer);
	connection->state = KEEL_RC_CONNECTED;
	connection->replay = connection->retained;
	if (peer->state != FI_KEEL_PEER_CONNECTED) {
		connection->silent_since = 0;
	} else {
		/* Handshakes can pass where data does not, so only a completion ends the silence.
		 */
		keel_rc_send_probe(connection);
		link->stats.recoveries++;
	}
	if (*connection->fault)
		keel_report("%s (pid %u, %s:%u) reconnected to %s after: %s", link->identity.host,
			    link->identity.pid, port->adapter->name, port->number,
			    keel_link_peer_text(peer, name), connection->fault);
	*connection->fault = '\0';
	keel_link_connected(peer);
	/* Now, as the application may not call again for a long time. */
	keel_rc_mark_busy(link, connection);
	keel_rc_attend(link);
}

bool keel_rc_out_of_patience(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	char ours[KEEL_ADDRESS_TEXT_SIZE];

	if (!connection->silent_since)
		connection->silent_since = keel_now();
	if (keel_now() - connection->silent_since < peer_timeout(peer->link))
		return false;
	if (peer->identity.pid)
		keel_link_explain(peer,
				  "no answer for %zu s%s%s; check that it still runs, and the "
				  "cables and switches between the two",
				  peer->link->domain->params.peer_timeout,
				  *connection->fault ? " after: " : "", connection->fault);
	else
		keel_link_explain(peer,
				  "it never answered in %zu s; check that it runs and that "
				  "it shares a fabric with %s",
				  peer->link->domain->params.peer_timeout,
				  keel_address_text(&peer->link->address, ours));
	keel_rc_end(peer, FI_ETIMEDOUT);
	return true;
}

/* An idle queue pair never notices that its peer is dead. */
void keel_rc_check_liveness(struct keel_timer *timer)
{
	struct keel_link *link = container_of(timer, struct keel_link, rc.liveness);
	struct keel_link_peer *peer;

	LL_FOREACH(link->peers, peer) {
		struct keel_rc_connection *connection = &peer->rc;

		if (connection->open && connection->received == connection->received_at_probe)
			keel_rc_send_probe(connection);
		connection->received_at_probe = connection->received;
	}
	keel_timer_start(&link->domain->service, timer, peer_timeout(link) / PROBES_PER_TIMEOUT);
}
