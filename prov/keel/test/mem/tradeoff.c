/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/tradeoff.h"

#include "../support.h"
#include "base/clock.h"

#define SMALL (64 << 10)
#define LARGE (64 << 20)

TestSuite(tradeoff, .timeout = TIME_LIMIT);

static int copies_before_a_registration(struct keel_tradeoff *tradeoff, size_t length)
{
	int copies = 0;

	while (keel_tradeoff_prefers_copy(tradeoff, length))
		copies++;
	return copies;
}

/* No processor copies 64 MiB in 10 microseconds, or needs a second for 64 KiB. */
Test(tradeoff, takes_the_faster_way_for_each_size)
{
	struct keel_tradeoff tradeoff = {0};

	cr_assert_eq(copies_before_a_registration(&tradeoff, SMALL), 0);
	keel_tradeoff_record(&tradeoff, SMALL, KEEL_SECOND);
	keel_tradeoff_record(&tradeoff, LARGE, 10 * KEEL_MICROSECOND);
	cr_assert_eq(copies_before_a_registration(&tradeoff, SMALL), KEEL_TRADEOFF_RETRIAL - 1);
	cr_assert_eq(copies_before_a_registration(&tradeoff, LARGE), 0);

	/* One slow measurement is noise; one fast one is not. */
	keel_tradeoff_record(&tradeoff, LARGE, KEEL_SECOND);
	keel_tradeoff_record(&tradeoff, SMALL, 10);
	cr_assert_eq(copies_before_a_registration(&tradeoff, LARGE), 0);
	cr_assert_eq(copies_before_a_registration(&tradeoff, SMALL), 0);
}
