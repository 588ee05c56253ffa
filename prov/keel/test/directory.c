/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds the directory against an array of ids. */
#include "proto/directory.h"

#include "support.h"

#define PLACES 100

static struct keel_directory directory;

/* The id at each index plus one, so that 0 marks a free place. */
static uint64_t expected[PLACES + 1];

static void start(void)
{
	keel_directory_init(&directory);
}

static void stop(void)
{
	keel_directory_destroy(&directory);
}

TestSuite(directory, .init = start, .fini = stop, .timeout = TIME_LIMIT);

static void add(uint64_t id)
{
	struct keel_address address = {.version = KEEL_ADDRESS_VERSION, .id = id, .host = ~id};
	fi_addr_t lowest = 0;

	while (expected[lowest])
		lowest++;
	if (lowest == PLACES)
		return;
	cr_assert(keel_directory_add(&directory, &address) == lowest, "index %lu is free", lowest);
	expected[lowest] = id + 1;
}

static void check(uint64_t some_id)
{
	fi_addr_t found = keel_directory_find(&directory, some_id);
	bool present = false;

	for (fi_addr_t index = 0; index <= PLACES; index++) {
		const struct keel_address *address = keel_directory_at(&directory, index);

		if ((address ? address->id + 1 : 0) != expected[index] ||
		    (address && address->host != ~address->id))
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
			keel_directory_remove(&directory, index);
			expected[index] = 0;
		}
		check(id);
		check(random_below(ids));
		most = MAX(most, directory.count);
	}
	cr_expect_eq(most, PLACES);
	for (fi_addr_t index = 0; index < PLACES; index++)
		if (expected[index])
			keel_directory_remove(&directory, index);
	cr_expect_leq(directory.capacity, 16, "it has not shrunk");
	cr_expect_eq(directory.by_id.count + directory.duplicates.count, 0);
}

Test(directory, distinct_addresses)
{
	churn(UINT64_MAX);
}

Test(directory, addresses_that_are_inserted_many_times)
{
	churn(30);
}

Test(directory, an_empty_one_has_no_index)
{
	cr_expect_null(keel_directory_at(&directory, 0));
	cr_expect_null(keel_directory_at(&directory, FI_ADDR_NOTAVAIL));
	cr_expect_eq(keel_directory_find(&directory, 0), FI_ADDR_NOTAVAIL);
}
