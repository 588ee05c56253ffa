/* SPDX-License-Identifier: BSD-2-Clause */
/* Each port's UD queue pair, which carries the CM's messages. */
#include "base/clock.h"
#include "hca/pinned.h"
#include <stdlib.h>

#include "transport/rc/rc.h"

_Static_assert(sizeof(struct keel_cm_message) <= KEEL_DATAGRAM_SIZE, "must fit any MTU");

static struct keel_contact contact_of(const struct keel_rc_port *port)
{
	return (struct keel_contact){port->datagrams.port->port_address, port->datagrams.qp->qp_num,
				     port->datagrams.port->rail};
}

/* A repair that the firmware has refused is repeated once it answers again. */
static void watch_repair(const struct keel_rc_port *port)
{
	keel_rc_command_returned(port->interface->resources, port->datagrams.port->adapter,
				 port->datagrams.repair_error, keel_now());
}

void keel_rc_repair_port(struct keel_rc_port *port, bool anyway)
{
	keel_datagram_repair(&port->datagrams, anyway);
	watch_repair(port);
}

static void port_readable(struct keel_watch *watch)
{
	struct keel_rc_port *port = container_of(watch, struct keel_rc_port, arrivals);

	keel_datagram_rearm(&port->datagrams);
	port->interface->port_events[port - port->interface->rc.ports].has_messages = true;
	keel_interface_notify(port->interface);
}

/* A message for a further context of a scalable endpoint, which has come to the first. */
struct keel_rc_relayed {
	struct keel_letter letter;
	struct keel_rc_relayed *prev, *next;
	struct keel_resources *resources;
	size_t port; /* the keel_hca's index of it */
	struct keel_cm_message message;
};

static size_t hca_index_of(const struct keel_rc_port *port)
{
	return port->datagrams.port - port->interface->resources->hca.ports;
}

static void take_relayed(struct keel_letter *letter)
{
	const struct keel_rc_relayed *relayed =
		container_of(letter, struct keel_rc_relayed, letter);
	struct keel_rc *rc;

	DL_FOREACH(relayed->resources->rc.interfaces, rc) {
		struct keel_interface *interface = keel_rc_interface(rc);

		for (unsigned int i = 0; i < interface->port_count; i++) {
			struct keel_rc_relayed *copy;

			if (interface->self.address.id != relayed->message.target_id ||
			    hca_index_of(&rc->ports[i]) != relayed->port ||
			    !(copy = malloc(sizeof(*copy))))
				continue;
			copy->message = relayed->message;
			DL_APPEND(rc->ports[i].relayed, copy);
			interface->port_events[i].has_messages = true;
			keel_interface_notify(interface);
		}
	}
}

/* False if the message is for no further context. Like any datagram, it may be lost on its way. */
static bool relay(const struct keel_rc_port *port, const struct keel_cm_message *message)
{
	const struct keel_interface *interface = port->interface;
	uint64_t index = message->target_id - interface->self.address.id;
	struct keel_rc_relayed *relayed;

	if (!index || index >= interface->context_count)
		return false;
	relayed = malloc(sizeof(*relayed));
	if (!relayed)
		return true;
	*relayed = (struct keel_rc_relayed){.letter.read = take_relayed,
					    .resources = interface->contexts[index],
					    .port = hca_index_of(port),
					    .message = *message};
	keel_service_post(&relayed->resources->service, &relayed->letter);
	return true;
}

/* `message` may be NULL. False if there is none. */
static bool receive_relayed(struct keel_rc_port *port, struct keel_cm_message *message)
{
	struct keel_rc_relayed *oldest = port->relayed;

	if (!oldest)
		return false;
	if (message)
		*message = oldest->message;
	DL_DELETE(port->relayed, oldest);
	free(oldest);
	return true;
}

/* An echo is the interface's bare id. */
void keel_rc_send_echo(struct keel_rc_port *port)
{
	const struct keel_address *address = &port->interface->self.address;

	keel_datagram_send(&port->datagrams, &port->datagrams.port->port_address,
			   port->datagrams.qp->qp_num, &address->id, sizeof(address->id));
}

ssize_t keel_rc_receive_message(struct keel_interface *interface, unsigned int port,
				struct keel_cm_message *message)
{
	const struct keel_address *address = &interface->self.address;
	uint8_t data[KEEL_DATAGRAM_SIZE];
	ssize_t length;

	if (receive_relayed(&interface->rc.ports[port], message))
		return sizeof(*message);
	while ((length = keel_datagram_receive(&interface->rc.ports[port].datagrams, data)) >= 0) {
		interface->resources->rc.monitors[interface->ports[port]->adapter->index]
			.last_datagram = keel_now();
		if (length == sizeof(address->id) && !memcmp(data, &address->id, length))
			continue;
		memcpy(message, data, MIN((size_t)length, sizeof(*message)));
		if ((size_t)length < sizeof(*message) ||
		    !relay(&interface->rc.ports[port], message))
			return length;
	}
	watch_repair(&interface->rc.ports[port]);
	return length;
}

void keel_rc_send_message(struct keel_interface *interface, const struct keel_port_pair *ports,
			  struct keel_cm_message *message)
{
	struct keel_rc_port *port = &interface->rc.ports[ports->local];

	message->contact = contact_of(port);
	keel_datagram_send(&port->datagrams, &ports->contact.port_address, ports->contact.qp_number,
			   message, sizeof(*message));
	watch_repair(port);
}

/* False if the last of these ports does not fit the address. */
static bool publish(struct keel_interface *interface, size_t count)
{
	struct keel_contact contacts[KEEL_MAX_PORTS];

	for (size_t i = 0; i < count; i++) {
		const struct keel_rc_port *port = &interface->rc.ports[i];

		contacts[i] = contact_of(port);
		if (interface->context.index)
			contacts[i].qp_number = interface->context.qp_numbers[hca_index_of(port)];
	}
	return keel_address_set_ports(&interface->self.address, contacts, count) == count;
}

void keel_rc_publish_ports(struct keel_interface *interface)
{
	publish(interface, interface->port_count);
	keel_address_seal(&interface->self.address);
}

void keel_rc_close_port(struct keel_rc_port *port)
{
	keel_service_unwatch(keel_interface_service(port->interface), &port->arrivals);
	keel_datagram_close(&port->datagrams);
	while (receive_relayed(port, NULL))
		;
}

int keel_rc_open_port(struct keel_interface *interface, const struct keel_port *hardware)
{
	struct keel_rc_port *port = &interface->rc.ports[interface->port_count];
	uint64_t start = keel_now();
	int result;

	do
		result = keel_datagram_open(&port->datagrams, &interface->resources->hca, hardware);
	while (keel_command_again_at_start(-result, start));
	if (result && hardware->standby) {
		KEEL_INFO("a port that is down gets no handshake queues: %s\n", strerror(-result));
		return result;
	}
	if (result) {
		errno = -result;
		return keel_verbs_failure(hardware->adapter, "create the handshake queues");
	}
	port->interface = interface;
	port->arrivals = (struct keel_watch){port->datagrams.channel->fd, port_readable};
	result = keel_service_watch(keel_interface_service(interface), &port->arrivals);
	if (!result && publish(interface, interface->port_count + 1))
		interface->ports[interface->port_count++] = hardware;
	else
		keel_rc_close_port(port);
	return result;
}
