/* SPDX-License-Identifier: BSD-2-Clause */
/* fid_nic: the adapter behind an fi_info. */
#include <stdio.h>
#include <stdlib.h>

#include "api/objects.h"
#include "api/unsupported.h"

#define TEXT_SIZE 64

/* One allocation, so that a copy is one too. */
struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	char name[TEXT_SIZE], device_id[TEXT_SIZE], version[TEXT_SIZE], vendor_id[TEXT_SIZE];
	char firmware[TEXT_SIZE], address[KEEL_PORT_ADDRESS_TEXT_SIZE], network_type[TEXT_SIZE];
};

static int nic_close(struct fid *fid)
{
	free(fid);
	return 0;
}

static struct fid_nic *duplicate(const struct nic *original)
{
	struct nic *nic = malloc(sizeof(*nic));

	if (!nic)
		return NULL;
	*nic = *original;
	nic->fid.device_attr = &nic->device;
	nic->fid.bus_attr = &nic->bus;
	nic->fid.link_attr = &nic->link;
	nic->device = (struct fi_device_attr){nic->name,      nic->device_id, nic->version,
					      nic->vendor_id, NULL,	      nic->firmware};
	nic->link.address = nic->address;
	nic->link.network_type = nic->network_type;
	return &nic->fid;
}

static int nic_control(struct fid *fid, int command, void *argument)
{
	struct fid_nic **copy = argument;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	if (!copy)
		return -FI_EINVAL;
	*copy = duplicate((const struct nic *)fid);
	return *copy ? 0 : -FI_ENOMEM;
}

/* libfabric passes all that it has written so far, and the room that is left behind it. */
static int nic_tostr(const struct fid *fid, char *text, size_t room)
{
	const struct nic *nic = (const struct nic *)fid;

	snprintf(text + strlen(text), room,
		 "    nic:\n        name: %s\n        firmware: %s\n        address: %s\n"
		 "        mtu: %zu\n        speed: %zu\n        network_type: %s\n",
		 nic->name, nic->firmware, nic->address, nic->link.mtu, nic->link.speed,
		 nic->network_type);
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = keel_no_bind,
	.control = nic_control,
	.ops_open = keel_no_ops_open,
	.tostr = nic_tostr,
};

/* MPIs look the address up in hwloc, so it counts only if the kernel lists it as a PCI device. */
static struct fi_bus_attr find_bus(const struct keel_adapter *adapter)
{
	char link[PATH_MAX], path[PATH_MAX], *rest;
	unsigned long fields[4];

	snprintf(link, sizeof(link), "%s/device", keel_adapter_sysfs_path(adapter));
	if (!realpath(link, path) || strncmp(path, "/sys/devices/", strlen("/sys/devices/")) != 0)
		return (struct fi_bus_attr){FI_BUS_UNKNOWN, {{0}}};
	rest = strrchr(path, '/');
	for (size_t i = 0; i < count_of(fields); i++) {
		fields[i] = strtoul(rest + 1, &rest, 16);
		if (*rest != "::."[i])
			return (struct fi_bus_attr){FI_BUS_UNKNOWN, {{0}}};
	}
	return (struct fi_bus_attr){FI_BUS_PCI, {{fields[0], fields[1], fields[2], fields[3]}}};
}

struct fid_nic *keel_nic_create(const struct keel_port *port)
{
	const struct keel_adapter *adapter = port->adapter;
	struct nic nic = {
		.fid.fid = {.fclass = FI_CLASS_NIC, .ops = &nic_ops},
		.bus = find_bus(adapter),
		.link = {.mtu = keel_mtu_bytes(port->mtu),
			 .speed = port->bits_per_second,
			 .state = FI_LINK_UP},
	};

	snprintf(nic.name, TEXT_SIZE, "%s", adapter->name);
	snprintf(nic.device_id, TEXT_SIZE, "0x%04x", adapter->limits.vendor_part_id);
	snprintf(nic.version, TEXT_SIZE, "%u", adapter->limits.hw_ver);
	snprintf(nic.vendor_id, TEXT_SIZE, "0x%04x", adapter->limits.vendor_id);
	snprintf(nic.firmware, TEXT_SIZE, "%s", adapter->limits.fw_ver);
	snprintf(nic.network_type, TEXT_SIZE, "%s",
		 keel_port_address_is_infiniband(&port->port_address) ? "InfiniBand" : "Ethernet");
	keel_port_address_text(&port->port_address, nic.address);
	return duplicate(&nic);
}
