/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/cache.h"

#include <utlist.h>

static int compare(const struct keel_mr_entry *one, const struct keel_mr_entry *other)
{
	return (one->range.start > other->range.start) - (one->range.start < other->range.start);
}

// NOLINTNEXTLINE: the analyser cannot know the tree's invariants
RB_GENERATE_INTERNAL(keel_cache_tree, keel_mr_entry, node, compare, KEEL_UNUSED static)

/* The lowest entry whose range starts and ends no lower than `least`'s. */
static struct keel_mr_entry *lowest(const struct keel_cache_tree *tree, struct keel_range least)
{
	struct keel_mr_entry *found = NULL;

	for (struct keel_mr_entry *entry = RB_ROOT(tree); entry;) {
		if (entry->range.start >= least.start && entry->range.end >= least.end) {
			found = entry;
			entry = RB_LEFT(entry, node);
		} else {
			entry = RB_RIGHT(entry, node);
		}
	}
	return found;
}

struct keel_mr_entry *keel_cache_overlapping(const struct keel_cache_tree *tree,
					     struct keel_range range)
{
	struct keel_mr_entry *entry = lowest(tree, (struct keel_range){0, range.start + 1});

	return entry && entry->range.start < range.end ? entry : NULL;
}

struct keel_mr_entry *keel_cache_within(const struct keel_cache_tree *tree, struct keel_range range)
{
	struct keel_mr_entry *entry = lowest(tree, (struct keel_range){range.start, 0});

	return entry && entry->range.end <= range.end ? entry : NULL;
}

void keel_cache_insert(struct keel_cache *cache, struct keel_cache_tree *tree,
		       struct keel_mr_entry *entry)
{
	RB_INSERT(keel_cache_tree, tree, entry);
	entry->tree = tree;
	entry->cache = cache;
	cache->entries++;
	cache->bytes += keel_range_length(entry->range);
}

void keel_cache_remove(struct keel_cache *cache, struct keel_mr_entry *entry)
{
	RB_REMOVE(keel_cache_tree, entry->tree, entry);
	if (!entry->users)
		DL_DELETE(cache->idle, entry);
	entry->tree = NULL;
	cache->entries--;
	cache->bytes -= keel_range_length(entry->range);
}
