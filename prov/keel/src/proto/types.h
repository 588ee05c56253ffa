/* SPDX-License-Identifier: BSD-2-Clause */
/* The state behind engines, endpoints, completion queues and counters. */
#ifndef KEEL_PROTO_TYPES_H
#define KEEL_PROTO_TYPES_H

#include <limits.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "base/apart.h"
#include "base/assert.h"
#include "base/inquiry.h"
#include "core/types.h"
#include "mem/copier.h"
#include "proto/av_table.h"
#include "proto/choice.h"
#include "proto/match.h"
#include "proto/wire.h"

#define KEEL_REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct keel_endpoint;

enum keel_op_kind {
	KEEL_OP_SEND,
	KEEL_OP_RENDEZVOUS_SEND,
	KEEL_OP_RMA, /* atomics too */
	KEEL_OP_RECEIVE,
	KEEL_OP_RENDEZVOUS_RECEIVE,
	KEEL_OP_REMOTE_RMA, /* a peer's read or write that we serve */
	KEEL_OP_REMOTE_ATOMIC,
	KEEL_OP_NOTICE, /* one control packet, such as FIN or CANCEL, without a completion */
};

enum keel_op_state {
	/* A request in one of its peer's send queues is in one of these three. */
	KEEL_OP_READY,	  /* it waits for its turn, or a receive for its message */
	KEEL_OP_SENDING,  /* some of its packets have gone, and more are to go */
	KEEL_OP_SEND_FIN, /* its result is final, and only its last control packet is left */

	KEEL_OP_WAIT_FRAGMENTS, /* it is its peer's incoming_op */
	KEEL_OP_WAIT_TRANSFER,	/* the transport has its transfer */
	KEEL_OP_WAIT_TRANSFER_AND_ATP,
	KEEL_OP_WAIT_ATP, /* the sender is writing its half into the receive buffer */
	KEEL_OP_WAIT_DATA,
	KEEL_OP_WAIT_PIECES,  /* see proto/pieces.h */
	KEEL_OP_WAIT_COPY,    /* a GPU is copying for it */
	KEEL_OP_WAIT_FIN,     /* a rendezvous send may get RTR or CTS first */
	KEEL_OP_WAIT_MATCHED, /* a fenced send, after FIN */
	KEEL_OP_WAIT_PARTS,   /* a multi-receive buffer that takes no more messages */
};

/* The result of a request's transmit function. */
enum keel_outcome {
	KEEL_BLOCKED, /* no room: call it again later */
	KEEL_SENT,    /* the request now waits for the peer or the transport */
	KEEL_FINISHED,
};

/* A request: one operation, from its acceptance until the application has read its completion. */
struct keel_op {
	union {
		struct keel_posted posted; /* first, so that converting a match costs nothing */
		struct keel_taglist_entry by_context; /* while `indexed` */
	};
	struct keel_op *next; /* in one queue at a time */
	struct fi_cq_tagged_entry entry;
	uint64_t flags; /* as the application gave them, with FI_COMPLETION if it wants one */
	/* A posted receive's length + 1 if the fast path may fill entry.buf, and 0 otherwise. */
	size_t fast_limit;
	int error;
	union {
		uint32_t position; /* keel_peer_position() after a send's last packet, until its ack
				    */
		uint32_t stamped_run; /* of a posted receive, if `stamp` is its own */
	};
	fi_addr_t source;
	size_t overflow;
	char *explanation;
	uint32_t index; /* in the engine's pool; it never changes */

	/* The fast paths leave the rest unset: see keel_op_extend(). */
	enum keel_op_kind kind;
	enum keel_op_state state;
	bool indexed;		     /* in the index for fi_cancel() */
	bool owed;		     /* it was being served when the endpoint began to close */
	int status;		     /* 0 or a positive FI_ code, for the peer */
	uint32_t stamp;		     /* see proto/pending.h */
	struct keel_endpoint *front; /* that reports it in a carrier's place; see proto/channel.h */
	struct keel_endpoint_peer *peer;
	struct keel_op *peer_prev, *peer_next;
	uint64_t id, remote_id;
	size_t offset, end;	    /* the next byte to transfer, and where to stop */
	void *copy;		    /* heap memory that is freed with the request */
	struct keel_window *window; /* see proto/gpu.c; NULL in a free request */
	enum keel_outcome (*transmit)(struct keel_endpoint *endpoint, struct keel_op *op);
	/* If set, replaces keel_op_complete(). op->peer is cleared by then, so it is passed. */
	void (*finish)(struct keel_endpoint *endpoint, struct keel_op *op,
		       struct keel_endpoint_peer *peer);
	struct keel_buffers buffers;

