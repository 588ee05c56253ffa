/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/match.h"

#include <stdlib.h>

#include "base/clock.h"

/* An MPI uses a few patterns, which get a roomy table and are reused. Further ones start small. */
#define ROOMY_PATTERNS 6
#define ROOMY_BUCKETS 128

/* Matching never shrinks a table below this, or each round of receives would grow it again. */
#define KEPT_BUCKETS 2048

#define COLLISIONS_PER_CHECK 64
#define FREE_STEPS 8
#define LOOK_AHEAD 32

/* A roster indexes receives by context. It turns the fast path off, so it must save long scans. */
#define FEW_RECEIVES 128
#define SCANS_PER_ROSTER 2

struct keel_roster_entry {
	struct keel_taglist_entry entry;
	struct keel_posted *receive;
};

static struct keel_pattern *pattern_of(struct keel_taglist_entry *entry)
{
	return entry ? container_of(entry, struct keel_pattern, entry) : NULL;
}

static struct keel_posted *receive_of(const struct keel_taglist_entry *entry)
{
	return container_of(entry, struct keel_roster_entry, entry)->receive;
}

static struct keel_pattern *first_pattern(const struct keel_matcher *matcher)
{
	return pattern_of(matcher->patterns.oldest);
}

static struct keel_pattern *next_pattern(const struct keel_pattern *pattern)
{
	return pattern_of(pattern->entry.newer);
}

static size_t mask_for(size_t bucket_count)
{
	return (bucket_count - 1) * (sizeof(struct keel_bucket) / sizeof(uintptr_t));
}

static size_t bucket_count(const struct keel_pattern *pattern)
{
	return pattern->mask / mask_for(2) + 1;
}

KEEL_INLINE struct keel_bucket *bucket_in(const struct keel_pattern *pattern, uint64_t tag,
					  const void *source)
{
	return keel_match_bucket(pattern->buckets, pattern->mask,
				 keel_hash_pair(tag & pattern->entry.tag,
						(uintptr_t)source & pattern->source_mask,
						pattern->multiplier));
}

static void update_searches(struct keel_matcher *matcher)
{
	matcher->searches =
		matcher->patterns.count > 1 || matcher->context_of || matcher->recent->surplus < 0;
}

/* Updates the matcher's copies of the recent pattern's fields. */
static void publish(struct keel_matcher *matcher)
{
	const struct keel_pattern *recent = matcher->recent;

	matcher->buckets = recent->buckets;
	matcher->mask = recent->mask;
	matcher->multiplier = recent->multiplier;
	matcher->tag_mask = recent->entry.tag;
	matcher->source_mask = recent->source_mask;
	matcher->routine = recent->source_mask ? KEEL_ROUTINE_DIRECTED : KEEL_ROUTINE_ANY_SOURCE;
	if (matcher->context_of)
		matcher->routine = KEEL_ROUTINE_NONE;
	update_searches(matcher);
}

/* Empties the table into one list, which keeps each bucket's order. */
static struct keel_posted *take_all(struct keel_pattern *pattern)
{
	struct keel_posted *all = NULL;

	for (size_t i = 0; i < bucket_count(pattern); i++) {
		struct keel_bucket *bucket = &pattern->buckets[i];

		if (bucket->first) {
			bucket->last->next = all;
			all = bucket->first;
			bucket->first = NULL;
		}
	}
	return all;
}

static void free_table(struct keel_pattern *pattern)
{
	if (pattern->buckets != pattern->built_in)
		free(pattern->buckets);
}

/*
 * Moves the receives to a table that suits their number, of at least `least` buckets. Without the
 * memory for it, the old one stays: slower, but still right.
 */
