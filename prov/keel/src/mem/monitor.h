/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Learns through userfaultfd of every range whose pages the process gives up. A mapping can belong
 * to only one userfaultfd, so the process has one monitor, and each domain reads its log.
 *
 * munmap() frees the addresses first and raises its event afterwards, so another thread can be
 * using them again while the event is in one of three places:
 *
 *	still in the kernel		keel_monitor_probe() says KEEL_PROBE_CHANGING
 *	read, but not yet logged	the log's state is odd
 *	logged				the log's state has moved on
 *
 * It only ever moves down this list, so asking in this order cannot miss it.
 */
#ifndef KEEL_MEM_MONITOR_H
#define KEEL_MEM_MONITOR_H

#include <pthread.h>
#include <stdatomic.h>

#include "mem/mappings.h"

#define KEEL_MONITOR_LOG_SIZE 4096

struct keel_monitor {
	/* Twice the number of events so far, and one more while the next is being read. */
	_Atomic uint64_t state;
	int fd;
	int stop_fd;
	pthread_t thread;
	pid_t pid;
	unsigned int users;
	atomic_uint watch_count;
	atomic_bool crowded;
	atomic_bool saw_changing;
	struct {
		atomic_uintptr_t start, end;
	} log[KEEL_MONITOR_LOG_SIZE];
};

/* Starts and tests the monitor, or shares it. NULL if it is refused or fails the test. */
struct keel_monitor *keel_monitor_open(void);
void keel_monitor_close(struct keel_monitor *monitor);

/*
 * Watches the mappings that hold a range of whole pages, if all are private and anonymous.
 * `first` is the part of the range that lies in the first of them. It may add to the log.
 */
bool keel_monitor_watch(struct keel_monitor *monitor, struct keel_range range,
			struct keel_range *first);

enum keel_probe {
	KEEL_PROBE_WATCHED,
	KEEL_PROBE_CHANGING, /* some watched range is, and its event may not have been read */
	KEEL_PROBE_UNWATCHED,
};

/* One system call. The range is a `first` from keel_monitor_watch(). */
enum keel_probe keel_monitor_probe(const struct keel_monitor *monitor, struct keel_range range);

/* A reader's place in the log is the state that the log has when there is nothing to read. */
static inline uint64_t keel_monitor_end(const struct keel_monitor *monitor)
{
	return atomic_load(&monitor->state) & ~UINT64_C(1);
}

KEEL_INLINE bool keel_monitor_is_quiet(const struct keel_monitor *monitor, uint64_t place)
{
	return atomic_load(&monitor->state) == place;
}

/* Takes the next event, if any. A reader that the log has overrun gets the whole address space. */
bool keel_monitor_next(const struct keel_monitor *monitor, uint64_t *place,
		       struct keel_range *range);

#endif
