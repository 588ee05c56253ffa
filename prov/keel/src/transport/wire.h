/* SPDX-License-Identifier: BSD-2-Clause */
/* The formats of sessions and of the CM, as docs/wire-protocol.md describes them. */
#ifndef KEEL_TRANSPORT_WIRE_H
#define KEEL_TRANSPORT_WIRE_H

#include "transport/address.h"

/* "keel", with which each handshake message starts. */
#define KEEL_WIRE_MAGIC 0x6c65656b

/* The largest packet without its session header: 8 KiB of data and room for any other header. */
#define KEEL_MAX_PAYLOAD 8192
#define KEEL_MAX_BODY (KEEL_MAX_PAYLOAD + 160)

/* Packet types from here on are the session's own. They take no sequence number. */
#define KEEL_FIRST_SESSION_TYPE 0xf0
enum {
	KEEL_SESSION_ACK = KEEL_FIRST_SESSION_TYPE,
	KEEL_SESSION_DREQ, /* the last packet of an endpoint that closes */
};

/* Added to the type of a message that gets no completion, so that its loss can be reported. */
#define KEEL_INJECTED 0x10000

enum {
	KEEL_WANTS_ACK = 1 << 0,
	KEEL_PAUSES = 1 << 1, /* in an ACK: send only RTS packets, until an ACK without it */
	KEEL_COLLECTS_ACK =
		1 << 2, /* in an ACK: answer with one, though no operation waits for it */
};

/* Starts each packet on the fabric. */
struct keel_header {
	uint8_t type;
	uint8_t flags;
	uint16_t injected; /* read only by the sender, from its retransmit queue */
	uint16_t sequence;
	uint16_t received; /* the sequence number that the sender expects next */
} KEEL_PACKED;

/* Memory that a peer may read or write by RDMA or CMA. */
struct keel_remote_iov {
	uint64_t address;
	uint64_t length;
	uint32_t rkeys[KEEL_MAX_PORTS]; /* by the owner's index of its adapters; 0 for none */
} KEEL_PACKED;

/* Names a process and its port in error messages. */
struct keel_identity {
	uint32_t pid;
	char host[44];
	char device[24];
} KEEL_PACKED;

/* A lane is set up by SOLICIT, REQ, REP and RTU. Every message may be lost, late or repeated. */
enum keel_cm_step {
	KEEL_STEP_SOLICIT = 1, /* finds a pair of ports; its sender has no queue pair yet */
	KEEL_STEP_REQ,
	KEEL_STEP_REP,
	KEEL_STEP_RTU,
	KEEL_STEP_REJ,
	KEEL_STEP_PING, /* tries the primary pair of ports after a failover */
	KEEL_STEP_PONG,
	KEEL_STEP_EVICT, /* the sender has closed its queue pair, and wants no new one for now */
	KEEL_STEP_EVICTED,
	KEEL_STEP_DREQ,	    /* the sender closes its endpoint, and has no queue pair to say so on */
	KEEL_STEP_MRA,	    /* a SOLICIT or REQ is queued until a queue pair is free */
	KEEL_STEP_BUSY,	    /* the sender lives, but a shortage keeps it from going on */
	KEEL_STEP_WAKE,	    /* the target's service thread is to make progress for a while */
	KEEL_STEP_ANNOUNCE, /* the sender's address has changed */
	KEEL_STEP_MOVE,	    /* asks the target to replace the lane by one of the other kind */
	KEEL_STEPS,
};

enum {
	KEEL_FEATURE_RKEYS = 1 << 0,	      /* RMA keys are keel's own, and may hold rkeys */
	KEEL_FEATURE_TAKES_WRITES = 1 << 1,   /* the sender's adapter can tell which have landed */
	KEEL_FEATURE_AWAITS_RECEIPT = 1 << 2, /* a write on this bulk lane has been cut off */

	KEEL_FEATURE_DC_VERSION_1 = 1 << 3, /* the sender's port could open such a DC lane */
	KEEL_FEATURE_DC_VERSION_2 = 1 << 4,
	KEEL_FEATURE_DC_VERSIONS = KEEL_FEATURE_DC_VERSION_1 | KEEL_FEATURE_DC_VERSION_2,
	KEEL_FEATURE_HAS_PLACE = 1 << 5,       /* for a queue pair, if the session is busy */
	KEEL_FEATURE_HAS_FIRST_PLACE = 1 << 6, /* even if it is not */
	KEEL_FEATURE_BUSY = 1 << 7,
	KEEL_FEATURE_MOVES = 1 << 8, /* the sender has ended the last lane by choice */
};

#define KEEL_UNKNOWN_PSN UINT32_MAX

/* How far the last lane that could receive had got when it was flushed. */
struct keel_receipt {
	uint32_t epoch;
	uint32_t expected_psn;
} KEEL_PACKED;

/* One end of a lane. */
struct keel_lane_address {
	uint32_t qp_number;
	uint32_t first_psn;
	/* Reading it pushes a bulk lane's earlier writes into memory. On DC it is the lane's guard.
	 */
	uint64_t flush_address;
	uint32_t flush_rkey; /* may be 0 if the sender has only one adapter */
} KEEL_PACKED;

struct keel_cm_message {
	uint32_t magic;
	uint8_t version;
	uint8_t step;
	uint16_t received; /* as in a keel_header */
	uint64_t target_id;
	uint32_t epoch; /* counts the lanes that the two have tried */
	uint32_t features;
	struct keel_lane_address lane;
	uint8_t mtu;
	uint8_t read_depth;
	uint8_t adapter;
	uint8_t port; /* the place of `contact` in the sender's address */
	uint32_t max_transfer;
	struct keel_address sender;
	struct keel_identity identity;
	struct keel_contact contact; /* where the answer goes */
	struct keel_receipt receipt;
	uint32_t session;	 /* the sender's number for its session with the target */
	uint32_t target_session; /* the target's, or 0 before a lane could receive */
	uint8_t lane_index;	 /* 0 for the lane for packets; bulk lanes count from 1 */
	uint32_t sender_id; /* for the target's packets on a connectionless lane; 0 on any other */
	uint8_t rails;	    /* a bit for each port in `sender` that it stripes over */
	uint8_t paths;	    /* the bulk lanes that it takes to fill this port; 0 if it wants none */
} KEEL_PACKED;

_Static_assert(sizeof(struct keel_header) == 8, "wire format");
_Static_assert(sizeof(struct keel_cm_message) == 237, "wire format");

#endif
