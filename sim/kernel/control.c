/* SPDX-License-Identifier: BSD-2-Clause */
/* The commands of keel-sim ctl. */
#include "kernel/kernel.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#define MAX_WORDS 16
#define BLANKS " \t\r\n"

struct invocation {
	const struct control *control;
	char *words[MAX_WORDS + 1]; /* the arguments; missing ones are NULL */
	FILE *output;
};

struct control {
	const char *name, *arguments, *purpose;
	unsigned int least, most;
	bool (*execute)(struct invocation *invocation);
	int variant;
};

PRINTF_LIKE(2) static bool refuse(struct invocation *invocation, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(invocation->output, format, arguments);
	va_end(arguments);
	fputc('\n', invocation->output);
	return false;
}

/* all, HOST, HOST/ADAPTER or HOST/ADAPTER:PORT; a missing word means all. */
static bool parse_target(struct invocation *invocation, char *word, struct target *target)
{
	char *port = word, *adapter = strsep(&port, ":"), *host = strsep(&adapter, "/");
	uint64_t number;

	*target = (struct target){0};
	if (!host || (same_word(host, "all") && !adapter && !port))
		return true;
	target->host = topology_find_host(host);
	if (!target->host)
		return refuse(invocation,
			      "there is no host '%s'; write HOST[/ADAPTER[:PORT]] or all", host);
	if (adapter)
		target->adapter = host_find_adapter(target->host, adapter);
	else if (target->host->adapter_count == 1)
		target->adapter = target->host->adapters[0];
	if (adapter && !target->adapter)
		return refuse(invocation, "%s has no adapter '%s'", target->host->name, adapter);
	if (!target->adapter)
		return !port || refuse(invocation, "name the adapter, as in HOST/ADAPTER:PORT");
	if (port && parse_number(port, &number) && number <= MAX_PORTS)
		target->port = adapter_port(target->adapter, number);
	else if (!port && target->adapter->port_count == 1)
		target->port = &target->adapter->ports[0];
	return !port || target->port ||
	       refuse(invocation, "%s has no port '%s'", target->adapter->label, port);
}

static struct adapter *take_adapter(struct invocation *invocation)
{
	struct target target;

	if (!parse_target(invocation, invocation->words[0], &target))
		return NULL;
	if (!target.adapter)
		refuse(invocation, "name one adapter, as in HOST/ADAPTER");
	return target.adapter;
}

static struct port *take_port(struct invocation *invocation)
{
	struct target target;

	if (parse_target(invocation, invocation->words[0], &target) && !target.port)
		refuse(invocation, "name one port, as in HOST/ADAPTER:PORT");
	return target.port;
}

static bool take_percent(struct invocation *invocation, double *percent)
{
	return parse_percent(invocation->words[0], percent) ||
	       refuse(invocation, "'%s' is not a percentage from 0 to 100", invocation->words[0]);
}

static bool show_counters(struct invocation *invocation)
{
	counters_print(invocation->output);
	return true;
}

static bool show_connections(struct invocation *invocation)
{
	struct target place;

	if (!parse_target(invocation, invocation->words[0], &place))
		return false;
	connections_print(&place, invocation->output);
	return true;
}

static bool change_port(struct invocation *invocation)
{
	struct target target;

	if (!parse_target(invocation, invocation->words[0], &target))
		return false;
	for (unsigned int i = 0; i < topology.ports.count; i++)
		if (target_matches(&target, topology.ports.slots[i]))
			fault_set_port_state(topology.ports.slots[i], invocation->control->variant);
	return true;
}

static bool change_path(struct invocation *invocation)
{
	struct target one, other;

	if (!parse_target(invocation, invocation->words[0], &one) ||
	    !parse_target(invocation, invocation->words[1], &other))
		return false;
	fault_set_rule(FAULT_PATH_DOWN, one, other, invocation->control->variant);
	fault_set_rule(FAULT_PATH_DOWN, other, one, invocation->control->variant);
	return true;
}