static KEEL_NOINLINE void rehash(struct keel_pattern *pattern, size_t least, uint64_t multiplier)
{
	size_t count = keel_pattern_count(pattern), size = pattern->built_in_count;
	struct keel_posted *all, *receive, *next;
	struct keel_bucket *buckets = pattern->built_in;

	while (size < MAX(2 * count, least))
		size *= 4;
	if (size > pattern->built_in_count)
		buckets = calloc(size, sizeof(*buckets));
	if (!buckets)
		return;
	all = take_all(pattern);
	free_table(pattern);
	pattern->buckets = buckets;
	pattern->mask = mask_for(size);
	pattern->multiplier = multiplier;
	pattern->low = size > KEPT_BUCKETS ? size / 32 : 0;
	pattern->surplus = (ssize_t)(count - pattern->low);
	LL_FOREACH_SAFE(all, receive, next)
		keel_match_append(bucket_in(pattern, receive->tag, receive->source), receive);
	publish(pattern->matcher);
}

bool keel_match_add_spare(struct keel_matcher *matcher)
{
	size_t size = matcher->patterns.count < ROOMY_PATTERNS ? ROOMY_BUCKETS : 2;
	struct keel_pattern *pattern =
		calloc(1, sizeof(*pattern) + size * sizeof(struct keel_bucket));

	if (!pattern)
		return false;
	pattern->buckets = pattern->built_in;
	pattern->built_in_count = size;
	pattern->mask = mask_for(size);
	pattern->multiplier = KEEL_HASH_MULTIPLIER;
	pattern->matcher = matcher;
	LL_PREPEND2(matcher->spares, pattern, next_spare);
	return true;
}

static void free_pattern(struct keel_pattern *pattern)
{
	free_table(pattern);
	free(pattern);
}

/* Frees a pattern that has no receive, or keeps it as a spare. */
static void retire(struct keel_matcher *matcher, struct keel_pattern *pattern)
{
	keel_taglist_remove(&matcher->patterns, &pattern->entry);
	if (pattern->built_in_count == ROOMY_BUCKETS)
		LL_PREPEND2(matcher->spares, pattern, next_spare);
	else
		free_pattern(pattern);
}

/* Makes this pattern the recent one, which starts a new run of receives. There must be a spare. */
static void switch_pattern(struct keel_matcher *matcher, uint64_t tag_mask, bool directed)
{
	static const char kinds[2];
	struct keel_pattern *pattern;

	if (matcher->recent && !keel_pattern_count(matcher->recent))
		retire(matcher, matcher->recent);
	matcher->run++;
	pattern = pattern_of(
		keel_taglist_find(&matcher->patterns, tag_mask, UINT64_MAX, &kinds[directed]));
	if (!pattern) {
		pattern = matcher->spares;
		matcher->spares = pattern->next_spare;
		pattern->entry.tag = tag_mask;
		pattern->entry.source = &kinds[directed];
		pattern->source_mask = directed ? UINTPTR_MAX : 0;
		pattern->first_run = matcher->run;
		keel_taglist_add(&matcher->patterns, &pattern->entry);
	}
	matcher->recent = pattern;
	publish(matcher);
}

/* The clock counts faster than patterns change, and reads differently for each matcher. */
void keel_match_end_run(struct keel_matcher *matcher)
{
	uint64_t now = keel_now();

	matcher->run = MAX(matcher->run + 1, now);
}

bool keel_matcher_init(struct keel_matcher *matcher)
{
	*matcher = (struct keel_matcher){0};
	keel_match_end_run(matcher);
	if (!keel_match_add_spare(matcher))
		return false;
	switch_pattern(matcher, 0, false);
	return true;
}

static void drop_roster(struct keel_matcher *matcher)
{
	struct keel_taglist_entry *entry, *next;

	DL_FOREACH_SAFE2(matcher->roster.oldest, entry, next, newer)
		free(container_of(entry, struct keel_roster_entry, entry));
	keel_taglist_destroy(&matcher->roster);
	matcher->context_of = NULL;
	matcher->scans = 0;
	publish(matcher);
}

