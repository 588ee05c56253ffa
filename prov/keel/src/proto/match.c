/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/match.h"

#include <stdlib.h>

#define FIRST_BUCKETS 128
#define COLLISIONS_PER_CHECK 64

/* Protocol bits are few. More than this stand for a wildcard tag, which scans instead. */
#define MAX_UNINDEXED_BITS 12

bool keel_matcher_init(struct keel_matcher *matcher)
{
	*matcher = (struct keel_matcher){
		.posted = calloc(FIRST_BUCKETS, sizeof(struct keel_bucket)),
		.posted_mask = (FIRST_BUCKETS - 1) * sizeof(struct keel_bucket),
		.multiplier = KEEL_HASH_MULTIPLIER,
		.recent = &matcher->patterns[0],
		.patterns_end = &matcher->patterns[1],
		.indexed_bits = UINT64_MAX,
		.arrived = calloc(FIRST_BUCKETS, sizeof(struct keel_arrived *)),
		.arrived_mask = FIRST_BUCKETS - 1,
	};
	return matcher->posted && matcher->arrived;
}

void keel_matcher_destroy(struct keel_matcher *matcher)
{
	free(matcher->posted);
	free(matcher->arrived);
}

static struct keel_bucket *bucket_in(const struct keel_matcher *matcher,
				     const struct keel_pattern *pattern, uint64_t tag,
				     const void *source)
{
	return keel_match_bucket(matcher, tag & pattern->keep,
				 (uintptr_t)source & pattern->source_mask);
}

/* A new bucket draws on one old one only, so it stays in posting order. */
static void grow_posted(struct keel_matcher *matcher)
{
	struct keel_bucket *old = matcher->posted;
	struct keel_posted *receive, *next;
	size_t old_count = keel_match_bucket_count(matcher);
	struct keel_bucket *larger;

	KEEL_ASSUME(old_count >= FIRST_BUCKETS);
	larger = calloc(4 * old_count, sizeof(*larger));
	if (!larger)
		return;
	matcher->posted = larger;
	matcher->posted_mask = (4 * old_count - 1) * sizeof(*larger);
	for (size_t i = 0; i < old_count; i++)
		LL_FOREACH_SAFE(old[i].first, receive, next)
			keel_match_append(
				bucket_in(matcher, receive->pattern, receive->tag, receive->source),
				receive);
	free(old);
}

static struct keel_pattern *choose_pattern(struct keel_matcher *matcher, uint64_t keep,
					   uintptr_t source_mask)
{
	struct keel_pattern *last = &matcher->patterns[KEEL_PATTERNS - 1], *unused = NULL;

	while (matcher->patterns_end > &matcher->patterns[1] && !matcher->patterns_end[-1].count)
		matcher->patterns_end--;
	for (struct keel_pattern *each = matcher->patterns; each < matcher->patterns_end; each++) {
		if (each->keep == keep && each->source_mask == source_mask)
			return each;
		if (!each->count && !unused)
			unused = each;
	}
	if (!unused && matcher->patterns_end <= last)
		unused = matcher->patterns_end++;
	/* The last pattern keeps nothing, so it serves any receive, from one list. */
	if (!unused || unused == last)
		return last;
	*unused = (struct keel_pattern){keep, source_mask, 0};
	return unused;
}

static bool is_mixed(const struct keel_matcher *matcher)
{
	for (const struct keel_pattern *each = matcher->patterns; each < matcher->patterns_end;
	     each++)
		if (each->count && each != matcher->recent)
			return true;
	return matcher->recent == &matcher->patterns[KEEL_PATTERNS - 1];
}

void keel_match_post(struct keel_matcher *matcher, struct keel_posted *receive, uint64_t tag,
		     uint64_t keep, const void *source)
{
	struct keel_pattern *pattern = choose_pattern(matcher, keep, source ? UINTPTR_MAX : 0);

	matcher->collisions_left = COLLISIONS_PER_CHECK;
	matcher->recent = pattern;
	matcher->keep = pattern->keep;
	matcher->source_mask = pattern->source_mask;
	matcher->mixed = is_mixed(matcher);
	if (pattern->count >= keel_match_bucket_count(matcher))
		grow_posted(matcher);
	keel_match_insert(matcher, bucket_in(matcher, pattern, tag, source), receive, tag, keep,
			  source);
}

