/* SPDX-License-Identifier: BSD-2-Clause */
/* Writes each host's /sys, /dev and /proc files under ROOT/hosts/INDEX. */
#include "protocol.h"
#include "topology/topology.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* The host bridge is named after the domain and bus of the first address. */
#define PCI_PATH "devices/pci%.7s/%s"
#define PATH_SIZE 256
#define LOCAL_DISTANCE 10
#define REMOTE_DISTANCE 20

static int root_fd;

/* Opens a directory below another, making it and its parents as needed. */
PRINTF_LIKE(2) static int enter(int parent, const char *format, ...)
{
	char path[PATH_SIZE];
	va_list arguments;
	int fd;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		mkdirat(parent, path, 0755);
	}
	mkdirat(parent, path, 0755);
	fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		die("cannot make the temporary directory %s: %s", path, strerror(errno));
	return fd;
}

/* A file that exists is replaced in one step: programs may be reading it. */
PRINTF_LIKE(3) static void put(int directory, const char *name, const char *format, ...)
{
	int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
	int fd = openat(directory, name, flags, 0644);
	bool replace = fd < 0 && errno == EEXIST;
	va_list arguments;

	if (replace)
		fd = openat(directory, ".new", flags, 0644);
	va_start(arguments, format);
	if (fd < 0 || vdprintf(fd, format, arguments) < 0 || close(fd) ||
	    (replace && renameat(directory, ".new", directory, name)))
		die("cannot write the temporary file %s: %s", name, strerror(errno));
	va_end(arguments);
}

