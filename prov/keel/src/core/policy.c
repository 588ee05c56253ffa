/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/policy.h"

#include <limits.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/session.h"

#define MAX_DOUBLINGS 6
#define PINGS_PER_DOUBLING 8
#define LAST_RETRY (KEEL_FIRST_RETRY << MAX_DOUBLINGS)

/* How long the likeliest pairs of ports have a peer to themselves. */
#define PATIENCE KEEL_SECOND

/* A queue pair pins about this much, or a page. Together they may take half of the limit. */
#define QP_FOOTPRINT (16 << 10)
#define FEWEST_LANES_BY_DEFAULT 16
#define MOST_LANES_BY_DEFAULT 4096

/* More handshakes at a time would overflow the queues of the CM's datagrams. */
#define MOST_CONNECTING (KEEL_DATAGRAM_SENDS / 2)

/* Time for the application to use a new lane, and time after which a busy one must share. */
#define UNUSED_GRACE (200 * KEEL_MILLISECOND)
#define LONGEST_TURN KEEL_SECOND

static unsigned int tier_of(const struct keel_peer *peer, const struct keel_port_pair *pair)
{
	return peer->lane.interface->ports[pair->local]->tier;
}

static unsigned int subnet_distance(const struct keel_peer *peer, const struct keel_port_pair *pair)
{
	return keel_port_subnet_distance(peer->lane.interface->ports[pair->local],
					 &pair->contact.port_address);
}

static bool crosses_rails(const struct keel_peer *peer, const struct keel_port_pair *pair)
{
	return peer->lane.interface->ports[pair->local]->rail != pair->contact.rail;
}

/* On RoCE, a pair that leads nowhere blocks for a second, so rails are presumed separate. */
static bool may_cross(const struct keel_peer *peer, const struct keel_port_pair *pair)
{
	const struct keel_routes *routes = &keel_peer_worker(peer)->routes;

	return keel_port_address_is_infiniband(&pair->contact.port_address)
		       ? routes->rails != KEEL_RAILS_SEPARATE
		       : routes->rails == KEEL_RAILS_JOINED;
}

/* Orders the pairs of one tier and subnet distance. Lower is better. */
static unsigned int cost_of(const struct keel_peer *peer, const struct keel_port_pair *pair)
{
	bool crosses = crosses_rails(peer, pair);

	/* With each rank on its own first port, a node's adapters carry equal shares. */
	if (!pair->local && !pair->remote && (!crosses || may_cross(peer, pair)))
		return 0;
	/* The peer's first rail is open already, and a rank that many call is short of time. */
	return 1 + crosses * KEEL_MAX_PORTS + pair->remote;
}

