/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connects queue pairs: HELLO finds a pair of ports, OFFER and ACCEPT name the queue pairs, and
 * READY lets the caller send. Every message may be lost, late or repeated.
 */
#include <stdio.h>

#include "base/clock.h"
#include "link/rc/rc.h"
#include "link/rc/receive.h"

#define FIRST_RETRY (10 * KEEL_MILLISECOND)
#define MAX_DOUBLINGS 7

/* After this many, about five seconds, the ports that were chosen are in doubt. */
#define ATTEMPTS_PER_PATH 10

static void send_step(struct keel_link_peer *peer, struct keel_rc_port *port,
		      const struct keel_contact *remote, enum keel_rc_step step)
{
	const struct keel_port *local = port->datagrams.port;
	const struct keel_rc_connection *connection = &peer->rc;
	struct keel_rc_handshake message = {
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = step,
		.received = connection->received,
		.target_id = peer->address.id,
		.epoch = connection->epoch,
		.qp_number = connection->qp.verbs ? connection->qp.verbs->qp_num : 0,
		.first_psn = connection->qp.first_psn,
		.mtu = local->mtu,
		.read_depth = keel_adapter_read_depth(local->adapter),
		.adapter = local->adapter->index,
		.max_transfer = local->max_transfer,
		.sender = peer->link->address,
		.identity = peer->link->identity,
		.contact = {local->location, port->datagrams.qp->qp_num},
	};

	keel_append(message.identity.device, sizeof(message.identity.device), "%.18s:%u",
		    local->adapter->name, local->number);
	keel_datagram_send(&port->datagrams, &remote->location, remote->qp_number, &message,
			   sizeof(message));
}

static void send_on_path(struct keel_link_peer *peer, enum keel_rc_step step)
{
	send_step(peer, peer->rc.port, &peer->rc.contact, step);
}

/* Goes through the pairs of ports that might work, the best first. Returns how many it tried. */
static unsigned int greet(struct keel_link_peer *peer, unsigned int limit, bool send)
{
	struct keel_rc *rc = &peer->link->rc;
	struct keel_contact contacts[KEEL_MAX_PORTS];
	int count = keel_address_ports(&peer->address, contacts);
	unsigned int tried = 0;

	for (unsigned int local = 0; local < rc->port_count; local++) {
		for (int remote = 0; remote < count && tried < limit; remote++) {
			if (!keel_port_may_reach(rc->ports[local].datagrams.port,
						 &contacts[remote].location))
				continue;
			tried++;
			if (send)
				send_step(peer, &rc->ports[local], &contacts[remote],
					  KEEL_RC_HELLO);
		}
	}
	return tried;
}

const char *keel_rc_obstacle(struct keel_link_peer *peer)
{
	if (!peer->link->rc.port_count)
		return "this node has no active adapter port";
	if (!peer->address.ports[0])
		return "it has no active adapter port";
	if (!greet(peer, 1, false))
		return "no port here has the link type and partition of one of its ports";
	return NULL;
}

static void retry_expired(struct keel_timer *timer);

/* Sends the message of the current state, and again later unless it is answered. */
static void transmit(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	uint64_t delay = FIRST_RETRY << MIN(connection->attempts, MAX_DOUBLINGS);

	if (connection->state == KEEL_RC_HELLO_SENT)
		greet(peer, connection->attempts ? UINT_MAX : 1, true);
	else
		send_on_path(peer, connection->state == KEEL_RC_OFFER_SENT ? KEEL_RC_OFFER
									   : KEEL_RC_ACCEPT);
	connection->attempts++;
	connection->timer.expired = retry_expired;
	/* Spread out, so that the ranks of a job do not all try again at once. */
	keel_timer_start(keel_rc_service(peer), &connection->timer,
			 delay + (uint32_t)keel_hash(keel_now()) % (delay / 2));
}

static void retry_expired(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, rc.timer);

	if (keel_rc_out_of_patience(peer))
		return;
	if (peer->rc.state != KEEL_RC_HELLO_SENT && peer->rc.attempts >= ATTEMPTS_PER_PATH)
		keel_rc_recover(peer, NULL);
	else
		transmit(peer);
}

static void enter(struct keel_link_peer *peer, enum keel_rc_state state)
{
	if (peer->state == FI_KEEL_PEER_IDLE)
		peer->state = FI_KEEL_PEER_CONNECTING;
	if (!peer->rc.silent_since)
		peer->rc.silent_since = keel_now();
	peer->rc.state = state;
	peer->rc.attempts = 0;
	transmit(peer);
}

void keel_rc_refuse(struct keel_link_peer *peer)
{
	send_on_path(peer, KEEL_RC_REFUSE);
}

static bool succeeded(struct keel_link_peer *peer, int result)
{
	if (!result)
		return true;
	keel_link_explain(peer, "no queue pair could be set up on %s (%s)",
			  peer->rc.port->datagrams.port->adapter->name, fi_strerror(-result));
	keel_rc_refuse(peer);
	keel_rc_end(peer, FI_ECONNABORTED);
	return false;
}

static bool create_qp(struct keel_link_peer *peer, struct keel_rc_port *port,
		      const struct keel_contact *remote)
{
	peer->rc.port = port;
	peer->rc.contact = *remote;
	return succeeded(peer, keel_rc_create_qp(peer));
}

