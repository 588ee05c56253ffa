/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC transport's share of an engine, an interface and a lane. */
#ifndef KEEL_TRANSPORT_RC_TYPES_H
#define KEEL_TRANSPORT_RC_TYPES_H

#include "base/map.h"
#include "base/service.h"
#include "base/stats.h"
#include "hca/datagram.h"
#include "hca/queues.h"
#include "transport/shortage.h"

#define KEEL_RC_NO_QP UINT32_MAX
#define KEEL_RC_CACHED_LANES 4096
#define KEEL_RC_MAX_SLABS 64

/* Watches one adapter's async events and firmware for an engine. */
struct keel_rc_monitor {
	struct keel_watch events;
	struct keel_resources *resources;
	struct keel_adapter *adapter;
	struct keel_shortage refusals; /* of firmware commands */
	struct keel_timer check;
	uint64_t last_datagram; /* when one last arrived on the adapter */
	bool hung;		/* a command has timed out, so that asking again would stall */
};

struct keel_rc_engine {
	struct keel_rc_monitor monitors[KEEL_MAX_PORTS]; /* by adapter */
	struct keel_rc *interfaces;
};

/* An interface's queues on one adapter. */
struct keel_rc_rail {
	struct keel_queues queues;
	struct keel_map lanes; /* by QP number */
	struct keel_dc_senders *senders;
	struct keel_interface *interface;
	struct keel_watch completions;
	struct keel_timer srq_limit_timer;
	struct ibv_mr *slabs[KEEL_RC_MAX_SLABS];
	struct ibv_mr *flush_page; /* that bulk lanes read from and into; NULL until one needs it */
	bool in_use;		   /* some lane has been opened on it */
	bool has_packets;	   /* a lane for packets has been, so it is always polled */
	int32_t idle_cq_slots;	   /* the queues' cq_slots while no request is outstanding */

	/* A cache of `lanes`, indexed by the QP number's low bits. No entry is NULL. */
	struct keel_lane *cached[KEEL_RC_CACHED_LANES];
};

/* A port's UD queue pair, which carries the CM's messages. */
struct keel_rc_port {
	struct keel_datagram_port datagrams;
	struct keel_watch arrivals;
	struct keel_rc_relayed *relayed; /* by a scalable endpoint's first context */
	struct keel_interface *interface;
};

struct keel_rc {
	struct keel_rc_rail *primary; /* the first that got a lane; the fast poll reads it */
	struct keel_rc_rail *rails[KEEL_MAX_PORTS]; /* by adapter, opened on first use */
	struct keel_rc_port ports[KEEL_MAX_PORTS];
	uint8_t polled_for_bulk; /* a bit for each rail that is polled only while it is busy */
	uint32_t slab_buffers, slab_count;
	void *slabs[KEEL_RC_MAX_SLABS];
	struct keel_rc *prev, *next;
};

struct keel_rc_lane {
	struct keel_qp qp;
	struct keel_rc_rail *rail;
	uint32_t qp_number;

	/* Positions as keel_qp_posted() counts them. */
	uint32_t optional_start, optional_end; /* the last run of requests that may be lost */
	uint32_t delivered_end;		       /* where the first failed request ends, less one */
	bool has_failed_request;
	bool takes_buffers; /* from the SRQ; until LAST_WQE_REACHED once it has been connected */
	uint32_t flush_rkey;
	uint64_t flush_address;
	uint64_t flush_deadline; /* 0 until the adapter has confirmed the error state */
};

#endif
