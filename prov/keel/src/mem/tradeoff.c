/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/tradeoff.h"

#include <string.h>

#include "base/clock.h"
#include "hca/pinned.h"

#define MIB (UINT64_C(1) << 20)
#define TRIALS 3

static struct keel_size_class *class_of(struct keel_tradeoff *tradeoff, size_t length)
{
	return &tradeoff->classes[63 - __builtin_clzll(length)];
}

/* A copied message is copied at both ends. Returns 0 if memory is short. */
static uint64_t measure_copy(void)
{
	uint8_t *pages = keel_pages_map(2 * MIB);
	uint64_t best = UINT64_MAX;

	if (!pages)
		return 0;
	memset(pages, 1, 2 * MIB);
	for (int i = 0; i < TRIALS; i++) {
		uint64_t start = keel_now(), duration;

		memcpy(pages + MIB, pages, MIB);
		duration = keel_now() - start;
		best = MIN(best, duration);
	}
	keel_pages_unmap(pages, 2 * MIB);
	return 2 * best + 1;
}

bool keel_tradeoff_prefers_copy(struct keel_tradeoff *tradeoff, size_t length)
{
	struct keel_size_class *class = class_of(tradeoff, length);

	if (class->cost && !tradeoff->copy_cost)
		tradeoff->copy_cost = measure_copy();
	if (class->cost > tradeoff->copy_cost && ++class->copies < KEEL_TRADEOFF_RETRIAL)
		return true;
	class->copies = 0;
	return false;
}

void keel_tradeoff_record(struct keel_tradeoff *tradeoff, size_t length, uint64_t duration)
{
	struct keel_size_class *class = class_of(tradeoff, length);
	uint64_t cost = duration * MIB / length + 1;

	/* Noise only ever adds time: a lower figure is believed at once, a higher one slowly. */
	class->cost = class->cost ? MIN(cost, class->cost + class->cost / 4 + 1) : cost;
}
