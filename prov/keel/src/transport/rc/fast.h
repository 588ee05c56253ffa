/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC transport's data path. With a constant `driver`, only that driver's code is left. */
#ifndef KEEL_TRANSPORT_RC_FAST_H
#define KEEL_TRANSPORT_RC_FAST_H

#include "hca/driver.h"
#include "transport/transport.h"

/* What data leaves free, so that acknowledgements never wait behind it. */
#define KEEL_RC_SPARE_SLOTS 4
#define KEEL_RC_SPARE_CQ_SLOTS 16

/* The longest body that fits one mlx5 WQE block. */
#define KEEL_RC_SHORT_BODY \
	(KEEL_MLX5_BLOCK - KEEL_MLX5_SEGMENT - KEEL_INLINE_HEADROOM - sizeof(struct keel_header))

KEEL_COLD void keel_rc_describe_failure(struct keel_wc wc, struct keel_completion *completion);

KEEL_INLINE bool keel_rc_has_room(const struct keel_rc_lane *lane)
{
	return keel_qp_room(&lane->qp) >= KEEL_MAX_REQUEST_SLOTS + KEEL_RC_SPARE_SLOTS &&
	       lane->rail->queues.cq_slots >= KEEL_MAX_REQUEST_SLOTS + KEEL_RC_SPARE_CQ_SLOTS;
}

KEEL_INLINE bool keel_rc_has_room_for_two(const struct keel_rc_lane *lane)
{
	return keel_qp_room(&lane->qp) > 2 * KEEL_MAX_REQUEST_SLOTS + KEEL_RC_SPARE_SLOTS;
}

/* Must come before a request that the peer can do without. */
static inline void keel_rc_mark_optional(struct keel_rc_lane *lane, uint32_t slots)
{
	uint32_t posted = keel_qp_posted(&lane->qp);

	if (posted != lane->optional_end)
		lane->optional_start = posted;
	lane->optional_end = posted + slots;
}

/* Must follow a post that may have been signalled: some drivers complete sends in a second CQ. */
KEEL_INLINE void keel_rc_watch_sends(enum keel_driver driver, const struct keel_rc_rail *rail)
{
	if (driver != KEEL_DRIVER_MLX5 && rail->queues.awaited_qps)
		rail->interface->pending |= KEEL_PENDING_SEND_CQ;
}

/* The request is signalled if one is due within `signal_within` more. */
KEEL_INLINE void keel_rc_post(enum keel_driver driver, struct keel_rc_lane *lane,
			      struct keel_tx_packet *packet, uint32_t length, int32_t signal_within)
{
	struct keel_rc_rail *rail = lane->rail;
	enum keel_signal signal =
		signal_within && keel_qp_until_signal(&rail->queues, &lane->qp) <= signal_within
			? KEEL_SIGNAL_ALWAYS
			: KEEL_SIGNAL_IF_DUE;

	if (length <= KEEL_INLINE_LIMIT)
		keel_driver_send_inline(driver, &rail->queues, &lane->qp, packet->frame, length,
					signal);
	else
		keel_driver_send_buffer(driver, &rail->queues, &lane->qp, &packet->header, length,
					rail->slabs[packet->slab]->lkey, signal);
	keel_rc_watch_sends(driver, rail);
}

/* Checks the room once for up to `limit` short packets, which keel_rc_post_short() then sends. */
KEEL_INLINE void keel_rc_reserve_batch(struct keel_rc_lane *lane, int32_t limit)
{
	keel_qp_reserve_batch(&lane->rail->queues, &lane->qp, limit,
			      KEEL_MAX_REQUEST_SLOTS + KEEL_RC_SPARE_SLOTS);
}

/* Ends an mlx5 batch that may have been cut short for lack of room. True if it has. */
KEEL_INLINE bool keel_rc_end_short_batch(struct keel_rc_lane *lane)
{
	struct keel_queues *queues = &lane->rail->queues;

	if (!keel_qp_in_batch(&lane->qp) ||
	    keel_qp_signal_interval(queues, &lane->qp) != lane->qp.size / 2)
		return false;
	keel_qp_end_batch(queues, &lane->qp);
	return true;
}

