/* SPDX-License-Identifier: BSD-2-Clause */
/* What this end does in a handshake by itself: queue pairs, messages and their repeats. */
#include "link/rc/handshake.h"

#include "base/clock.h"
#include "hca/pinned.h"
#include "link/rc/receive.h"

#define MAX_DOUBLINGS 6
#define LAST_RETRY (KEEL_FIRST_RETRY << MAX_DOUBLINGS)

/* A peer that is silent for this many, over a second, lets other calls go ahead. */
#define ATTEMPTS_PER_TURN 7

/* After this many, about three seconds, the ports that were chosen are in doubt. */
#define ATTEMPTS_PER_PATH 9U
#define MAX_PATIENCE_DOUBLINGS 3

void keel_rc_send_in_epoch(struct keel_link_peer *peer, const struct keel_rc_path *path,
			   enum keel_rc_step step, uint32_t epoch)
{
	struct keel_datagram_port *datagrams = &peer->link->rc.ports[path->local].datagrams;
	const struct keel_rc_connection *connection = &peer->rc;
	const struct keel_port *local = datagrams->port;
	struct keel_rc_handshake message = {
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = step,
		.received = connection->received,
		.target_id = peer->address.id,
		.epoch = epoch,
		.qp_number = connection->qp.verbs ? connection->qp.verbs->qp_num : 0,
		.first_psn = connection->qp.first_psn,
		.mtu = local->mtu,
		.read_depth = keel_adapter_read_depth(local->adapter),
		.adapter = local->adapter->index,
		.features = peer->link->domain->features |
			    (connection->has_home ? KEEL_RC_RESUMES : 0) |
			    (local->adapter->reports_psn ? KEEL_RC_TAKES_WRITES : 0),
		.port = path->local,
		.max_transfer = local->max_transfer,
		.sender = peer->link->address,
		.identity = peer->link->identity,
		.contact = {local->location, datagrams->qp->qp_num},
		.receipt = connection->receipt,
	};

	keel_append(message.identity.device, sizeof(message.identity.device), "%.18s:%u",
		    local->adapter->name, local->number);
	keel_datagram_send(datagrams, &path->contact.location, path->contact.qp_number, &message,
			   sizeof(message));
	keel_rc_watch_repair(&peer->link->rc.ports[path->local]);
}

void keel_rc_send_step(struct keel_link_peer *peer, const struct keel_rc_path *path,
		       enum keel_rc_step step)
{
	keel_rc_send_in_epoch(peer, path, step, peer->rc.epoch);
}

void keel_handshake_send(struct keel_link_peer *peer, enum keel_rc_step step)
{
	keel_rc_send_step(peer, &peer->rc.path, step);
}

static bool is_self(const struct keel_link_peer *peer)
{
	return peer->address.id == peer->link->address.id;
}

/* A shortage here is no silence of the peer's, nor the reverse. True if it is one. */
static bool note_setup_failure(struct keel_link_peer *peer, const char *action, int error,
			       uint64_t start)
{
	struct keel_adapter *adapter = keel_rc_port_of(peer)->datagrams.port->adapter;
	bool is_shortage = keel_shortage_explains(error) || keel_is_shortage(error) ||
			   keel_firmware_is_busy(error);

	keel_rc_command_failed(peer->link->domain, adapter, error, start);
	if (is_shortage) {
		keel_rc_excuse(&peer->rc, UINT64_MAX);
		keel_handshake_send(peer, KEEL_RC_BUSY);
	}
	if (error == ENOMEM)
		keel_rc_lower_capacity(&peer->link->rc);
	if (!is_shortage || keel_shortage_lasts(&peer->link->rc.shortage)) {
		errno = error;
		keel_verbs_failure(adapter, action);
	}
	return is_shortage;
}

bool keel_handshake_create_qp(struct keel_link_peer *peer, const struct keel_rc_path *path)
{
	uint64_t start = keel_now();
	int error;

	keel_rc_end_call(peer);
	peer->rc.path = *path;
	peer->rc.has_path = true;
	/* Datagrams may still arrive on an adapter whose commands each take a minute to fail. */
	if (peer->link->domain->watches[keel_rc_port_of(peer)->datagrams.port->adapter->index].hung)
		return false;
	error = keel_rc_create_qp(peer);
	if (error)
		note_setup_failure(peer, "create a queue pair", -error, start);
	return !error;
}

