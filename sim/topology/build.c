/* SPDX-License-Identifier: BSD-2-Clause */
/* Adds parts to the topology, finds them again, and fills in what the user left out. */
#include "topology/topology.h"

#include <endian.h>
#include <string.h>
#include <strings.h>

#define FIRST_BUS 0xe0
#define LONE_GPU_PATH "0000:d0:00.0"
#define FIRST_GPU_SLOT 0x10
#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)

struct topology topology;

struct fabric *topology_add_fabric(const char *name)
{
	struct fabric *fabric = allocate(sizeof(*fabric));

	snprintf(fabric->name, sizeof(fabric->name), "%s", name);
	fabric->index = topology.fabric_count++;
	fabric->mtu = 4096;
	fabric->latency = MICROSECOND;
	fabric->subnet_prefix = LINK_LOCAL_PREFIX;
	topology.fabrics[fabric->index] = fabric;
	return fabric;
}

struct host *topology_add_host(const char *name)
{
	struct host *host = allocate(sizeof(*host));

	snprintf(host->name, sizeof(host->name), "%s", name);
	host->index = topology.host_count++;
	topology.hosts[host->index] = host;
	return host;
}

struct adapter *topology_add_adapter(struct host *host, enum family family, const char *name)
{
	struct adapter *adapter = allocate(sizeof(*adapter));
	bool mlx5 = family == FAMILY_MLX5;
	uint64_t serial = table_add(&topology.adapters, adapter) + 1;

	adapter->host = host;
	adapter->family = family;
	adapter->index = host->adapter_count++;
	host->adapters[adapter->index] = adapter;
	snprintf(adapter->name, sizeof(adapter->name), "%s", name);
	snprintf(adapter->label, sizeof(adapter->label), "%s/%s", host->name, name);
	snprintf(adapter->firmware, sizeof(adapter->firmware), mlx5 ? "16.35.2000" : "2.42.5000");
	adapter->guid = UINT64_C(0x0002c90300000000) | serial << 4;
	adapter->card_guid = adapter->guid;
	snprintf(adapter->pci, sizeof(adapter->pci), "0000:%02x:00.0", FIRST_BUS + adapter->index);
	/* One adapter's keys should not happen to fit another. */
	adapter->key_variant = serial * 37;
	adapter->part_id = mlx5 ? 4119 : 4099; /* ConnectX-5, ConnectX-3 */
	adapter->max_cqe = (1 << 22) - 1;
	adapter->max_qp = 131072;
	adapter->max_qp_wr = mlx5 ? 32768 : 16351;
	adapter->max_srq_wr = mlx5 ? 32767 : 16383;
	adapter->max_mr = mlx5 ? 1 << 23 : 524032;
	adapter->max_msg_sz = 1 << 30;
	adapter->max_rd_atomic = 16;
	adapter->blueflame = BLUEFLAME_SIZE;
	adapter->register_pages = 8192; /* a BAR of 32 MiB, in pages of 4 KiB */
	adapter->cqe_size = 64;
	adapter->reports_psn = true;
	adapter->dc = adapter->dc_short_address = mlx5;
	adapter->numa = NO_VALUE;
	return adapter;
}

struct port *topology_add_port(struct adapter *adapter)
{
	struct port *port = &adapter->ports[adapter->port_count++];

	port->adapter = adapter;
	port->number = adapter->port_count;
	port->link_layer = IBV_LINK_LAYER_INFINIBAND;
	port->state = IBV_PORT_ACTIVE;
	port->rate = adapter->family == FAMILY_MLX5 ? 100 : 56;
	port->link_count = 1;
	port->pkeys[0] = 0xffff;
	port->pkey_table = 16;
	port->traffic_class = NO_VALUE;
	table_add(&topology.ports, port);
	return port;
}

struct gpu *topology_add_gpu(struct host *host)
{
	unsigned int index = host->gpu_count++;
	const struct adapter *neighbour =
		host->adapter_count ? host->adapters[index % host->adapter_count] : NULL;
	const char *path = neighbour ? neighbour->pci : LONE_GPU_PATH;
	struct gpu *gpu = &host->gpus[index];

