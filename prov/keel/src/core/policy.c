/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/policy.h"

#include <sys/resource.h>

#include "core/session.h"

#define MAX_DOUBLINGS 6
#define PINGS_PER_DOUBLING 8
#define LAST_RETRY (KEEL_FIRST_RETRY << MAX_DOUBLINGS)

/* A queue pair pins about this much. Together they may take half of the locked-memory limit. */
#define QP_FOOTPRINT (16 << 10)
#define FEWEST_LANES_BY_DEFAULT 16
#define MOST_LANES_BY_DEFAULT 4096

/* More handshakes at a time would overflow the queues of the CM's datagrams. */
#define MOST_CONNECTING (KEEL_DATAGRAM_SENDS / 2)

/* Time for the application to use a new lane, and time after which a busy one must share. */
#define UNUSED_GRACE (200 * KEEL_MILLISECOND)
#define LONGEST_TURN KEEL_SECOND

/* Faster local ports first, then those that look like neighbours, then in the addresses' order. */
static bool is_better(const struct keel_interface *interface, const struct keel_port_pair *pair,
		      const struct keel_port_pair *other)
{
	const struct keel_port *port = interface->ports[pair->local],
			       *other_port = interface->ports[other->local];

	if (port->bits_per_second != other_port->bits_per_second)
		return port->bits_per_second > other_port->bits_per_second;
	return keel_port_subnet_match(port, &pair->contact.port_address) >
	       keel_port_subnet_match(other_port, &other->contact.port_address);
}

/* All pairs that might work, the best first. */
static size_t list_ports(const struct keel_peer *peer,
			 struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS])
{
	const struct keel_interface *interface = peer->lane.interface;
	struct keel_contact contacts[KEEL_MAX_PORTS];
	int contact_count = keel_address_ports(&peer->party.address, contacts);
	size_t count = 0;

	for (unsigned int local = 0; local < interface->port_count; local++) {
		for (int remote = 0; remote < contact_count; remote++) {
			struct keel_port_pair pair = {local, remote, contacts[remote]};
			size_t place = count;

			if (!keel_port_may_reach(interface->ports[local],
						 &pair.contact.port_address))
				continue;
			for (count++; place && is_better(interface, &pair, &pairs[place - 1]);
			     place--)
				pairs[place] = pairs[place - 1];
			pairs[place] = pair;
		}
	}
	return count;
}

const char *keel_policy_obstacle(const struct keel_peer *peer)
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];

	if (!peer->lane.interface->port_count)
		return "this node has no active adapter port";
	if (!peer->party.address.ports[0])
		return "it has no active adapter port";
	if (!list_ports(peer, pairs))
		return "no port here has the link type and partition of one of its ports";
	return NULL;
}

size_t keel_policy_ports(const struct keel_peer *peer,
			 struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS])
{
	const struct keel_failover *failover = &peer->failover;
	struct keel_port_pair all[KEEL_MAX_PORT_PAIRS];
	size_t count = list_ports(peer, all), first = 0, usable = 0;

	/* After a fault the next pair goes first, as handshakes may pass where data does not. */
	for (size_t i = 0; i < count; i++) {
		if (failover->avoids_ports && keel_ports_are_same(&all[i], &peer->lane.ports))
			first = i + 1;
		else if (!failover->avoids_ports && peer->was_connected &&
			 keel_ports_are_same(&all[i], &failover->primary))
			first = i;
	}
	for (size_t i = 0; i < count; i++) {
		const struct keel_port_pair *pair = &all[(first + i) % count];

		if (peer->lane.interface->ports[pair->local]->active)
			pairs[usable++] = *pair;
	}
	return usable;
}

/* It starts at twice what recent steps took, so that an overloaded node is not sent more. */
uint64_t keel_policy_retry_delay(const struct keel_peer *peer)
{
	uint64_t first = MAX(KEEL_FIRST_RETRY, 2 * keel_peer_worker(peer)->handshake_time);
	uint64_t delay =
		MIN(first << MIN(peer->cm.attempts, MAX_DOUBLINGS), MAX(first, LAST_RETRY));

	/* Jitter keeps the ranks of a job from all trying again at once. */
	return delay + (uint32_t)keel_hash(keel_now()) % (delay / 2);
}

/* Primary ports that stay silent, or that fail again, are tried less and less often. */
uint64_t keel_policy_failback_delay(const struct keel_peer *peer)
{
	return KEEL_SECOND / 2 << MIN(peer->failover.failbacks +
					      peer->failover.pings / PINGS_PER_DOUBLING,
				      MAX_DOUBLINGS);
}

size_t keel_policy_max_lanes(const struct keel_worker *worker)
{
	struct rlimit locked = {RLIM_INFINITY, RLIM_INFINITY};
	size_t most = worker->interface.resources->params.max_connections;

	if (most == KEEL_AUTO) {
		getrlimit(RLIMIT_MEMLOCK, &locked);
		most = MAX(MIN(locked.rlim_cur / 2 / QP_FOOTPRINT, MOST_LANES_BY_DEFAULT),
			   FEWEST_LANES_BY_DEFAULT);
	}
	/* Without shared memory, one place is kept free for the lane to the worker itself. */
	return most - !worker->interface.shm.enabled;
}

/* Outgoing handshakes get a quarter of the cap. As many come in, and half is for lanes in use. */
bool keel_policy_may_connect(const struct keel_worker *worker)
{
	const struct keel_admission *admission = &worker->admission;

	return admission->connecting < MIN(MAX(admission->max_lanes / 4, 1), MOST_CONNECTING);
}

/* A lane in REQ_SENT waits for the peer's. If such lanes filled the cap, nodes could deadlock. */
bool keel_policy_may_open(const struct keel_worker *worker, enum keel_cm_step step)
{
	const struct keel_admission *admission = &worker->admission;
	size_t half = admission->max_lanes / 2, waiting = 0;
	const struct keel_peer *peer;

	if (admission->lane_count >= admission->max_lanes)
		return false;
	if (step == KEEL_STEP_REQ || admission->lane_count < half)
		return true;
	DL_FOREACH2(admission->lanes, peer, usage.next)
		waiting += peer->cm.state == KEEL_CM_REQ_SENT;
	return waiting < half;
}

size_t keel_policy_evictions(const struct keel_worker *worker, size_t waiting)
{
	const struct keel_admission *admission = &worker->admission;
	size_t wanted = MIN(waiting, admission->max_lanes / 2);
	const struct keel_peer *peer;

	DL_FOREACH2(admission->lanes, peer, usage.next)
		wanted += !keel_peer_is_draining(peer);
	return wanted - MIN(wanted, admission->max_lanes);
}

bool keel_policy_may_evict(const struct keel_peer *peer, bool idle)
{
	const struct keel_usage *usage = &peer->usage;
	uint64_t age = keel_now() - usage->connected_since;

	/* A closing endpoint needs the place for peers that it still has something for. */
	if (peer->cm.state == KEEL_CM_DREQ_SENT)
		return !keel_session_owes(peer);
	if (!peer->session.open || peer->pipeline.transfers)
		return false;
	if (keel_session_activity(&peer->session) != usage->activity_at_start)
		return idle || age > LONGEST_TURN;
	/* A slow peer must not find its lane evicted each time that it gets round to using it. */
	return age > UNUSED_GRACE << MIN(usage->unused_lanes, MAX_DOUBLINGS - 1);
}
