/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the core asks of a transport. A transport moves packets and RDMA over lanes, and calls
 * nothing above it: what it has to report waits in the interface until the core takes it.
 */
#ifndef KEEL_TRANSPORT_TRANSPORT_H
#define KEEL_TRANSPORT_TRANSPORT_H

#include <utlist.h>

#include "base/copy.h"
#include "base/log.h"
#include "base/params.h"
#include "hca/status.h"
#include "mem/mr_cache.h"
#include "transport/datapaths.h"
#include "transport/dc/types.h"
#include "transport/packet.h"
#include "transport/rc/types.h"
#include "transport/shm/types.h"

/* What all workers of one engine share. */
struct keel_resources {
	struct keel_lock lock;
	struct keel_params params;
	struct keel_service service;
	struct keel_hca hca;
	struct keel_mr_cache mr_cache;
	pid_t pid;
	bool keys_hold_rkeys;
	const struct keel_transport *fabric; /* the transport to other nodes */
	struct keel_rc_engine rc;

	/*
	 * A domain's first resources own the adapters, and list the others, under the first's lock.
	 */
	struct keel_resources *first, *next;
};

/* One end of a session. */
struct keel_party {
	struct keel_address address;
	struct keel_identity identity; /* a peer's has pid 0 until it has answered */
};

/*
 * A further context of a scalable endpoint. Its address has the first context's UD queue pairs,
 * through which handshakes reach it, and the name of its socket follows from the first one's.
 */
struct keel_context {
	unsigned int index;
	struct keel_address first;
	uint32_t
		qp_numbers[KEEL_MAX_PORTS]; /* by the keel_hca's index of ports; 0 if it has none */
};

/* A local and a remote port, by their places in the two addresses. */
struct keel_port_pair {
	uint8_t local, remote;
	struct keel_contact contact; /* of the remote one */
};

/* What a transport raises on a lane. */
enum {
	KEEL_LANE_UP = 1 << 0,	    /* a same-node handshake has succeeded */
	KEEL_LANE_REFUSED = 1 << 1, /* it has failed, or the peer has given it up */
	KEEL_LANE_HUNG_UP = 1 << 2, /* a same-node peer has gone */
	KEEL_LANE_FAILED = 1 << 3,  /* an adapter has moved the queue pair to the error state */
};

/* One way to a peer, over one transport and one pair of ports. */
struct keel_lane {
	/* Equals `datapath` while the protocols may skip their checks. Anyone may clear it. */
	uint8_t fast_path;
	uint8_t datapath;
	uint8_t events;
	uint8_t index;	     /* 0, or from 1 for a bulk lane, which carries no packets */
	bool connectionless; /* the last that was opened had no queue pair of its own */
	struct keel_interface *interface;
	struct keel_traffic *traffic;
	union {
		struct keel_rc_lane rc;
		struct keel_dc_lane dc;
		struct keel_shm_lane shm;
		void *state; /* of a transport with KEEL_DATAPATH_TABLE */
	};

	const struct keel_transport *transport; /* NULL while the lane is closed */
	struct keel_party *remote;
	struct keel_lane *next_event;
	const char *fault; /* with REFUSED and FAILED; NULL if nothing is to blame */
	int error;	   /* an errno with REFUSED, an FI_ code with HUNG_UP */

	/* The core sets the ports before lane_open(), and the limits before lane_connect(). */
	struct keel_port_pair ports;
	struct keel_adapter *adapter; /* of the last that was opened */
	struct keel_lane_address address;
	uint32_t sender_id, remote_sender_id; /* see struct keel_cm_message */
	enum ibv_mtu mtu;
	bool patient; /* see keel_ack_timeout() */
	uint32_t max_transfer;
	uint8_t read_depth;
};

/* What a connectionless transport keeps of a lane that is parked. */
union keel_parked_lane {
	struct keel_dc_route dc;
	void *state; /* of a transport with KEEL_DATAPATH_TABLE */
};

