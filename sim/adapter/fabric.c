/* SPDX-License-Identifier: BSD-2-Clause */
/* The switches: where an address leads, and whether a packet gets there. */
#include "adapter/adapter.h"

#include <string.h>

#define PKEY_FULL_MEMBER 0x8000
#define LOCAL_MAC UINT64_C(0x020000000000)

uint64_t fabric_generation = 1;

/* Version 0 matches either. */
static bool port_has_gid(const struct port *port, const struct in6_addr *gid, int version)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (port->gids[i].version && (!version || port->gids[i].version == version) &&
		    IN6_ARE_ADDR_EQUAL(&port->gids[i].address, gid))
			return true;
	return false;
}

static struct port *find_roce_port(const struct fabric *fabric, const struct in6_addr *gid,
				   int version)
{
	for (unsigned int i = 0; i < fabric->ports.count; i++) {
		struct port *port = fabric->ports.slots[i];

		if (port_is_roce(port) && port_has_gid(port, gid, version))
			return port;
	}
	return NULL;
}

uint64_t port_mac(const struct port *port)
{
	return LOCAL_MAC | (uint32_t)(port->adapter->guid + port->number);
}

uint64_t fabric_neighbour(const struct port *source, const struct in6_addr *gid)
{
	const struct port *port = find_roce_port(source->fabric, gid, 0);

	return port ? port_mac(port) : 0;
}

static bool in_subnet(const struct gid_entry *entry, const struct in6_addr *gid)
{
	unsigned int bytes = entry->prefix_length / 8, bits = entry->prefix_length % 8;

	return !memcmp(entry->address.s6_addr, gid->s6_addr, bytes) &&
	       (!bits || !((entry->address.s6_addr[bytes] ^ gid->s6_addr[bytes]) >> (8 - bits)));
}

/* Only RoCE v2 crosses a router, with hops to spare and addresses that are not link-local. */
static bool roce_reaches(const struct gid_entry *source, const struct path *path)
{
	if (IN6_IS_ADDR_V4MAPPED(&source->address) != IN6_IS_ADDR_V4MAPPED(&path->gid))
		return false;
	return in_subnet(source, &path->gid) ||
	       (source->version == 2 && path->hop_limit > 1 &&
		!IN6_IS_ADDR_LINKLOCAL(&source->address) && !IN6_IS_ADDR_LINKLOCAL(&path->gid));
}

struct port *fabric_route(const struct port *source, const struct path *path)
{
	const struct gid_entry *entry;
	struct port *port;

	if (path->global && (path->gid_index >= MAX_GIDS || !source->gids[path->gid_index].version))
		return NULL;
	if (!port_is_roce(source)) {
		port = fabric_find_lid(source->fabric, path->lid);
		/* Virtual functions share a LID, and are told apart by the GID in the routing
		 * header. */
		return port && (path->global ? port_has_gid(port, &path->gid, 0)
					     : !port->routing_header)
			       ? port
			       : NULL;
	}
	if (!path->global)
		return NULL;
	entry = &source->gids[path->gid_index];
	return roce_reaches(entry, path)
		       ? find_roce_port(source->fabric, &path->gid, entry->version)
		       : NULL;
}

struct port *fabric_route_qp(struct qp *qp)
{
	if (qp->routed_generation != fabric_generation) {
		qp->routed_port = fabric_route(qp->port, &qp->path);
		qp->routed_generation = fabric_generation;
		/* The kernel finds an RC QP's MAC address; a DCI has only the one in its WQE. */
		if (qp->dc_role && qp->routed_port && port_is_roce(qp->port) &&
		    qp->path.mac != port_mac(qp->routed_port))
			qp->routed_port = NULL;
	}
	return qp->routed_port;
}

static bool port_passes(const struct port *port, size_t packet_size)
{
	return port->state == IBV_PORT_ACTIVE && !port->adapter->death && packet_size <= port->mtu;
}

bool fabric_carries(const struct port *source, const struct port *destination, size_t packet_size)
{
	if (!destination || !port_passes(source, packet_size) ||
	    !port_passes(destination, packet_size))
		return false;
	/* An adapter turns packets for the sending port round before they reach a switch. */
	return source == destination || (packet_size <= source->fabric->mtu &&
					 !fault_strikes(FAULT_PATH_DOWN, source, destination));
}

static bool same_partition(uint16_t one, uint16_t other)
{
	return (one & ~PKEY_FULL_MEMBER) && !((one ^ other) & ~PKEY_FULL_MEMBER) &&
	       ((one | other) & PKEY_FULL_MEMBER);
}

struct qp *fabric_find_receiver(struct port *port, uint32_t number, enum ibv_qp_type type,
				uint16_t pkey)
{
	struct qp *qp = table_get(&port->adapter->qps, number - FIRST_QP_NUMBER);

	if (!qp || qp->type != type || qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR ||
	    qp->port != port || qp_space(qp)->gone || !same_partition(pkey, qp_pkey(qp)))
		return NULL;
	return qp;
}
