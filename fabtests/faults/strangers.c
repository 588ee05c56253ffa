/* SPDX-License-Identifier: BSD-2-Clause */
/* Handshakes that are wrong. Rank 1 makes them for rank 0. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fabric.h"
#include "raw_peer.h"
#include "transport/shm/shm.h"

enum flaw {
	WRONG_ID,
	WRONG_MAGIC,
	WRONG_VERSION,
	CUT_SHORT,
	CORRUPT_SENDER,
	UNKNOWN_STEP,
	NO_EPOCH, /* from here on, only for the CM */
	UNKNOWN_LANE,
	FLAWS,
	NO_FLAW,
};

/* Both transports' handshakes have these members. */
#define SPOIL(message, flaw)                                                                  \
	((message).target_id ^= (flaw) == WRONG_ID, (message).magic ^= (flaw) == WRONG_MAGIC, \
	 (message).version += (flaw) == WRONG_VERSION,                                        \
	 (message).sender.checksum ^= (flaw) == CORRUPT_SENDER,                               \
	 (message).step += (flaw) == UNKNOWN_STEP ? 100 : 0)

static void solicit(struct raw_rc *stranger, enum flaw flaw)
{
	struct keel_cm_message message = raw_rc_compose(stranger, KEEL_STEP_SOLICIT);

	SPOIL(message, flaw);
	message.epoch = flaw != NO_EPOCH;
	message.lane_index = flaw == UNKNOWN_LANE;
	raw_rc_send_message(stranger, &message, sizeof(message) - (flaw == CUT_SHORT));
}

static void await_drops(struct endpoint *endpoint, uint64_t count)
{
	step("waiting for drop %ju", (uintmax_t)count);
	while (!rank && counter(endpoint, "dropped_packets") < count)
		spin();
	if (!rank)
		CHECK_EQUAL(counter(endpoint, "dropped_packets"), count);
	barrier();
}

static uint64_t packets_from_target(void)
{
	return fabric_counter("node0/%s/wire_packets", adapter_name(0));
}

CASE(strangers, wrong_handshakes, .no_traffic = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	uint64_t packets = packets_from_target();
	struct raw_rc *stranger = NULL;

	if (rank)
		stranger = raw_rc_open(endpoint);
	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		if (rank)
			solicit(stranger, flaw);
		await_drops(endpoint, flaw + 1);
	}
	CHECK_EQUAL(peer_state(endpoint, partner()).state, FI_KEEL_PEER_IDLE);
	CHECK_EQUAL(packets_from_target(), packets);
	barrier();

	step("the same handshake without a flaw is answered");
	if (rank)
		solicit(stranger, NO_FLAW);
	while (packets_from_target() == packets)
		spin();
	await_drops(endpoint, FLAWS);
	if (rank)
		raw_rc_close(stranger);
}

/* A SOLICIT that was delayed for long must not take down the lane that has replaced it. */
CASE(strangers, old_epoch, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct raw_rc *stranger = NULL;
	uint64_t dropped;

	greet_partner(endpoint);
	CONTROL_TOGETHER("error-qp node0 rc");
	greet_partner(endpoint);
	dropped = counter(endpoint, "dropped_packets");
	barrier();
	if (rank) {
		stranger = raw_rc_open(endpoint);
		solicit(stranger, NO_FLAW);
	}
	await_drops(endpoint, dropped + 1);
	greet_partner(endpoint);
	CHECK_EQUAL(counter(endpoint, "recoveries"), 1);
	if (rank)
		raw_rc_close(stranger);
}

static void connect_on_this_node(const struct endpoint *endpoint, enum flaw flaw)
{
	struct keel_shm_handshake hello = raw_shm_hello(endpoint);
	struct pollfd socket = {.fd = keel_shm_dial(address_in(endpoint, 0)), .events = POLLIN};
	ssize_t length = sizeof(hello) - (flaw == CUT_SHORT);

	SPOIL(hello, flaw);
	CHECK_RETURNS(send(socket.fd, &hello, length, 0), length);
	/* It hangs up without a word. */
	CHECK_RETURNS(poll(&socket, 1, -1), 1);
	CHECK_RETURNS(recv(socket.fd, &hello, sizeof(hello), 0), 0);
	close(socket.fd);
}

CASE(strangers, wrong_handshakes_on_this_node, .transport = SHM_ONLY)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	for (enum flaw flaw = 0; flaw < NO_EPOCH; flaw++) {
		if (rank)
			connect_on_this_node(endpoint, flaw);
		await_drops(endpoint, flaw + 1);
	}
	greet_partner(endpoint);
}
