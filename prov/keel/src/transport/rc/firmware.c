/* SPDX-License-Identifier: BSD-2-Clause */
/* Notices firmware that refuses commands. events.c then finds out whether it is busy or hung. */
#include "hca/pinned.h"
#include "transport/rc/rc.h"

/* A command that took this long has timed out in the kernel, and the next one would too. */
#define HUNG_COMMAND (10 * KEEL_SECOND)

static bool is_refusal(int error)
{
	return keel_firmware_is_busy(error) || error == EIO;
}

bool keel_rc_firmware_answers(struct keel_rc_monitor *monitor)
{
	struct ibv_port_attr attributes;
	uint64_t start = keel_now();

	if (monitor->hung)
		return false;
	if (!is_refusal(ibv_query_port(monitor->adapter->context, 1, &attributes)))
		return true;
	monitor->hung = keel_now() - start >= HUNG_COMMAND;
	return false;
}

void keel_rc_command_returned(struct keel_resources *resources, struct keel_adapter *adapter,
			      int error, uint64_t start)
{
	struct keel_rc_monitor *monitor = &resources->rc.monitors[adapter->index];

	if (!is_refusal(error) || adapter->dead)
		return;
	monitor->hung |= keel_now() - start >= HUNG_COMMAND;
	if (monitor->check.due)
		return;
	monitor->refusals.since = start;
	keel_timer_start(&resources->service, &monitor->check, KEEL_RC_FIRMWARE_INTERVAL);
}

/* Firmware that hangs raises no event and completes nothing, so it has to be asked. */
void keel_rc_check_port(struct keel_interface *interface, unsigned int port)
{
	struct keel_adapter *adapter = interface->ports[port]->adapter;
	struct ibv_port_attr attributes;
	uint64_t start = keel_now();

	if (!adapter->dead)
		keel_rc_command_returned(interface->resources, adapter,
					 ibv_query_port(adapter->context,
							interface->ports[port]->number,
							&attributes),
					 start);
}