bool keel_handshake_connect_qp(struct keel_link_peer *peer, const struct keel_rc_handshake *message)
{
	struct keel_rc_connection *connection = &peer->rc;
	const struct keel_port *local = keel_rc_port_of(peer)->datagrams.port;
	struct keel_qp_remote remote = {
		.location = connection->path.contact.location,
		.number = message->qp_number,
		.first_psn = message->first_psn,
		.mtu = MIN(local->mtu, (enum ibv_mtu)message->mtu),
		.read_depth = MIN(keel_adapter_read_depth(local->adapter), message->read_depth),
	};

	uint16_t acknowledged = connection->acknowledged;
	uint64_t start = keel_now();
	int error;

	keel_rc_acknowledge(connection, message->received);
	if (keel_rc_rewind_writes(connection, message->receipt) ||
	    connection->acknowledged != acknowledged)
		keel_rc_path_works(connection);
	keel_link_learn_identity(peer, &message->identity);
	connection->mtu = remote.mtu;
	connection->read_depth = remote.read_depth;
	connection->max_transfer = MIN(local->max_transfer, message->max_transfer);
	connection->remote_adapter = message->adapter;
	connection->shares_rkeys = message->features & peer->link->domain->features & KEEL_RC_RKEYS;
	connection->takes_writes = message->features & KEEL_RC_TAKES_WRITES;
	error = keel_qp_connect(&connection->qp, local, &remote);
	if (!error) {
		connection->qp_epoch = connection->epoch;
		connection->remote_first_psn = remote.first_psn;
		peer->link->rc.shortage = (struct keel_shortage){0};
		return true;
	}
	keel_rc_recover(peer, note_setup_failure(peer, "connect a queue pair", -error, start)
				      ? NULL
				      : "the queue pair could not be connected");
	return false;
}

/* False if it has to be tried again. */
static bool connect_to_self(struct keel_link_peer *peer, struct keel_rc_path path)
{
	const struct keel_datagram_port *datagrams = &peer->link->rc.ports[path.local].datagrams;
	const struct keel_port *local = datagrams->port;
	struct keel_rc_handshake self = {
		.received = peer->rc.received,
		.mtu = local->mtu,
		.read_depth = UINT8_MAX,
		.adapter = local->adapter->index,
		.max_transfer = local->max_transfer,
		.identity = peer->link->identity,
		.receipt = peer->rc.receipt,
	};

	path = (struct keel_rc_path){
		path.local, path.local, {local->location, datagrams->qp->qp_num}};
	if (!keel_handshake_create_qp(peer, &path))
		return false;
	self.qp_number = peer->rc.qp.verbs->qp_num;
	self.first_psn = peer->rc.qp.first_psn;
	if (keel_handshake_connect_qp(peer, &self))
		keel_rc_resume(peer);
	return true;
}

static void retry_expired(struct keel_timer *timer);

/* Sends the message of the current state, and again later unless it is answered. */
static void transmit(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	uint64_t first = MAX(KEEL_FIRST_RETRY, 2 * peer->link->rc.answer_time);
	uint64_t delay =
		MIN(first << MIN(connection->attempts, MAX_DOUBLINGS), MAX(first, LAST_RETRY));
	struct keel_rc_path paths[KEEL_RC_MAX_PATHS];

	if (connection->state == KEEL_RC_HELLO_SENT || connection->state == KEEL_RC_PARK_SENT) {
		enum keel_rc_step step =
			connection->state == KEEL_RC_HELLO_SENT ? KEEL_RC_HELLO : KEEL_RC_PARK;
		size_t count = keel_rc_usable_paths(peer, paths);

		if (is_self(peer) && count && connect_to_self(peer, paths[0]))
			return;
		if (connection->attempts < KEEL_ATTEMPTS_ON_BEST_PATH)
			count = MIN(count, 1);
		for (size_t i = 0; i < count && !is_self(peer); i++)
			keel_rc_send_step(peer, &paths[i], step);
	} else {
		keel_handshake_send(peer, connection->state == KEEL_RC_OFFER_SENT ? KEEL_RC_OFFER
										  : KEEL_RC_ACCEPT);
	}
	connection->attempts++;
	connection->timer.expired = retry_expired;
	/* Spread out, so that the ranks of a job do not all try again at once. */
	keel_timer_start(keel_link_service(peer->link), &connection->timer,
			 delay + (uint32_t)keel_hash(keel_now()) % (delay / 2));
}

