/* SPDX-License-Identifier: BSD-2-Clause */
/* One port: its attributes, its GID and partition, and address handles' attributes. */
#include "hca/port.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sysfs.h"
#include "hca/pinned.h"

#define FULL_MEMBER 0x8000
#define PARTITION_MASK 0x7fff
#define HOP_LIMIT 64

/* DSCP 26 with ECN, which NVIDIA's guides make lossless, and which UCX sends with. */
#define USUAL_LOSSLESS_CLASS 106

/* Each key that is read is a firmware command. Tables fill from the front, so a gap ends one. */
#define END_OF_PKEYS 4

#define MAX_GID_INDEXES 256

/* From this rate on, one queue pair's reads do not fill a port. */
#define NDR UINT64_C(400000000000)

/* The rest of a GID is taken for the host's part. */
#define IPV4_SUBNET_BYTES 15
#define IPV6_SUBNET_BYTES 8

/* From the least to the most likely to work. Index 0 is usually link-local. */
enum gid_rank {
	NO_GID,
	V2_LINK_LOCAL,
	V1,
	V2_IPV6,
	V2_IPV4
};

/* Each has a virtual function, whose part number is the next. */
#define CONNECTX_3 4099
#define CONNECTX_3_PRO 4103

static bool is_part(const struct keel_adapter *adapter, uint32_t part)
{
	return adapter->limits.vendor_id == KEEL_MELLANOX_OUI &&
	       adapter->limits.vendor_part_id - part < 2;
}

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

static enum gid_rank read_gid(const struct keel_port *port, size_t index,
			      struct keel_port_address *address)
{
	struct ibv_gid_entry entry;
	struct in6_addr ip;

	if ((port->params->gid_index != KEEL_AUTO && port->params->gid_index != index) ||
	    ibv_query_gid_ex(port->adapter->context, port->number, index, &entry, 0))
		return NO_GID;
	*address = (struct keel_port_address){.kind = KEEL_PORT_ROCE_V1};
	memcpy(address->gid, entry.gid.raw, sizeof(address->gid));
	memcpy(&ip, entry.gid.raw, sizeof(ip));
	if (IN6_IS_ADDR_UNSPECIFIED(&ip))
		return NO_GID;
	if (entry.gid_type != IBV_GID_TYPE_ROCE_V2)
		return V1;
	/* Linux gives a ConnectX-3 Pro's UD queue pairs no RoCE version, so they send v1. */
	if (port->params->gid_index == KEEL_AUTO && is_part(port->adapter, CONNECTX_3_PRO))
		return NO_GID;
	if (IN6_IS_ADDR_V4MAPPED(&ip)) {
		address->kind = KEEL_PORT_ROCE_V2_IPV4;
		return V2_IPV4;
	}
	address->kind = KEEL_PORT_ROCE_V2_IPV6;
	return IN6_IS_ADDR_LINKLOCAL(&ip) ? V2_LINK_LOCAL : V2_IPV6;
}

/*
 * Every GID of the best kind, as each may be on another subnet. Then one v1 and one routable IPv6
 * GID, for peers that have no better kind.
 */
static size_t list_roce_gids(const struct keel_port *port, int table_size,
			     struct keel_port variants[KEEL_MAX_PORTS])
{
	struct keel_port candidate = *port, first[V2_IPV4 + 1] = {{0}};
	enum gid_rank best = NO_GID;
	size_t count = 0;

	for (int index = 0; index < MIN(table_size, MAX_GID_INDEXES); index++) {
		enum gid_rank rank = read_gid(port, index, &candidate.port_address);

		candidate.gid_index = index;
		if (!first[rank].adapter)
			first[rank] = candidate;
		if (rank > best)
			count = 0;
		if (count < KEEL_MAX_PORTS && (rank > best || (rank == best && rank > V1)))
			variants[count++] = candidate;
		best = MAX(best, rank);
	}
	for (enum gid_rank rank = V1; rank <= V2_IPV6; rank++)
		if (best > rank && first[rank].adapter && count < KEEL_MAX_PORTS)
			variants[count++] = first[rank];
	return count;
}

