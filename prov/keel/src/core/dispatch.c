/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/dispatch.h"

#include "core/announce.h"
#include "core/bulk.h"
#include "core/cm.h"
#include "core/handshake.h"
#include "core/liveness.h"
#include "core/policy.h"
#include "core/scheduler.h"
#include "core/session.h"
#include "core/table.h"
#include "transport/shm/shm.h"

void keel_peer_fault(struct keel_peer *peer, const char *fault)
{
	keel_liveness_note_fault(peer, fault);
	keel_cm_raise(peer, KEEL_CM_FAULT);
}

void keel_peer_reject(struct keel_peer *peer, const char *what_it_sent)
{
	keel_peer_stats(peer)->dropped_packets++;
	keel_peer_explain(peer, "it sent %s", what_it_sent);
	keel_cm_handle(peer, &(struct keel_cm_input){KEEL_CM_VIOLATION, .error = FI_EIO});
}

static void take_events_of(struct keel_peer *peer)
{
	uint8_t events = peer->lane.events;

	peer->lane.events = 0;
	if (events & KEEL_LANE_UP)
		keel_cm_raise(peer, KEEL_CM_SHM_UP);
	if (events & KEEL_LANE_REFUSED)
		keel_cm_raise(peer, KEEL_CM_SHM_REFUSED);
	if (events & KEEL_LANE_HUNG_UP)
		keel_cm_raise(peer, KEEL_CM_SHM_HUNG_UP);
	if (events & KEEL_LANE_FAILED)
		keel_peer_fault(peer, peer->lane.fault);
}

static void take_lane_events(struct keel_interface *interface)
{
	for (struct keel_lane *lane; (lane = keel_interface_take_lane(interface));)
		take_events_of(keel_lane_peer(lane));
}

void keel_peer_check_on(struct keel_peer *peer)
{
	bool was_idle = peer->cm.state == KEEL_CM_IDLE;

	keel_cm_raise(peer, KEEL_CM_NEED);
	/* A same-node handshake can end at once, and the call that started it should know. */
	if (was_idle)
		take_events_of(peer);
}

void keel_peer_need(struct keel_peer *peer)
{
	peer->liveness.wanted = peer->cm.state != KEEL_CM_CONNECTED;
	keel_peer_check_on(peer);
}

void keel_peer_request_progress(struct keel_peer *peer)
{
	if (keel_lane_is_loopback(&peer->lane))
		return;
	if (peer->cm.state == KEEL_CM_SHM_CONNECTED)
		keel_shm_notify(&peer->lane, KEEL_SHM_WAKE);
	else if (peer->cm.state == KEEL_CM_CONNECTED || peer->cm.state == KEEL_CM_DREQ_SENT)
		keel_handshake_send(peer, KEEL_STEP_WAKE);
	/* The packets may have gone to a lane whose other end has closed. */
	if (peer->cm.state == KEEL_CM_CONNECTED && peer->lane.connectionless)
		peer->lane.transport->probe(&peer->lane);
}

void keel_peer_confirm_delivery(struct keel_peer *peer)
{
	if (peer->cm.state == KEEL_CM_CONNECTED && keel_session_owes(peer))
		peer->lane.transport->probe(&peer->lane);
	if (peer->session.open && keel_session_is_in_doubt(peer))
		keel_peer_collect_acks(peer);
}

static bool is_valid(const struct keel_interface *interface, unsigned int port,
		     const struct keel_cm_message *message, size_t length)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];

	return length >= sizeof(*message) && message->magic == KEEL_WIRE_MAGIC &&
	       message->version == KEEL_WIRE_VERSION &&
	       message->target_id == interface->self.address.id &&
	       message->sender.id != message->target_id && message->epoch &&
	       message->step >= KEEL_STEP_SOLICIT && message->step < KEEL_STEPS &&
	       !(message->lane_index && (message->sender_id || message->step == KEEL_STEP_REJ ||
					 message->step == KEEL_STEP_DREQ)) &&
	       message->mtu >= IBV_MTU_256 && message->max_transfer &&
	       message->adapter < KEEL_MAX_PORTS && message->port < KEEL_MAX_PORTS &&
	       keel_port_may_reach(interface->ports[port], &message->contact.port_address) &&
	       !keel_address_check(&message->sender, text);
}

/* REJ and DREQ hold in any epoch, and SOLICIT and EVICT start a new one. The rest are answers. */
static bool fits_epoch(const struct keel_peer *peer, const struct keel_cm_message *message)
{
	if (keel_peer_is_gone(peer) || message->step == KEEL_STEP_REJ ||
	    message->step == KEEL_STEP_DREQ)
		return true;
	if (message->step == KEEL_STEP_SOLICIT || message->step == KEEL_STEP_EVICT)
		return message->epoch >= peer->cm.epoch;
	return message->epoch == peer->cm.epoch;
}

/*
 * The message goes on with a session that has ended here, and whose peer was freed. Taken for the
 * start of a new one, it would have the peer's packets delivered again.
 */
