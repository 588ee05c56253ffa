/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/locality.h"

#include <ctype.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/sysfs.h"

#define NODES_PATH "/sys/devices/system/node"
#define MOST_LOCAL_RANKS 4096

/* Reads a list such as 0-3,8. */
static cpu_set_t parse_list(char *text)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	while (*text >= '0' && *text <= '9') {
		unsigned long first = strtoul(text, &text, 10);
		unsigned long last = *text == '-' ? strtoul(text + 1, &text, 10) : first;

		for (; first <= last && first < CPU_SETSIZE; first++)
			CPU_SET(first, &set);
		text += *text == ',';
	}
	return set;
}

static bool may_run_on(unsigned int node, const cpu_set_t *allowed)
{
	char text[KEEL_SYSFS_SIZE];
	cpu_set_t cpus = parse_list(keel_sysfs_read(text, NODES_PATH "/node%u/cpulist", node));

	CPU_AND(&cpus, &cpus, allowed);
	return CPU_COUNT(&cpus);
}

unsigned int keel_numa_distance(const struct ibv_device *device)
{
	char text[KEEL_SYSFS_SIZE], *next;
	long home =
		strtol(keel_sysfs_read(text, "%s/device/numa_node", device->ibdev_path), &next, 10);
	unsigned int nearest = UINT_MAX;
	cpu_set_t allowed, online;

	if (next == text || home < 0 || sched_getaffinity(0, sizeof(allowed), &allowed))
		return nearest;
	online = parse_list(keel_sysfs_read(text, NODES_PATH "/online"));
	/* The file has one distance for each node that is online. */
	next = keel_sysfs_read(text, NODES_PATH "/node%ld/distance", home);
	for (unsigned int node = 0; node < CPU_SETSIZE; node++) {
		unsigned long distance = CPU_ISSET(node, &online) ? strtoul(next, &next, 10) : 0;

		if (distance && distance < nearest && may_run_on(node, &allowed))
			nearest = distance;
	}
	return nearest;
}

uint64_t keel_pci_root_port(const struct ibv_device *device)
{
	char link[PATH_MAX], path[PATH_MAX], *name;
	uint64_t number = 1;

	snprintf(link, sizeof(link), "%s/device", device->ibdev_path);
	/* As in /sys/devices/pci0000:15/0000:15:01.0/0000:16:00.0, or without the bridge. */
	name = realpath(link, path) ? strstr(path, "/devices/") : NULL;
	name = name ? strstr(name, "/pci") : NULL;
	name = name ? strchr(name + 1, '/') : NULL;
	if (!name)
		return 0;
	/* Root ports may be functions of one device, but an adapter's functions share its link. */
	for (int fields = strchr(name + 1, '/') ? 4 : 3; fields && *name; fields--)
		number = number << 12 ^ strtoul(name + 1, &name, 16);
	return number;
}

static unsigned int count_slashes(const char *text)
{
	unsigned int count = 0;

	for (; *text; text++)
		count += *text == '/';
	return count;
}

unsigned int keel_pci_distance(const struct ibv_device *device, const char *bus_id)
{
	char link[PATH_MAX], ours[PATH_MAX], theirs[PATH_MAX], node[KEEL_SYSFS_SIZE],
		other_node[KEEL_SYSFS_SIZE];
	size_t common = 0;
	const char *root;

	snprintf(link, sizeof(link), "%s/device", device->ibdev_path);
	if (!realpath(link, ours))
		return KEEL_PCI_OTHER_NODE;
	snprintf(link, sizeof(link), "/sys/bus/pci/devices/%s", bus_id);
	if (!realpath(link, theirs))
		return KEEL_PCI_OTHER_NODE;
	for (size_t i = 0; ours[i] && ours[i] == theirs[i]; i++)
		common = ours[i] == '/' ? i : common;
	root = strstr(ours, "/devices/");
	root = root ? strstr(root, "/pci") : NULL;
	if (root && root < ours + common)
		return count_slashes(ours + common) + count_slashes(theirs + common);
	return strcmp(keel_sysfs_read(node, "%s/numa_node", ours),
		      keel_sysfs_read(other_node, "%s/numa_node", theirs)) != 0
		       ? KEEL_PCI_OTHER_NODE
		       : KEEL_PCI_SAME_NODE;
}

