/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Matches messages with receives, each with the oldest that fits.
 *
 * MPIs set ignore bits on every receive, so hashing only exact tags would hash nothing. Receives
 * are grouped by pattern instead: their tag mask (~ignore), and whether they name a source.
 * Each pattern has a hash table of masked tags, and a message probes at most once for each
 * pattern in use. Messages that wait for a receive are in a tag list.
 */
#ifndef KEEL_PROTO_MATCH_H
#define KEEL_PROTO_MATCH_H

#include "base/map.h"
#include "base/taglist.h"

struct keel_bucket {
	struct keel_posted *first;
	struct keel_posted *last; /* if there is a first */
};

/* Two receives of one pattern that fit the same message are in one bucket, the older first. */
struct keel_pattern {
	ssize_t surplus; /* the number of its receives minus `low` */
	size_t low;	 /* with fewer receives than this, the table is due to shrink */
	struct keel_bucket *buckets;
	size_t mask; /* of a bucket's offset in words */
	uint64_t multiplier;
	uintptr_t source_mask;
	struct keel_taglist_entry entry; /* its tag is the pattern's tag mask */
	uint64_t first_run;		 /* none of its receives has a lower `run` */
	size_t waste;			 /* receives that probes have passed over */
	struct keel_matcher *matcher;
	struct keel_pattern *next_spare;
	size_t built_in_count;
	struct keel_bucket built_in[]; /* the smallest table, which needs no allocation */
};

struct keel_posted {
	struct keel_posted *next;
	struct keel_posted *prev; /* unless it is its bucket's first */
	uint64_t tag;
	const void *source; /* NULL for any */
	uint64_t run; /* rises with each change of pattern, so it orders receives across them */
	struct keel_pattern *pattern;
	struct keel_roster_entry *listed; /* while there is a roster */
};

typedef const void *keel_context_reader(const struct keel_posted *receive);

/* Which receives with the recent pattern's tag mask may skip keel_match_post(). */
enum keel_routine {
	KEEL_ROUTINE_ANY_SOURCE,
	KEEL_ROUTINE_DIRECTED,
	KEEL_ROUTINE_NONE,
};

struct keel_matcher {
	/* The pattern of the last receive, and copies of its fields for the data path. */
	struct keel_pattern *recent;
	struct keel_bucket *buckets;
	size_t mask;
	uint64_t multiplier;
	uint64_t tag_mask;
	uintptr_t source_mask;

	uint64_t run;
	int collisions_left; /* until keel_match_post() looks at the table's size again */
	uint8_t routine;     /* an enum keel_routine */
	bool searches;	     /* messages need keel_match_search() and keel_match_remove_posted() */

	struct keel_taglist arrived;
	struct keel_taglist claimed;  /* messages, with the claiming context for a tag */
	struct keel_taglist patterns; /* the recent one, and all that have receives */
	struct keel_pattern *spares;

	/* Every receive, with its context for a tag. It exists only while it saves scans. */
	struct keel_taglist roster;
	keel_context_reader *context_of; /* NULL without a roster */
	size_t roster_lease;		 /* changes until an unused roster is dropped */
	unsigned int scans;
};

bool keel_matcher_init(struct keel_matcher *matcher);

/* No receive may be posted. Messages are the caller's to free. */
void keel_matcher_destroy(struct keel_matcher *matcher);

/* Later receives get a `run` that none has had, here or in another matcher. */
void keel_match_end_run(struct keel_matcher *matcher);

KEEL_COLD bool keel_match_add_spare(struct keel_matcher *matcher);

/* Makes sure that the next keel_match_post() has the memory that it needs. */
KEEL_INLINE bool keel_match_may_post(struct keel_matcher *matcher)
{
	return keel_likely(matcher->spares) || keel_match_add_spare(matcher);
}

void keel_match_post(struct keel_matcher *matcher, struct keel_posted *receive, uint64_t tag,
		     uint64_t tag_mask, const void *source);

/* This may free the receive's pattern. */
void keel_match_remove_posted(struct keel_posted *receive);

/* The oldest receive that fits a message. */
struct keel_posted *keel_match_search(struct keel_matcher *matcher, uint64_t tag,
				      const void *source);

/* Some receive that has this context and names this source. NULL for either means any. */
struct keel_posted *keel_match_pick_posted(struct keel_matcher *matcher,
					   keel_context_reader *context_of, const void *context,
					   const void *source);

/*
 * Visits posted receives in no particular order, from a `bucket` of 0 and a `current` of NULL.
 * None may be posted or removed meanwhile.
 */
struct keel_posted *keel_match_next_posted(const struct keel_matcher *matcher, size_t *bucket,
					   const struct keel_posted *current);

KEEL_INLINE size_t keel_pattern_count(const struct keel_pattern *pattern)
{
	return pattern->low + pattern->surplus;
}

KEEL_INLINE bool keel_match_has_posted(const struct keel_matcher *matcher)
{
	return matcher->patterns.count > 1 || keel_pattern_count(matcher->recent);
}

KEEL_INLINE struct keel_taglist_entry *keel_match_find_arrived(struct keel_matcher *matcher,
							       uint64_t tag, uint64_t tag_mask,
							       const void *source)
{
	return matcher->arrived.oldest ? keel_taglist_find(&matcher->arrived, tag, tag_mask, source)
				       : NULL;
}

