/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes the RC link, and listens to its ports. */
#include <utlist.h>

#include "base/clock.h"
#include "hca/pinned.h"
#include "link/rc/rc.h"
#include "link/rc/send.h"

#define SMALL_PACKET_SIZE (offsetof(struct keel_rc_packet, frame) + KEEL_INLINE_FRAME)

static void port_readable(struct keel_watch *watch)
{
	struct keel_rc_port *port = container_of(watch, struct keel_rc_port, arrivals);
	struct keel_link *link = port->link;
	uint8_t data[KEEL_DATAGRAM_SIZE];
	ssize_t length;

	keel_datagram_rearm(&port->datagrams);
	while ((length = keel_datagram_receive(&port->datagrams, data)) >= 0) {
		link->domain->watches[port->datagrams.port->adapter->index].last_datagram =
			keel_now();
		/* The endpoint's bare id is an echo: see firmware.c. */
		if (length != sizeof(link->address.id) ||
		    memcmp(data, &link->address.id, length) != 0)
			keel_rc_handshake_arrived(port, (const struct keel_rc_handshake *)data,
						  length);
	}
	keel_rc_watch_repair(port);
}

void keel_rc_publish_ports(struct keel_link *link)
{
	memset(link->address.ports, 0, sizeof(link->address.ports));
	for (unsigned int i = 0; i < link->rc.port_count; i++) {
		const struct keel_datagram_port *datagrams = &link->rc.ports[i].datagrams;

		keel_address_add_port(
			&link->address,
			&(struct keel_contact){datagrams->port->location, datagrams->qp->qp_num});
	}
	keel_address_seal(&link->address);
}

static void close_port(struct keel_rc_port *port)
{
	keel_service_unwatch(keel_link_service(port->link), &port->arrivals);
	keel_datagram_close(&port->datagrams);
}

/* The best port's rail is opened at once, so that a lack of resources shows at start-up. */
static int open_first_rail(struct keel_link *link)
{
	const struct keel_port *port = link->rc.ports[0].datagrams.port;
	uint64_t start = keel_now();
	int result;

	do
		result = keel_rc_open_rail(link, port);
	while (keel_command_again_at_start(-result, start));
	if (!result)
		return 0;
	errno = -result;
	keel_verbs_failure(port->adapter, "create an endpoint's queues");
	return -FI_ENOMEM;
}

static int open_port(struct keel_link *link, const struct keel_port *hardware)
{
	struct keel_rc_port *port = &link->rc.ports[link->rc.port_count];
	struct keel_contact contact = {.location = hardware->location};
	uint64_t start = keel_now();
	int result;

	do
		result = keel_datagram_open(&port->datagrams, &link->domain->hca, hardware);
	while (keel_command_again_at_start(-result, start));
	if (result) {
		errno = -result;
		return keel_verbs_failure(hardware->adapter, "create the handshake queues");
	}
	port->link = link;
	port->arrivals = (struct keel_watch){port->datagrams.channel->fd, port_readable};
	contact.qp_number = port->datagrams.qp->qp_num;
	result = keel_service_watch(keel_link_service(link), &port->arrivals);
	if (!result && keel_address_add_port(&link->address, &contact))
		link->rc.port_count++;
	else
		close_port(port);
	return result;
}

int keel_rc_open(struct keel_link *link)
{
	struct keel_link_domain *domain = link->domain;
	struct keel_rc *rc = &link->rc;
	int result = 0;

	link->quick_queues = &keel_direct_none;
	rc->window = domain->params.send_window;
	rc->ack_interval_mask = rc->window / 2 - 1;
	rc->liveness.expired = keel_rc_check_liveness;
	keel_rc_reset_capacity(link);
	keel_pool_init(&rc->small_packets, SMALL_PACKET_SIZE);
	if (!domain->hca.port_count)
		return 0;
	DL_APPEND(domain->links, link);
	/* One port that works is enough. Each that does not has been reported. */
	for (unsigned int i = 0; i < domain->hca.port_count; i++)
		result = open_port(link, &domain->hca.ports[i]);
	if (rc->port_count)
		result = open_first_rail(link);
	if (result)
		keel_rc_close(link);
	else
		keel_rc_check_liveness(&rc->liveness);
	return result;
}

void keel_rc_close(struct keel_link *link)
{
	struct keel_rc *rc = &link->rc;

	keel_timer_cancel(keel_link_service(link), &rc->liveness);
	keel_timer_cancel(keel_link_service(link), &rc->capacity_timer);
	keel_timer_cancel(keel_link_service(link), &rc->call_timer);
	if (link->prev)
		DL_DELETE(link->domain->links, link);
	for (unsigned int i = 0; i < rc->port_count; i++)
		close_port(&rc->ports[i]);
	keel_rc_close_rails(link);
	keel_pool_destroy(&rc->small_packets);
}
