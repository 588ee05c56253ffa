/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds the av_table against an array of ids. */
#include "proto/av_table.h"

#include "support.h"

#define PLACES 100

static struct keel_av_table av_table;

/* The id at each index plus one, so that 0 marks a free place. */
static uint64_t expected[PLACES + 1];

static void start(void)
{
	keel_av_table_init(&av_table);
}

static void stop(void)
{
	keel_av_table_destroy(&av_table);
}

TestSuite(av_table, .init = start, .fini = stop, .timeout = TIME_LIMIT);

static void add(uint64_t id)
{
	struct keel_address address = {.version = KEEL_ADDRESS_VERSION, .id = id, .checksum = ~id};
	fi_addr_t lowest = 0;

	while (expected[lowest])
		lowest++;
	if (lowest == PLACES)
		return;
	cr_assert(keel_av_table_add(&av_table, &address) == lowest, "index %lu is free", lowest);
	expected[lowest] = id + 1;
}

static void check(uint64_t some_id)
{
	fi_addr_t found = keel_av_table_find(&av_table, some_id);
	bool present = false;

	for (fi_addr_t index = 0; index <= PLACES; index++) {
		const struct keel_address *address = keel_av_table_at(&av_table, index);

		if ((address ? address->id + 1 : 0) != expected[index] ||
		    (address && address->checksum != (uint32_t)~address->id))
			cr_assert_fail("index %lu has the wrong address", index);
		present |= expected[index] == some_id + 1;
	}
	/* An address that was inserted twice may be found at either index. */
	cr_assert(present ? found < PLACES && expected[found] == some_id + 1
			  : found == FI_ADDR_NOTAVAIL,
		  "id %lu was found at index %ld", some_id, found);
}

static void churn(uint64_t ids)
{
	size_t most = 0;
	for (int step = 0; step < 20000; step++) {
		fi_addr_t index = random_below(PLACES);
		uint64_t id = random_below(ids);

		if (random_below(10) < (step / 1000 % 2 ? 1 : 7)) {
			add(id);
		} else if (expected[index]) {
			id = expected[index] - 1;
			keel_av_table_remove(&av_table, index);
			expected[index] = 0;
		}
		check(id);
		check(random_below(ids));
		most = MAX(most, av_table.count);
	}
	cr_expect_eq(most, PLACES);
	for (fi_addr_t index = 0; index < PLACES; index++)
		if (expected[index])
			keel_av_table_remove(&av_table, index);
	cr_expect_leq(av_table.capacity, 16, "it has not shrunk");
	cr_expect_eq(av_table.by_id.count + av_table.duplicates.count, 0);
}

Test(av_table, distinct_addresses)
{
	churn(UINT64_MAX);
}

Test(av_table, addresses_that_are_inserted_many_times)
{
	churn(30);
}

Test(av_table, an_empty_one_has_no_index)
{
	cr_expect_null(keel_av_table_at(&av_table, 0));
	cr_expect_null(keel_av_table_at(&av_table, FI_ADDR_NOTAVAIL));
	cr_expect_eq(keel_av_table_find(&av_table, 0), FI_ADDR_NOTAVAIL);
}