/* Part of a transfer. */
struct keel_span {
	uint32_t offset, length;
};

/* One RDMA or CMA operation. */
struct keel_transfer {
	void *local;
	struct keel_remote_iov remote; /* its length is the transfer's */
	uint8_t gpu;		       /* that `local` is on, or 0 */
	bool write;
	bool whole;	/* as one request, so that a refusal leaves all memory untouched */
	bool revocable; /* its rkeys may be stale, and then so are those of the transfers behind it
			 */
	bool in_doubt;	/* a write has failed, and nobody can tell how much of it has landed */
	int error;	/* a positive FI_ code; FI_EOPNOTSUPP says that packets could still do it */
	uint8_t pieces; /* 0 unless it was striped */
	struct keel_span unwritten[KEEL_IOV_LIMIT]; /* of each piece of a write */

	bool striper_waits;	    /* it goes to keel_stripe_collect() when it has finished */
	bool is_short;		    /* it was posted as a short one, and then cut off */
	uint16_t end;		    /* of a short one in the send queue */
	bool resumed;		    /* after a fault */
	struct keel_stripe *stripe; /* that it is a piece of, or NULL */
	struct keel_transfer *prev, *next;
	struct keel_lane *lane;
	size_t posted, completed;
	uint32_t psn; /* the first of its latest request */
	struct keel_mr_entry *registration;
	struct keel_tx_packet *bounce; /* stands in for a short buffer, which is not registered */
};

/* Work that the fast poll does not do. */
enum {
	KEEL_PENDING_RAILS = 1 << 0, /* some CQ is not the one that the fast poll reads */
	KEEL_PENDING_DOORBELL = 1 << 1,
	KEEL_PENDING_SHM_ACKS = 1 << 2,
	KEEL_PENDING_SESSIONS = 1 << 3,
	KEEL_PENDING_PEER_EVENTS = 1 << 4, /* or finished transfers */
	KEEL_PENDING_CMA = 1 << 5,
	KEEL_PENDING_SEND_CQ = 1 << 6, /* a CQ that has only sends will get a completion */
	KEEL_PENDING_PROTOCOLS = 1 << 7,
	KEEL_PENDING_GPU = 1 << 8, /* a GPU is copying for the protocols */
};

/* A worker's end of all its transports. */
struct keel_interface {
	uint64_t pending;
	const struct keel_direct *fast_queues; /* the primary rail's, if its driver is direct */
	enum keel_source fast_source;
	uint8_t polled[KEEL_SOURCE_SHM]; /* by source, a bit for each adapter in use */
	struct keel_shm shm;
	struct keel_bounce_pool bounce;
	struct keel_stats stats;
	struct keel_traffic rail_traffic[KEEL_MAX_PORTS]; /* by adapter */
	struct keel_rc rc;
	struct keel_dc dc;
	void *state; /* of a transport with KEEL_DATAPATH_TABLE */

	struct keel_resources *resources;
	struct keel_party self;
	const struct keel_port *ports[KEEL_MAX_PORTS]; /* in the address's order */
	unsigned int port_count;
	struct keel_context context;		/* its index is 0 unless it is such a one */
	struct keel_resources *const *contexts; /* of a scalable endpoint, for its first context */
	size_t context_count;

	/* Events for the core. Those for the service thread start the `dispatch` timer. */
	struct keel_transfer *finished_transfers;
	struct keel_lane *lane_events;
	struct keel_port_events {
		bool changed, moved, has_messages;
	} port_events[KEEL_MAX_PORTS];
	bool woken; /* a peer has asked for progress */
	struct keel_timer dispatch;
};

/* A completion that is not the next packet of its session. */
struct keel_completion {
	enum {
		KEEL_COMPLETION_IGNORED,
		KEEL_COMPLETION_RECEIVED,
		KEEL_COMPLETION_SENT,
		KEEL_COMPLETION_FAILED,
		KEEL_COMPLETION_PARKED, /* it stays in the queue until its peer has been resumed */
	} kind;
	union {
		struct keel_lane *lane;
		uint64_t parked_id;
	};
	struct keel_header header; /* as far as it was received; zeroes for less than a header */
	uint16_t position;	   /* at which a request that was sent, or has failed, ends */

