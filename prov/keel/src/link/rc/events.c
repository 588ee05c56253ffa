/* SPDX-License-Identifier: BSD-2-Clause */
/* What adapters announce, and what that means for the connections on them. */
#include <utlist.h>

#include "link/rc/rc.h"

static void port_changed(struct keel_link *link, struct keel_rc_port *port, bool moved)
{
	const struct keel_port *hardware = port->datagrams.port;
	struct keel_link_peer *peer;

	if (hardware->active)
		keel_rc_repair_port(port, moved);
	if (moved)
		keel_rc_publish_ports(link);
	LL_FOREACH(link->peers, peer) {
		bool uses_it = peer->rc.qp.verbs && keel_rc_port_of(peer) == port;

		if (uses_it && hardware->adapter->dead)
			keel_rc_recover(peer, "its adapter failed");
		else if (uses_it && moved)
			keel_rc_recover(peer, "the address of its port changed");
		/* With nowhere else to go, the adapter's own retries may outlast the outage. */
		else if (uses_it && !hardware->active && keel_rc_has_usable_path(peer))
			keel_rc_recover(peer, KEEL_RC_PORT_DOWN);
		else if (hardware->active)
			keel_rc_hurry(peer);
		else if (peer->rc.has_home && keel_rc_port_of(peer) == port && !peer->rc.fault &&
			 !peer->rc.parked && !peer->rc.ending &&
			 peer->rc.state != KEEL_RC_CONNECTED && peer->rc.state != KEEL_RC_ENDED)
			keel_rc_note_fault(&peer->rc, KEEL_RC_PORT_DOWN);
		if (uses_it && moved && hardware->active)
			peer->rc.avoids_path = false;
	}
}

void keel_rc_refresh_ports(struct keel_link_domain *domain, const struct keel_adapter *adapter)
{
	struct keel_link *link;

	for (unsigned int i = 0; i < domain->hca.port_count; i++) {
		struct keel_port *hardware = &domain->hca.ports[i];
		bool was_active = hardware->active, moved;
		uint64_t start = keel_now();

		if (hardware->adapter != adapter)
			continue;
		moved = keel_port_refresh(hardware);
		/* The port may only seem down, because the firmware would not say. */
		keel_rc_command_failed(domain, hardware->adapter, hardware->query_error, start);
		if (!moved && was_active == hardware->active)
			continue;
		DL_FOREACH(domain->links, link)
			for (unsigned int j = 0; j < link->rc.port_count; j++)
				if (link->rc.ports[j].datagrams.port == hardware)
					port_changed(link, &link->rc.ports[j], moved);
	}
}

void keel_rc_adapter_failed(struct keel_link_domain *domain, struct keel_adapter *adapter,
			    const char *how)
{
	keel_timer_cancel(&domain->service, &domain->watches[adapter->index].check);
	if (adapter->dead)
		return;
	adapter->dead = true;
	keel_report("adapter %s on %s has failed: %s. Connections move to another port if there is "
		    "one; check the kernel log",
		    adapter->name, domain->links ? domain->links->identity.host : "this node", how);
	keel_rc_refresh_ports(domain, adapter);
}

static void handle_qp_event(struct keel_link_domain *domain, struct ibv_qp *qp,
			    enum ibv_event_type type)
{
	struct keel_link_peer *peer = qp->qp_context;
	struct keel_link *link;

	if (peer) {
		keel_rc_recover(peer, type == IBV_EVENT_QP_FATAL ? ibv_event_type_str(type) : NULL);
		peer->rc.receives_drained |= type == IBV_EVENT_QP_LAST_WQE_REACHED;
		return;
	}
	DL_FOREACH(domain->links, link)
		for (unsigned int i = 0; i < link->rc.port_count; i++)
			if (link->rc.ports[i].datagrams.qp == qp)
				keel_rc_repair_port(&link->rc.ports[i], false);
}

static void handle_shortage(struct keel_link_domain *domain, const struct keel_adapter *adapter,
			    const struct ibv_srq *srq)
{
	struct keel_link *link;

	DL_FOREACH(domain->links, link) {
		struct keel_rc_rail *rail = link->rc.rails[adapter->index];

		if (rail && rail->queues.srq == srq)
			keel_rc_count_shortage(rail);
	}
}

static void adapter_readable(struct keel_watch *watch)
{
	struct keel_adapter_watch *owner = container_of(watch, struct keel_adapter_watch, events);
	struct keel_adapter *adapter = owner->adapter;
	struct ibv_async_event event;

	if (ibv_get_async_event(adapter->context, &event)) {
		/* A device that the kernel has removed stays readable for ever. */
		if (errno != EAGAIN && errno != EINTR) {
			keel_service_unwatch(&owner->domain->service, watch);
			keel_rc_adapter_failed(owner->domain, adapter, "it has gone");
		}
		return;
	}
	/* At once, as destroying a queue pair waits for it. The lock keeps the object alive. */
	ibv_ack_async_event(&event);
	KEEL_INFO("adapter %s: %s\n", adapter->name, ibv_event_type_str(event.event_type));
	switch (event.event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		handle_qp_event(owner->domain, event.element.qp, event.event_type);
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		handle_shortage(owner->domain, adapter, event.element.srq);
		break;
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		keel_rc_adapter_failed(owner->domain, adapter,
				       ibv_event_type_str(event.event_type));
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		keel_rc_refresh_ports(owner->domain, adapter);
		break;
	default:
		break;
	}
}

int keel_rc_watch_adapters(struct keel_link_domain *domain)
{
	int result = 0;

	for (unsigned int i = 0; i < domain->hca.adapter_count && !result; i++) {
		struct keel_adapter *adapter = &domain->hca.adapters[i];

		domain->watches[i] = (struct keel_adapter_watch){
			.events = {adapter->context->async_fd, adapter_readable},
			.domain = domain,
			.adapter = adapter};
		result = keel_service_watch(&domain->service, &domain->watches[i].events);
	}
	return result;
}
