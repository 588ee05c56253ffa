/* SPDX-License-Identifier: BSD-2-Clause */
/* The state of a worker and of its peers. docs/architecture.md has a picture of it. */
#ifndef KEEL_CORE_TYPES_H
#define KEEL_CORE_TYPES_H

#include "base/assert.h"
#include "transport/transport.h"

#define KEEL_MAX_RDMA_REQUESTS 16
#define KEEL_REMEMBERED_CLOSES 64
#define KEEL_REMEMBERED_PROOFS 8

struct keel_worker;

/*
 * Delivers packets in order and exactly once, across lanes. Each sequence number here is that of
 * the next packet. A same-node ring loses nothing, so its session needs no sequence numbers.
 */
struct keel_session {
	uint16_t sent, received;
	uint16_t eager_acks; /* 1 while an operation or a bounce buffer waits for an ack */
	uint16_t acknowledged;
	uint16_t latest_ack; /* the peer's, which frees packets only once someone needs to know */
	uint16_t ack_requested;	  /* an ack is on its way until `acknowledged` gets this far */
	uint16_t received_at_ack; /* the last ACK that was sent; packets may have said more */
	uint16_t bounces;	  /* in the retransmit queue */
	bool open;	 /* to new packets: a lane is connected, and nothing is left to replay */
	bool awaits_ack; /* the protocols want KEEL_PEER_ACKNOWLEDGED; they clear this */
	bool ack_due;
	bool paused, pauses; /* the peer, or this side, wants only RTS packets for now */
	bool has_news;	     /* for an ACK that the peer can do without */
	uint8_t ack_request; /* the flag for the next ACK that it sends, or 0 */
	bool scheduled;	     /* it is in the worker's `scheduled` */
	bool watched;	     /* it is in the worker's `watched` */
	uint32_t watched_until;
	uint32_t number, peers_number;			     /* see struct keel_cm_message */
	struct keel_tx_packet *retransmit, **retransmit_end; /* all that is unacknowledged */
	struct keel_tx_packet *replay; /* the next of them to post, mostly again */
	struct keel_peer *next;	       /* among the scheduled, or among the watched */
	uint32_t lost_injects[2];      /* untagged and tagged, once the peer is gone */
};

/* A peer's RDMA transfers, the oldest first, and the work requests that carry their pieces. */
struct keel_pipeline {
	struct keel_transfer *transfers;
	struct keel_transfer *unposted; /* the first of them that is not wholly posted, or NULL */
	size_t bytes_in_flight;
	size_t unreviewed; /* bytes of long transfers since the bulk lanes were last looked after */
	uint32_t injects;  /* unfinished injected RMA, which the application will not wait for */
	/* See core/short.h. */
	struct keel_transfer *shorts, **shorts_end;
	uint16_t confirmed, blamed; /* positions in the send queue */
	int short_error;	    /* of the one that is blamed, or 0 */
	bool unconfirmable;	    /* no signalled request follows the last of them yet */
	bool has_failure;	    /* since which nothing is confirmed */

	uint8_t first, count;
	struct keel_rdma_request {
		uint32_t length;
		uint16_t end;  /* its position in the send queue */
		uint16_t done; /* the same, or that of the flush that follows it */
	} requests[KEEL_MAX_RDMA_REQUESTS];
};

#define KEEL_CM_STATES(X)                                                              \
	X(IDLE) /* no lane has been tried */                                           \
	X(SHM_CONNECTING)                                                              \
	X(SHM_CONNECTED)                                                               \
	X(QUEUED) /* until pacing lets it connect */                                   \
	X(SOLICIT_SENT)                                                                \
	X(REQ_SENT)                                                                    \
	X(REP_SENT)                                                                    \
	X(CONNECTED)                                                                   \
	X(DREQ_SENT)                                                                   \
	X(DRAIN_RECONNECT) /* the lane is being flushed; the name says what follows */ \
	X(DRAIN_ANSWER)                                                                \
	X(DRAIN_EVICT)                                                                 \
	X(DRAIN_CLOSE)                                                                 \
	X(EVICT_SENT)                                                                  \
	X(DISCONNECTED) /* until something needs the peer again */                     \
	X(CLOSED)

enum keel_cm_state {
#define KEEL_CM_ENUM(name) KEEL_CM_##name,
	KEEL_CM_STATES(KEEL_CM_ENUM) KEEL_CM_STATE_COUNT
};

/* The connection manager's state for one lane. */
struct keel_cm {
	enum keel_cm_state state;
	uint32_t epoch; /* a handshake message belongs to one, and each new lane has a higher one */
	struct keel_timer timer;
	uint64_t step_start;
	uint64_t dreq_deadline; /* until which a DREQ that acknowledges packets is waited for */
	unsigned int attempts;	/* of the handshake's present step */
	uint8_t restarts;	/* of handshakes that got no answer, since the last that did */
	bool has_turn;		/* it counts among the worker's `connecting` */
	uint32_t drain_stalls;	/* steps in a row that lacked memory or firmware time */
	uint32_t wish;		/* the features of our SOLICIT; see core/ration.h */
	uint32_t offer;		/* those of the peer's last SOLICIT, REQ or REP */
	struct keel_port_pair solicited; /* on which DRAIN_ANSWER will send its REQ */
	struct keel_peer *prev_queued, *next_queued;
	struct keel_deferred *deferred;

