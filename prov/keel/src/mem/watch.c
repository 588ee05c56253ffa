/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A watched mapping does not merge with an unwatched one, and mremap() refuses to span two. So
 * whole mappings are watched, together with the neighbours that mprotect() could join to them.
 */
#include "mem/watch.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A process may have 65,530 mappings by default. Its mmap() must never fail for our watches. */
#define MOST_MAPPINGS 32768
#define WATCHES_PER_CENSUS 1024

/* A longer stretch without rights is no guard, but room to grow into. */
#define LARGEST_GUARD (64 << 10)

/* The entries of a page table, with pages of 64 KiB. */
#define MOST_PAGES_PER_HUGE_PAGE 8192
#define MOST_HUGE_PAGES_EXAMINED 128

/* The filter then mistakes one new buffer in 16 for an old one. */
#define MOST_SEEN 2048

static size_t count_mappings(struct keel_mappings *mappings)
{
	struct keel_mapping mapping = {0};
	size_t count = 0;

	while (keel_mappings_find(mappings, mapping.range.end, &mapping))
		count++;
	return count;
}

static bool find_own(struct keel_mappings *mappings, uintptr_t address,
		     struct keel_mapping *mapping)
{
	return keel_mappings_find(mappings, address, mapping) && mapping->range.start <= address &&
	       mapping->own;
}

static enum keel_probe probe_mapping(const struct keel_monitor *monitor, struct keel_range mapping)
{
	return keel_monitor_probe(
		monitor, (struct keel_range){mapping.start, mapping.start + getpagesize()});
}

/*
 * An earlier mapping at these addresses may have gone without an event. Its cache entries fail the
 * probe only while the range is unwatched, so a `fresh` mapping is logged as a change first.
 */
static bool adopt(struct keel_monitor *monitor, struct keel_range mapping, bool fresh)
{
	if (fresh)
		keel_changes_add(monitor->reader.changes, KEEL_CHANGE_ADOPTION, mapping.start,
				 mapping.end);
	return keel_monitor_subscribe(monitor, mapping);
}

/*
 * What lies beyond a stretch without rights is taken to be somebody else's. Neighbours are not
 * probed: that gives an untouched mapping an anon_vma of its own, which keeps it from merging.
 */
static void adopt_neighbours(struct keel_monitor *monitor, struct keel_mappings *mappings,
			     struct keel_mapping last, bool upwards)
{
	struct keel_mapping next;

	while (last.rights &&
	       find_own(mappings, upwards ? last.range.end : last.range.start - 1, &next) &&
	       next.rights != last.rights && adopt(monitor, next.range, true))
		last = next;
}

/* Whether a huge page's worth of the mapping, outside the buffer, is only partly in memory. */
static bool is_sparse(struct keel_range mapping, struct keel_range buffer)
{
	size_t page = getpagesize(), count = MIN(page / sizeof(uint64_t), MOST_PAGES_PER_HUGE_PAGE);
	size_t huge = count * page;
	unsigned char resident[MOST_PAGES_PER_HUGE_PAGE];

	/* Finding out would cost more than registering once more. */
	if (keel_range_length(mapping) >
	    keel_range_length(buffer) + MOST_HUGE_PAGES_EXAMINED * huge)
		return true;
	for (uintptr_t at = roundup(mapping.start, huge); at + huge <= mapping.end; at += huge) {
		size_t present = 0;

		if (at < buffer.end && at + huge > buffer.start)
			continue;
		if (mincore((void *)at, huge, resident))
			return true;
		for (size_t i = 0; i < count; i++)
			present += resident[i] & 1;
		if (present && present < count)
			return true;
	}
	return false;
}

static bool borders_on_reserve(struct keel_mappings *mappings, struct keel_range mapping)
{
	struct keel_mapping next;

	return find_own(mappings, mapping.end, &next) && !next.rights &&
	       keel_range_length(next.range) > LARGEST_GUARD;
}

/* The top bits of the product depend on all of the address. */
static uint64_t *seen_word(struct keel_monitor *monitor, uintptr_t address, uint64_t *bit)
{
	uint64_t hash = address * UINT64_C(0x9e3779b97f4a7c15) >> 49;

	*bit = UINT64_C(1) << hash % 64;
	return &monitor->seen[hash / 64];
}

/*
 * The kernel makes no huge page out of a partly filled one in a watched mapping, and does not join
 * to it what is later mapped over its reserve. So such a mapping is watched only for a buffer's
 * second use.
 */
static bool defers_watch(struct keel_monitor *monitor, struct keel_mappings *mappings,
			 struct keel_range mapping, struct keel_range buffer)
{
	uint64_t bit, *word = seen_word(monitor, buffer.start, &bit);

	if ((*word & bit) || !(borders_on_reserve(mappings, mapping) || is_sparse(mapping, buffer)))
		return false;
	if (++monitor->seen_count % MOST_SEEN == 0)
		memset(monitor->seen, 0, sizeof(monitor->seen));
	*word |= bit;
	return true;
}

static enum keel_watching watch_pages(struct keel_monitor *monitor, struct keel_mappings *mappings,
				      struct keel_range pages, struct keel_pieces *pieces)
{
	struct keel_mapping found[KEEL_MOST_PIECES];
	bool fresh = false;
	size_t count = 0;

	if (++monitor->watch_count % WATCHES_PER_CENSUS == 0)
		monitor->crowded = count_mappings(mappings) > MOST_MAPPINGS;
	if (monitor->crowded)
		return KEEL_WATCH_CROWDED;
	pieces->edges[0] = pages.start;
	do {
		if (count == KEEL_MOST_PIECES ||
		    !find_own(mappings, pieces->edges[count], &found[count]))
			return KEEL_WATCH_REFUSED;
		pieces->edges[count + 1] = MIN(found[count].range.end, pages.end);
	} while (pieces->edges[++count] < pages.end);
	pieces->count = count;
	for (size_t i = 0; i < count; i++) {
		if (probe_mapping(monitor, found[i].range) == KEEL_PROBE_WATCHED)
			continue;
		if (defers_watch(monitor, mappings, found[i].range, pages))
			return KEEL_WATCH_DEFERRED;
		fresh = true;
	}
	for (size_t i = 0; i < count; i++)
		if (!adopt(monitor, found[i].range,
			   probe_mapping(monitor, found[i].range) != KEEL_PROBE_WATCHED))
			return KEEL_WATCH_REFUSED;
	if (fresh) {
		adopt_neighbours(monitor, mappings, found[count - 1], true);
		adopt_neighbours(monitor, mappings, found[0], false);
	}
	return KEEL_WATCH_BEGUN;
}

enum keel_watching keel_watch_pages(struct keel_monitor *monitor, struct keel_range pages,
				    struct keel_pieces *pieces)
{
	struct keel_mappings mappings;
	enum keel_watching result;

	if (!keel_mappings_open(&mappings))
		return KEEL_WATCH_REFUSED;
	pthread_mutex_lock(&monitor->mutex);
	result = watch_pages(monitor, &mappings, pages, pieces);
	pthread_mutex_unlock(&monitor->mutex);
	keel_mappings_close(&mappings);
	return result;
}
