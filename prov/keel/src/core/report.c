/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker's counters and peers as the application sees them. */
#include <rdma/fi_ext_keel.h>
#include <stdio.h>

#include "core/worker.h"

uint64_t keel_worker_activity(const struct keel_worker *worker)
{
	const struct keel_interface *interface = &worker->interface;
	uint64_t packets = interface->stats.shm_packets + interface->stats.mlx5_packets +
			   interface->stats.verbs_packets + interface->shm.traffic.short_messages;

	for (size_t i = 0; i < KEEL_MAX_PORTS; i++)
		packets += interface->rail_traffic[i].short_messages;
	return packets;
}

/* Adds the short messages, which the fast path counts in one place only. Returns all bytes. */
static uint64_t add_traffic(struct keel_stats *stats, const struct keel_traffic *traffic,
			    uint64_t *packets)
{
	stats->eager_sends += traffic->short_messages;
	stats->eager_bytes += traffic->short_bytes;
	*packets += traffic->short_messages;
	return traffic->short_bytes + traffic->other_bytes;
}

struct keel_stats keel_worker_stats(const struct keel_worker *worker)
{
	const struct keel_interface *interface = &worker->interface;
	struct keel_stats stats = interface->stats;
	uint64_t *rail_bytes[KEEL_MAX_PORTS] = {&stats.rail0_bytes, &stats.rail1_bytes,
						&stats.rail2_bytes, &stats.rail3_bytes};

	stats.shm_bytes = add_traffic(&stats, &interface->shm.traffic, &stats.shm_packets);
	for (size_t i = 0; i < KEEL_MAX_PORTS; i++) {
		bool direct = interface->polled[KEEL_SOURCE_MLX5] & 1 << i;

		*rail_bytes[i] = add_traffic(&stats, &interface->rail_traffic[i],
					     direct ? &stats.mlx5_packets : &stats.verbs_packets);
		stats.fabric_bytes += *rail_bytes[i];
		stats.inline_packets += interface->rail_traffic[i].short_messages;
	}
	return stats;
}

static const char *driver_of(const struct keel_rc_rail *rail, const char *otherwise)
{
	return rail ? keel_driver_name(rail->queues.driver) : otherwise;
}

void keel_peer_describe(const struct keel_peer *peer, struct fi_keel_peer *description)
{
	static const enum fi_keel_path paths[] = {
		[KEEL_DATAPATH_SHM] = FI_KEEL_PATH_SHM,
		[KEEL_DATAPATH_VERBS] = FI_KEEL_PATH_VERBS,
		[KEEL_DATAPATH_MLX5] = FI_KEEL_PATH_MLX5,
		[KEEL_DATAPATH_DC] = FI_KEEL_PATH_MLX5,
		[KEEL_DATAPATH_TABLE] = FI_KEEL_PATH_VERBS,
	};
	const struct keel_lane *lane = &peer->lane;
	const struct keel_port *port;

	if (!keel_peer_is_gone(peer) && !peer->was_connected) {
		description->state = peer->cm.state == KEEL_CM_IDLE ? FI_KEEL_PEER_IDLE
								    : FI_KEEL_PEER_CONNECTING;
		return;
	}
	description->state = FI_KEEL_PEER_CONNECTED;
	if (keel_peer_is_gone(peer))
		description->state =
			keel_peer_is_lost(peer) ? FI_KEEL_PEER_LOST : FI_KEEL_PEER_CLOSED;
	description->path = paths[lane->datapath];
	description->recoveries = peer->failover.recoveries;
	if (!peer->failover.has_ports)
		return;
	port = keel_lane_port(lane);
	snprintf(description->device, sizeof(description->device), "%s", port->adapter->name);
	snprintf(description->driver, sizeof(description->driver), "%s",
		 driver_of(lane->interface->rc.rails[port->adapter->index], ""));
	description->port = port->number;
	description->mtu = lane->mtu ? keel_mtu_bytes(lane->mtu) : 0;
}

const char *keel_peer_state_name(const struct keel_peer *peer)
{
	if (keel_peer_is_gone(peer))
		return keel_peer_is_lost(peer) ? "lost" : "closed";
	switch (peer->cm.state) {
	case KEEL_CM_CONNECTED:
	case KEEL_CM_SHM_CONNECTED:
		return "connected";
	case KEEL_CM_IDLE:
	case KEEL_CM_DRAIN_EVICT:
	case KEEL_CM_EVICT_SENT:
	case KEEL_CM_DISCONNECTED:
		return "idle";
	case KEEL_CM_DREQ_SENT:
	case KEEL_CM_DRAIN_CLOSE:
		return "closing";
	default:
		return peer->was_connected ? "reconnecting" : "connecting";
	}
}

/* That of the rail that carried traffic first, or else of the best port. */
const char *keel_worker_driver(const struct keel_worker *worker)
{
	const struct keel_interface *interface = &worker->interface;

	if (interface->rc.primary || !interface->port_count)
		return driver_of(interface->rc.primary, "none");
	return driver_of(interface->rc.rails[interface->ports[0]->adapter->index], "none");
}
