/* SPDX-License-Identifier: BSD-2-Clause */
/* Each port's target, which is made when its first DC lane is. */
#include "base/clock.h"
#include "hca/pinned.h"
#include "transport/dc/dc.h"
#include "transport/rc/rc.h"

/* While a shortage keeps a port from having a target, its peers get queue pairs in turn. */
#define REST KEEL_SECOND

static int open_target(struct keel_interface *interface, struct keel_dc_port *port)
{
	const struct keel_port *tested = keel_rc_first_variant(interface, port->hardware);
	int result;

	if (port->rail->queues.driver != KEEL_DRIVER_MLX5 ||
	    !keel_port_may_reach(tested, &tested->port_address))
		return -EOPNOTSUPP;
	result = keel_dc_prove(tested);
	if (result)
		return result;
	/* Only holders of the endpoint's address know its id. */
	port->target = keel_dc_create_target(&port->rail->queues, port->hardware,
					     interface->self.address.id);
	if (!port->target)
		return -errno;
	result = keel_dc_open_pool(port);
	if (result) {
		keel_dc_destroy_target(port->target);
		port->target = NULL;
	}
	return result;
}

int keel_dc_open_port(struct keel_interface *interface, unsigned int index)
{
	struct keel_dc_port *port = &interface->dc.ports[index];
	const struct keel_port *hardware = interface->ports[index];
	int result = keel_rc_open_rail(interface, keel_rc_first_variant(interface, hardware));

	if (result || port->target)
		return result;
	port->hardware = hardware;
	port->rail = interface->rc.rails[hardware->adapter->index];
	result = open_target(interface, port);
	if (result)
		port->rests_until = result == -EOPNOTSUPP ? UINT64_MAX : keel_now() + REST;
	return result;
}

void keel_dc_close_port(struct keel_interface *interface, unsigned int index)
{
	struct keel_dc_port *port = &interface->dc.ports[index];
	const struct keel_dc_senders *senders;

	if (!port->target)
		return;
	keel_dc_close_pool(port);
	keel_dc_destroy_target(port->target);
	port->target = NULL;
	/* A lane that is parked finds out by this, when it is resumed. */
	port->generation++;
	senders = port->rail->senders;
	for (uint32_t i = 0; i < senders->count; i++) {
		struct keel_lane *lane = senders->slots[i].lane;

		if (senders->slots[i].state != KEEL_DC_OPEN || lane->dc.port != port)
			continue;
		if (!lane->events)
			lane->fault = NULL;
		keel_lane_raise(lane, KEEL_LANE_FAILED);
	}
}

void keel_dc_close(struct keel_interface *interface)
{
	for (unsigned int i = 0; i < interface->port_count; i++)
		keel_dc_close_port(interface, i);
	for (size_t i = 0; i < count_of(interface->dc.senders); i++)
		keel_dc_free_senders(&interface->dc.senders[i]);
}