static bool is_for_old_session(const struct keel_peer *peer, const struct keel_cm_message *message)
{
	return message->target_session && message->target_session != peer->session.number &&
	       !keel_peer_is_gone(peer);
}

static void refuse_old_session(struct keel_peer *peer, const struct keel_port_pair *ports,
			       const struct keel_cm_message *message)
{
	bool closed = false;

	/* A message that is only late, or that ends the session anyway, needs no answer. */
	if (peer->was_connected || peer->session.peers_number || message->step == KEEL_STEP_REJ ||
	    message->step == KEEL_STEP_DREQ)
		return;
	/* A peer that has closed comes back if it has missed the acknowledgement of its DREQ. */
	for (size_t i = 0; i < KEEL_REMEMBERED_CLOSES; i++)
		closed |= keel_peer_worker(peer)->closed_ids[i] == message->sender.id;
	keel_party_identify(&peer->party, &message->identity);
	if (!closed)
		keel_peer_explain(peer, "it has come back after it was given up");
	keel_handshake_send_on(peer, ports, closed ? KEEL_STEP_DREQ : KEEL_STEP_REJ,
			       message->epoch);
	/* An attempt of our own ends when the peer refuses it in turn. */
	if (peer->cm.state == KEEL_CM_IDLE)
		keel_cm_handle(peer, &(struct keel_cm_input){KEEL_CM_VIOLATION,
							     .error = closed ? FI_ECONNRESET
									     : FI_ECONNREFUSED});
}

/* A message that asks for a lane adds a peer. If memory is short, its sender is told so. */
static struct keel_peer *sender_of(struct keel_worker *worker, const struct keel_port_pair *ports,
				   const struct keel_cm_message *message)
{
	struct keel_peer *peer;

	if (message->lane_index) {
		peer = keel_peer_find(worker, message->sender.id);
		return peer ? keel_bulk_lane_for(peer, message) : NULL;
	}
	if (message->step != KEEL_STEP_SOLICIT &&
	    (message->step != KEEL_STEP_REQ || !message->target_session))
		return keel_peer_recall(worker, message->sender.id);
	peer = keel_peer_get(worker, &message->sender);
	if (!peer)
		keel_handshake_send_on(&(struct keel_peer){.lane.interface = &worker->interface,
							   .party.address = message->sender},
				       ports, KEEL_STEP_BUSY, message->epoch);
	return peer;
}

/* Its ports may have been given other LIDs since the application learnt its address. */
static void learn_address(struct keel_peer *peer, const struct keel_address *address)
{
	peer->party.address = *address;
	KEEL_FOR_EACH_BULK_LANE(peer, bulk)
		bulk->party.address = *address;
}

/* The new address is kept in a peer, as the application may insert the old one at any time. */
static void take_announcement(struct keel_worker *worker, const struct keel_address *address)
{
	struct keel_peer *peer = keel_peer_get(worker, address);

	if (!peer || !memcmp(&peer->party.address, address, sizeof(*address)))
		return;
	learn_address(peer, address);
	keel_cm_raise(peer, KEEL_CM_PORT_UP);
	/* The peer may have parked its end of the lane, which then has not noticed. */
	if (peer->lane.connectionless && peer->cm.state == KEEL_CM_CONNECTED)
		keel_peer_fault(peer, NULL);
}

void keel_dispatch_message(struct keel_worker *worker, unsigned int port,
			   const struct keel_cm_message *message, size_t length)
{
	static const enum keel_cm_event events[KEEL_STEPS] = {
		[KEEL_STEP_SOLICIT] = KEEL_CM_SOLICIT, [KEEL_STEP_REQ] = KEEL_CM_REQ,
		[KEEL_STEP_REP] = KEEL_CM_REP,	       [KEEL_STEP_RTU] = KEEL_CM_RTU,
		[KEEL_STEP_REJ] = KEEL_CM_REJ,	       [KEEL_STEP_PING] = KEEL_CM_PING,
		[KEEL_STEP_PONG] = KEEL_CM_PONG,       [KEEL_STEP_EVICT] = KEEL_CM_EVICT,
		[KEEL_STEP_EVICTED] = KEEL_CM_EVICTED, [KEEL_STEP_DREQ] = KEEL_CM_DREQ,
		[KEEL_STEP_MRA] = KEEL_CM_MRA,	       [KEEL_STEP_BUSY] = KEEL_CM_BUSY,
		[KEEL_STEP_MOVE] = KEEL_CM_MOVE,
	};
	struct keel_interface *interface = &worker->interface;
	struct keel_peer *peer = NULL;
	struct keel_port_pair ports;

	if (is_valid(interface, port, message, length)) {
		if (message->step == KEEL_STEP_ANNOUNCE) {
			take_announcement(worker, &message->sender);
			return;
		}
		ports = (struct keel_port_pair){port, message->port, message->contact};
		peer = sender_of(worker, &ports, message);
	}
	if (peer && is_for_old_session(peer, message)) {
		refuse_old_session(peer, &ports, message);
		return;
	}
	/* The peer has ended our session and begun another. Our next SOLICIT will learn why. */
	if (peer && message->step == KEEL_STEP_SOLICIT && peer->session.peers_number &&
	    message->session > peer->session.peers_number)
		keel_cm_raise(peer, KEEL_CM_FAULT);
	if (!peer || !fits_epoch(peer, message)) {
		interface->stats.dropped_packets++;
		if (peer && message->step == KEEL_STEP_SOLICIT && !peer->lane.transport) {
			learn_address(keel_session_peer(peer), &message->sender);
			keel_cm_raise(peer, KEEL_CM_OLD_SOLICIT);
		}
		return;
	}
	interface->resources->fabric->heard_from(interface, &ports);
	learn_address(keel_session_peer(peer), &message->sender);
	if (!peer->lane.transport)
		keel_party_identify(&peer->party, &message->identity);
	if (message->step == KEEL_STEP_WAKE)
		worker->owner->wake(worker);
	else
		keel_cm_handle(peer, &(struct keel_cm_input){events[message->step],
							     .message = message, .ports = &ports});
}

