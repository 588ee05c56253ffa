/* SPDX-License-Identifier: BSD-2-Clause */
/* The DC transport's share of an interface and a lane. It uses the RC transport's rails. */
#ifndef KEEL_TRANSPORT_DC_TYPES_H
#define KEEL_TRANSPORT_DC_TYPES_H

#include "hca/dc.h"
#include "transport/rc/types.h"

/* A sender id is a slot of the receiver's, and above it a count of that slot's lanes. */
#define KEEL_DC_SLOT_BITS 20
#define KEEL_DC_SLOTS (1U << KEEL_DC_SLOT_BITS)
#define KEEL_DC_GUARD_CHUNKS 9

/* Whose packets come with one sender id. */
struct keel_dc_slot {
	union {
		struct keel_lane *lane;
		uint64_t parked_id; /* the peer's endpoint id */
		uint32_t next_free;
	};
	uint32_t sender_id;
	enum {
		KEEL_DC_FREE,
		KEEL_DC_OPEN,
		KEEL_DC_PARKED,
	} state;
};

/*
 * A target goes on answering after a lane has closed. So each slot has a guard in registered
 * memory, which the peer reads to learn whether the lane still stands.
 */
struct keel_dc_guard {
	uint32_t ours;	 /* the sender id, or 0 once the lane has closed */
	uint32_t theirs; /* what the last read of the peer's has found */
};

/* The slots of one rail. */
struct keel_dc_senders {
	struct keel_dc_slot *slots;
	uint32_t count, capacity;
	uint32_t first_free, last_free, free_count;
	struct ibv_mr *guards[KEEL_DC_GUARD_CHUNKS]; /* each chunk doubles their number */
};

struct keel_dc_initiator {
	struct keel_qp qp; /* while it is lent, the lane has the present state */
	struct keel_lane *borrower;
	struct keel_dc_initiator *prev, *next;
	uint32_t generation;
	uint32_t activity_at_review;
	uint8_t stalled_reviews; /* in a row, at which it had got no further */
};

/* A port's target, and the initiators that its lanes borrow. */
struct keel_dc_port {
	struct keel_lane *waiting; /* for an initiator, the oldest first */
	struct keel_dc_initiator *free, *lent;
	uint32_t initiator_count, waiting_count;
	uint32_t waits; /* for an initiator, that growth has yet to answer */
	uint64_t grows_at, shrinks_at;
	bool completed_since_review;
	struct keel_timer review;
	struct ibv_qp *target; /* NULL until a lane needs it */
	uint32_t generation;   /* counts the targets that have been closed */
	uint64_t rests_until;  /* after a target could not be made */
	struct keel_rc_rail *rail;
	const struct keel_port *hardware;
};

struct keel_dc {
	struct keel_dc_port ports[KEEL_MAX_PORTS];
	struct keel_dc_senders senders[KEEL_MAX_PORTS]; /* by adapter */
};

/* All that a lane needs while it has nothing under way. */
struct keel_dc_route {
	struct keel_dc_address address;
	uint32_t sender_id; /* with which the peer sends */
	uint64_t guard_address;
	uint32_t guard_rkey;
	uint32_t generation; /* of the port's target */
};

struct keel_dc_lane {
	struct keel_rc_lane rc; /* its queue pair is the borrowed initiator, or all zeroes */
	struct keel_dc_initiator *initiator;
	struct keel_dc_port *port;
	uint32_t posts; /* since it has borrowed */
	bool waited;	/* for this initiator, so nobody takes it before its first post */
	bool probe_due;
	struct keel_dc_route route;
	struct keel_dc_guard *guard;
	uint32_t guard_lkey;
	struct keel_lane *prev_waiting, *next_waiting; /* prev_waiting is NULL unless it waits */
};

#endif
