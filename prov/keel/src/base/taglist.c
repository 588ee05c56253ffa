/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The indexes hold numbers, not pointers. Removing an entry only clears its number's slot in one
 * array, and an index takes in new entries and drops removed ones when a search next uses it. So an
 * index that is no longer needed costs no time.
 */
#include "base/taglist.h"

#include <stdlib.h>

#include "base/map.h"

/* Passing over this many entries costs about as much as using an index. */
#define FREE_STEPS 8

/* Building an index costs about as much as this many scans. */
#define SCANS_PER_INDEX 2

#define FEWEST_NUMBERS 256
#define MOST_ENTRIES (1 << 29)

/* An index is shared by masks that differ in no more bits than these. */
#define MOST_BITS_GIVEN_UP 20

struct chain {
	uint32_t first, last;
};

struct index {
	uint64_t tag_mask;
	uintptr_t source_mask;
	uint64_t multiplier;
	uint64_t last_use;
	bool shared;	      /* it keeps fewer bits than the search that it was built for */
	uint32_t last_number; /* that it has taken in */
	struct chain *chains; /* NULL until it is used */
	uint32_t *next;	      /* by number; part of the same block */
};

struct keel_taglist_indexes {
	struct keel_taglist_entry **entries; /* by number; NULL once removed */
	uint32_t capacity, last_number;
	uint32_t numbered; /* the oldest this many entries have a number */
	uint32_t count;
	uint64_t uses;
	struct index all[KEEL_TAGLIST_INDEXES];
};

struct search {
	uint64_t tag, tag_mask;
	uintptr_t source, source_mask;
};

/* The indexes keep their masks, and are filled again by the searches that use them. */
static void empty_indexes(struct keel_taglist_indexes *indexes)
{
	for (struct index *index = indexes->all; index < indexes->all + indexes->count; index++) {
		free(index->chains);
		index->chains = NULL;
		index->last_number = 0;
	}
	free(indexes->entries);
	indexes->entries = NULL;
	indexes->capacity = indexes->last_number = indexes->numbered = 0;
}

void keel_taglist_destroy(struct keel_taglist *list)
{
	if (list->indexes)
		empty_indexes(list->indexes);
	free(list->indexes);
	*list = (struct keel_taglist){0};
}

static void forget_numbers(struct keel_taglist *list)
{
	for (struct keel_taglist_entry *each = list->oldest; each && each->number;
	     each = each->newer)
		each->number = 0;
	empty_indexes(list->indexes);
}

void keel_taglist_remove(struct keel_taglist *list, struct keel_taglist_entry *entry)
{
	struct keel_taglist_indexes *indexes = list->indexes;

	DL_DELETE2(list->oldest, entry, older, newer);
	list->count--;
	if (!entry->number)
		return;
	indexes->entries[entry->number] = NULL;
	if (--indexes->numbered < indexes->capacity / 16 && indexes->capacity > FEWEST_NUMBERS)
		forget_numbers(list);
}

static bool number_new_entries(struct keel_taglist *list)
{
	struct keel_taglist_indexes *indexes = list->indexes;
	struct keel_taglist_entry *entry = list->oldest;
	uint32_t before;

	if (list->count > MOST_ENTRIES)
		return false;
	if (indexes->last_number + list->count - indexes->numbered >= indexes->capacity) {
		uint32_t capacity = FEWEST_NUMBERS;

		while (capacity < 2 * list->count)
			capacity *= 2;
		forget_numbers(list);
		indexes->entries = malloc(capacity * sizeof(struct keel_taglist_entry *));
		if (!indexes->entries)
			return false;
		indexes->capacity = capacity;
	}
	before = indexes->last_number;
	indexes->last_number += list->count - indexes->numbered;
	indexes->numbered = list->count;
	/* The list is a ring in this direction, so the newest comes first. */
	for (uint32_t number = indexes->last_number; number > before; number--) {
		entry = entry->older;
		entry->number = number;
		indexes->entries[number] = entry;
	}
	return true;
}

KEEL_INLINE size_t chain_count(const struct keel_taglist_indexes *indexes)
{
	return indexes->capacity / 2;
}

KEEL_INLINE struct chain *chain_of(const struct keel_taglist_indexes *indexes,
				   const struct index *index, uint64_t tag, uintptr_t source)
{
	uint64_t hash = keel_hash_pair(tag & index->tag_mask, source & index->source_mask,
				       index->multiplier);

	return &index->chains[hash & (chain_count(indexes) - 1)];
}

/* False if memory is short. */
static KEEL_NOINLINE bool take_in_new_entries(struct keel_taglist *list, struct index *index)
{
	const struct keel_taglist_indexes *indexes = list->indexes;

	if (!number_new_entries(list))
		return false;
	if (!index->chains) {
		index->chains = calloc(1, chain_count(indexes) * sizeof(struct chain) +
						  indexes->capacity * sizeof(uint32_t));
		if (!index->chains)
			return false;
		index->next = (uint32_t *)(index->chains + chain_count(indexes));
	}
	for (uint32_t number = index->last_number + 1; number <= indexes->last_number; number++) {
		const struct keel_taglist_entry *entry = indexes->entries[number];
		struct chain *chain;

		if (!entry)
			continue;
		chain = chain_of(indexes, index, entry->tag, (uintptr_t)entry->source);
		*(chain->first ? &index->next[chain->last] : &chain->first) = number;
		chain->last = number;
	}
	index->last_number = indexes->last_number;
	return true;
}