	/* After a failure. */
	bool is_request; /* and not a receive */
	int error;	 /* an FI_ code if the request itself is at fault, and would fail again */
	bool timed_out;	 /* the adapter has given up retrying */
	char fault[KEEL_FAULT_TEXT_SIZE]; /* empty if the ports are not to blame */
};

/* What has reached the peer's adapter, of all that was posted on a lane. */
enum keel_delivery {
	KEEL_DELIVERED_PART,
	KEEL_DELIVERED_REQUIRED, /* all but probes and control packets that were optional */
	KEEL_DELIVERED_ALL,
};

enum keel_flush {
	KEEL_FLUSH_DONE,      /* nothing more can complete or land */
	KEEL_FLUSH_UNDER_WAY, /* make progress, and ask again */
	KEEL_FLUSH_REFUSED,   /* by a busy firmware; ask again later */
};

/* Functions that return an int return 0 or a negative errno. */
struct keel_transport {
	/* Adds its ports or socket to the interface's address. It reports its own errors. */
	int (*open)(struct keel_interface *interface);
	void (*close)(struct keel_interface *interface);
	/* From now on, whatever arrives wakes the service thread. */
	void (*arm)(struct keel_interface *interface);

	/* Stops the lane. Once it is done, it also sets the PSN that the lane expected next. */
	enum keel_flush (*lane_flush)(struct keel_lane *lane, uint32_t *expected_psn);
	void (*lane_close)(struct keel_lane *lane);
	/* The most polls that it takes to see all that has arrived for the lane; 0 if none. */
	size_t (*backlog)(struct keel_lane *lane);
	/* Has a dead peer show itself as a failure, though its process need not poll. */
	void (*probe)(struct keel_lane *lane);

	/* The rest is for the fabric. The shm transport connects by itself, and loses nothing. */
	int (*lane_open)(struct keel_lane *lane);
	int (*lane_connect)(struct keel_lane *lane, const struct keel_lane_address *theirs);
	enum keel_delivery (*delivery)(const struct keel_lane *lane);
	uint32_t (*next_psn)(const struct keel_lane *lane);
	/* False if the send queue is full. The peer can do without an optional packet. */
	bool (*post_control)(struct keel_lane *lane, struct keel_header header, bool optional);
	/* The transfer's next bytes, as one request. Returns the position at which that ends. */
	uint16_t (*post_rdma)(struct keel_lane *lane, struct keel_transfer *transfer,
			      uint32_t length, uint32_t rkey);
	/*
	 * Follows a write on a bulk lane, and completes once that is in the target's memory. After
	 * a read on a connectionless lane, it fails unless the peer's end has outlived that read.
	 */
	uint16_t (*post_flush)(struct keel_lane *lane);
	bool (*add_bounce_slab)(struct keel_interface *interface);

	/* The CM's datagrams. Sending fills in the contact; receiving ends with -FI_EAGAIN. */
	void (*send_message)(struct keel_interface *interface, const struct keel_port_pair *ports,
			     struct keel_cm_message *message);
	ssize_t (*receive_message)(struct keel_interface *interface, unsigned int port,
				   struct keel_cm_message *message);
	bool (*has_message_room)(struct keel_interface *interface, unsigned int port);
	/* A valid message has come over these ports, so an answer is worth an address handle. */
	void (*heard_from)(struct keel_interface *interface, const struct keel_port_pair *ports);
	/* For a port whose lanes are idle: has an adapter that hangs show itself. */
	void (*check_port)(struct keel_interface *interface, unsigned int port);

