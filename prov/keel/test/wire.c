/* SPDX-License-Identifier: BSD-2-Clause */
/* Pins what other processes see. A change here needs a new wire or address version. */
#include "proto/wire.h"

#include "support.h"
#include "transport/shm/fast.h"
#include "transport/wire.h"

#define PIN(value, expected) \
	cr_expect_eq(value, expected, "%s is %zu, not %s", #value, (size_t)(value), #expected)
#define SIZE(name, size) PIN(sizeof(struct name), size)
#define FIELD(name, field, offset) PIN(offsetof(struct name, field), offset)

TestSuite(wire, .timeout = TIME_LIMIT);

Test(wire, addresses)
{
	SIZE(keel_address, 64);
	FIELD(keel_address, version, 0);
	FIELD(keel_address, socket, 1);
	FIELD(keel_address, ports, 4);
	FIELD(keel_address, id, 44);
	FIELD(keel_address, checksum, 60);

	SIZE(keel_port_address, 21);
	FIELD(keel_port_address, kind, 0);
	FIELD(keel_port_address, lid, 1);
	FIELD(keel_port_address, pkey, 3);
	FIELD(keel_port_address, gid, 5);

	SIZE(keel_contact, 26);
	FIELD(keel_contact, port_address, 0);
	FIELD(keel_contact, qp_number, 21);
	FIELD(keel_contact, rail, 25);

	SIZE(keel_identity, 72);
	FIELD(keel_identity, pid, 0);
	FIELD(keel_identity, host, 4);
	FIELD(keel_identity, device, 48);

	SIZE(keel_remote_iov, 32);
	FIELD(keel_remote_iov, address, 0);
	FIELD(keel_remote_iov, length, 8);
	FIELD(keel_remote_iov, rkeys, 16);
	FIELD(keel_remote_iov, rkeys[3], 28);
}

Test(wire, sessions_and_the_cm)
{
	SIZE(keel_header, 8);
	FIELD(keel_header, type, 0);
	FIELD(keel_header, flags, 1);
	FIELD(keel_header, injected, 2);
	FIELD(keel_header, sequence, 4);
	FIELD(keel_header, received, 6);

	SIZE(keel_cm_message, 237);
	FIELD(keel_cm_message, magic, 0);
	FIELD(keel_cm_message, version, 4);
	FIELD(keel_cm_message, step, 5);
	FIELD(keel_cm_message, received, 6);
	FIELD(keel_cm_message, target_id, 8);
	FIELD(keel_cm_message, epoch, 16);
	FIELD(keel_cm_message, features, 20);
	FIELD(keel_cm_message, lane.qp_number, 24);
	FIELD(keel_cm_message, lane.first_psn, 28);
	FIELD(keel_cm_message, lane.flush_address, 32);
	FIELD(keel_cm_message, lane.flush_rkey, 40);
	FIELD(keel_cm_message, mtu, 44);
	FIELD(keel_cm_message, read_depth, 45);
	FIELD(keel_cm_message, adapter, 46);
	FIELD(keel_cm_message, port, 47);
	FIELD(keel_cm_message, max_transfer, 48);
	FIELD(keel_cm_message, sender, 52);
	FIELD(keel_cm_message, identity, 116);
	FIELD(keel_cm_message, contact, 188);
	FIELD(keel_cm_message, receipt.epoch, 214);
	FIELD(keel_cm_message, receipt.expected_psn, 218);
	FIELD(keel_cm_message, session, 222);
	FIELD(keel_cm_message, target_session, 226);
	FIELD(keel_cm_message, lane_index, 230);
	FIELD(keel_cm_message, sender_id, 231);
	FIELD(keel_cm_message, rails, 235);
	FIELD(keel_cm_message, paths, 236);
}

Test(wire, shared_memory)
{
	SIZE(keel_shm_record, 8);
	FIELD(keel_shm_record, mark, 0);
	FIELD(keel_shm_record, type, 4);
	FIELD(keel_shm_record, injected, 5);
	FIELD(keel_shm_record, length, 6);
	FIELD(keel_shm_record, body, 8);

	SIZE(keel_shm_side, 384);
	FIELD(keel_shm_side, consumed, 0);
	FIELD(keel_shm_side, polled, 128);
	FIELD(keel_shm_side, may_sleep, 129);
	FIELD(keel_shm_side, closed, 130);
	FIELD(keel_shm_side, pauses, 131);
	FIELD(keel_shm_side, ready, 132);
	FIELD(keel_shm_side, detached, 133);
	FIELD(keel_shm_side, copied_classes, 134);
	FIELD(keel_shm_side, offer, 256);

	SIZE(keel_shm_segment, 768);
	FIELD(keel_shm_segment, sides, 0);
	FIELD(keel_shm_segment, rings, 768);

	SIZE(keel_shm_inbox, 128);
	FIELD(keel_shm_inbox, doorbell[0], 0);
	FIELD(keel_shm_inbox, doorbell[1], 8);
	FIELD(keel_shm_inbox, sleeping, 16);

	SIZE(keel_shm_handshake, 168);
	FIELD(keel_shm_handshake, magic, 0);
	FIELD(keel_shm_handshake, version, 4);
	FIELD(keel_shm_handshake, step, 5);
	FIELD(keel_shm_handshake, doorbell_bit, 6);
	FIELD(keel_shm_handshake, reserved, 7);
	FIELD(keel_shm_handshake, target_id, 8);
	FIELD(keel_shm_handshake, ring_size, 16);
	FIELD(keel_shm_handshake, unused, 20);
	FIELD(keel_shm_handshake, id_location, 24);
	FIELD(keel_shm_handshake, sender, 32);
	FIELD(keel_shm_handshake, identity, 96);
}

Test(wire, packets)
{
	SIZE(keel_envelope, 32);
	FIELD(keel_envelope, tag, 0);
	FIELD(keel_envelope, data, 8);
	FIELD(keel_envelope, length, 16);
	FIELD(keel_envelope, has, 24);
	FIELD(keel_envelope, flags, 28);

	SIZE(keel_rts, 40);
	FIELD(keel_rts, envelope, 0);
	FIELD(keel_rts, id, 32);

	SIZE(keel_rtr, 64);
	FIELD(keel_rtr, id, 0);
	FIELD(keel_rtr, reply_id, 8);
	FIELD(keel_rtr, ticket, 16);
	FIELD(keel_rtr, offset, 24);
	FIELD(keel_rtr, iov, 32);

	SIZE(keel_cts, 32);
	FIELD(keel_cts, id, 0);
	FIELD(keel_cts, reply_id, 8);
	FIELD(keel_cts, offset, 16);
	FIELD(keel_cts, end, 24);

	SIZE(keel_data, 16);
	FIELD(keel_data, id, 0);
	FIELD(keel_data, offset, 8);

	SIZE(keel_status, 12);
	FIELD(keel_status, id, 0);
	FIELD(keel_status, error, 8);

	SIZE(keel_rkey_request, 9);
	FIELD(keel_rkey_request, to_stripe, 8);

	SIZE(keel_grant, 80);
	FIELD(keel_grant, base, 8);
	FIELD(keel_grant, iov, 16);
	FIELD(keel_grant, guard_address, 48);
	FIELD(keel_grant, guard_value, 56);
	FIELD(keel_grant, present_value, 64);
	FIELD(keel_grant, guard_rkey, 72);
	FIELD(keel_grant, adapter, 76);
	FIELD(keel_grant, readable, 77);
	FIELD(keel_grant, writable, 78);
	FIELD(keel_grant, needs_flush, 79);

	SIZE(keel_piece, 36);
	FIELD(keel_piece, reply_id, 8);
	FIELD(keel_piece, offset, 16);
	FIELD(keel_piece, length, 24);
	FIELD(keel_piece, error, 32);

	SIZE(keel_ipc_buffer, 128);
	FIELD(keel_ipc_buffer, start, 8);
	FIELD(keel_ipc_buffer, size, 16);
	FIELD(keel_ipc_buffer, id, 24);
	FIELD(keel_ipc_buffer, process, 32);
	FIELD(keel_ipc_buffer, iface, 40);
	FIELD(keel_ipc_buffer, handle, 64);

	SIZE(keel_access, 24);
	FIELD(keel_access, id, 0);
	FIELD(keel_access, data, 8);
	FIELD(keel_access, has, 16);
	FIELD(keel_access, target_count, 17);
	FIELD(keel_access, operation, 18);
	FIELD(keel_access, datatype, 19);
	FIELD(keel_access, written, 20);

	SIZE(keel_target, 24);
	FIELD(keel_target, address, 0);
	FIELD(keel_target, length, 8);
	FIELD(keel_target, key, 16);
}

Test(wire, numbers)
{
	PIN(KEEL_WIRE_MAGIC, 0x6c65656b);
	PIN(KEEL_WIRE_VERSION, 2);
	PIN(KEEL_ADDRESS_VERSION, 2);
	PIN(KEEL_MAX_PAYLOAD, 8192);
	PIN(KEEL_MAX_BODY, 8352);
	PIN(KEEL_SHM_OVERHANG, 8448);
	PIN(KEEL_SHM_LONG_FRAGMENT, 16384);
	PIN(KEEL_IOV_LIMIT, 4);
	PIN(KEEL_MAX_PORTS, 4);

	PIN(KEEL_PORT_IB, 1);
	PIN(KEEL_PORT_IB_GLOBAL, 2);
	PIN(KEEL_PORT_ROCE_V2_IPV4, 3);
	PIN(KEEL_PORT_ROCE_V2_IPV6, 4);
	PIN(KEEL_PORT_ROCE_V1, 5);

	PIN(KEEL_HAS_TAG, 1);
	PIN(KEEL_HAS_DATA, 2);
	PIN(KEEL_FETCHES, 4);
	PIN(KEEL_DEFERRED, 1);
	PIN(KEEL_FENCED, 2);

	PIN(KEEL_FIRST_FRAGMENT, 4);
	PIN(KEEL_MIDDLE_FRAGMENT, 5);
	PIN(KEEL_RTS, 6);
	PIN(KEEL_RTR, 7);
	PIN(KEEL_ATP, 8);
	PIN(KEEL_CTS, 9);
	PIN(KEEL_DATA, 10);
	PIN(KEEL_FIN, 11);
	PIN(KEEL_WRITE, 12);
	PIN(KEEL_READ, 13);
	PIN(KEEL_ATOMIC, 14);
	PIN(KEEL_CANCEL, 15);
	PIN(KEEL_MATCHED, 16);
	PIN(KEEL_CLOSING, 17);
	PIN(KEEL_RKEY_REQUEST, 18);
	PIN(KEEL_GRANT, 19);
	PIN(KEEL_REVOKE, 20);
	PIN(KEEL_INTRODUCTION, 21);
	PIN(KEEL_CHANNEL, 22);
	PIN(KEEL_SHUTDOWN, 23);
	PIN(KEEL_PULL, 24);
	PIN(KEEL_PIECE, 25);
	PIN(KEEL_UNMAP, 26);
	PIN(KEEL_ABORT, 27);
	PIN(KEEL_ON_GPU, 4);
	PIN(KEEL_BY_IPC, 8);

	PIN(KEEL_SESSION_ACK, 0xf0);
	PIN(KEEL_SESSION_DREQ, 0xf1);
	PIN(KEEL_WANTS_ACK, 1);
	PIN(KEEL_PAUSES, 2);
	PIN(KEEL_FEATURE_RKEYS, 1);
	PIN(KEEL_FEATURE_TAKES_WRITES, 2);
	PIN(KEEL_STEP_SOLICIT, 1);
	PIN(KEEL_STEP_REQ, 2);
	PIN(KEEL_STEP_REP, 3);
	PIN(KEEL_STEP_RTU, 4);
	PIN(KEEL_STEP_REJ, 5);
	PIN(KEEL_STEP_PING, 6);
	PIN(KEEL_STEP_PONG, 7);
	PIN(KEEL_STEP_EVICT, 8);
	PIN(KEEL_STEP_EVICTED, 9);
	PIN(KEEL_STEP_DREQ, 10);
	PIN(KEEL_STEP_MRA, 11);
	PIN(KEEL_STEP_BUSY, 12);
	PIN(KEEL_STEP_WAKE, 13);
	PIN(KEEL_STEP_ANNOUNCE, 14);

	PIN(KEEL_SHM_HELLO, 1);
	PIN(KEEL_SHM_WELCOME, 2);
	PIN(KEEL_SHM_CROSSED, 3);
	PIN(KEEL_SHM_BUSY, 4);
	PIN(KEEL_SHM_KNOCK, 5);
	PIN(KEEL_SHM_WAKE, 6);
}

Test(wire, a_single_packet_message_starts_with_its_tag_and_then_its_data)
{
	static const char *const headers[] = {"", "TTTTTTTt", "DDDDDDDd", "TTTTTTTtDDDDDDDd"};
	const uint64_t tag = 0x7454545454545454, data = 0x6444444444444444;

	for (uint32_t has = 0; has <= KEEL_LAST_EAGER; has++) {
		uint8_t body[32] = {0};
		uint64_t read_tag, read_data;

		cr_expect_eq(keel_eager_write_header(body, has, tag, data),
			     body + strlen(headers[has]));
		cr_expect_str_eq((char *)body, headers[has]);
		keel_eager_read_header(body, has, &read_tag, &read_data);
		cr_expect_eq(read_tag, has & KEEL_HAS_TAG ? tag : 0);
		cr_expect_eq(read_data, has & KEEL_HAS_DATA ? data : 0);
	}
}

Test(wire, the_longest_fragment_ends_within_the_overhang)
{
	for (uint32_t ring = KEEL_SHM_SMALL_RING; ring <= KEEL_SHM_LARGE_RING; ring *= 4) {
		for (uint32_t start = 0; start < ring; start += KEEL_CACHE_LINE) {
			uint32_t length = keel_shm_longest_fragment(ring - 1, start - ring);

			cr_assert_geq(length, KEEL_MAX_PAYLOAD);
			cr_assert_leq(start + keel_shm_record_size(length),
				      ring + KEEL_SHM_OVERHANG);
			cr_assert_lt(keel_shm_record_size(length), ring);
		}
	}
}
