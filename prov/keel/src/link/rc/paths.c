/* SPDX-License-Identifier: BSD-2-Clause */
/* Which pair of ports a connection tries, and its way back to the pair that it began on. */
#include "base/clock.h"
#include "link/rc/rc.h"

#define MAX_PING_DOUBLINGS 6

/* Faster local ports first, then those that look like neighbours, then in the addresses' order. */
static bool is_better(const struct keel_rc *rc, const struct keel_rc_path *path,
		      const struct keel_rc_path *other)
{
	const struct keel_port *port = rc->ports[path->local].datagrams.port;
	const struct keel_port *other_port = rc->ports[other->local].datagrams.port;

	if (port->bits_per_second != other_port->bits_per_second)
		return port->bits_per_second > other_port->bits_per_second;
	return keel_port_subnet_match(port, &path->contact.location) >
	       keel_port_subnet_match(other_port, &other->contact.location);
}

size_t keel_rc_list_paths(const struct keel_link_peer *peer,
			  struct keel_rc_path paths[KEEL_RC_MAX_PATHS])
{
	const struct keel_rc *rc = &peer->link->rc;
	struct keel_contact contacts[KEEL_MAX_PORTS];
	int contact_count = keel_address_ports(&peer->address, contacts);
	size_t count = 0;

	for (unsigned int local = 0; local < rc->port_count; local++) {
		for (int remote = 0; remote < contact_count; remote++) {
			struct keel_rc_path path = {local, remote, contacts[remote]};
			size_t place = count;

			if (!keel_port_may_reach(rc->ports[local].datagrams.port,
						 &path.contact.location))
				continue;
			for (count++; place && is_better(rc, &path, &paths[place - 1]); place--)
				paths[place] = paths[place - 1];
			paths[place] = path;
		}
	}
	return count;
}

const char *keel_rc_obstacle(const struct keel_link_peer *peer)
{
	struct keel_rc_path paths[KEEL_RC_MAX_PATHS];

	if (!peer->link->rc.port_count)
		return "this node has no active adapter port";
	if (!peer->address.ports[0])
		return "it has no active adapter port";
	if (!keel_rc_list_paths(peer, paths))
		return "no port here has the link type and partition of one of its ports";
	return NULL;
}

static bool is_same(const struct keel_rc_path *path, const struct keel_rc_path *other)
{
	return path->local == other->local && path->remote == other->remote;
}

size_t keel_rc_usable_paths(const struct keel_link_peer *peer,
			    struct keel_rc_path paths[KEEL_RC_MAX_PATHS])
{
	const struct keel_rc_connection *connection = &peer->rc;
	struct keel_rc_path all[KEEL_RC_MAX_PATHS];
	size_t count = keel_rc_list_paths(peer, all), first = 0, usable = 0;

	/* After a fault the next pair gets its turn: handshakes may pass where data does not. */
	for (size_t i = 0; i < count; i++) {
		if (connection->avoids_path && is_same(&all[i], &connection->path))
			first = i + 1;
		else if (!connection->avoids_path && connection->has_home &&
			 is_same(&all[i], &connection->home))
			first = i;
	}
	for (size_t i = 0; i < count; i++) {
		const struct keel_rc_path *path = &all[(first + i) % count];

		if (peer->link->rc.ports[path->local].datagrams.port->active)
			paths[usable++] = *path;
	}
	return usable;
}

bool keel_rc_is_away(const struct keel_rc_connection *connection)
{
	return !is_same(&connection->path, &connection->home);
}

void keel_rc_ping_home(struct keel_link_peer *peer)
{
	struct keel_rc_path paths[KEEL_RC_MAX_PATHS];

	for (size_t i = keel_rc_usable_paths(peer, paths); i--;)
		if (is_same(&paths[i], &peer->rc.home))
			keel_rc_send_step(peer, &paths[i], KEEL_RC_PING);
}

/* A path that keeps failing is tried less and less often. */
uint64_t keel_rc_ping_interval(const struct keel_rc_connection *connection)
{
	return KEEL_SECOND / 2 << MIN(connection->returns, MAX_PING_DOUBLINGS);
}

void keel_rc_pong_arrived(struct keel_link_peer *peer, const struct keel_rc_path *path)
{
	if (!keel_rc_is_away(&peer->rc) || !is_same(path, &peer->rc.home) || peer->link->closing)
		return;
	peer->rc.returns++;
	keel_rc_recover(peer, NULL);
}
