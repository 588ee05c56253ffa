/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the node's adapters, and keeps the best ports. */
#include <endian.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/pinned.h"
#include "hca/port.h"
#include "hca/selection.h"

#define MAX_DEVICES 64

struct survey {
	const struct keel_params *params;
	struct keel_selection selection;
	struct keel_adapter adapters[MAX_DEVICES];
	char inventory[KEEL_MESSAGE_SIZE / 2];
};

static bool is_near(const struct ibv_device *device)
{
	char path[PATH_MAX], text[16] = "";
	unsigned int node;
	FILE *file;

	snprintf(path, sizeof(path), "%s/device/numa_node", device->ibdev_path);
	file = fopen(path, "re");
	if (file) {
		text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
		fclose(file);
	}
	return *text && !getcpu(NULL, &node) && strtol(text, NULL, 10) == (long)node;
}

static bool is_better(const struct keel_port *port, const struct keel_port *other)
{
	if (port->alternative != other->alternative)
		return other->alternative;
	if (port->bits_per_second != other->bits_per_second)
		return port->bits_per_second > other->bits_per_second;
	return port->adapter->near > other->adapter->near;
}

/* Among equals the first stays ahead. */
static void consider_port(struct keel_hca *hca, const struct keel_port *port)
{
	unsigned int place = hca->port_count;

	while (place && is_better(port, &hca->ports[place - 1]))
		place--;
	if (place == KEEL_MAX_PORTS)
		return;
	hca->port_count = MIN(hca->port_count + 1, KEEL_MAX_PORTS);
	memmove(&hca->ports[place + 1], &hca->ports[place],
		(hca->port_count - 1 - place) * sizeof(*port));
	hca->ports[place] = *port;
}

/* Returns an errno. */
static int open_adapter(struct keel_adapter *adapter, struct ibv_device *device)
{
	if (!adapter->context)
		adapter->context = ibv_open_device(device);
	return adapter->context ? ibv_query_device(adapter->context, &adapter->limits) : errno;
}

static void survey_device(struct keel_hca *hca, struct survey *survey, struct keel_adapter *adapter,
			  struct ibv_device *device)
{
	uint64_t start = keel_now();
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
	adapter->near = is_near(device);
	for (unsigned int number = 1; number <= adapter->limits.phys_port_cnt; number++) {
		struct keel_port port = {
			.adapter = adapter, .params = survey->params, .number = number};
		struct keel_port variants[KEEL_MAX_PORTS];
		const char *condition = "without SRQ support";
		size_t count = adapter->limits.max_srq
				       ? keel_port_variants(port, variants, &condition)
				       : 0;

		keel_append(survey->inventory, sizeof(survey->inventory), "%s%s:%u (%s)",
			    *survey->inventory ? ", " : "", adapter->name, number, condition);
		if (!keel_selection_allows(&survey->selection, adapter->name,
					   be64toh(adapter->limits.node_guid), number))
			continue;
		for (size_t i = 0; i < count; i++)
			consider_port(hca, &variants[i]);
	}
}

/* Moves the adapters of the chosen ports from the survey into the result. */
static int adopt_adapters(struct keel_hca *hca)
{
	for (unsigned int i = 0; i < hca->port_count; i++) {
		struct keel_adapter *surveyed = hca->ports[i].adapter;

		if (surveyed->context) {
			struct keel_adapter *adapter = &hca->adapters[hca->adapter_count];
			uint64_t start = keel_now();

			surveyed->index = hca->adapter_count++;
			*adapter = *surveyed;
			surveyed->context = NULL;
			do
				adapter->pd = ibv_alloc_pd(adapter->context);
			while (!adapter->pd && keel_command_again_at_start(errno, start));
			if (!adapter->pd) {
				keel_report("cannot allocate a protection domain on %s: %s",
					    adapter->name, strerror(errno));
				return -FI_ENOMEM;
			}
		}
		hca->ports[i].adapter = &hca->adapters[surveyed->index];
	}
	return 0;
}

/* A list may name adapters that only other nodes have, as long as one of them is here. */
static int check_selection(const struct keel_hca *hca, const struct survey *survey,
			   const char *text)
{
	const struct keel_selection *selection = &survey->selection;
	const char *inventory = *survey->inventory ? survey->inventory : "no adapter";

	if (!hca->port_count && *survey->inventory &&
	    (survey->params->pkey != KEEL_AUTO || survey->params->gid_index != KEEL_AUTO)) {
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

int keel_hca_open(struct keel_hca *hca, const struct keel_params *params)
{
	const char *selection = params->device;
	struct survey *survey = calloc(1, sizeof(*survey));
	struct ibv_device **devices;
	int result;

	memset(hca, 0, sizeof(*hca));
	if (!survey)
		return -FI_ENOMEM;
	survey->params = params;
	result = keel_selection_parse(&survey->selection, selection);
	devices = result ? NULL : ibv_get_device_list(NULL);
	for (int i = 0; devices && devices[i] && i < MAX_DEVICES; i++)
		survey_device(hca, survey, &survey->adapters[i], devices[i]);
	KEEL_INFO("ports on this node: %s\n", *survey->inventory ? survey->inventory : "none");
	if (!result)
		result = check_selection(hca, survey, selection);
	if (!result)
		result = adopt_adapters(hca);
	for (int i = 0; i < MAX_DEVICES; i++)
		if (survey->adapters[i].context)
			ibv_close_device(survey->adapters[i].context);
	if (devices)
		ibv_free_device_list(devices);
	free(survey);
	if (result)
		keel_hca_close(hca);
	return result;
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
