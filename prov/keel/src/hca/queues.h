/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One worker's queues on one adapter: a CQ and an SRQ that all its RC queue pairs share.
 * This file has their state and control path; hca/driver.h has the data path.
 *
 * Send queues are measured in slots: 64-byte blocks for the mlx5 driver, requests for verbs.
 * A slot's position counts up from 0 and wraps at 16 bits.
 */
#ifndef KEEL_HCA_QUEUES_H
#define KEEL_HCA_QUEUES_H

#include "hca/port.h"

enum keel_driver {
	KEEL_DRIVER_VERBS,
	KEEL_DRIVER_MLX5,
	KEEL_DRIVER_MLX4 /* receives directly, and sends as the verbs driver does */
};

/* How the mlx5 driver rings. */
enum keel_doorbells {
	KEEL_DOORBELLS_PLAIN,
	KEEL_DOORBELLS_BLUEFLAME,
	KEEL_DOORBELLS_BY_THREAD, /* BlueFlame, and there may be a lone thread */
};

/* The most that mlx4 fits into a 256-byte request. */
#define KEEL_INLINE_LIMIT 204

/*
 * Inline data is preceded by this many bytes that belong to the driver. The whole starts on a
 * 16-byte boundary, and KEEL_INLINE_FRAME bytes of it can be read.
 */
#define KEEL_INLINE_HEADROOM 4
#define KEEL_INLINE_FRAME 240

/* An inline write of such a length fills two mlx5 blocks, or one. Its frame needs no alignment. */
#define KEEL_SHORT_TRANSFER 92
#define KEEL_ONE_BLOCK_WRITE 28
#define KEEL_SHORT_FRAME (KEEL_INLINE_HEADROOM + KEEL_SHORT_TRANSFER)

#define KEEL_MAX_REQUEST_SLOTS 4
#define KEEL_VERBS_BATCH 16
#define KEEL_FEWEST_BUFFERS 4
#define KEEL_CHUNK_BUFFERS 192 /* what an SRQ that can grow starts with, and grows by */
#define KEEL_MAX_CHUNKS 21     /* which stays below 4096 buffers */
#define KEEL_FEW_QPS 30
#define KEEL_PSN_MASK 0xffffff

/* A peer that is slow to refill its SRQ is alive. */
#define KEEL_RNR_RETRY_FOR_EVER 7

/* A CQ and an SRQ that keel reads and fills itself. See hca/direct.h. */
struct keel_direct {
	uint8_t *next_cqe;
	uint8_t expected; /* the status of a good receive on this lap */
	uint8_t owner_mask;
	uint32_t run_mask; /* gives the first entry of an SRQ entry's run */
	uint8_t *cq_start, *cq_end;
	size_t cqe_size;
	uint32_t cqe_count;
	uint32_t earlier_laps; /* in CQEs */
	volatile __be32 *cq_record, *arm_record;

	struct keel_srq_entry *srq_entries;
	volatile __be32 *srq_record;
	uint32_t srq_posted;
	uint32_t srq_tail; /* the list's last entry, which is never posted */

	uint8_t *registers; /* the page with the CQ's doorbell */
	uint32_t cq_number;
	uint32_t cq_events;
};

struct keel_verbs_queues {
	struct ibv_wc *next, *end;
	int (*post)(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad);
	unsigned int refill_count;
	struct ibv_wc polled[KEEL_VERBS_BATCH];
	struct ibv_recv_wr refill[KEEL_VERBS_BATCH];
	struct ibv_sge refill_parts[KEEL_VERBS_BATCH];
};

struct keel_queues {
	struct keel_direct direct;

	/* The half of the thread domain's BlueFlame register that is next, for the mlx5 driver. */
	uintptr_t doorbell, blueflame_size;
	uintptr_t lone_thread; /* the one that needs no barrier after a doorbell, or 0 */
	enum keel_doorbells doorbells;
	uint32_t posts_in_a_row; /* by the last thread */
	uintptr_t last_thread;

