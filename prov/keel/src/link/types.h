/* SPDX-License-Identifier: BSD-2-Clause */
/* The state of an endpoint's links, and what they exchange with the layer above. */
#ifndef KEEL_LINK_TYPES_H
#define KEEL_LINK_TYPES_H

#include <rdma/fi_ext_keel.h>

#include "base/params.h"
#include "base/stats.h"
#include "link/rc/types.h"
#include "link/shm/types.h"
#include "mem/registry.h"

/* What all endpoints of a domain share. */
struct keel_link_domain {
	struct keel_lock lock;
	struct keel_params params;
	struct keel_service service;
	struct keel_hca hca;
	struct keel_registry registry;
	pid_t pid;
	uint32_t features; /* that its RC connections offer */
	struct keel_adapter_watch {
		struct keel_watch events;
		struct keel_link_domain *domain;
		struct keel_adapter *adapter;
		struct keel_shortage refusals; /* of commands */
		struct keel_timer check;
		uint64_t last_datagram; /* when one last arrived on it */
		bool hung; /* a command has timed out, so that asking again would stall */
	} watches[KEEL_MAX_PORTS];
	struct keel_link *links; /* those with ports */
};

enum {
	KEEL_EVENT_ACKNOWLEDGED = 1 << 0,
	KEEL_EVENT_GONE = 1 << 1, /* after its last packet and its last bulk move */
};

struct keel_link_peer {
	/* The layer above sets this to `path` while it may skip its checks. Links clear it. */
	uint8_t quick_path;
	uint8_t path; /* enum fi_keel_path */
	uint8_t events;
	bool awaits_ack;
	bool holds; /* we hold its messages back */
	enum fi_keel_peer_state state;
	uint32_t injected_bulks; /* the layer above counts those that may still need its progress */
	struct keel_rc_connection rc;
	struct keel_shm_connection shm;

	struct keel_link *link;
	struct keel_link_peer *next, *next_event;
	struct keel_address address;
	struct keel_identity identity; /* pid 0 until it has answered */
	int error;		       /* once it is gone */
	uint64_t gone_since;
	uint32_t lost_injects[2]; /* untagged and tagged, that it had not consumed when it went */
	char *farewell;		  /* why it is gone, or NULL */
};

/* A received packet. It stays valid until it is consumed. */
struct keel_packet {
	struct keel_link_peer *peer;
	const uint8_t *body;
	uint32_t length;
	uint16_t type;
};

/* A move between our memory and a peer's that bypasses packets. */
struct keel_bulk {
	void *local;
	struct keel_window remote; /* its length is the move's */
	bool write;
	bool whole; /* as one request, so that a refusal leaves all memory untouched */
	int error;  /* a positive FI_ code; FI_EOPNOTSUPP says that packets could still do it */

	struct keel_bulk *prev, *next;
	struct keel_link_peer *peer;
	size_t posted, completed;
	uint32_t psn;  /* the first of its latest request */
	bool in_doubt; /* a failed write, of which nobody can tell how much has landed */
	struct keel_registration *registration;
	struct keel_rc_packet *bounce; /* stands in for a small unregistered buffer */
};

/* Reasons to call more than the quick polls. */
enum {
	KEEL_ATTEND_VERBS = 1 << 0, /* the primary rail has the verbs driver */
	KEEL_ATTEND_RAILS = 1 << 1, /* there are others beside it */
	KEEL_ATTEND_RUNG = 1 << 2,
	KEEL_ATTEND_SHM_ACKS = 1 << 3,
	KEEL_ATTEND_RC_BUSY = 1 << 4,
	KEEL_ATTEND_EVENTS = 1 << 5,
	KEEL_ATTEND_SHM_MOVES = 1 << 6,
	KEEL_ATTEND_SENDS = 1 << 7, /* a CQ that has only sends will get one */
	KEEL_ATTEND_ABOVE = 1 << 8, /* for the layer above */
};

/* What waits for a peer in the layer above. */
enum keel_need {
	KEEL_NEED_NONE,
	KEEL_NEED_RECEIVE, /* only receives that name it */
	KEEL_NEED_OPERATION,
};

struct keel_link {
	uint64_t attention;
	const struct keel_direct *quick_queues; /* the primary rail's, if direct */
	enum keel_driver quick_driver;
	struct keel_shm shm;
	struct keel_rc rc;
	struct keel_stats stats;

	struct keel_link_peer *events;
	struct keel_bulk *finished_bulks;

	struct keel_link_domain *domain;
	struct keel_address address;
	struct keel_identity identity;
	struct keel_map peers_by_id;
	struct keel_link_peer *peers;
	size_t peer_size; /* the layer above extends each peer with zeroed state of its own */
	bool closing;

	/* Lets the service thread pull packets up before it ends a connection. */
	bool (*progress)(struct keel_link *link);

	/* Unless `exact`, the answer about receives may be a little old. May be NULL. */
	enum keel_need (*need_for)(struct keel_link_peer *peer, bool exact);
	struct keel_timer help_timer; /* runs for a while after a peer has urged us */
	uint64_t help_until;
	/* The application's name for a peer, for messages. May be NULL. */
	fi_addr_t (*index_of)(const struct keel_link_peer *peer);
	struct keel_link *prev, *next;
};

#endif