static bool is_better(const struct keel_peer *peer, const struct keel_port_pair *pair,
		      const struct keel_port_pair *other)
{
	if (tier_of(peer, pair) != tier_of(peer, other))
		return tier_of(peer, pair) < tier_of(peer, other);
	if (subnet_distance(peer, pair) != subnet_distance(peer, other))
		return subnet_distance(peer, pair) < subnet_distance(peer, other);
	return cost_of(peer, pair) < cost_of(peer, other);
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
			for (count++; place && is_better(peer, &pair, &pairs[place - 1]); place--)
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

static bool is_likely(const struct keel_peer *peer, const struct keel_port_pair *pair,
		      const struct keel_port_pair *pairs, size_t count)
{
	bool may_block = !keel_port_address_is_infiniband(&pair->contact.port_address) &&
			 crosses_rails(peer, pair) && !may_cross(peer, pair);

	for (const struct keel_port_pair *rival = pairs; rival < pairs + count; rival++)
		if (tier_of(peer, rival) == tier_of(peer, pair) &&
		    subnet_distance(peer, rival) <
			    subnet_distance(peer, pair) +
				    (may_block && !crosses_rails(peer, rival)))
			return false;
	return true;
}

/* A bulk lane needs other ports than its own only to end what it has begun there. */
static bool serves(const struct keel_peer *peer, const struct keel_port_pair *pair)
{
	if (!peer->lane.interface->ports[pair->local]->active ||
	    !keel_port_address_is_known(&pair->contact.port_address))
		return false;
	return !peer->parent || peer->was_connected ||
	       keel_ports_are_same(pair, &peer->failover.primary);
}

/* A pair that may block goes first only once the others have failed, each in its turn. */
static void put_likely_first(const struct keel_peer *peer, struct keel_port_pair *pairs,
			     size_t count)
{
	for (size_t i = 0; i < count && peer->failover.futile_recoveries < KEEL_MAX_PORTS; i++) {
		struct keel_port_pair pair = pairs[i];

		if (is_likely(peer, &pair, pairs, count) &&
		    !keel_ports_are_same(&pair, &peer->lane.ports)) {
			memmove(pairs + 1, pairs, i * sizeof(pair));
			pairs[0] = pair;
			return;
		}
	}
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
	for (size_t i = 0; i < count; i++)
		if (serves(peer, &all[(first + i) % count]))
			pairs[usable++] = all[(first + i) % count];
	if (failover->avoids_ports)
		put_likely_first(peer, pairs, usable);
	return usable;
}

uint8_t keel_policy_rails(const struct keel_interface *interface)
{
	uint8_t rails = 0;

	for (unsigned int i = 0; i < interface->port_count; i++)
		rails |= interface->ports[i]->stripes << i;
	return rails;
}

/* Orders the pairs so that both ends agree: on one rail first, then by the lower id's ports. */
static unsigned int turn_of(const struct keel_peer *peer, const struct keel_port_pair *pair)
{
	bool is_lower = peer->lane.interface->self.address.id < peer->party.address.id;

	return (crosses_rails(peer, pair) * KEEL_MAX_PORTS +
		(is_lower ? pair->local : pair->remote)) *
		       KEEL_MAX_PORTS +
	       (is_lower ? pair->remote : pair->local);
}

/* Adds pairs of unused rails that are as likely to work as the first, which is known to. */
static size_t add_rails(const struct keel_peer *peer, struct keel_port_pair *chosen)
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];
	unsigned int ours = keel_policy_rails(peer->lane.interface), theirs = peer->cm.remote_rails;
	size_t pair_count = list_ports(peer, pairs);

	for (size_t count = 1;; count++) {
		const struct keel_port_pair *next = NULL;

		ours &= ~(1U << chosen[count - 1].local);
		theirs &= ~(1U << chosen[count - 1].remote);
		for (const struct keel_port_pair *pair = pairs; pair < pairs + pair_count; pair++)
			if ((ours >> pair->local & theirs >> pair->remote & 1) &&
			    crosses_rails(peer, pair) <= crosses_rails(peer, chosen) &&
			    subnet_distance(peer, pair) <= subnet_distance(peer, chosen) &&
			    (!next || turn_of(peer, pair) < turn_of(peer, next)))
				next = pair;
		if (!next)
			return count;
		chosen[count] = *next;
	}
}

/* Neighbours in the list are on different rails, as a short transfer takes only some. */
size_t keel_policy_bulk_ports(const struct keel_peer *peer,
			      struct keel_port_pair chosen[KEEL_MAX_BULK_LANES])
{
	const struct keel_interface *interface = peer->lane.interface;
	size_t paths = MAX(interface->ports[peer->failover.primary.local]->paths,
			   peer->cm.remote_paths),
	       rails, count;

	if (!peer->cm.remote_paths)
		return 0;
	chosen[0] = peer->failover.primary;
	rails = add_rails(peer, chosen);
	count = MIN(rails * paths, interface->resources->params.bulk_lanes);
	for (size_t i = rails; i < count; i++)
		chosen[i] = chosen[i - rails];
	return count;
}

size_t keel_policy_likely_ports(const struct keel_peer *peer,
				struct keel_port_pair chosen[KEEL_MAX_PORT_PAIRS])
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];
	size_t count = keel_policy_ports(peer, pairs), chosen_count = 0;
	unsigned int tier = UINT_MAX;

	for (size_t i = 0; i < count; i++)
		tier = MIN(tier, tier_of(peer, &pairs[i]));
	for (size_t i = 0; i < count; i++)
		if (is_likely(peer, &pairs[i], pairs, count) &&
		    (tier_of(peer, &pairs[i]) == tier ||
		     keel_port_address_is_infiniband(&pairs[i].contact.port_address)))
			chosen[chosen_count++] = pairs[i];
	return chosen_count;
}