void keel_matcher_destroy(struct keel_matcher *matcher)
{
	struct keel_pattern *pattern, *next;

	if (matcher->recent)
		free_pattern(matcher->recent);
	for (pattern = matcher->spares; pattern; pattern = next) {
		next = pattern->next_spare;
		free_pattern(pattern);
	}
	keel_taglist_destroy(&matcher->patterns);
	keel_taglist_destroy(&matcher->arrived);
	keel_taglist_destroy(&matcher->claimed);
}

static bool add_to_roster(struct keel_matcher *matcher, struct keel_posted *receive)
{
	receive->listed = malloc(sizeof(*receive->listed));
	if (!receive->listed)
		return false;
	*receive->listed = (struct keel_roster_entry){
		{.tag = (uintptr_t)matcher->context_of(receive), .source = receive->source},
		receive};
	keel_taglist_add(&matcher->roster, &receive->listed->entry);
	return true;
}

void keel_match_post(struct keel_matcher *matcher, struct keel_posted *receive, uint64_t tag,
		     uint64_t tag_mask, const void *source)
{
	struct keel_pattern *pattern;

	if (tag_mask != matcher->tag_mask || !source != !matcher->source_mask)
		switch_pattern(matcher, tag_mask, source);
	pattern = matcher->recent;
	matcher->collisions_left = COLLISIONS_PER_CHECK;
	if (keel_pattern_count(pattern) >= bucket_count(pattern))
		rehash(pattern, 0, pattern->multiplier);
	keel_match_insert(matcher, bucket_in(pattern, tag, source), receive, tag, source);
	if (matcher->context_of && (!--matcher->roster_lease || !add_to_roster(matcher, receive)))
		drop_roster(matcher);
}

void keel_match_remove_posted(struct keel_posted *receive)
{
	struct keel_pattern *pattern = receive->pattern;
	struct keel_matcher *matcher = pattern->matcher;
	struct keel_bucket *bucket = bucket_in(pattern, receive->tag, receive->source);

	keel_match_unlink(bucket, bucket->first == receive, receive);
	if (keel_unlikely(--pattern->surplus < 0))
		rehash(pattern, KEPT_BUCKETS, pattern->multiplier);
	if (pattern != matcher->recent && !keel_pattern_count(pattern))
		retire(matcher, pattern);
	if (keel_unlikely(matcher->context_of)) {
		keel_taglist_remove(&matcher->roster, &receive->listed->entry);
		free(receive->listed);
		if (!--matcher->roster_lease || !matcher->roster.count)
			drop_roster(matcher);
	}
	update_searches(matcher);
}

KEEL_INLINE struct keel_posted *probe(struct keel_pattern *pattern, uint64_t tag,
				      const void *source)
{
	struct keel_posted *receive = bucket_in(pattern, tag, source)->first;
	size_t passed = 0;

	for (; receive; receive = receive->next, passed++)
		if (!((receive->tag ^ tag) & pattern->entry.tag) &&
		    (uintptr_t)receive->source == ((uintptr_t)source & pattern->source_mask))
			break;
	/* Many receives for one tag stand in the way of any other that shares their bucket. */
	if (keel_unlikely(passed > FREE_STEPS) &&
	    (pattern->waste += passed) > 4 * bucket_count(pattern)) {
		pattern->waste = 0;
		rehash(pattern, 0, keel_hash_next_multiplier(pattern->multiplier));
	}
	return receive;
}

struct keel_posted *keel_match_search(struct keel_matcher *matcher, uint64_t tag,
				      const void *source)
{
	struct keel_posted *oldest = NULL;
	uint64_t run = UINT64_MAX;

	/* Patterns are listed by their first run, so those past the best hit cannot beat it. */
	for (struct keel_pattern *pattern = first_pattern(matcher);
	     pattern && pattern->first_run < run; pattern = next_pattern(pattern)) {
		struct keel_posted *found = probe(pattern, tag, source);

		if (found && found->run < run) {
			oldest = found;
			run = found->run;
		}
	}
	return oldest;
}

