/* SPDX-License-Identifier: BSD-2-Clause */
/* Objects of one size, on a free list that grows in chunks. An item's first word links it. */
#ifndef KEEL_BASE_POOL_H
#define KEEL_BASE_POOL_H

#include "base/compiler.h"

struct keel_pool_item {
	struct keel_pool_item *next;
} __attribute__((may_alias));

struct keel_pool {
	struct keel_pool_item *free;
	struct keel_pool_item *chunks;
	size_t item_size;
	size_t capacity;
};

#define KEEL_POOL_CHUNK 64

void keel_pool_init(struct keel_pool *pool, size_t item_size);
void keel_pool_destroy(struct keel_pool *pool);
KEEL_COLD bool keel_pool_grow(struct keel_pool *pool);

/* The free list must not be empty. */
KEEL_INLINE void *keel_pool_take(struct keel_pool *pool)
{
	struct keel_pool_item *item = pool->free;

	pool->free = item->next;
	return item;
}

/* For objects that are linked already. */
KEEL_INLINE void keel_pool_put_chain(struct keel_pool *pool, void *first, void *last)
{
	((struct keel_pool_item *)last)->next = pool->free;
	pool->free = first;
}

KEEL_INLINE void keel_pool_put(struct keel_pool *pool, void *object)
{
	keel_pool_put_chain(pool, object, object);
}

#endif
