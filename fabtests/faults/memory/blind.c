/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes a provider whose cache never hears of a change, to show that the churn can see that fault.
 * The linker puts these in place of the monitor's functions. It is never installed.
 */
#include "mem/watch.h"

enum keel_watching __wrap_keel_watch_pages(struct keel_monitor *monitor, struct keel_range pages,
					   struct keel_pieces *pieces);
enum keel_probe __wrap_keel_monitor_probe(const struct keel_monitor *monitor,
					  struct keel_range range);

enum keel_watching __wrap_keel_watch_pages(struct keel_monitor *monitor KEEL_UNUSED,
					   struct keel_range pages, struct keel_pieces *pieces)
{
	*pieces = (struct keel_pieces){1, {pages.start, pages.end}};
	return KEEL_WATCH_BEGUN;
}

enum keel_probe __wrap_keel_monitor_probe(const struct keel_monitor *monitor KEEL_UNUSED,
					  struct keel_range range KEEL_UNUSED)
{
	return KEEL_PROBE_WATCHED;
}
