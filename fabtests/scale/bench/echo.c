/* SPDX-License-Identifier: BSD-2-Clause */
#include "echo.h"

#include <err.h>
#include <stdlib.h>

#include "hca/pinned.h"
#include "transport/transport.h"

#define FIRST_ID 0x1000
#define LONGEST_PACKET 32
#define QUEUE_SIZE 4096
#define LANE_WINDOW 16

/* It takes as much room as a slot and its guard do in the DC transport. */
static struct peer {
	struct keel_lane *lane; /* NULL while it is parked */
	uint64_t guard;
	uint16_t sent, received;
	uint16_t posted, completed;
} * peers;

static struct event {
	bool is_packet;
	uint32_t peer, length;
	uint16_t position;
	_Alignas(8) uint8_t data[LONGEST_PACKET];
} events[QUEUE_SIZE];
static size_t events_added, events_taken;

static struct keel_cm_message answers[KEEL_DATAGRAM_SENDS];
static size_t answers_added, answers_taken;

static const struct keel_contact contact = {{KEEL_PORT_IB, 1, 0xffff, {0}}, 1, 0};

void echo_create_peers(size_t count)
{
	peers = calloc(count, sizeof(*peers));
	if (!peers)
		err(EXIT_FAILURE, "calloc");
}

struct keel_address echo_address(size_t peer)
{
	struct keel_address address = {.version = KEEL_ADDRESS_VERSION, .id = FIRST_ID + peer};

	keel_address_set_ports(&address, &contact, 1);
	keel_address_seal(&address);
	return address;
}

static struct peer *peer_of(const struct keel_lane *lane)
{
	return &peers[lane->remote->address.id - FIRST_ID];
}

static void send_message(struct keel_interface *interface,
			 const struct keel_port_pair *ports KEEL_UNUSED,
			 struct keel_cm_message *message)
{
	size_t peer = message->target_id - FIRST_ID;
	struct keel_cm_message *answer = &answers[answers_added % count_of(answers)];

	if ((message->step != KEEL_STEP_SOLICIT && message->step != KEEL_STEP_REP) ||
	    answers_added - answers_taken == count_of(answers))
		return;
	*answer = *message;
	answer->step = message->step == KEEL_STEP_SOLICIT ? KEEL_STEP_REQ : KEEL_STEP_RTU;
	answer->received = peers[peer].received;
	answer->target_id = message->sender.id;
	answer->sender = echo_address(peer);
	answer->contact = contact;
	answer->session = answer->sender_id = 1;
	answer->target_session = 0;
	answer->identity = (struct keel_identity){1, "node-012345.cluster", "mlx5_0:1"};
	answers_added++;
	interface->port_events[0].has_messages = true;
	keel_interface_notify(interface);
}

static ssize_t receive_message(struct keel_interface *interface KEEL_UNUSED,
			       unsigned int port KEEL_UNUSED, struct keel_cm_message *message)
{
	if (answers_taken == answers_added)
		return -FI_EAGAIN;
	*message = answers[answers_taken++ % count_of(answers)];
	return sizeof(*message);
}

static struct event *add_event(const struct peer *peer, bool is_packet)
{
	struct event *event = &events[events_added++ % QUEUE_SIZE];

	*event = (struct event){is_packet, peer - peers, 0, peer->posted, {0}};
	return event;
}

static bool has_room(struct keel_lane *lane)
{
	return (uint16_t)(peer_of(lane)->posted - peer_of(lane)->completed) < LANE_WINDOW &&
	       events_added - events_taken + 2 <= QUEUE_SIZE;
}

static void probe(struct keel_lane *lane)
{
	if (!has_room(lane))
		return;
	peer_of(lane)->posted++;
	add_event(peer_of(lane), false);
}

static void answer_with(struct peer *peer, struct keel_header header, const void *body,
			uint32_t length)
{
	struct event *event = add_event(peer, true);

	header.flags = 0;
	header.sequence = peer->sent;
	header.received = peer->received;
	memcpy(event->data, &header, sizeof(header));
	memcpy(event->data + sizeof(header), body, length);
	event->length = sizeof(header) + length;
}

static void post(struct keel_lane *lane, const struct keel_tx_packet *packet)
{
	struct peer *peer = peer_of(lane);

	if (packet->header.sequence != peer->received++ || packet->length > LONGEST_PACKET)
		errx(EXIT_FAILURE, "a packet is out of sequence, or too long");
	probe(lane);
	answer_with(peer, packet->header, packet->body, packet->length - sizeof(packet->header));
	peer->sent++;
}

static bool post_control(struct keel_lane *lane, struct keel_header header,
			 bool optional KEEL_UNUSED)
{
	if (!has_room(lane))
		return false;
	probe(lane);
	if (header.type == KEEL_SESSION_ACK && header.flags)
		answer_with(peer_of(lane), header, "", 0);
	return true;
}

static bool has_completion(struct keel_interface *interface KEEL_UNUSED)
{
	return events_taken != events_added;
}

static struct keel_lane *peek_packet(struct keel_interface *interface KEEL_UNUSED,
				     const struct keel_header **header, uint32_t *length)
{
	const struct event *event = &events[events_taken % QUEUE_SIZE];

	*header = (const void *)event->data;
	*length = event->length;
	return event->is_packet ? peers[event->peer].lane : NULL;
}

static void consume_packet(struct keel_interface *interface KEEL_UNUSED)
{
	events_taken++;
}