	union {
		struct {
			uint8_t rts_flags; /* KEEL_FENCED is cleared when MATCHED comes */
			bool cancelling;
			uint8_t iov_count;
			uint8_t registration_count; /* one for each iov, or for each adapter of the
						       only one */
			union {
				struct keel_remote_iov iovs[KEEL_IOV_LIMIT];
				struct keel_ipc_buffer ipc;
			};
			size_t exposed; /* with KEEL_ON_GPU: what the receiver takes by itself */
			struct keel_mr_entry *registrations[KEEL_IOV_LIMIT];
		} send;
		struct {
			union {
				struct keel_op *parent; /* of a part of a multi-receive buffer */
				size_t parts;		/* of such a buffer, unfinished */
				struct keel_unexpected *prefetched;
			};
			size_t own_end; /* the sender writes the bytes from here on */
			uint32_t iov_count, rts_flags;
			struct keel_remote_iov iovs[KEEL_IOV_LIMIT];
		} receive;
		struct {
			struct keel_access access; /* with `targets`, the header as on the wire */
			struct keel_target targets[KEEL_IOV_LIMIT];
			union {
				size_t packet_size;	    /* of our atomic, which is in `copy` */
				uint64_t region_generation; /* of the resolved targets */
				uint64_t
					accepted; /* the time of our RMA, or 0 until that matters */
			};
			bool asked, lacks_grant, needs_flush; /* see proto/rkey.c */
		} rma;
		struct {
			uint8_t frame[KEEL_SHORT_FRAME];
			uint64_t target, key;
		} short_rma; /* until a fault makes an ordinary request of it */
		enum keel_packet_type notice;
		struct keel_grant grant; /* of such a notice */
	};
	struct keel_transfer transfer;

	struct {
		struct keel_gpu_copy copy;
		void (*copied)(struct keel_endpoint *endpoint, struct keel_op *op);
		size_t unfinished; /* of its pieces */
		/* If it is a piece. */
		struct keel_op *whole;
		size_t offset;
		struct keel_stage *stage; /* NULL if its part of the whole is in host memory */
	} gpu;
};

struct keel_op_queue {
	struct keel_op *first, *last;
	uint32_t waiting_since; /* keel_peer_position() when the queue began to wait for room */
};

/* A message that came before its receive. */
struct keel_unexpected {
	struct keel_taglist_entry entry; /* in its matcher's `arrived` or `claimed` */
	struct keel_endpoint_peer *sender;
	struct keel_endpoint *front; /* that it came for, or NULL */
	struct keel_envelope envelope;
	uint64_t remote_id;  /* the sender's id for an RTS; 0 for an eager message */
	size_t content_size; /* bytes of `content` that have arrived */
	uint64_t fences;     /* its peer's count of fenced sends when it arrived */
	uint8_t content[];   /* the payload, or an RTS's iovs and then a keel_stored_rts */
};

/* What is stored behind an unexpected RTS. */
struct keel_stored_rts {
	struct keel_taglist_entry entry; /* its tag is the id of the sender's request */
	struct keel_taglist *list;	 /* NULL once the data is being fetched, or cannot be */
	struct keel_unexpected *stored;
	struct keel_op *prefetch; /* while it fills `payload` */
	struct keel_op *receive;  /* that matched the message during the prefetch */
	void *payload;
	int error; /* of the prefetch */
	bool prefetched, claimed;
};

/* How an endpoint waits for a peer to take its packets. See proto/demand.h. */
struct keel_wait {
	bool listed;
	bool refused; /* a call has got -FI_EAGAIN since the last check */
	uint32_t consumed;
	struct keel_endpoint_peer *next;
	uint64_t since, next_wake; /* `since` is 0 while it does not wait */
};

