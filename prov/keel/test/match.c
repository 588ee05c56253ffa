/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds the matcher against two plain lists that are searched from the oldest entry on. */
#include "proto/match.h"

#include <string.h>

#include "support.h"

#define CAPACITY 1500
#define SOURCES 5

/* As Open MPI lays a tag out: communicator, protocol bits, and the user's tag. */
#define PROTOCOL_BITS (UINT64_C(3) << 32)
#define USER_BITS UINT64_C(0xffffffff)

struct receive {
	struct keel_posted posted;
	uint64_t tag, ignore;
	const void *source, *context;
};

struct message {
	struct keel_taglist_entry arrived;
	uint64_t tag;
	const void *source;
};

struct list {
	void *entries[CAPACITY];
	size_t count;
};

struct workload {
	const uint64_t *ignores;
	size_t ignore_count;
	unsigned int directed_percent;
	unsigned int tags;
};

static struct keel_matcher matcher;
static struct list receives, messages;
static const char sources[SOURCES], contexts[CAPACITY];
static size_t step;

/* How often each path was taken. */
static struct {
	size_t fast_inserts, full_inserts;
	size_t single_probes, multiple_probes;
	size_t roster_picks, scanning_picks;
	size_t most_patterns, most_buckets;
	size_t expected, unexpected;
} taken;

static void start(void)
{
	cr_assert(keel_matcher_init(&matcher));
}

static void stop(void)
{
	for (size_t i = 0; i < receives.count; i++) {
		keel_match_remove_posted(receives.entries[i]);
		free(receives.entries[i]);
	}
	for (size_t i = 0; i < messages.count; i++)
		free(messages.entries[i]);
	keel_matcher_destroy(&matcher);
}

TestSuite(match, .init = start, .fini = stop, .timeout = TIME_LIMIT);

static void *append(struct list *list, size_t size)
{
	void *entry = malloc(size);

	cr_assert(entry, "out of memory");
	/* The provider's entries come from pools, so nothing may rely on zeroes. */
	memset(entry, 0xa5, size);
	return list->entries[list->count++] = entry;
}

static void drop(struct list *list, size_t index)
{
	free(list->entries[index]);
	memmove(&list->entries[index], &list->entries[index + 1],
		(--list->count - index) * sizeof(void *));
}

static bool fits(const struct receive *receive, const struct message *message)
{
	return (receive->tag | receive->ignore) == (message->tag | receive->ignore) &&
	       (!receive->source || receive->source == message->source);
}

static void remove_receive(size_t index)
{
	keel_match_remove_posted(receives.entries[index]);
	drop(&receives, index);
}

static void remove_message(size_t index)
{
	keel_taglist_remove(&matcher.arrived, messages.entries[index]);
	drop(&messages, index);
}

static size_t recent_buckets(void)
{
	return keel_match_bucket(matcher.buckets, matcher.mask, UINT64_MAX) - matcher.buckets + 1;
}

static void insert(const struct receive *wanted)
{
	struct receive *receive = append(&receives, sizeof(*receive));
	uint64_t keep = ~wanted->ignore;
	struct keel_bucket *bucket;

	receive->tag = wanted->tag;
	receive->ignore = wanted->ignore;
	receive->source = wanted->source;
	receive->context = &contexts[random_below(CAPACITY)];
	bucket = keel_match_routine_bucket(&matcher, receive->tag, keep, receive->source);
	if (bucket && random_below(8)) {
		keel_match_insert(&matcher, bucket, &receive->posted, receive->tag,
				  receive->source);
		taken.fast_inserts++;
	} else {
		cr_assert(keel_match_may_post(&matcher), "out of memory");
		keel_match_post(&matcher, &receive->posted, receive->tag, keep, receive->source);
		taken.full_inserts++;
	}
	taken.most_patterns = MAX(taken.most_patterns, matcher.patterns.count);
	taken.most_buckets = MAX(taken.most_buckets, recent_buckets());
}

static void post(const struct receive *wanted)
{
	uint64_t keep = ~wanted->ignore;
	void *found = keel_match_find_arrived(&matcher, wanted->tag, keep, wanted->source);
	size_t oldest = 0;

	while (oldest < messages.count && !fits(wanted, messages.entries[oldest]))
		oldest++;
	cr_assert(found == (oldest < messages.count ? messages.entries[oldest] : NULL),
		  "step %zu: the receive of tag %#lx, ignoring %#lx, found the wrong message", step,
		  wanted->tag, wanted->ignore);
	if (found) {
		taken.unexpected++;
		remove_message(oldest);
	} else if (receives.count < CAPACITY) {
		insert(wanted);
	}
}

