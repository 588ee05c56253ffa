/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/ah_cache.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"

/* A handle holds the next hop, which may change. */
#define ROUTE_LIFETIME KEEL_SECOND

/*
 * A domain's failed routes are tried in turn, and for one part in so many of the time. A smaller
 * part would leave the lock free for longer, but delay the recovery once the path is back.
 */
#define RETRY_SPACING 3

static void forget(struct keel_ah_entry *route)
{
	if (route->handle)
		ibv_destroy_ah(route->handle);
	*route = (struct keel_ah_entry){0};
}

void keel_ah_cache_forget(struct keel_ah_cache *routes)
{
	for (size_t i = 0; i < KEEL_AH_ENTRIES; i++)
		forget(&routes->table[i]);
}

static bool leads_to(const struct keel_ah_entry *route, const struct keel_port_address *remote)
{
	return !memcmp(&route->remote, remote, sizeof(*remote));
}

/* Once between two turns, or a neighbour that is heard but cannot be reached would take all. */
static void excuse(struct keel_ah_entry *route)
{
	if (route->failed && route->turn == KEEL_AH_WAITS)
		route->turn = KEEL_AH_EXCUSED;
}

static void note_failure(struct keel_hca *hca, struct keel_ah_entry *route, uint64_t start)
{
	route->failed = true;
	if (start < route->expiry) {
		route->turn = KEEL_AH_HAS_HAD_ITS_EXCUSE;
		return;
	}
	route->turn = KEEL_AH_WAITS;
	route->expiry = MAX(start, hca->last_ah_turn) + RETRY_SPACING * (keel_now() - start);
	hca->last_ah_turn = route->expiry;
}

/* Neighbours that fell silent together, behind one switch, also come back together. */
static void note_return(struct keel_ah_cache *routes)
{
	routes->hca->last_ah_turn = 0;
	for (size_t i = 0; i < KEEL_AH_ENTRIES; i++)
		excuse(&routes->table[i]);
}

static struct keel_ah_entry *make_handle(struct keel_ah_cache *routes, struct keel_ah_entry *route,
					 const struct keel_port *port)
{
	struct ibv_ah_attr attributes = keel_port_ah_attr(port, &route->remote);
	uint64_t start = keel_now();

	route->handle = ibv_create_ah(port->adapter->pd, &attributes);
	if (!route->handle) {
		KEEL_INFO("no route from %s: %s\n", port->adapter->name, strerror(errno));
		note_failure(routes->hca, route, start);
		return NULL;
	}
	if (route->failed)
		note_return(routes);
	route->failed = false;
	route->expiry = start + ROUTE_LIFETIME;
	return route;
}

/* Expired handles count as empty places, so that the first is reused and they do not pile up. */
static uint64_t worth(const struct keel_ah_entry *route, uint64_t now)
{
	if (route->sends)
		return UINT64_MAX;
	return route->failed || now < route->expiry ? route->expiry : 0;
}

struct keel_ah_entry *keel_ah_cache_find(struct keel_ah_cache *routes, const struct keel_port *port,
					 const struct keel_port_address *remote)
{
	struct keel_ah_entry *spare = routes->table;
	uint64_t now = keel_now();

	for (size_t i = 0; i < KEEL_AH_ENTRIES; i++) {
		struct keel_ah_entry *route = &routes->table[i];

		if (route->failed && leads_to(route, remote))
			return now >= route->expiry || route->turn == KEEL_AH_EXCUSED
				       ? make_handle(routes, route, port)
				       : NULL;
		if (now < route->expiry && leads_to(route, remote))
			return route;
		if (worth(route, now) < worth(spare, now))
			spare = route;
	}
	forget(spare);
	spare->remote = *remote;
	return make_handle(routes, spare, port);
}

void keel_ah_cache_heard_from(struct keel_ah_cache *routes, const struct keel_port_address *remote)
{
	for (size_t i = 0; i < KEEL_AH_ENTRIES; i++)
		if (leads_to(&routes->table[i], remote))
			excuse(&routes->table[i]);
}
