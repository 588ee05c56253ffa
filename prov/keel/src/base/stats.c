/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/stats.h"

#define COUNTER_ROW(name) {#name, offsetof(struct keel_stats, name)},

static const struct {
	const char *name;
	size_t offset;
} counters[] = {KEEL_COUNTERS(COUNTER_ROW)};

const char *keel_stats_name(size_t index)
{
	return index < count_of(counters) ? counters[index].name : NULL;
}

uint64_t keel_stats_value(const struct keel_stats *stats, size_t index)
{
	return *(const uint64_t *)((const char *)stats + counters[index].offset);
}