/* Whether all that the search could find is in one of the index's chains. */
KEEL_INLINE bool serves(const struct index *index, const struct search *search)
{
	return !(index->tag_mask & ~search->tag_mask) &&
	       !(index->source_mask & ~search->source_mask);
}

KEEL_INLINE bool is_exact(const struct index *index, const struct search *search)
{
	return index->tag_mask == search->tag_mask && index->source_mask == search->source_mask;
}

static int kept_bits(const struct index *index)
{
	return __builtin_popcountll(index->tag_mask) + !!index->source_mask;
}

KEEL_INLINE struct index *best_index(struct keel_taglist_indexes *indexes,
				     const struct search *search)
{
	struct index *best = NULL, *end = indexes->all + indexes->count;

	for (struct index *index = indexes->all; index < end; index++)
		if (is_exact(index, search))
			return index;
	for (struct index *index = indexes->all; index < end; index++)
		if (serves(index, search) && (!best || kept_bits(index) > kept_bits(best)))
			best = index;
	return best;
}

/* The bits that the search has in common with the similar indexes that do not serve it. */
static uint64_t common_bits(const struct keel_taglist_indexes *indexes, const struct search *search)
{
	uint64_t common = search->tag_mask;

	for (const struct index *index = indexes->all; index < indexes->all + indexes->count;
	     index++)
		if (index->source_mask == search->source_mask && !serves(index, search) &&
		    __builtin_popcountll(search->tag_mask & ~(common & index->tag_mask)) <=
			    MOST_BITS_GIVEN_UP)
			common &= index->tag_mask;
	return common;
}

static struct index *least_needed(struct keel_taglist_indexes *indexes)
{
	struct index *oldest = indexes->all;

	if (indexes->count < KEEL_TAGLIST_INDEXES)
		return &indexes->all[indexes->count++];
	for (struct index *index = oldest; index < indexes->all + indexes->count; index++)
		if (index->last_use < oldest->last_use)
			oldest = index;
	return oldest;
}

/*
 * For a search that `used` has served badly, or no index at all. One index for many similar masks
 * is tried first, then one for this mask alone. If that is slow, its hash is to blame.
 */
static KEEL_COLD void add_index(struct keel_taglist *list, struct search search, struct index *used)
{
	uint64_t tag_mask = search.tag_mask, multiplier = KEEL_HASH_MULTIPLIER;
	struct index *index;

	list->waste = 0;
	if (!list->indexes)
		list->indexes = calloc(1, sizeof(*list->indexes));
	if (!list->indexes)
		return;
	if (used && is_exact(used, &search)) {
		index = used;
		multiplier = keel_hash_next_multiplier(used->multiplier);
	} else {
		if (!used || !used->shared)
			tag_mask = common_bits(list->indexes, &search);
		index = least_needed(list->indexes);
	}
	free(index->chains);
	*index = (struct index){.tag_mask = tag_mask,
				.source_mask = search.source_mask,
				.multiplier = multiplier,
				.last_use = ++list->indexes->uses,
				.shared = tag_mask != search.tag_mask};
}

KEEL_INLINE bool fits(const struct keel_taglist_entry *entry, const struct search *search)
{
	return !((entry->tag ^ search->tag) & search->tag_mask) &&
	       ((uintptr_t)entry->source & search->source_mask) == search->source;
}

KEEL_INLINE struct keel_taglist_entry *look_up(struct keel_taglist_indexes *indexes,
					       struct index *index, const struct search *search,
					       size_t *passed)
{
	struct chain *chain = chain_of(indexes, index, search->tag, search->source);
	uint32_t *place = &chain->first, previous = 0;

	index->last_use = ++indexes->uses;
	for (uint32_t number; (number = *place);) {
		struct keel_taglist_entry *entry = indexes->entries[number];

		if (!entry) {
			*place = index->next[number];
			if (!*place)
				chain->last = previous;
		} else if (fits(entry, search)) {
			return entry;
		} else {
			place = &index->next[number];
			previous = number;
			++*passed;
		}
	}
	return NULL;
}

struct keel_taglist_entry *keel_taglist_find(struct keel_taglist *list, uint64_t tag,
					     uint64_t tag_mask, const void *source)
{
	const struct search search = {tag, tag_mask, (uintptr_t)source, source ? UINTPTR_MAX : 0};
	struct keel_taglist_indexes *indexes = list->indexes;
	struct keel_taglist_entry *entry = list->oldest;
	struct index *index = NULL;
	size_t passed = 0;

	if (!entry || fits(entry, &search))
		return entry;
	if (indexes && list->count > FREE_STEPS)
		index = best_index(indexes, &search);
	if (index &&
	    ((indexes->numbered == list->count && index->last_number == indexes->last_number) ||
	     take_in_new_entries(list, index)))
		entry = look_up(indexes, index, &search, &passed);
	else
		for (; entry && !fits(entry, &search); entry = entry->newer)
			passed++;
	if (passed > FREE_STEPS) {
		list->waste += passed - FREE_STEPS;
		if (list->waste > SCANS_PER_INDEX * list->count)
			add_index(list, search, index);
	}
	return entry;
}
