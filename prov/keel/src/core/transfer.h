/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's RDMA transfers: cuts them into work requests, and resumes them after a fault. */
#ifndef KEEL_CORE_TRANSFER_H
#define KEEL_CORE_TRANSFER_H

#include "core/session.h"

/* Gives a transfer a bounce buffer or a registration, and posts or queues it. */
void keel_pipeline_add(struct keel_peer *peer, struct keel_transfer *transfer);

/* False if the send queue has held something back. */
bool keel_pipeline_post(struct keel_peer *peer);

/* For an open session: whether a new transfer's first request would be posted now. */
bool keel_pipeline_has_room(const struct keel_peer *peer);

/* The request that ends at this position has succeeded, or is at fault. False if it is no RDMA. */
void keel_pipeline_complete(struct keel_peer *peer, uint16_t position);
bool keel_pipeline_blame(struct keel_peer *peer, uint16_t position, int error);

/* After a drain: fails the blamed transfers, or all with `error`, and rewinds the reads. */
void keel_pipeline_rewind(struct keel_peer *peer, int error);

/* Rewinds the writes to where the peer says that they stopped. True if any had got further. */
bool keel_pipeline_rewind_writes(struct keel_peer *peer, struct keel_receipt receipt);

#endif