	/* What the handshake has agreed. */
	uint8_t remote_adapter;
	uint8_t remote_rails, remote_paths; /* see struct keel_cm_message */
	bool shares_rkeys, takes_writes, takes_flushes;
	bool was_connectionless; /* the last lane that was CONNECTED */

	/* What tells, after a fault, which writes have landed. */
	uint32_t receive_epoch, remote_first_psn; /* of the lane, once it can receive */
	bool could_send;			  /* the lane has been CONNECTED */
	struct keel_receipt receipt;		  /* ours, for the peer */
	uint32_t sent_epoch, sent_psn; /* where the last lane that could send has stopped */
};

/* A peer's way from one pair of ports to the next, and back. */
struct keel_failover {
	struct keel_port_pair primary; /* of the first lane that was connected, or as planned */
	bool has_ports;		       /* some lane has been opened on the fabric */
	bool failed;		       /* its ports have failed since the lane was last connected */
	bool avoids_ports;
	bool was_failed_over;
	unsigned int failbacks;		/* attempts to return to the primary ports */
	unsigned int pings;		/* on the primary ports, since the last PONG */
	unsigned int futile_recoveries; /* since data last passed */
	uint32_t recoveries;
	uint32_t longest_passed; /* bytes of a packet or RDMA request, on these ports */
	enum ibv_mtu mtu_limit;	 /* 0 unless longer packets have vanished on the way */
	char *fault;		 /* what went wrong, until data passes again */
	uint64_t rests_until;	 /* a bulk lane that went unanswered is not used; 0 while it is */
	uint8_t rests;		 /* since data last passed */
};

/* What decides whether a peer is given up. Each time is 0 while it does not apply. */
struct keel_liveness {
	uint64_t silent_since; /* when the present attempt to reach the peer began */
	uint64_t needed_since; /* when an operation began to wait for that attempt */
	uint64_t futile_since; /* since when handshakes pass but data does not */
	bool wanted;	       /* by an operation, since the lane was last connected */
	bool undelivered;      /* the last lane left something that the peer must get */
	bool unproven;	       /* nothing has completed on the lane since a recovery */
	bool timed_out;	       /* the adapter has given up on a packet of this lane */
	/* After a timeout, the next lane starts with a probe, to see whether short packets pass. */
	enum {
		KEEL_TRIAL_NONE,
		KEEL_TRIAL_DUE,
		KEEL_TRIAL_SENT,
		KEEL_TRIAL_PASSED,
	} trial;
	bool named; /* in a report, as a peer that a receive waits for */
	uint16_t received_at_probe;
};

enum keel_move {
	KEEL_MOVE_NONE,
	KEEL_MOVE_TO_QP,
	KEEL_MOVE_OFF_QP,
};

/* What decides which lane is evicted, moved or parked. */
struct keel_usage {
	struct keel_peer *prev, *next;
	uint64_t connected_since;
	uint32_t activity_at_start, activity_at_scan;
	bool evicted;	      /* since it was last connected */
	uint8_t unused_lanes; /* how many in a row were evicted before any use */
	uint8_t refusals;     /* moves to a queue pair that were asked for since it last had one */
	enum keel_move move;  /* that this side has begun */
	uint8_t requests;     /* for its place, that this side has sent */
	uint16_t sent_at_collection;
	uint32_t psn_at_request; /* the last of the peer's */
	uint32_t packets_read;	 /* what its RDMA reads amount to, since `activity_at_start` */
};

/* What the core raises for the protocols. */
enum {
	KEEL_PEER_ACKNOWLEDGED = 1 << 0,
	KEEL_PEER_CONFIRMED = 1 << 1, /* short transfers have succeeded */
	KEEL_PEER_GONE = 1 << 2,      /* after its last packet and its last transfer */
};

struct keel_peer {
	struct keel_lane lane; /* for packets, and for the transfers that no bulk lane takes */
	struct keel_session session;
	const void *source; /* stands for its endpoint, whichever context of that it is */
	uint8_t events;
	bool was_connected;
	int error; /* why it goes; FI_ECONNRESET if it has closed its endpoint, else it is lost */
	struct keel_peer *prev, *next, *next_event;
	struct keel_pipeline pipeline;
	struct keel_cm cm;
	struct keel_failover failover;
	struct keel_liveness liveness;
	struct keel_usage usage;
	struct keel_party party;
	uint64_t gone_since;
	char *explanation;	  /* of `error`, or NULL */
	struct keel_bulk *bulk;	  /* NULL until long transfers have asked for bulk lanes */
	struct keel_peer *parent; /* NULL unless this is one of its bulk lanes; see core/bulk.h */
};

/* Memory of the peer's that its adapter has let one RMA reach. */
struct keel_proof {
	struct keel_remote_iov range;
	bool write;
};

