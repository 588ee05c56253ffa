/* SPDX-License-Identifier: BSD-2-Clause */
/* The settings, ports and drivers of a job on this node, from the provider's own code. */
#include <string.h>

#include "hca/queues.h"
#include "hca/ranking.h"
#include "hca/selection.h"
#include "node/steps.h"
#include "support/child.h"
#include "transport/address.h"
#include "transport/packet.h"

#define SETTINGS_CURE "correct or unset the variable; fi_keel(7) lists them all"

/* The smallest queues show the driver even where locked memory is short. */
#define TRIAL_HALVINGS 8

bool read_params(struct keel_params *params)
{
	keel_params_define();
	return !keel_params_read(params);
}

void check_settings(json_t *report, const char *subject KEEL_UNUSED)
{
	struct keel_selection selection;
	struct keel_params params;
	bool valid = read_params(&params) && !keel_selection_parse(&selection, params.device);
	const char *complaint = complaints(), *name;
	char list[TEXT_SIZE] = "";
	json_t *value;

	json_object_foreach(json_object_get(report, "settings"), name, value)
		list_item(list, "%s=%s", name, json_string_value(value));
	if (!valid)
		find(report, "settings", VERDICT_FAILURE, SETTINGS_CURE,
		     "%s. keel would not start; the other checks use its defaults", complaint);
	else if (*complaint)
		find(report, "settings", VERDICT_WARNING, SETTINGS_CURE, "%s", complaint);
	else
		find(report, "settings", VERDICT_OK, NULL, "%s",
		     *list ? list : "no FI_KEEL_ variable is set");
}

json_t *entry_of(json_t *report, const struct keel_port *port)
{
	EACH(entry, array_of(report, "ports"))
		if (!strcmp(text_of(entry, "adapter"), port->adapter->name) &&
		    integer_of(entry, "number") == port->number)
			return entry;
	return NULL;
}

static const char *reason_for_place(const struct keel_hca *hca, unsigned int place)
{
	static const char *const first[] = {
		[KEEL_NO_ADVANTAGE] = "as good as the next; a node's ranks spread over such ports",
		[KEEL_IS_PREFERRED] = "the first in FI_KEEL_DEVICE",
		[KEEL_IS_FASTER] = "the fastest",
		[KEEL_IS_INFINIBAND] = "as fast as the next, and InfiniBand",
		[KEEL_IS_CONFIGURED] = "as fast as the next, and it has an IP address",
		[KEEL_IS_NEARER] = "as fast as the next, and nearer to this process's NUMA node",
	};
	static const char *const later[] = {
		[KEEL_NO_ADVANTAGE] = "as good as the first; other ranks start on it",
		[KEEL_IS_PREFERRED] = "later in FI_KEEL_DEVICE",
		[KEEL_IS_FASTER] = "slower than the first",
		[KEEL_IS_INFINIBAND] = "as fast as the first, but Ethernet",
		[KEEL_IS_CONFIGURED] = "it has only a link-local address",
		[KEEL_IS_NEARER] = "further from this process's NUMA node",
	};
	const struct keel_port *port = &hca->ports[place];

	if (port->alternative)
		return keel_port_address_is_infiniband(&port->port_address)
			       ? "a further partition, for peers that are not in the first"
			       : "a further GID, for peers on another subnet or RoCE version";
	if (place)
		return later[keel_port_advantage(hca->ports, port)];
	if (hca->port_count == 1 || hca->ports[1].alternative)
		return *port->params->device ? "the only usable port that FI_KEEL_DEVICE allows"
					     : "the only usable port";
	return first[keel_port_advantage(port, &hca->ports[1])];
}