/* The protocols' state for one peer, behind the core's. */
struct keel_endpoint_peer {
	struct keel_peer core;

	/* The send queues, by priority: short responses, our requests in order, long responses. */
	struct keel_op_queue replies, requests, streams;
	struct keel_op_queue unacknowledged;
	struct keel_wait wait;
	struct keel_op *initiated, *served; /* our requests, and those for the peer; oldest first */
	struct keel_endpoint_peer *next_blocked;
	bool blocked; /* in the endpoint's list of that name */
	bool awaited; /* by a directed receive, at the last sweep */
	bool fenced;  /* RDMA could overtake the packets before fence_position */
	uint32_t fence_position;
	uint32_t rma_in_flight;
	int polls_at_short_rma;	 /* the engine's polls_until_tick at the last one */
	uint32_t deferred_sends; /* sent as RTS while the peer had paused us */
	bool closing;		 /* the peer has sent CLOSING */
	bool told_of_closing;
	bool lacks_data; /* it may lack a completed send of our closing endpoint */
	size_t stored;	 /* unexpected messages */
	uint64_t fences; /* fenced sends that have come from it */
	size_t stored_before_fence;
	struct keel_op *match_report; /* the MATCHED that is due when stored_before_fence is 0 */
	struct keel_endpoint_peer *next_paused;
	struct keel_endpoint_peer *next_unfinished; /* while the endpoint closes */

	/* Middle fragments go to one of these two, until no byte is missing. */
	struct keel_op *incoming_op;
	struct keel_unexpected *incoming_message;
	size_t incoming_missing;

	size_t index;		  /* at which the endpoint's table has it, if it does */
	bool has_several_indexes; /* then the table has to be searched */
	uint64_t name_id;	  /* of its IP name, or 0 */
	bool owes_name;		  /* ours has yet to be sent to it */
	struct keel_channel *channels;
	bool ignores_shutdown;			     /* it has not answered the last one in time */
	uint64_t incoming_channel, outgoing_channel; /* as the last CHANNEL packets have set them */

	struct keel_rkeys *rkeys;  /* NULL until one is asked for */
	struct keel_gpu_peer *gpu; /* NULL until it is needed */
	struct keel_choice choices[KEEL_CHOICE_CLASSES];
	struct keel_timed_message {
		size_t length; /* 0 if none is being timed */
		uint64_t id, since;
	} timed;
};

/* See proto/engine.h. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps two threads' lines apart
struct keel_engine {
	int polls_until_tick;
	bool worked; /* a poll has found something since the last tick */
	unsigned int ticks;
	uint64_t activity; /* of its workers at the last tick */
	struct keel_pool ops;
	struct keel_resources resources;

	struct keel_op **ops_by_index;	 /* every request of the pool */
	uint64_t last_id;		 /* the serial part of the last request id */
	struct keel_endpoint *endpoints; /* the enabled ones */
	struct keel_share *armed;
	struct keel_timer resume_waiting;
	struct keel_inquiry inquiry; /* see proto/inspect.h */
	struct keel_copier copier;

	/* Other threads read the rest, so it is seldom written. */
	_Alignas(KEEL_APART) struct keel_engine *first;
	struct keel_engine *_Atomic next;
	_Atomic pthread_t poller; /* the thread that last polled it, or that opened it */
	atomic_size_t users;	  /* its open endpoints */
	struct keel_regions *regions;
	long rank;	 /* in the job, or -1 */
	uint64_t opened; /* the time, by which keel-doctor orders engines */
	bool automatic_progress;
};

/* What one engine holds of a CQ or a counter. See proto/wait.h. */
struct keel_share {
	struct keel_engine *engine;
	struct keel_waitable *waitable;
	struct keel_share *_Atomic next;
	struct keel_share *prev_armed, *next_armed;
	bool armed;
};