/* An offset in words, unlike an index, is scaled by the instruction that adds it. */
KEEL_INLINE struct keel_bucket *keel_match_bucket(struct keel_bucket *buckets, size_t mask,
						  uint64_t hash)
{
	return (struct keel_bucket *)((uintptr_t *)buckets + (hash & mask));
}

/* The bucket for keel_match_insert(), or NULL if the receive needs keel_match_post(). */
KEEL_INLINE struct keel_bucket *keel_match_routine_bucket(struct keel_matcher *matcher,
							  uint64_t tag, uint64_t tag_mask,
							  const void *source)
{
	struct keel_bucket *bucket;

	if (keel_unlikely(matcher->tag_mask != tag_mask ||
			  matcher->routine !=
				  (source ? KEEL_ROUTINE_DIRECTED : KEEL_ROUTINE_ANY_SOURCE)))
		return NULL;
	bucket = keel_match_bucket(
		matcher->buckets, matcher->mask,
		keel_hash_pair(tag & tag_mask, (uintptr_t)source, matcher->multiplier));
	KEEL_ASSUME(bucket);
	/* A table that is too small shows itself in collisions. */
	return keel_unlikely(bucket->first) && keel_unlikely(--matcher->collisions_left < 0)
		       ? NULL
		       : bucket;
}

KEEL_INLINE void keel_match_append(struct keel_bucket *bucket, struct keel_posted *receive)
{
	receive->next = NULL;
	if (keel_likely(!bucket->first)) {
		bucket->first = receive;
	} else {
		receive->prev = bucket->last;
		receive->prev->next = receive;
	}
	bucket->last = receive;
}

/* Posts a receive that has the recent pattern into its bucket. */
KEEL_INLINE void keel_match_insert(struct keel_matcher *matcher, struct keel_bucket *bucket,
				   struct keel_posted *receive, uint64_t tag, const void *source)
{
	keel_match_append(bucket, receive);
	receive->tag = tag;
	receive->source = source;
	receive->run = matcher->run;
	receive->pattern = matcher->recent;
	receive->pattern->surplus++;
}

KEEL_INLINE void keel_match_unlink(struct keel_bucket *bucket, bool first,
				   const struct keel_posted *receive)
{
	if (first) {
		bucket->first = receive->next;
		return;
	}
	receive->prev->next = receive->next;
	*(receive->next ? &receive->next->prev : &bucket->last) = receive->prev;
}

/* The next four functions serve messages while `searches` is false, and make no call. */
KEEL_INLINE struct keel_bucket *keel_match_recent_bucket(const struct keel_matcher *matcher,
							 uint64_t tag, const void *source)
{
	return keel_match_bucket(matcher->buckets, matcher->mask,
				 keel_hash_pair(tag & matcher->tag_mask,
						(uintptr_t)source & matcher->source_mask,
						matcher->multiplier));
}

KEEL_INLINE bool keel_match_fits_recent(const struct keel_matcher *matcher,
					const struct keel_posted *receive, uint64_t tag,
					const void *source)
{
	return (uintptr_t)receive->source == ((uintptr_t)source & matcher->source_mask) &&
	       !((receive->tag ^ tag) & matcher->tag_mask);
}

/* Tries the next three receives. keel_match_search() handles longer chains, and rehashes. */
KEEL_INLINE struct keel_posted *keel_match_look_behind(const struct keel_matcher *matcher,
						       struct keel_posted *receive, uint64_t tag,
						       const void *source)
{
#pragma GCC unroll 3
	for (int i = 0; i < 3; i++) {
		receive = receive->next;
		if (!receive || keel_match_fits_recent(matcher, receive, tag, source))
			return receive;
	}
	return NULL;
}

KEEL_INLINE void keel_match_take_recent(struct keel_matcher *matcher, struct keel_bucket *bucket,
					bool first, struct keel_posted *receive)
{
	keel_match_unlink(bucket, first, receive);
	if (keel_unlikely(--receive->pattern->surplus < 0))
		matcher->searches = true;
}

/* The receive that a message matches. */
struct keel_match {
	struct keel_posted *receive; /* NULL if there is none */
	struct keel_bucket *headed;  /* its bucket, if it is the first there and needed no search */
};

KEEL_INLINE struct keel_match keel_match_find_posted(struct keel_matcher *matcher, uint64_t tag,
						     const void *source)
{
	if (keel_likely(!matcher->searches)) {
		struct keel_bucket *bucket = keel_match_recent_bucket(matcher, tag, source);

		if (!bucket->first || keel_match_fits_recent(matcher, bucket->first, tag, source))
			return (struct keel_match){bucket->first, bucket};
	}
	return (struct keel_match){keel_match_search(matcher, tag, source), NULL};
}

/* Removes the receive. None may have been posted or removed since it was found. */
KEEL_INLINE void keel_match_take(struct keel_matcher *matcher, struct keel_match match)
{
	if (keel_likely(match.headed))
		keel_match_take_recent(matcher, match.headed, true, match.receive);
	else
		keel_match_remove_posted(match.receive);
}

#endif
