/* SPDX-License-Identifier: BSD-2-Clause */
/* An RC queue pair as a lane: its life, and the requests that are not on the fast path. */
#include "base/clock.h"
#include "hca/pinned.h"
#include "hca/srq.h"
#include "transport/rc/fast.h"
#include "transport/rc/rc.h"

/* Some drivers never raise LAST_WQE_REACHED. */
#define FLUSH_TIMEOUT KEEL_SECOND

static int create_qp(struct keel_lane *lane, const struct keel_port *port)
{
	struct keel_interface *interface = lane->interface;
	int result = keel_rc_open_rail(interface, keel_rc_first_variant(interface, port));
	struct keel_rc_rail *rail = interface->rc.rails[port->adapter->index];

	if (!result && lane->index && interface->resources->hca.adapter_count > 1)
		result = keel_rc_open_flush_page(rail);
	if (result)
		return result;
	if (!keel_map_reserve(&rail->lanes, rail->lanes.count + 1))
		return -ENOMEM;
	lane->rc = (struct keel_rc_lane){.rail = rail};
	result = keel_qp_create(&rail->queues, &lane->rc.qp, port, lane, lane->index);
	/* A bulk lane is not worth the cached registrations. */
	if (keel_is_shortage(-result) && !lane->index &&
	    keel_mr_cache_flush(&interface->resources->mr_cache))
		result = keel_qp_create(&rail->queues, &lane->rc.qp, port, lane, lane->index);
	return result;
}

int keel_rc_lane_open(struct keel_lane *lane)
{
	struct keel_resources *resources = lane->interface->resources;
	const struct keel_port *port = keel_lane_port(lane);
	struct keel_rc_lane *rc = &lane->rc;
	uint64_t start = keel_now();
	int result;

	if (!keel_rc_takes_commands(resources, port->adapter))
		return -ENODEV;
	result = create_qp(lane, port);
	keel_rc_command_returned(resources, port->adapter, -result, start);
	if (result)
		return result;
	rc->qp_number = rc->qp.verbs->qp_num;
	keel_map_put(&rc->rail->lanes, rc->qp_number, lane);
	lane->address = (struct keel_lane_address){rc->qp_number, rc->qp.first_psn, 0, 0};
	if (lane->index && rc->rail->flush_page) {
		lane->address.flush_address = (uintptr_t)rc->rail->flush_page->addr;
		lane->address.flush_rkey = rc->rail->flush_page->rkey;
	}
	lane->datapath = rc->rail->queues.driver == KEEL_DRIVER_MLX5 ? KEEL_DATAPATH_MLX5
								     : KEEL_DATAPATH_VERBS;
	rc->rail->in_use = true;
	if (lane->index)
		return 0;
	lane->interface->stats.srq_growths += keel_srq_follow_senders(&rc->rail->queues);
	keel_rc_start_polling(rc->rail);
	return 0;
}

int keel_rc_lane_connect(struct keel_lane *lane, const struct keel_lane_address *theirs)
{
	const struct keel_port *port = keel_lane_port(lane);
	struct keel_qp_remote remote = {lane->ports.contact.port_address,
					theirs->qp_number,
					theirs->first_psn,
					lane->mtu,
					lane->read_depth,
					lane->patient};
	uint64_t start = keel_now();
	int result = lane->index && theirs->flush_rkey ? keel_rc_open_flush_page(lane->rc.rail) : 0;

	if (!result)
		result = keel_qp_connect(&lane->rc.qp, port, &remote);
	keel_rc_command_returned(lane->interface->resources, port->adapter, -result, start);
	lane->rc.takes_buffers = !result && !lane->index;
	lane->rc.flush_address = theirs->flush_address;
	lane->rc.flush_rkey = theirs->flush_rkey;
	return result;
}