struct keel_bulk {
	unsigned int count, turn;
	unsigned int proof_count;
	struct keel_proof proofs[KEEL_REMEMBERED_PROOFS];
	struct keel_peer lanes[];
};

/* A received packet. It stays valid until it is consumed. */
struct keel_packet {
	struct keel_peer *peer;
	const uint8_t *body;
	uint32_t length;
	uint16_t type;
};

/* A SOLICIT or REQ that waits for a queue pair to come free. */
struct keel_deferred {
	struct keel_deferred *prev, *next;
	struct keel_peer *peer;
	unsigned int port;
	struct keel_cm_message message;
};

/* Limits a worker's queue pairs, and how many it sets up at a time. */
struct keel_admission {
	struct keel_peer *lanes;      /* the oldest first */
	size_t lane_count, max_lanes; /* neither counts a loopback lane */
	bool has_loopback;
	size_t bulk_lane_count;
	size_t share;	 /* see keel_ration_share() */
	size_t reserved; /* places for the answers to SOLICITs */
	size_t wanted_places;
	uint64_t last_scan; /* for peers that could do without theirs */
	struct keel_deferred *deferred;
	struct keel_timer eviction_timer;
	unsigned int futile_scans;
	struct keel_peer *queued;
	size_t connecting;
	struct keel_timer pacing_timer;
};

/* A worker's connectionless lanes. See core/table.h. */
struct keel_parking {
	struct keel_peer *lanes; /* that are not parked; the next to be visited first */
	size_t lane_count, most_awake;
	size_t visits; /* that are due */
	struct keel_map records;
	struct keel_timer timer;
	uint64_t delay;
	struct keel_timer collection; /* of the acks of lanes that have gone quiet */
};

/* What first contacts have shown about the fabric, so that the next ones try what works first. */
struct keel_routes {
	enum {
		KEEL_RAILS_UNKNOWN,
		KEEL_RAILS_JOINED, /* a port reaches other nodes' ports of another rail */
		KEEL_RAILS_SEPARATE,
	} rails;
	bool needs_lower_tier; /* some peer did not answer on the best ports */
};

/* Whether bulk lanes can use one of a worker's ports. */
struct keel_rail_trial {
	bool passed;
	uint8_t count;
	uint64_t next; /* the earliest time for another */
};

/* How far a worker has got in telling others of its new address. */
struct keel_announcement {
	struct keel_timer timer;
	size_t first, position; /* among the inserted addresses; those before `first` know */
	unsigned int round;
	bool avoids_ethernet; /* for the rest of this round */
	bool has_moved;
	uint32_t checksum; /* of the address that they know, or are being told of */
};

/* What waits for a peer in the protocols. */
enum keel_need {
	KEEL_NEED_NONE,
	KEEL_NEED_RECEIVE, /* only receives that name it */
	KEEL_NEED_OPERATION,
};

/* What a worker's owner provides. */
struct keel_owner {
	size_t peer_size; /* it extends each peer with zeroed state of its own */
	/* The service thread calls this only straight from a timer, when no state is changing. */
	bool (*progress)(struct keel_worker *worker);
	/* Progress is due even if the application is away. This must only start a timer. */
	void (*wake)(struct keel_worker *worker);
	/* The rest only answer. Unless `exact`, the answer about receives may be a little old. */
	enum keel_need (*need_for)(struct keel_peer *peer, bool exact);
	fi_addr_t (*index_of)(const struct keel_peer *peer);
	/* Goes through the addresses that the application has inserted, from 0. NULL at the end. */
	const struct keel_address *(*next_address)(struct keel_worker *worker, size_t *position);

	/* keel_parking_visit() is due. This must only take note. */
	void (*crowded)(struct keel_worker *worker);
	bool (*may_park)(const struct keel_peer *peer);
	/* Drops all references to the peer, and returns what `resume` is to get back. */
	uint64_t (*park)(struct keel_peer *peer);
	void (*resume)(struct keel_peer *peer, uint64_t kept);
};

/* One end of all transports, with its peers, pools and timers. */
struct keel_worker {
	struct keel_interface interface;
	uint16_t window, ack_interval_mask; /* in packets */
	struct keel_pool inline_packets, stripes;
	struct keel_peer *scheduled; /* sessions with an ack, a replay or RDMA to post */
	struct keel_peer *watched;   /* same-node sessions that await an ack */
	struct keel_peer *events;

	const struct keel_owner *owner;
	struct keel_peer *peers;
	struct keel_map peers_by_id;
	uint64_t closed_ids[KEEL_REMEMBERED_CLOSES]; /* of freed peers that had closed */
	uint32_t closed_count, session_count;
	bool closing;
	bool lacks_bounces; /* the service thread is to get some back */
	uint64_t slab_retry_time;
	struct keel_admission admission;
	struct keel_parking parking;
	struct keel_routes routes;
	struct keel_rail_trial trials[KEEL_MAX_PORTS];
	struct keel_announcement announcement;
	bool has_named_standby;	       /* in a report, as what a peer waits for */
	struct keel_shortage shortage; /* of what a lane needs */
	uint64_t handshake_time;       /* what one step has taken of late */
	struct keel_timer keepalive, held_back;
};

#endif
