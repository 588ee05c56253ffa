/* SPDX-License-Identifier: BSD-2-Clause */
/* Sequences of handshake datagrams and time-outs, on an endpoint with a simulated adapter. */
#include <dlfcn.h>
#include <utlist.h>

#include "fuzz.h"
#include "link/rc/rc.h"
#include "proto/progress.h"

#define MOST_EVENTS 8

enum event {
	RAW_DATAGRAM,
	DATAGRAM_FOR_US, /* right in all that mutations cannot guess */
	TIME_OUT,
	CALL,
	EVENTS,
};

static struct keel_address address_of(const struct keel_worker *link, uint64_t id)
{
	struct keel_address address = link->address;

	address.id = id;
	keel_address_seal(&address);
	return address;
}

static void deliver(struct keel_worker *link, const struct keel_rc_handshake *message,
		    size_t length)
{
	bool for_us = length >= sizeof(*message) && message->target_id == link->address.id;
	uint64_t dropped = link->stats.dropped_packets;
	size_t peers = link->peers_by_id.count;
	/* Of its true size, so that a read past the end shows. */
	void *datagram = calloc(1, length);

	memcpy(datagram, message, MIN(length, sizeof(*message)));
	keel_rc_handshake_arrived(&link->rc.ports[0], datagram, length);
	free(datagram);
	if (!for_us)
		REQUIRE(link->stats.dropped_packets == dropped + 1 &&
			link->peers_by_id.count == peers);
}

/* The input flips bits in a sound message, so that zeroes take the handshake a step further. */
static struct keel_rc_handshake nearly_sound(const struct keel_worker *link, struct input *input)
{
	struct keel_contact contacts[KEEL_MAX_PORTS];
	uint8_t choice = take_byte(input);
	struct keel_rc_handshake message = {
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = take_byte(input) % KEEL_RC_STEPS,
		.target_id = link->address.id,
		.epoch = 1 + choice % 4,
		.qp_number = 0xabcdef,
		.mtu = IBV_MTU_1024,
		.read_depth = 1,
		.max_transfer = 1 << 20,
		.sender = address_of(link, choice & 0x80 ? UINT64_MAX : 1),
	};

	keel_address_ports(&link->address, contacts);
	message.contact = (struct keel_contact){contacts[0].location, 0xabcdef};
	for (int flips = take_byte(input) % 16; flips; flips--) {
		size_t place = take_byte(input) % sizeof(message);

		((uint8_t *)&message)[place] ^= take_byte(input);
	}
	keel_address_seal(&message.sender);
	return message;
}

static void expire_timers(struct keel_worker *link)
{
	struct keel_peer *peer;

	LL_FOREACH(link->peers, peer) {
		if (!peer->rc.timer.due)
			continue;
		keel_timer_cancel(keel_worker_service(link), &peer->rc.timer);
		peer->rc.drain_deadline = 0;
		peer->rc.timer.expired(&peer->rc.timer);
	}
}

static void call(struct keel_worker *link, uint64_t id)
{
	struct keel_address address = address_of(link, id);
	struct keel_peer *peer = keel_peer_get(link, &address);

	if (peer->state == FI_KEEL_PEER_IDLE)
		keel_peer_need(peer);
}

static void happen(struct keel_worker *link, struct input *input)
{
	struct keel_rc_handshake message;

	switch (take_byte(input) % EVENTS) {
	case RAW_DATAGRAM:
		take(input, &message, sizeof(message));
		deliver(link, &message, take_byte(input));
		break;
	case DATAGRAM_FOR_US:
		message = nearly_sound(link, input);
		deliver(link, &message, sizeof(message));
		break;
	case TIME_OUT:
		expire_timers(link);
		break;
	default:
		call(link, take_byte(input) % 2 ? UINT64_MAX : 1);
	}
}

/* Much faster than a new endpoint. */
static void forget_peers(struct keel_endpoint *endpoint)
{
	struct keel_worker *link = &endpoint->worker;
	struct keel_peer *peer, *next;

	keel_worker_stop(link);
	keel_progress(endpoint);
	LL_FOREACH_SAFE(link->peers, peer, next) {
		REQUIRE(!peer->rc.qp.verbs && !peer->rc.timer.due);
		keel_peer_free(peer);
	}
	link->peers = NULL;
	link->closing = false;
}

void fuzz_handshake(struct input *input)
{
	static struct station station;
	struct keel_lock *lock;

	if (!station.ep) {
		/* Answers go wherever the input says, so they must reach no real port or socket. */
		REQUIRE(dlsym(RTLD_DEFAULT, "keel_sim_control"));
		setenv("FI_KEEL_SHM", "0", 1);
		station_open(&station);
		REQUIRE(station.endpoint->worker.rc.port_count);
	}
	lock = keel_domain_lock(station.endpoint->domain);
	keel_lock_borrow(lock);
	for (int i = 0; i < MOST_EVENTS && input->left; i++) {
		happen(&station.endpoint->worker, input);
		keel_progress(station.endpoint);
	}
	forget_peers(station.endpoint);
	keel_lock_release(lock);
}