/* Indexes move when addresses come and go. Ours is found by value, or else by kind. */
static bool find_roce_gid(struct keel_port *port, int table_size)
{
	struct keel_port_address wanted = port->port_address, address;
	bool found = false;

	for (int index = 0; index < MIN(table_size, MAX_GID_INDEXES); index++) {
		if (!read_gid(port, index, &address) || address.kind != wanted.kind ||
		    (found && memcmp(&address, &wanted, sizeof(wanted)) != 0))
			continue;
		found = true;
		port->port_address = address;
		port->gid_index = index;
		if (!memcmp(&address, &wanted, sizeof(wanted)))
			break;
	}
	return found;
}

static uint16_t read_pkey(const struct keel_port *port, int index)
{
	__be16 raw = 0;

	ibv_query_pkey(port->adapter->context, port->number, index, &raw);
	return be16toh(raw);
}

/*
 * By value, since tables differ in order from host to host. Full membership comes first, as two
 * limited members cannot talk, and then the highest number, which the default partition has.
 */
static size_t list_partitions(const struct keel_port *port, int table_size,
			      struct keel_port variants[KEEL_MAX_PORTS])
{
	size_t wanted = port->params->pkey, count = 0;

	for (int index = 0, empty = 0; index < table_size; index++) {
		uint16_t pkey = read_pkey(port, index);
		size_t place = count;

		empty = pkey & PARTITION_MASK ? 0 : empty + 1;
		if (empty >= END_OF_PKEYS && count && (variants->port_address.pkey & FULL_MEMBER))
			break;
		if (empty || (wanted != KEEL_AUTO && ((pkey ^ wanted) & PARTITION_MASK)))
			continue;
		while (place && pkey > variants[place - 1].port_address.pkey)
			place--;
		if (place == KEEL_MAX_PORTS)
			continue;
		count = MIN(count + 1, KEEL_MAX_PORTS);
		memmove(&variants[place + 1], &variants[place],
			(count - 1 - place) * sizeof(*port));
		variants[place] = *port;
		variants[place].port_address.pkey = pkey;
		variants[place].pkey_index = index;
	}
	return wanted == KEEL_AUTO ? count : MIN(count, 1);
}

/* A port keeps its partition, which its peers have in its address. Without it, it is down. */
static bool find_partition(struct keel_port *port, int table_size)
{
	struct keel_port variants[KEEL_MAX_PORTS];
	size_t count, same = 0;

	if (read_pkey(port, port->pkey_index) == port->port_address.pkey)
		return true;
	count = list_partitions(port, table_size, variants);
	while (same < count &&
	       ((variants[same].port_address.pkey ^ port->port_address.pkey) & PARTITION_MASK))
		same++;
	if (same < count)
		*port = variants[same];
	return same < count;
}

static bool locate_on_infiniband(struct keel_port *port, const struct ibv_port_attr *attributes)
{
	union ibv_gid gid;

	port->gid_index = port->params->gid_index == KEEL_AUTO ? 0 : port->params->gid_index;
	if (!attributes->lid ||
	    ibv_query_gid(port->adapter->context, port->number, port->gid_index, &gid))
		return false;
	port->port_address.lid = attributes->lid;
	memcpy(port->port_address.gid, gid.raw, sizeof(port->port_address.gid));
	return true;
}

/* A site with NVIDIA's kernel modules sets its lossless class in this file. */
static uint8_t roce_traffic_class(const struct keel_port *port)
{
	static const char prefix[] = "Global tclass=";
	char text[KEEL_SYSFS_SIZE];

	keel_sysfs_read(text, "%s/tc/%u/traffic_class", keel_adapter_sysfs_path(port->adapter),
			port->number);
	return strncmp(text, prefix, strlen(prefix)) ? USUAL_LOSSLESS_CLASS
						     : strtoul(text + strlen(prefix), NULL, 10);
}

