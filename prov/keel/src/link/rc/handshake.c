/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connects queue pairs: HELLO finds a pair of ports, OFFER and ACCEPT name the queue pairs, and
 * READY lets the caller send. Every message may be lost, late or repeated.
 */
#include "base/clock.h"
#include "link/rc/rc.h"
#include "link/rc/receive.h"

#define FIRST_RETRY (10 * KEEL_MILLISECOND)
#define MAX_DOUBLINGS 6
#define LAST_RETRY (FIRST_RETRY << MAX_DOUBLINGS)
#define LONGEST_ANSWER_TIME (2 * KEEL_SECOND)
#define LONGEST_WAIT (10 * KEEL_SECOND)

/* The best pair gets a head start, or the race would choose. */
#define ATTEMPTS_ON_BEST_PATH 2

/* A peer that is silent for this many, over a second, lets other calls go ahead. */
#define ATTEMPTS_PER_TURN 7

/* After this many, about three seconds, the ports that were chosen are in doubt. */
#define ATTEMPTS_PER_PATH 9

static void send_in_epoch(struct keel_link_peer *peer, const struct keel_rc_path *path,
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
		.features = peer->link->domain->features,
		.port = path->local,
		.max_transfer = local->max_transfer,
		.sender = peer->link->address,
		.identity = peer->link->identity,
		.contact = {local->location, datagrams->qp->qp_num},
	};

	keel_append(message.identity.device, sizeof(message.identity.device), "%.18s:%u",
		    local->adapter->name, local->number);
	keel_datagram_send(datagrams, &path->contact.location, path->contact.qp_number, &message,
			   sizeof(message));
}

void keel_rc_send_step(struct keel_link_peer *peer, const struct keel_rc_path *path,
		       enum keel_rc_step step)
{
	send_in_epoch(peer, path, step, peer->rc.epoch);
}

void keel_rc_ask_to_wait(struct keel_link_peer *peer, const struct keel_rc_path *path,
			 uint32_t epoch)
{
	send_in_epoch(peer, path, KEEL_RC_WAIT, epoch);
}

static void send_on_path(struct keel_link_peer *peer, enum keel_rc_step step)
{
	keel_rc_send_step(peer, &peer->rc.path, step);
}

static bool is_self(const struct keel_link_peer *peer)
{
	return peer->address.id == peer->link->address.id;
}

static void note_setup_failure(struct keel_link_peer *peer, int error)
{
	/* What firmware that has stopped answering makes of every command. */
	if (error == -EIO || error == -EBUSY)
		keel_rc_adapter_failed(peer->link->domain,
				       keel_rc_port_of(peer)->datagrams.port->adapter,
				       KEEL_RC_NO_COMMANDS);
	peer->rc.lacks_resources = error == -ENOMEM;
	if (peer->rc.lacks_resources)
		keel_rc_lower_capacity(&peer->link->rc);
}

/* After a failure the handshake goes on as if its message had been lost. */
static bool create_qp(struct keel_link_peer *peer, const struct keel_rc_path *path)
{
	int error;

	keel_rc_end_call(peer);
	peer->rc.path = *path;
	peer->rc.has_path = true;
	error = keel_rc_create_qp(peer);
	note_setup_failure(peer, error);
	return !error;
}

static bool connect_qp(struct keel_link_peer *peer, const struct keel_rc_handshake *message)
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

	keel_link_learn_identity(peer, &message->identity);
	connection->mtu = remote.mtu;
	connection->read_depth = remote.read_depth;
	connection->max_transfer = MIN(local->max_transfer, message->max_transfer);
	connection->remote_adapter = message->adapter;
	connection->shares_rkeys = message->features & peer->link->domain->features & KEEL_RC_RKEYS;
	keel_rc_acknowledge(connection, message->received);
	if (!keel_qp_connect(&connection->qp, local, &remote))
		return true;
	keel_rc_recover(peer, "the queue pair could not be connected");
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
	};

	path = (struct keel_rc_path){
		path.local, path.local, {local->location, datagrams->qp->qp_num}};
	if (!create_qp(peer, &path))
		return false;
	self.qp_number = peer->rc.qp.verbs->qp_num;
	self.first_psn = peer->rc.qp.first_psn;
	if (connect_qp(peer, &self))
		keel_rc_resume(peer);
	return true;
}

