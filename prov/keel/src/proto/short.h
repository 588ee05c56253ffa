/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fast path of RMA: one short buffer that the adapter can write or read at once. Like the one
 * for messages, it either does all that is needed, or changes nothing.
 */
#ifndef KEEL_PROTO_SHORT_H
#define KEEL_PROTO_SHORT_H

#include "core/short.h"
#include "proto/rkey.h"

/* RDMA transfers in flight to one peer, of which each may hold one of the shared bounce buffers. */
#define KEEL_MOST_BOUNCED_TRANSFERS 64

/* Callers fix `write` at compile time. */
struct keel_short_rma {
	bool write;
	void *buffer;
	size_t length;
	fi_addr_t address;
	uint64_t target, key;
	void *context;
	uint64_t flags; /* only FI_COMPLETION and FI_INJECT count */
};

/* Completes the short RMA that the adapter has confirmed. */
void keel_short_rma_confirmed(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer);

/* Makes an ordinary request of one that a fault has cut off. False if memory is short. */
bool keel_short_rma_extend(struct keel_endpoint *endpoint, struct keel_op *op);

/* Sets the rkey and the adapter's address, or returns false. */
KEEL_INLINE bool keel_short_rma_aim(const struct keel_endpoint_peer *peer,
				    const struct keel_short_rma *rma, struct keel_rdma *rdma)
{
	const struct keel_cm *cm = &peer->core.cm;
	const struct keel_kept_grant *kept;

	if (keel_likely(!keel_rkey_needs_grant(peer))) {
		rdma->rkey = keel_region_rkey(rma->key, cm->remote_adapter);
		rdma->remote = rma->target;
		return rdma->rkey;
	}
	kept = keel_rkey_kept(peer, rma->key);
	if (!kept || kept->grant.guard_rkey || kept->grant.needs_flush ||
	    !keel_grant_allows(&kept->grant, rma->target, rma->length, rma->write))
		return false;
	rdma->rkey = kept->grant.iov.rkeys[cm->remote_adapter];
	rdma->remote = kept->grant.iov.address + (rma->target - kept->grant.base);
	return rdma->rkey;
}

KEEL_INLINE bool keel_short_rma_on(enum keel_datapath datapath, struct keel_endpoint *endpoint,
				   struct keel_endpoint_peer *peer,
				   const struct keel_short_rma *rma, enum keel_signal signal)
{
	struct keel_engine *engine = endpoint->engine;
	struct keel_rdma rdma = {.length = rma->length};
	struct keel_op *op;

	if (keel_unlikely(peer->fenced || !engine->ops.free || keel_cq_is_full(endpoint->send_cq) ||
			  !keel_short_rma_aim(peer, rma, &rdma)))
		return false;
	op = keel_pool_take(&engine->ops);
	op->entry = (struct fi_cq_tagged_entry){.op_context = rma->context,
						.flags = FI_RMA | (rma->write ? FI_WRITE : FI_READ),
						.len = rma->length};
	op->flags = rma->flags;
	op->short_rma.target = rma->target;
	op->short_rma.key = rma->key;
	op->transfer.local = rma->buffer;
	op->transfer.remote.length = rma->length;
	if (rma->write)
		keel_copy(op->short_rma.frame + KEEL_INLINE_HEADROOM, rma->buffer, rma->length);
	peer->rma_in_flight++;
	if (rma->flags & FI_INJECT)
		peer->core.pipeline.injects++;
	keel_short_post(datapath, &endpoint->worker, &peer->core, &op->transfer, rdma, rma->write,
			op->short_rma.frame, signal);
	return true;
}

KEEL_INLINE bool keel_short_rma_check_and_post(enum keel_datapath datapath,
					       struct keel_endpoint *endpoint,
					       struct keel_endpoint_peer *peer,
					       const struct keel_short_rma *rma)
{
	int polls = endpoint->engine->polls_until_tick;
	/*
	 * The first since the last poll may be the only one, and the next poll would wait for it.
	 */
	enum keel_signal signal =
		peer->polls_at_short_rma != polls ? KEEL_SIGNAL_ALWAYS : KEEL_SIGNAL_IF_DUE;

	if (keel_unlikely(
		    (!rma->write && peer->rma_in_flight >= KEEL_MOST_BOUNCED_TRANSFERS) ||
		    !keel_short_has_room(datapath, &endpoint->worker, &peer->core, rma->write) ||
		    !keel_short_rma_on(datapath, endpoint, peer, rma, signal)))
		return false;
	keel_demand_note(endpoint, peer);
	peer->polls_at_short_rma = endpoint->engine->polls_until_tick;
	return true;
}

/* For at most KEEL_SHORT_TRANSFER bytes. */
KEEL_INLINE bool keel_short_rma(struct keel_endpoint *endpoint, const struct keel_short_rma *rma)
{
#define KEEL_RMA_ON(datapath)                        \
	if (keel_short_is_on(datapath, &peer->core)) \
		return keel_short_rma_check_and_post(datapath, endpoint, peer, rma);

	struct keel_endpoint_peer *peer = keel_endpoint_peer_at(endpoint, rma->address);

	if (keel_unlikely(!peer || endpoint->orders_rma))
		return false;
	KEEL_DATAPATHS(KEEL_RMA_ON)
	return false;
#undef KEEL_RMA_ON
}

/*
 * For at most KEEL_ONE_BLOCK_WRITE bytes, without a call. The unconfirmed RMA before it has checked
 * the room, and has the service thread watch.
 */
KEEL_INLINE bool keel_short_write_leaf(struct keel_endpoint *endpoint,
				       const struct keel_short_rma *rma)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_at(endpoint, rma->address);

	return keel_likely(peer && keel_short_is_in_batch(&peer->core)) &&
	       keel_short_rma_on(KEEL_BATCHED_DATAPATH, endpoint, peer, rma, KEEL_SIGNAL_BATCHED);
}

#endif
