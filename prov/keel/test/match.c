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
	const void *source;
};

struct message {
	struct keel_arrived arrived;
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
static const char sources[SOURCES];
static size_t step;

/* How often each route was taken. */
static struct {
	size_t quick_inserts, full_inserts, overflow_inserts;
	size_t single_probes, multiple_probes;
	size_t hashed_searches, scans;
	size_t expected, unexpected;
} taken;

static void start(void)
{
	cr_assert(keel_matcher_init(&matcher));
}

static void stop(void)
{
	for (size_t i = 0; i < receives.count; i++)
		free(receives.entries[i]);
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
	keel_match_remove_arrived(&matcher, messages.entries[index]);
	drop(&messages, index);
}

static void insert(const struct receive *wanted)
{
	struct receive *receive = append(&receives, sizeof(*receive));
	uint64_t keep = ~wanted->ignore;
	struct keel_bucket *bucket;

	receive->tag = wanted->tag;
	receive->ignore = wanted->ignore;
	receive->source = wanted->source;
	bucket = keel_match_routine_bucket(&matcher, receive->tag, keep, receive->source);
	if (bucket && random_below(8)) {
		keel_match_insert(&matcher, bucket, &receive->posted, receive->tag, keep,
				  receive->source);
		taken.quick_inserts++;
	} else {
		keel_match_post(&matcher, &receive->posted, receive->tag, keep, receive->source);
		taken.full_inserts++;
	}
	taken.overflow_inserts += receive->posted.pattern->keep != keep;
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
	cr_assert(!found || keel_match_may_have_arrived(&matcher, wanted->tag, keep));
	if (found) {
		++*(matcher.indexed_bits & ~keep ? &taken.scans : &taken.hashed_searches);
		taken.unexpected++;
		remove_message(oldest);
	} else if (receives.count < CAPACITY) {
		insert(wanted);
	}
}

static void arrive(const struct message *incoming)
{
	bool mixed = matcher.mixed;
	void *found = keel_match_find_posted(&matcher, incoming->tag, incoming->source);
	size_t oldest = 0;

	while (oldest < receives.count && !fits(receives.entries[oldest], incoming))
		oldest++;
	cr_assert(found == (oldest < receives.count ? receives.entries[oldest] : NULL),
		  "step %zu: the message with tag %#lx found the wrong receive", step,
		  incoming->tag);
	if (found) {
		++*(mixed ? &taken.multiple_probes : &taken.single_probes);
		taken.expected++;
		remove_receive(oldest);
	} else if (messages.count < CAPACITY) {
		struct message *message = append(&messages, sizeof(*message));

		message->arrived.tag = message->tag = incoming->tag;
		message->arrived.source = message->source = incoming->source;
		keel_match_add_arrived(&matcher, &message->arrived);
	}
}

static uint64_t random_tag(const struct workload *workload)
{
	uint64_t communicator = random_below(2), protocol = random_below(4) ? 0 : random_below(4);

	return communicator << 63 | protocol << 32 | random_below(workload->tags);
}

static void post_at_random(const struct workload *workload)
{
	static struct receive wanted;

	/* Programs post runs of one kind, which is what the quick route is for. */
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
	cr_assert_eq(matcher.arrived_count, messages.count);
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
		if (messages.count && !random_below(32))
			remove_message(random_below(messages.count));
	}
	check_visit();
}

/* Fills and empties each table in turn, so that patterns also fall out of use. */
static void run(const struct workload *workload)
{
	size_t first_posted_mask = matcher.posted_mask, first_arrived_mask = matcher.arrived_mask;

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
	cr_expect_gt(matcher.posted_mask, first_posted_mask, "the receives' table never grew");
	cr_expect_gt(matcher.arrived_mask, first_arrived_mask, "the messages' table never grew");
	cr_expect_gt(taken.quick_inserts, 100);
	cr_expect_gt(taken.full_inserts, 100);
	cr_expect_gt(taken.expected, 100);
	cr_expect_gt(taken.unexpected, 100);
}

Test(match, exact_tags_from_any_source_need_one_probe)
{
	static const uint64_t ignores[] = {0};

	run(&(struct workload){ignores, count_of(ignores), 0, 200});
	cr_expect_eq(taken.multiple_probes, 0);
	cr_expect_eq(taken.scans, 0);
	cr_expect_eq(matcher.indexed_bits, UINT64_MAX);
}

Test(match, few_tags_keep_their_order_in_long_chains)
{
	static const uint64_t ignores[] = {0};

	run(&(struct workload){ignores, count_of(ignores), 50, 2});
	cr_expect_gt(taken.multiple_probes, 100);
}

Test(match, protocol_bits_narrow_the_index_and_stay_hashed)
{
	static const uint64_t ignores[] = {PROTOCOL_BITS};

	run(&(struct workload){ignores, count_of(ignores), 100, 50});
	cr_expect_eq(matcher.indexed_bits, ~PROTOCOL_BITS);
	cr_expect_eq(taken.multiple_probes, 0);
	cr_expect_eq(taken.scans, 0);
}

Test(match, wildcards_keep_their_place_among_exact_receives)
{
	static const uint64_t ignores[] = {PROTOCOL_BITS, PROTOCOL_BITS, PROTOCOL_BITS,
					   PROTOCOL_BITS | USER_BITS};

	run(&(struct workload){ignores, count_of(ignores), 70, 50});
	cr_expect_eq(matcher.indexed_bits, ~PROTOCOL_BITS, "a wildcard must not narrow the index");
	cr_expect_gt(taken.scans, 100);
	cr_expect_gt(taken.hashed_searches, 100);
	cr_expect_gt(taken.multiple_probes, 100);
	cr_expect_eq(taken.overflow_inserts, 0);
}

Test(match, untagged_receives_ignore_every_bit)
{
	static const uint64_t ignores[] = {UINT64_MAX};

	run(&(struct workload){ignores, count_of(ignores), 50, 1});
	cr_expect_eq(taken.hashed_searches, 0);
}

Test(match, more_patterns_than_places)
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

	_Static_assert(count_of(ignores) > KEEL_PATTERNS, "the patterns must not all fit");
	run(&(struct workload){ignores, count_of(ignores), 50, 100});
	cr_expect_gt(taken.overflow_inserts, 100);
	cr_expect_neq(matcher.indexed_bits, UINT64_MAX);
	cr_expect_gt(taken.scans, 100);
	cr_expect_gt(taken.hashed_searches, 100);
}

Test(match, a_visit_survives_removing_the_current_receive)
{
	struct keel_posted *next;
	size_t bucket = 0, visited = 0;

	for (uint64_t i = 0; i < 600; i++)
		post(&(struct receive){.tag = i % 100});
	for (next = keel_match_next_posted(&matcher, &bucket, NULL); next; visited++) {
		struct keel_posted *current = next;

		next = keel_match_next_posted(&matcher, &bucket, current);
		keel_match_remove_posted(current);
	}
	cr_expect_eq(visited, 600);
	for (uint64_t tag = 0; tag < 100; tag++)
		cr_expect_null(keel_match_find_posted(&matcher, tag, sources));
}