	/* Slots that all queue pairs may still post before a flush could overrun the CQ. */
	int32_t cq_slots;
	int32_t scarce_cq_slots; /* below this, every request is signalled */
	int32_t spare_cq_slots;	 /* for all queue pairs' unsignalled requests */
	int32_t signal_interval; /* one queue pair's share of the spare slots */
	uint32_t qp_count;
	uint32_t signals;	     /* signalled requests so far */
	int32_t full_intervals_left; /* how many more queue pairs may exceed their share */
	uint32_t awaited_qps;	     /* those that will get a completion in a separate send_cq */
	uint32_t refill_batch;	     /* a power of two, and the length of a run */
	uint32_t buffer_size;
	uint32_t buffer_count;
	uint8_t *buffers;
	uint64_t *refills; /* the counter to raise */
	enum keel_driver driver;
	bool armed, verbs_armed; /* the CQ that keel polls, and the one that libibverbs does */

	struct keel_adapter *adapter;
	struct ibv_td *thread_domain;
	struct ibv_pd *parent_domain;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_cq *send_cq; /* the same, but for the mlx4 driver */
	struct ibv_srq *srq;
	struct ibv_mr *chunks[KEEL_MAX_CHUNKS]; /* the buffers' registrations */
	uint32_t chunk_buffers, most_buffers, srq_entries;
	uint32_t senders, window; /* the lanes that use the SRQ, and what each may send */
	uint32_t srq_limit;	  /* as it is armed, or 0 */
	struct keel_verbs_queues verbs;
	uint8_t in_use[KEEL_MAX_SRQ_SIZE]; /* at a run's first entry: how many are not free */
};

struct keel_qp {
	uint16_t head;	      /* position of the next slot */
	uint16_t tail;	      /* slots before it are complete */
	uint16_t signalled;   /* position after the last signalled request */
	uint16_t batch_end;   /* see keel_qp_reserve_batch() */
	uint16_t size;	      /* in slots */
	bool awaited;	      /* it counts among `awaited_qps` */
	bool full_interval;   /* it is busy, so it signals only once in half its size */
	uint32_t last_signal; /* the queues' `signals` at its last signalled request */

	uint32_t completed_slots;
	uint32_t psn_surplus; /* the PSNs that requests have taken, less their slots */
	uint8_t mtu_shift;
	/* mlx5 driver */
	uint8_t *ring;
	volatile __be32 *record;
	volatile uint64_t *doorbell; /* where there is no BlueFlame */
	uint32_t ring_mask;
	uint64_t control_base; /* a send's control word, without position and size */

	struct ibv_qp *verbs;
	uint32_t first_psn;
};

/* The other end of a queue pair, and what was agreed with it. */
struct keel_qp_remote {
	struct keel_port_address port_address;
	uint32_t number;
	uint32_t first_psn;
	enum ibv_mtu mtu;
	uint8_t read_depth;
	bool patient; /* see keel_ack_timeout() */
};

struct keel_queues_attr {
	size_t buffer_count; /* a power of two, or KEEL_AUTO for an SRQ that can grow */
	uint32_t buffer_size;
	uint64_t *refills;
	bool force_verbs;
	unsigned int size_shift; /* of the buffers and the CQ slots, where memory is short */
	uint32_t window;	 /* the packets that a peer may have under way */
};

static inline size_t keel_first_buffers(size_t buffer_count)
{
	return buffer_count == KEEL_AUTO ? KEEL_CHUNK_BUFFERS : buffer_count;
}

/*
 * Takes a direct driver if the adapter has one and it passes its self-test. It fails unless as much
 * memory as the buffers take can still be pinned afterwards, and with -ENETDOWN if the test finds
 * the port down. The caller reports errors.
 */
int keel_queues_open(struct keel_queues *queues, const struct keel_port *port,
		     const struct keel_queues_attr *attr);
int keel_queues_create(struct keel_queues *queues, struct keel_adapter *adapter,
		       const struct keel_queues_attr *attr, enum keel_driver driver);
void keel_queues_close(struct keel_queues *queues);

const char *keel_driver_name(enum keel_driver driver);

