/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The data path of any driver. With a constant `driver`, only that one's code is left.
 * Before posting, the caller checks for room in the queue pair and for CQ slots.
 */
#ifndef KEEL_HCA_DRIVER_H
#define KEEL_HCA_DRIVER_H

#include "hca/mlx4.h"
#include "hca/mlx5.h"
#include "hca/verbs.h"

KEEL_INLINE void keel_driver_send_inline(enum keel_driver driver, struct keel_queues *queues,
					 struct keel_qp *qp, void *frame, uint32_t length,
					 enum keel_signal signal)
{
	if (driver == KEEL_DRIVER_MLX5)
		keel_mlx5_send_inline(queues, qp, frame, length, signal);
	else
		keel_verbs_send(queues, qp, (uint8_t *)frame + KEEL_INLINE_HEADROOM, length, 0,
				IBV_SEND_INLINE, signal);
}

KEEL_INLINE void keel_driver_send_buffer(enum keel_driver driver, struct keel_queues *queues,
					 struct keel_qp *qp, const void *data, uint32_t length,
					 uint32_t lkey, enum keel_signal signal)
{
	keel_qp_count_packets(qp, length);
	if (driver == KEEL_DRIVER_MLX5)
		keel_mlx5_send_buffer(queues, qp, data, length, lkey, signal);
	else
		keel_verbs_send(queues, qp, data, length, lkey, 0, signal);
}

/* Always signalled. */
KEEL_INLINE void keel_driver_post_rdma(struct keel_queues *queues, struct keel_qp *qp,
				       const struct keel_rdma *transfer)
{
	if (transfer->length)
		keel_qp_count_packets(qp, transfer->length);
	if (queues->driver == KEEL_DRIVER_MLX5)
		keel_mlx5_post_rdma(queues, qp, transfer, KEEL_SIGNAL_ALWAYS);
	else
		keel_verbs_post_rdma(queues, qp, transfer, 0, KEEL_SIGNAL_ALWAYS);
}

/* At most KEEL_SHORT_TRANSFER bytes. A write goes inline, and its `local` lies in `frame`. */
KEEL_INLINE void keel_driver_post_short_rdma(enum keel_driver driver, struct keel_queues *queues,
					     struct keel_qp *qp, const struct keel_rdma *transfer,
					     uint8_t *frame, enum keel_signal signal)
{
	bool writes = transfer->opcode == IBV_WR_RDMA_WRITE;

	if (driver != KEEL_DRIVER_MLX5)
		keel_verbs_post_rdma(queues, qp, transfer, writes ? IBV_SEND_INLINE : 0, signal);
	else if (writes)
		keel_mlx5_write_inline(queues, qp, transfer, frame, signal);
	else
		keel_mlx5_post_rdma(queues, qp, transfer, signal);
}

KEEL_INLINE bool keel_driver_has_wc(enum keel_driver driver, struct keel_queues *queues)
{
	return driver == KEEL_DRIVER_VERBS ? keel_verbs_has_wc(queues)
					   : keel_direct_has_wc(&queues->direct);
}

/* Both peeks show the same completion again until it is consumed. */
KEEL_INLINE bool keel_driver_peek(enum keel_driver driver, struct keel_queues *queues,
				  struct keel_wc *wc)
{
	if (driver == KEEL_DRIVER_MLX4)
		return keel_mlx4_peek(queues, wc);
	return driver == KEEL_DRIVER_MLX5 ? keel_mlx5_peek(queues, wc)
					  : keel_verbs_peek(queues, wc);
}

KEEL_INLINE bool keel_driver_peek_receive(enum keel_driver driver, struct keel_queues *queues,
					  struct keel_wc *wc)
{
	if (driver == KEEL_DRIVER_MLX4)
		return keel_mlx4_peek_receive(queues, wc);
	return driver == KEEL_DRIVER_MLX5 ? keel_mlx5_peek_receive(queues, wc)
					  : keel_verbs_peek_receive(queues, wc);
}

/* For the mlx4 driver, whose sends complete in a CQ that the other peeks do not read. */
KEEL_INLINE bool keel_driver_peek_send(struct keel_queues *queues, struct keel_wc *wc)
{
	return queues->awaited_qps && keel_verbs_peek(queues, wc);
}

/* The position after the last slot of the send that completed or failed. */
KEEL_INLINE uint16_t keel_driver_send_end(const struct keel_queues *queues,
					  const struct keel_qp *qp, const struct keel_wc *wc)
{
	return queues->driver == KEEL_DRIVER_MLX5 ? keel_mlx5_request_end(qp, wc->position)
						  : wc->position;
}

KEEL_INLINE bool keel_wc_is_receive(const struct keel_wc *wc)
{
	return wc->kind != KEEL_WC_SENT && wc->kind != KEEL_WC_SEND_FAILED;
}

/* Also gives a receive's buffer back to the SRQ. */
KEEL_INLINE void keel_driver_consume(enum keel_driver driver, struct keel_queues *queues,
				     bool receive)
{
	if (driver == KEEL_DRIVER_MLX5 && receive) {
		keel_direct_consume_receive(driver, queues, keel_mlx5_cqe(queues)->index);
	} else if (driver == KEEL_DRIVER_MLX5) {
		/* Release it at once, as the CQ slots that it returns must be free entries. */
		keel_direct_advance(driver, &queues->direct);
		keel_direct_release_cqes(&queues->direct);
	} else if (driver == KEEL_DRIVER_MLX4 && receive) {
		keel_direct_consume_receive(driver, queues, keel_mlx4_cqe(queues)->index);
	} else {
		keel_verbs_consume(queues, receive);
	}
}

#endif
