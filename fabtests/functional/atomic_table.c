/* SPDX-License-Identifier: BSD-2-Clause */
/* Every atomic operation on every datatype, against the reference. Partners do the same to each
 * other. */
#include <stdalign.h>

#include "atomic_call.h"
#include "harness.h"

/* Every combination of a target, an operand and a value to compare with. */
#define ELEMENTS (SAMPLE_VALUES * SAMPLE_VALUES * SAMPLE_VALUES)
#define ARRAY_SIZE (ELEMENTS * LARGEST_DATATYPE)
#define OPERATIONS (ATOMIC_KINDS * FI_ATOMIC_OP_LAST)

struct trial {
	alignas(16) char before[ARRAY_SIZE], operands[ARRAY_SIZE], compares[ARRAY_SIZE];
	alignas(16) char results[ARRAY_SIZE], after[ARRAY_SIZE];
	struct atomic atomic;
};

static bool is_of_kind(enum atomic_kind kind, enum fi_op op)
{
	if (op >= FI_CSWAP)
		return kind == COMPARE;
	return kind == FETCH || (kind == BASE && op != FI_ATOMIC_READ);
}

/* Returns how many elements one call takes; 0 if the operation is not offered. */
static size_t check_validity(struct endpoint *endpoint, enum atomic_kind kind,
			     enum fi_datatype datatype, enum fi_op op)
{
	static const uint64_t query_flags[ATOMIC_KINDS] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
	bool defined = is_of_kind(kind, op) && reference_defined(datatype, op);
	struct fi_atomic_attr attributes;
	size_t count = 0;
	bool valid = !atomic_valid(endpoint, kind, datatype, op, &count);

	step("kind %d, datatype %d, operation %d", kind, datatype, op);
	CHECK(defined || !valid);
	/* The 128-bit integers are no part of standard C. */
	if (datatype < FI_INT128 && on_keel())
		CHECK_EQUAL(valid, defined);
	CHECK_EQUAL(
		!fi_query_atomic(endpoint->domain, datatype, op, &attributes, query_flags[kind]),
		valid);
	if (!valid)
		return 0;
	CHECK_EQUAL(attributes.size, datatype_size(datatype));
	CHECK(count && attributes.count);
	return count;
}

static void prepare(struct trial *trial)
{
	struct atomic *atomic = &trial->atomic;
	enum fi_datatype datatype = atomic->datatype;

	/* Unequal filling, so that equal long doubles differ in their unused bytes. */
	pattern_fill(trial->before, ARRAY_SIZE, 1, 0);
	pattern_fill(trial->compares, ARRAY_SIZE, 2, 0);
	pattern_fill(trial->results, ARRAY_SIZE, 3, 0);
	memcpy(trial->after, trial->before, ARRAY_SIZE);
	for (size_t i = 0, place = 0; i < atomic->count; i++, place += datatype_size(datatype)) {
		reference_sample(datatype, i % SAMPLE_VALUES, trial->before + place);
		reference_sample(datatype, i % SAMPLE_VALUES, trial->after + place);
		reference_sample(datatype, i / SAMPLE_VALUES % SAMPLE_VALUES,
				 trial->operands + place);
		reference_sample(datatype, i / SAMPLE_VALUES / SAMPLE_VALUES,
				 trial->compares + place);
		reference_apply(datatype, atomic->op, trial->after + place, trial->operands + place,
				trial->compares + place);
	}
	atomic->operands = atomic->op == FI_ATOMIC_READ ? NULL : trial->operands;
	atomic->compares = trial->compares;
	atomic->results = trial->results;
}

/* Past the elements, the array must still hold the pattern of the seed. */
static void check_elements(const struct atomic *atomic, const char *what, const void *actual,
			   const char *expected, uint64_t seed)
{
	size_t size = datatype_size(atomic->datatype), end = atomic->count * size;

	step("%s: kind %d, call %d, datatype %d, operation %d", what, atomic->kind, atomic->call,
	     atomic->datatype, atomic->op);
	for (size_t place = 0; place < end; place += size)
		if (!reference_equal(atomic->datatype, (const char *)actual + place,
				     expected + place))
			FAIL("element %zu is wrong", place / size);
	pattern_check((const char *)actual + end, ARRAY_SIZE - end, seed, end);
}

/* Returns how many trials there are. */
static size_t plan_trials(struct endpoint *endpoint, enum fi_datatype datatype,
			  struct trial *trials)
{
	size_t planned = 0;

	for (enum atomic_kind kind = BASE; kind < ATOMIC_KINDS; kind++) {
		for (enum fi_op op = FI_MIN; (int)op < (int)FI_ATOMIC_OP_LAST; op++) {
			size_t most = check_validity(endpoint, kind, datatype, op);
			size_t count = MIN(most, ELEMENTS);
			enum call call =
				(datatype + op) % (kind == BASE ? CALL_INJECT + 1 : CALL_INJECT);

			if (!count)
				continue;
			if (call == CALL_INJECT)
				call = inject_if_possible(endpoint,
							  count * datatype_size(datatype));
			trials[planned].atomic = (struct atomic){.kind = kind,
								 .call = call,
								 .datatype = datatype,
								 .op = op,
								 .count = count};
			prepare(&trials[planned++]);
		}
	}
	return planned;
}

static size_t check_datatype(struct endpoint *endpoint, struct region *region,
			     enum fi_datatype datatype)
{
	static struct trial trials[OPERATIONS];
	size_t count = plan_trials(endpoint, datatype, trials);

	for (size_t i = 0; i < count; i++)
		memory_copy(region->bytes + i * ARRAY_SIZE, trials[i].before, ARRAY_SIZE);
	barrier();
	for (size_t i = 0; i < count; i++) {
		trials[i].atomic.target =
			target_in(region, partner(), i * ARRAY_SIZE, ARRAY_SIZE, 1);
		POST(try_atomic(endpoint, &trials[i].atomic));
		if (trials[i].atomic.call == CALL_INJECT)
			memset(trials[i].operands, 0, ARRAY_SIZE);
	}
	for (size_t i = 0; i < count; i++) {
		finish_atomic(&trials[i].atomic);
		if (trials[i].atomic.kind != BASE)
			check_elements(&trials[i].atomic, "fetched", trials[i].results,
				       trials[i].before, 3);
	}
	settle_with_partner(endpoint);
	for (size_t i = 0; i < count; i++) {
		memory_copy(trials[i].results, region->bytes + i * ARRAY_SIZE, ARRAY_SIZE);
		check_elements(&trials[i].atomic, "left at the target", trials[i].results,
			       trials[i].after, 1);
	}
	return count;
}

CASE(atomics, every_operation)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_ATOMIC | FI_FENCE, .mr_mode = VIRTUAL_MODE));
	struct region *region = region_share(endpoint, OPERATIONS * ARRAY_SIZE, REMOTE_ACCESS);
	size_t tried = 0;

	for (enum fi_datatype datatype = 0; datatype < DATATYPES; datatype++)
		tried += check_datatype(endpoint, region, datatype);
	CHECK(tried);
	region_destroy(region);
}