KEEL_INLINE void keel_rc_post_short(enum keel_driver driver, struct keel_rc_lane *lane,
				    struct keel_tx_packet *packet, uint32_t length)
{
	keel_driver_send_inline(driver, &lane->rail->queues, &lane->qp, packet->frame, length,
				KEEL_SIGNAL_BATCHED);
}

KEEL_INLINE struct keel_rdma keel_rc_next_request(const struct keel_lane *lane,
						  const struct keel_transfer *transfer,
						  uint32_t length, uint32_t rkey)
{
	struct keel_tx_packet *bounce = transfer->bounce;

	return (struct keel_rdma){
		.opcode = transfer->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		.length = length,
		.local = (bounce ? bounce->body : (uint8_t *)transfer->local) + transfer->posted,
		.remote = transfer->remote.address + transfer->posted,
		.lkey = (bounce ? lane->rc.rail->slabs[bounce->slab] : transfer->registration->mr)
				->lkey,
		.rkey = rkey,
	};
}

/* Returns the position at which the request ends. */
KEEL_INLINE uint16_t keel_rc_post_short_rdma(enum keel_driver driver, struct keel_rc_lane *lane,
					     struct keel_transfer *transfer, struct keel_rdma rdma,
					     uint8_t *frame, enum keel_signal signal)
{
	struct keel_rc_rail *rail = lane->rail;

	if (rdma.opcode == IBV_WR_RDMA_READ)
		rdma.lkey = rail->slabs[transfer->bounce->slab]->lkey;
	else
		transfer->psn = keel_qp_next_psn(&lane->qp);
	keel_driver_post_short_rdma(driver, &rail->queues, &lane->qp, &rdma, frame, signal);
	keel_rc_watch_sends(driver, rail);
	return lane->qp.head;
}

/* NULL for a completion that is left over from a queue pair that has been destroyed. */
KEEL_INLINE struct keel_lane *keel_rc_lane_with(struct keel_rc_rail *rail, uint32_t qp_number)
{
	struct keel_lane **cached = &rail->cached[qp_number % KEEL_RC_CACHED_LANES],
			 *lane = *cached;

	KEEL_ASSUME(lane);
	if (keel_likely(lane->rc.qp_number == qp_number))
		return lane;
	lane = keel_map_get(&rail->lanes, qp_number);
	if (lane)
		*cached = lane;
	return lane;
}

/* Returns the lane of the next completion if that is a good receive. The packet stays in place. */
KEEL_INLINE struct keel_lane *keel_rc_peek_packet(enum keel_driver driver,
						  struct keel_rc_rail *rail,
						  const struct keel_header **header,
						  uint32_t *length)
{
	struct keel_wc wc;

	if (!keel_driver_peek_receive(driver, &rail->queues, &wc))
		return NULL;
	*header = (const struct keel_header *)wc.data;
	*length = wc.length;
	return keel_rc_lane_with(rail, wc.qp_number);
}

KEEL_INLINE struct keel_header keel_rc_header_of(const struct keel_wc *wc)
{
	return wc->length < sizeof(struct keel_header) ? (struct keel_header){0}
						       : *(const struct keel_header *)wc->data;
}

/* Consumes a completion that a peek has shown, and frees its send slots or its SRQ buffer. */
KEEL_INLINE void keel_rc_take(enum keel_driver driver, struct keel_rc_rail *rail,
			      const struct keel_wc *wc, struct keel_completion *completion)
{
	struct keel_lane *lane = keel_rc_lane_with(rail, wc->qp_number);

	completion->lane = lane;
	if (!lane) {
		completion->kind = KEEL_COMPLETION_IGNORED;
	} else if (wc->kind == KEEL_WC_SENT) {
		completion->kind = KEEL_COMPLETION_SENT;
		completion->position = keel_driver_send_end(&rail->queues, &lane->rc.qp, wc);
		keel_qp_complete(&rail->queues, &lane->rc.qp, completion->position);
	} else if (wc->kind == KEEL_WC_RECEIVED) {
		completion->kind = KEEL_COMPLETION_RECEIVED;
		completion->header = keel_rc_header_of(wc);
	} else {
		keel_rc_describe_failure(*wc, completion);
	}
	keel_driver_consume(driver, &rail->queues, keel_wc_is_receive(wc));
}

#endif