static void take_shm_requests(struct keel_worker *worker)
{
	struct keel_shm_request request;

	while (keel_shm_take_request(&worker->interface, &request)) {
		const struct keel_shm_handshake *message = &request.message;
		bool is_hello = message->step == KEEL_SHM_HELLO;
		struct keel_peer *peer = is_hello ? keel_peer_get(worker, &message->sender)
						  : keel_peer_find(worker, message->sender.id);

		if (peer && is_hello)
			keel_cm_handle(peer, &(struct keel_cm_input){KEEL_CM_SHM_HELLO,
								     .hello = &request});
		else if (is_hello)
			keel_shm_answer_busy(&worker->interface, &request);
		else if (peer && peer->lane.transport == &keel_shm_transport)
			keel_shm_notified(&peer->lane, message->step);
		keel_shm_free_request(&request);
		take_lane_events(&worker->interface);
	}
}

/* `moved` says that the port's LID, GID or partition is a new one. */
static void port_changed(struct keel_peer *peer, unsigned int index, bool moved)
{
	const struct keel_port *port = peer->lane.interface->ports[index];
	bool is_its_port = peer->failover.has_ports && peer->lane.ports.local == index;
	bool uses_it = is_its_port && peer->lane.transport;

	if (uses_it && port->adapter->dead) {
		keel_peer_fault(peer, "its adapter failed");
	} else if (uses_it && moved) {
		keel_peer_fault(peer, "the address of its port changed");
		peer->failover.avoids_ports = !port->active;
	} else if (port->active) {
		keel_cm_raise(peer, KEEL_CM_PORT_UP);
	} else if (uses_it && keel_peer_has_usable_ports(peer)) {
		/* With nowhere else to go, the adapter's own retries may outlast the outage. */
		keel_peer_fault(peer, KEEL_PORT_DOWN_TEXT);
	} else if (is_its_port && peer->was_connected && !peer->usage.evicted && !peer->error &&
		   peer->cm.state != KEEL_CM_CONNECTED) {
		/* The flush may have come before the port's event, which explains it. */
		keel_liveness_note_fault(peer, NULL);
	}
}

static void take_port_events(struct keel_worker *worker, unsigned int port)
{
	struct keel_interface *interface = &worker->interface;
	struct keel_port_events events = interface->port_events[port];
	struct keel_cm_message message;
	struct keel_peer *peer;
	ssize_t length;

	interface->port_events[port] = (struct keel_port_events){0};
	if (events.moved)
		keel_announce(worker);
	for (peer = events.changed ? worker->peers : NULL; peer; peer = peer->next) {
		port_changed(peer, port, events.moved);
		KEEL_FOR_EACH_BULK_LANE(peer, bulk)
			port_changed(bulk, port, events.moved);
	}
	while (events.has_messages && (length = interface->resources->fabric->receive_message(
					       interface, port, &message)) >= 0)
		keel_dispatch_message(worker, port, &message, length);
}

/* A silent peer whose packets hold the last bounce buffers must now answer, or be given up. */
static void reclaim_bounces(struct keel_worker *worker)
{
	struct keel_peer *peer;

	LL_FOREACH(worker->peers, peer) {
		if (!peer->session.bounces)
			continue;
		if (peer->cm.state != KEEL_CM_CONNECTED && !worker->interface.bounce.buffers.free)
			keel_peer_need(peer);
		else
			keel_peer_request_progress(peer);
	}
}

void keel_dispatch(struct keel_timer *timer)
{
	struct keel_worker *worker = container_of(timer, struct keel_worker, interface.dispatch);
	struct keel_interface *interface = &worker->interface;

	take_lane_events(interface);
	take_shm_requests(worker);
	for (unsigned int i = 0; i < interface->port_count; i++)
		take_port_events(worker, i);
	if (interface->woken)
		worker->owner->wake(worker);
	if (worker->lacks_bounces)
		reclaim_bounces(worker);
	interface->woken = worker->lacks_bounces = false;
}
