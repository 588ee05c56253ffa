/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds the cache's trees against a plain list, and measures their depth. */
#include "mem/cache.h"

#include <stdlib.h>

#include "../support.h"

#define PLACES 200

TestSuite(cache, .timeout = TIME_LIMIT);

static bool contains(struct keel_range outer, struct keel_range inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

static bool overlaps(struct keel_range one, struct keel_range other)
{
	return one.start < other.end && other.start < one.end;
}

Test(cache, agrees_with_a_list)
{
	struct keel_mr_entry *entries = calloc(PLACES, sizeof(*entries)), *entry;
	struct keel_cache cache = {0};
	struct keel_cache_tree *tree = cache.trees;

	for (int step = 0; step < 50000; step++) {
		uintptr_t start = random_below(PLACES);
		struct keel_range range = {start, start + 1 + random_below(12)};
		struct keel_mr_entry *overlapping = NULL, *within = NULL;
		size_t count = 0, bytes = 0;
		bool covered = false;

		for (size_t i = PLACES; i--;) {
			if (!entries[i].tree)
				continue;
			count++;
			bytes += keel_range_length(entries[i].range);
			covered |= contains(entries[i].range, range);
			overlapping = overlaps(entries[i].range, range) ? &entries[i] : overlapping;
			within = contains(range, entries[i].range) ? &entries[i] : within;
		}
		entry = keel_cache_find(tree, range);
		cr_assert(entry ? contains(entry->range, range) : !covered, "find, step %d", step);
		cr_assert(keel_cache_overlapping(tree, range) == overlapping, "overlap, step %d",
			  step);
		cr_assert(keel_cache_within(tree, range) == within, "within, step %d", step);
		cr_assert(cache.entries == count && cache.bytes == bytes, "totals, step %d", step);
		if (entry) {
			keel_cache_remove(&cache, entry);
			continue;
		}
		while ((entry = keel_cache_within(tree, range)))
			keel_cache_remove(&cache, entry);
		entries[start] = (struct keel_mr_entry){.range = range, .users = 1};
		keel_cache_insert(&cache, tree, &entries[start]);
	}
	free(entries);
}

/* Ascending addresses are the worst case for a tree that does not balance itself. */
Test(cache, is_shallow_with_100000_entries)
{
	size_t count = 100000, deepest = 0;
	struct keel_mr_entry *entries = calloc(count, sizeof(*entries));
	struct keel_cache cache = {0};

	for (size_t i = 0; i < count; i++) {
		entries[i] = (struct keel_mr_entry){.range = {8 * i, 8 * i + 20}, .users = 1};
		keel_cache_insert(&cache, cache.trees, &entries[i]);
	}
	for (size_t i = 0; i < count; i++) {
		size_t depth = 0;

		cr_assert(keel_cache_find(cache.trees, entries[i].range) == &entries[i], "%zu", i);
		for (struct keel_mr_entry *up = &entries[i]; up; up = RB_PARENT(up, node))
			depth++;
		deepest = MAX(deepest, depth);
	}
	cr_assert_leq(deepest, 33, "more than twice the logarithm");
	free(entries);
}