static bool upset_packets(struct invocation *invocation)
{
	struct target from, to;
	double percent;

	if (!take_percent(invocation, &percent) ||
	    !parse_target(invocation, invocation->words[1], &from) ||
	    !parse_target(invocation, invocation->words[2], &to))
		return false;
	fault_set_rule(invocation->control->variant, from, to, percent);
	return true;
}

static bool release_requests(struct invocation *invocation)
{
	struct target from;

	if (!parse_target(invocation, invocation->words[0], &from))
		return false;
	late_release(&from);
	return true;
}

static bool fail_registrations(struct invocation *invocation)
{
	double percent;

	if (!take_percent(invocation, &percent))
		return false;
	fault_set_registrations(percent);
	return true;
}

static bool busy_firmware(struct invocation *invocation)
{
	struct target place;
	double percent;

	if (!take_percent(invocation, &percent) ||
	    !parse_target(invocation, invocation->words[1], &place))
		return false;
	fault_set_busy_firmware(place, percent);
	return true;
}

static bool slow_down(struct invocation *invocation)
{
	struct target place;
	uint64_t time;

	if (!parse_duration(invocation->words[0], &time))
		return refuse(invocation, "'%s' is not a time such as 500us, 50ms or 2s",
			      invocation->words[0]);
	if (!parse_target(invocation, invocation->words[1], &place))
		return false;
	fault_set_delay(place, invocation->control->variant, time);
	return true;
}

static bool set_slowdown(struct invocation *invocation)
{
	uint64_t factor;

	if (!parse_number(invocation->words[0], &factor) || factor > MAX_SLOWDOWN)
		return refuse(invocation,
			      "the factor is '%s'; it must be a whole number up to %d, or 0 for no "
			      "clock",
			      invocation->words[0], MAX_SLOWDOWN);
	engine_set_slowdown(factor);
	gpus_follow_clock();
	return true;
}

static const char *type_name(const struct qp *qp)
{
	if (qp->dc_role)
		return qp->dc_role == DC_INITIATOR ? "dci" : "dct";
	return qp->type == IBV_QPT_RC ? "rc" : "ud";
}

static bool refuse_on_gpus(struct invocation *invocation)
{
	struct target place;

	if (!parse_target(invocation, invocation->words[1], &place))
		return false;
	if (!(place.host ? place.host->gpu_count : topology.gpu_count))
		return refuse(invocation, "there is no GPU; see --gpus");
	return gpus_refuse(invocation->words[0], place.host) ||
	       refuse(invocation,
		      "'%s' is not one of ipc-export, ipc-open, dma-buf, pinning, copies",
		      invocation->words[0]);
}

static bool error_qp(struct invocation *invocation)
{
	struct adapter *adapter = take_adapter(invocation);
	const char *which = invocation->words[1];
	bool every = same_word(which, "rc") || same_word(which, "ud") || same_word(which, "dci");
	bool found = false;
	uint64_t number = 0;

	if (!adapter)
		return false;
	if (!every && !parse_number(which, &number))
		return refuse(invocation, "'%s' is not a QP number, rc, ud or dci", which);
	for (uint32_t i = 0; i < adapter->qps.capacity; i++) {
		struct qp *qp = adapter->qps.slots[i];

		if (qp && (every ? same_word(which, type_name(qp)) : qp->number == number))
			found |= fault_error_qp(qp);
	}
	return found || refuse(invocation, "%s has no working QP '%s'", adapter->label, which);
}

static bool kill_adapter(struct invocation *invocation)
{
	struct adapter *adapter = take_adapter(invocation);
	const char *manner = invocation->words[1];

	if (!adapter)
		return false;
	if (manner && !same_word(manner, "silent"))
		return refuse(invocation, "only 'silent' may follow the adapter, not '%s'", manner);
	fault_kill_adapter(adapter, manner != NULL);
	return true;
}

static bool set_lid(struct invocation *invocation)
{
	struct port *port = take_port(invocation), *holder;
	uint64_t lid;

	if (!port)
		return false;
	if (port_is_roce(port))
		return refuse(invocation, "a RoCE port has no LID");
	if (!parse_number(invocation->words[1], &lid) || !lid || lid > MAX_UNICAST_LID)
		return refuse(invocation, "the LID must be from 1 to %d", MAX_UNICAST_LID);
	holder = fabric_find_lid(port->fabric, lid);
	if (holder && holder != port)
		return refuse(invocation, "%s:%u has that LID", holder->adapter->label,
			      holder->number);
	fault_set_lid(port, lid);
	return true;
}

