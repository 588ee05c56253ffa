/* SPDX-License-Identifier: BSD-2-Clause */
/* The objects that the simulated kernel creates and the simulated adapters work on. */
#ifndef SIM_OBJECTS_H
#define SIM_OBJECTS_H

#include "topology/topology.h"

#include <bsd/sys/tree.h>
#include <rdma/ib_user_verbs.h>
#include <sys/types.h>

#define WQE_UNIT 16 /* bytes: segments come in multiples of it */
#define MAX_WQE_SIZE 1024
#define MAX_SEND_SEGMENTS (MAX_WQE_SIZE / WQE_UNIT)
#define MAX_RECEIVE_SEGMENTS 32
#define RECEIVE_PREFETCH 16
#define FIRST_QP_NUMBER 0x48
#define PSN_MASK 0xffffff

/* Both families use the same send opcodes and error syndromes. */
enum opcode {
	OPCODE_NOP = 0x00,
	OPCODE_WRITE = 0x08,
	OPCODE_WRITE_IMMEDIATE = 0x09,
	OPCODE_SEND = 0x0a,
	OPCODE_SEND_IMMEDIATE = 0x0b,
	OPCODE_READ = 0x10,
};

enum syndrome {
	SYNDROME_NONE = 0x00,
	SYNDROME_LOCAL_LENGTH = 0x01,
	SYNDROME_LOCAL_OPERATION = 0x02,
	SYNDROME_LOCAL_PROTECTION = 0x04,
	SYNDROME_FLUSHED = 0x05,
	SYNDROME_REMOTE_INVALID = 0x12,
	SYNDROME_REMOTE_ACCESS = 0x13,
	SYNDROME_REMOTE_OPERATION = 0x14,
	SYNDROME_RETRY_EXCEEDED = 0x15,
	SYNDROME_RNR_EXCEEDED = 0x16,
	SYNDROME_REMOTE_ABORTED = 0x22,
};

struct dma_range {
	void *local;
	uint64_t address;
	size_t length;
};

struct dma_queue {
	struct dma_range *ranges;
	size_t count, capacity;
};

/* One process's memory, as the adapters reach it. */
struct address_space {
	pid_t pid;
	bool gone;
	bool warned;
	uint64_t pinned_bytes;
	struct dma_queue payload, completions; /* writes that wait for dma_flush() */
	uint64_t pending_start, pending_end;   /* bounds of the payload writes */
	bool has_writes;
	SLIST_ENTRY(address_space) writes_link;
};

/* Events that wait to be read. The application's eventfd is readable while there are any. */
struct event_queue {
	int fd;
	TAILQ_HEAD(, event) events;
};

/* In the order in which a closing context's objects are destroyed. */
enum object_kind {
	OBJECT_QP,
	OBJECT_SRQ,
	OBJECT_CQ,
	OBJECT_REGION,
	OBJECT_ADDRESS,
	OBJECT_DOMAIN,
	OBJECT_REGISTER_PAGE,
	OBJECT_KINDS,
};

struct object {
	enum object_kind kind;
	struct context *context;
	uint32_t handle;
	uint64_t user_handle;
	unsigned int users; /* objects that keep it from being destroyed */
	uint32_t events_read;
	uint64_t pinned_bytes;
	struct object *domain;
};

struct context {
	struct adapter *adapter;
	const struct model *model;
	struct address_space *space;
	struct event_queue *async_events;
	struct table objects;
	bool started;
	bool start_refused; /* by a busy firmware */
	unsigned int next_link;
	LIST_ENTRY(context) link;

	uint8_t *pages; /* the doorbell pages, shared with the application */
	size_t pages_size;
	uint64_t *arm_doorbell;
	LIST_HEAD(, doorbell) doorbells;
	LIST_HEAD(, cq) notifying_cqs;

	/* mlx5 */
	struct table register_pages;
	LIST_HEAD(, record_page) record_pages;

	/* mlx4 */
	bool sweep_due;
	uint64_t last_sweep;
};

/* A UAR. Its number is its place among the context's doorbell pages. */
struct register_page {
	struct object object;
	uint32_t number;
	bool combines_writes;
};