/* Whether a command that began at `start` has to be tried again. */
static bool is_refused(struct keel_lane *lane, int32_t result, uint64_t start)
{
	/* These commands look up no neighbour, so a timeout is the firmware's. */
	int error = result == -ETIMEDOUT ? EBUSY : -MIN(result, 0);

	keel_rc_command_returned(lane->interface->resources, lane->rc.rail->queues.adapter, error,
				 start);
	return keel_refusal_may_pass(error) || error == EIO;
}

enum keel_flush keel_rc_stop_lane(struct keel_lane *lane)
{
	struct keel_rc_lane *rc = &lane->rc;
	uint64_t start = keel_now();

	if (rc->rail->queues.adapter->dead)
		return KEEL_FLUSH_DONE;
	/* Until the adapter has confirmed the error state, old requests may still land. */
	if (!rc->flush_deadline) {
		if (is_refused(lane, keel_qp_stop(&rc->qp), start))
			return KEEL_FLUSH_REFUSED;
		rc->flush_deadline = keel_now() + FLUSH_TIMEOUT;
		/* Unsignalled successes are not flushed, so one more request frees their slots. */
		if (rc->qp.tail != rc->qp.head)
			lane->transport->probe(lane);
		return KEEL_FLUSH_UNDER_WAY;
	}
	return start < rc->flush_deadline && (rc->takes_buffers || rc->qp.tail != rc->qp.head)
		       ? KEEL_FLUSH_UNDER_WAY
		       : KEEL_FLUSH_DONE;
}

enum keel_flush keel_rc_lane_flush(struct keel_lane *lane, uint32_t *expected_psn)
{
	const struct keel_adapter *adapter = lane->rc.rail->queues.adapter;
	enum keel_flush result = keel_rc_stop_lane(lane);
	uint64_t start = keel_now();
	int32_t psn;

	*expected_psn = KEEL_UNKNOWN_PSN;
	if (result != KEEL_FLUSH_DONE || adapter->dead || !adapter->reports_psn)
		return result;
	psn = keel_qp_expected_psn(&lane->rc.qp);
	if (psn >= 0)
		*expected_psn = psn;
	return is_refused(lane, psn, start) ? KEEL_FLUSH_REFUSED : KEEL_FLUSH_DONE;
}

void keel_rc_lane_close(struct keel_lane *lane)
{
	struct keel_rc_lane *rc = &lane->rc;

	rc->rail->cached[rc->qp_number % KEEL_RC_CACHED_LANES] = &keel_rc_no_lane;
	keel_map_remove(&rc->rail->lanes, rc->qp_number);
	keel_qp_destroy(&rc->rail->queues, &rc->qp);
}

size_t keel_rc_backlog(struct keel_lane *lane)
{
	struct keel_queues *queues = &lane->rc.rail->queues;

	return keel_driver_has_wc(queues->driver, queues) ? (size_t)queues->cq->cqe : 0;
}

static bool has_spare_room(const struct keel_rc_lane *lane)
{
	return keel_qp_room(&lane->qp) > 0 && lane->rail->queues.cq_slots > 0;
}

enum keel_delivery keel_rc_delivery(const struct keel_lane *lane)
{
	const struct keel_rc_lane *rc = &lane->rc;
	uint32_t posted = keel_qp_posted(&rc->qp);
	uint32_t required = posted == rc->optional_end ? rc->optional_start : posted;
	uint32_t delivered = rc->has_failed_request ? rc->delivered_end : rc->qp.completed_slots;

	if (delivered == posted)
		return KEEL_DELIVERED_ALL;
	return (int32_t)(required - delivered) > 0 ? KEEL_DELIVERED_PART : KEEL_DELIVERED_REQUIRED;
}

uint32_t keel_rc_next_psn(const struct keel_lane *lane)
{
	return keel_qp_next_psn(&lane->rc.qp);
}

