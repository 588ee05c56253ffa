/* SPDX-License-Identifier: BSD-2-Clause */
/* The simulated cluster: hosts, their adapters and ports, and the fabrics between them. */
#ifndef SIM_TOPOLOGY_H
#define SIM_TOPOLOGY_H

#include "base/base.h"
#include "gpu.h"

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdio.h>

#define MAX_HOSTS 1024
#define MAX_FABRICS 64
#define MAX_ADAPTERS 8 /* per host */
#define MAX_PORTS 2    /* per adapter */
#define MAX_LINKS 4    /* per bond */
#define MAX_GIDS 16
#define MAX_PKEYS 128
#define MAX_NUMA_NODES 16
#define NO_VALUE UINT64_MAX
#define MAX_NAME 64
#define MAX_PCI_PATH 128
#define MAX_UNICAST_LID 0xbfff
#define BLUEFLAME_SIZE 256

enum family {
	FAMILY_MLX5,
	FAMILY_MLX4
};

enum counter {
	COUNT_DOORBELLS,
	COUNT_BLUEFLAME_POSTS,
	COUNT_WQES,
	COUNT_WQE_FETCHES,
	COUNT_PAYLOAD_DMA_READS,
	COUNT_CQES,
	COUNT_ERROR_CQES,
	COUNT_WIRE_PACKETS,
	COUNT_SENT_BYTES,
	COUNT_RECEIVED_BYTES,
	COUNT_RNR_NAKS,
	COUNT_RETRIES,
	COUNT_DUPLICATES,
	COUNT_UD_DROPS,
	COUNT_DC_WQES,
	COUNT_DC_SHORT_WQES,
	COUNT_DC_CONNECTS,
	COUNT_HELD_REQUESTS,
	COUNT_LATE_REQUESTS,
	COUNT_REGISTRATIONS,
	COUNT_FAILED_REGISTRATIONS,
	COUNT_COMMANDS,
	COUNT_SILENT_NEIGHBOURS,
	COUNT_LIVE_QPS,
	COUNT_LIVE_MRS,
	COUNT_REGISTER_PAGES,
	COUNT_PINNED_BYTES,
	COUNTER_KINDS,
};

enum delay {
	DELAY_COMMAND,
	DELAY_SILENT_NEIGHBOUR,
	DELAY_KINDS,
};

struct fabric {
	char name[MAX_NAME];
	unsigned int index;
	uint64_t mtu; /* of its narrowest switch */
	uint64_t subnet_prefix;
	uint64_t latency;    /* one way, in modelled nanoseconds */
	uint64_t interleave; /* the longest pause after a long SEND's first packet */
	struct table ports;
};

struct gid_entry {
	struct in6_addr address;
	uint8_t version; /* 0: empty; 1: InfiniBand or RoCE v1; 2: RoCE v2 */
	uint8_t prefix_length;
};

enum direction {
	OUTWARD,
	INWARD,
	DIRECTIONS,
};

/* A physical port. A port of verbs has one, or several if it is a bond. */
struct link {
	uint64_t free_at[DIRECTIONS];
	uint64_t bytes[DIRECTIONS];
};

struct port {
	struct adapter *adapter;
	struct fabric *fabric;
	unsigned int number;
	unsigned int line; /* of the topology file */
	uint64_t link_layer;
	uint64_t state;
	uint64_t lid;
	uint64_t mtu;
	uint64_t rate; /* of each link, in Gb/s */
	struct link links[MAX_LINKS];
	uint64_t link_count;
	uint64_t width, speed; /* the codes of ibv_port_attr */
	struct gid_entry gids[MAX_GIDS];
	uint16_t pkeys[MAX_PKEYS];
	uint64_t pkey_table;	 /* its entries */
	uint64_t routing_header; /* an InfiniBand port needs one, as a virtual function does */
	uint64_t traffic_class;	 /* as the administrator has set it, or NO_VALUE */
};

