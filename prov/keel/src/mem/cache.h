/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds registrations by address, and knows which has been idle longest. It makes no verbs call.
 *
 * There is a tree for each adapter and use. No entry of a tree contains another, so they are in
 * order of both start and end, and an ordinary search tree answers questions about ranges.
 */
#ifndef KEEL_MEM_CACHE_H
#define KEEL_MEM_CACHE_H

#include <bsd/sys/tree.h>

#include "hca/port.h"
#include "mem/watch.h"

/* What a transfer does with a buffer. Each is registered with no more access than that. */
enum keel_use {
	KEEL_USE_EXPOSE, /* the peer reads it */
	KEEL_USE_SOURCE, /* of our write */
	KEEL_USE_TARGET, /* of our read */
	KEEL_USES,
};

struct keel_mr_entry {
	struct keel_range range;
	RB_ENTRY(keel_mr_entry) node;
	struct keel_cache_tree *tree;	   /* NULL unless it is cached */
	struct keel_cache *cache;	   /* that has the tree */
	struct keel_mr_entry *prev, *next; /* while it is cached and idle */
	size_t users;
	struct keel_room *room; /* that a region's registration takes */
	bool reused;
	struct ibv_mr *mr;
	struct keel_adapter *adapter;
	uint64_t cost; /* the time that it took to make, if it serves a single transfer */
	/* If it is cached: what tells that its host memory, or its device memory, has gone. */
	struct keel_pieces pieces;
	struct keel_entry_owner {
		uintptr_t address;
		uint64_t id;
		uint8_t gpu;
	} owner;
};

RB_HEAD(keel_cache_tree, keel_mr_entry);

struct keel_cache {
	struct keel_cache_tree trees[KEEL_MAX_PORTS * KEEL_USES];
	struct keel_mr_entry *idle; /* the least recently used first */
	size_t entries, bytes;
};

KEEL_INLINE struct keel_cache_tree *
keel_cache_tree(struct keel_cache *cache, const struct keel_adapter *adapter, enum keel_use use)
{
	return &cache->trees[adapter->index * KEEL_USES + use];
}

/* An entry that contains the range, or NULL. */
KEEL_INLINE struct keel_mr_entry *keel_cache_find(const struct keel_cache_tree *tree,
						  struct keel_range range)
{
	struct keel_mr_entry *entry = RB_ROOT(tree);

	while (entry) {
		if (range.start < entry->range.start)
			entry = RB_LEFT(entry, node);
		else if (range.end > entry->range.end)
			entry = RB_RIGHT(entry, node);
		else
			break;
	}
	return entry;
}

/* The lowest entry that shares a byte with the range, or that lies within it; or NULL. */
struct keel_mr_entry *keel_cache_overlapping(const struct keel_cache_tree *tree,
					     struct keel_range range);
struct keel_mr_entry *keel_cache_within(const struct keel_cache_tree *tree,
					struct keel_range range);

/* The entry must have a user, and neither contain another nor lie within one. */
void keel_cache_insert(struct keel_cache *cache, struct keel_cache_tree *tree,
		       struct keel_mr_entry *entry);
void keel_cache_remove(struct keel_cache *cache, struct keel_mr_entry *entry);

#endif