static void retry_expired(struct keel_timer *timer);

/* Sends the message of the current state, and again later unless it is answered. */
static void transmit(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	uint64_t first = MAX(FIRST_RETRY, 2 * peer->link->rc.answer_time);
	uint64_t delay =
		MIN(first << MIN(connection->attempts, MAX_DOUBLINGS), MAX(first, LAST_RETRY));
	struct keel_rc_path paths[KEEL_RC_MAX_PATHS];

	if (connection->state == KEEL_RC_HELLO_SENT || connection->state == KEEL_RC_PARK_SENT) {
		enum keel_rc_step step =
			connection->state == KEEL_RC_HELLO_SENT ? KEEL_RC_HELLO : KEEL_RC_PARK;
		size_t count = keel_rc_usable_paths(peer, paths);

		if (is_self(peer) && count && connect_to_self(peer, paths[0]))
			return;
		if (connection->attempts < ATTEMPTS_ON_BEST_PATH)
			count = MIN(count, 1);
		for (size_t i = 0; i < count && !is_self(peer); i++)
			keel_rc_send_step(peer, &paths[i], step);
	} else {
		send_on_path(peer, connection->state == KEEL_RC_OFFER_SENT ? KEEL_RC_OFFER
									   : KEEL_RC_ACCEPT);
	}
	connection->attempts++;
	connection->timer.expired = retry_expired;
	/* Spread out, so that the ranks of a job do not all try again at once. */
	keel_timer_start(keel_rc_service(peer), &connection->timer,
			 delay + (uint32_t)keel_hash(keel_now()) % (delay / 2));
}

/* Each side's queue pair is gone, and we know what the peer has received. */
static void fall_dormant(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	keel_timer_cancel(keel_rc_service(peer), &connection->timer);
	keel_rc_end_call(peer);
	connection->state = KEEL_RC_DORMANT;
	connection->silent_since = 0;
	if (connection->retained || connection->bulks)
		keel_rc_connect(peer);
}

static void retry_expired(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, rc.timer);
	struct keel_rc_connection *connection = &peer->rc;
	bool doubtful = connection->attempts >= ATTEMPTS_PER_PATH;

	if (connection->attempts >= ATTEMPTS_PER_TURN)
		keel_rc_end_call(peer);
	/* A peer that is stopped is not dead, and finds out by itself. */
	if (doubtful && connection->state == KEEL_RC_PARK_SENT && !connection->retained)
		fall_dormant(peer);
	else if (keel_rc_out_of_patience(peer))
		return;
	else if (doubtful && connection->qp.verbs)
		keel_rc_recover(peer, NULL);
	else
		transmit(peer);
}

void keel_rc_hurry(struct keel_link_peer *peer)
{
	if (peer->rc.state < KEEL_RC_PARK_SENT || peer->rc.state > KEEL_RC_ACCEPT_SENT)
		return;
	peer->rc.attempts = 0;
	keel_timer_start(keel_rc_service(peer), &peer->rc.timer, 0);
}

static void enter(struct keel_link_peer *peer, enum keel_rc_state state)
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
	enter(peer, KEEL_RC_HELLO_SENT);
}

void keel_rc_reopen(struct keel_link_peer *peer)
{
	peer->rc.parking = false;
	if (peer->rc.state == KEEL_RC_DORMANT || peer->rc.state == KEEL_RC_PARK_SENT)
		keel_rc_connect(peer);
}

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
		fall_dormant(peer);
}

/* One end waits for a queue pair and both are alive, so repeats only have to show that they stay
 * so. */
