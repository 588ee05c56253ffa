/* SPDX-License-Identifier: BSD-2-Clause */
/* The test transport's ports, the paths between them, and the CM's datagrams. */
#include <stdlib.h>
#include <unistd.h>

#include "core/worker.h"
#include "lanes.h"

#define PORTS (MOST_NODES * MOST_ADAPTERS)
#define MOST_WAITING 32
#define SLAB_BUFFERS 8
#define MOST_SLABS 2

struct datagram {
	struct keel_timer arrival;
	struct datagram *prev, *next;
	int from, to;
	struct keel_cm_message message;
};

struct keel_stats totals;

static struct keel_transport transport;
static uint64_t cut_until[PORTS][PORTS], spoilt_until;
static struct datagram *in_flight, *waiting[PORTS];
static struct datagram last_sent[MOST_NODES][MOST_NODES][KEEL_STEPS];
static void *slabs[MOST_NODES][MOST_SLABS];

static bool is_up(int port)
{
	const struct node *node = node_at(port);

	return node->interface && node->life != DEAD &&
	       node->interface->ports[port % MOST_ADAPTERS]->active;
}

bool fabric_carries(int from, int to)
{
	return is_up(from) && is_up(to) && keel_now() >= cut_until[from][to];
}

void fabric_cut(int from, int to, uint64_t time)
{
	cut_until[from][to] = MAX(cut_until[from][to], keel_now() + time);
}

void fabric_spoil_datagrams(uint64_t time)
{
	spoilt_until = keel_now() + time;
}

void fabric_set_port(struct node *node, unsigned int adapter, bool active, bool dead)
{
	struct keel_port *port = &node->resources->hca.ports[adapter];

	if (port->active == active && port->adapter->dead == dead)
		return;
	port->active = active;
	port->adapter->dead = dead;
	if (dead)
		lanes_fail_on(node, adapter);
	node->interface->port_events[adapter].changed = true;
	keel_interface_notify(node->interface);
}

static void drop_all(struct datagram **list)
{
	struct datagram *datagram, *next;

	DL_FOREACH_SAFE(*list, datagram, next) {
		event_cancel(&datagram->arrival);
		free(datagram);
	}
	*list = NULL;
}

void fabric_reset(void)
{
	drop_all(&in_flight);
	memset(cut_until, 0, sizeof(cut_until));
	for (int i = 0; i < MOST_NODES * MOST_NODES * KEEL_STEPS; i++)
		last_sent[i / KEEL_STEPS / MOST_NODES][i / KEEL_STEPS % MOST_NODES][i % KEEL_STEPS]
			.message.step = 0;
	spoilt_until = 0;
}

static void arrive(struct keel_timer *event)
{
	struct datagram *datagram = container_of(event, struct datagram, arrival), *each;
	struct keel_interface *interface = node_at(datagram->to)->interface;
	int count;

	DL_DELETE(in_flight, datagram);
	DL_COUNT(waiting[datagram->to], each, count);
	if (!is_up(datagram->to) || count == MOST_WAITING) {
		free(datagram);
		return;
	}
	DL_APPEND(waiting[datagram->to], datagram);
	interface->port_events[datagram->to % MOST_ADAPTERS].has_messages = true;
	keel_interface_notify(interface);
}

static void launch(const struct datagram *original, uint64_t longest)
{
	struct datagram *datagram = allocate(sizeof(*datagram));

	*datagram = *original;
	datagram->arrival.expired = arrive;
	DL_APPEND(in_flight, datagram);
	event_start(&datagram->arrival, random_time(KEEL_MICROSECOND, longest));
}

void fabric_repeat_datagram(const struct node *from, const struct node *to)
{
	const struct datagram *sent = last_sent[from->index][to->index], *chosen = NULL;
	uint64_t count = 0;

	for (size_t step = 0; step < KEEL_STEPS; step++)
		if (sent[step].message.step && one_in(++count))
			chosen = &sent[step];
	if (chosen)
		launch(chosen, 4 * KEEL_MICROSECOND);
}

static struct keel_contact contact_of(const struct keel_port *port)
{
	return (struct keel_contact){port->port_address, 1, port->rail};
}

static void send_message(struct keel_interface *interface, const struct keel_port_pair *ports,
			 struct keel_cm_message *message)
{
	int from = interface->ports[ports->local]->port_address.lid - 1,
	    to = ports->contact.port_address.lid - 1;
	struct datagram *datagram =
		&last_sent[from / MOST_ADAPTERS][to / MOST_ADAPTERS][message->step];
	bool spoilt = keel_now() < spoilt_until;

	message->contact = contact_of(interface->ports[ports->local]);
	*datagram = (struct datagram){.from = from, .to = to, .message = *message};
	if (!fabric_carries(from, to) || (spoilt && one_in(2)))
		return;
	do
		launch(datagram, spoilt ? KEEL_SECOND : 64 * KEEL_MICROSECOND);
	while (spoilt && one_in(4));
}