static bool move_gid(struct invocation *invocation)
{
	struct port *port = take_port(invocation);
	uint64_t from, to;

	if (!port)
		return false;
	if (!parse_number(invocation->words[1], &from) ||
	    !parse_number(invocation->words[2], &to) || MAX(from, to) >= MAX_GIDS)
		return refuse(invocation, "a GID index must be from 0 to %d", MAX_GIDS - 1);
	fault_swap_gids(port, from, to);
	return true;
}

static bool start_schedule(struct invocation *invocation)
{
	static const char *const names[SCHEDULE_KINDS] = {"port", "path", "data",    "acks", "ud",
							  "qp",	  "lid",  "adapter", "late"};
	unsigned int kinds = 0;
	uint64_t gap, outage;

	if (!parse_duration(invocation->words[0], &gap) || !gap ||
	    !parse_duration(invocation->words[1], &outage) || !outage)
		return refuse(invocation,
			      "the gap and the outage are times such as 500us, 50ms or 2s");
	for (char **word = &invocation->words[2]; *word; word++) {
		unsigned int kind = 0;

		while (kind < SCHEDULE_KINDS && !same_word(*word, names[kind]))
			kind++;
		if (kind == SCHEDULE_KINDS)
			return refuse(invocation,
				      "'%s' is not one of port, path, data, acks, ud, qp, lid, "
				      "adapter, late",
				      *word);
		kinds |= 1u << kind;
	}
	/* By default only the faults that pass. */
	schedule_start(gap, outage, kinds ? kinds : (1u << SCHEDULE_LID) - 1);
	return true;
}

static bool heal(struct invocation *invocation)
{
	(void)invocation;
	schedule_stop();
	fault_clear_rules();
	late_release(&(struct target){0});
	fault_set_registrations(0);
	gpus_heal();
	fault_set_busy_firmware((struct target){0}, 0);
	for (enum delay kind = 0; kind < DELAY_KINDS; kind++)
		fault_set_delay((struct target){0}, kind, 0);
	return true;
}

static bool show_help(struct invocation *invocation)
{
	control_print_help(invocation->output);
	return true;
}

/* The server answers wait-idle itself, since the answer has to wait. */
bool control_is_wait(const char *command)
{
	char name[16], more;

	return sscanf(command, "%15s %c", name, &more) == 1 && same_word(name, "wait-idle");
}

