/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's RDMA transfers: cuts them into work requests, and resumes them after a fault. */
#ifndef KEEL_CORE_TRANSFER_H
#define KEEL_CORE_TRANSFER_H

#include "core/session.h"

KEEL_INLINE struct keel_buffer_use keel_transfer_buffer(const struct keel_peer *peer,
							const struct keel_transfer *transfer)
{
	/* RMA is never copied by choice: packets would wait for the target to poll. */
	return (struct keel_buffer_use){
		peer->lane.adapter,	      transfer->local,
		transfer->remote.length,      transfer->write ? KEEL_USE_SOURCE : KEEL_USE_TARGET,
		.may_copy = !transfer->whole, .gpu = transfer->gpu};
}

/* Whether the lane could carry the transfer, given a registration on its adapter. */
KEEL_INLINE bool keel_pipeline_takes(const struct keel_peer *peer,
				     const struct keel_transfer *transfer)
{
	return transfer->remote.rkeys[peer->cm.remote_adapter] &&
	       (!transfer->whole || transfer->remote.length <= peer->lane.max_transfer) &&
	       (transfer->write ? peer->cm.takes_writes : peer->lane.read_depth);
}

/* Registers a transfer's buffer on the lane's adapter. If it cannot, the transfer has failed. */
bool keel_pipeline_register(struct keel_peer *peer, struct keel_transfer *transfer);

/* Gives a transfer a bounce buffer or a registration if it has none, and posts or queues it. */
void keel_pipeline_add(struct keel_peer *peer, struct keel_transfer *transfer);

/* False if the send queue has held something back. */
bool keel_pipeline_post(struct keel_peer *peer);

/* Posts a signalled request behind the short transfers. False if the send queue is full. */
bool keel_pipeline_ask_for_confirmation(struct keel_peer *peer);

/* For an open session: whether a new transfer's first request would be posted now. */
bool keel_pipeline_has_room(struct keel_peer *peer);

/* The request that ends at this position has succeeded, or is at fault. False if it is no RDMA. */
void keel_pipeline_complete(struct keel_peer *peer, uint16_t position);
bool keel_pipeline_blame(struct keel_peer *peer, uint16_t position, int error);

/*
 * After a drain: fails the blamed transfers, or all with `error`, and rewinds the reads. A bulk
 * lane keeps only the writes that need a receipt, and hands the rest back with FI_EAGAIN.
 */
void keel_pipeline_rewind(struct keel_peer *peer, int error);

/* Rewinds the writes to where the peer says that they stopped. True if any had got further. */
bool keel_pipeline_rewind_writes(struct keel_peer *peer, struct keel_receipt receipt);

#endif
