/* SPDX-License-Identifier: BSD-2-Clause */
/* The packets that every transport carries, as docs/wire-protocol.md describes them. */
#ifndef KEEL_PROTO_WIRE_H
#define KEEL_PROTO_WIRE_H

#include "base/copy.h"
#include "transport/wire.h"

/* What a message has besides its payload. A single-packet message's type is just these bits. */
enum {
	KEEL_HAS_TAG = 1 << 0,
	KEEL_HAS_DATA = 1 << 1
};

enum keel_packet_type {
	KEEL_LAST_EAGER = KEEL_HAS_TAG | KEEL_HAS_DATA,
	KEEL_FIRST_FRAGMENT,  /* envelope, payload */
	KEEL_MIDDLE_FRAGMENT, /* payload that continues the last first fragment, WRITE or ATOMIC */
	KEEL_RTS,	      /* envelope, id, iovs */
	KEEL_RTR,	      /* rtr */
	KEEL_ATP,	      /* status of the write that an RTR asked for */
	KEEL_CTS,	      /* cts */
	KEEL_DATA,	      /* data, payload */
	KEEL_FIN,	      /* status */
	KEEL_WRITE,	      /* access, targets, payload */
	KEEL_READ,	      /* access, targets */
	KEEL_ATOMIC,	      /* access, targets, operands, comparands */
	KEEL_CANCEL,	      /* status, of which only the id counts; also for the next two */
	KEEL_MATCHED,
	KEEL_CLOSING,
	KEEL_RKEY_REQUEST, /* rkey_request */
	KEEL_GRANT,	   /* grant */
	KEEL_REVOKE,	   /* status, whose id is a key */
	KEEL_INTRODUCTION, /* the sender's IP name */
	KEEL_CHANNEL,	   /* status, whose id is the target's for a channel; also for the next */
	KEEL_SHUTDOWN,
	KEEL_PULL,  /* cts */
	KEEL_PIECE, /* piece, iovs */
	KEEL_UNMAP, /* status, whose id is an allocation's */
	KEEL_ABORT, /* status of a WRITE whose middle fragments end here */
	KEEL_PACKET_TYPES,
};

/* As the id of a CLOSING, it takes the last one back. */
#define KEEL_STAYS_OPEN 1

/* The flags of an RTS. */
enum {
	KEEL_DEFERRED =
		1 << 0,	      /* an eager send of a paused sender: prefetch it when there is room */
	KEEL_FENCED = 1 << 1, /* MATCHED is due once all earlier messages have been received */
	KEEL_ON_GPU = 1 << 2, /* what cannot be read is asked for with PULL, never with CTS */
	KEEL_BY_IPC = 1 << 3, /* an ipc_buffer takes the place of the iovs; also in an access */
	KEEL_IS_PIECE = 1 << 4, /* the receiver's own mark for what came as PIECE */
};

struct keel_envelope {
	uint64_t tag;
	uint64_t data;
	uint64_t length;
	uint32_t has;
	uint32_t flags;
} KEEL_PACKED;

struct keel_rts {
	struct keel_envelope envelope;
	uint64_t id;
} KEEL_PACKED;

/* Asks the sender to write the message from `offset` on into the iov, and to send ATP. */
struct keel_rtr {
	uint64_t id;
	uint64_t reply_id;
	uint64_t ticket;
	uint64_t offset;
	struct keel_remote_iov iov;
} KEEL_PACKED;

/* Asks the sender for the bytes from `offset` to `end` as DATA packets. */
struct keel_cts {
	uint64_t id;
	uint64_t reply_id;
	uint64_t offset;
	uint64_t end;
} KEEL_PACKED;

#define KEEL_PIECE_SIZE ((size_t)1 << 20)

/* Offers part of what a PULL has asked for, as an RTS does; or says why that part will not come. */
struct keel_piece {
	uint64_t id;
	uint64_t reply_id;
	uint64_t offset;
	uint64_t length;
	uint32_t error;
} KEEL_PACKED;

/* Device memory that a peer on the same node can map. */
struct keel_ipc_buffer {
	uint64_t offset;	  /* of the buffer in its allocation */
	uint64_t start, size, id; /* of the allocation */
	uint64_t process;
	uint32_t iface; /* enum fi_hmem_iface */
	uint8_t reserved[20];
	uint8_t handle[64];
} KEEL_PACKED;

_Static_assert(sizeof(struct keel_ipc_buffer) == KEEL_IOV_LIMIT * sizeof(struct keel_remote_iov),
	       "wire format");

