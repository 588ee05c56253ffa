/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes a provider whose cache never hears of a change, to show that the churn can see that fault.
 * The linker puts these in place of the monitor's functions. It is never installed.
 */
#include "mem/monitor.h"

bool __wrap_keel_monitor_watch(struct keel_monitor *monitor, struct keel_range range,
			       struct keel_range *first);
enum keel_probe __wrap_keel_monitor_probe(const struct keel_monitor *monitor,
					  struct keel_range range);

bool __wrap_keel_monitor_watch(struct keel_monitor *monitor KEEL_UNUSED, struct keel_range range,
			       struct keel_range *first)
{
	*first = range;
	return true;
}

enum keel_probe __wrap_keel_monitor_probe(const struct keel_monitor *monitor KEEL_UNUSED,
					  struct keel_range range KEEL_UNUSED)
{
	return KEEL_PROBE_WATCHED;
}
