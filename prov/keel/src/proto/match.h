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
	size_t posted_mask;
	uint64_t next_order;
	struct keel_pattern *recent; /* the last that a receive had */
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

KEEL_INLINE struct keel_bucket *keel_match_bucket(const struct keel_matcher *matcher,
						  const struct keel_pattern *pattern, uint64_t tag,
						  const void *source)
{
	uint64_t key = (tag & pattern->keep) ^ ((uintptr_t)source & pattern->source_mask);

	return &matcher->posted[keel_hash(key) & matcher->posted_mask];
}

/* Whether keel_match_insert() may be called with the recent pattern. */
KEEL_INLINE bool keel_match_is_routine(const struct keel_matcher *matcher, uint64_t keep,
				       const void *source)
{
	const struct keel_pattern *recent = matcher->recent;

	return recent->keep == keep && recent->source_mask == (source ? UINTPTR_MAX : 0) &&
	       recent->count <= matcher->posted_mask;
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

KEEL_INLINE void keel_match_insert(struct keel_matcher *matcher, struct keel_pattern *pattern,
				   struct keel_posted *receive, uint64_t tag, uint64_t keep,
				   const void *source)
{
	struct keel_bucket *bucket = keel_match_bucket(matcher, pattern, tag, source);

	receive->tag = tag;
	receive->keep = keep;
	receive->source = source;
	receive->order = matcher->next_order++;
	receive->pattern = pattern;
	pattern->count++;
	keel_match_append(bucket, receive);
}

KEEL_INLINE void keel_match_remove_posted(struct keel_posted *receive)
{
	struct keel_bucket *bucket = receive->bucket;
	struct keel_posted *before = bucket->first;

	receive->pattern->count--;
	if (keel_likely(before == receive)) {
		bucket->first = receive->next;
		return;
	}
	while (before->next != receive)
		before = before->next;
	before->next = receive->next;
	if (bucket->last == receive)
		bucket->last = before;
}

KEEL_INLINE struct keel_posted *keel_match_probe(const struct keel_matcher *matcher,
						 const struct keel_pattern *pattern, uint64_t tag,
						 const void *source)
{
	struct keel_posted *receive = keel_match_bucket(matcher, pattern, tag, source)->first;

	while (receive && keel_unlikely(((receive->tag ^ tag) & receive->keep) ||
					(receive->source && receive->source != source)))
		receive = receive->next;
	return receive;
}

struct keel_posted *keel_match_probe_all(const struct keel_matcher *matcher, uint64_t tag,
					 const void *source);

KEEL_INLINE struct keel_posted *keel_match_find_posted(const struct keel_matcher *matcher,
						       uint64_t tag, const void *source)
{
	if (keel_likely(matcher->patterns_end == &matcher->patterns[1]))
		return keel_match_probe(matcher, &matcher->patterns[0], tag, source);
	return keel_match_probe_all(matcher, tag, source);
}

#endif