struct keel_data {
	uint64_t id;
	uint64_t offset;
} KEEL_PACKED;

struct keel_status {
	uint64_t id;
	uint32_t error; /* 0 or a positive FI_ code */
} KEEL_PACKED;

/* A further bit of an access's `has`: the atomic returns the previous values. */
#define KEEL_FETCHES (1 << 2)

/* Starts a WRITE, a READ or an ATOMIC. */
struct keel_access {
	uint64_t id;
	uint64_t data;
	uint8_t has;
	uint8_t target_count;
	uint8_t operation; /* enum fi_op */
	uint8_t datatype;  /* enum fi_datatype */
	uint32_t written;  /* bytes that the adapter has written, which the targets leave out */
} KEEL_PACKED;

struct keel_target {
	uint64_t address;
	uint64_t length;
	uint64_t key;
} KEEL_PACKED;

/* In a provider key's upper half, says that the lower is a serial number and no rkey. */
#define KEEL_SOFTWARE_KEY UINT32_MAX
/* Says there that the lower is the only rkey, and that the target has to flush what is written. */
#define KEEL_FLUSHED_KEY (KEEL_SOFTWARE_KEY - 1)

struct keel_rkey_request {
	uint64_t key;
	uint8_t to_stripe; /* over the target's other adapters too */
} KEEL_PACKED;

/* How a peer's adapter reaches a region. See proto/rkey.h. */
struct keel_grant {
	uint64_t key;
	uint64_t base; /* the address by which the application names the iov's start */
	struct keel_remote_iov iov;
	uint64_t guard_address;
	uint64_t guard_value;	/* up to which the pages have stayed */
	uint64_t present_value; /* as a read would have found it */
	uint32_t guard_rkey;	/* 0 if the pages stay */
	uint8_t adapter;	/* the owner's index of the one that the request came through */
	uint8_t readable, writable;
	uint8_t needs_flush; /* by the target, after each write */
} KEEL_PACKED;

#define KEEL_INJECT_SIZE 4096
#define KEEL_ATOMIC_SIZE (4 << 20) /* it is applied in one go, with the lock held */

_Static_assert(sizeof(struct keel_rts) == 40 && sizeof(struct keel_rtr) == 64 &&
		       sizeof(struct keel_access) == 24 && sizeof(struct keel_remote_iov) == 32,
	       "wire format");
_Static_assert(sizeof(struct keel_access) + KEEL_IOV_LIMIT * sizeof(struct keel_target) <=
		       KEEL_MAX_BODY - KEEL_MAX_PAYLOAD,
	       "the longest header must fit");
_Static_assert(KEEL_PACKET_TYPES <= KEEL_FIRST_SESSION_TYPE, "wire format");

/* A single-packet message starts with its tag and then its data, each only if it has one. */
KEEL_INLINE uint32_t keel_eager_header_size(uint32_t has)
{
	return (has & KEEL_HAS_TAG ? sizeof(uint64_t) : 0) +
	       (has & KEEL_HAS_DATA ? sizeof(uint64_t) : 0);
}

KEEL_INLINE uint8_t *keel_eager_write_header(uint8_t *body, uint32_t has, uint64_t tag,
					     uint64_t data)
{
	uint8_t *payload = body + keel_eager_header_size(has);

	if (has & KEEL_HAS_TAG)
		memcpy(body, &tag, sizeof(tag));
	if (has & KEEL_HAS_DATA)
		memcpy(payload - sizeof(data), &data, sizeof(data));
	return payload;
}

KEEL_INLINE void keel_eager_read_header(const uint8_t *body, uint32_t has, uint64_t *tag,
					uint64_t *data)
{
	*tag = *data = 0;
	if (has & KEEL_HAS_TAG)
		memcpy(tag, body, sizeof(*tag));
	if (has & KEEL_HAS_DATA)
		memcpy(data, body + keel_eager_header_size(has) - sizeof(*data), sizeof(*data));
}

KEEL_INLINE uint32_t keel_has_of_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? KEEL_HAS_TAG : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? KEEL_HAS_DATA : 0);
}

KEEL_INLINE uint64_t keel_flags_of_has(uint32_t has)
{
	return (has & KEEL_HAS_TAG ? FI_TAGGED : FI_MSG) |
	       (has & KEEL_HAS_DATA ? FI_REMOTE_CQ_DATA : 0);
}

#endif
