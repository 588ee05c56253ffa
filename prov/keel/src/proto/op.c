/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/op.h"

#include <stdlib.h>

#include "mem/mr_cache.h"
#include "proto/gpu.h"

const uint64_t keel_counted_flags[] = {FI_SEND,	 FI_RECV,	 FI_READ,
				       FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};

bool keel_op_grow_pool(struct keel_engine *engine)
{
	struct keel_pool *pool = &engine->ops;
	size_t index = pool->capacity;
	struct keel_op **larger = engine->ops_by_index;

	if (index == KEEL_MOST_OPS)
		return false;
	if (powerof2(index))
		larger = reallocarray(larger, MAX(2 * index, KEEL_POOL_CHUNK),
				      sizeof(struct keel_op *));
	if (!larger)
		return false;
	engine->ops_by_index = larger;
	if (!keel_pool_grow(pool))
		return false;
	for (struct keel_pool_item *item = pool->free; index < pool->capacity; item = item->next) {
		larger[index] = (struct keel_op *)item;
		larger[index]->index = index;
		index++;
	}
	return true;
}

bool keel_op_copy_buffers(struct keel_op *op)
{
	size_t length = op->buffers.length;

	op->copy = malloc(MAX(length, 1));
	if (!op->copy)
		return false;
	keel_gather(op->copy, &op->buffers, 0, length);
	keel_buffers_set(&op->buffers, op->copy, length);
	return true;
}

void keel_op_blame_peer(struct keel_op *op, const struct keel_endpoint_peer *peer)
{
	const char *explanation = peer->core.explanation;

	/* Only a request that a GPU has failed has one already; a fast path leaves it unset. */
	if (op->error)
		free(op->explanation);
	op->error = peer->core.error;
	op->explanation = strdup(explanation ? explanation : "the peer has closed its endpoint");
}

/* See keel_source_note_stranger(). */
static void give_up_copy(struct keel_op *op)
{
	if ((op->flags & FI_SOURCE_ERR) && !op->error) {
		op->error = FI_EADDRNOTAVAIL;
		op->explanation = op->copy;
		return;
	}
	op->flags &= ~FI_SOURCE_ERR;
	free(op->copy);
}

void keel_op_finish(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_engine *engine = endpoint->engine;
	struct keel_endpoint_peer *peer = op->peer;

	if (peer)
		keel_op_unlink(endpoint, op);
	op->id = 0;
	for (size_t i = 0; op->kind == KEEL_OP_RENDEZVOUS_SEND && i < op->send.registration_count;
	     i++)
		if (op->send.registrations[i])
			keel_mr_cache_release(&engine->resources.mr_cache,
					      op->send.registrations[i]);
	if (keel_unlikely(op->window))
		keel_gpu_close_window(endpoint, op);
	if (op->copy)
		give_up_copy(op);
	if (op->finish)
		op->finish(endpoint, op, peer);
	else
		keel_op_complete(endpoint, op);
}

static struct keel_counter *counter_for(const struct keel_endpoint *endpoint, uint64_t flags)
{
	for (size_t i = 0; i < KEEL_COUNTED_KINDS && endpoint->counts; i++)
		if (flags & keel_counted_flags[i])
			return endpoint->counters[i];
	return NULL;
}

/* A shared context's buffers outlive a closing member, so the application must get them back. */
static bool is_reported(const struct keel_endpoint *endpoint, uint64_t kind)
{
	return !endpoint->closing ||
	       (endpoint->shares_receives && (kind & (FI_RECV | FI_MULTI_RECV)));
}

inline void keel_op_complete(struct keel_endpoint *holder, struct keel_op *op)
{
	/* Only a carrier's requests are sure to have the field set. */
	struct keel_endpoint *endpoint =
		keel_unlikely(holder->channels) ? keel_front_or(op->front, holder) : holder;
	uint64_t kind = op->entry.flags;
	struct keel_cq *cq =
		kind & (FI_SEND | FI_READ | FI_WRITE) ? endpoint->send_cq : endpoint->receive_cq;
	struct keel_counter *counter = counter_for(endpoint, kind);

	/* Probes and discards take no message, so they do not count. */
	if (counter && !(op->flags & (FI_PEEK | FI_DISCARD)) && !endpoint->closing)
		++*(op->error && op->error != FI_EADDRNOTAVAIL ? &counter->errors
							       : &counter->value);
	if ((op->error || (op->flags & FI_COMPLETION)) && cq->share.engine &&
	    is_reported(endpoint, kind)) {
		keel_cq_append(cq, op);
		return;
	}
	if (keel_unlikely(endpoint->keeps_early) && !cq->share.engine && (kind & FI_REMOTE_WRITE) &&
	    (op->flags & FI_COMPLETION)) {
		keel_op_queue_append(&endpoint->early, op);
		return;
	}
	if (op->error)
		free(op->explanation);
	keel_pool_put(&endpoint->engine->ops, op);
}