struct region {
	struct object object;
	uint32_t key;
	uint32_t access;
	uint64_t start;	     /* in the process */
	uint64_t io_address; /* as work requests name it */
	uint64_t length;
};

struct cq {
	struct object object;
	uint64_t buffer, record;
	uint32_t entries, entry_size;
	uint32_t produced, consumed;
	bool ignore_overrun, overrun;

	struct event_queue *channel;
	uint32_t notifications_read;
	uint32_t after_solicited; /* the value of produced after the last solicited entry */
	uint8_t fired_sequence;
	bool unannounced;
	LIST_ENTRY(cq) notifying_link;
	SLIST_ENTRY(cq) unannounced_link;
};

struct segment {
	uint64_t address;
	uint32_t length;
	uint32_t key;
	const uint8_t *inline_data; /* NULL if the segment points to memory */
};

/* A data segment as it is in a WQE of either family, big-endian. */
struct raw_segment {
	uint32_t count, key;
	uint64_t address;
};

struct receive {
	uint16_t index;
	unsigned int segment_count;
	struct segment segments[MAX_RECEIVE_SEGMENTS];
};

/* A QP's ring of receives, or an SRQ's linked list of them. */
struct receive_queue {
	uint64_t buffer, record;
	uint32_t entries, stride;
	uint16_t posted, fetched, taken; /* running counts */
	uint16_t next_index;
	uint8_t *held; /* SRQ only: which entries the adapter owns */
	uint8_t *cache;
	uint16_t cached_index[RECEIVE_PREFETCH];
};

struct srq {
	struct object object;
	struct receive_queue queue;
	uint32_t max_sge;
	uint32_t limit;
};

struct path {
	uint16_t lid;
	uint8_t service_level;
	bool global;
	uint8_t gid_index, hop_limit, traffic_class;
	struct in6_addr gid;
	uint64_t mac; /* of a DC request on RoCE */
};

/* A send WQE that the adapter has fetched and not yet completed. */
struct request {
	TAILQ_ENTRY(request) link;
	uint16_t index, next_index;
	uint8_t opcode;
	bool signalled, solicited, fenced;
	enum syndrome error;   /* to report when it is the oldest request */
	enum syndrome refusal; /* to report in place of a flush: the QP refused its own request */
	uint32_t immediate;
	uint64_t remote_address;
	uint32_t remote_key;
	uint64_t length;
	uint64_t not_before;
	uint64_t answered_at; /* when its ACK, or a READ's first data, can be back */

	struct path path; /* UD and DC */
	uint32_t remote_qp, qkey;
	uint64_t dc_key;

	uint64_t first_packet, end_packet; /* RC and DC, counted from the QP's first packet */
	bool read_sent, read_accepted, read_overtaken;
	uint64_t read_bytes;

	uint8_t *wqe;
	unsigned int segment_count;
	struct segment segments[];
};

struct send_queue {
	uint64_t buffer;
	uint32_t entries, stride; /* in 64-byte blocks on mlx5, in WQEs on mlx4 */
	uint32_t capacity;
	uint32_t fetched;
	uint16_t released; /* the first slot that no CQE has freed */
	TAILQ_HEAD(, request) requests;
	struct doorbell *doorbell;
	LIST_ENTRY(qp) doorbell_link;
	struct record_page *record_page; /* mlx5 */
	const uint32_t *record_copy;
	uint64_t last_wqe[BLUEFLAME_SIZE / 8];
};

struct requester {
	struct request *cursor; /* what to send next; NULL when everything has been sent */
	uint64_t cursor_packet;
	uint64_t numbered, sent, acknowledged;
	unsigned int reads_outstanding;
	unsigned int retries, rnr_retries;
	uint64_t timeout_at, resume_at;
	uint64_t arrival, read_arrival; /* of the packets on the wire, out and back; 0: none */
	bool probing;			/* after an RNR NAK, until something is acknowledged */
};

struct responder {
	uint32_t expected_psn;
	bool sequence_nak_sent, established;
	bool in_message, has_receive;
	struct receive receive;
};

