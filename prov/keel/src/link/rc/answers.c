/* SPDX-License-Identifier: BSD-2-Clause */
/* What the peer's handshake messages lead to. */
#include "link/rc/handshake.h"
#include "link/rc/receive.h"

#define LONGEST_ANSWER_TIME (2 * KEEL_SECOND)
#define LONGEST_WAIT (10 * KEEL_SECOND)

static void on_park(struct keel_link_peer *peer, const struct keel_rc_path *path,
		    const struct keel_rc_handshake *message)
{
	struct keel_rc_connection *connection = &peer->rc;
	bool current = message->epoch == connection->epoch;

	if (connection->state == KEEL_RC_IDLE || (connection->qp.verbs && current))
		return;
	keel_rc_acknowledge(connection, message->received);
	if (connection->qp.verbs) {
		connection->parking = connection->parked = true;
		if (connection->state == KEEL_RC_CONNECTED)
			connection->silent_since = 0;
		/* Whatever failed on the way here did so because its queue pair was gone. */
		connection->path_failed = connection->avoids_path = false;
		keel_rc_recover(peer, NULL);
		connection->epoch = message->epoch - 1;
		connection->invited = false;
		return;
	}
	connection->epoch = message->epoch;
	if (connection->state == KEEL_RC_HELLO_SENT)
		return;
	if (message->step == KEEL_RC_PARK)
		keel_rc_send_step(peer, path, KEEL_RC_PARKED);
	if (connection->state != KEEL_RC_QUEUED)
		keel_handshake_fall_dormant(peer);
}

/* One end waits for a queue pair and both are alive, so repeats only have to show that they stay
 * so. */
static void wait_for_turn(struct keel_link_peer *peer)
{
	keel_rc_excuse(&peer->rc, UINT64_MAX);
	peer->rc.attempts = KEEL_ATTEMPTS_ON_BEST_PATH;
	keel_timer_start(keel_link_service(peer->link), &peer->rc.timer,
			 MIN(keel_link_probe_interval(peer->link), LONGEST_WAIT));
}

static void defer(struct keel_link_peer *peer, const struct keel_rc_path *path,
		  const struct keel_rc_handshake *message)
{
	keel_rc_defer(peer, path, message);
	if (peer->rc.state == KEEL_RC_HELLO_SENT || peer->rc.state == KEEL_RC_PARK_SENT)
		wait_for_turn(peer);
}

static void on_hello(struct keel_link_peer *peer, const struct keel_rc_path *path,
		     const struct keel_rc_handshake *hello)
{
	struct keel_rc_connection *connection = &peer->rc;
	bool current = hello->epoch == connection->epoch;

	if (connection->qp.verbs) {
		/* A newer epoch says that its queue pair is gone. Ours must go first too. */
		if (!current) {
			keel_rc_recover(peer, NULL);
			connection->epoch = hello->epoch - 1;
			connection->invitation = *path;
			connection->invited = true;
		} else if (connection->state == KEEL_RC_OFFER_SENT) {
			keel_handshake_send(peer, KEEL_RC_OFFER);
		}
		/* The drain waits for a firmware that is busy. */
		if (connection->state == KEEL_RC_DRAINING && !connection->stopped)
			keel_rc_send_in_epoch(peer, path, KEEL_RC_BUSY, hello->epoch);
		return;
	}
	if (current && connection->state == KEEL_RC_HELLO_SENT) {
		/* The calls crossed. That of the lower id stands, and these ports are proven. */
		peer->link->stats.crossed_connects++;
		if (peer->link->address.id < peer->address.id) {
			keel_rc_send_step(peer, path, KEEL_RC_HELLO);
			return;
		}
	}
	if (!keel_rc_has_capacity(&peer->link->rc, true)) {
		defer(peer, path, hello);
		return;
	}
	connection->epoch = hello->epoch;
	if (keel_handshake_create_qp(peer, path))
		keel_handshake_enter(peer, KEEL_RC_OFFER_SENT);
	else if (connection->state != KEEL_RC_HELLO_SENT)
		keel_handshake_enter(peer, KEEL_RC_HELLO_SENT);
}

/* Where answers are slow, early repeats would only make them slower. No other step is as plain. */
static void time_acceptance(struct keel_link_peer *peer)
{
	struct keel_rc *rc = &peer->link->rc;
	/* An outage in the middle of one handshake says little about the next. */
	uint64_t taken =
		MIN(keel_now() - peer->rc.step_start, 4 * MAX(rc->answer_time, KEEL_FIRST_RETRY));

	rc->answer_time = MIN((3 * rc->answer_time + taken) / 4, LONGEST_ANSWER_TIME);
}