/* The completions that one engine has for a CQ. */
struct keel_cq {
	struct fid_cq fid; /* only in the oldest share, so that the fast poll needs no offset */
	struct keel_share share;
	struct keel_op *first, **end;
	ssize_t room;		      /* may go negative, as no completion is dropped */
	struct keel_endpoint *single; /* the only one bound to it, or keel_no_single_endpoint */
	bool has_fronts;	      /* so a carrier feeds it */
	bool takes_entries; /* it is that endpoint's receive CQ, and has the tagged format */
	size_t entry_size;
};

/* What one engine has counted for a counter. */
struct keel_counter {
	struct keel_share share;
	uint64_t value, errors;
	uint64_t awaited_value, known_errors; /* while it is armed */
};

enum keel_counted {
	KEEL_COUNT_SEND,
	KEEL_COUNT_RECEIVE,
	KEEL_COUNT_READ,
	KEEL_COUNT_WRITE,
	KEEL_COUNT_REMOTE_READ,
	KEEL_COUNT_REMOTE_WRITE,
	KEEL_COUNTED_KINDS,
};

/* The flag that stands for each kind, in a binding and in a completion. */
extern const uint64_t keel_counted_flags[KEEL_COUNTED_KINDS];

/* The memory that unexpected messages take. See proto/budget.h. */
struct keel_budget {
	size_t used, limit;
	bool full;		 /* from the limit until a quarter of it is free again */
	bool closing_peer_waits; /* a closing peer has a message among `to_prefetch` */
	struct keel_endpoint_peer *paused;
	size_t lowest; /* of `used`, since `full` was set */

	/* What has happened since the last check for a stall. */
	bool drained;
	unsigned int stalls;
	uint64_t polls;
	struct keel_timer timer;
};

/* What makes progress while the application does not. See proto/demand.h. */
struct keel_demand {
	struct keel_endpoint_peer *peers;
	bool watching; /* the timer will notice soon if the application goes away, or need not */
	bool woken;
	struct keel_timer timer;
	uint64_t polls; /* the application's, when the timer was started */
	uint64_t checked, quiet_since, serving_until;
};

/* What fi_cancel() needs for sends. */
struct keel_cancels {
	struct keel_taglist index; /* our requests by context; filled on demand */
	uint64_t sends_at_index; /* the endpoint's count of sends when the index was last filled */
	uint64_t since;		 /* the time of the last CANCEL */
	struct keel_timer timer;
};

/* Peers by their index in the address vector. Each is NULL until used, and again once lost. */
struct keel_peer_table {
	struct keel_endpoint_peer **at;
	size_t capacity;
};

/* See proto/channel.h. */
struct keel_channel {
	struct keel_endpoint *front, *carrier;
	uint64_t id, remote_id;
	struct keel_endpoint_peer *peer;  /* NULL before it is joined, and once that has gone */
	fi_addr_t index;		  /* of the peer, in the carrier's table */
	struct keel_channel *prev, *next; /* among the peer's */
	int error;			  /* that sends get; 0 while it is connected */
	bool was_connected;
	bool is_shut; /* by this side's application */
	bool has_told_peer;
	bool has_ended;		  /* the peer's SHUTDOWN has come, or the peer has gone */
	struct keel_timer ending; /* until its last messages have been received */
	uint32_t inject_position; /* behind its last inject */
	uint64_t inject_flags;	  /* for an error entry about that; 0 if there was none */
	void (*ended)(struct keel_channel *channel); /* it may be called more than once */
};

struct keel_channels {
	struct keel_map by_id;
	uint64_t last_id;
	struct keel_av_table av_table; /* with an index for each channel that has a peer */
};

struct keel_endpoint {
	struct fid_ep fid;
	struct keel_engine *engine;
	struct keel_peer_table peers;
	struct keel_peer_table *context_peers; /* for the addresses that name a further context */
	size_t context_tables;
	struct keel_cq *send_cq, *receive_cq; /* if unbound, a dummy whose engine is NULL */

	/* Default flags, for the calls that take none. */
	uint64_t send_flags, receive_flags;
	uint64_t receive_completion;		    /* FI_COMPLETION unless selective */
	size_t fast_send_limit, fast_receive_limit; /* the fast paths take shorter messages */
	fi_addr_t any_source;			    /* all ones unless receives may be directed */