static const struct control controls[] = {
	{"counters", "", "print 'name value' lines, in total and per adapter", 0, 0, show_counters,
	 0},
	{"connections", "[PLACE]", "print the RC QPs that are ready to send", 0, 1,
	 show_connections, 0},
	{"wait-idle", "", "wait until the adapters have nothing left to do", 0, 0, NULL, 0},
	{"slowdown", "FACTOR", "change the factor of --slowdown; 0 stops the clock", 1, 1,
	 set_slowdown, 0},
	{"port-down", "PLACE", "pull the cable", 1, 1, change_port, IBV_PORT_DOWN},
	{"port-up", "PLACE", "plug it in again", 1, 1, change_port, IBV_PORT_ACTIVE},
	{"path-down", "PLACE PLACE", "lose everything between them, with no event", 2, 2,
	 change_path, 100},
	{"path-up", "PLACE PLACE", "undo that", 2, 2, change_path, 0},
	{"lose-data", "PERCENT [FROM [TO]]", "lose RC and DC requests and READ responses", 1, 3,
	 upset_packets, FAULT_LOSE_DATA},
	{"lose-acks", "PERCENT [FROM [TO]]", "lose only acknowledgements", 1, 3, upset_packets,
	 FAULT_LOSE_ACKS},
	{"lose-dc", "PERCENT [FROM [TO]]", "lose only DC requests", 1, 3, upset_packets,
	 FAULT_LOSE_DC},
	{"hold-dc", "PERCENT [FROM [TO]]", "keep DC requests in the fabric", 1, 3, upset_packets,
	 FAULT_HOLD_DC},
	{"release-dc", "[FROM]", "let them arrive, even if their DCI has stopped", 0, 1,
	 release_requests, 0},
	{"drop-ud", "PERCENT [FROM [TO]]", "lose datagrams", 1, 3, upset_packets, FAULT_DROP_UD},
	{"duplicate-ud", "PERCENT [FROM [TO]]", "deliver datagrams twice", 1, 3, upset_packets,
	 FAULT_DUPLICATE_UD},
	{"reorder-ud", "PERCENT [FROM [TO]]", "let the next datagram overtake", 1, 3, upset_packets,
	 FAULT_REORDER_UD},
	{"error-qp", "PLACE NUMBER|rc|ud|dci", "put one QP, or all of a type, in error", 2, 2,
	 error_qp, 0},
	{"kill-adapter", "PLACE [silent]", "stop an adapter for good", 1, 2, kill_adapter, 0},
	{"set-lid", "PLACE LID", "give a port another LID", 2, 2, set_lid, 0},
	{"move-gid", "PLACE INDEX INDEX", "swap two entries of a GID table", 3, 3, move_gid, 0},
	{"fail-registrations", "PERCENT", "refuse them with ENOMEM or EBUSY", 1, 1,
	 fail_registrations, 0},
	{"busy-firmware", "PERCENT [PLACE]", "refuse firmware commands with EBUSY", 1, 2,
	 busy_firmware, 0},
	{"gpu-refuse", "WHAT [HOST]", "fail such calls of the CUDA driver", 1, 2, refuse_on_gpus,
	 0},
	{"slow-commands", "TIME [PLACE]", "make each firmware command take so long", 1, 2,
	 slow_down, DELAY_COMMAND},
	{"slow-neighbours", "TIME [PLACE]", "wait so long for a RoCE address that nobody has", 1, 2,
	 slow_down, DELAY_SILENT_NEIGHBOUR},
	{"schedule", "GAP OUTAGE [KIND]...", "inject faults at random, from --seed", 2,
	 2 + SCHEDULE_KINDS, start_schedule, 0},
	{"heal", "", "stop the schedule and all losses, refusals and delays", 0, 0, heal, 0},
	{"help", "", "print this list", 0, 0, show_help, 0},
};

void control_print_help(FILE *output)
{
	for (size_t i = 0; i < ARRAY_LENGTH(controls); i++)
		fprintf(output, "%s %-*s %s\n", controls[i].name,
			33 - (int)strlen(controls[i].name), controls[i].arguments,
			controls[i].purpose);
	fputs("\nPLACE, FROM and TO are all, HOST, HOST/ADAPTER or HOST/ADAPTER:PORT.\n"
	      "WHAT is ipc-export, ipc-open, dma-buf, pinning or copies.\n"
	      "KIND is port, path, data, acks, ud, qp, lid, adapter or late (default: the first "
	      "six).\n",
	      output);
}

static bool execute(struct invocation *invocation, const char *name, unsigned int count)
{
	for (size_t i = 0; i < ARRAY_LENGTH(controls); i++) {
		const struct control *control = invocation->control = &controls[i];

		if (!same_word(name, control->name))
			continue;
		if (count < control->least || count > control->most)
			return refuse(invocation, "usage: %s %s", control->name,
				      control->arguments);
		return !control->execute || control->execute(invocation);
	}
	return refuse(invocation, "unknown command '%s'; see 'keel-sim ctl help'", name);
}

int control_execute(const char *command, FILE *output)
{
	struct invocation invocation = {.output = output};
	char text[SIM_MAX_PAYLOAD + 1], *rest, *name;
	unsigned int count = 0;

	snprintf(text, sizeof(text), "%s", command);
	name = strtok_r(text, BLANKS, &rest);
	while (count < MAX_WORDS && (invocation.words[count] = strtok_r(NULL, BLANKS, &rest)))
		count++;
	return execute(&invocation, name ? name : "", count) ? 0 : EINVAL;
}