/* A queue pair sends on one link of an LACP bond. GID 0 is the bond's own, and no VLAN's. */
static uint8_t bonded_links(const struct keel_port *port)
{
	char interface[KEEL_SYSFS_SIZE], text[KEEL_SYSFS_SIZE];

	keel_sysfs_read(interface, "%s/ports/%u/gid_attrs/ndevs/0",
			keel_adapter_sysfs_path(port->adapter), port->number);
	interface[strcspn(interface, "\n")] = '\0';
	keel_sysfs_read(text, "/sys/class/net/%s/bonding/ad_num_ports", interface);
	return MIN(MAX(strtoul(text, NULL, 10), 1), KEEL_MAX_BULK_LANES);
}

static bool read_attributes(struct keel_port *port, struct ibv_port_attr *attributes)
{
	*attributes = (struct ibv_port_attr){0};
	port->query_error = port->adapter->dead ? ENODEV
						: ibv_query_port(port->adapter->context,
								 port->number, attributes);
	if (port->query_error || attributes->state != IBV_PORT_ACTIVE)
		return false;
	port->mtu = attributes->active_mtu;
	/* As in UCX, which has found these adapters faster so. */
	if (port->params->mtu == KEEL_AUTO &&
	    (is_part(port->adapter, CONNECTX_3) || is_part(port->adapter, CONNECTX_3_PRO)))
		port->mtu = MIN(port->mtu, IBV_MTU_2048);
	while (port->mtu > IBV_MTU_256 && keel_mtu_bytes(port->mtu) > port->params->mtu)
		port->mtu--;
	port->max_transfer = attributes->max_msg_sz;
	port->bits_per_second = bits_per_second(attributes);
	return true;
}

const char keel_port_unknown[] = "does not answer";

size_t keel_port_variants(struct keel_port port, struct keel_port variants[KEEL_MAX_PORTS],
			  const char **condition)
{
	struct ibv_port_attr attributes;
	uint64_t start = keel_now();
	size_t count;

	do
		port.active = read_attributes(&port, &attributes);
	while (keel_command_again_at_start(port.query_error, start));
	if (!port.active) {
		*condition = port.query_error ? keel_port_unknown : "down";
		return 0;
	}
	port.paths = port.bits_per_second >= NDR ? 2 : 1;
	if (port.params->traffic_class != KEEL_AUTO)
		port.traffic_class = port.params->traffic_class;
	else if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET)
		port.traffic_class = roce_traffic_class(&port);
	/* Old kernels leave the link layer unspecified, which means InfiniBand. */
	if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
		port.paths *= bonded_links(&port);
		count = list_roce_gids(&port, attributes.gid_tbl_len, variants);
	} else {
		port.port_address.kind = attributes.flags & IBV_QPF_GRH_REQUIRED
						 ? KEEL_PORT_IB_GLOBAL
						 : KEEL_PORT_IB;
		count = locate_on_infiniband(&port, &attributes)
				? list_partitions(&port, attributes.pkey_tbl_len, variants)
				: 0;
	}
	for (size_t i = 1; i < count; i++)
		variants[i].alternative = true;
	*condition = count ? "active" : "without a usable GID or partition key";
	return count;
}

bool keel_port_stand_by(struct keel_port *port)
{
	struct keel_port variants[KEEL_MAX_PORTS];
	struct ibv_port_attr attributes;

	read_attributes(port, &attributes);
	port->port_address.kind = attributes.link_layer == IBV_LINK_LAYER_ETHERNET
					  ? KEEL_PORT_ROCE_V2_IPV4
					  : KEEL_PORT_IB;
	if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET &&
	    list_roce_gids(port, attributes.gid_tbl_len, variants))
		*port = variants[0];
	port->standby = true;
	return attributes.state > IBV_PORT_DOWN;
}

/* A standby port's kind of address and its partition are chosen when it first comes up. */
static bool wake_up(struct keel_port *port)
{
	struct keel_port variants[KEEL_MAX_PORTS];
	const char *condition;

	if (!keel_port_variants(*port, variants, &condition))
		return false;
	*port = variants[0];
	port->standby = port->adapter->standby = false;
	return true;
}

