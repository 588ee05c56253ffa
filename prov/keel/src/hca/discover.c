/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the node's adapters, and keeps the best ports. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/locality.h"
#include "hca/pinned.h"
#include "hca/ranking.h"
#include "hca/selection.h"

#define MAX_DEVICES 64
#define MAX_CANDIDATES 256

struct discovery {
	const struct keel_params *params;
	struct keel_selection selection;
	struct keel_adapter adapters[MAX_DEVICES];
	struct keel_port ports[MAX_CANDIDATES];
	size_t port_count;
	struct keel_port unusable[MAX_DEVICES];
	size_t unusable_count;
	char inventory[KEEL_MESSAGE_SIZE / 2];
};

/* With strict ordering, AMD's processors take an adapter's writes well below the wire's rate. */
static bool relaxes_ordering(const struct keel_params *params)
{
	if (params->relaxed_ordering != KEEL_AUTO)
		return params->relaxed_ordering;
#ifdef __x86_64__
	return __builtin_cpu_is("amd");
#else
	return false;
#endif
}

/* Returns 0 or an errno. */
static int open_adapter(struct keel_adapter *adapter, struct ibv_device *device)
{
	if (!adapter->context)
		adapter->context = ibv_open_device(device);
	return adapter->context ? ibv_query_device(adapter->context, &adapter->limits) : errno;
}

static void discover_device(struct discovery *discovery, size_t index, struct ibv_device *device)
{
	struct keel_adapter *adapter = &discovery->adapters[index];
	uint64_t start = keel_now(), guid = be64toh(ibv_get_device_guid(device));
	int error;

	adapter->name = ibv_get_device_name(device);
	if (device->transport_type != IBV_TRANSPORT_IB)
		return;
	do
		error = open_adapter(adapter, device);
	while (keel_command_again_at_start(error, start));
	if (error || !adapter->context) {
		keel_report("cannot open adapter %s: %s", adapter->name, strerror(error));
		return;
	}
	adapter->buffer_access =
		relaxes_ordering(discovery->params) ? IBV_ACCESS_RELAXED_ORDERING : 0;
	adapter->distance = keel_numa_distance(device);
	adapter->card = adapter->limits.sys_image_guid ? adapter->limits.sys_image_guid
						       : adapter->limits.node_guid;
	adapter->root_port = keel_pci_root_port(device);
	for (unsigned int number = 1; number <= adapter->limits.phys_port_cnt; number++) {
		struct keel_port port = {
			.adapter = adapter,
			.params = discovery->params,
			.number = number,
			.rail = (2 * index + number - 1) % KEEL_RAILS,
			.preference = keel_selection_preference(&discovery->selection,
								adapter->name, guid, number)};
		struct keel_port variants[KEEL_MAX_PORTS];
		const char *condition = "without SRQ support";
		size_t count = adapter->limits.max_srq
				       ? keel_port_variants(port, variants, &condition)
				       : 0;

		keel_append(discovery->inventory, sizeof(discovery->inventory), "%s%s:%u (%s)",
			    *discovery->inventory ? ", " : "", adapter->name, number, condition);
		if (!keel_selection_allows(&discovery->selection, adapter->name, guid, number))
			continue;
		if (!count && adapter->limits.max_srq && discovery->unusable_count < MAX_DEVICES)
			discovery->unusable[discovery->unusable_count++] = port;
		for (size_t i = 0; i < count && discovery->port_count < MAX_CANDIDATES; i++)
			discovery->ports[discovery->port_count++] = variants[i];
	}
}

static int compare_names(const void *one, const void *other)
{
	return strverscmp((*(struct ibv_device *const *)one)->name,
			  (*(struct ibv_device *const *)other)->name);
}

static bool has_found_all(const struct discovery *discovery)
{
	const struct keel_selection *selection = &discovery->selection;

	for (unsigned int i = 0; i < selection->count && !selection->excludes; i++)
		if (!selection->choices[i].found)
			return false;
	return discovery->port_count;
}

/* An adapter that FI_KEEL_DEVICE rules out is opened only if a message has to list it. */
static void discover(struct discovery *discovery, struct ibv_device **devices, size_t count)
{
	bool allowed[MAX_DEVICES];

	qsort(devices, count, sizeof(struct ibv_device *), compare_names);
	count = MIN(count, MAX_DEVICES);
	for (size_t i = 0; i < count; i++) {
		allowed[i] = keel_selection_may_allow(&discovery->selection, devices[i]->name,
						      be64toh(ibv_get_device_guid(devices[i])));
		if (allowed[i])
			discover_device(discovery, i, devices[i]);
	}
	for (size_t i = 0; i < count && !has_found_all(discovery); i++)
		if (!allowed[i])
			discover_device(discovery, i, devices[i]);
}

/*
 * Each port costs every rank a queue pair, and most that are down have no cable. So one without a
 * link is kept only where the node lacks InfiniBand, or any port at all.
 */