	snprintf(gpu->pci, sizeof(gpu->pci), "%.*s%02x.0", (int)(strlen(path) - strlen("00.0")),
		 path, FIRST_GPU_SLOT + index);
	gpu->numa = neighbour ? neighbour->numa : NO_VALUE;
	gpu->needs_flush = true;
	topology.gpu_count++;
	return gpu;
}

bool port_set_rate(struct port *port)
{
	static const struct {
		uint16_t rate;
		uint8_t width, speed;
	} rates[] = {
		{10, 1, 4},  {20, 2, 2},   {25, 1, 32},	 {40, 2, 4},	{50, 1, 64},
		{56, 2, 16}, {100, 2, 32}, {200, 2, 64}, {400, 2, 128},
	};

	for (size_t i = 0; i < ARRAY_LENGTH(rates); i++) {
		if (rates[i].rate != port->rate)
			continue;
		port->width = port->width ? port->width : rates[i].width;
		port->speed = port->speed ? port->speed : rates[i].speed;
		return true;
	}
	return false;
}

static struct gid_entry make_gid(uint64_t high, uint64_t low, int version, int prefix_length)
{
	struct gid_entry entry = {.version = version, .prefix_length = prefix_length};
	uint64_t halves[2] = {htobe64(high), htobe64(low)};

	memcpy(&entry.address, halves, sizeof(halves));
	return entry;
}

/* The table that Linux builds: link-local before IPv4, and each as v1 before v2. */
static void fill_gids(struct port *port, unsigned int position)
{
	uint64_t guid = port->adapter->guid + port->number;
	uint64_t ipv4 = UINT64_C(0xffff0a000000) | port->fabric->index << 16 | (position + 1);
	int versions = port->adapter->family == FAMILY_MLX5 ? 2 : 1;

	for (int i = 0; i < MAX_GIDS; i++)
		if (port->gids[i].version)
			return;
	if (!port_is_roce(port)) {
		port->gids[0] = make_gid(port->fabric->subnet_prefix, guid, 1, 64);
		return;
	}
	for (int i = 0; i < versions; i++) {
		port->gids[i] = make_gid(LINK_LOCAL_PREFIX, guid, i + 1, 64);
		port->gids[versions + i] = make_gid(0, ipv4, i + 1, 96 + 16);
	}
}

static void fill_fabric(struct fabric *fabric)
{
	uint64_t lid = 1;

	for (unsigned int i = 0; i < fabric->ports.count; i++) {
		struct port *port = fabric->ports.slots[i];

		if (!port->mtu)
			port->mtu = port_is_roce(port) ? 1024 : 4096;
		for (; !port->lid && !port_is_roce(port); lid++)
			if (!fabric_find_lid(fabric, lid))
				port->lid = lid;
		fill_gids(port, i);
	}
}

void topology_fill_defaults(void)
{
	for (unsigned int i = 0; i < topology.fabric_count; i++)
		fill_fabric(topology.fabrics[i]);
}

struct fabric *topology_find_fabric(const char *name)
{
	for (unsigned int i = 0; i < topology.fabric_count; i++)
		if (!strcasecmp(topology.fabrics[i]->name, name))
			return topology.fabrics[i];
	return NULL;
}

struct host *topology_find_host(const char *name)
{
	uint64_t index;

	if (parse_number(name, &index))
		return index < topology.host_count ? topology.hosts[index] : NULL;
	for (unsigned int i = 0; i < topology.host_count; i++)
		if (!strcasecmp(topology.hosts[i]->name, name))
			return topology.hosts[i];
	return NULL;
}

struct adapter *host_find_adapter(const struct host *host, const char *name)
{
	for (unsigned int i = 0; i < host->adapter_count; i++)
		if (!strcasecmp(host->adapters[i]->name, name))
			return host->adapters[i];
	return NULL;
}

struct port *fabric_find_lid(const struct fabric *fabric, uint64_t lid)
{
	for (unsigned int i = 0; i < fabric->ports.count; i++) {
		struct port *port = fabric->ports.slots[i];

		if (port->lid == lid && !port_is_roce(port))
			return port;
	}
	return NULL;
}