struct keel_posted *keel_match_next_posted(const struct keel_matcher *matcher, size_t *bucket,
					   const struct keel_posted *current)
{
	const struct keel_pattern *pattern = current ? current->pattern : first_pattern(matcher);

	if (current && current->next)
		return current->next;
	for (; pattern; pattern = next_pattern(pattern), *bucket = 0) {
		for (size_t count = bucket_count(pattern); *bucket < count;) {
			const struct keel_bucket *each = &pattern->buckets[(*bucket)++];

			/* A large table's receives are not in the cache, and lie in no order. */
			if (*bucket + LOOK_AHEAD < count && each[LOOK_AHEAD].first) {
				__builtin_prefetch(each[LOOK_AHEAD].first);
				__builtin_prefetch((char *)each[LOOK_AHEAD].first +
						   KEEL_CACHE_LINE);
			}
			if (each->first)
				return each->first;
		}
	}
	return NULL;
}

/* Shrinks the tables that a scan would find nearly empty. Returns the number of receives. */
static size_t prepare_scan(struct keel_matcher *matcher)
{
	size_t total = 0;

	for (struct keel_pattern *pattern = first_pattern(matcher); pattern;
	     pattern = next_pattern(pattern)) {
		size_t count = keel_pattern_count(pattern);

		if (bucket_count(pattern) > MAX(pattern->built_in_count, 32 * count))
			rehash(pattern, 0, pattern->multiplier);
		total += count;
	}
	return total;
}

static int compare_addresses(const void *left, const void *right)
{
	uintptr_t a = (uintptr_t) * (struct keel_posted *const *)left;
	uintptr_t b = (uintptr_t) * (struct keel_posted *const *)right;

	return (a > b) - (a < b);
}

/*
 * Receives tend to lie in memory, and to be cancelled, in the order of posting. A roster in the
 * tables' order would miss the cache several times for each.
 */
static void make_roster(struct keel_matcher *matcher, keel_context_reader *context_of, size_t count)
{
	struct keel_posted **all = malloc(count * sizeof(struct keel_posted *));
	size_t bucket = 0;

	if (!all)
		return;
	for (size_t i = 0; i < count; i++)
		all[i] = keel_match_next_posted(matcher, &bucket, i ? all[i - 1] : NULL);
	qsort(all, count, sizeof(struct keel_posted *), compare_addresses);
	matcher->context_of = context_of;
	publish(matcher);
	for (size_t i = 0; i < count && matcher->context_of; i++)
		if (!add_to_roster(matcher, all[i]))
			drop_roster(matcher);
	free(all);
}

struct keel_posted *keel_match_pick_posted(struct keel_matcher *matcher,
					   keel_context_reader *context_of, const void *context,
					   const void *source)
{
	struct keel_taglist_entry *entry;
	struct keel_posted *receive = NULL;
	size_t bucket = 0;

	if (!keel_match_has_posted(matcher))
		return NULL;
	if (!matcher->context_of) {
		size_t count = prepare_scan(matcher);

		if (count > FEW_RECEIVES && ++matcher->scans > SCANS_PER_ROSTER)
			make_roster(matcher, context_of, count);
	}
	if (!matcher->context_of) {
		while ((receive = keel_match_next_posted(matcher, &bucket, receive)))
			if ((!context || context_of(receive) == context) &&
			    (!source || receive->source == source))
				break;
		return receive;
	}
	/* Maintaining the roster through this many changes costs about as much as rebuilding it. */
	matcher->roster_lease = matcher->roster.count + FEW_RECEIVES;
	entry = keel_taglist_find(&matcher->roster, (uintptr_t)context, context ? UINT64_MAX : 0,
				  source);
	if (!entry)
		return NULL;
	/* The neighbour is likely to be next, and its bucket is not in the cache. */
	if (entry->newer) {
		receive = receive_of(entry->newer);
		__builtin_prefetch(bucket_in(receive->pattern, receive->tag, receive->source), 1);
	}
	return receive_of(entry);
}
