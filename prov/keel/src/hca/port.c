/* SPDX-License-Identifier: BSD-2-Clause */
/* One port: its attributes, its GID and partition, and routes from it. */
#include "hca/port.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define FULL_MEMBER 0x8000
#define PARTITION_MASK 0x7fff
#define HOP_LIMIT 64

static uint64_t bits_per_second(const struct ibv_port_attr *attributes)
{
	/* Both codes have one bit set; codes from newer adapters give 0. */
	static const uint32_t lane_megabits[] = {2500,	5000,  10000, 10000,
						 14000, 25000, 50000, 100000};
	static const uint8_t lanes[8] = {1, 4, 8, 12, 2};

	if (!attributes->active_speed || !attributes->active_width)
		return 0;
	return UINT64_C(1000000) * lane_megabits[__builtin_ctz(attributes->active_speed)] *
	       lanes[__builtin_ctz(attributes->active_width)];
}

/* Routable GIDs come first: index 0 is usually link-local. */
static int rank_gid(const struct ibv_gid_entry *entry, uint8_t *kind)
{
	struct in6_addr address;

	memcpy(&address, entry->gid.raw, sizeof(address));
	if (IN6_IS_ADDR_UNSPECIFIED(&address))
		return 0;
	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2) {
		*kind = KEEL_PORT_ROCE_V1;
		return 2;
	}
	if (IN6_IS_ADDR_V4MAPPED(&address)) {
		*kind = KEEL_PORT_ROCE_V2_IPV4;
		return 4;
	}
	*kind = KEEL_PORT_ROCE_V2_IPV6;
	return IN6_IS_ADDR_LINKLOCAL(&address) ? 1 : 3;
}

static bool choose_roce_gid(struct keel_port *port, struct ibv_context *context, int table_size)
{
	int best = 0;

	for (int index = 0; index < MIN(table_size, UINT8_MAX + 1) && best < 4; index++) {
		struct ibv_gid_entry entry;
		uint8_t kind = KEEL_PORT_NONE;
		int rank;

		if (ibv_query_gid_ex(context, port->number, index, &entry, 0))
			continue;
		rank = rank_gid(&entry, &kind);
		if (rank <= best)
			continue;
		best = rank;
		port->gid_index = index;
		port->location.kind = kind;
		memcpy(port->location.gid, entry.gid.raw, sizeof(port->location.gid));
	}
	return best;
}

/* Two limited members cannot talk, so the first full membership wins. */
static bool choose_partition(struct keel_port *port, struct ibv_context *context, int table_size)
{
	for (int index = 0; index < table_size && !(port->location.pkey & FULL_MEMBER); index++) {
		__be16 raw;
		uint16_t pkey;

		if (ibv_query_pkey(context, port->number, index, &raw))
			continue;
		pkey = be16toh(raw);
		if ((pkey & PARTITION_MASK) && (!port->location.pkey || (pkey & FULL_MEMBER))) {
			port->location.pkey = pkey;
			port->pkey_index = index;
		}
	}
	return port->location.pkey;
}

bool keel_port_query(struct keel_port *port, struct ibv_context *context)
{
	struct ibv_port_attr attributes = {0};
	union ibv_gid gid;

	if (ibv_query_port(context, port->number, &attributes) ||
	    attributes.state != IBV_PORT_ACTIVE)
		return false;
	port->location = (struct keel_location){0};
	port->mtu = attributes.active_mtu;
	port->max_transfer = attributes.max_msg_sz;
	port->bits_per_second = bits_per_second(&attributes);
	if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET)
		return choose_roce_gid(port, context, attributes.gid_tbl_len);

	/* Old kernels leave the link layer unspecified, which means InfiniBand. */
	if (!attributes.lid || ibv_query_gid(context, port->number, 0, &gid))
		return false;
	port->location.kind =
		attributes.flags & IBV_QPF_GRH_REQUIRED ? KEEL_PORT_IB_GLOBAL : KEEL_PORT_IB;
	port->location.lid = attributes.lid;
	memcpy(port->location.gid, gid.raw, sizeof(port->location.gid));
	return choose_partition(port, context, attributes.pkey_tbl_len);
}

bool keel_port_may_reach(const struct keel_port *port, const struct keel_location *remote)
{
	if (!keel_location_is_infiniband(&port->location))
		return port->location.kind == remote->kind;
	return keel_location_is_infiniband(remote) &&
	       !((port->location.pkey ^ remote->pkey) & PARTITION_MASK);
}

struct ibv_ah_attr keel_port_route(const struct keel_port *port, const struct keel_location *remote)
{
	struct ibv_ah_attr route = {.dlid = remote->lid, .port_num = port->number};

	if (remote->kind == KEEL_PORT_IB && port->location.kind == KEEL_PORT_IB)
		return route;
	route.is_global = 1;
	route.grh.sgid_index = port->gid_index;
	route.grh.hop_limit = HOP_LIMIT;
	memcpy(route.grh.dgid.raw, remote->gid, sizeof(remote->gid));
	/* Addresses leave out the subnet prefix: a LID only works within one subnet anyway. */
	if (keel_location_is_infiniband(remote))
		memcpy(route.grh.dgid.raw, port->location.gid, sizeof(remote->gid) / 2);
	return route;
}

const char *keel_location_text(const struct keel_location *location,
			       char text[KEEL_LOCATION_TEXT_SIZE])
{
	char gid[INET6_ADDRSTRLEN];

	if (keel_location_is_infiniband(location))
		snprintf(text, KEEL_LOCATION_TEXT_SIZE, "LID %u", location->lid);
	else
		snprintf(text, KEEL_LOCATION_TEXT_SIZE, "GID %s",
			 inet_ntop(AF_INET6, location->gid, gid, sizeof(gid)));
	return text;
}