static void arrive(const struct message *incoming)
{
	bool mixed = matcher.patterns.count > 1;
	struct keel_match match = keel_match_find_posted(&matcher, incoming->tag, incoming->source);
	void *found = match.receive;
	size_t oldest = 0;

	while (oldest < receives.count && !fits(receives.entries[oldest], incoming))
		oldest++;
	cr_assert(found == (oldest < receives.count ? receives.entries[oldest] : NULL),
		  "step %zu: the message with tag %#lx found the wrong receive", step,
		  incoming->tag);
	if (found) {
		++*(mixed ? &taken.multiple_probes : &taken.single_probes);
		taken.expected++;
		keel_match_take(&matcher, match);
		drop(&receives, oldest);
	} else if (messages.count < CAPACITY) {
		struct message *message = append(&messages, sizeof(*message));

		message->arrived.tag = message->tag = incoming->tag;
		message->arrived.source = message->source = incoming->source;
		keel_taglist_add(&matcher.arrived, &message->arrived);
	}
}

static const void *context_of(const struct keel_posted *posted)
{
	return container_of(posted, struct receive, posted)->context;
}

/* As cancelling does, or the loss of a peer. */
static void withdraw(const void *context, const void *source)
{
	void *picked = keel_match_pick_posted(&matcher, context_of, context, source);
	size_t index = SIZE_MAX;
	bool any = false;

	++*(matcher.context_of ? &taken.roster_picks : &taken.scanning_picks);
	for (size_t i = 0; i < receives.count; i++) {
		const struct receive *receive = receives.entries[i];

		if (context ? receive->context != context : receive->source != source)
			continue;
		any = true;
		if (receive == picked)
			index = i;
	}
	cr_assert(any ? index != SIZE_MAX : !picked, "step %zu: the wrong receive was picked",
		  step);
	if (picked)
		remove_receive(index);
}

static uint64_t random_tag(const struct workload *workload)
{
	uint64_t communicator = random_below(2), protocol = random_below(4) ? 0 : random_below(4);

	return communicator << 63 | protocol << 32 | random_below(workload->tags);
}

static void post_at_random(const struct workload *workload)
{
	static struct receive wanted;

	/* Programs post runs of one kind, which is what the fast path is for. */
	if (!step || !random_below(4)) {
		wanted.ignore = workload->ignores[random_below(workload->ignore_count)];
		wanted.source = random_below(100) < workload->directed_percent ? sources : NULL;
	}
	if (wanted.source)
		wanted.source = &sources[random_below(SOURCES)];
	wanted.tag = random_tag(workload);
	wanted.tag ^= random_bits() & wanted.ignore;
	post(&wanted);
}

static void check_visit(void)
{
	struct keel_posted *posted = NULL;
	uintptr_t sum = 0;
	size_t bucket = 0, count = 0;

	for (; (posted = keel_match_next_posted(&matcher, &bucket, posted)); count++)
		sum += keel_hash((uintptr_t)posted);
	for (size_t i = 0; i < receives.count; i++)
		sum -= keel_hash((uintptr_t)receives.entries[i]);
	cr_assert(count == receives.count && !sum, "step %zu: the wrong receives are posted", step);
	cr_assert_eq(matcher.arrived.count, messages.count);
	cr_assert_eq(keel_match_has_posted(&matcher), receives.count > 0);
}

static void run_phase(const struct workload *workload, unsigned int post_percent, size_t steps)
{
	for (size_t end = step + steps; step < end; step++) {
		if (!step || random_below(100) < post_percent)
			post_at_random(workload);
		else
			arrive(&(struct message){.tag = random_tag(workload),
						 .source = &sources[random_below(SOURCES)]});
		if (receives.count && !random_below(32))
			remove_receive(random_below(receives.count));
		/* In bursts, so that rosters come and go. */
		if (step % 4096 < 256 && !random_below(4))
			withdraw(&contexts[random_below(CAPACITY)], NULL);
		if (step % 4096 < 256 && !random_below(16))
			withdraw(NULL, &sources[random_below(SOURCES)]);
		if (messages.count && !random_below(32))
			remove_message(random_below(messages.count));
	}
	check_visit();
}

