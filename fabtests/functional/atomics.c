/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics from several ranks at once, in order, at their limits, and with mistakes. */
#include "atomic_call.h"
#include "harness.h"

#define SUMS 200
#define ORDERED 300

/* An operation on one 64-bit word. */
struct word_atomic {
	struct atomic atomic;
	uint64_t operand, compare, result;
};

static void post_word(struct endpoint *endpoint, struct word_atomic *word, struct target target,
		      enum atomic_kind kind, enum call call, enum fi_op op)
{
	word->atomic = (struct atomic){
		.kind = kind,
		.call = call,
		.datatype = FI_UINT64,
		.op = op,
		.count = 1,
		.operands = &word->operand,
		.compares = &word->compare,
		.results = &word->result,
		.target = target,
	};
	POST(try_atomic(endpoint, &word->atomic));
}

static struct region *share_zeroes(struct endpoint *endpoint, size_t words)
{
	struct region *region = region_share(endpoint, words * sizeof(uint64_t), REMOTE_ACCESS);

	memory_set(region->bytes, 0, region->length);
	barrier();
	return region;
}

/* Rank 0's word is reached by itself, through shared memory and from the other side. */
CASE(atomics, concurrent_sums, .ranks = 4)
{
	static struct word_atomic tickets[SUMS];
	static uint64_t drawn[MAX_RANKS][SUMS];
	static bool seen[MAX_RANKS * SUMS];
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_ATOMIC, .order = ATOMIC_ORDERS));
	struct region *region = share_zeroes(endpoint, 1);
	struct target target = target_in(region, 0, 0, sizeof(uint64_t), 1);
	struct word_atomic upper = {.operand = 1ULL << 32};

	/* Injected sums count in the upper half, and fetched ones draw tickets from the lower. */
	for (int i = 0; i < SUMS; i++) {
		post_word(endpoint, &upper, target, BASE, CALL_INJECT, FI_SUM);
		tickets[i].operand = 1;
		post_word(endpoint, &tickets[i], target, FETCH, CALL_PLAIN, FI_SUM);
		spin();
	}
	for (int i = 0; i < SUMS; i++) {
		finish_atomic(&tickets[i].atomic);
		drawn[rank][i] = tickets[i].result & UINT32_MAX;
	}
	gather(drawn[rank], drawn, sizeof(drawn[0]));
	for (int i = 0; i < ranks * SUMS; i++) {
		uint64_t ticket = drawn[i / SUMS][i % SUMS];

		CHECK_THAT(ticket, <, ranks * SUMS);
		CHECK(!seen[ticket]);
		seen[ticket] = true;
	}
	if (!rank)
		CHECK_EQUAL(word_at(region->bytes), ranks * SUMS * (upper.operand + 1));
	region_destroy(region);
}

/* Operations that do not commute, all posted before any has completed. */
CASE(atomics, in_order)
{
	static const struct {
		enum atomic_kind kind;
		enum call call;
		enum fi_op op;
	} choices[] = {
		{BASE, CALL_INJECT, FI_SUM},	     {BASE, CALL_PLAIN, FI_BXOR},
		{BASE, CALL_PLAIN, FI_ATOMIC_WRITE}, {FETCH, CALL_PLAIN, FI_PROD},
		{FETCH, CALL_PLAIN, FI_ATOMIC_READ}, {COMPARE, CALL_PLAIN, FI_CSWAP},
	};
	static struct word_atomic words[ORDERED];
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_ATOMIC | FI_FENCE, .order = ATOMIC_ORDERS));
	const struct fi_ep_attr *limits = endpoint->info->ep_attr;
	struct region *region = share_zeroes(endpoint, 1);
	struct target target = target_in(region, partner(), 0, sizeof(uint64_t), 1);
	uint64_t before[ORDERED], value = 0;

	CHECK(limits->max_order_raw_size >= 8 && limits->max_order_war_size >= 8 &&
	      limits->max_order_waw_size >= 8);
	for (int i = 0; i < ORDERED; i++) {
		size_t choice = random_from(i) % COUNT_OF(choices);

		words[i].operand = random_from(ORDERED + i) | 1;
		words[i].compare = before[i] = value;
		reference_apply(FI_UINT64, choices[choice].op, &value, &words[i].operand,
				&words[i].compare);
		post_word(endpoint, &words[i], target, choices[choice].kind, choices[choice].call,
			  choices[choice].op);
	}
	for (int i = 0; i < ORDERED; i++) {
		step("operation %d", i);
		finish_atomic(&words[i].atomic);
		if (words[i].atomic.kind != BASE)
			CHECK_EQUAL(words[i].result, before[i]);
	}
	settle_with_partner(endpoint);
	CHECK_EQUAL(word_at(region->bytes), value);
	region_destroy(region);
}

