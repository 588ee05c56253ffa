/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A seed fixes the kinds, places, gaps and lengths of the faults. Which packets they meet still
 * depends on how the processes are scheduled.
 */
#include "adapter/adapter.h"

#include <stdlib.h>

#define UD_PERCENT 30

struct outage {
	LIST_ENTRY(outage) link;
	enum scheduled_fault kind;
	struct port *port, *other;
	uint64_t ends;
	uint64_t lateness; /* from the failure of the DCIs to the arrival of their requests */
};

static const char *const descriptions[SCHEDULE_KINDS] = {
	"port down",	   "path down",	     "data lost",      "ACKs lost",	   "UD upset",
	"QP put in error", "LID reassigned", "adapter killed", "DC requests held",
};

static LIST_HEAD(, outage) outages;
static uint64_t chance, gap, outage_length, next_fault = NEVER, fault_count;
static unsigned int enabled_kinds;

void schedule_seed(uint64_t seed)
{
	chance = ~seed;
}

static uint64_t around(uint64_t mean)
{
	return 1 + random_next(&chance) % (2 * mean);
}

void schedule_start(uint64_t mean_gap, uint64_t mean_outage, unsigned int kinds)
{
	gap = mean_gap;
	outage_length = mean_outage;
	enabled_kinds = kinds;
	next_fault = engine.now + around(gap);
}

uint64_t schedule_fault_count(void)
{
	return fault_count;
}

static struct target only(struct port *port)
{
	return (struct target){port->adapter->host, port->adapter, port};
}

static void set_outage(const struct outage *outage, bool on)
{
	struct target one = only(outage->port), other = only(outage->other), any = {0};
	double percent = on ? 100 : 0;

	if (outage->kind == SCHEDULE_PORT) {
		fault_set_port_state(outage->port, on ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);
	} else if (outage->kind == SCHEDULE_PATH) {
		fault_set_rule(FAULT_PATH_DOWN, one, other, percent);
		fault_set_rule(FAULT_PATH_DOWN, other, one, percent);
	} else if (outage->kind == SCHEDULE_UD) {
		for (enum packet_fault fault = FAULT_DROP_UD; fault <= FAULT_REORDER_UD; fault++)
			fault_set_rule(fault, one, any, on ? UD_PERCENT : 0);
	} else if (outage->kind == SCHEDULE_LATE) {
		fault_set_rule(FAULT_HOLD_DC, one, any, percent);
		if (!on)
			late_release(&one);
	} else {
		fault_set_rule(outage->kind == SCHEDULE_DATA ? FAULT_LOSE_DATA : FAULT_LOSE_ACKS,
			       one, any, percent);
	}
}

static bool begin_outage(const struct outage *wanted)
{
	struct outage *outage;

	if ((wanted->kind == SCHEDULE_PORT && wanted->port->state != IBV_PORT_ACTIVE) ||
	    (wanted->kind == SCHEDULE_PATH && wanted->port == wanted->other))
		return false;
	LIST_FOREACH(outage, &outages, link)
		if (outage->kind == wanted->kind && outage->port == wanted->port)
			return false;
	outage = allocate(sizeof(*outage));
	*outage = *wanted;
	LIST_INSERT_HEAD(&outages, outage, link);
	set_outage(outage, true);
	return true;
}

static bool error_some_qp(const struct adapter *adapter, uint64_t start)
{
	for (uint32_t i = 0; i < adapter->qps.capacity; i++) {
		struct qp *qp = adapter->qps.slots[(start + i) % adapter->qps.capacity];

		if (qp && qp->type != IBV_QPT_UD && qp->state == IBV_QPS_RTS)
			return fault_error_qp(qp);
	}
	return false;
}

static bool reassign_lid(struct port *port, uint64_t draw)
{
	uint16_t lid = 1 + draw % MAX_UNICAST_LID;

	if (port_is_roce(port) || fabric_find_lid(port->fabric, lid))
		return false;
	fault_set_lid(port, lid);
	return true;
}

/* A host's last adapter is spared, since no program could get over that. */
static bool kill_spare_adapter(struct adapter *adapter)
{
	for (unsigned int i = 0; i < adapter->host->adapter_count; i++) {
		if (adapter->host->adapters[i] != adapter && !adapter->host->adapters[i]->death) {
			fault_kill_adapter(adapter, false);
			return true;
		}
	}
	return false;
}

static struct port *other_port(struct port *port, uint64_t draw)
{
	const struct table *ports = &port->fabric->ports;
	struct port *other = ports->slots[draw % MAX(ports->count - 1, 1)];

	return other == port ? ports->slots[ports->count - 1] : other;
}

/* Draws the same amount of chance whether or not the fault applies, to keep seeds repeatable. */
static void strike(void)
{
	struct outage outage = {.ends = engine.now + around(outage_length)};
	uint64_t draw = random_next(&chance);
	/* Unless it is asked for, the last kind leaves the sequence of a seed as it is. */
	unsigned int kinds = enabled_kinds >> SCHEDULE_LATE ? SCHEDULE_KINDS : SCHEDULE_LATE;
	bool struck;

	outage.port = topology.ports.slots[random_next(&chance) % topology.ports.count];
	outage.other = other_port(outage.port, draw);
	do
		outage.kind = random_next(&chance) % kinds;
	while (!(enabled_kinds >> outage.kind & 1));
	if (outage.port->adapter->death)
		return;
	if (outage.kind == SCHEDULE_LATE)
		outage.lateness = 1 + draw % (2 * outage_length);
	if (outage.kind == SCHEDULE_QP)
		struck = error_some_qp(outage.port->adapter, draw);
	else if (outage.kind == SCHEDULE_LID)
		struck = reassign_lid(outage.port, draw);
	else if (outage.kind == SCHEDULE_ADAPTER)
		struck = kill_spare_adapter(outage.port->adapter);
	else
		struck = begin_outage(&outage);
	if (struck)
		fault_count++;
	explain("schedule: %s at %s:%u%s", descriptions[outage.kind], outage.port->adapter->label,
		outage.port->number, struck ? "" : " (does not apply)");
}

/* The DCIs fail as if their retries had run out, and a replay gets time to pass their requests. */
static void stop_holding(struct outage *outage)
{
	struct target from = only(outage->port);

	fault_set_rule(FAULT_HOLD_DC, from, (struct target){0}, 0);
	late_fail_initiators(&from);
	outage->ends = engine.now + outage->lateness;
	outage->lateness = 0;
}

/* Returns when the next of the remaining outages ends. */
static uint64_t end_outages(uint64_t time)
{
	struct outage *outage, *next;
	uint64_t earliest = NEVER;

	for (outage = LIST_FIRST(&outages); outage; outage = next) {
		next = LIST_NEXT(outage, link);
		if (outage->lateness && outage->ends <= time)
			stop_holding(outage);
		if (outage->ends > time) {
			earliest = MIN(earliest, outage->ends);
			continue;
		}
		set_outage(outage, false);
		LIST_REMOVE(outage, link);
		free(outage);
	}
	return earliest;
}

void schedule_stop(void)
{
	next_fault = NEVER;
	end_outages(NEVER);
}

uint64_t schedule_run(void)
{
	uint64_t next_end;

	if (next_fault <= engine.now && topology.ports.count) {
		strike();
		next_fault = engine.now + around(gap);
	}
	next_end = end_outages(engine.now);
	return topology.ports.count ? MIN(next_fault, next_end) : NEVER;
}
