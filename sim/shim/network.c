/* SPDX-License-Identifier: BSD-2-Clause */
/* The places where the RDMA libraries would consult the real machine's network stack. */
#include "shim/shim.h"

#include <errno.h>
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Without RDMA netlink libibverbs reads sysfs, and cannot see the machine's real adapters. */
EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA && this_host()->simulated) {
		errno = EPROTONOSUPPORT;
		return -1;
	}
	return NEXT(socket)(domain, type, protocol);
}

static bool is_simulated_bond(const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/sys/class/net/%s/bonding", name);
	return this_host()->simulated && !strncmp(name, "bond", strlen("bond")) &&
	       !access(path, F_OK);
}

/* A bond's GIDs name it as their interface, and libibverbs gives programs its index. */
EXPORT unsigned int if_nametoindex(const char *name)
{
	if (!is_simulated_bond(name))
		return NEXT(if_nametoindex)(name);
	return SIM_FIRST_BOND_INDEX + strtoul(name + strlen("bond"), NULL, 10);
}

EXPORT char *if_indextoname(unsigned int index, char name[IF_NAMESIZE])
{
	char bond[IF_NAMESIZE];

	snprintf(bond, sizeof(bond), "bond%u", index - SIM_FIRST_BOND_INDEX);
	if (!is_simulated_bond(bond))
		return NEXT(if_indextoname)(index, name);
	return memcpy(name, bond, strlen(bond) + 1);
}

/* libmlx4 asks the neighbour table for a MAC address; the simulated fabric routes by GID. */
EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				       uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	(void)context;
	memcpy(eth_mac, attr->grh.dgid.raw + 16 - ETHERNET_LL_SIZE, ETHERNET_LL_SIZE);
	if (vid)
		*vid = UINT16_MAX;
	return 0;
}

/*
 * The simulated rdma_cm lives on the loopback addresses, which libfabric's verbs provider skips.
 * Only libfabric is told otherwise, so that launchers choose their interfaces as usual.
 */
EXPORT int getifaddrs(struct ifaddrs **list)
{
	int result = NEXT(getifaddrs)(list);
	Dl_info caller;

	if (result || !this_host()->simulated || !dladdr(__builtin_return_address(0), &caller) ||
	    !caller.dli_fname || !strstr(caller.dli_fname, "libfabric"))
		return result;
	for (struct ifaddrs *entry = *list; entry; entry = entry->ifa_next)
		entry->ifa_flags &= ~IFF_LOOPBACK;
	return 0;
}
