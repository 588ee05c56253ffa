/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Firmware that refuses a command may be busy or hung. It is asked again until it answers. Its
 * adapter is retired only if the refusals go on, and is used again once they end.
 */
#include <utlist.h>

#include "hca/pinned.h"
#include "link/rc/rc.h"

#define CHECK_INTERVAL (100 * KEEL_MILLISECOND)
#define REVIVAL_INTERVAL KEEL_SECOND
/* How long refusals are put up with if nothing arrives either, and another adapter could take over.
 */
#define FAILOVER_PATIENCE KEEL_SECOND
/* A command that took this long has timed out in the kernel, and the next one would too. */
#define HUNG_COMMAND (10 * KEEL_SECOND)

static bool is_refusal(int error)
{
	return keel_firmware_is_busy(error) || error == EIO;
}

static bool has_stand_in(const struct keel_adapter_watch *watch)
{
	const struct keel_hca *hca = &watch->domain->hca;

	for (unsigned int i = 0; i < hca->port_count; i++)
		if (hca->ports[i].active && hca->ports[i].adapter != watch->adapter)
			return true;
	return false;
}

/* Retiring it leaves the writes to it in doubt, so one that carries traffic gets the timeout. */
static bool is_hopeless(const struct keel_adapter_watch *watch)
{
	uint64_t now = keel_now(), since = watch->refusals.since;

	return watch->hung || now - since >= watch->domain->params.peer_timeout * KEEL_SECOND ||
	       (now - watch->last_datagram >= FAILOVER_PATIENCE && has_stand_in(watch));
}

/* Has the adapter's ports send to themselves, which needs no firmware. */
static void send_echoes(const struct keel_adapter_watch *watch)
{
	struct keel_link *link = watch->domain->links;

	for (unsigned int i = 0; link && i < link->rc.port_count; i++) {
		struct keel_datagram_port *datagrams = &link->rc.ports[i].datagrams;

		if (datagrams->port->adapter == watch->adapter)
			keel_datagram_send(datagrams, &datagrams->port->location,
					   datagrams->qp->qp_num, &link->address.id,
					   sizeof(link->address.id));
	}
}

static bool answers(struct keel_adapter_watch *watch)
{
	struct ibv_port_attr attributes;
	uint64_t start = keel_now();

	if (watch->hung)
		return false;
	if (!is_refusal(ibv_query_port(watch->adapter->context, 1, &attributes)))
		return true;
	watch->hung = keel_now() - start >= HUNG_COMMAND;
	return false;
}

static void finish_repairs(const struct keel_adapter_watch *watch)
{
	struct keel_link *link;

	DL_FOREACH(watch->domain->links, link) {
		for (unsigned int i = 0; i < link->rc.port_count; i++) {
			struct keel_rc_port *port = &link->rc.ports[i];

			if (port->datagrams.repair_error &&
			    port->datagrams.port->adapter == watch->adapter)
				keel_rc_repair_port(port, true);
		}
	}
}

static void check(struct keel_timer *timer)
{
	struct keel_adapter_watch *watch = container_of(timer, struct keel_adapter_watch, check);
	struct keel_adapter *adapter = watch->adapter;

	if (answers(watch)) {
		if (adapter->dead)
			keel_report("adapter %s carries out commands again", adapter->name);
		adapter->dead = false;
		watch->refusals = (struct keel_shortage){0};
		keel_rc_refresh_ports(watch->domain, adapter);
		finish_repairs(watch);
		return;
	}
	/* Time in which we were stopped or busy ourselves has given no echo a chance. */
	watch->last_datagram =
		MIN(MAX(watch->last_datagram, watch->refusals.since) + timer->lateness, keel_now());
	if (is_hopeless(watch))
		keel_rc_adapter_failed(watch->domain, adapter, "it does not carry out commands");
	else if (keel_shortage_lasts(&watch->refusals))
		keel_report("the firmware of adapter %s is busy; keel waits for it", adapter->name);
	if (!adapter->dead)
		send_echoes(watch);
	if (!watch->hung)
		keel_timer_start(&watch->domain->service, timer,
				 adapter->dead ? REVIVAL_INTERVAL : CHECK_INTERVAL);
}

void keel_rc_command_failed(struct keel_link_domain *domain, struct keel_adapter *adapter,
			    int error, uint64_t start)
{
	struct keel_adapter_watch *watch = &domain->watches[adapter->index];

	if (!is_refusal(error) || adapter->dead)
		return;
	watch->hung |= keel_now() - start >= HUNG_COMMAND;
	if (watch->check.due)
		return;
	watch->refusals.since = start;
	watch->check.expired = check;
	keel_timer_start(&domain->service, &watch->check, CHECK_INTERVAL);
}

void keel_rc_check_firmware(struct keel_link_domain *domain, const struct keel_port *port)
{
	struct ibv_port_attr attributes;
	uint64_t start = keel_now();

	if (!port->adapter->dead)
		keel_rc_command_failed(
			domain, port->adapter,
			ibv_query_port(port->adapter->context, port->number, &attributes), start);
}

void keel_rc_watch_repair(const struct keel_rc_port *port)
{
	keel_rc_command_failed(port->link->domain, port->datagrams.port->adapter,
			       port->datagrams.repair_error, keel_now());
}

void keel_rc_repair_port(struct keel_rc_port *port, bool anyway)
{
	keel_datagram_repair(&port->datagrams, anyway);
	keel_rc_watch_repair(port);
}
