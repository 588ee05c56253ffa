/* SPDX-License-Identifier: BSD-2-Clause */
/* Sequences of CM datagrams and time-outs, on an endpoint with a simulated adapter. */
#include <dlfcn.h>
#include <utlist.h>

#include "core/dispatch.h"
#include "core/table.h"
#include "core/worker.h"
#include "fuzz.h"
#include "proto/progress.h"

#define MOST_EVENTS 8

enum event {
	RAW_DATAGRAM,
	DATAGRAM_FOR_US, /* right in all that mutations cannot guess */
	TIME_OUT,
	NEED,
	EVENTS,
};

static struct keel_address address_of(const struct keel_worker *worker, uint64_t id)
{
	struct keel_address address = worker->interface.self.address;

	address.id = id;
	keel_address_seal(&address);
	return address;
}

static void deliver(struct keel_worker *worker, const struct keel_cm_message *message,
		    size_t length)
{
	bool for_us = length >= sizeof(*message) &&
		      message->target_id == worker->interface.self.address.id;
	uint64_t dropped = worker->interface.stats.dropped_packets;
	size_t peers = worker->peers_by_id.count;
	/* Of its true size, so that a read past the end shows. */
	void *datagram = calloc(1, length);

	memcpy(datagram, message, MIN(length, sizeof(*message)));
	keel_dispatch_message(worker, 0, datagram, length);
	free(datagram);
	if (!for_us)
		REQUIRE(worker->interface.stats.dropped_packets == dropped + 1 &&
			worker->peers_by_id.count == peers);
}

/* The input flips bits in a sound message, so that zeroes take the handshake a step further. */
static struct keel_cm_message nearly_sound(const struct keel_worker *worker, struct input *input)
{
	struct keel_contact contacts[KEEL_MAX_PORTS];
	uint8_t choice = take_byte(input);
	struct keel_cm_message message = {
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = take_byte(input) % KEEL_STEPS,
		.target_id = worker->interface.self.address.id,
		.epoch = 1 + choice % 4,
		.lane.qp_number = 0xabcdef,
		.mtu = IBV_MTU_1024,
		.read_depth = 1,
		.max_transfer = 1 << 20,
		.sender = address_of(worker, choice & 0x80 ? UINT64_MAX : 1),
	};

	keel_address_ports(&worker->interface.self.address, contacts);
	message.contact = (struct keel_contact){contacts[0].port_address, 0xabcdef, 0};
	for (int flips = take_byte(input) % 16; flips; flips--) {
		size_t place = take_byte(input) % sizeof(message);

		((uint8_t *)&message)[place] ^= take_byte(input);
	}
	keel_address_seal(&message.sender);
	return message;
}

static void expire_timers(struct keel_worker *worker)
{
	struct keel_peer *peer;

	LL_FOREACH(worker->peers, peer) {
		if (!peer->cm.timer.due)
			continue;
		keel_timer_cancel(keel_worker_service(worker), &peer->cm.timer);
		/* A flush that is under way runs out of time too. */
		if (keel_peer_has_fabric_lane(peer) && peer->lane.rc.flush_deadline)
			peer->lane.rc.flush_deadline = 1;
		peer->cm.timer.expired(&peer->cm.timer);
	}
}

static void need(struct keel_worker *worker, uint64_t id)
{
	struct keel_address address = address_of(worker, id);
	struct keel_peer *peer = keel_peer_get(worker, &address);

	REQUIRE(peer);
	keel_peer_need(peer);
}

static void happen(struct keel_worker *worker, struct input *input)
{
	struct keel_cm_message message;

	switch (take_byte(input) % EVENTS) {
	case RAW_DATAGRAM:
		take(input, &message, sizeof(message));
		deliver(worker, &message, take_byte(input));
		break;
	case DATAGRAM_FOR_US:
		message = nearly_sound(worker, input);
		deliver(worker, &message, sizeof(message));
		break;
	case TIME_OUT:
		expire_timers(worker);
		break;
	default:
		need(worker, take_byte(input) % 2 ? UINT64_MAX : 1);
	}
}

/* Much faster than a new endpoint. */
static void forget_peers(struct keel_endpoint *endpoint)
{
	struct keel_worker *worker = &endpoint->worker;
	struct keel_peer *peer, *next;

	keel_worker_stop(worker);
	keel_progress(endpoint);
	LL_FOREACH_SAFE(worker->peers, peer, next) {
		REQUIRE(!peer->lane.transport && !peer->cm.timer.due &&
			keel_peer_is_unlisted(peer));
		keel_peer_free(peer);
	}
	REQUIRE(!worker->admission.lane_count && !worker->admission.connecting &&
		!worker->admission.queued && !worker->admission.deferred);
	worker->closing = false;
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
		REQUIRE(station.endpoint->worker.interface.port_count);
	}
	lock = keel_engine_lock(station.endpoint->engine);
	keel_lock_acquire(lock);
	for (int i = 0; i < MOST_EVENTS && input->left; i++) {
		happen(&station.endpoint->worker, input);
		keel_progress(station.endpoint);
	}
	forget_peers(station.endpoint);
	keel_lock_release(lock);
}