void keel_handshake_fall_dormant(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	keel_timer_cancel(keel_link_service(peer->link), &connection->timer);
	keel_rc_end_call(peer);
	connection->state = KEEL_RC_DORMANT;
	connection->silent_since = 0;
	connection->undelivered = connection->retained;
	if (connection->retained || connection->bulks || peer->injected_bulks)
		keel_rc_connect(peer);
}

/* The peer may only be slow, and would then be too slow for the next attempt as well. */
static void restart(struct keel_link_peer *peer)
{
	peer->rc.restarts = MIN(peer->rc.restarts + 1, MAX_PATIENCE_DOUBLINGS);
	keel_rc_recover(peer, NULL);
}

static void retry_expired(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, rc.timer);
	struct keel_rc_connection *connection = &peer->rc;
	bool doubtful = connection->attempts >= ATTEMPTS_PER_PATH << connection->restarts;

	/* Time in which we were stopped or busy ourselves is not the peer's silence. */
	keel_rc_excuse(connection, timer->lateness);

	if (connection->attempts >= ATTEMPTS_PER_TURN)
		keel_rc_end_call(peer);
	/* A peer that is stopped is not dead, and finds out by itself. */
	if (doubtful && connection->state == KEEL_RC_PARK_SENT && !connection->retained)
		keel_handshake_fall_dormant(peer);
	else if (keel_rc_out_of_patience(peer))
		return;
	else if (doubtful && connection->qp.verbs)
		restart(peer);
	else
		transmit(peer);
}

void keel_rc_hurry(struct keel_link_peer *peer)
{
	if (peer->rc.state < KEEL_RC_PARK_SENT || peer->rc.state > KEEL_RC_ACCEPT_SENT)
		return;
	peer->rc.attempts = 0;
	keel_timer_start(keel_link_service(peer->link), &peer->rc.timer, 0);
}

void keel_handshake_enter(struct keel_link_peer *peer, enum keel_rc_state state)
{
	if (peer->state == FI_KEEL_PEER_IDLE)
		peer->state = FI_KEEL_PEER_CONNECTING;
	if (!peer->rc.silent_since)
		peer->rc.silent_since = keel_now();

	peer->rc.state = state;
	peer->rc.step_start = keel_now();
	peer->rc.attempts = 0;
	transmit(peer);
}

void keel_rc_call(struct keel_link_peer *peer)
{
	peer->rc.epoch++;
	keel_handshake_enter(peer, KEEL_RC_HELLO_SENT);
}

void keel_rc_reopen(struct keel_link_peer *peer)
{
	peer->rc.parking = false;
	if (peer->rc.state == KEEL_RC_DORMANT || peer->rc.state == KEEL_RC_PARK_SENT)
		keel_rc_connect(peer);
}

void keel_rc_reconnect(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	const struct keel_rc *rc = &peer->link->rc;
	bool invited = connection->invited, parks = connection->parking && !invited;

	connection->invited = connection->parking = false;

	connection->epoch++;
	/* A HELLO that came during the drain gets its answer now, on the ports that it chose. */
	if (invited && rc->ports[connection->invitation.local].datagrams.port->active &&
	    keel_rc_has_capacity(rc, true) &&
	    keel_handshake_create_qp(peer, &connection->invitation))
		keel_handshake_enter(peer, KEEL_RC_OFFER_SENT);
	else
		keel_handshake_enter(peer, parks ? KEEL_RC_PARK_SENT : KEEL_RC_HELLO_SENT);
}
