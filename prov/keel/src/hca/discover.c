/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the node's adapters, and keeps the best ports. */
#include <endian.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/locality.h"
#include "hca/pinned.h"
#include "hca/ranking.h"
#include "hca/selection.h"

#define MAX_DEVICES 64
#define MAX_CANDIDATES 256

struct keel_survey {
	uid_t user; /* the kernel refuses some commands on a context that another one has opened */
	gid_t group;
	struct keel_params params;
	struct ibv_device **devices;
	int device_count;
	bool incomplete; /* an adapter has refused a command */
	struct keel_selection selection;
	struct keel_adapter adapters[MAX_DEVICES];
	struct keel_port ports[MAX_CANDIDATES], ranked[MAX_CANDIDATES];
	size_t port_count;
	struct keel_port unusable[MAX_DEVICES];
	size_t unusable_count;
	char inventory[KEEL_MESSAGE_SIZE / 2];
};

/*
 * MPIs call fi_getinfo() several times before they open a domain, and each look at an adapter takes
 * firmware commands. So a survey is kept, with its adapters open to hear of changes, until the
 * first domain takes it over.
 */
static struct keel_survey *_Atomic kept;
static _Atomic pid_t keeper;
static atomic_bool has_opened;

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

static void survey_device(struct keel_survey *survey, size_t index, struct ibv_device *device)
{
	struct keel_adapter *adapter = &survey->adapters[index];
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
		survey->incomplete = true;
		return;
	}
	adapter->buffer_access =
		relaxes_ordering(&survey->params) ? IBV_ACCESS_RELAXED_ORDERING : 0;
	adapter->card = adapter->limits.sys_image_guid ? adapter->limits.sys_image_guid
						       : adapter->limits.node_guid;
	adapter->root_port = keel_pci_root_port(device);
	for (unsigned int number = 1; number <= adapter->limits.phys_port_cnt; number++) {
		struct keel_port port = {.adapter = adapter,
					 .params = &survey->params,
					 .number = number,
					 .rail = (2 * index + number - 1) % KEEL_RAILS,
					 .preference = keel_selection_preference(
						 &survey->selection, adapter->name, guid, number)};
		struct keel_port variants[KEEL_MAX_PORTS];
		const char *condition = "without SRQ support";
		size_t count = adapter->limits.max_srq
				       ? keel_port_variants(port, variants, &condition)
				       : 0;

		survey->incomplete |= condition == keel_port_unknown;
		keel_append(survey->inventory, sizeof(survey->inventory), "%s%s:%u (%s)",
			    *survey->inventory ? ", " : "", adapter->name, number, condition);
		if (!keel_selection_allows(&survey->selection, adapter->name, guid, number))
			continue;
		if (!count && adapter->limits.max_srq && survey->unusable_count < MAX_DEVICES)
			survey->unusable[survey->unusable_count++] = port;
		for (size_t i = 0; i < count && survey->port_count < MAX_CANDIDATES; i++)
			survey->ports[survey->port_count++] = variants[i];
	}
}

static int compare_names(const void *one, const void *other)
{
	return strverscmp((*(struct ibv_device *const *)one)->name,
			  (*(struct ibv_device *const *)other)->name);
}

static bool has_found_all(const struct keel_survey *survey)
{
	const struct keel_selection *selection = &survey->selection;

	for (unsigned int i = 0; i < selection->count && !selection->excludes; i++)
		if (!selection->choices[i].found)
			return false;
	return survey->port_count;
}

/* An adapter that FI_KEEL_DEVICE rules out is opened only if a message has to list it. */
static void discover(struct keel_survey *survey)
{
	struct ibv_device **devices = survey->devices;
	size_t count = MIN(survey->device_count, MAX_DEVICES);
	bool allowed[MAX_DEVICES];

	for (size_t i = 0; i < count; i++) {
		allowed[i] = keel_selection_may_allow(&survey->selection, devices[i]->name,
						      be64toh(ibv_get_device_guid(devices[i])));
		if (allowed[i])
			survey_device(survey, i, devices[i]);
	}
	for (size_t i = 0; i < count && !has_found_all(survey); i++)
		if (!allowed[i])
			survey_device(survey, i, devices[i]);
}

/*
 * Each port costs every rank a queue pair, and most that are down have no cable. So one without a
 * link is kept only where the node lacks InfiniBand, or any port at all.
 */
static void add_standby_ports(struct keel_hca *hca, struct keel_survey *survey)
{
	unsigned int active = hca->port_count;
	bool has_infiniband = false;

	for (unsigned int i = 0; i < active; i++)
		has_infiniband |= keel_port_address_is_infiniband(&hca->ports[i].port_address);
	for (size_t i = 0; i < survey->unusable_count && hca->port_count < KEEL_MAX_PORTS; i++) {
		struct keel_port *port = &survey->unusable[i];

		port->tier = active;
		if (keel_port_stand_by(port) || !active ||
		    (!has_infiniband && keel_port_address_is_infiniband(&port->port_address)))
			hca->ports[hca->port_count++] = *port;
	}
}