bool keel_port_refresh(struct keel_port *port)
{
	struct keel_port before = *port;
	struct ibv_port_attr attributes;

	if (port->standby)
		return wake_up(port);
	port->active = read_attributes(port, &attributes) &&
		       (keel_port_address_is_infiniband(&port->port_address)
				? locate_on_infiniband(port, &attributes) &&
					  find_partition(port, attributes.pkey_tbl_len)
				: find_roce_gid(port, attributes.gid_tbl_len));
	return memcmp(&port->port_address, &before.port_address, sizeof(port->port_address)) != 0 ||
	       port->gid_index != before.gid_index || port->pkey_index != before.pkey_index ||
	       port->mtu < before.mtu;
}

bool keel_port_may_reach(const struct keel_port *port, const struct keel_port_address *remote)
{
	if (!keel_port_address_is_known(&port->port_address) || !keel_port_address_is_known(remote))
		return keel_port_address_is_infiniband(&port->port_address) ==
		       keel_port_address_is_infiniband(remote);
	if (!keel_port_address_is_infiniband(&port->port_address))
		return port->port_address.kind == remote->kind;
	return keel_port_address_is_infiniband(remote) &&
	       (port->port_address.kind == KEEL_PORT_IB || keel_port_address_has_guid(remote)) &&
	       !((port->port_address.pkey ^ remote->pkey) & PARTITION_MASK) &&
	       ((port->port_address.pkey | remote->pkey) & FULL_MEMBER);
}

unsigned int keel_port_subnet_distance(const struct keel_port *port,
				       const struct keel_port_address *remote)
{
	bool is_ipv4 = remote->kind == KEEL_PORT_ROCE_V2_IPV4;
	unsigned int limit = is_ipv4 ? IPV4_SUBNET_BYTES : IPV6_SUBNET_BYTES, bytes = 0;

	if (keel_port_address_is_infiniband(remote))
		return 0;
	while (bytes < limit && port->port_address.gid[bytes] == remote->gid[bytes])
		bytes++;
	/* Every port has a link-local GID, and v1 has no congestion control, so those come last. */
	if (remote->kind == KEEL_PORT_ROCE_V1 || keel_gid_is_link_local(remote->gid) ||
	    keel_gid_is_link_local(port->port_address.gid))
		return 2 * IPV4_SUBNET_BYTES + limit - bytes;
	return (is_ipv4 ? 0 : IPV4_SUBNET_BYTES) + limit - bytes;
}

struct ibv_ah_attr keel_port_ah_attr(const struct keel_port *port,
				     const struct keel_port_address *remote)
{
	struct ibv_ah_attr attr = {
		.dlid = remote->lid,
		.sl = port->params->service_level,
		.port_num = port->number,
	};

	if (remote->kind == KEEL_PORT_IB && port->port_address.kind == KEEL_PORT_IB)
		return attr;
	attr.is_global = 1;
	attr.grh.sgid_index = port->gid_index;
	attr.grh.hop_limit = HOP_LIMIT;
	attr.grh.traffic_class = port->traffic_class;
	memcpy(attr.grh.dgid.raw, remote->gid, sizeof(remote->gid));
	/* Addresses leave out the subnet prefix: a LID only works within one subnet anyway. */
	if (keel_port_address_is_infiniband(remote))
		memcpy(attr.grh.dgid.raw, port->port_address.gid, sizeof(remote->gid) / 2);
	return attr;
}

const char *keel_port_address_text(const struct keel_port_address *address,
				   char text[KEEL_PORT_ADDRESS_TEXT_SIZE])
{
	char gid[INET6_ADDRSTRLEN];

	if (!keel_port_address_is_known(address))
		snprintf(text, KEEL_PORT_ADDRESS_TEXT_SIZE, "not up yet");
	else if (keel_port_address_is_infiniband(address))
		snprintf(text, KEEL_PORT_ADDRESS_TEXT_SIZE, "LID %u", address->lid);
	else
		snprintf(text, KEEL_PORT_ADDRESS_TEXT_SIZE, "GID %s",
			 inet_ntop(AF_INET6, address->gid, gid, sizeof(gid)));
	return text;
}
