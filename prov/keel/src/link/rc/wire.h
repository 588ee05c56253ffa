/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC link's formats, as docs/wire-protocol.md describes them. */
#ifndef KEEL_LINK_RC_WIRE_H
#define KEEL_LINK_RC_WIRE_H

#include "hca/datagram.h"
#include "link/address.h"
#include "link/wire.h"

/* These two take no sequence number and are never replayed. */
enum {
	KEEL_RC_ACK = KEEL_FIRST_LINK_TYPE,
	KEEL_RC_GOODBYE
};

enum {
	KEEL_RC_WANTS_ACK = 1 << 0,
	KEEL_RC_HOLDS = 1 << 1, /* in an ACK: only announce messages, until an ACK without it */
};

struct keel_rc_header {
	uint8_t type;
	uint8_t flags;
	uint16_t injected; /* only its sender looks at this */
	uint16_t sequence;
	uint16_t received; /* the sequence number that the sender expects next */
} KEEL_PACKED;

enum keel_rc_step {
	KEEL_RC_HELLO = 1,
	KEEL_RC_OFFER,
	KEEL_RC_ACCEPT,
	KEEL_RC_READY,
	KEEL_RC_REFUSE,
	KEEL_RC_PING, /* tries another pair of ports while connected */
	KEEL_RC_PONG,
	KEEL_RC_PARK, /* like HELLO, but it wants no new queue pair */
	KEEL_RC_PARKED,
	KEEL_RC_FAREWELL, /* a goodbye without a queue pair */
	KEEL_RC_WAIT,	  /* its message is queued until a queue pair is free */
	KEEL_RC_BUSY,	  /* it is alive, but a shortage keeps it from going on */
	KEEL_RC_URGE,	  /* make progress, though the application does not */
	KEEL_RC_STEPS,
};

enum {
	KEEL_RC_RKEYS = 1 << 0,	       /* RMA keys are keel's own, and may hold rkeys */
	KEEL_RC_RESUMES = 1 << 1,      /* the sender has been connected to the target before */
	KEEL_RC_TAKES_WRITES = 1 << 2, /* the sender's adapter can tell which have landed */
};

#define KEEL_RC_UNKNOWN_PSN UINT32_MAX

/* How far the last queue pair that received anything had got when it was stopped. */
struct keel_rc_receipt {
	uint32_t epoch;
	uint32_t expected_psn;
} KEEL_PACKED;

struct keel_rc_handshake {
	uint32_t magic;
	uint8_t version;
	uint8_t step;
	uint16_t received;
	uint64_t target_id;
	uint32_t epoch;
	uint32_t features; /* a connection has those that both ends set */
	uint32_t qp_number;
	uint32_t first_psn;
	uint8_t mtu;
	uint8_t read_depth;
	uint8_t adapter;
	uint8_t port; /* the place of `contact` in the sender's address */
	uint32_t max_transfer;
	struct keel_address sender;
	struct keel_identity identity;
	struct keel_contact contact; /* where the answer goes */
	struct keel_rc_receipt receipt;
} KEEL_PACKED;

_Static_assert(sizeof(struct keel_rc_header) == 8, "wire format");
_Static_assert(sizeof(struct keel_rc_handshake) == 209, "wire format");
_Static_assert(sizeof(struct keel_rc_handshake) <= KEEL_DATAGRAM_SIZE, "must fit any MTU");

#endif
