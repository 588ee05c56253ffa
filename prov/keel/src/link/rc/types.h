/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC link's state. */
#ifndef KEEL_LINK_RC_TYPES_H
#define KEEL_LINK_RC_TYPES_H

#include "base/map.h"
#include "base/pool.h"
#include "base/service.h"
#include "base/stats.h"
#include "hca/queues.h"
#include "link/rc/wire.h"
#include "link/shortage.h"

#define KEEL_RC_NO_QP UINT32_MAX
#define KEEL_RC_RECENT 4096
#define KEEL_RC_MAX_CHUNKS 16
#define KEEL_RC_MAX_SLABS 64

/* A packet that is kept until the peer acknowledges it. */
struct keel_rc_packet {
	struct keel_rc_packet *next;
	uint32_t length; /* with the header */
	uint32_t slab;	 /* of a bounce buffer */
	uint8_t frame[KEEL_INLINE_HEADROOM];
	struct keel_rc_header header;
	uint8_t body[];
} __attribute__((may_alias));

_Static_assert(offsetof(struct keel_rc_packet, frame) % 16 == 0, "see KEEL_INLINE_HEADROOM");

#define KEEL_RC_BUFFER_SIZE roundup(sizeof(struct keel_rc_packet) + KEEL_MAX_BODY, KEEL_CACHE_LINE)

/* An endpoint's use of one adapter. */
struct keel_rc_rail {
	struct keel_queues queues;
	struct keel_map connections; /* by QP number */
	struct keel_link *link;
	struct keel_traffic traffic;
	struct keel_watch completions;
	struct keel_timer shortage_timer;
	struct ibv_mr *slabs[KEEL_RC_MAX_SLABS];
	bool polled;

	/* Who had a number that ends like this when it was last looked up. Never NULL. */
	struct keel_link_peer *recent[KEEL_RC_RECENT];
};

struct keel_rc_port {
	struct keel_datagram_port datagrams;
	struct keel_watch arrivals;
	struct keel_link *link;
};

#define KEEL_RC_MAX_PATHS (KEEL_MAX_PORTS * KEEL_MAX_PORTS)

/* A pair of ports, by their places in the two addresses. */
struct keel_rc_path {
	uint8_t local, remote;
	struct keel_contact contact;
};

enum keel_rc_state {
	KEEL_RC_IDLE,
	KEEL_RC_DORMANT, /* parked, with nothing unacknowledged */
	KEEL_RC_QUEUED,	 /* until it is its turn to call */
	KEEL_RC_PARK_SENT,
	KEEL_RC_HELLO_SENT,
	KEEL_RC_OFFER_SENT,
	KEEL_RC_ACCEPT_SENT,
	KEEL_RC_CONNECTED,
	KEEL_RC_DRAINING,
	KEEL_RC_ENDED,
};

/* The part of a bulk move that one request carries. */
struct keel_rc_chunk {
	uint32_t length;
	uint16_t end; /* in the send queue */
};

struct keel_rc_connection {
	struct keel_qp qp;
	struct keel_rc_rail *rail;
	uint32_t qp_number;	 /* while it has a queue pair */
	uint16_t sent, received; /* these and `acknowledged` are each the next sequence number */
	uint16_t prompt; /* 1 while an operation or a bounce buffer waits for an acknowledgement */
	uint16_t acknowledged;
	uint16_t reported; /* what will be acknowledged when someone next needs to know */
	uint16_t asked;	   /* an acknowledgement is on its way until it gets this far */
	uint16_t bounces;  /* among the retained packets */

	bool open; /* connected, with nothing left to replay */
	bool ack_due;
	bool hold_changed;
	bool held; /* by the peer */
	bool busy;
	uint8_t first_chunk, chunk_count;
	struct keel_rc_packet *retained, **retained_end;
	struct keel_rc_packet *replay; /* the next to send again */

	struct keel_rc_connection *next_busy;

	struct keel_bulk *bulks; /* the oldest first; its chunks are the oldest too */
	struct keel_rc_chunk chunks[KEEL_RC_MAX_CHUNKS];
	size_t bytes_in_flight;