static bool connect_qp(struct keel_link_peer *peer, const struct keel_rc_handshake *message)
{
	struct keel_rc_connection *connection = &peer->rc;
	const struct keel_port *local = connection->port->datagrams.port;
	struct keel_qp_remote remote = {
		.location = connection->contact.location,
		.number = message->qp_number,
		.first_psn = message->first_psn,
		.mtu = MIN(local->mtu, (enum ibv_mtu)message->mtu),
		.read_depth = MIN(keel_adapter_read_depth(local->adapter), message->read_depth),
	};

	connection->mtu = remote.mtu;
	connection->read_depth = remote.read_depth;
	connection->max_transfer = MIN(local->max_transfer, message->max_transfer);
	connection->remote_adapter = message->adapter;
	keel_rc_acknowledge(connection, message->received);
	return succeeded(peer, keel_qp_connect(&connection->qp, local, &remote));
}

static void connect_to_self(struct keel_link_peer *peer)
{
	struct keel_rc_port *port = &peer->link->rc.ports[0];
	const struct keel_port *local = port->datagrams.port;
	struct keel_contact contact = {local->location, port->datagrams.qp->qp_num};
	struct keel_rc_handshake self = {
		.received = peer->rc.received,
		.mtu = local->mtu,
		.read_depth = UINT8_MAX,
		.adapter = local->adapter->index,
		.max_transfer = local->max_transfer,
	};

	keel_link_learn_identity(peer, &peer->link->identity);
	if (!create_qp(peer, port, &contact))
		return;
	self.qp_number = peer->rc.qp.verbs->qp_num;
	self.first_psn = peer->rc.qp.first_psn;
	if (connect_qp(peer, &self))
		keel_rc_resume(peer);
}

void keel_rc_connect(struct keel_link_peer *peer)
{
	peer->rc.epoch++;
	if (peer->address.id == peer->link->address.id)
		connect_to_self(peer);
	else
		enter(peer, KEEL_RC_HELLO_SENT);
}

static void on_hello(struct keel_link_peer *peer, struct keel_rc_port *port,
		     const struct keel_rc_handshake *hello)
{
	struct keel_rc_connection *connection = &peer->rc;
	bool current = hello->epoch == connection->epoch;

	if (connection->qp.verbs) {
		/* A newer epoch says that it has destroyed its queue pair. Ours must go first too.
		 */
		if (!current) {
			keel_rc_recover(peer, NULL);
			connection->epoch = hello->epoch - 1;
		} else if (connection->state == KEEL_RC_OFFER_SENT) {
			send_on_path(peer, KEEL_RC_OFFER);
		}
		return;
	}
	if (current && connection->state == KEEL_RC_HELLO_SENT) {
		/* The calls crossed. That of the lower id stands, and these ports are proven. */
		peer->link->stats.crossed_connects++;
		if (peer->link->address.id < peer->address.id) {
			send_step(peer, port, &hello->contact, KEEL_RC_HELLO);
			return;
		}
	}
	connection->epoch = hello->epoch;
	if (create_qp(peer, port, &hello->contact))
		enter(peer, KEEL_RC_OFFER_SENT);
}

static void on_answer(struct keel_link_peer *peer, struct keel_rc_port *port,
		      const struct keel_rc_handshake *message)
{
	enum keel_rc_state state = peer->rc.state;

	if (message->step == KEEL_RC_OFFER && state == KEEL_RC_HELLO_SENT) {
		if (create_qp(peer, port, &message->contact) && connect_qp(peer, message))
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
		keel_rc_resume(peer);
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
	       message->step <= KEEL_RC_REFUSE && message->mtu >= IBV_MTU_256 &&
	       message->max_transfer && message->adapter < KEEL_MAX_PORTS &&
	       keel_port_may_reach(port->datagrams.port, &message->contact.location) &&
	       !keel_address_check(&message->sender, text);
}

void keel_rc_handshake_arrived(struct keel_rc_port *port, const struct keel_rc_handshake *message,
			       size_t length)
{
	struct keel_link *link = port->link;
	struct keel_link_peer *peer = NULL;

	if (is_valid(port, message, length))
		peer = keel_link_peer(link, &message->sender);
	if (!peer || (message->epoch < peer->rc.epoch && message->step != KEEL_RC_REFUSE)) {
		link->stats.dropped_packets++;
		return;
	}
	keel_link_learn_identity(peer, &message->identity);
	if (keel_link_is_gone(peer) || peer->rc.ending) {
		if (message->step != KEEL_RC_REFUSE)
			send_step(peer, port, &message->contact, KEEL_RC_REFUSE);
	} else if (message->step == KEEL_RC_REFUSE) {
		if (peer->rc.state == KEEL_RC_IDLE)
			return;
		if (!link->closing)
			keel_link_explain(peer, "it has closed its endpoint, has given us up, or "
						"has no resources for another connection");
		keel_rc_end(peer, FI_ECONNREFUSED);
	} else if (message->step == KEEL_RC_HELLO) {
		if (keel_link_yield_to_fabric(peer))
			on_hello(peer, port, message);
	} else if (message->epoch == peer->rc.epoch) {
		on_answer(peer, port, message);
	}
}
