/* SPDX-License-Identifier: BSD-2-Clause */
/* What can be made to go wrong. */
#include "adapter/adapter.h"

#include <errno.h>
#include <stdlib.h>

struct rule {
	LIST_ENTRY(rule) link;
	enum packet_fault fault;
	struct target from, to;
	double percent;
};

static LIST_HEAD(, rule) rules;
static double registration_percent;
static uint64_t packet_chance, registration_chance, firmware_chance;

void fault_seed(uint64_t seed)
{
	packet_chance = random_next(&seed);
	registration_chance = random_next(&seed);
	firmware_chance = random_next(&seed);
}

bool target_matches(const struct target *target, const struct port *port)
{
	return (!target->host || target->host == port->adapter->host) &&
	       (!target->adapter || target->adapter == port->adapter) &&
	       (!target->port || target->port == port);
}

static bool target_covers(const struct target *wide, const struct target *narrow)
{
	return (!wide->host || wide->host == narrow->host) &&
	       (!wide->adapter || wide->adapter == narrow->adapter) &&
	       (!wide->port || wide->port == narrow->port);
}

/* The newest rule that matches a packet decides, so those that it hides entirely can go. */
void fault_set_rule(enum packet_fault fault, struct target from, struct target to, double percent)
{
	struct rule *rule, *next;
	bool others_remain = false;

	for (rule = LIST_FIRST(&rules); rule; rule = next) {
		next = LIST_NEXT(rule, link);
		if (rule->fault != fault)
			continue;
		if (target_covers(&from, &rule->from) && target_covers(&to, &rule->to)) {
			LIST_REMOVE(rule, link);
			free(rule);
		} else if (rule->percent > 0) {
			others_remain = true;
		}
	}
	if (percent <= 0 && !others_remain)
		return;
	rule = allocate(sizeof(*rule));
	*rule = (struct rule){.fault = fault, .from = from, .to = to, .percent = percent};
	LIST_INSERT_HEAD(&rules, rule, link);
}

void fault_clear_rules(void)
{
	for (enum packet_fault fault = FAULT_PATH_DOWN; fault <= FAULT_REORDER_UD; fault++)
		fault_set_rule(fault, (struct target){0}, (struct target){0}, 0);
}

bool fault_strikes(enum packet_fault fault, const struct port *from, const struct port *to)
{
	const struct rule *rule;

	LIST_FOREACH(rule, &rules, link)
		if (rule->fault == fault && target_matches(&rule->from, from) &&
		    target_matches(&rule->to, to))
			return random_percent(&packet_chance, rule->percent);
	return false;
}

uint64_t fault_pause(uint64_t longest)
{
	return longest - random_next(&packet_chance) % (longest / 2 + 1);
}

void fault_set_registrations(double percent)
{
	registration_percent = percent;
}

int fault_registration_error(void)
{
	if (!random_percent(&registration_chance, registration_percent))
		return 0;
	return random_next(&registration_chance) % 2 ? ENOMEM : EBUSY;
}

void fault_set_busy_firmware(struct target place, double percent)
{
	for (unsigned int i = 0; i < topology.ports.count; i++) {
		struct port *port = topology.ports.slots[i];

		if (target_matches(&place, port))
			port->adapter->busy_percent = percent;
	}
}

void fault_set_delay(struct target place, enum delay kind, uint64_t nanoseconds)
{
	for (unsigned int i = 0; i < topology.ports.count; i++) {
		struct port *port = topology.ports.slots[i];

		if (target_matches(&place, port))
			port->adapter->delays[kind] = nanoseconds;
	}
}

bool fault_firmware_refuses(const struct adapter *adapter)
{
	return adapter->busy_percent > 0 && random_percent(&firmware_chance, adapter->busy_percent);
}

static void announce(struct port *port, enum ibv_event_type event)
{
	fabric_generation++;
	sysfs_update_port(port, event == IBV_EVENT_GID_CHANGE);
	if (!port->adapter->death)
		event_for_adapter(port->adapter, event, port->number);
}

void fault_set_port_state(struct port *port, enum ibv_port_state state)
{
	if (port->state == state)
		return;
	port->state = state;
	announce(port, state == IBV_PORT_ACTIVE ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void fault_set_lid(struct port *port, uint16_t lid)
{
	port->lid = lid;
	announce(port, IBV_EVENT_LID_CHANGE);
}

void fault_swap_gids(struct port *port, unsigned int first, unsigned int second)
{
	struct gid_entry entry = port->gids[first];

	port->gids[first] = port->gids[second];
	port->gids[second] = entry;
	announce(port, IBV_EVENT_GID_CHANGE);
}

bool fault_error_qp(struct qp *qp)
{
	/* A DCT has no error state. */
	if (!qp || qp->dc_role == DC_TARGET || qp->state == IBV_QPS_RESET ||
	    qp->state == IBV_QPS_ERR || qp_adapter(qp)->death)
		return false;
	qp_fail(qp, IBV_EVENT_QP_FATAL);
	return true;
}

/* A silent death is firmware that has stopped answering: no event, and commands time out. */
void fault_kill_adapter(struct adapter *adapter, bool silent)
{
	if (adapter->death == EIO)
		return;
	adapter->death = silent ? EBUSY : EIO;
	if (!silent)
		event_for_adapter(adapter, IBV_EVENT_DEVICE_FATAL, 0);
}
