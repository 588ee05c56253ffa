/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Matches messages with receives, each with the oldest that fits.
 *
 * MPIs set ignore bits on every receive, so hashing only exact tags would hash nothing. Receives
 * are grouped by pattern instead: the tag bits that they keep, and whether they name a source.
 * Each is hashed by what its pattern keeps, and a message probes once for each pattern in use.
 */
#ifndef KEEL_PROTO_MATCH_H
#define KEEL_PROTO_MATCH_H

#include <utlist.h>

#include "base/map.h"

#define KEEL_PATTERNS 6

struct keel_pattern {
	uint64_t keep;
	uintptr_t source_mask;
	size_t count;
};

struct keel_bucket {
	struct keel_posted *first;
	struct keel_posted *last; /* if there is a first */
};

struct keel_posted {
	struct keel_posted *next;
	uint64_t tag, keep;
	const void *source; /* NULL for any */
	uint64_t order;
	struct keel_bucket *bucket;
	struct keel_pattern *pattern;
};

struct keel_arrived {
	struct keel_arrived *prev, *next; /* in its bucket */
	struct keel_arrived *older, *newer;
	uint64_t tag;
	const void *source;
};

struct keel_matcher {
	struct keel_bucket *posted;
	size_t posted_mask;  /* of a bucket's offset in bytes */
	uint64_t multiplier; /* KEEL_HASH_MULTIPLIER, which would otherwise take a register */
	uint64_t last_order;
	struct keel_pattern *recent; /* the last that a receive had */
	uint64_t keep;		     /* this and the next are the recent pattern's */
	uintptr_t source_mask;
	int collisions_left; /* until keel_match_post() looks at the size again */
	bool mixed;	     /* a posted receive may have another */
	struct keel_pattern *patterns_end;
	struct keel_arrived *arrivals; /* the oldest first */
	struct keel_pattern patterns[KEEL_PATTERNS];

	/* Arrivals are hashed by these tag bits, which every receive that uses the hash keeps. */
	uint64_t indexed_bits;
	struct keel_arrived **arrived;
	size_t arrived_mask, arrived_count;
};

bool keel_matcher_init(struct keel_matcher *matcher);
void keel_matcher_destroy(struct keel_matcher *matcher);

void keel_match_post(struct keel_matcher *matcher, struct keel_posted *receive, uint64_t tag,
		     uint64_t keep, const void *source);

/* Visits posted receives in no particular order. The current one may be removed meanwhile. */
struct keel_posted *keel_match_next_posted(const struct keel_matcher *matcher, size_t *bucket,
					   const struct keel_posted *current);

void keel_match_add_arrived(struct keel_matcher *matcher, struct keel_arrived *message);
void keel_match_remove_arrived(struct keel_matcher *matcher, struct keel_arrived *message);
struct keel_arrived *keel_match_find_arrived(struct keel_matcher *matcher, uint64_t tag,
					     uint64_t keep, const void *source);

KEEL_INLINE size_t keel_match_bucket_count(const struct keel_matcher *matcher)
{
	return matcher->posted_mask / sizeof(struct keel_bucket) + 1;
}

KEEL_INLINE struct keel_bucket *keel_match_bucket(const struct keel_matcher *matcher,
						  uint64_t kept_tag, uintptr_t kept_source)
{
	size_t offset = __builtin_bswap64((kept_tag ^ kept_source) * matcher->multiplier) &
			matcher->posted_mask;

	return (struct keel_bucket *)((char *)matcher->posted + offset);
}

KEEL_INLINE struct keel_arrived **keel_match_arrived_bucket(const struct keel_matcher *matcher,
							    uint64_t tag)
{
	return &matcher->arrived[keel_hash(tag & matcher->indexed_bits) & matcher->arrived_mask];
}

/* False only if keel_match_find_arrived() would find nothing, from any source. */
KEEL_INLINE bool keel_match_may_have_arrived(const struct keel_matcher *matcher, uint64_t tag,
					     uint64_t keep)
{
	const struct keel_arrived *message = *keel_match_arrived_bucket(matcher, tag);

	if (matcher->indexed_bits & ~keep)
		return true;
	while (message && ((message->tag ^ tag) & keep))
		message = message->next;
	return message;
}

/* The bucket for keel_match_insert(), or NULL if the receive needs keel_match_post(). */
KEEL_INLINE struct keel_bucket *keel_match_routine_bucket(struct keel_matcher *matcher,
							  uint64_t tag, uint64_t keep,
							  const void *source)
{
	struct keel_bucket *bucket;

	if (keel_unlikely(matcher->keep != keep || !matcher->source_mask != !source))
		return NULL;
	bucket = keel_match_bucket(matcher, tag & keep, (uintptr_t)source);
	KEEL_ASSUME(bucket);
	/* A table that is too small shows itself in collisions. */
	return keel_unlikely(bucket->first) && keel_unlikely(--matcher->collisions_left < 0)
		       ? NULL
		       : bucket;
}

KEEL_INLINE void keel_match_append(struct keel_bucket *bucket, struct keel_posted *receive)
{
	receive->next = NULL;
	receive->bucket = bucket;
	if (keel_likely(!bucket->first))
		bucket->first = receive;
	else
		bucket->last->next = receive;
	bucket->last = receive;
}

/* With the recent pattern. */
KEEL_INLINE void keel_match_insert(struct keel_matcher *matcher, struct keel_bucket *bucket,
				   struct keel_posted *receive, uint64_t tag, uint64_t keep,
				   const void *source)
{
	keel_match_append(bucket, receive);
	receive->tag = tag;
	receive->keep = keep;
	receive->source = source;
	receive->order = ++matcher->last_order;
	receive->pattern = matcher->recent;
	receive->pattern->count++;
}

/* `place` is its bucket's `first`, or the `next` of the receive before it. */
KEEL_INLINE void keel_match_unlink(struct keel_posted **place, bool first,
				   struct keel_posted *receive)
{
	*place = receive->next;
	if (!first && !receive->next)
		receive->bucket->last = container_of(place, struct keel_posted, next);
	receive->pattern->count--;
}

KEEL_INLINE void keel_match_remove_posted(struct keel_posted *receive)
{
	struct keel_posted **place = &receive->bucket->first;
	bool first = *place == receive;

	while (*place != receive)
		place = &(*place)->next;
	keel_match_unlink(place, first, receive);
}

/* These two are for a matcher that is not mixed. */
KEEL_INLINE struct keel_bucket *keel_match_recent_bucket(const struct keel_matcher *matcher,
							 uint64_t tag, const void *source)
{
	return keel_match_bucket(matcher, tag & matcher->keep,
				 (uintptr_t)source & matcher->source_mask);
}

KEEL_INLINE bool keel_match_fits_recent(const struct keel_matcher *matcher,
					const struct keel_posted *receive, uint64_t tag,
					const void *source)
{
	return (uintptr_t)receive->source == ((uintptr_t)source & matcher->source_mask) &&
	       !((receive->tag ^ tag) & matcher->keep);
}

struct keel_posted *keel_match_probe_all(struct keel_matcher *matcher, uint64_t tag,
					 const void *source);

KEEL_INLINE struct keel_posted *keel_match_find_posted(struct keel_matcher *matcher, uint64_t tag,
						       const void *source)
{
	struct keel_posted *receive;

	if (keel_unlikely(matcher->mixed))
		return keel_match_probe_all(matcher, tag, source);
	receive = keel_match_recent_bucket(matcher, tag, source)->first;
	while (receive && !keel_match_fits_recent(matcher, receive, tag, source))
		receive = receive->next;
	return receive;
}

#endif
