/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Turns what happens to the adapters into events of an engine's interfaces. An adapter whose
 * firmware goes on refusing commands is retired, and used again once it answers.
 */
#include <stdlib.h>

#include "transport/dc/dc.h"
#include "transport/rc/rc.h"

#define REVIVAL_INTERVAL KEEL_SECOND
/* How long an adapter may neither take commands nor carry traffic, if another could take over. */
#define FAILOVER_TIMEOUT KEEL_SECOND

// NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared
#define FOR_EACH_PORT(resources, rc, i)            \
	DL_FOREACH((resources)->rc.interfaces, rc) \
		for (unsigned int i = 0; i < keel_rc_interface(rc)->port_count; i++)
// NOLINTEND(bugprone-macro-parentheses)

static void raise_port_change(struct keel_interface *interface, unsigned int port, bool moved)
{
	if (interface->ports[port]->active)
		keel_rc_repair_port(&interface->rc.ports[port], moved);
	if (moved)
		keel_rc_publish_ports(interface);
	/* A target is tied to its port's GID, partition and MTU. */
	if (moved || interface->ports[port]->adapter->dead)
		keel_dc_close_port(interface, port);
	interface->port_events[port].changed = true;
	interface->port_events[port].moved |= moved;
	keel_interface_notify(interface);
}

static void refresh_ports(struct keel_rc_monitor *monitor)
{
	struct keel_resources *resources = monitor->resources;
	struct keel_rc *rc;

	for (unsigned int i = 0; i < resources->hca.port_count; i++) {
		struct keel_port *hardware = &resources->hca.ports[i];
		bool was_active = hardware->active, moved;
		uint64_t start = keel_now();

		if (hardware->adapter != monitor->adapter)
			continue;
		moved = keel_port_refresh(hardware);
		/* The port may only seem down, because the firmware would not say. */
		keel_rc_command_returned(resources, hardware->adapter, hardware->query_error,
					 start);
		if (!moved && was_active == hardware->active && !hardware->adapter->dead)
			continue;
		FOR_EACH_PORT(resources, rc, j)
			if (rc->ports[j].datagrams.port == hardware)
				raise_port_change(keel_rc_interface(rc), j, moved);
	}
}

static void retire(struct keel_rc_monitor *monitor, const char *how)
{
	struct keel_rc *some = monitor->resources->rc.interfaces;

	keel_timer_cancel(&monitor->resources->service, &monitor->check);
	if (monitor->adapter->dead)
		return;
	monitor->adapter->dead = true;
	keel_report("adapter %s on %s has failed: %s. Connections move to another port if there is "
		    "one; check the kernel log",
		    monitor->adapter->name,
		    some ? keel_rc_interface(some)->self.identity.host : "this node", how);
	refresh_ports(monitor);
}

/* Retiring an adapter leaves the writes to it in doubt, so one that carries traffic gets longer. */
static bool is_hopeless(const struct keel_rc_monitor *monitor)
{
	const struct keel_hca *hca = &monitor->resources->hca;
	uint64_t now = keel_now();

	for (unsigned int i = 0; i < hca->port_count; i++)
		if (hca->ports[i].active && hca->ports[i].adapter != monitor->adapter &&
		    now - monitor->last_datagram >= FAILOVER_TIMEOUT)
			return true;
	return monitor->hung || now - monitor->refusals.since >=
					monitor->resources->params.peer_timeout * KEEL_SECOND;
}

static void send_echoes(const struct keel_rc_monitor *monitor)
{
	struct keel_rc *rc = monitor->resources->rc.interfaces;

	for (unsigned int i = 0; rc && i < keel_rc_interface(rc)->port_count; i++)
		if (rc->ports[i].datagrams.port->adapter == monitor->adapter)
			keel_rc_send_echo(&rc->ports[i]);
}

static void revive(struct keel_rc_monitor *monitor)
{
	struct keel_rc *rc;

	if (monitor->adapter->dead)
		keel_report("adapter %s carries out commands again", monitor->adapter->name);
	monitor->adapter->dead = false;
	monitor->refusals = (struct keel_shortage){0};
	refresh_ports(monitor);
	FOR_EACH_PORT(monitor->resources, rc, i)
		if (rc->ports[i].datagrams.repair_error &&
		    rc->ports[i].datagrams.port->adapter == monitor->adapter)
			keel_rc_repair_port(&rc->ports[i], true);
}

static void check_firmware(struct keel_timer *timer)
{
	struct keel_rc_monitor *monitor = container_of(timer, struct keel_rc_monitor, check);

	if (keel_rc_firmware_answers(monitor)) {
		revive(monitor);
		return;
	}
	/* Time in which this process was stopped or busy has given no echo a chance. */
	monitor->last_datagram = MIN(
		MAX(monitor->last_datagram, monitor->refusals.since) + timer->lateness, keel_now());
	if (is_hopeless(monitor))
		retire(monitor, "it does not carry out commands");
	else if (keel_shortage_lasts(&monitor->refusals))
		keel_report("the firmware of adapter %s is busy; keel waits for it",
			    monitor->adapter->name);
	if (!monitor->adapter->dead)
		send_echoes(monitor);
	if (!monitor->hung)
		keel_timer_start(&monitor->resources->service, timer,
				 monitor->adapter->dead ? REVIVAL_INTERVAL
							: KEEL_RC_FIRMWARE_INTERVAL);
}

