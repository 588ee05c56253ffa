/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A list in order of addition, searched for the oldest entry with given tag bits and source.
 *
 * Adding and removing only link and unlink. Once searches have passed over many entries, the list
 * builds a hash index for their mask, so a search takes amortised constant time while at most
 * KEEL_TAGLIST_INDEXES masks are in use, and never more than a few scans' worth. Nothing can fail:
 * without memory for an index, a search scans.
 */
#ifndef KEEL_BASE_TAGLIST_H
#define KEEL_BASE_TAGLIST_H

#include <utlist.h>

#include "base/compiler.h"

#define KEEL_TAGLIST_INDEXES 16

struct keel_taglist_entry {
	struct keel_taglist_entry *older, *newer;
	uint64_t tag;
	const void *source;
	uint32_t number; /* by which the indexes know it, or 0 */
	uint32_t stamp;	 /* for the entry's owner */
};

/* All zeroes make an empty list. */
struct keel_taglist {
	struct keel_taglist_entry *oldest;
	size_t count;
	size_t waste; /* entries that searches have passed over since the last index was added */
	struct keel_taglist_indexes *indexes;
};

/* Frees the indexes. The entries are the caller's, and are not touched. */
void keel_taglist_destroy(struct keel_taglist *list);

/* The entry's tag and source must be set, and stay as they are until it is removed. */
KEEL_INLINE void keel_taglist_add(struct keel_taglist *list, struct keel_taglist_entry *entry)
{
	entry->number = 0;
	DL_APPEND2(list->oldest, entry, older, newer);
	list->count++;
}

void keel_taglist_remove(struct keel_taglist *list, struct keel_taglist_entry *entry);

/* The oldest entry that has the bits `tag_mask` of `tag`, and this source unless that is NULL. */
struct keel_taglist_entry *keel_taglist_find(struct keel_taglist *list, uint64_t tag,
					     uint64_t tag_mask, const void *source);

#endif
