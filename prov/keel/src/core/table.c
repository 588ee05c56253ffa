/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/table.h"

#include <stdlib.h>

#include "core/session.h"

/* Each lane that is added pays for so many visits, and the owner is asked for them in batches. */
#define VISITS_PER_LANE 4
#define VISITS_PER_BATCH 64
#define FIRST_PARKING_DELAY (10 * KEEL_MILLISECOND)

/* What is left of a parked peer. All else is zero, or follows from this. */
struct record {
	struct keel_address address;
	union keel_parked_lane lane;
	uint64_t owners;
	uint32_t epoch, number, peers_number, max_transfer, recoveries, pid;
	uint16_t sent, received;
	struct keel_port_pair ports;
	uint8_t read_depth, remote_adapter, refusals;
	bool shares_rkeys;
	char names[]; /* the host's and the device's, each with its NUL */
};

static struct keel_peer *add(struct keel_worker *worker, const struct keel_address *address)
{
	struct keel_peer *peer = calloc(1, worker->owner->peer_size);

	if (!peer || !keel_map_put(&worker->peers_by_id, address->id, peer)) {
		free(peer);
		return NULL;
	}
	keel_peer_init(peer, worker, address);
	DL_PREPEND(worker->peers, peer);
	return peer;
}

static void discard(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	DL_DELETE(worker->peers, peer);
	keel_map_remove(&worker->peers_by_id, peer->party.address.id);
	free(peer->explanation);
	free(peer->bulk);
	free(peer);
}

void keel_peer_free(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	if (peer->failover.has_ports && !keel_peer_is_lost(peer))
		worker->closed_ids[worker->closed_count++ % KEEL_REMEMBERED_CLOSES] =
			peer->party.address.id;
	discard(peer);
}

void keel_table_list_lane(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_parking *parking = &worker->parking;

	DL_APPEND2(parking->lanes, peer, usage.prev, usage.next);
	if (++parking->lane_count <= parking->most_awake)
		return;
	parking->visits += VISITS_PER_LANE;
	if (parking->visits >= VISITS_PER_BATCH)
		worker->owner->crowded(worker);
	if (!parking->timer.due || parking->delay > FIRST_PARKING_DELAY) {
		KEEL_UNCANCELLABLE;

		parking->delay = FIRST_PARKING_DELAY;
		keel_timer_start(keel_worker_service(worker), &parking->timer, parking->delay);
	}
}

void keel_table_unlist_lane(struct keel_peer *peer)
{
	struct keel_parking *parking = &keel_peer_worker(peer)->parking;

	DL_DELETE2(parking->lanes, peer, usage.prev, usage.next);
	parking->lane_count--;
}

static void pack(const struct keel_peer *peer, struct record *record)
{
	const struct keel_identity *identity = &peer->party.identity;
	size_t host_size = strlen(identity->host) + 1;

	record->address = peer->party.address;
	record->epoch = peer->cm.epoch;
	record->number = peer->session.number;
	record->peers_number = peer->session.peers_number;
	record->max_transfer = peer->lane.max_transfer;
	record->recoveries = peer->failover.recoveries;
	record->pid = identity->pid;
	record->sent = peer->session.sent;
	record->received = peer->session.received;
	record->ports = peer->lane.ports;
	record->read_depth = peer->lane.read_depth;
	record->remote_adapter = peer->cm.remote_adapter;
	record->refusals = peer->usage.refusals;
	record->shares_rkeys = peer->cm.shares_rkeys;
	memcpy(record->names, identity->host, host_size);
	memcpy(record->names + host_size, identity->device, strlen(identity->device) + 1);
}