/* What a QP of type IBV_QPT_DRIVER is. */
enum dc_role {
	DC_NONE,
	DC_TARGET,
	DC_INITIATOR,
};

/* A DCI's run of requests to one DCT. It outlives the DCI if some are held in the fabric. */
struct dc_connection {
	struct port *source;
	uint16_t pkey;
	uint32_t dct_number;
	uint64_t key;
	struct qp *target; /* from when the first packet arrives */
	bool broken;	   /* the DCT has ended it, or is gone */
	struct responder responder;
	struct hold *hold;
	LIST_ENTRY(dc_connection) target_link;
};

struct qp {
	struct object object;
	uint32_t number, user_index;
	enum ibv_qp_type type;
	enum dc_role dc_role;
	enum ibv_qp_state state;
	struct ib_uverbs_modify_qp attributes;
	struct ibv_qp_cap capabilities;
	bool signal_all, scatter_receives, scatter_reads;
	struct port *port;
	unsigned int link; /* modulo the number of a port's links: the one that its packets take */
	struct path path;
	struct cq *send_cq, *receive_cq;
	struct srq *srq;
	struct receive_queue receive_queue;
	struct send_queue send_queue;
	struct requester requester;
	struct responder responder;
	struct dc_connection *connection;	/* DCI */
	LIST_HEAD(, dc_connection) connections; /* DCT */
	uint64_t dc_key;			/* DCT */

	struct port *routed_port;
	uint64_t routed_generation;

	bool ready, waiting, delayed;
	uint64_t wake_at;
	TAILQ_ENTRY(qp) ready_link;
	uint64_t wait_number;
	RB_ENTRY(qp) waiting_link;
};

struct completion {
	struct qp *qp;
	bool is_send;
	uint8_t opcode; /* of the send WQE, also at the receiver */
	enum syndrome syndrome;
	uint16_t index;
	uint32_t length, immediate;
	bool solicited, has_grh;
	uint32_t source_qp;
	uint16_t source_lid;
	uint8_t service_level;
	uint8_t roce_version; /* of a datagram; 0 on InfiniBand */
	bool is_ipv4;
	const void *scattered; /* payload to carry inside the CQE */
};

/* The driver-specific tails of a command and of its response; short ones read as zeroes. */
struct driver_data {
	const void *in;
	void *out;
};

/* What differs between mlx4 and mlx5. Functions that return int give 0 or an errno value. */
struct model {
	size_t doorbell_pages;
	uint32_t max_sge;
	uint32_t solicited_arm_command;
	int (*start_context)(struct context *context, struct driver_data data);
	void (*describe_device)(struct driver_data data); /* may be NULL */
	int (*create_cq)(struct cq *cq, struct driver_data data);
	int (*create_srq)(struct srq *srq, struct driver_data data);
	int (*create_qp)(struct qp *qp, struct driver_data data);
	void (*destroy_qp)(struct qp *qp); /* may be NULL */
	/* Looks at the doorbells and fetches new WQEs; returns whether any had been rung. */
	bool (*sample)(struct context *context, bool thorough);
	/* Fills in a zeroed CQE, whose last byte is the one that hands it over. */
	void (*format_cqe)(const struct cq *cq, const struct completion *completion,
			   uint8_t *entry);
};

extern const struct model mlx4_model, mlx5_model;

/* Both families keep a send WQE's size, in units, in the low six bits of its eighth byte. */
static inline size_t wqe_size(const void *wqe)
{
	return WQE_UNIT * (((const uint8_t *)wqe)[7] & 0x3f);
}

static inline struct adapter *qp_adapter(const struct qp *qp)
{
	return qp->object.context->adapter;
}

static inline struct address_space *qp_space(const struct qp *qp)
{
	return qp->object.context->space;
}

static inline uint16_t qp_pkey(const struct qp *qp)
{
	return qp->port->pkeys[qp->attributes.pkey_index];
}

static inline uint32_t qp_mtu(const struct qp *qp)
{
	return 128u << qp->attributes.path_mtu;
}

#endif