static struct keel_posted *probe(const struct keel_matcher *matcher,
				 const struct keel_pattern *pattern, uint64_t tag,
				 const void *source)
{
	struct keel_posted *receive = bucket_in(matcher, pattern, tag, source)->first;

	while (receive && (((receive->tag ^ tag) & receive->keep) ||
			   (receive->source && receive->source != source)))
		receive = receive->next;
	return receive;
}

struct keel_posted *keel_match_probe_all(struct keel_matcher *matcher, uint64_t tag,
					 const void *source)
{
	struct keel_posted *oldest = NULL;

	for (const struct keel_pattern *each = matcher->patterns; each < matcher->patterns_end;
	     each++) {
		struct keel_posted *found = each->count ? probe(matcher, each, tag, source) : NULL;

		if (found && (!oldest || found->order < oldest->order))
			oldest = found;
	}
	matcher->mixed = is_mixed(matcher);
	return oldest;
}

struct keel_posted *keel_match_next_posted(const struct keel_matcher *matcher, size_t *bucket,
					   const struct keel_posted *current)
{
	struct keel_posted *next = current ? current->next : NULL;

	while (!next && *bucket < keel_match_bucket_count(matcher))
		next = matcher->posted[(*bucket)++].first;
	return next;
}

/* Without the memory for it, the old index stays: slower, but still right. */
static void reindex_arrived(struct keel_matcher *matcher, size_t bucket_count, uint64_t bits)
{
	struct keel_arrived **buckets = calloc(bucket_count, sizeof(struct keel_arrived *));
	struct keel_arrived *message;

	if (!buckets)
		return;
	free(matcher->arrived);
	matcher->arrived = buckets;
	matcher->arrived_mask = bucket_count - 1;
	matcher->indexed_bits = bits;
	DL_FOREACH2(matcher->arrivals, message, newer) {
		struct keel_arrived **bucket = keel_match_arrived_bucket(matcher, message->tag);

		DL_APPEND(*bucket, message);
	}
}

void keel_match_add_arrived(struct keel_matcher *matcher, struct keel_arrived *message)
{
	struct keel_arrived **bucket;

	if (matcher->arrived_count++ > matcher->arrived_mask)
		reindex_arrived(matcher, 4 * (matcher->arrived_mask + 1), matcher->indexed_bits);
	bucket = keel_match_arrived_bucket(matcher, message->tag);
	DL_APPEND(*bucket, message);
	DL_APPEND2(matcher->arrivals, message, older, newer);
}

void keel_match_remove_arrived(struct keel_matcher *matcher, struct keel_arrived *message)
{
	struct keel_arrived **bucket = keel_match_arrived_bucket(matcher, message->tag);

	matcher->arrived_count--;
	DL_DELETE(*bucket, message);
	DL_DELETE2(matcher->arrivals, message, older, newer);
}

struct keel_arrived *keel_match_find_arrived(struct keel_matcher *matcher, uint64_t tag,
					     uint64_t keep, const void *source)
{
	uint64_t common = matcher->indexed_bits & keep;
	struct keel_arrived *message = matcher->arrivals;
	bool hashed;

	if (!message)
		return NULL;
	if (common != matcher->indexed_bits && __builtin_popcountll(~common) <= MAX_UNINDEXED_BITS)
		reindex_arrived(matcher, matcher->arrived_mask + 1, common);
	hashed = common == matcher->indexed_bits;
	if (hashed)
		message = *keel_match_arrived_bucket(matcher, tag);
	while (message && (((message->tag ^ tag) & keep) || (source && source != message->source)))
		message = hashed ? message->next : message->newer;
	return message;
}
