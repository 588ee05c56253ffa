/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/pool.h"

#include <stdlib.h>
#include <string.h>

void keel_pool_init(struct keel_pool *pool, size_t item_size)
{
	*pool = (struct keel_pool){.item_size = roundup(item_size, KEEL_CACHE_LINE)};
}

void keel_pool_destroy(struct keel_pool *pool)
{
	while (pool->chunks) {
		struct keel_pool_item *chunk = pool->chunks;

		pool->chunks = chunk->next;
		free(chunk);
	}
}

bool keel_pool_grow(struct keel_pool *pool)
{
	size_t size = KEEL_CACHE_LINE + KEEL_POOL_CHUNK * pool->item_size;
	struct keel_pool_item *chunk = aligned_alloc(KEEL_CACHE_LINE, size);

	if (!chunk)
		return false;
	memset(chunk, 0, size);
	chunk->next = pool->chunks;
	pool->chunks = chunk;
	for (size_t i = KEEL_POOL_CHUNK; i--;)
		keel_pool_put(pool, (char *)chunk + KEEL_CACHE_LINE + i * pool->item_size);
	pool->capacity += KEEL_POOL_CHUNK;
	return true;
}
