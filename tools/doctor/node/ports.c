/* SPDX-License-Identifier: BSD-2-Clause */
/* Judges each port's state, link and error counters. */
#include <stdlib.h>
#include <string.h>

#include "node/steps.h"

#define CABLE_CURE                                                                             \
	"clear the counters with perfquery -R and run this again after some traffic; if they " \
	"rise, reseat or replace the cable"

/* They count from the last boot, and plugging a cable in or restarting a switch adds a few. */
static const struct {
	const char *name;
	long long tolerated;
	const char *cure;
} counters[] = {
	{"symbol_error", 100, CABLE_CURE},
	{"link_error_recovery", 10, CABLE_CURE},
	{"link_downed", 10, CABLE_CURE},
	{"port_rcv_errors", 10, CABLE_CURE},
	{"local_link_integrity_errors", 0, CABLE_CURE},
	{"excessive_buffer_overrun_errors", 0, CABLE_CURE},
	{"port_rcv_remote_physical_errors", 100,
	 "packets were damaged on another link: look for it with ibqueryerrors"},
	{"port_xmit_discards", 100,
	 "the port was down or congested: look at its switch with ibqueryerrors"},
	{"port_rcv_constraint_errors", 100, "compare the hosts' partition keys"},
	{"port_xmit_constraint_errors", 100, "compare the hosts' partition keys"},
};

void read_error_counters(json_t *port, const char *adapter_path)
{
	json_t *values = json_object();
	char line[TEXT_SIZE];

	for (size_t i = 0; i < count_of(counters); i++) {
		char *end;
		long long value = strtoll(read_line(line, "%s/ports/%lld/counters/%s", adapter_path,
						    integer_of(port, "number"), counters[i].name),
					  &end, 10);

		/* A virtual function has words in their place. */
		if (end != line)
			json_object_set_new(values, counters[i].name, json_integer(value));
	}
	json_object_set_new(port, "error_counters", values);
}

static void judge_counters(json_t *report, json_t *port, enum verdict verdict)
{
	const json_t *values = json_object_get(port, "error_counters");
	const char *name = text_of(port, "name"), *cure = NULL;
	char raised[TEXT_SIZE] = "";

	for (size_t i = 0; i < count_of(counters); i++) {
		long long value = integer_of(values, counters[i].name);

		if (value)
			list_item(raised, "%s %lld", counters[i].name, value);
		if (value > counters[i].tolerated && !cure)
			cure = counters[i].cure;
	}
	if (*raised)
		find(report, "error-counters", cure ? verdict : VERDICT_OK, cure,
		     "%s has counted %s", name, raised);
	else
		find(report, "error-counters", VERDICT_OK, NULL, "%s %s", name,
		     json_object_size(values) ? "has counted no error" : "offers no counters");
}

static bool is_infiniband(const json_t *port)
{
	return !strcmp(text_of(port, "link_layer"), "InfiniBand");
}

static void judge_usable(json_t *report, json_t *port)
{
	enum verdict verdict = flag_of(port, "allowed") ? VERDICT_WARNING : VERDICT_NOTE;
	char rate[TEXT_SIZE] = "unknown rate", table[TEXT_SIZE] = "", single_lane[TEXT_SIZE];
	const char *name = text_of(port, "name");

	snprintf(single_lane, sizeof(single_lane), "single lane %s", name);
	if (real_of(port, "rate_gbps") > 0)
		snprintf(rate, sizeof(rate), "%g Gb/s", real_of(port, "rate_gbps"));
	EACH(gid, array_of(port, "gids"))
		list_item(table, "GID %lld is %s (%s)", integer_of(gid, "index"),
			  text_of(gid, "address"), text_of(gid, "type"));
	if (is_infiniband(port))
		EACH(pkey, array_of(port, "pkeys"))
			list_item(table, "partition key %s", json_string_value(pkey));
	find(report, "port", VERDICT_OK, NULL, "%s is active: %s, %s, MTU %lld; %s", name,
	     text_of(port, "link_layer"), rate, integer_of(port, "mtu"), table);
	if (is_infiniband(port) && flag_of(port, "single_lane"))
		is_fault(find(report, "link-rate", verdict,
			      "reseat or replace the cable, and compare both ends with iblinkinfo",
			      "%s has come up with a single lane, at %s", name, rate),
			 single_lane);
	if (flag_of(port, "limited_member"))
		find(report, "partition", verdict,
		     "make the hosts full members in the subnet manager's partitions.conf, or name "
		     "another partition in FI_KEEL_PKEY",
		     "%s is a limited member of %s, and two such cannot talk, so its loopback is "
		     "not tested",
		     name, text_of(port, "network"));
	judge_counters(report, port, verdict);
}

/* A spare port without a cable is common, so that alone is only a note. */
static void judge_unusable(json_t *report, json_t *port, bool has_other)
{
	const char *state = text_of(port, "state"), *physical = text_of(port, "physical_state");
	enum verdict verdict = has_other ? VERDICT_WARNING : VERDICT_FAILURE;
	const char *name = text_of(port, "name");

	if (has_other && (!flag_of(port, "allowed") || !strcmp(state, "down")))
		verdict = VERDICT_NOTE;
	if (!strcmp(state, "active"))
		find(report, "port", verdict,
		     is_infiniband(port)
			     ? "check FI_KEEL_PKEY and FI_KEEL_GID_INDEX, and the subnet manager's "
			       "partitions.conf"
			     : "give its network interface an IP address, and check "
			       "FI_KEEL_GID_INDEX",
		     "%s is active, but %s", name, text_of(port, "condition"));
	else if (strcmp(state, "down") != 0)
		find(report, "port", verdict,
		     "start a subnet manager, such as opensm, on this fabric; sminfo shows whether "
		     "one runs",
		     "%s has a link, but no subnet manager has made it active: it is %s", name,
		     state);
	else
		follows(find(report, "port", verdict,
			     is_infiniband(port) ? "if it should be in use, check its cable and "
						   "its switch port with "
						   "ibstat and iblinkinfo"
						 : "if it should be in use, check its cable, and "
						   "bring its network "
						   "interface up with ip link",
			     "%s is down (physical state: %s)", name,
			     *physical ? physical : "unknown"),
			verdict == VERDICT_NOTE ? "fewer active ports" : "");
}

void judge_ports(json_t *report)
{
	bool has_usable = false;

	EACH(port, array_of(report, "ports"))
		has_usable |= flag_of(port, "usable");
	EACH(port, array_of(report, "ports")) {
		if (flag_of(port, "usable"))
			judge_usable(report, port);
		else
			judge_unusable(report, port, has_usable);
	}
}