struct adapter {
	struct host *host;
	char name[MAX_NAME];
	char label[2 * MAX_NAME]; /* host/name */
	char firmware[MAX_NAME];
	uint64_t firmware_code;
	enum family family;
	unsigned int index; /* on its host */
	unsigned int uverbs_number;
	uint64_t guid;
	uint64_t card_guid;	/* the GUID of its card's first function */
	char pci[MAX_PCI_PATH]; /* the addresses of the bridges above it, and its own */
	uint64_t max_cqe, max_qp, max_qp_wr, max_srq_wr, max_mr, max_msg_sz, max_rd_atomic;
	uint64_t part_id;
	uint64_t blueflame;
	uint64_t register_pages; /* mlx5: for all processes together */
	uint64_t cqe_size;
	uint64_t reports_psn;
	uint64_t dc, dc_short_address;
	uint64_t numa; /* its node, or NO_VALUE */
	struct port ports[MAX_PORTS];
	unsigned int port_count;

	int death;	     /* 0 while it lives; afterwards the error that its commands get */
	double busy_percent; /* of the commands that its firmware refuses */
	uint64_t delays[DELAY_KINDS]; /* in nanoseconds */
	struct table qps;
	struct table regions;
	uint8_t key_variant;
	unsigned int next_link; /* where the next context starts its turns through a bond */
	uint64_t counters[COUNTER_KINDS];
};

struct gpu {
	char pci[MAX_PCI_PATH];
	uint64_t numa;
	uint64_t needs_flush; /* an adapter's writes are seen only after one */
};

struct numa_node {
	char cpus[MAX_NAME];		    /* of the real machine, like 0-3,8 */
	uint64_t distances[MAX_NUMA_NODES]; /* 0 where the file gives none */
};

struct host {
	char name[MAX_NAME];
	unsigned int index;
	uint64_t locked_memory; /* per process; 0 is unlimited */
	struct adapter *adapters[MAX_ADAPTERS];
	unsigned int adapter_count;
	struct numa_node numa_nodes[MAX_NUMA_NODES];
	unsigned int numa_count;
	struct gpu gpus[MAX_GPUS];
	unsigned int gpu_count;
	struct gpu_board *board; /* NULL without GPUs */
	uint64_t peer_memory;	 /* its kernel has nvidia-peermem */
};

struct topology {
	struct host *hosts[MAX_HOSTS];
	unsigned int host_count;
	struct fabric *fabrics[MAX_FABRICS];
	unsigned int fabric_count;
	struct table adapters;
	struct table ports;
	unsigned int gpu_count;
};

extern struct topology topology;

static inline bool port_is_roce(const struct port *port)
{
	return port->link_layer == IBV_LINK_LAYER_ETHERNET;
}

static inline bool port_is_bond(const struct port *port)
{
	return port->link_count > 1;
}

static inline bool port_needs_routing_header(const struct port *port)
{
	return port_is_roce(port) || port->routing_header;
}

static inline enum ibv_mtu port_mtu_code(const struct port *port)
{
	return __builtin_ctzll(port->mtu / 128);
}

static inline struct port *adapter_port(struct adapter *adapter, unsigned int number)
{
	return number >= 1 && number <= adapter->port_count ? &adapter->ports[number - 1] : NULL;
}

/* The last address of a PCI path, which is the device's own. */
static inline const char *pci_address(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

/* parse.c. Ends the program with a message that names the line if the file is wrong. */
void topology_read(FILE *file, const char *name);

/* build.c */
struct fabric *topology_add_fabric(const char *name);
struct host *topology_add_host(const char *name);
struct adapter *topology_add_adapter(struct host *host, enum family family, const char *name);
struct port *topology_add_port(struct adapter *adapter);
/* It sits beside one of the adapters that the host has so far: they take turns. */
struct gpu *topology_add_gpu(struct host *host);
void topology_fill_defaults(void);
bool port_set_rate(struct port *port);
struct fabric *topology_find_fabric(const char *name);
struct host *topology_find_host(const char *name);
struct adapter *host_find_adapter(const struct host *host, const char *name);
struct port *fabric_find_lid(const struct fabric *fabric, uint64_t lid);

/* sysfs.c: the files that each host sees. */
void sysfs_create(const char *root);
void sysfs_update_port(const struct port *port, bool gids_too);

#endif