static void on_answer(struct keel_link_peer *peer, const struct keel_rc_path *path,
		      const struct keel_rc_handshake *message)
{
	enum keel_rc_state state = peer->rc.state;

	if (message->step == KEEL_RC_OFFER && state == KEEL_RC_HELLO_SENT) {
		if (!keel_rc_has_capacity(&peer->link->rc, false))
			defer(peer, path, message);
		else if (keel_handshake_create_qp(peer, path) &&
			 keel_handshake_connect_qp(peer, message))
			keel_handshake_enter(peer, KEEL_RC_ACCEPT_SENT);
	} else if (message->step == KEEL_RC_OFFER && state == KEEL_RC_ACCEPT_SENT) {
		keel_handshake_send(peer, KEEL_RC_ACCEPT);
	} else if (message->step == KEEL_RC_ACCEPT && state == KEEL_RC_OFFER_SENT) {
		if (!keel_handshake_connect_qp(peer, message))
			return;
		keel_handshake_send(peer, KEEL_RC_READY);
		keel_rc_resume(peer);
	} else if (message->step == KEEL_RC_ACCEPT && state == KEEL_RC_CONNECTED) {
		keel_handshake_send(peer, KEEL_RC_READY);
	} else if (message->step == KEEL_RC_READY && state == KEEL_RC_ACCEPT_SENT) {
		time_acceptance(peer);
		keel_rc_resume(peer);
	} else if (message->step == KEEL_RC_WAIT &&
		   (state == KEEL_RC_HELLO_SENT || state == KEEL_RC_OFFER_SENT)) {
		wait_for_turn(peer);
	} else if (message->step == KEEL_RC_BUSY && state != KEEL_RC_CONNECTED) {
		keel_rc_excuse(&peer->rc, UINT64_MAX);
	} else if (message->step == KEEL_RC_URGE) {
		keel_link_urged(peer->link);
	} else if (message->step == KEEL_RC_PING && state == KEEL_RC_CONNECTED) {
		keel_rc_send_step(peer, path, KEEL_RC_PONG);
	} else if (message->step == KEEL_RC_PONG && state == KEEL_RC_CONNECTED) {
		keel_rc_pong_arrived(peer, path);
	}
}

static bool is_valid(const struct keel_rc_port *port, const struct keel_rc_handshake *message,
		     size_t length)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];

	return length >= sizeof(*message) && message->magic == KEEL_WIRE_MAGIC &&
	       message->version == KEEL_WIRE_VERSION &&
	       message->target_id == port->link->address.id && message->epoch &&
	       message->sender.id != message->target_id && message->step >= KEEL_RC_HELLO &&
	       message->step < KEEL_RC_STEPS && message->mtu >= IBV_MTU_256 &&
	       message->max_transfer && message->adapter < KEEL_MAX_PORTS &&
	       message->port < KEEL_MAX_PORTS &&
	       keel_port_may_reach(port->datagrams.port, &message->contact.location) &&
	       !keel_address_check(&message->sender, text);
}

static bool is_final(uint8_t step)
{
	return step == KEEL_RC_REFUSE || step == KEEL_RC_FAREWELL;
}

static void on_final(struct keel_link_peer *peer, const struct keel_rc_handshake *message)
{
	if (peer->rc.state == KEEL_RC_IDLE)
		return;
	/* One that has forgotten us says 0, whatever it has received. */
	if (message->step != KEEL_RC_REFUSE || message->received)
		keel_rc_acknowledge(&peer->rc, message->received);
	if (message->step == KEEL_RC_REFUSE && !peer->link->closing)
		keel_link_explain(peer, "it has given this endpoint up");
	keel_rc_end(peer, message->step == KEEL_RC_REFUSE ? FI_ECONNREFUSED : FI_ECONNRESET);
}

static bool resumes(const struct keel_rc_handshake *message)
{
	return (message->features & KEEL_RC_RESUMES) &&
	       (message->step == KEEL_RC_HELLO || message->step == KEEL_RC_OFFER);
}

/* It was given up and freed. Taken for a new one, it would deliver its messages again. */
static bool is_forgotten(struct keel_link_peer *peer, const struct keel_rc_handshake *message)
{
	return resumes(message) && !peer->rc.has_path && !keel_link_is_gone(peer) &&
	       keel_link_yield_to_fabric(peer);
}

/* Attempts that it never heard of may have left its epoch behind. A call tells it ours. */
static void on_old_hello(struct keel_link_peer *peer, const struct keel_rc_handshake *hello)
{
	if (peer->rc.qp.verbs || peer->rc.state == KEEL_RC_ENDED)
		return;
	peer->address = hello->sender;
	if (peer->rc.state == KEEL_RC_DORMANT && !peer->link->closing)
		keel_rc_connect(peer);
}

void keel_rc_handshake_arrived(struct keel_rc_port *port, const struct keel_rc_handshake *message,
			       size_t length)
{
	struct keel_link *link = port->link;
	struct keel_link_peer *peer = NULL;
	struct keel_rc_path path;

	if (is_valid(port, message, length))
		peer = message->step == KEEL_RC_HELLO || resumes(message)
			       ? keel_link_peer(link, &message->sender)
			       : keel_map_get(&link->peers_by_id, message->sender.id);
	if (!peer || (message->epoch < peer->rc.epoch && !is_final(message->step))) {
		link->stats.dropped_packets++;
		if (peer && message->step == KEEL_RC_HELLO)
			on_old_hello(peer, message);
		return;
	}
	path = (struct keel_rc_path){port - link->rc.ports, message->port, message->contact};
	keel_routes_heard_from(&port->datagrams.routes, &message->contact.location);
	/* Its ports may have been given other LIDs since the application learnt its address. */
	peer->address = message->sender;
	if (!peer->rc.qp.verbs)
		keel_link_learn_identity(peer, &message->identity);
	if (is_forgotten(peer, message)) {
		keel_link_explain(peer, "it has come back after it was given up");
		keel_rc_end(peer, FI_ECONNREFUSED);
	}
	if (keel_link_is_gone(peer) || peer->rc.ending) {
		peer->rc.epoch = MAX(peer->rc.epoch, message->epoch);
		if (!is_final(message->step))
			keel_rc_send_step(peer, &path, KEEL_RC_REFUSE);
	} else if (is_final(message->step)) {
		on_final(peer, message);
	} else if (message->step == KEEL_RC_PARK || message->step == KEEL_RC_PARKED) {
		on_park(peer, &path, message);
	} else if (message->step == KEEL_RC_HELLO) {
		if (keel_link_yield_to_fabric(peer))
			on_hello(peer, &path, message);
	} else if (message->epoch == peer->rc.epoch) {
		on_answer(peer, &path, message);
	}
}