static void add_standby_ports(struct keel_hca *hca, struct discovery *discovery)
{
	unsigned int active = hca->port_count;
	bool has_infiniband = false;

	for (unsigned int i = 0; i < active; i++)
		has_infiniband |= keel_port_address_is_infiniband(&hca->ports[i].port_address);
	for (size_t i = 0; i < discovery->unusable_count && hca->port_count < KEEL_MAX_PORTS; i++) {
		struct keel_port *port = &discovery->unusable[i];

		port->tier = active;
		if (keel_port_stand_by(port) || !active ||
		    (!has_infiniband && keel_port_address_is_infiniband(&port->port_address)))
			hca->ports[hca->port_count++] = *port;
	}
}

/* Moves the adapters of the chosen ports from the discovery into the result. */
static int adopt_adapters(struct keel_hca *hca)
{
	for (unsigned int i = 0; i < hca->port_count; i++) {
		struct keel_adapter *found = hca->ports[i].adapter;

		if (found->context) {
			struct keel_adapter *adapter = &hca->adapters[hca->adapter_count];
			uint64_t start = keel_now();

			found->index = hca->adapter_count++;
			*adapter = *found;
			adapter->standby = hca->ports[i].standby;
			found->context = NULL;
			do
				adapter->pd = ibv_alloc_pd(adapter->context);
			while (!adapter->pd && keel_command_again_at_start(errno, start));
			if (!adapter->pd) {
				keel_report("cannot allocate a protection domain on %s: %s",
					    adapter->name, strerror(errno));
				return -FI_ENOMEM;
			}
		}
		hca->ports[i].adapter = &hca->adapters[found->index];
	}
	return 0;
}

/* A list may name adapters that only other nodes have, as long as one of them is here. */
static int check_selection(const struct keel_hca *hca, const struct discovery *discovery,
			   const char *text)
{
	const struct keel_selection *selection = &discovery->selection;
	const char *inventory = *discovery->inventory ? discovery->inventory : "no adapter";

	if (!hca->port_count && *discovery->inventory &&
	    (discovery->params->pkey != KEEL_AUTO || discovery->params->gid_index != KEEL_AUTO)) {
		keel_report("no active port has the FI_KEEL_PKEY or FI_KEEL_GID_INDEX that is set; "
			    "this node has %s",
			    inventory);
		return -FI_ENODEV;
	}
	if (selection->excludes || !selection->count)
		return 0;
	if (!hca->port_count) {
		keel_report("FI_KEEL_DEVICE=\"%s\" names no active port; this node has %s", text,
			    inventory);
		return -FI_ENODEV;
	}
	for (unsigned int i = 0; i < selection->count; i++)
		if (!selection->choices[i].found)
			keel_report("FI_KEEL_DEVICE=\"%s\": entry %u is ignored; this node has %s",
				    text, i + 1, inventory);
	return 0;
}

static int open_ports(struct keel_hca *hca, const struct keel_params *params, bool with_standby)
{
	const char *selection = params->device;
	struct discovery *discovery = calloc(1, sizeof(*discovery));
	struct ibv_device **devices;
	int result, count = 0;

	memset(hca, 0, sizeof(*hca));
	if (!discovery)
		return -FI_ENOMEM;
	discovery->params = params;
	result = keel_selection_parse(&discovery->selection, selection);
	devices = result ? NULL : ibv_get_device_list(&count);
	if (devices)
		discover(discovery, devices, count);
	keel_rank_ports(discovery->ports, discovery->port_count);
	hca->port_count = MIN(discovery->port_count, KEEL_MAX_PORTS);
	memcpy(hca->ports, discovery->ports, sizeof(hca->ports));
	KEEL_INFO("ports on this node: %s\n",
		  *discovery->inventory ? discovery->inventory : "none");
	if (!result)
		result = check_selection(hca, discovery, selection);
	if (!result && with_standby)
		add_standby_ports(hca, discovery);
	if (!result)
		result = adopt_adapters(hca);
	for (int i = 0; i < MAX_DEVICES; i++)
		if (discovery->adapters[i].context)
			ibv_close_device(discovery->adapters[i].context);
	if (devices)
		ibv_free_device_list(devices);
	free(discovery);
	if (result)
		keel_hca_close(hca);
	return result;
}

int keel_hca_open(struct keel_hca *hca, const struct keel_params *params)
{
	return open_ports(hca, params, false);
}

int keel_hca_open_with_standby(struct keel_hca *hca, const struct keel_params *params)
{
	return open_ports(hca, params, true);
}

void keel_hca_close(struct keel_hca *hca)
{
	for (unsigned int i = 0; i < hca->adapter_count; i++) {
		if (hca->adapters[i].pd)
			ibv_dealloc_pd(hca->adapters[i].pd);
		ibv_close_device(hca->adapters[i].context);
	}
	hca->adapter_count = hca->port_count = 0;
}