/* How many of the pairs take part in this attempt. */
static size_t breadth(const struct keel_peer *peer, const struct keel_port_pair *pairs,
		      size_t count)
{
	if (!count || peer->cm.attempts < KEEL_HEAD_START)
		return MIN(count, 1);
	/* If the rails are separate, the best pair on one rail needs a head start of its own. */
	return peer->cm.attempts < 2 * KEEL_HEAD_START && crosses_rails(peer, pairs) &&
			       !peer->was_connected
		       ? MIN(count, 2)
		       : count;
}

size_t keel_policy_ports_to_solicit(const struct keel_peer *peer,
				    struct keel_port_pair chosen[KEEL_MAX_PORT_PAIRS])
{
	const struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS], unlikely[KEEL_MAX_PORT_PAIRS];
	size_t count = keel_policy_ports(peer, pairs), chosen_count = 0, unlikely_count = 0;
	bool overdue = keel_now() - peer->cm.step_start >=
		       MIN(PATIENCE, keel_worker_probe_interval(worker));
	/* In a storm of handshakes, one lost SOLICIT must not leave the peer on a slow port. */
	bool any_tier = overdue || peer->was_connected || worker->routes.needs_lower_tier;

	for (size_t i = 0; i < count && i < breadth(peer, pairs, count); i++) {
		if (i && !is_likely(peer, &pairs[i], pairs, count))
			unlikely[unlikely_count++] = pairs[i];
		else if (any_tier || tier_of(peer, &pairs[i]) == tier_of(peer, pairs))
			chosen[chosen_count++] = pairs[i];
	}
	/* Each of these may block for a second, so they are tried one by one. */
	if (overdue && unlikely_count && (!peer->parent || peer->pipeline.transfers))
		chosen[chosen_count++] = unlikely[peer->cm.attempts % unlikely_count];
	return chosen_count;
}

struct keel_routes keel_policy_learn_routes(const struct keel_peer *peer)
{
	struct keel_routes routes = keel_peer_worker(peer)->routes;
	const struct keel_port_pair *used = &peer->lane.ports;
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];

	if (peer->parent)
		return routes;
	if (crosses_rails(peer, used))
		routes.rails = KEEL_RAILS_JOINED;
	if (peer->was_connected || !keel_policy_ports(peer, pairs))
		return routes;
	if (tier_of(peer, used) != tier_of(peer, pairs))
		routes.needs_lower_tier = true;
	else if (routes.rails == KEEL_RAILS_UNKNOWN && crosses_rails(peer, pairs))
		routes.rails = KEEL_RAILS_SEPARATE;
	return routes;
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
		most = MIN(locked.rlim_cur / 2 / MAX(QP_FOOTPRINT, getpagesize()),
			   keel_hca_qp_share(&worker->interface.resources->hca));
		most = MAX(MIN(most, MOST_LANES_BY_DEFAULT), FEWEST_LANES_BY_DEFAULT);
	}
	/* Without shared memory, one place is kept free for the lane to the worker itself. */
	return most - !worker->interface.shm.enabled;
}

/* Outgoing handshakes get a quarter of the cap. As many come in, and half is for lanes in use. */
static size_t turns(const struct keel_worker *worker)
{
	return MIN(MAX(worker->admission.max_lanes / 4, 1), MOST_CONNECTING);
}

bool keel_policy_may_connect(const struct keel_worker *worker)
{
	return worker->admission.connecting < turns(worker);
}

bool keel_policy_has_spare_turns(const struct keel_worker *worker)
{
	return !worker->admission.queued && 2 * worker->admission.connecting < turns(worker);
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

bool keel_policy_has_spare_lanes(const struct keel_worker *worker)
{
	const struct keel_admission *admission = &worker->admission;

	return admission->lane_count + admission->connecting < admission->max_lanes / 2 &&
	       !worker->closing;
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
	if (!peer->session.open || peer->pipeline.transfers || peer->pipeline.shorts)
		return false;
	if (peer->parent && idle)
		return true;
	if (keel_session_activity(&peer->session) != usage->activity_at_start)
		return idle || age > LONGEST_TURN;
	/* A slow peer must not find its lane evicted each time that it gets round to using it. */
	return age > UNUSED_GRACE << MIN(usage->unused_lanes, MAX_DOUBLINGS - 1);
}
