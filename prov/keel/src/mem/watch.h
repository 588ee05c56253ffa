/* SPDX-License-Identifier: BSD-2-Clause */
/* Which mappings the monitor watches for a buffer, and from when. */
#ifndef KEEL_MEM_WATCH_H
#define KEEL_MEM_WATCH_H

#include "mem/monitor.h"

#define KEEL_MOST_PIECES 16

/* A range, cut where one mapping ends and the next begins. */
struct keel_pieces {
	size_t count;
	uintptr_t edges[KEEL_MOST_PIECES + 1];
};

enum keel_watching {
	KEEL_WATCH_BEGUN,
	KEEL_WATCH_DEFERRED, /* until the buffer is used again */
	KEEL_WATCH_CROWDED,  /* the process has too many mappings */
	KEEL_WATCH_REFUSED,
};

/* Watches a range of whole pages, if all are private and anonymous. It may add to the log. */
enum keel_watching keel_watch_pages(struct keel_monitor *monitor, struct keel_range pages,
				    struct keel_pieces *pieces);

KEEL_INLINE struct keel_range keel_piece(const struct keel_pieces *pieces, size_t index)
{
	return (struct keel_range){pieces->edges[index], pieces->edges[index + 1]};
}

static inline enum keel_probe keel_probe_pieces(const struct keel_monitor *monitor,
						const struct keel_pieces *pieces)
{
	enum keel_probe probe = KEEL_PROBE_WATCHED;

	for (size_t i = 0; i < pieces->count && probe == KEEL_PROBE_WATCHED; i++)
		probe = keel_monitor_probe(monitor, keel_piece(pieces, i));
	return probe;
}

#endif
