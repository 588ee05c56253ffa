/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/handshake.h"

#include <stdlib.h>

#include "core/liveness.h"
#include "core/policy.h"
#include "core/ration.h"
#include "core/table.h"
#include "core/transfer.h"
#include "hca/pinned.h"

#define FEWEST_LANES_THAT_WORK 3

static uint32_t features_of(const struct keel_peer *peer, unsigned int port)
{
	const struct keel_interface *interface = peer->lane.interface;

	return (interface->resources->keys_hold_rkeys ? KEEL_FEATURE_RKEYS : 0) |
	       (interface->ports[port]->adapter->reports_psn ? KEEL_FEATURE_TAKES_WRITES : 0) |
	       (peer->parent && peer->pipeline.transfers ? KEEL_FEATURE_AWAITS_RECEIPT : 0) |
	       (peer->usage.move ? KEEL_FEATURE_MOVES : 0) | keel_ration_version(peer, port) |
	       peer->cm.wish;
}

static struct keel_cm_message compose(const struct keel_peer *peer, unsigned int port,
				      enum keel_cm_step step, uint32_t epoch)
{
	const struct keel_interface *interface = peer->lane.interface;
	const struct keel_port *local = interface->ports[port];
	struct keel_cm_message message = {
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = step,
		.received = peer->session.received,
		.target_id = peer->party.address.id,
		.epoch = epoch,
		.features = features_of(peer, port),
		.lane = peer->lane.address,
		.mtu = keel_policy_mtu(peer, local),
		.read_depth = keel_adapter_read_depth(local->adapter),
		.adapter = local->adapter->index,
		.port = port,
		.max_transfer = local->max_transfer,
		.sender = interface->self.address,
		.identity = interface->self.identity,
		.receipt = peer->cm.receipt,
		.session = peer->session.number,
		.target_session = peer->session.peers_number,
		.lane_index = peer->lane.index,
		.sender_id = peer->lane.sender_id,
		.rails = keel_policy_rails(interface),
		.paths = interface->resources->params.bulk_lanes ? local->paths : 0,
	};

	keel_append(message.identity.device, sizeof(message.identity.device), "%.18s:%u",
		    local->adapter->name, local->number);
	return message;
}

void keel_handshake_send_on(struct keel_peer *peer, const struct keel_port_pair *ports,
			    enum keel_cm_step step, uint32_t epoch)
{
	struct keel_interface *interface = peer->lane.interface;
	struct keel_cm_message message = compose(peer, ports->local, step, epoch);

	interface->resources->fabric->send_message(interface, ports, &message);
}

void keel_handshake_send(struct keel_peer *peer, enum keel_cm_step step)
{
	keel_handshake_send_on(peer, &peer->lane.ports, step, peer->cm.epoch);
}

struct keel_cm_message keel_handshake_own_request(struct keel_peer *peer)
{
	struct keel_cm_message message =
		compose(peer, peer->lane.ports.local, KEEL_STEP_REQ, peer->cm.epoch);

	/* RMA to itself goes as packets, which is cheaper than RDMA through the adapter. */
	message.features = 0;
	return message;
}

void keel_handshake_transmit(struct keel_peer *peer)
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];
	struct keel_cm *cm = &peer->cm;

	if (peer->lane.transport) {
		keel_handshake_send(peer,
				    cm->state == KEEL_CM_REQ_SENT ? KEEL_STEP_REQ : KEEL_STEP_REP);
	} else if (!keel_lane_is_loopback(&peer->lane)) {
		size_t count = keel_policy_ports_to_solicit(peer, pairs);

		for (size_t i = 0; i < count; i++)
			keel_handshake_send_on(peer, &pairs[i],
					       cm->state == KEEL_CM_EVICT_SENT ? KEEL_STEP_EVICT
									       : KEEL_STEP_SOLICIT,
					       cm->epoch);
	}
	keel_peer_start_timer(peer, keel_policy_retry_delay(peer));
	cm->attempts++;
}

