/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds the map against an array with a place for every key. */
#include "base/map.h"

#include "support.h"

#define MOST_KEYS 3000

TestSuite(map, .timeout = TIME_LIMIT);

static void churn(const uint64_t *keys, size_t key_count, size_t steps)
{
	void *values[MOST_KEYS] = {0};
	struct keel_map map;
	size_t count = 0;

	keel_map_init(&map);
	for (size_t step = 1; step <= steps; step++) {
		size_t index = random_below(key_count);
		bool filling = step * 4 / steps % 2 == 0;

		count -= values[index] != NULL;
		values[index] = random_below(4) < (filling ? 3 : 1) ? (void *)step : NULL;
		count += values[index] != NULL;
		if (values[index])
			cr_assert(keel_map_put(&map, keys[index], values[index]), "out of memory");
		else
			keel_map_remove(&map, keys[index]);
		cr_assert(map.count == count, "step %zu: %zu entries, not %zu", step, map.count,
			  count);
		/* Millions of passed assertions would take Criterion too long. */
		for (size_t i = 0; step % (key_count / 50 + 1) == 0 && i < key_count; i++)
			if (keel_map_get(&map, keys[i]) != values[i])
				cr_assert_fail("step %zu: key %#lx has the wrong value", step,
					       keys[i]);
	}
	cr_assert_gt(map.mask, key_count / 2);
	for (size_t i = 0; i < key_count; i++) {
		if (keel_map_get(&map, keys[i]) != values[i])
			cr_assert_fail("key %#lx was lost as the map shrank", keys[i]);
		keel_map_remove(&map, keys[i]);
	}
	cr_assert_lt(map.mask, 64);
	keel_map_destroy(&map);
}

Test(map, consecutive_sparse_and_random_keys)
{
	static uint64_t keys[3][MOST_KEYS];

	for (uint64_t i = 0; i < MOST_KEYS; i++) {
		keys[0][i] = i;
		keys[1][i] = i << 52;
		keys[2][i] = random_bits();
	}
	for (size_t i = 0; i < count_of(keys); i++)
		churn(keys[i], MOST_KEYS, 30000);
}

Test(map, collisions_that_wrap_around_the_table)
{
	uint64_t keys[40];

	/* Their homes are the last two slots and the first two, in a table of any size here. */
	for (size_t count = 0; count < count_of(keys);) {
		keys[count] = random_bits();
		count += (uint8_t)(keel_hash(keys[count]) + 2) < 4;
	}
	churn(keys, count_of(keys), 20000);
}

Test(map, an_empty_one_has_no_key_not_even_zero)
{
	struct keel_map map;

	keel_map_init(&map);
	keel_map_remove(&map, 0);
	cr_expect_null(keel_map_get(&map, 0));
	cr_expect_null(keel_map_get(&map, UINT64_MAX));
	cr_expect_eq(map.count, 0);
	keel_map_destroy(&map);
}

Test(map, puts_within_a_reservation_allocate_nothing)
{
	for (size_t reserved = 1; reserved < 200; reserved++) {
		const struct keel_map_slot *slots;
		struct keel_map map;

		keel_map_init(&map);
		cr_assert(keel_map_reserve(&map, reserved));
		slots = map.slots;
		for (size_t key = 0; key < reserved; key++)
			keel_map_put(&map, key, &map);
		cr_assert(map.slots == slots && map.count == reserved);
		cr_assert_null(keel_map_get(&map, reserved));
		keel_map_destroy(&map);
	}
}