static void wait_for_turn(struct keel_link_peer *peer)
{
	peer->rc.silent_since = keel_now();
	peer->rc.attempts = ATTEMPTS_ON_BEST_PATH;
	keel_timer_start(keel_rc_service(peer), &peer->rc.timer,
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
			send_on_path(peer, KEEL_RC_OFFER);
		}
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
	if (create_qp(peer, path))
		enter(peer, KEEL_RC_OFFER_SENT);
	else if (connection->state != KEEL_RC_HELLO_SENT)
		enter(peer, KEEL_RC_HELLO_SENT);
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
	    keel_rc_has_capacity(rc, true) && create_qp(peer, &connection->invitation))
		enter(peer, KEEL_RC_OFFER_SENT);
	else
		enter(peer, parks ? KEEL_RC_PARK_SENT : KEEL_RC_HELLO_SENT);
}

/* Where answers are slow, early repeats would only make them slower. No other step is as plain. */
static void time_acceptance(struct keel_link_peer *peer)
{
	struct keel_rc *rc = &peer->link->rc;
	/* An outage in the middle of one handshake says little about the next. */
	uint64_t taken =
		MIN(keel_now() - peer->rc.step_start, 4 * MAX(rc->answer_time, FIRST_RETRY));

	rc->answer_time = MIN((3 * rc->answer_time + taken) / 4, LONGEST_ANSWER_TIME);
}

static void on_answer(struct keel_link_peer *peer, const struct keel_rc_path *path,
		      const struct keel_rc_handshake *message)
{
	enum keel_rc_state state = peer->rc.state;

	if (message->step == KEEL_RC_OFFER && state == KEEL_RC_HELLO_SENT) {
		if (!keel_rc_has_capacity(&peer->link->rc, false))
			defer(peer, path, message);
		else if (create_qp(peer, path) && connect_qp(peer, message))
			enter(peer, KEEL_RC_ACCEPT_SENT);
	} else if (message->step == KEEL_RC_OFFER && state == KEEL_RC_ACCEPT_SENT) {
		send_on_path(peer, KEEL_RC_ACCEPT);
	} else if (message->step == KEEL_RC_ACCEPT && state == KEEL_RC_OFFER_SENT) {
		if (!connect_qp(peer, message))
			return;
		send_on_path(peer, KEEL_RC_READY);
		keel_rc_resume(peer);
	} else if (message->step == KEEL_RC_ACCEPT && state == KEEL_RC_CONNECTED) {
		send_on_path(peer, KEEL_RC_READY);
	} else if (message->step == KEEL_RC_READY && state == KEEL_RC_ACCEPT_SENT) {
		time_acceptance(peer);
		keel_rc_resume(peer);
	} else if (message->step == KEEL_RC_WAIT &&
		   (state == KEEL_RC_HELLO_SENT || state == KEEL_RC_OFFER_SENT)) {
		wait_for_turn(peer);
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
	keel_rc_acknowledge(&peer->rc, message->received);
	if (message->step == KEEL_RC_REFUSE && !peer->link->closing)
		keel_link_explain(peer, "it has given this endpoint up, or closed its own with "
					"messages undelivered");
	keel_rc_end(peer, message->step == KEEL_RC_REFUSE ? FI_ECONNREFUSED : FI_ECONNRESET);
}

void keel_rc_handshake_arrived(struct keel_rc_port *port, const struct keel_rc_handshake *message,
			       size_t length)
{
	struct keel_link *link = port->link;
	struct keel_link_peer *peer = NULL;
	struct keel_rc_path path;

	if (is_valid(port, message, length))
		peer = message->step == KEEL_RC_HELLO
			       ? keel_link_peer(link, &message->sender)
			       : keel_map_get(&link->peers_by_id, message->sender.id);
	if (!peer || (message->epoch < peer->rc.epoch && !is_final(message->step))) {
		link->stats.dropped_packets++;
		return;
	}
	path = (struct keel_rc_path){port - link->rc.ports, message->port, message->contact};
	/* Its ports may have been given other LIDs since the application learnt its address. */
	peer->address = message->sender;
	if (!peer->rc.qp.verbs)
		keel_link_learn_identity(peer, &message->identity);
	if (keel_link_is_gone(peer) || peer->rc.ending) {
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