static void unpack(struct keel_peer *peer, const struct record *record)
{
	struct keel_identity *identity = &peer->party.identity;
	struct keel_session *session = &peer->session;
	size_t host_size = strlen(record->names) + 1;

	peer->cm.epoch = peer->cm.receive_epoch = record->epoch;
	session->number = record->number;
	session->peers_number = record->peers_number;
	peer->lane.max_transfer = record->max_transfer;
	peer->failover.recoveries = record->recoveries;
	identity->pid = record->pid;
	session->sent = session->acknowledged = record->sent;
	session->latest_ack = session->ack_requested = record->sent;
	session->received = session->received_at_ack = record->received;
	peer->lane.ports = peer->failover.primary = record->ports;
	peer->lane.read_depth = record->read_depth;
	peer->cm.remote_adapter = record->remote_adapter;
	peer->usage.refusals = record->refusals;
	peer->cm.shares_rkeys = record->shares_rkeys;
	memcpy(identity->host, record->names, host_size);
	memcpy(identity->device, record->names + host_size, strlen(record->names + host_size) + 1);
}

bool keel_peer_park(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_map *records = &worker->parking.records;
	const struct keel_identity *identity = &peer->party.identity;
	struct record *record =
		malloc(sizeof(*record) + strlen(identity->host) + strlen(identity->device) + 2);

	if (!record || !keel_map_reserve(records, records->count + 1) ||
	    !peer->lane.transport->lane_park(&peer->lane, &record->lane)) {
		free(record);
		return false;
	}
	pack(peer, record);
	record->owners = worker->owner->park(peer);
	keel_map_put(records, peer->party.address.id, record);
	keel_table_unlist_lane(peer);
	discard(peer);
	worker->interface.stats.peers_parked++;
	return true;
}

/* The peer was CONNECTED all the time, so the CM has no step to take. */
static void resume_lane(struct keel_peer *peer, const union keel_parked_lane *parked)
{
	struct keel_lane *lane = &peer->lane;
	const struct keel_port *port = keel_lane_port(lane);

	keel_lane_adopt(lane, lane->interface->resources->fabric->connectionless);
	lane->mtu = port->mtu;
	lane->patient = keel_port_address_is_infiniband(&port->port_address);
	peer->cm.state = KEEL_CM_CONNECTED;
	peer->cm.could_send = peer->cm.was_connectionless = true;
	peer->was_connected = peer->failover.has_ports = peer->session.open = true;
	peer->usage.activity_at_start = peer->usage.activity_at_scan =
		keel_session_activity(&peer->session);
	keel_table_list_lane(peer);
	/* The lane has missed its port's events. */
	if (!lane->transport->lane_resume(lane, parked) || !port->active || port->adapter->dead)
		keel_lane_raise(lane, KEEL_LANE_FAILED);
}

struct keel_peer *keel_peer_recall(struct keel_worker *worker, uint64_t id)
{
	struct keel_peer *peer = keel_peer_find(worker, id);
	struct record *record = peer ? NULL : keel_map_get(&worker->parking.records, id);

	if (!record || !(peer = add(worker, &record->address)))
		return peer;
	keel_map_remove(&worker->parking.records, id);
	unpack(peer, record);
	resume_lane(peer, &record->lane);
	worker->owner->resume(peer, record->owners);
	free(record);
	return peer;
}

struct keel_peer *keel_peer_get(struct keel_worker *worker, const struct keel_address *address)
{
	struct keel_peer *peer = keel_peer_recall(worker, address->id);

	if (peer || keel_map_get(&worker->parking.records, address->id))
		return peer;
	peer = add(worker, address);
	if (peer)
		peer->session.number = ++worker->session_count;
	return peer;
}

bool keel_table_next_parked(struct keel_worker *worker, size_t *position, struct keel_peer *peer)
{
	const struct keel_map *records = &worker->parking.records;
	const struct record *record = NULL;

	while (!record && *position <= records->mask)
		record = records->slots[(*position)++].value;
	if (!record)
		return false;
	*peer = (struct keel_peer){0};
	keel_peer_init(peer, worker, &record->address);
	unpack(peer, record);
	return true;
}

void keel_table_destroy(struct keel_worker *worker)
{
	struct keel_map *records = &worker->parking.records;

	for (struct keel_peer *peer = worker->peers, *next; peer; peer = next) {
		next = peer->next;
		keel_peer_free(peer);
	}
	for (size_t i = 0; i <= records->mask; i++)
		free(records->slots[i].value);
	keel_map_destroy(records);
	keel_map_destroy(&worker->peers_by_id);
}
