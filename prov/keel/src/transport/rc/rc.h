/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC transport: a queue pair for each lane, and one CQ and SRQ for each adapter. */
#ifndef KEEL_TRANSPORT_RC_RC_H
#define KEEL_TRANSPORT_RC_RC_H

#include "transport/transport.h"

extern const struct keel_transport keel_rc_transport;

/* events.c: takes the adapters' async events, or has the domain's first engine pass them on. */
int keel_rc_watch_adapters(struct keel_resources *resources);

/* lane.c: see struct keel_transport. */
int keel_rc_lane_open(struct keel_lane *lane);
int keel_rc_lane_connect(struct keel_lane *lane, const struct keel_lane_address *theirs);
enum keel_flush keel_rc_lane_flush(struct keel_lane *lane, uint32_t *expected_psn);
/* The part of a flush that stops the queue pair, and waits for its requests. */
enum keel_flush keel_rc_stop_lane(struct keel_lane *lane);
void keel_rc_lane_close(struct keel_lane *lane);
size_t keel_rc_backlog(struct keel_lane *lane);
void keel_rc_probe(struct keel_lane *lane);
enum keel_delivery keel_rc_delivery(const struct keel_lane *lane);
uint32_t keel_rc_next_psn(const struct keel_lane *lane);
bool keel_rc_post_control(struct keel_lane *lane, struct keel_header header, bool optional);
uint16_t keel_rc_post_rdma(struct keel_lane *lane, struct keel_transfer *transfer, uint32_t length,
			   uint32_t rkey);
uint16_t keel_rc_post_flush(struct keel_lane *lane);

/* rail.c. A lane that no rail's cache of QP numbers matches. */
extern struct keel_lane keel_rc_no_lane;
int keel_rc_open_rail(struct keel_interface *interface, const struct keel_port *port);
int keel_rc_open_flush_page(struct keel_rc_rail *rail);
void keel_rc_start_polling(struct keel_rc_rail *rail);
/* A rail that has only bulk lanes is polled from a post until a tick finds it idle. */
void keel_rc_poll_while_busy(struct keel_rc_rail *rail);
void keel_rc_tick(struct keel_interface *interface);
void keel_rc_close_rails(struct keel_interface *interface);
bool keel_rc_add_bounce_slab(struct keel_interface *interface);
void keel_rc_srq_ran_low(struct keel_rc_rail *rail);

/* ports.c */
int keel_rc_open_port(struct keel_interface *interface, const struct keel_port *hardware);
void keel_rc_close_port(struct keel_rc_port *port);
/* Writes the ports' present locations into the interface's address. */
void keel_rc_publish_ports(struct keel_interface *interface);
/* The port sends to itself. That needs no firmware, and shows that the adapter carries traffic. */
void keel_rc_send_echo(struct keel_rc_port *port);
/* Restarts the port's UD queue pair if it has failed, or `anyway`. */
void keel_rc_repair_port(struct keel_rc_port *port, bool anyway);
void keel_rc_send_message(struct keel_interface *interface, const struct keel_port_pair *ports,
			  struct keel_cm_message *message);
ssize_t keel_rc_receive_message(struct keel_interface *interface, unsigned int port,
				struct keel_cm_message *message);

/* firmware.c. A command that began at `start` has returned this errno, or 0. */
void keel_rc_command_returned(struct keel_resources *resources, struct keel_adapter *adapter,
			      int error, uint64_t start);
bool keel_rc_firmware_answers(struct keel_rc_monitor *monitor);
void keel_rc_check_port(struct keel_interface *interface, unsigned int port);
#define KEEL_RC_FIRMWARE_INTERVAL (100 * KEEL_MILLISECOND)

/* Datagrams may still arrive on an adapter that is retired, or whose commands hang. */
static inline bool keel_rc_takes_commands(const struct keel_resources *resources,
					  const struct keel_adapter *adapter)
{
	return !adapter->dead && !resources->rc.monitors[adapter->index].hung;
}

/* A self-test sends to its own port, which a further, limited partition would not allow. */
static inline const struct keel_port *keel_rc_first_variant(const struct keel_interface *interface,
							    const struct keel_port *port)
{
	const struct keel_port *const *first = interface->ports;

	while ((*first)->adapter != port->adapter || (*first)->number != port->number ||
	       ((*first)->alternative && *first != port))
		first++;
	return *first;
}

static inline struct keel_interface *keel_rc_interface(struct keel_rc *rc)
{
	return container_of(rc, struct keel_interface, rc);
}

#endif