	uint64_t *send_count, *receive_count; /* the counters' values, or `uncounted` */
	uint64_t uncounted;
	struct keel_matcher matchers[2]; /* untagged, tagged */
	struct keel_worker worker;

	struct keel_endpoint_peer *blocked; /* the peers that have something in a send queue */
	size_t queued_requests;		    /* in all peers' `requests`, plus RMA in flight */
	size_t deferred_sends;
	struct keel_timer deferred_timer;
	/* Each unexpected RTS waits for a receive, or for room to prefetch its data. */
	struct keel_taglist unmatched_rts, to_prefetch;
	struct keel_budget budget;
	struct keel_demand demand;
	struct keel_cancels cancels;
	struct {
		struct keel_op_queue copying;
		struct keel_gpu_peer *peers;
		size_t pieces;		 /* of ours, under way */
		struct keel_timer sweep; /* of exports */
	} gpu;
	struct keel_timer sweep_timer, departure_timer;
	struct keel_av_table *av_table;
	/* Each is the endpoint itself, unless a shared receive context is involved. */
	struct keel_endpoint *receiver; /* whose matchers it uses */
	struct keel_endpoint *stand_in; /* the member through which the context's calls go */
	struct keel_counter *counters[KEEL_COUNTED_KINDS];
	size_t min_multi_receive;
	bool counts; /* it has a counter */
	bool reports_source, reports_strangers, reports_accesses;
	bool has_granted;     /* a peer's adapter may read its regions */
	bool shares_receives; /* it has been enabled as a member of a shared context */
	bool keeps_early;     /* it is a context, which may get CQ data before its CQ */
	bool is_indirect;     /* its calls go through api/call.h */
	bool orders_rma;      /* all RMA goes as packets, which keep their order */
	bool forbids_p2p;     /* by FI_OPT_FI_HMEM_P2P */
	bool closing;
	int receive_error; /* for receives that find no message, once none can come; else 0 */

	struct keel_op_queue early;	/* CQ data that waits for a context's CQ */
	struct keel_channels *channels; /* if it is a carrier */
	struct keel_endpoint *calling;	/* the front for which a carrier starts a request now */
	struct keel_channel *channel;	/* if it is a front */
	struct keel_address name;	/* on IP; its version is 0 if it has none */
	bool awaits_lookup;
	struct keel_map directory; /* see proto/directory.h */
	struct keel_endpoint *prev, *next;
};

/* Requests that an endpoint may have queued before calls return -FI_EAGAIN. */
#define KEEL_SEND_QUEUE_SIZE 4096

KEEL_INLINE struct keel_lock *keel_engine_lock(struct keel_engine *engine)
{
	return &engine->resources.lock;
}

/* Changes with each poll of the application's. */
static inline uint64_t keel_engine_polls(const struct keel_engine *engine)
{
	return (uint64_t)engine->ticks << 32 | (uint32_t)engine->polls_until_tick;
}

KEEL_INLINE struct keel_endpoint_peer *keel_endpoint_peer_of(const struct keel_peer *peer)
{
	return (struct keel_endpoint_peer *)peer;
}

/* The endpoint whose receives, CQs and counters serve a message or a request with this `front`. */
KEEL_INLINE struct keel_endpoint *keel_front_or(struct keel_endpoint *front,
						struct keel_endpoint *endpoint)
{
	return keel_unlikely(front) ? front : endpoint;
}

/* The endpoint whose worker this one's requests use. */
static inline struct keel_endpoint *keel_endpoint_carrier(struct keel_endpoint *endpoint)
{
	return endpoint->channel ? endpoint->channel->carrier : endpoint;
}

static inline struct keel_service *keel_endpoint_service(struct keel_endpoint *endpoint)
{
	return &endpoint->engine->resources.service;
}

KEEL_INLINE void keel_op_queue_append(struct keel_op_queue *queue, struct keel_op *op)
{
	op->next = NULL;
	*(queue->first ? &queue->last->next : &queue->first) = op;
	queue->last = op;
}

KEEL_INLINE struct keel_op *keel_op_queue_take(struct keel_op_queue *queue)
{
	struct keel_op *op = queue->first;

	queue->first = op->next;
	return op;
}

#endif
