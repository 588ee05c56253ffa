/* SPDX-License-Identifier: BSD-2-Clause */
/* Packets that are wrong, from a raw peer that has connected properly. On either transport. */
#include "fabric.h"
#include "proto/wire.h"
#include "raw_peer.h"

/* Rank 1 has one of the two. */
static struct raw_rc *over_rc;
static struct raw_shm *over_shm;

static void raw_connect(const struct endpoint *endpoint)
{
	if (options.sides[1].path == FI_KEEL_PATH_SHM) {
		over_shm = raw_shm_connect(endpoint);
	} else {
		over_rc = raw_rc_open(endpoint);
		raw_rc_connect(over_rc);
	}
}

static void raw_close(void)
{
	if (over_shm)
		raw_shm_close(over_shm);
	else
		raw_rc_close(over_rc);
}

static void send_packet(uint8_t type, const void *body, size_t length)
{
	if (over_shm)
		raw_shm_send_packet(over_shm, type, body, length);
	else
		raw_rc_send_packet(over_rc, type, body, length);
}

static void acknowledge(void)
{
	if (over_shm)
		raw_shm_acknowledge(over_shm);
	else
		raw_rc_acknowledge(over_rc);
}

static void send_eager(const struct message *message)
{
	uint8_t body[LONGEST_RAW_BODY];
	uint8_t *payload = keel_eager_write_header(body, KEEL_HAS_TAG, message->tag, 0);

	pattern_fill(payload, message->length, message_seed(message), 0);
	send_packet(KEEL_HAS_TAG, body, payload - body + message->length);
}

/* Nothing that follows a malformed packet can be trusted, so its sender is given up. */
static void check_rejected(uint8_t type, uint32_t length)
{
	static const uint8_t zeroes[LONGEST_RAW_BODY];
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct message *message = MESSAGE(.length = 8, .tag = 1);
	struct transfer *transfer;

	step("a sound message passes");
	if (rank) {
		raw_connect(endpoint);
		send_eager(message);
	}
	barrier();
	if (!rank) {
		receive_message(endpoint, 1, message);
		send_message(endpoint, 1, MESSAGE(.length = 8, .call = CALL_INJECT));
		path_check(endpoint);
	}
	quiet_barrier();

	step("the same message behind a malformed packet does not");
	if (rank) {
		acknowledge();
		send_packet(type, zeroes, length);
		send_eager(message);
	}
	quiet_barrier();
	if (!rank) {
		transfer =
			post_receive(endpoint, 1, MESSAGE(.length = 8, .tag = 1, .may_fail = true));
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, FI_EIO);
		buffer_check(&transfer->buffer, 0, 0);
		transfer_destroy(transfer);
		CHECK_EQUAL(counter(endpoint, "dropped_packets"), 1);
		CHECK_OUTPUT("malformed");
	}
	barrier();
	if (rank)
		raw_close();
}

CASE(malformed, unknown_type, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	check_rejected(KEEL_PACKET_TYPES, 64);
}

CASE(malformed, shorter_than_its_header, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	check_rejected(KEEL_RTS, sizeof(struct keel_rts) - 1);
}

CASE(malformed, answer_to_no_request, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	check_rejected(KEEL_FIN, sizeof(struct keel_status));
}
