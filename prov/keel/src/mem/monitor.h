/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Learns through userfaultfd of the ranges whose pages the process gives up. A mapping can belong
 * to only one userfaultfd, so the process has one monitor, and each cache follows its log.
 *
 * munmap() frees the addresses first and raises its event afterwards, so another thread can be
 * using them again while the event is in one of three places:
 *
 *	still in the kernel		keel_monitor_probe() says KEEL_PROBE_CHANGING
 *	read, but not yet logged	the log's state has KEEL_CHANGES_READING
 *	logged				the log's state has moved on
 *
 * It only ever moves down this list, so asking in this order cannot miss it.
 */
#ifndef KEEL_MEM_MONITOR_H
#define KEEL_MEM_MONITOR_H

#include "mem/reader.h"

struct keel_monitor {
	struct keel_reader reader;
	pid_t pid;
	unsigned int users;

	/* For mem/watch.c. */
	pthread_mutex_t mutex;
	unsigned int watch_count;
	bool crowded;
	unsigned int seen_count;
	uint64_t seen[512]; /* a Bloom filter of the buffers whose watch was deferred */
};

/* Starts and tests the monitor, or shares it. NULL if it is refused or fails the test. */
struct keel_monitor *keel_monitor_open(void);
void keel_monitor_close(struct keel_monitor *monitor);

/* Why keel_monitor_open() last failed. */
const char *keel_monitor_fault(void);

/* Has the kernel report changes to a range. False if it refuses. */
bool keel_monitor_subscribe(const struct keel_monitor *monitor, struct keel_range range);

enum keel_probe {
	KEEL_PROBE_WATCHED,
	KEEL_PROBE_CHANGING, /* some watched range is, and its event may not have been read */
	KEEL_PROBE_UNWATCHED,
};

/* Takes one system call. A range of whole pages is watched only if it lies in a single mapping. */
enum keel_probe keel_monitor_probe(const struct keel_monitor *monitor, struct keel_range range);

#endif