static _Thread_local const char *assumed_gpu;

void keel_assume_gpu(const char *bus_id)
{
	assumed_gpu = bus_id;
}

unsigned int keel_gpu_distance(const struct ibv_device *device)
{
	return assumed_gpu ? keel_pci_distance(device, assumed_gpu) : 0;
}

static unsigned long first_variable(const char *const *names, unsigned long otherwise)
{
	for (; *names; names++) {
		const char *value = getenv(*names);

		if (value && isdigit((unsigned char)*value))
			return strtoul(value, NULL, 10);
	}
	return otherwise;
}

/* Slurm's comes last, as the ranks of an mpirun inherit the one of their batch script. */
static unsigned int launchers_local_rank(void)
{
	static const char *const names[] = {
		"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK",
		"PALS_LOCAL_RANKID",	      "SLURM_LOCALID",	 NULL,
	};

	return first_variable(names, 0) % MOST_LOCAL_RANKS;
}

/* An MPI's own launcher comes first, as it may itself have been started by one of the others. */
long keel_rank_in_job(void)
{
	static const char *const names[] = {
		"OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
		"PALS_RANKID",		"SLURM_PROCID",	       NULL,
	};
	unsigned long rank = first_variable(names, ULONG_MAX);

	return rank <= INT_MAX ? (long)rank : -1;
}

unsigned int keel_ranks_on_node(void)
{
	static const char *const names[] = {
		"OMPI_COMM_WORLD_LOCAL_SIZE",
		"MPI_LOCALNRANKS",
		"MV2_COMM_WORLD_LOCAL_SIZE",
		"PALS_LOCAL_SIZE",
		NULL,
	};
	unsigned long count = first_variable(names, 0);

	return count ? MIN(count, MOST_LOCAL_RANKS) : (unsigned int)MAX(get_nprocs(), 1);
}

/* A process holds its number as an abstract socket's name, which the kernel frees when it ends. */
static struct {
	pthread_mutex_t mutex;
	pid_t pid;
	int socket;
	unsigned int number;
} claim = {PTHREAD_MUTEX_INITIALIZER, .socket = -1};

__attribute__((destructor)) static void release_claim(void)
{
	if (claim.socket >= 0 && claim.pid == getpid())
		close(claim.socket);
}

/* The launcher's number if that is free, and else the next that is. */
static void make_claim(uint64_t group)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	char boot_id[KEEL_SYSFS_SIZE];

	keel_sysfs_read(boot_id, KEEL_BOOT_ID_PATH);
	claim.pid = getpid();
	claim.number = launchers_local_rank();
	claim.socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	for (; claim.socket >= 0 && claim.number < MOST_LOCAL_RANKS; claim.number++) {
		int length =
			snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
				 "keel-rank-%.36s-%jx-%u", boot_id, (uintmax_t)group, claim.number);

		if (!bind(claim.socket, (struct sockaddr *)&name,
			  offsetof(struct sockaddr_un, sun_path) + 1 + length) ||
		    errno != EADDRINUSE)
			break;
	}
}

void keel_assume_local_rank(unsigned int number)
{
	pthread_mutex_lock(&claim.mutex);
	claim.pid = getpid();
	claim.number = number;
	pthread_mutex_unlock(&claim.mutex);
}

unsigned int keel_choose_among_equals(unsigned int count, uint64_t group)
{
	unsigned int number, sum = 0;

	if (count < 2)
		return 0;
	pthread_mutex_lock(&claim.mutex);
	if (claim.pid != getpid())
		make_claim(group);
	number = claim.number;
	pthread_mutex_unlock(&claim.mutex);
	if (count % 2)
		return number % count;
	/*
	 * A launcher may deal ranks out to the sockets in turn, so that one socket has only the
	 * even numbers. The sum of a number's digits spreads those as evenly as consecutive ones.
	 */
	for (; number; number /= count)
		sum += number % count;
	return sum % count;
}