	enum keel_rc_state state;
	uint32_t epoch;
	struct keel_rc_path path;	/* of the latest queue pair */
	struct keel_rc_path home;	/* of the first */
	struct keel_rc_path invitation; /* of a HELLO that came during the drain */
	bool has_path, has_home, invited;
	bool path_failed, avoids_path, was_away;
	unsigned int returns; /* attempts to go home */
	uint32_t recoveries;
	enum ibv_mtu mtu;
	uint32_t max_transfer;
	uint8_t remote_adapter;
	bool shares_rkeys;
	uint8_t read_depth;

	struct keel_rc_connection *prev, *next; /* among those with a queue pair, or those queued */
	bool calling;				/* it counts among the calls under way */
	struct keel_rc_deferred *deferred;
	uint64_t connected_since;
	uint32_t activity_at_start, activity_at_scan;
	bool parking; /* until it is drained, or needed after all */
	bool parked;  /* since it was last connected */

	uint8_t restarts;      /* of handshakes that got no answer, since the last that did */
	uint8_t wasted_turns;  /* times in a row that it was parked unused */
	unsigned int attempts; /* of the handshake's current step */
	uint64_t step_start;
	struct keel_timer timer;
	uint64_t silent_since; /* when the present attempt to reach the peer began, or 0 */
	uint64_t needed_since; /* when an operation began to wait for that attempt, or 0 */
	uint64_t futile_since; /* since when handshakes pass but data does not, or 0 */
	bool wanted;	       /* by an operation, since it was last connected */
	bool unproven;	       /* nothing has completed since it was reconnected */
	bool timed_out;	       /* the adapter has given a packet of this queue pair up */
	bool carried;	       /* this queue pair has been connected */
	bool stopped;	       /* the adapter has confirmed its error state */
	bool undelivered;      /* the last queue pair left something that the peer must get */
	bool has_failed_request;
	bool takes_writes;
	bool named; /* as a peer that a receive waits for */
	/* Positions as keel_qp_posted() counts them. Probes and goodbyes are optional. */
	uint32_t optional_start, optional_end, delivered_end;
	uint32_t qp_epoch, remote_first_psn; /* once the queue pair can receive */
	struct keel_rc_receipt receipt;	     /* ours, for the peer */
	uint32_t sent_epoch,
		sent_psn; /* of the last queue pair that could send: where it stopped */
	uint64_t drain_deadline;
	uint16_t received_at_probe;
	bool receives_drained;
	bool goodbye_sent;
	int ending;  /* the FI_ error with which the drain ends it; 0 to reconnect */
	char *fault; /* what went wrong first, until the path is known to work again */
	unsigned int futile_recoveries; /* since then */
};

struct keel_rc {
	struct keel_rc_rail *primary; /* the first that got a connection */
	uint16_t window;
	uint16_t ack_interval_mask;
	struct keel_pool small_packets;

	/* Registered with every open rail, for packets too long to go inline. */
	struct keel_pool bounce_buffers;
	uint32_t bounce_in_use;
	uint32_t plentiful_bounces; /* with fewer in use, any connection may take another */
	uint32_t slab_buffers;
	uint32_t scarce_bounces; /* with more in use, each asks to be acknowledged */
	uint32_t slab_count;
	uint64_t slab_retry_time;
	void *slabs[KEEL_RC_MAX_SLABS];

	struct keel_rc_connection *busy;	    /* those with acks, replays or chunks to post */
	struct keel_rc_rail *rails[KEEL_MAX_PORTS]; /* by adapter, opened on first use */
	struct keel_rc_port ports[KEEL_MAX_PORTS];
	unsigned int port_count;
	struct keel_timer liveness;

	struct keel_rc_connection *live;    /* the oldest first */
	size_t live_count, max_connections; /* both without the one to ourselves */
	bool loops_back;
	unsigned int futile_scans;
	struct keel_rc_deferred *deferred; /* handshakes that wait for a place */
	struct keel_timer capacity_timer;

	struct keel_rc_connection *queued_calls;
	size_t call_count;
	struct keel_timer call_timer;
	struct keel_shortage shortage; /* of what a queue pair needs */
	uint64_t answer_time;	       /* what a handshake's step has taken of late */
};

#endif