static void check_longest(struct endpoint *endpoint, enum atomic_kind kind)
{
	struct atomic atomic = {.kind = kind,
				.datatype = FI_UINT8,
				.op = kind == COMPARE ? FI_CSWAP : FI_ATOMIC_WRITE};
	struct region *region;
	size_t most;

	step("the most elements, kind %d", kind);
	CHECK_OK(atomic_valid(endpoint, kind, atomic.datatype, atomic.op, &most));
	CHECK_THAT(most, <=, 16 * MIB);
	region = region_share(endpoint, most + 1, REMOTE_ACCESS);
	atomic.target = target_in(region, partner(), 0, most, 1);
	atomic.operands = allocate(most + 1);
	atomic.compares = allocate(most + 1);
	atomic.results = allocate(most + 1);
	pattern_fill(region->bytes, most, 1, 0);
	pattern_fill(atomic.compares, most, 1, 0);
	pattern_fill(atomic.operands, most, 2, 0);
	barrier();

	atomic.count = most + 1;
	if (on_keel())
		CHECK_RETURNS(try_atomic(endpoint, &atomic), -FI_EMSGSIZE);
	atomic.count = most;
	POST(try_atomic(endpoint, &atomic));
	finish_atomic(&atomic);
	if (kind != BASE)
		pattern_check(atomic.results, most, 1, 0);
	settle_with_partner(endpoint);
	atomic.target = target_in(region, rank, 0, most, 1);
	region_check(region, &atomic.target, 2);
	free(atomic.operands);
	free(atomic.compares);
	free(atomic.results);
	region_destroy(region);
}

CASE(atomics, longest, .seconds = 60)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_ATOMIC | FI_FENCE));

	greet_partner(endpoint);
	for (enum atomic_kind kind = BASE; kind < ATOMIC_KINDS; kind++)
		check_longest(endpoint, kind);
}

static void check_refused(struct endpoint *endpoint, enum atomic_kind kind, uint64_t access,
			  size_t offset, uint64_t key_change)
{
	struct region *region = region_share(endpoint, 2 * sizeof(uint64_t), access);
	uint64_t operands[2] = {1, 1}, results[2] = {0};
	struct atomic atomic = {
		.operation.may_fail = true,
		.kind = kind,
		.datatype = FI_UINT64,
		.op = FI_SUM,
		.count = 2,
		.operands = operands,
		.results = results,
		.target = target_in(region, partner(), offset, sizeof(operands), 1),
	};

	step("kind %d, access %#jx, offset %zu, key changed by %#jx", kind, (uintmax_t)access,
	     offset, (uintmax_t)key_change);
	atomic.target.pieces->key ^= key_change;
	POST(try_atomic(endpoint, &atomic));
	await_atomic(&atomic);
	CHECK(atomic.operation.entry.err);
	CHECK(!results[0] && !results[1]);
	greet_partner(endpoint);
	buffer_check(&region->buffer, 0, 0);
	region_destroy(region);
}

CASE(atomics, refused)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_ATOMIC, .mr_mode = VIRTUAL_MODE,
							 .send_flags = FI_DELIVERY_COMPLETE));
	float operand = 1;
	struct atomic undefined = {.datatype = FI_FLOAT,
				   .op = FI_BXOR,
				   .count = 1,
				   .operands = &operand,
				   .target.peer = partner()};

	for (enum atomic_kind kind = BASE; kind <= FETCH; kind++) {
		check_refused(endpoint, kind, REMOTE_ACCESS, 0, 0x5a5a5a5a5a5a5a5a);
		/* The first element lies inside the region, and must not change either. */
		check_refused(endpoint, kind, REMOTE_ACCESS, sizeof(uint64_t), 0);
		check_refused(endpoint, kind, FI_REMOTE_READ, 0, 0);
	}
	check_refused(endpoint, FETCH, FI_REMOTE_WRITE, 0, 0);
	if (on_keel())
		CHECK_RETURNS(try_atomic(endpoint, &undefined), -FI_EOPNOTSUPP);
}