/* Fills and empties each table in turn, so that patterns also fall out of use. */
static void run(const struct workload *workload)
{
	size_t first_buckets = recent_buckets();

	for (int round = 0; round < 3; round++) {
		run_phase(workload, 50, 1000);
		run_phase(workload, 100, 2500);
		run_phase(workload, 50, 2000);
		while (receives.count)
			remove_receive(random_below(receives.count));
		run_phase(workload, 2, 1500);
		run_phase(workload, 60, 2000);
		while (messages.count)
			remove_message(random_below(messages.count));
	}
	cr_expect_gt(taken.most_buckets, first_buckets, "no table ever grew");
	cr_expect_gt(taken.roster_picks, 20);
	cr_expect_gt(taken.scanning_picks, 20);
	cr_expect_gt(taken.fast_inserts, 100);
	cr_expect_gt(taken.full_inserts, 100);
	cr_expect_gt(taken.expected, 100);
	cr_expect_gt(taken.unexpected, 100);
}

Test(match, exact_tags_from_any_source_need_one_probe)
{
	static const uint64_t ignores[] = {0};

	run(&(struct workload){ignores, count_of(ignores), 0, 200});
	cr_expect_eq(taken.multiple_probes, 0);
	cr_expect_not_null(matcher.arrived.indexes);
}

Test(match, few_tags_keep_their_order_in_long_chains)
{
	static const uint64_t ignores[] = {0};

	run(&(struct workload){ignores, count_of(ignores), 50, 2});
	cr_expect_gt(taken.multiple_probes, 100);
}

Test(match, ignored_protocol_bits_need_one_probe)
{
	static const uint64_t ignores[] = {PROTOCOL_BITS};

	run(&(struct workload){ignores, count_of(ignores), 100, 50});
	cr_expect_eq(taken.multiple_probes, 0);
	cr_expect_not_null(matcher.arrived.indexes);
}

Test(match, wildcards_keep_their_place_among_exact_receives)
{
	static const uint64_t ignores[] = {PROTOCOL_BITS, PROTOCOL_BITS, PROTOCOL_BITS,
					   PROTOCOL_BITS | USER_BITS};

	run(&(struct workload){ignores, count_of(ignores), 70, 50});
	cr_expect_gt(taken.multiple_probes, 100);
	cr_expect_eq(taken.most_patterns, 4);
}

Test(match, untagged_receives_ignore_every_bit)
{
	static const uint64_t ignores[] = {UINT64_MAX};

	run(&(struct workload){ignores, count_of(ignores), 50, 1});
	cr_expect_eq(taken.most_patterns, 2);
}

Test(match, more_masks_than_indexes)
{
	static const uint64_t ignores[] = {
		0,
		1,
		6,
		0x18,
		0xff00,
		0xff0000,
		PROTOCOL_BITS,
		USER_BITS,
		UINT64_C(1) << 63,
		UINT64_MAX,
	};

	_Static_assert(2 * count_of(ignores) > KEEL_TAGLIST_INDEXES, "they must not all fit");
	run(&(struct workload){ignores, count_of(ignores), 50, 100});
	cr_expect_gt(taken.most_patterns, KEEL_TAGLIST_INDEXES);
}

Test(match, a_table_shrinks_in_order_as_messages_empty_it)
{
	enum {
		COUNT = 100000,
		TAGS = COUNT / 4
	};
	static struct keel_posted many[COUNT];

	for (size_t i = 0; i < COUNT; i++) {
		if (!keel_match_may_post(&matcher))
			cr_assert_fail("out of memory");
		keel_match_post(&matcher, &many[i], i % TAGS, UINT64_MAX, NULL);
	}
	cr_expect_geq(recent_buckets(), COUNT);
	for (size_t i = 0; i < COUNT; i++) {
		struct keel_match match = keel_match_find_posted(&matcher, i % TAGS, sources);

		if (match.receive != &many[i])
			cr_assert_fail("message %zu found the wrong receive", i);
		keel_match_take(&matcher, match);
	}
	cr_expect_leq(recent_buckets(), 2048);
	cr_expect_not(matcher.searches, "messages stay off the fast path");
}
