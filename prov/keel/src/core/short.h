/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Short RDMA transfers, which skip the pipeline. A write goes inline, and most requests are not
 * signalled: any later completion on the lane confirms them. Those that a fault cuts off join the
 * pipeline's transfers, and finish there with FI_EAGAIN unless they have landed.
 */
#ifndef KEEL_CORE_SHORT_H
#define KEEL_CORE_SHORT_H

#include "base/copy.h"
#include "core/session.h"

/* The only one on which writes are posted in batches. */
#define KEEL_BATCHED_DATAPATH KEEL_DATAPATH_MLX5

/* Whether this is the peer's data path, it has a queue pair, and the fast path is open. */
KEEL_INLINE bool keel_short_is_on(enum keel_datapath datapath, const struct keel_peer *peer)
{
	return datapath != KEEL_DATAPATH_SHM &&
	       !keel_lane_is_connectionless(datapath, &peer->lane) &&
	       keel_likely(peer->lane.fast_path == datapath);
}

/* Whether a lane on the fast path takes a short transfer now. */
KEEL_INLINE bool keel_short_has_room(enum keel_datapath datapath, const struct keel_worker *worker,
				     struct keel_peer *peer, bool write)
{
	const struct keel_bounce_pool *pool = &worker->interface.bounce;

	return (write ? peer->cm.takes_writes
		      : peer->lane.read_depth && pool->in_use < pool->plentiful) &&
	       keel_lane_has_room(datapath, &peer->lane);
}

/* Whether a write of one mlx5 block may follow with KEEL_SIGNAL_BATCHED, and so without a call. */
KEEL_INLINE bool keel_short_is_in_batch(const struct keel_peer *peer)
{
	return peer->lane.fast_path == KEEL_BATCHED_DATAPATH && peer->cm.takes_writes &&
	       peer->pipeline.unconfirmable && keel_qp_in_batch(&peer->lane.rc.qp);
}

/*
 * The transfer needs only `local` and its length, and `rdma` its length, `remote` and `rkey`. A
 * write's bytes follow the headroom in `frame`, which has KEEL_SHORT_FRAME bytes.
 */
KEEL_INLINE void keel_short_post(enum keel_datapath datapath, struct keel_worker *worker,
				 struct keel_peer *peer, struct keel_transfer *transfer,
				 struct keel_rdma rdma, bool write, uint8_t *frame,
				 enum keel_signal signal)
{
	struct keel_pipeline *pipeline = &peer->pipeline;
	struct keel_lane *lane = &peer->lane;

	rdma.opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	if (!write) {
		transfer->bounce = (struct keel_tx_packet *)worker->interface.bounce.buffers.free;
		keel_bounce_take(&worker->interface.bounce);
		rdma.local = transfer->bounce->body;
	} else {
		transfer->bounce = NULL;
		rdma.local = frame + KEEL_INLINE_HEADROOM;
	}
	if (datapath == KEEL_DATAPATH_TABLE)
		transfer->end = lane->transport->post_short(lane, transfer, &rdma,
							    signal == KEEL_SIGNAL_ALWAYS);
	else
		transfer->end = keel_rc_post_short_rdma(keel_datapath_driver(datapath), &lane->rc,
							transfer, rdma, frame, signal);
	transfer->next = NULL;
	*pipeline->shorts_end = transfer;
	pipeline->shorts_end = &transfer->next;
	if (signal == KEEL_SIGNAL_BATCHED)
		return;
	pipeline->unconfirmable = signal != KEEL_SIGNAL_ALWAYS;
	if (!pipeline->unconfirmable)
		return;
	keel_session_schedule(peer);
	if (datapath == KEEL_BATCHED_DATAPATH && write)
		keel_session_reserve_batch(datapath, worker, peer);
}

/* The requests up to this position have succeeded. */
KEEL_INLINE void keel_short_confirm(struct keel_peer *peer, uint16_t position)
{
	peer->pipeline.confirmed = position;
	keel_peer_raise(peer, KEEL_PEER_CONFIRMED);
}

/* After KEEL_PEER_CONFIRMED, for the oldest transfers in turn. A read's bytes are then in place. */
KEEL_INLINE bool keel_short_finish(struct keel_worker *worker, struct keel_transfer *transfer,
				   uint16_t confirmed)
{
	if (!transfer || (int16_t)(confirmed - transfer->end) < 0)
		return false;
	if (transfer->bounce) {
		KEEL_ASSUME(transfer->remote.length <= KEEL_SHORT_TRANSFER);
		keel_copy(transfer->local, transfer->bounce->body, transfer->remote.length);
		keel_bounce_put(&worker->interface.bounce, transfer->bounce);
	}
	return true;
}

/* Drops the finished transfers before this one, which may be NULL. */
KEEL_INLINE void keel_short_keep_from(struct keel_peer *peer, struct keel_transfer *transfer)
{
	peer->pipeline.shorts = transfer;
	if (!transfer)
		peer->pipeline.shorts_end = &peer->pipeline.shorts;
}

#endif