/* A shortage on this side is nobody's silence, and BUSY tells the peer so. True if it is one. */
static bool note_failure(struct keel_peer *peer, const char *action, int error, bool is_optional)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	bool is_shortage = keel_shortage_explains(error) || keel_is_shortage(error) ||
			   keel_firmware_is_busy(error);

	/* A port that turns out to have no connectionless lanes does not offer them again. */
	if (error == EOPNOTSUPP && is_optional)
		return true;
	/* The peer's own lane does the work of a bulk lane that cannot be had. */
	if (is_shortage && peer->parent && !peer->was_connected)
		return true;
	if (is_shortage) {
		keel_liveness_excuse(peer, UINT64_MAX);
		keel_handshake_send(peer, KEEL_STEP_BUSY);
	}
	/* Buffers have taken the locked memory, so the lanes that there are have to do. */
	if (error == ENOMEM && worker->admission.lane_count >= FEWEST_LANES_THAT_WORK)
		worker->admission.max_lanes = worker->admission.lane_count;
	/* A dead adapter and a port that is down are reported by their events. */
	if (error != ENODEV && error != ENETDOWN &&
	    (!is_shortage || keel_shortage_lasts(&worker->shortage))) {
		errno = error;
		keel_verbs_failure(keel_lane_port(&peer->lane)->adapter, action);
	}
	return is_shortage;
}

static void list_queue_pair(struct keel_peer *peer)
{
	struct keel_admission *admission = &keel_peer_worker(peer)->admission;
	struct keel_stats *stats = keel_peer_stats(peer);

	if (keel_lane_is_loopback(&peer->lane)) {
		admission->has_loopback = true;
	} else {
		DL_APPEND2(admission->lanes, peer, usage.prev, usage.next);
		admission->lane_count++;
		admission->bulk_lane_count += !!peer->parent;
	}
	stats->peak_connections =
		MAX(stats->peak_connections, admission->lane_count + admission->has_loopback);
}

static void unlist_queue_pair(struct keel_peer *peer)
{
	struct keel_admission *admission = &keel_peer_worker(peer)->admission;

	if (keel_lane_is_loopback(&peer->lane)) {
		admission->has_loopback = false;
	} else {
		DL_DELETE2(admission->lanes, peer, usage.prev, usage.next);
		admission->lane_count--;
		admission->bulk_lane_count -= !!peer->parent;
	}
}

bool keel_handshake_open_lane(struct keel_peer *peer, const struct keel_port_pair *ports,
			      bool connectionless)
{
	struct keel_lane *lane = &peer->lane;
	const struct keel_transport *fabric = lane->interface->resources->fabric;
	const struct keel_transport *transport = connectionless ? fabric->connectionless : fabric;
	int result;

	keel_handshake_end_turn(peer);
	/* While the search for an MTU goes on, it tries one pair of ports after the other. */
	if (!keel_ports_are_same(&lane->ports, ports) && !peer->liveness.unproven)
		peer->failover.longest_passed = peer->failover.mtu_limit = 0;
	lane->ports = *ports;
	peer->failover.has_ports = true;
	lane->sender_id = 0;
	result = transport->lane_open(lane);
	if (result) {
		note_failure(peer, "create a queue pair", -result, connectionless);
		return false;
	}
	keel_lane_adopt(lane, transport);
	peer->cm.receive_epoch = 0;
	peer->cm.could_send = peer->liveness.timed_out = false;
	if (connectionless)
		keel_table_list_lane(peer);
	else
		list_queue_pair(peer);
	return true;
}

