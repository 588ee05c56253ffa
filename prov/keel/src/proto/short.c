/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/short.h"

void keel_short_rma_confirmed(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	struct keel_cq *cq = endpoint->send_cq;
	/* The flags of a request that keel_op_complete() would only put in the CQ. */
	uint64_t plain = !endpoint->counts && !endpoint->closing && cq->share.engine ? FI_COMPLETION
										     : UINT64_MAX;
	struct keel_transfer *transfer = peer->core.pipeline.shorts;
	uint16_t confirmed = peer->core.pipeline.confirmed;
	size_t count = 0, bytes = 0;

	for (; keel_short_finish(&endpoint->worker, transfer, confirmed); count++) {
		struct keel_op *op = container_of(transfer, struct keel_op, transfer);

		transfer = transfer->next;
		bytes += op->entry.len;
		op->error = 0;
		op->source = FI_ADDR_NOTAVAIL;
		if (keel_likely(op->flags == plain)) {
			keel_cq_append(cq, op);
		} else {
			peer->core.pipeline.injects -= !!(op->flags & FI_INJECT);
			keel_op_complete(endpoint, op);
		}
	}
	keel_short_keep_from(&peer->core, transfer);
	peer->rma_in_flight -= count;
	peer->core.lane.traffic->other_bytes += bytes;
	endpoint->worker.interface.stats.rma_by_adapter += count;
	endpoint->worker.interface.stats.rma_bytes += bytes;
}

/*
 * A fenced request starts once it heads the peer's list, so a short access that is taken up again
 * goes in front of it. A head that has already started keeps its place.
 */
static void link_as_oldest(struct keel_op *op, struct keel_endpoint_peer *peer)
{
	struct keel_op *started =
		peer->initiated && peer->initiated->state != KEEL_OP_READY ? peer->initiated : NULL;

	op->peer = peer;
	DL_APPEND_ELEM2(peer->initiated, started, op, peer_prev, peer_next);
}

bool keel_short_rma_extend(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(keel_lane_peer(op->transfer.lane));
	struct keel_target target = {op->short_rma.target, op->entry.len, op->short_rma.key};
	bool copies = (op->flags & FI_INJECT) && op->transfer.write, has_data = true;

	keel_op_extend(op, KEEL_OP_RMA);
	op->state = KEEL_OP_WAIT_TRANSFER;
	op->end = target.length;
	keel_buffers_set(&op->buffers,
			 copies ? op->short_rma.frame + KEEL_INLINE_HEADROOM : op->transfer.local,
			 op->end);
	if (copies)
		has_data = keel_op_copy_buffers(op);
	op->transfer.local = op->buffers.parts[0].iov_base;
	op->transfer.revocable = keel_rkey_needs_grant(peer);
	link_as_oldest(op, peer);
	keel_op_assign_id(endpoint->engine, op);
	memset(&op->rma, 0, sizeof(op->rma));
	op->rma.access = (struct keel_access){.id = op->id, .target_count = 1};
	op->rma.targets[0] = target;
	endpoint->queued_requests++;
	endpoint->worker.interface.stats.rma_bytes += op->end;
	return has_data;
}
