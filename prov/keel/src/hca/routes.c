/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/routes.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"

/* A handle holds the next hop, which may change. */
#define ROUTE_LIFETIME KEEL_SECOND

/*
 * Failed routes are tried in turn, and for one part in so many of the time. A smaller part would
 * leave the lock free for longer, but delay the recovery once the path is back.
 */
#define RETRY_SPACING 3

static void forget(struct keel_route *route)
{
	if (route->handle)
		ibv_destroy_ah(route->handle);
	*route = (struct keel_route){0};
}

void keel_routes_forget(struct keel_routes *routes)
{
	for (size_t i = 0; i < KEEL_ROUTES; i++)
		forget(&routes->table[i]);
	*routes = (struct keel_routes){0};
}

static bool leads_to(const struct keel_route *route, const struct keel_location *remote)
{
	return !memcmp(&route->remote, remote, sizeof(*remote));
}

static void note_failure(struct keel_routes *routes, struct keel_route *route, uint64_t start)
{
	uint64_t turn = start;

	for (size_t i = 0; i < KEEL_ROUTES; i++)
		if (routes->table[i].failed)
			turn = MAX(turn, routes->table[i].expiry);
	route->failed = true;
	route->expiry = turn + RETRY_SPACING * (keel_now() - start);
	routes->mending = false;
}

static struct keel_route *make(struct keel_routes *routes, struct keel_route *route,
			       const struct keel_port *port, const struct keel_location *remote)
{
	struct ibv_ah_attr attributes = keel_port_route(port, remote);
	bool had_failed = route->failed && leads_to(route, remote);
	uint64_t start = keel_now();

	forget(route);
	route->remote = *remote;
	route->handle = ibv_create_ah(port->adapter->pd, &attributes);
	if (!route->handle) {
		KEEL_INFO("no route from %s: %s\n", port->adapter->name, strerror(errno));
		note_failure(routes, route, start);
		return NULL;
	}
	route->expiry = start + ROUTE_LIFETIME;
	/* Neighbours that fell silent together, behind one switch, also come back together. */
	routes->mending |= had_failed;
	return route;
}

struct keel_route *keel_routes_find(struct keel_routes *routes, const struct keel_port *port,
				    const struct keel_location *remote)
{
	struct keel_route *spare = routes->table;
	uint64_t now = keel_now();

	for (size_t i = 0; i < KEEL_ROUTES; i++) {
		struct keel_route *route = &routes->table[i];

		if (route->failed && leads_to(route, remote))
			return now < route->expiry && !routes->mending
				       ? NULL
				       : make(routes, route, port, remote);
		if (now < route->expiry && leads_to(route, remote))
			return route;
		if (spare->sends || (!route->sends && route->expiry < spare->expiry))
			spare = route;
	}
	return make(routes, spare, port, remote);
}

void keel_routes_heard_from(struct keel_routes *routes, const struct keel_location *remote)
{
	for (size_t i = 0; i < KEEL_ROUTES; i++)
		if (routes->table[i].failed && leads_to(&routes->table[i], remote))
			routes->table[i].expiry = keel_now();
}