bool keel_handshake_connect_lane(struct keel_peer *peer, const struct keel_cm_message *message)
{
	struct keel_lane *lane = &peer->lane;
	const struct keel_port *local = keel_lane_port(lane);
	uint16_t acknowledged = peer->session.acknowledged;
	struct keel_cm *cm = &peer->cm;
	int result;

	/* The receipt counts packets of the last lane's MTU, so the new one is set after this. */
	keel_session_acknowledge(peer, message->received);
	if (keel_pipeline_rewind_writes(peer, message->receipt) ||
	    peer->session.acknowledged != acknowledged)
		keel_liveness_note_success(peer);
	keel_party_identify(&peer->party, &message->identity);
	lane->mtu = MIN(keel_policy_mtu(peer, local), (enum ibv_mtu)message->mtu);
	/* After a timeout, the search for another path or a smaller MTU is not to take as long. */
	lane->patient = keel_port_address_is_infiniband(&local->port_address) &&
			(lane->connectionless || peer->liveness.trial != KEEL_TRIAL_DUE);
	lane->remote_sender_id = message->sender_id;
	lane->read_depth = MIN(keel_adapter_read_depth(local->adapter), message->read_depth);
	lane->max_transfer = MIN(local->max_transfer, message->max_transfer);
	cm->remote_adapter = message->adapter;
	cm->remote_rails = message->rails;
	cm->remote_paths = lane->connectionless ? 0 : message->paths;
	cm->offer = keel_ration_offer(peer, lane->ports.local, message);
	cm->shares_rkeys = (message->features & KEEL_FEATURE_RKEYS) &&
			   lane->interface->resources->keys_hold_rkeys;
	cm->takes_writes = (message->features & KEEL_FEATURE_TAKES_WRITES) && !lane->connectionless;
	peer->usage.evicted |= peer->usage.move || (message->features & KEEL_FEATURE_MOVES);
	cm->takes_flushes = message->lane.flush_rkey && lane->read_depth;
	result = lane->transport->lane_connect(lane, &message->lane);
	if (result) {
		if (!note_failure(peer, "connect a queue pair", -result, false))
			keel_liveness_note_fault(peer, "the queue pair could not be connected");
		return false;
	}
	peer->session.peers_number = message->session;
	cm->receive_epoch = cm->epoch;
	cm->remote_first_psn = message->lane.first_psn;
	keel_peer_worker(peer)->shortage = (struct keel_shortage){0};
	return true;
}

void keel_handshake_close_lane(struct keel_peer *peer)
{
	struct keel_lane *lane = &peer->lane;

	if (!lane->transport)
		return;
	if (lane->connectionless)
		keel_table_unlist_lane(peer);
	else if (keel_peer_has_fabric_lane(peer))
		unlist_queue_pair(peer);
	lane->transport->lane_close(lane);
	lane->transport = NULL;
	lane->events = 0;
}

void keel_handshake_end_turn(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_admission *admission = &worker->admission;

	if (!peer->cm.has_turn)
		return;
	peer->cm.has_turn = false;
	admission->connecting--;
	if (admission->queued && !admission->pacing_timer.due)
		keel_timer_start(keel_worker_service(worker), &admission->pacing_timer, 0);
}

void keel_handshake_defer(struct keel_peer *peer, const struct keel_port_pair *ports,
			  const struct keel_cm_message *message)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_deferred *deferred = peer->cm.deferred;

	keel_handshake_send_on(peer, ports, KEEL_STEP_MRA, message->epoch);
	/* A repeat keeps its place in the queue, and the ports on which it came first. */
	if (deferred && deferred->message.epoch == message->epoch &&
	    deferred->message.step == message->step)
		return;
	if (!deferred) {
		deferred = peer->cm.deferred = malloc(sizeof(*deferred));
		if (!deferred)
			return;
		DL_APPEND(worker->admission.deferred, deferred);
	}
	deferred->peer = peer;
	deferred->port = ports->local;
	deferred->message = *message;
	if (!worker->admission.eviction_timer.due)
		keel_timer_start(keel_worker_service(worker), &worker->admission.eviction_timer,
				 KEEL_EVICTION_INTERVAL);
}

void keel_handshake_forget_deferred(struct keel_peer *peer)
{
	if (!peer->cm.deferred)
		return;
	DL_DELETE(keel_peer_worker(peer)->admission.deferred, peer->cm.deferred);
	free(peer->cm.deferred);
	peer->cm.deferred = NULL;
}