static void check_driver(json_t *report, const struct keel_port *port)
{
	struct keel_adapter *adapter = port->adapter;
	uint64_t refills = 0;
	struct keel_queues_attr shape = {.buffer_count = port->params->srq_size,
					 .buffer_size = KEEL_BUFFER_SIZE,
					 .refills = &refills,
					 .force_verbs = port->params->force_verbs,
					 .size_shift = TRIAL_HALVINGS};
	struct keel_queues queues;
	int error = keel_queues_open(&queues, port, &shape);
	const char *complaint = complaints(), *driver;
	bool direct;

	if (error) {
		follows(find(report, "driver", VERDICT_FAILURE,
			     "raise the locked-memory limit if it is low; otherwise see dmesg",
			     "no queues can be made on %s: %s", adapter->name, strerror(-error)),
			"locked-memory");
		return;
	}
	direct = queues.driver != KEEL_DRIVER_VERBS;
	driver = keel_driver_name(queues.driver);
	keel_queues_close(&queues);
	EACH(entry, array_of(report, "adapters"))
		if (!strcmp(text_of(entry, "name"), adapter->name))
			json_object_set_new(entry, "driver", json_string(driver));
	if (direct)
		find(report, "driver", VERDICT_OK, NULL,
		     "%s gets the direct %s driver, which has passed its self-test", adapter->name,
		     driver);
	else if (*complaint)
		find(report, "driver", VERDICT_WARNING,
		     "jobs work, with more host time for each message. Update rdma-core and the "
		     "firmware, or accept it with FI_KEEL_DRIVER=verbs",
		     "%s gets the verbs driver: %s", adapter->name, complaint);
	else
		find(report, "driver", VERDICT_OK, NULL, "%s gets the verbs driver: %s",
		     adapter->name,
		     shape.force_verbs ? "FI_KEEL_DRIVER asks for it"
				       : "this build of keel has no direct driver for it");
}

static void explain_chosen(json_t *report, const struct keel_hca *hca)
{
	struct keel_contact contacts[KEEL_MAX_PORTS];
	struct keel_address address;
	unsigned int rank = 0;

	for (unsigned int place = 0; place < hca->port_count; place++) {
		const struct keel_port *port = &hca->ports[place];
		char location[KEEL_PORT_ADDRESS_TEXT_SIZE];
		json_t *entry = entry_of(report, port);

		contacts[rank] = (struct keel_contact){.port_address = port->port_address};
		if (keel_address_set_ports(&address, contacts, rank + 1) == rank)
			continue;
		rank++;
		if (!integer_of(entry, "rank"))
			json_object_set_new(entry, "rank", json_integer(rank));
		find(report, "choice", VERDICT_OK, NULL, "%u. %s:%u (%s, %s, MTU %u): %s", rank,
		     port->adapter->name, port->number,
		     keel_port_address_text(&port->port_address, location),
		     !port->alternative ? text_of(entry, "network")
		     : keel_port_address_is_infiniband(&port->port_address) ? "InfiniBand"
									    : "RoCE",
		     keel_mtu_bytes(port->mtu), reason_for_place(hca, place));
	}
}

static void explain_left_out(json_t *report)
{
	char crowded_out[TEXT_SIZE] = "";

	EACH(port, array_of(report, "ports")) {
		if (!flag_of(port, "usable") || integer_of(port, "rank"))
			continue;
		if (flag_of(port, "allowed"))
			list_item(crowded_out, "%s", text_of(port, "name"));
		else
			find(report, "choice", VERDICT_OK, NULL, "%s is left out by FI_KEEL_DEVICE",
			     text_of(port, "name"));
	}
	if (*crowded_out)
		find(report, "choice", VERDICT_NOTE,
		     "ranks for which a port is among the best use it; for others, name it in "
		     "FI_KEEL_DEVICE",
		     "%s %s left out: better ports fill an endpoint's address", crowded_out,
		     strchr(crowded_out, ',') ? "are" : "is");
}

void check_choice(json_t *report, const char *subject KEEL_UNUSED)
{
	struct keel_params params;
	const char *complaint;
	struct keel_hca hca;
	int error;

	read_params(&params);
	complaints();
	error = keel_hca_open(&hca, &params);
	complaint = complaints();
	if (error || *complaint)
		follows(find(report, "choice", error ? VERDICT_FAILURE : VERDICT_WARNING,
			     "make the port work, or correct or unset the variable that asks for "
			     "it",
			     "%s", *complaint ? complaint : fi_strerror(-error)),
			"port");
	if (error)
		return;
	if (!hca.port_count && !params.shared_memory)
		follows(find(report, "choice", VERDICT_FAILURE, "unset FI_KEEL_SHM",
			     "FI_KEEL_SHM=0 rules out shared memory, and keel has no port either"),
			"port,no adapter");
	else if (!hca.port_count)
		find(report, "choice", *params.device ? VERDICT_WARNING : VERDICT_OK,
		     "unset FI_KEEL_DEVICE, if it excludes a port that works",
		     "keel would use no port, and reach only processes on this node");
	explain_chosen(report, &hca);
	explain_left_out(report);
	if (hca.adapter_count)
		check_fork(report, &hca.adapters[0]);
	/* Adapters are numbered in the order of their best ports. */
	for (unsigned int place = 0, next = 0; place < hca.port_count; place++) {
		if (hca.ports[place].adapter->index == next) {
			check_driver(report, &hca.ports[place]);
			next++;
		}
	}
	keel_hca_close(&hca);
}