PRINTF_LIKE(3) static void put_link(int directory, const char *name, const char *format, ...)
{
	char target[PATH_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(target, sizeof(target), format, arguments);
	va_end(arguments);
	if (symlinkat(target, directory, name))
		die("cannot make the temporary link %s: %s", name, strerror(errno));
}

static unsigned int bond_number(const struct port *port)
{
	unsigned int number = 0;

	for (unsigned int i = 0; i < port->adapter->index; i++)
		number += port_is_bond(port->adapter->host->adapters[i]->ports);
	return number;
}

/* As the bonding driver shows a bond in LACP mode. Only here is the speed that of all links. */
static void put_bond(const struct port *port)
{
	unsigned int number = bond_number(port), links = port->link_count;
	int directory =
		enter(root_fd, "hosts/%u/sys/class/net/bond%u", port->adapter->host->index, number);
	bool up = port->state != IBV_PORT_DOWN;
	char slaves[32 * MAX_LINKS], *end = slaves;

	for (unsigned int i = 0; i < links; i++) {
		const char *name = end + 1;
		char lower[48];

		end += sprintf(end, " ens%uf%u", port->adapter->index + 1, i);
		sprintf(lower, "lower_%s", name);
		close(enter(directory, "../%s", name));
		if (faccessat(directory, lower, F_OK, 0))
			put_link(directory, lower, "../%s", name);
	}
	close(enter(directory, "bonding"));
	put(directory, "ifindex", "%u\n", SIM_FIRST_BOND_INDEX + number);
	put(directory, "operstate", up ? "up\n" : "down\n");
	put(directory, "speed", "%d\n", up ? (int)(1000 * port->rate * links) : -1);
	put(directory, "bonding/mode", "802.3ad 4\n");
	put(directory, "bonding/mii_status", up ? "up\n" : "down\n");
	put(directory, "bonding/slaves", "%s\n", slaves + 1);
	put(directory, "bonding/ad_num_ports", "%u\n", up ? links : 0);
	close(directory);
}

static void put_gid(int directory, unsigned int index, const struct port *port)
{
	const struct gid_entry *entry = &port->gids[index];
	char name[32], text[41];

	for (size_t i = 0; i < 8; i++)
		sprintf(text + 5 * i, "%04x%c", ntohs(entry->address.s6_addr16[i]),
			i < 7 ? ':' : '\n');
	sprintf(name, "gids/%u", index);
	put(directory, name, "%s", text);
	sprintf(name, "gid_attrs/types/%u", index);
	put(directory, name, entry->version == 2 ? "RoCE v2\n" : "IB/RoCE v1\n");
	sprintf(name, "gid_attrs/ndevs/%u", index);
	/* libibverbs looks the interface up, so it is one that the shim or every machine has. */
	if (entry->version && port_is_bond(port))
		put(directory, name, "bond%u\n", bond_number(port));
	else if (entry->version && port_is_roce(port))
		put(directory, name, "lo\n");
	else
		unlinkat(directory, name, 0);
}

static int enter_port(const struct port *port)
{
	return enter(root_fd, "hosts/%u/sys/class/infiniband/%s/ports/%u",
		     port->adapter->host->index, port->adapter->name, port->number);
}

void sysfs_update_port(const struct port *port, bool gids_too)
{
	static const char *const states[] = {"NOP", "DOWN", "INIT", "ARMED", "ACTIVE"};
	int directory = enter_port(port);

	put(directory, "state", "%d: %s\n", (int)port->state, states[port->state]);
	put(directory, "phys_state", port->state == IBV_PORT_DOWN ? "2: Polling\n" : "5: LinkUp\n");
	put(directory, "lid", "0x%" PRIx64 "\n", port->lid);
	for (unsigned int i = 0; gids_too && i < MAX_GIDS; i++)
		put_gid(directory, i, port);
	close(directory);
	if (port_is_bond(port))
		put_bond(port);
}

static void create_port(const struct port *port)
{
	static const char *const link_layers[] = {"Unknown", "InfiniBand", "Ethernet"};
	static const char *const folders[] = {"gids", "gid_attrs/types", "gid_attrs/ndevs",
					      "pkeys"};
	int directory = enter_port(port);
	char name[32];

	for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
		close(enter(directory, "%s", folders[i]));
	put(directory, "link_layer", "%s\n", link_layers[port->link_layer]);
	put(directory, "rate", "%" PRIu64 " Gb/sec\n", port->rate);
	for (unsigned int i = 0; i < port->pkey_table; i++) {
		sprintf(name, "pkeys/%u", i);
		put(directory, name, "0x%04x\n", port->pkeys[i]);
	}
	close(directory);
	sysfs_update_port(port, true);
	if (port->traffic_class == NO_VALUE)
		return;
	/* Only NVIDIA's own kernel modules have this file. */
	directory = enter(root_fd, "hosts/%u/sys/class/infiniband/%s/tc/%u",
			  port->adapter->host->index, port->adapter->name, port->number);
	put(directory, "traffic_class", "Global tclass=%" PRIu64 "\n", port->traffic_class);
	close(directory);
}

static void put_guid(int directory, const char *name, uint64_t guid)
{
	put(directory, name, "%04x:%04x:%04x:%04x\n", (uint16_t)(guid >> 48),
	    (uint16_t)(guid >> 32), (uint16_t)(guid >> 16), (uint16_t)guid);
}

static void create_adapter(int host_fd, const struct adapter *adapter)
{
	const char *path = adapter->pci;
	unsigned int part = adapter->part_id;
	int pci = enter(host_fd, "sys/" PCI_PATH, path, path);
	int device = enter(pci, "infiniband/%s", adapter->name);
	int class = enter(host_fd, "sys/class/infiniband");
	int verbs = enter(host_fd, "sys/class/infiniband_verbs/uverbs%u", adapter->uverbs_number);
	char node[64];

	put(pci, "vendor", "0x15b3\n");
	put(pci, "device", "0x%04x\n", part);
	put(pci, "modalias", "pci:v000015B3d%08Xsv000015B3sd00000001bc02sc07i00\n", part);
	put(pci, "numa_node", "%d\n", adapter->numa == NO_VALUE ? -1 : (int)adapter->numa);
	put_link(device, "device", "../../../%s", pci_address(path));
	put(device, "node_type", "1: CA\n");
	put(device, "node_desc", "%s %s\n", adapter->host->name, adapter->name);
	put(device, "fw_ver", "%s\n", adapter->firmware);
	put(device, "hca_type", "MT%u\n", part);
	put(device, "board_id", "KEEL_SIM\n");
	put_guid(device, "node_guid", adapter->guid);
	put_guid(device, "sys_image_guid", adapter->card_guid);
	put_link(class, adapter->name, "../../" PCI_PATH "/infiniband/%s", path, path,
		 adapter->name);
	put(verbs, "ibdev", "%s\n", adapter->name);
	put(verbs, "abi_version", adapter->family == FAMILY_MLX5 ? "1\n" : "4\n");
	put(verbs, "dev", "%u:%u\n", SIM_UVERBS_MAJOR,
	    SIM_UVERBS_FIRST_MINOR + adapter->uverbs_number);
	put_link(verbs, "device", "../../../" PCI_PATH, path, path);
	sprintf(node, "dev/infiniband/uverbs%u", adapter->uverbs_number);
	put(host_fd, node, "\n");
	close(verbs);
	close(class);
	close(device);
	close(pci);
	for (unsigned int i = 0; i < adapter->port_count; i++)
		create_port(&adapter->ports[i]);
}

static void create_gpu(int host_fd, const struct gpu *gpu, struct gpu_state *state)
{
	int pci = enter(host_fd, "sys/" PCI_PATH, gpu->pci, gpu->pci);
	int bus = enter(host_fd, "sys/bus/pci/devices");

	put(pci, "vendor", "0x10de\n");
	put(pci, "device", "0x20b0\n");
	put(pci, "class", "0x030200\n");
	put(pci, "numa_node", "%d\n", gpu->numa == NO_VALUE ? -1 : (int)gpu->numa);
	put_link(bus, pci_address(gpu->pci), "../../../" PCI_PATH, gpu->pci, gpu->pci);
	close(bus);
	close(pci);
	snprintf(state->bus_id, sizeof(state->bus_id), "%.12s", pci_address(gpu->pci));
	state->needs_flush = gpu->needs_flush;
}

static void create_gpus(int host_fd, struct host *host)
{
	int fd = openat(host_fd, GPU_BOARD_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	size_t size = sizeof(*host->board);

	host->board = fd < 0 || ftruncate(fd, (off_t)size)
			      ? MAP_FAILED
			      : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (host->board == MAP_FAILED)
		die("cannot make the temporary file " GPU_BOARD_NAME ": %s", strerror(errno));
	close(fd);
	host->board->host = host->index;
	host->board->count = host->gpu_count;
	for (unsigned int i = 0; i < host->gpu_count; i++)
		create_gpu(host_fd, &host->gpus[i], &host->board->gpus[i]);
	if (!host->peer_memory)
		return;
	close(enter(host_fd, "sys/module/nvidia_peermem"));
	put(host_fd, "sys/module/nvidia_peermem/version", "550.54.15\n");
}

/*
 * libibverbs lists devices in the order that readdir() gives, which each file system chooses for
 * itself. Handing out the uverbs numbers in that order makes the list follow the topology.
 */
static void number_adapters(int host_fd, struct host *host)
{
	int directory = enter(host_fd, "sys/class/infiniband_verbs");
	unsigned int count = 0;
	struct dirent *entry;
	DIR *listing;

	put(directory, "abi_version", "6\n");
	for (unsigned int i = 0; i < host->adapter_count; i++)
		close(enter(directory, "uverbs%u", i));
	close(directory);
	listing = fdopendir(enter(host_fd, "sys/class/infiniband_verbs"));
	if (!listing)
		die("cannot list a temporary directory: %s", strerror(errno));
	while ((entry = readdir(listing)))
		if (!strncmp(entry->d_name, "uverbs", 6))
			host->adapters[count++]->uverbs_number =
				strtoul(entry->d_name + 6, NULL, 10);
	closedir(listing);
}

static void put_boot_id(int host_fd)
{
	int directory = enter(host_fd, "proc/sys/kernel/random");
	uint16_t id[8];

	if (getrandom(id, sizeof(id), 0) != sizeof(id))
		die("getrandom: %s", strerror(errno));
	put(directory, "boot_id", "%04x%04x-%04x-%04x-%04x-%04x%04x%04x\n", id[0], id[1], id[2],
	    id[3], id[4], id[5], id[6], id[7]);
	close(directory);
}

static void create_numa_nodes(int host_fd, const struct host *host)
{
	int nodes = enter(host_fd, "sys/devices/system/node");

	put(nodes, "online", host->numa_count > 1 ? "0-%u\n" : "0\n", host->numa_count - 1);
	for (unsigned int i = 0; i < host->numa_count; i++) {
		const uint64_t *given = host->numa_nodes[i].distances;
		int directory = enter(nodes, "node%u", i);
		char row[4 * MAX_NUMA_NODES + 1], *end = row;

		for (unsigned int j = 0; j < host->numa_count; j++)
			end += sprintf(end, " %d",
				       given[j] ? (uint8_t)given[j]
				       : i == j ? LOCAL_DISTANCE
						: REMOTE_DISTANCE);
		put(directory, "distance", "%s\n", row + 1);
		put(directory, "cpulist", "%s\n", host->numa_nodes[i].cpus);
		close(directory);
	}
	close(nodes);
}

static void create_host(int hosts_fd, struct host *host)
{
	int directory = enter(hosts_fd, "%u", host->index);
	char lower_name[MAX_NAME];

	for (size_t i = 0; i < MAX_NAME; i++)
		lower_name[i] = tolower((unsigned char)host->name[i]);
	put_link(hosts_fd, lower_name, "%u", host->index);
	put(directory, "identity", "%u %u %" PRIu64 " %s", host->index, host->numa_count,
	    host->locked_memory, host->name);
	if (host->numa_count)
		create_numa_nodes(directory, host);
	put_boot_id(directory);
	close(enter(directory, "dev/infiniband"));
	close(enter(directory, "sys/class/infiniband"));
	close(enter(directory, "sys/class/misc/rdma_cm"));
	put(directory, "dev/infiniband/rdma_cm", "\n");
	put(directory, "sys/class/misc/rdma_cm/abi_version", "4\n");
	number_adapters(directory, host);
	for (unsigned int i = 0; i < host->adapter_count; i++)
		create_adapter(directory, host->adapters[i]);
	if (host->gpu_count)
		create_gpus(directory, host);
	close(directory);
}

void sysfs_create(const char *root)
{
	int hosts_fd;

	root_fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (root_fd < 0)
		die("cannot open %s: %s", root, strerror(errno));
	hosts_fd = enter(root_fd, "hosts");
	for (unsigned int i = 0; i < topology.host_count; i++)
		create_host(hosts_fd, topology.hosts[i]);
	close(hosts_fd);
}