/* An async event. Its object may be gone by the time that it is handled, so it is only compared. */
struct event {
	struct keel_letter letter;
	struct keel_rc_monitor *monitor;
	enum ibv_event_type type;
	const void *object;
	uint32_t qp_number;
	const char *text;
};

static void handle_qp_event(const struct event *event)
{
	struct keel_resources *resources = event->monitor->resources;
	struct keel_rc *rc;

	DL_FOREACH(resources->rc.interfaces, rc) {
		struct keel_rc_rail *rail = rc->rails[event->monitor->adapter->index];
		struct keel_lane *lane = rail ? keel_map_get(&rail->lanes, event->qp_number) : NULL;

		if (!lane || lane->rc.qp.verbs != event->object)
			continue;
		if (!lane->events)
			lane->fault = NULL;
		if (event->type == IBV_EVENT_QP_FATAL)
			lane->fault = event->text;
		lane->rc.takes_buffers &= event->type != IBV_EVENT_QP_LAST_WQE_REACHED;
		keel_lane_raise(lane, KEEL_LANE_FAILED);
		return;
	}
	FOR_EACH_PORT(resources, rc, i) {
		if (rc->ports[i].datagrams.qp == event->object)
			keel_rc_repair_port(&rc->ports[i], false);
		/* A target outlives the errors of single senders. */
		if (keel_rc_interface(rc)->dc.ports[i].target == event->object &&
		    event->type == IBV_EVENT_QP_FATAL)
			keel_dc_close_port(keel_rc_interface(rc), i);
	}
}

static void handle_srq_limit(const struct event *event)
{
	struct keel_rc *rc;

	DL_FOREACH(event->monitor->resources->rc.interfaces, rc) {
		struct keel_rc_rail *rail = rc->rails[event->monitor->adapter->index];

		if (rail && rail->queues.srq == event->object)
			keel_rc_srq_ran_low(rail);
	}
}

static bool is_about_qp(enum ibv_event_type type)
{
	return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
	       type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED;
}

static void handle(struct keel_letter *letter)
{
	const struct event *event = container_of(letter, struct event, letter);

	switch (event->type) {
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		handle_srq_limit(event);
		break;
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		retire(event->monitor, event->text);
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		refresh_ports(event->monitor);
		break;
	default:
		if (is_about_qp(event->type))
			handle_qp_event(event);
	}
}

/* Gives the event to the engine that it concerns, or to all if that is NULL. */
static void distribute(struct event event, const struct keel_resources *owner)
{
	struct keel_resources *first = event.monitor->resources;

	for (struct keel_resources *other = first->next; other; other = other->next) {
		struct event *copy = !owner || owner == other ? malloc(sizeof(*copy)) : NULL;

		if (!copy)
			continue;
		*copy = event;
		copy->letter.read = handle;
		copy->monitor = &other->rc.monitors[event.monitor->adapter->index];
		keel_service_post(&other->service, &copy->letter);
	}
	if (!owner || owner == first)
		handle(&event.letter);
}

static void adapter_readable(struct keel_watch *watch)
{
	struct keel_rc_monitor *monitor = container_of(watch, struct keel_rc_monitor, events);
	struct event event = {.monitor = monitor};
	const struct keel_resources *owner = NULL;
	struct ibv_async_event raw;

	if (ibv_get_async_event(monitor->adapter->context, &raw)) {
		/* A device that the kernel has removed stays readable for ever. */
		if (errno != EAGAIN && errno != EINTR) {
			keel_service_unwatch(&monitor->resources->service, watch);
			event.type = IBV_EVENT_DEVICE_FATAL;
			event.text = "it has gone";
			distribute(event, NULL);
		}
		return;
	}
	event.type = raw.event_type;
	event.text = ibv_event_type_str(raw.event_type);
	event.object = raw.element.qp;
	if (is_about_qp(event.type)) {
		/* The lane's engine clears this as it destroys the queue pair. */
		const struct keel_lane *lane =
			__atomic_load_n(&raw.element.qp->qp_context, __ATOMIC_RELAXED);

		event.qp_number = raw.element.qp->qp_num;
		owner = lane ? lane->interface->resources : NULL;
	}
	/* At once, as destroying a queue pair waits for it. */
	ibv_ack_async_event(&raw);
	KEEL_INFO("adapter %s: %s\n", monitor->adapter->name, event.text);
	distribute(event, owner);
}

int keel_rc_watch_adapters(struct keel_resources *resources)
{
	bool is_first = resources->first == resources;
	int result =
		resources->hca.adapter_count ? keel_service_open_mailbox(&resources->service) : 0;

	for (unsigned int i = 0; i < resources->hca.adapter_count && !result; i++) {
		struct keel_rc_monitor *monitor = &resources->rc.monitors[i];
		struct keel_adapter *adapter = &resources->hca.adapters[i];

		*monitor = (struct keel_rc_monitor){
			.events = {adapter->context->async_fd, adapter_readable},
			.resources = resources,
			.adapter = adapter,
			.check.expired = check_firmware};
		if (is_first) {
			result = keel_service_watch(&resources->service, &monitor->events);
		} else if (resources->first->rc.monitors[i].check.due) {
			/* The adapter may have been retired, and this engine has to see it come
			 * back. */
			monitor->refusals = resources->first->rc.monitors[i].refusals;
			keel_timer_start(&resources->service, &monitor->check, 0);
		}
	}
	return result;
}
