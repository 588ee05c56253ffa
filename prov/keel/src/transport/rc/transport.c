/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes the RC transport, and lists its functions. */
#include "base/clock.h"
#include "hca/direct.h"
#include "hca/pinned.h"
#include "transport/dc/dc.h"
#include "transport/rc/rc.h"

static void close_interface(struct keel_interface *interface)
{
	if (interface->rc.prev)
		DL_DELETE(interface->resources->rc.interfaces, &interface->rc);
	for (unsigned int i = 0; i < interface->port_count; i++)
		keel_rc_close_port(&interface->rc.ports[i]);
	keel_dc_close(interface);
	keel_rc_close_rails(interface);
}

/* The best port's rail is opened at once, so that a lack of resources shows at start-up. */
static int open_first_rail(struct keel_interface *interface)
{
	uint64_t start = keel_now();
	int result;

	do
		result = keel_rc_open_rail(interface, interface->ports[0]);
	while (keel_command_again_at_start(-result, start));
	/* If the port has just gone down, the first lane that it gets opens the rail. */
	if (!result || result == -ENETDOWN)
		return 0;
	errno = -result;
	keel_verbs_failure(interface->ports[0]->adapter, "create an endpoint's queues");
	return -FI_ENOMEM;
}

static int open_interface(struct keel_interface *interface)
{
	struct keel_resources *resources = interface->resources;
	int result = 0;

	if (!resources->hca.port_count)
		return 0;
	DL_APPEND(resources->rc.interfaces, &interface->rc);
	/* One port that works is enough. Each that does not has been reported. */
	for (unsigned int i = 0; i < resources->hca.port_count; i++)
		if (!interface->context.index || interface->context.qp_numbers[i])
			result = keel_rc_open_port(interface, &resources->hca.ports[i]);
	/* The self-test needs a port that is up. Until there is one, shared memory does without. */
	if (interface->port_count && !interface->ports[0]->standby)
		result = open_first_rail(interface);
	else if (resources->hca.ports[0].standby)
		result = 0;
	if (result)
		close_interface(interface);
	return result;
}

static void arm(struct keel_interface *interface)
{
	for (size_t i = 0; i < KEEL_MAX_PORTS; i++)
		if (interface->rc.rails[i] && interface->rc.rails[i]->in_use)
			keel_queues_arm(&interface->rc.rails[i]->queues);
}

static bool has_message_room(struct keel_interface *interface, unsigned int port)
{
	return keel_datagram_has_room(&interface->rc.ports[port].datagrams);
}

static void heard_from(struct keel_interface *interface, const struct keel_port_pair *ports)
{
	keel_ah_cache_heard_from(&interface->rc.ports[ports->local].datagrams.ah_cache,
				 &ports->contact.port_address);
}

const struct keel_transport keel_rc_transport = {
	.open = open_interface,
	.close = close_interface,
	.arm = arm,
	.lane_open = keel_rc_lane_open,
	.lane_flush = keel_rc_lane_flush,
	.lane_close = keel_rc_lane_close,
	.backlog = keel_rc_backlog,
	.probe = keel_rc_probe,
	.lane_connect = keel_rc_lane_connect,
	.delivery = keel_rc_delivery,
	.next_psn = keel_rc_next_psn,
	.post_control = keel_rc_post_control,
	.post_rdma = keel_rc_post_rdma,
	.post_flush = keel_rc_post_flush,
	.add_bounce_slab = keel_rc_add_bounce_slab,
	.send_message = keel_rc_send_message,
	.receive_message = keel_rc_receive_message,
	.has_message_room = has_message_room,
	.heard_from = heard_from,
	.check_port = keel_rc_check_port,
	.connectionless = &keel_dc_transport,
};