static void take_completion(struct keel_interface *interface KEEL_UNUSED,
			    struct keel_completion *completion)
{
	const struct event *event = &events[events_taken % QUEUE_SIZE];
	struct peer *peer = &peers[event->peer];

	if (!peer->lane) {
		*completion = (struct keel_completion){KEEL_COMPLETION_PARKED,
						       .parked_id = FIRST_ID + event->peer};
		return;
	}
	completion->kind = event->is_packet ? KEEL_COMPLETION_RECEIVED : KEEL_COMPLETION_SENT;
	completion->lane = peer->lane;
	completion->position = event->position;
	memcpy(&completion->header, event->data, sizeof(completion->header));
	peer->completed += !event->is_packet;
	events_taken++;
}

static enum keel_delivery delivery(const struct keel_lane *lane)
{
	return peer_of(lane)->posted == peer_of(lane)->completed ? KEEL_DELIVERED_ALL
								 : KEEL_DELIVERED_PART;
}

static bool lane_resume(struct keel_lane *lane, const union keel_parked_lane *parked KEEL_UNUSED)
{
	peer_of(lane)->lane = lane;
	lane->datapath = KEEL_DATAPATH_TABLE;
	return true;
}

static int lane_open(struct keel_lane *lane)
{
	lane->sender_id = 1;
	lane_resume(lane, NULL);
	return 0;
}

static int lane_connect(struct keel_lane *lane KEEL_UNUSED,
			const struct keel_lane_address *theirs KEEL_UNUSED)
{
	return 0;
}

static void lane_close(struct keel_lane *lane)
{
	peer_of(lane)->lane = NULL;
}

static bool lane_park(struct keel_lane *lane, union keel_parked_lane *parked KEEL_UNUSED)
{
	if (delivery(lane) != KEEL_DELIVERED_ALL)
		return false;
	lane_close(lane);
	return true;
}

static enum keel_flush lane_flush(struct keel_lane *lane KEEL_UNUSED,
				  uint32_t *expected_psn KEEL_UNUSED)
{
	errx(EXIT_FAILURE, "a lane is drained, though nothing can fail here");
}

static unsigned int version(const struct keel_interface *interface KEEL_UNUSED,
			    unsigned int port KEEL_UNUSED)
{
	return 2;
}

static const struct keel_transport lanes = {
	.version = version,
	.lane_open = lane_open,
	.lane_connect = lane_connect,
	.lane_flush = lane_flush,
	.lane_close = lane_close,
	.lane_park = lane_park,
	.lane_resume = lane_resume,
	.probe = probe,
	.delivery = delivery,
	.post_control = post_control,
	.has_room = has_room,
	.post = post,
	.consume_packet = consume_packet,
};

static int open_interface(struct keel_interface *interface)
{
	interface->ports[interface->port_count++] = interface->resources->hca.ports;
	keel_address_set_ports(&interface->self.address, &contact, 1);
	interface->polled[KEEL_SOURCE_TABLE] = 1;
	interface->pending |= KEEL_PENDING_RAILS;
	return 0;
}

static void close_interface(struct keel_interface *interface KEEL_UNUSED)
{
}

static bool has_message_room(struct keel_interface *interface KEEL_UNUSED,
			     unsigned int port KEEL_UNUSED)
{
	return true;
}

static void heard_from(struct keel_interface *interface KEEL_UNUSED,
		       const struct keel_port_pair *ports KEEL_UNUSED)
{
}

static void check_port(struct keel_interface *interface KEEL_UNUSED, unsigned int port KEEL_UNUSED)
{
}

static const struct keel_transport transport = {
	.open = open_interface,
	.close = close_interface,
	.send_message = send_message,
	.receive_message = receive_message,
	.has_message_room = has_message_room,
	.heard_from = heard_from,
	.check_port = check_port,
	.connectionless = &lanes,
	.has_completion = has_completion,
	.peek_packet = peek_packet,
	.take_completion = take_completion,
};

/* The linker puts these in the place of the provider's. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

__typeof__(keel_hca_open_with_standby) __wrap_keel_hca_open_with_standby;
int __wrap_keel_hca_open_with_standby(struct keel_hca *hca, const struct keel_params *params)
{
	*hca = (struct keel_hca){.adapter_count = 1, .port_count = 1};
	hca->adapters[0] = (struct keel_adapter){.name = "echo", .limits.max_qp = 1 << 18};
	hca->ports[0] = (struct keel_port){.adapter = hca->adapters,
					   .params = params,
					   .active = true,
					   .port_address = contact.port_address,
					   .number = 1,
					   .mtu = IBV_MTU_4096,
					   .max_transfer = 1 << 30};
	return 0;
}

__typeof__(keel_pages_register) __wrap_keel_pages_register;
struct ibv_mr *__wrap_keel_pages_register(struct keel_adapter *adapter KEEL_UNUSED,
					  void *pages KEEL_UNUSED, size_t size KEEL_UNUSED,
					  unsigned int access KEEL_UNUSED)
{
	errno = ENOMEM;
	return NULL;
}

__typeof__(keel_hca_close) __wrap_keel_hca_close;
void __wrap_keel_hca_close(struct keel_hca *hca KEEL_UNUSED)
{
}

int __wrap_keel_rc_watch_adapters(struct keel_resources *resources);
int __wrap_keel_rc_watch_adapters(struct keel_resources *resources)
{
	resources->fabric = &transport;
	return 0;
}

// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