/* Moves the adapters of the chosen ports from the survey into the result. */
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
static int check_selection(const struct keel_hca *hca, const struct keel_survey *survey,
			   const char *text)
{
	const struct keel_selection *selection = &survey->selection;
	const char *inventory = *survey->inventory ? survey->inventory : "no adapter";

	if (!hca->port_count && *survey->inventory &&
	    (survey->params.pkey != KEEL_AUTO || survey->params.gid_index != KEEL_AUTO)) {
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

static void discard(struct keel_survey *survey)
{
	if (!survey)
		return;
	for (int i = 0; i < MAX_DEVICES; i++)
		if (survey->adapters[i].context)
			ibv_close_device(survey->adapters[i].context);
	if (survey->devices)
		ibv_free_device_list(survey->devices);
	free(survey);
}

/* A forked child must neither use nor close its parent's adapters. */
static struct keel_survey *take_kept(void)
{
	return keeper == getpid() ? atomic_exchange(&kept, NULL) : NULL;
}

__attribute__((destructor)) static void discard_kept(void)
{
	discard(take_kept());
}

static void keep(struct keel_survey *survey)
{
	if (!has_opened && !survey->incomplete && (!kept || keeper == getpid())) {
		keeper = getpid();
		survey = atomic_exchange(&kept, survey);
	}
	discard(survey);
}

/* A port that changes gives an event to everyone who has its adapter open. */
static bool still_holds(const struct keel_survey *old, const struct keel_survey *new)
{
	// NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding is zeroed
	if (memcmp(&old->params, &new->params, sizeof(old->params)) != 0 ||
	    old->device_count != new->device_count || old->user != new->user ||
	    old->group != new->group)
		return false;
	for (int i = 0; i < MIN(old->device_count, MAX_DEVICES); i++) {
		const struct ibv_context *context = old->adapters[i].context;

		if (old->devices[i] != new->devices[i] ||
		    (context && poll(&(struct pollfd){context->async_fd, POLLIN, 0}, 1, 0)))
			return false;
	}
	return true;
}

static int take_survey(struct keel_survey **result, const struct keel_params *params)
{
	struct keel_survey *survey = *result = calloc(1, sizeof(*survey)), *old;

	if (!survey)
		return -FI_ENOMEM;
	memcpy(&survey->params, params, sizeof(*params));
	survey->user = geteuid();
	survey->group = getegid();
	if (keel_selection_parse(&survey->selection, params->device))
		return -FI_EINVAL;
	survey->devices = ibv_get_device_list(&survey->device_count);
	if (survey->devices)
		qsort(survey->devices, survey->device_count, sizeof(struct ibv_device *),
		      compare_names);
	else
		survey->device_count = 0;
	old = take_kept();
	if (old && still_holds(old, survey)) {
		*result = old;
		discard(survey);
		return 0;
	}
	discard(old);
	discover(survey);
	return 0;
}

/* The order depends on where the thread runs, which may have changed since the survey. */
static void choose_ports(struct keel_hca *hca, const struct keel_params *params)
{
	struct keel_survey *survey = hca->survey;

	for (int i = 0; i < MAX_DEVICES; i++) {
		if (!survey->adapters[i].context)
			continue;
		survey->adapters[i].distance = keel_numa_distance(survey->devices[i]);
		survey->adapters[i].gpu_distance = keel_gpu_distance(survey->devices[i]);
	}
	memcpy(survey->ranked, survey->ports, survey->port_count * sizeof(*survey->ports));
	for (size_t i = 0; i < survey->port_count; i++)
		survey->ranked[i].params = params;
	for (size_t i = 0; i < survey->unusable_count; i++)
		survey->unusable[i].params = params;
	keel_rank_ports(survey->ranked, survey->port_count);
	hca->port_count = MIN(survey->port_count, KEEL_MAX_PORTS);
	memcpy(hca->ports, survey->ranked, sizeof(hca->ports));
	KEEL_INFO("ports on this node: %s\n", *survey->inventory ? survey->inventory : "none");
}

int keel_hca_look(struct keel_hca *hca, const struct keel_params *params)
{
	int result;

	memset(hca, 0, sizeof(*hca));
	result = take_survey(&hca->survey, params);
	if (!result) {
		choose_ports(hca, params);
		result = check_selection(hca, hca->survey, params->device);
	}
	if (result) {
		discard(hca->survey);
		memset(hca, 0, sizeof(*hca));
	}
	return result;
}

static int open_ports(struct keel_hca *hca, const struct keel_params *params, bool with_standby)
{
	int result;

	has_opened = true;
	result = keel_hca_look(hca, params);
	if (!result && with_standby)
		add_standby_ports(hca, hca->survey);
	if (!result)
		result = adopt_adapters(hca);
	discard(hca->survey);
	hca->survey = NULL;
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
	if (hca->survey)
		keep(hca->survey);
	hca->survey = NULL;
	hca->adapter_count = hca->port_count = 0;
}

void keel_hca_borrow(struct keel_hca *hca, const struct keel_hca *owner,
		     const struct keel_params *params)
{
	*hca = *owner;
	for (unsigned int i = 0; i < hca->port_count; i++) {
		hca->ports[i].adapter = &hca->adapters[owner->ports[i].adapter->index];
		hca->ports[i].params = params;
	}
}

/* An eighth is left for the kernel, for file systems, and for the ranks' other queue pairs. */
size_t keel_hca_qp_share(const struct keel_hca *hca)
{
	size_t fewest = SIZE_MAX;

	for (unsigned int i = 0; i < hca->adapter_count; i++)
		fewest = MIN(fewest, (size_t)hca->adapters[i].limits.max_qp);
	return fewest / 8 * 7 / keel_ranks_on_node();
}
