/* SPDX-License-Identifier: BSD-2-Clause */
/* The DC transport's data path. */
#ifndef KEEL_TRANSPORT_DC_FAST_H
#define KEEL_TRANSPORT_DC_FAST_H

#include "transport/dc/dc.h"
#include "transport/rc/fast.h"

/* The requests after which a lane gives its initiator up, if others wait. */
#define KEEL_DC_QUOTA 32

/* Each poll looks at the lanes that wait, so past so many the application has to. */
#define KEEL_DC_SHORT_QUEUE 256

/* Most lanes send a packet or two, and only a completion lets the next have their initiator. */
#define KEEL_DC_SIGNALLED_POSTS 4

/* Whether the lane has an initiator, and its turn. A yes holds until another lane asks. */
KEEL_INLINE bool keel_dc_may_post(struct keel_lane *lane)
{
	const struct keel_dc_lane *dc = &lane->dc;

	if (keel_unlikely(!dc->initiator))
		return keel_dc_borrow(lane);
	return keel_likely(!dc->port->waiting) || dc->posts < KEEL_DC_QUOTA;
}

/* For a lane that may not post: whether few enough others wait that packets may wait with it. */
KEEL_INLINE bool keel_dc_turn_is_near(const struct keel_dc_lane *lane)
{
	return lane->port->waiting_count <= KEEL_DC_SHORT_QUEUE;
}

KEEL_INLINE enum keel_signal keel_dc_count_post(struct keel_dc_lane *lane)
{
	return lane->posts++ < KEEL_DC_SIGNALLED_POSTS || lane->port->waiting ? KEEL_SIGNAL_ALWAYS
									      : KEEL_SIGNAL_IF_DUE;
}

KEEL_INLINE void keel_dc_post(struct keel_dc_lane *lane, struct keel_tx_packet *packet,
			      uint32_t length)
{
	struct keel_rc_rail *rail = lane->rc.rail;
	enum keel_signal signal = keel_dc_count_post(lane);

	if (length <= KEEL_INLINE_LIMIT)
		keel_dc_send_inline(&rail->queues, &lane->rc.qp, &lane->route.address,
				    packet->frame, length, signal);
	else
		keel_dc_send_buffer(&rail->queues, &lane->rc.qp, &lane->route.address,
				    &packet->header, length, rail->slabs[packet->slab]->lkey,
				    signal);
}

/* As keel_rc_reserve_batch(), for a lane that has its initiator to itself. */
KEEL_INLINE void keel_dc_reserve_batch(struct keel_dc_lane *lane, int32_t limit)
{
	struct keel_qp *qp = &lane->rc.qp;
	uint16_t odd;

	if (lane->posts < KEEL_DC_SIGNALLED_POSTS || lane->port->waiting)
		return;
	keel_rc_reserve_batch(&lane->rc, limit * KEEL_DC_SHORT_SLOTS);
	odd = (uint16_t)(qp->batch_end - qp->head) % KEEL_DC_SHORT_SLOTS;
	qp->batch_end -= odd;
	lane->rc.rail->queues.cq_slots += odd;
}

KEEL_INLINE void keel_dc_post_short(struct keel_dc_lane *lane, struct keel_tx_packet *packet,
				    uint32_t length)
{
	keel_dc_send_inline(&lane->rc.rail->queues, &lane->rc.qp, &lane->route.address,
			    packet->frame, length, KEEL_SIGNAL_BATCHED);
}

static inline bool keel_dc_has_spare_room(const struct keel_dc_lane *lane)
{
	return keel_qp_room(&lane->rc.qp) >= KEEL_DC_SHORT_SLOTS &&
	       lane->rc.rail->queues.cq_slots >= KEEL_DC_SHORT_SLOTS;
}

static inline void keel_dc_read_guard(struct keel_dc_lane *lane, bool fenced)
{
	const struct keel_rdma read = {IBV_WR_RDMA_READ,     sizeof(lane->guard->theirs),
				       &lane->guard->theirs, lane->route.guard_address,
				       lane->guard_lkey,     lane->route.guard_rkey};

	lane->posts++;
	keel_dc_read(&lane->rc.rail->queues, &lane->rc.qp, &lane->route.address, &read, fenced);
}

/* NULL for a packet of a lane that has closed. Such a packet may come at any time. */
KEEL_INLINE const struct keel_dc_slot *keel_dc_slot_for(const struct keel_rc_rail *rail,
							uint32_t sender_id)
{
	const struct keel_dc_senders *senders = rail->senders;
	uint32_t index = sender_id % KEEL_DC_SLOTS;

	return keel_likely(index < senders->count && senders->slots[index].sender_id == sender_id)
		       ? &senders->slots[index]
		       : NULL;
}

/* As keel_rc_peek_packet(), for a rail with the mlx5 driver. */
KEEL_INLINE struct keel_lane *keel_dc_peek_packet(const struct keel_rc_rail *rail,
						  const struct keel_header **header,
						  uint32_t *length)
{
	const struct keel_dc_slot *slot;
	struct keel_wc wc;

	if (!keel_mlx5_peek_dc_receive(&rail->queues, &wc))
		return NULL;
	*header = (const struct keel_header *)wc.data;
	*length = wc.length;
	slot = keel_dc_slot_for(rail, wc.immediate);
	return keel_likely(slot && slot->state == KEEL_DC_OPEN) ? slot->lane : NULL;
}

/* As keel_rc_take(), for a rail with the mlx5 driver. A parked lane's packet is not consumed. */
KEEL_INLINE void keel_dc_take(struct keel_rc_rail *rail, const struct keel_wc *wc,
			      struct keel_completion *completion)
{
	const struct keel_dc_slot *slot;

	if (wc->kind != KEEL_WC_RECEIVED_BY_DC) {
		keel_rc_take(KEEL_DRIVER_MLX5, rail, wc, completion);
		if (completion->kind == KEEL_COMPLETION_SENT &&
		    completion->lane->datapath == KEEL_DATAPATH_DC)
			keel_dc_sent(completion);
		return;
	}
	slot = keel_dc_slot_for(rail, wc->immediate);
	if (slot && slot->state == KEEL_DC_PARKED) {
		completion->kind = KEEL_COMPLETION_PARKED;
		completion->parked_id = slot->parked_id;
		return;
	}
	if (slot && slot->state == KEEL_DC_OPEN) {
		completion->kind = KEEL_COMPLETION_RECEIVED;
		completion->lane = slot->lane;
		completion->header = keel_rc_header_of(wc);
	} else {
		completion->kind = KEEL_COMPLETION_IGNORED;
		rail->interface->stats.late_packets++;
	}
	keel_driver_consume(KEEL_DRIVER_MLX5, &rail->queues, true);
}

#endif
