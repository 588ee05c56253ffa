/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a request, up to its one completion. */
#ifndef KEEL_PROTO_OP_H
#define KEEL_PROTO_OP_H

#include "proto/types.h"

KEEL_COLD bool keel_op_grow_pool(struct keel_engine *engine);

/* Makes sure that the next keel_op_new() finds a free request. False if memory is short. */
KEEL_INLINE bool keel_op_available(struct keel_engine *engine)
{
	return keel_likely(engine->ops.free) || keel_op_grow_pool(engine);
}

/* Sets the fields that all kinds share and a fast path left unset. A free request's id is 0. */
KEEL_INLINE void keel_op_extend(struct keel_op *op, enum keel_op_kind kind)
{
	KEEL_ASSERT(!op->id && !op->peer);
	op->fast_limit = op->overflow = op->offset = 0;
	op->error = op->status = 0;
	op->source = FI_ADDR_NOTAVAIL;
	op->kind = kind;
	op->state = KEEL_OP_READY;
	op->indexed = op->owed = false;
	op->explanation = op->copy = NULL;
	op->finish = NULL;
	op->front = NULL;
}

/* Needs keel_op_available(). The caller sets the buffers, and the fields of the kind. */
KEEL_INLINE struct keel_op *keel_op_new(struct keel_engine *engine, enum keel_op_kind kind,
					void *context, uint64_t entry_flags, uint64_t flags)
{
	struct keel_op *op = keel_pool_take(&engine->ops);

	op->entry = (struct fi_cq_tagged_entry){.op_context = context, .flags = entry_flags};
	op->flags = flags;
	keel_op_extend(op, kind);
	return op;
}

/* An id is a serial number above the request's index, so that a lookup takes no search. */
#define KEEL_MOST_OPS (UINT64_C(1) << 26)

/* The peer's packets refer to the request by this id. */
static inline void keel_op_assign_id(struct keel_engine *engine, struct keel_op *op)
{
	engine->last_id += KEEL_MOST_OPS;
	op->id = engine->last_id | op->index | UINT64_C(1) << 63;
}

/* Whether it is a send, an RMA or an atomic that this endpoint has started. */
KEEL_INLINE bool keel_op_is_ours(const struct keel_op *op)
{
	return op->kind == KEEL_OP_SEND || op->kind == KEEL_OP_RENDEZVOUS_SEND ||
	       op->kind == KEEL_OP_RMA;
}

KEEL_INLINE struct keel_op **keel_op_list(const struct keel_op *op)
{
	return keel_op_is_ours(op) ? &op->peer->initiated : &op->peer->served;
}

/* Lists the request with its peer, so that it fails if the peer goes. */
KEEL_INLINE void keel_op_link(struct keel_op *op, struct keel_endpoint_peer *peer)
{
	struct keel_op **list;

	KEEL_ASSERT(!op->peer);
	op->peer = peer;
	list = keel_op_list(op);
	DL_APPEND2(*list, op, peer_prev, peer_next);
}

KEEL_INLINE void keel_op_unlink(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_op **list = keel_op_list(op);

	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
	DL_DELETE2(*list, op, peer_prev, peer_next);
	op->peer = NULL;
	if (keel_unlikely(op->indexed))
		keel_taglist_remove(&endpoint->cancels.index, &op->by_context);
}

/* The request with this id, if it belongs to the packet's sender. The caller checks its state. */
static inline struct keel_op *keel_op_find(struct keel_endpoint *endpoint,
					   const struct keel_packet *packet, uint64_t id)
{
	const struct keel_engine *engine = endpoint->engine;
	size_t index = id % KEEL_MOST_OPS;
	struct keel_op *op = index < engine->ops.capacity ? engine->ops_by_index[index] : NULL;

	return op && id && op->id == id && op->peer == keel_endpoint_peer_of(packet->peer) ? op
											   : NULL;
}

/* Replaces the application's host buffers by a copy. False if memory is short. */
bool keel_op_copy_buffers(struct keel_op *op);

/* Frees what an unqueued request holds, and completes it. It must have had keel_op_extend(). */
void keel_op_finish(struct keel_endpoint *endpoint, struct keel_op *op);

/* Updates the request's counter, and puts the request in its CQ or back in the pool. */
void keel_op_complete(struct keel_endpoint *holder, struct keel_op *op);

/* Gives a request the error and explanation of a peer that is gone. */
void keel_op_blame_peer(struct keel_op *op, const struct keel_endpoint_peer *peer);

/* Keeps the request from being counted or reported. */
static inline void keel_op_silence(struct keel_op *op)
{
	op->flags = op->entry.flags = 0;
}

KEEL_INLINE void keel_cq_append_chain(struct keel_cq *cq, struct keel_op *first,
				      struct keel_op *last, size_t count)
{
	last->next = NULL;
	*cq->end = first;
	cq->end = &last->next;
	cq->room -= (ssize_t)count;
}

KEEL_INLINE void keel_cq_append(struct keel_cq *cq, struct keel_op *op)
{
	keel_cq_append_chain(cq, op, op, 1);
}

KEEL_INLINE struct keel_op *keel_cq_take(struct keel_cq *cq)
{
	struct keel_op *op = cq->first;

	cq->first = op->next;
	if (!cq->first)
		cq->end = &cq->first;
	cq->room++;
	return op;
}

/* Copies completions to the application, up to the first error. `sources` may be NULL. */
KEEL_INLINE size_t keel_cq_copy_out(struct keel_cq *cq, void *entries, size_t count,
				    size_t entry_size, fi_addr_t *sources)
{
	size_t copied = 0;

	for (; copied < count && cq->first && !cq->first->error; copied++) {
		struct keel_op *op = keel_cq_take(cq);

		memcpy((uint8_t *)entries + copied * entry_size, &op->entry, entry_size);
		if (sources)
			sources[copied] = op->source;
		keel_pool_put(&cq->share.engine->ops, op);
	}
	return copied;
}

/* Completions are never dropped, so a full CQ only refuses new operations. */
KEEL_INLINE bool keel_cq_is_full(const struct keel_cq *cq)
{
	return cq->room <= 0;
}

#endif
