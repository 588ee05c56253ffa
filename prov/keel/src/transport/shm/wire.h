/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm transport's formats, as docs/wire-protocol.md describes them. */
#ifndef KEEL_TRANSPORT_SHM_WIRE_H
#define KEEL_TRANSPORT_SHM_WIRE_H

#include <stdatomic.h>

#include "transport/address.h"
#include "transport/wire.h"

/* Processors fetch cache lines in pairs. */
#define KEEL_SHM_APART _Alignas(2 * KEEL_CACHE_LINE)

#define KEEL_SHM_SMALL_RING (16 << 10)
#define KEEL_SHM_LARGE_RING (64 << 10)

/* Starts a cache line. The mark is written last. */
struct keel_shm_record {
	atomic_uint mark;
	uint8_t type;
	uint8_t injected; /* only its writer looks at this */
	uint16_t length;
	uint8_t body[];
} __attribute__((may_alias));

/* A record that starts near a ring's end runs on into this spare room. */
#define KEEL_SHM_OVERHANG roundup(sizeof(struct keel_shm_record) + KEEL_MAX_BODY, 128)

/* A large ring also takes fragments of this length, as far as the overhang has room for them. */
#define KEEL_SHM_LONG_FRAGMENT (16 << 10)

/* What one end of a connection publishes. */
struct keel_shm_side {
	KEEL_SHM_APART atomic_uint consumed;
	KEEL_SHM_APART atomic_bool polled; /* so its ring's writer need set no doorbell bit */
	atomic_bool may_sleep;
	atomic_bool closed;
	atomic_bool pauses;		/* its peer is to send only RTS packets */
	atomic_bool ready;		/* the active side has mapped all that it needs */
	atomic_bool detached;		/* it has closed the socket to save a descriptor */
	_Atomic uint8_t copied_classes; /* a bit for each class of sizes that it wants eagerly */
	KEEL_SHM_APART _Atomic uint64_t offer; /* a ticket that either end may take */
};

/* The active side and the ring that it reads come first. */
struct keel_shm_segment {
	struct keel_shm_side sides[2];
	uint8_t rings[];
};

/* One for each endpoint, mapped by all its same-node peers. */
struct keel_shm_inbox {
	KEEL_SHM_APART _Atomic uint64_t doorbell[2];
	atomic_bool sleeping;
};

enum keel_shm_step {
	KEEL_SHM_HELLO = 1, /* with the inbox and the segment */
	KEEL_SHM_WELCOME,   /* with the inbox */
	KEEL_SHM_CROSSED,
	KEEL_SHM_BUSY, /* a shortage: connect again */
	/* These two are also single bytes on a socket. */
	KEEL_SHM_KNOCK, /* look at the segment */
	KEEL_SHM_WAKE,
};

struct keel_shm_handshake {
	uint32_t magic;
	uint8_t version;
	uint8_t step;
	uint8_t doorbell_bit;
	uint8_t reserved;
	uint64_t target_id;
	uint32_t ring_size;
	uint32_t unused;
	uint64_t id_location; /* where a probe finds the sender's id in its memory */
	struct keel_address sender;
	struct keel_identity identity;
} KEEL_PACKED;

_Static_assert(sizeof(struct keel_shm_record) == 8, "wire format");
_Static_assert(sizeof(struct keel_shm_segment) == 768, "wire format");
_Static_assert(sizeof(struct keel_shm_handshake) == 168, "wire format");
_Static_assert(KEEL_SHM_OVERHANG + KEEL_CACHE_LINE <= KEEL_SHM_SMALL_RING, "any packet must fit");

#endif