/* Whether the first buffers' size could be pinned once more, for queue pairs. Sets errno if not. */
bool keel_queues_have_headroom(struct keel_queues *queues);

/* Makes the channel readable at the next completion; poll once more afterwards. */
void keel_queues_arm(struct keel_queues *queues);
void keel_queues_take_event(struct keel_queues *queues);

/*
 * Runs traffic of every kind through a loopback queue pair, and sets the adapter's `reports_psn`.
 * Returns what the driver got wrong, or NULL, or one of these two, which say nothing about it.
 */
extern const char keel_test_postponed[], keel_test_port_down[];
const char *keel_queues_test(struct keel_queues *queues, const struct keel_port *port);

uint8_t keel_adapter_read_depth(const struct keel_adapter *adapter);

/*
 * `context` comes back as the qp_context of async events. One that is `rdma_only` receives no
 * packets. The caller reports errors.
 */
int keel_qp_create(struct keel_queues *queues, struct keel_qp *qp, const struct keel_port *port,
		   void *context, bool rdma_only);
int keel_qp_connect(struct keel_qp *qp, const struct keel_port *port,
		    const struct keel_qp_remote *remote);

/* Tries again while the firmware is busy. Returns 0 or an errno. */
int keel_qp_modify(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask);

/* Takes an RC queue pair or a DC initiator from RTR to RTS. Returns 0 or an errno. */
int keel_qp_start_sending(struct ibv_qp *qp, const struct keel_port *port, uint32_t first_psn,
			  uint8_t read_depth, bool patient);

/* Moves the queue pair to the error state, which flushes it. Returns 0 or a negative errno. */
int keel_qp_stop(struct keel_qp *qp);
/* The PSN that a stopped queue pair would have accepted next, or a negative errno. */
int32_t keel_qp_expected_psn(struct keel_qp *qp);

/* Its completions may remain in the CQ: poll that empty before creating another queue pair. */
void keel_qp_destroy(struct keel_queues *queues, struct keel_qp *qp);

/* What a poll found. */
struct keel_wc {
	enum {
		KEEL_WC_RECEIVED,
		KEEL_WC_RECEIVED_BY_DC,
		KEEL_WC_SENT,
		KEEL_WC_RECEIVE_FAILED,
		KEEL_WC_SEND_FAILED
	} kind;
	uint32_t qp_number;
	uint32_t length;
	uint32_t immediate;	   /* of a packet that came by DC */
	const uint8_t *data;	   /* valid until the completion is consumed */
	uint16_t position;	   /* of a send; see keel_driver_send_end() */
	enum ibv_wc_status status; /* this and the next only after a failure */
	uint32_t vendor_code;
};

/* One RDMA read or write. */
struct keel_rdma {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	const void *local;
	uint64_t remote;
	uint32_t lkey, rkey;
};

KEEL_INLINE uint8_t *keel_queues_buffer(const struct keel_queues *queues, uint32_t index)
{
	return queues->buffers + (size_t)index * queues->buffer_size;
}

static inline uint32_t keel_queues_lkey(const struct keel_queues *queues, uint32_t index)
{
	return queues->chunks[index / queues->chunk_buffers]->lkey;
}

static inline void keel_queues_share_cq_slots(struct keel_queues *queues, int added_qps)
{
	queues->qp_count += added_qps;
	queues->signal_interval = queues->spare_cq_slots / (int32_t)MAX(queues->qp_count, 1);
}

enum keel_signal {
	KEEL_SIGNAL_IF_DUE,
	KEEL_SIGNAL_ALWAYS,
	KEEL_SIGNAL_BATCHED, /* never, for a short request that keel_qp_in_batch() allows */
};

KEEL_INLINE int32_t keel_qp_room(const struct keel_qp *qp)
{
	return qp->size - (uint16_t)(qp->head - qp->tail);
}

/* The slots posted since the queue pair was created. Unlike `head`, it has 32 bits. */
KEEL_INLINE uint32_t keel_qp_posted(const struct keel_qp *qp)
{
	return qp->completed_slots + (uint16_t)(qp->head - qp->tail);
}