bool keel_rc_post_control(struct keel_lane *lane, struct keel_header header, bool optional)
{
	struct keel_queues *queues = &lane->rc.rail->queues;
	_Alignas(16) uint8_t frame[KEEL_MLX5_BLOCK] = {0};

	if (!has_spare_room(&lane->rc))
		return false;
	if (optional)
		keel_rc_mark_optional(&lane->rc, 1);
	memcpy(frame + KEEL_INLINE_HEADROOM, &header, sizeof(header));
	keel_driver_send_inline(queues->driver, queues, &lane->rc.qp, frame, sizeof(header),
				header.type == KEEL_SESSION_DREQ ? KEEL_SIGNAL_ALWAYS
								 : KEEL_SIGNAL_IF_DUE);
	keel_rc_watch_sends(queues->driver, lane->rc.rail);
	return true;
}

KEEL_INLINE void post_rdma(struct keel_rc_lane *lane, const struct keel_rdma *rdma)
{
	keel_driver_post_rdma(&lane->rail->queues, &lane->qp, rdma);
	keel_rc_watch_sends(lane->rail->queues.driver, lane->rail);
	if (keel_unlikely(!lane->rail->has_packets))
		keel_rc_poll_while_busy(lane->rail);
}

uint16_t keel_rc_post_rdma(struct keel_lane *lane, struct keel_transfer *transfer, uint32_t length,
			   uint32_t rkey)
{
	struct keel_rdma request = keel_rc_next_request(lane, transfer, length, rkey);

	transfer->psn = keel_qp_next_psn(&lane->rc.qp);
	post_rdma(&lane->rc, &request);
	return lane->rc.qp.head;
}

/* On PCIe, a read does not pass the same adapter's earlier writes. */
uint16_t keel_rc_post_flush(struct keel_lane *lane)
{
	struct keel_rc_lane *rc = &lane->rc;
	const struct ibv_mr *page = rc->rail->flush_page;

	post_rdma(rc, &(struct keel_rdma){IBV_WR_RDMA_READ, 1, page->addr, rc->flush_address,
					  page->lkey, rc->flush_rkey});
	return rc->qp.head;
}

/* The peer's adapter answers an empty write even while its process is stopped. */
void keel_rc_probe(struct keel_lane *lane)
{
	static const struct keel_rdma nothing = {.opcode = IBV_WR_RDMA_WRITE};

	if (lane->rc.flush_deadline ? has_spare_room(&lane->rc) : keel_rc_has_room(&lane->rc)) {
		keel_rc_mark_optional(&lane->rc, 1);
		post_rdma(&lane->rc, &nothing);
	}
}

/* The error for a request that is itself at fault, and would fail again; otherwise 0. */
static int request_error(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
		return FI_EACCES;
	case IBV_WC_LOC_LEN_ERR:
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		return FI_EIO;
	default:
		return 0;
	}
}

void keel_rc_describe_failure(struct keel_wc wc, struct keel_completion *completion)
{
	struct keel_rc_lane *lane = &completion->lane->rc;
	struct keel_queues *queues = &lane->rail->queues;

	*completion =
		(struct keel_completion){.kind = KEEL_COMPLETION_FAILED, .lane = completion->lane};
	if (wc.kind == KEEL_WC_SEND_FAILED) {
		completion->position = keel_driver_send_end(queues, &lane->qp, &wc);
		completion->is_request = true;
		completion->error = request_error(wc.status);
		completion->timed_out = wc.status == IBV_WC_RETRY_EXC_ERR;
		keel_qp_complete(queues, &lane->qp, completion->position);
		/* Requests fail in order, so those before the first have reached the peer. */
		if (!lane->has_failed_request)
			lane->delivered_end = lane->qp.completed_slots - 1;
		lane->has_failed_request = true;
	} else if (wc.status == IBV_WC_REM_ABORT_ERR) {
		/* The sender broke off a packet, and will send it again. */
		completion->kind = KEEL_COMPLETION_IGNORED;
	}
	if (wc.status != IBV_WC_WR_FLUSH_ERR && wc.status != IBV_WC_REM_ACCESS_ERR)
		keel_status_text(wc.status, wc.vendor_code, completion->fault);
}