static ssize_t receive_message(struct keel_interface *interface, unsigned int port,
			       struct keel_cm_message *message)
{
	struct datagram **list = &waiting[port_number(interface->state, port)], *datagram = *list;

	if (!datagram)
		return -FI_EAGAIN;
	DL_DELETE(*list, datagram);
	*message = datagram->message;
	free(datagram);
	return sizeof(*message);
}

static bool has_message_room(struct keel_interface *interface KEEL_UNUSED,
			     unsigned int port KEEL_UNUSED)
{
	return !is_short(SHORT_OF_QUEUE_PAIRS);
}

static bool add_bounce_slab(struct keel_interface *interface)
{
	void **own = slabs[((struct node *)interface->state)->index];

	for (uint32_t i = 0; i < MOST_SLABS && !is_short(SHORT_OF_REGISTRATIONS); i++) {
		if (own[i])
			continue;
		own[i] = reallocarray(NULL, SLAB_BUFFERS, KEEL_BUFFER_SIZE);
		keel_bounce_add_slab(&interface->bounce, own[i], i, SLAB_BUFFERS);
		return true;
	}
	return false;
}

static int open_interface(struct keel_interface *interface)
{
	struct node *node = interface->state = running;
	struct keel_contact contacts[MOST_ADAPTERS];

	node->interface = interface;
	node->id = interface->self.address.id;
	interface->self.address.host = node->host;
	for (; interface->port_count < node->adapter_count; interface->port_count++) {
		const struct keel_port *port =
			&interface->resources->hca.ports[interface->port_count];

		interface->ports[interface->port_count] = port;
		contacts[interface->port_count] = contact_of(port);
	}
	keel_address_set_ports(&interface->self.address, contacts, interface->port_count);
	interface->polled[KEEL_SOURCE_TABLE] = 1;
	interface->pending |= KEEL_PENDING_RAILS;
	add_bounce_slab(interface);
	return 0;
}

static void close_interface(struct keel_interface *interface)
{
	struct node *node = interface->state;

#define ADD(name) totals.name += interface->stats.name;
	KEEL_COUNTERS(ADD)
#undef ADD
	CHECK(!interface->bounce.in_use, "node %d has leaked bounce buffers", node->index);
	lanes_close_cq(node);
	for (unsigned int i = 0; i < MOST_ADAPTERS; i++)
		drop_all(&waiting[port_number(node, i)]);
	for (size_t i = 0; i < MOST_SLABS; i++) {
		free(slabs[node->index][i]);
		slabs[node->index][i] = NULL;
	}
	node->interface = NULL;
}

/* The model has no address handles and no firmware that hangs. */
static void heard_from(struct keel_interface *interface KEEL_UNUSED,
		       const struct keel_port_pair *ports KEEL_UNUSED)
{
}

static void check_port(struct keel_interface *interface KEEL_UNUSED, unsigned int port KEEL_UNUSED)
{
}

/* These three stand in for core/resources.c. */
int keel_resources_open(struct keel_resources *resources, bool shared_by_threads)
{
	struct keel_hca *hca = &resources->hca;

	transport = (struct keel_transport){
		.open = open_interface,
		.close = close_interface,
		.add_bounce_slab = add_bounce_slab,
		.send_message = send_message,
		.receive_message = receive_message,
		.has_message_room = has_message_room,
		.heard_from = heard_from,
		.check_port = check_port,
	};
	lanes_add_functions(&transport);
	running->resources = resources;
	resources->params = running->params;
	resources->fabric = &transport;
	keel_lock_init(&resources->lock, shared_by_threads);
	hca->adapter_count = hca->port_count = running->adapter_count;
	for (unsigned int i = 0; i < hca->port_count; i++) {
		hca->adapters[i] = (struct keel_adapter){
			.name = "model",
			.index = i,
			.reports_psn = true,
			.limits = {.max_qp_rd_atom = 4, .max_qp_init_rd_atom = 4}};
		hca->ports[i] = (struct keel_port){
			.adapter = &hca->adapters[i],
			.params = &resources->params,
			.active = true,
			.port_address = {KEEL_PORT_IB, port_number(running, i) + 1, 0xffff, {0}},
			.number = 1,
			.stripes = !one_in(8),
			.paths = 1 + one_in(4),
			.mtu = running->mtu ? running->mtu
			       : one_in(2)  ? IBV_MTU_512
					    : IBV_MTU_1024,
			.max_transfer = one_in(4) ? 6000 : 1 << 30,
		};
	}
	return 0;
}

/* Each node has one endpoint. */
int keel_resources_open_beside(struct keel_resources *resources KEEL_UNUSED,
			       struct keel_resources *first KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

void keel_resources_close(struct keel_resources *resources)
{
	CHECK(RB_EMPTY(&resources->service.timers), "a timer of node %d outlives its endpoint",
	      running->index);
	keel_lock_destroy(&resources->lock);
	running->resources = NULL;
}

bool keel_resources_are_inherited(const struct keel_resources *resources KEEL_UNUSED)
{
	return false;
}
