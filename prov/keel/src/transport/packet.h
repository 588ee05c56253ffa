/* SPDX-License-Identifier: BSD-2-Clause */
/* The buffers in which a session builds its packets, and keeps them until they are acknowledged. */
#ifndef KEEL_TRANSPORT_PACKET_H
#define KEEL_TRANSPORT_PACKET_H

#include "base/pool.h"
#include "hca/queues.h"
#include "transport/wire.h"

struct keel_tx_packet {
	struct keel_tx_packet *next;
	uint32_t length; /* with the header */
	uint32_t slab;	 /* of a bounce buffer */
	uint8_t frame[KEEL_INLINE_HEADROOM];
	struct keel_header header;
	uint8_t body[];
} __attribute__((may_alias));

_Static_assert(offsetof(struct keel_tx_packet, frame) % 16 == 0, "see KEEL_INLINE_HEADROOM");

/* Of a bounce buffer, and of a receive buffer. */
#define KEEL_BUFFER_SIZE roundup(sizeof(struct keel_tx_packet) + KEEL_MAX_BODY, KEEL_CACHE_LINE)

/* Registered buffers, for packets too long to go inline and for short RDMA. They come in slabs. */
struct keel_bounce_pool {
	struct keel_pool buffers;
	uint32_t in_use;
	uint32_t plentiful; /* while fewer are in use, any session may take another */
	uint32_t scarce;    /* while more are in use, each packet asks for an acknowledgement */
};

static inline void keel_bounce_add_slab(struct keel_bounce_pool *pool, void *slab, uint32_t index,
					uint32_t count)
{
	for (size_t i = count; i--;) {
		struct keel_tx_packet *packet = (void *)((uint8_t *)slab + i * KEEL_BUFFER_SIZE);

		packet->slab = index;
		keel_pool_put(&pool->buffers, packet);
	}
	pool->scarce = count / 4 * 3;
	pool->plentiful += pool->scarce;
}

/* The pool must not be empty. */
KEEL_INLINE void keel_bounce_take(struct keel_bounce_pool *pool)
{
	keel_pool_take(&pool->buffers);
	pool->in_use++;
}

KEEL_INLINE void keel_bounce_put(struct keel_bounce_pool *pool, struct keel_tx_packet *packet)
{
	keel_pool_put(&pool->buffers, packet);
	pool->in_use--;
}

#endif