	/*
	 * A transport for the same ports whose lanes need no queue pair, or NULL. It has only the
	 * functions for lanes, and these three. Its packets may arrive after their lane has closed,
	 * and then complete at the sender although they are dropped. So it carries no RDMA writes,
	 * and its probe fails once the peer's end has closed.
	 */
	const struct keel_transport *connectionless;
	/* Of the lanes that the port could open now, 1 or 2; 0 if none. Both ends need the same. */
	unsigned int (*version)(const struct keel_interface *interface, unsigned int port);
	/* False while the lane has requests under way. It stays open for the peer. */
	bool (*lane_park)(struct keel_lane *lane, union keel_parked_lane *parked);
	/* Into any zeroed lane with the same ports. False if it has failed meanwhile. */
	bool (*lane_resume)(struct keel_lane *lane, const union keel_parked_lane *parked);

	/* The data path of KEEL_DATAPATH_TABLE. The RC transport has these inline instead. */
	bool (*has_room)(struct keel_lane *lane);
	void (*post)(struct keel_lane *lane, const struct keel_tx_packet *packet);
	uint16_t (*post_short)(struct keel_lane *lane, struct keel_transfer *transfer,
			       const struct keel_rdma *rdma, bool signalled);
	bool (*has_completion)(struct keel_interface *interface);
	struct keel_lane *(*peek_packet)(struct keel_interface *interface,
					 const struct keel_header **header, uint32_t *length);
	void (*consume_packet)(struct keel_interface *interface);
	void (*take_completion)(struct keel_interface *interface,
				struct keel_completion *completion);
};

static inline struct keel_service *keel_interface_service(const struct keel_interface *interface)
{
	return &interface->resources->service;
}

/* Has the service thread take the interface's events. */
static inline void keel_interface_notify(struct keel_interface *interface)
{
	if (!interface->dispatch.due)
		keel_timer_start(keel_interface_service(interface), &interface->dispatch, 0);
}

/* A lane stays in the queue, with `next_event` set, until the core takes it out. */
static inline void keel_lane_raise(struct keel_lane *lane, uint8_t event)
{
	struct keel_interface *interface = lane->interface;

	if (!lane->next_event) {
		lane->next_event = interface->lane_events ? interface->lane_events : lane;
		interface->lane_events = lane;
	}
	lane->events |= event;
	keel_interface_notify(interface);
}

/* The next lane that has had an event raised, or NULL. The last in the queue points to itself. */
static inline struct keel_lane *keel_interface_take_lane(struct keel_interface *interface)
{
	struct keel_lane *lane = interface->lane_events;

	if (lane) {
		interface->lane_events = lane->next_event == lane ? NULL : lane->next_event;
		lane->next_event = NULL;
	}
	return lane;
}

static inline void keel_transfer_finish(struct keel_interface *interface,
					struct keel_transfer *transfer)
{
	DL_APPEND(interface->finished_transfers, transfer);
	interface->pending |= KEEL_PENDING_PEER_EVENTS;
}

static inline const struct keel_port *keel_lane_port(const struct keel_lane *lane)
{
	return lane->interface->ports[lane->ports.local];
}

/* For a fabric lane that this transport has opened or resumes. */
static inline void keel_lane_adopt(struct keel_lane *lane, const struct keel_transport *transport)
{
	lane->transport = transport;
	lane->connectionless = transport != lane->interface->resources->fabric;
	lane->adapter = keel_lane_port(lane)->adapter;
	lane->traffic = &lane->interface->rail_traffic[lane->adapter->index];
}

static inline bool keel_lane_is_loopback(const struct keel_lane *lane)
{
	return lane->remote->address.id == lane->interface->self.address.id;
}

/* Takes what a peer says about itself, as text that is safe to print. */
static inline void keel_party_identify(struct keel_party *party,
				       const struct keel_identity *identity)
{
	struct keel_identity *known = &party->identity;

	*known = *identity;
	known->host[sizeof(known->host) - 1] = '\0';
	known->device[sizeof(known->device) - 1] = '\0';
	keel_make_printable(known->host);
	keel_make_printable(known->device);
}

#endif