/* The first PSN of the next request. Only its low 24 bits go on the wire. */
KEEL_INLINE uint32_t keel_qp_next_psn(const struct keel_qp *qp)
{
	return qp->first_psn + keel_qp_posted(qp) + qp->psn_surplus;
}

/* For a one-slot request that is not empty: each MTU of it takes a PSN, also for a read. */
KEEL_INLINE void keel_qp_count_packets(struct keel_qp *qp, uint32_t length)
{
	qp->psn_surplus += (length - 1) >> qp->mtu_shift;
}

KEEL_INLINE int32_t keel_qp_signal_interval(const struct keel_queues *queues,
					    const struct keel_qp *qp)
{
	return qp->full_interval ? qp->size / 2 : MIN(qp->size / 2, queues->signal_interval);
}

KEEL_INLINE void keel_qp_moderate(struct keel_queues *queues, struct keel_qp *qp, bool busy)
{
	queues->full_intervals_left += qp->full_interval;
	qp->full_interval = busy && queues->full_intervals_left;
	queues->full_intervals_left -= qp->full_interval;
}

KEEL_INLINE int32_t keel_qp_until_signal(const struct keel_queues *queues, const struct keel_qp *qp)
{
	return keel_qp_signal_interval(queues, qp) - (uint16_t)(qp->head - qp->signalled);
}

/* Gives back the CQ slots of the batch's requests that were not posted. */
KEEL_INLINE void keel_qp_end_batch(struct keel_queues *queues, struct keel_qp *qp)
{
	queues->cq_slots += (uint16_t)(qp->batch_end - qp->head);
	qp->batch_end = qp->head;
}

/* Accounts for a request, and says whether it is to be signalled. */
KEEL_INLINE bool keel_qp_charge(struct keel_queues *queues, struct keel_qp *qp, int32_t slots,
				enum keel_signal signal)
{
	bool busy;

	if (signal == KEEL_SIGNAL_BATCHED) {
		qp->head += slots;
		return false;
	}
	keel_qp_end_batch(queues, qp);
	qp->batch_end = qp->head += slots;
	queues->cq_slots -= slots;
	/* Unsignalled requests keep their CQ slots while a peer is idle, so they are rationed. */
	if (keel_likely(signal == KEEL_SIGNAL_IF_DUE && keel_qp_until_signal(queues, qp) > 0 &&
			queues->cq_slots >= queues->scarce_cq_slots))
		return false;
	qp->signalled = qp->head;
	/* A job with a thousand connections mostly talks to a few neighbours. */
	busy = ++queues->signals - qp->last_signal <= KEEL_FEW_QPS;
	qp->last_signal = queues->signals;
	if (keel_unlikely(busy != qp->full_interval))
		keel_qp_moderate(queues, qp, busy);
	return true;
}

/*
 * Reserves room for up to `limit` unsignalled one-slot requests, leaving `spare` slots free. It
 * must directly follow a request that was not batched, and the next such request ends the batch.
 */
KEEL_INLINE void keel_qp_reserve_batch(struct keel_queues *queues, struct keel_qp *qp,
				       int32_t limit, int32_t spare)
{
	limit = MIN(limit, MIN(keel_qp_room(qp) - spare, keel_qp_until_signal(queues, qp) - 1));
	limit = MAX(MIN(limit, queues->cq_slots - queues->scarce_cq_slots), 0);
	qp->batch_end = qp->head + limit;
	queues->cq_slots -= limit;
}

KEEL_INLINE bool keel_qp_in_batch(const struct keel_qp *qp)
{
	return qp->head != qp->batch_end;
}

/* Frees the slots before `end`. */
KEEL_INLINE void keel_qp_complete(struct keel_queues *queues, struct keel_qp *qp, uint16_t end)
{
	uint16_t slots = end - qp->tail;

	qp->tail = end;
	qp->completed_slots += slots;
	queues->cq_slots += slots;
	if (qp->awaited && (int16_t)(end - qp->signalled) >= 0) {
		qp->awaited = false;
		queues->awaited_qps--;
	}
}

#endif
