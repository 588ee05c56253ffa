/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#define EVENTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP)

/*
 * A watched mapping does not merge with new neighbours, and a process may have 65,530 by default.
 * The application's mmap() must never fail for that.
 */
#define MOST_MAPPINGS 32768
#define WATCHES_PER_CENSUS 1024

#define TEST_PATIENCE (10 * KEEL_SECOND)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct keel_monitor *shared;

/*
 * UFFDIO_CONTINUE does nothing to anonymous memory. But before it says so, the kernel checks that
 * no event is under way and that the range is one watched mapping. The second also catches
 * shmat(SHM_REMAP), which replaces a mapping without any event.
 */
enum keel_probe keel_monitor_probe(const struct keel_monitor *monitor, struct keel_range range)
{
	struct uffdio_continue request = {
		.range = {range.start, range.end - range.start},
		.mode = UFFDIO_CONTINUE_MODE_DONTWAKE,
	};

	if (!ioctl(monitor->fd, UFFDIO_CONTINUE, &request))
		return KEEL_PROBE_UNWATCHED;
	/* EFAULT is what huge pages answer. */
	if (keel_likely(errno == EINVAL || errno == EFAULT))
		return KEEL_PROBE_WATCHED;
	return errno == EAGAIN ? KEEL_PROBE_CHANGING : KEEL_PROBE_UNWATCHED;
}

static bool read_event(const struct keel_monitor *monitor, struct keel_range *range)
{
	struct uffd_msg message;

	if (syscall(SYS_read, monitor->fd, &message, sizeof(message)) != sizeof(message))
		return false;
	if (message.event == UFFD_EVENT_REMAP)
		*range = (struct keel_range){message.arg.remap.from,
					     message.arg.remap.from + message.arg.remap.len};
	else
		*range = (struct keel_range){message.arg.remove.start, message.arg.remove.end};
	return true;
}

/* An odd state also keeps other writers out. None of them can block meanwhile. */
static uint64_t begin_entry(struct keel_monitor *monitor)
{
	for (;;) {
		uint64_t state = keel_monitor_end(monitor);

		if (atomic_compare_exchange_strong(&monitor->state, &state, state + 1))
			return state;
		sched_yield();
	}
}

static void finish_entry(struct keel_monitor *monitor, uint64_t state, struct keel_range range)
{
	size_t slot = state / 2 % KEEL_MONITOR_LOG_SIZE;

	atomic_store(&monitor->log[slot].start, range.start);
	atomic_store(&monitor->log[slot].end, range.end);
	atomic_store(&monitor->state, state + 2);
}

static void log_event(struct keel_monitor *monitor)
{
	/* Before the read, which lets the thread that raised the event go on. */
	uint64_t state = begin_entry(monitor);
	struct keel_range range;

	if (read_event(monitor, &range))
		finish_entry(monitor, state, range);
	else
		atomic_store(&monitor->state, state);
}

/* free() waits for this thread with the heap locked, so it may not allocate, lock or print. */
static void *listen_for_events(void *argument)
{
	struct keel_monitor *monitor = argument;
	struct pollfd fds[] = {{monitor->fd, POLLIN, 0}, {monitor->stop_fd, POLLIN, 0}};
	uintptr_t page = getpagesize();
	struct keel_range own_page = {(uintptr_t)monitor & -page,
				      ((uintptr_t)monitor & -page) + page};

	for (;;) {
		if (syscall(SYS_ppoll, fds, count_of(fds), NULL, NULL, 0) <= 0)
			continue;
		if (fds[0].revents != POLLIN)
			break;
		/* Only this thread can see the self-test's first event while it is unread. */
		if (!atomic_load(&monitor->state))
			monitor->saw_changing =
				keel_monitor_probe(monitor, own_page) == KEEL_PROBE_CHANGING;
		log_event(monitor);
	}
	/* A thread's exit gives up its stack. If that is watched, nobody would read the event. */
	if (!(fds[0].revents & POLLNVAL))
		close(monitor->fd);
	return NULL;
}

bool keel_monitor_next(const struct keel_monitor *monitor, uint64_t *place,
		       struct keel_range *range)
{
	size_t slot = *place / 2 % KEEL_MONITOR_LOG_SIZE;
	uint64_t end = keel_monitor_end(monitor);

	if (*place == end)
		return false;
	*range = (struct keel_range){monitor->log[slot].start, monitor->log[slot].end};
	/* Afterwards, as the slot may be overwritten while it is read. */
	end = keel_monitor_end(monitor);
	if ((end - *place) / 2 < KEEL_MONITOR_LOG_SIZE) {
		*place += 2;
	} else {
		*range = (struct keel_range){0, UINTPTR_MAX};
		*place = end;
	}
	return true;
}

/* In missing mode, system calls would fail on untouched pages. No page is ever protected. */
static bool subscribe(const struct keel_monitor *monitor, struct keel_range range)
{
	struct uffdio_register request = {.range = {range.start, range.end - range.start},
					  .mode = UFFDIO_REGISTER_MODE_WP};

	return !ioctl(monitor->fd, UFFDIO_REGISTER, &request);
}

static size_t count_mappings(void)
{
	struct keel_mapping mapping = {0};
	struct keel_mappings mappings;
	size_t count = 0;

	if (!keel_mappings_open(&mappings))
		return 0;
	while (keel_mappings_find(&mappings, mapping.range.end, &mapping))
		count++;
	keel_mappings_close(&mappings);
	return count;
}

/*
 * What was at these addresses may have gone without an event. Only the probe keeps its entries from
 * being used, and it would stop doing so, so a mapping that is new to us is logged as a change.
 */
static bool adopt(struct keel_monitor *monitor, struct keel_range mapping)
{
	struct keel_range page = {mapping.start, mapping.start + getpagesize()};

	if (keel_monitor_probe(monitor, page) != KEEL_PROBE_WATCHED)
		finish_entry(monitor, begin_entry(monitor), mapping);
	return subscribe(monitor, mapping);
}

/* Whole mappings, since watching a part would split one, and mremap() refuses to span two. */
bool keel_monitor_watch(struct keel_monitor *monitor, struct keel_range range,
			struct keel_range *first)
{
	struct keel_mappings mappings;
	struct keel_mapping mapping;
	uintptr_t next = range.start;

	if (++monitor->watch_count % WATCHES_PER_CENSUS == 0)
		monitor->crowded = count_mappings() > MOST_MAPPINGS;
	if (monitor->crowded || !keel_mappings_open(&mappings))
		return false;
	while (next < range.end && keel_mappings_find(&mappings, next, &mapping) &&
	       mapping.range.start <= next && mapping.own && adopt(monitor, mapping.range)) {
		if (next == range.start)
			*first = (struct keel_range){next, MIN(mapping.range.end, range.end)};
		next = mapping.range.end;
	}
	keel_mappings_close(&mappings);
	return next >= range.end;
}

/* A child of clone() may hold the descriptor, and then closing it would end no watch. */
static void unwatch_all(const struct keel_monitor *monitor)
{
	struct keel_mapping mapping = {0};
	struct keel_mappings mappings;

	if (!monitor->watch_count || !keel_mappings_open(&mappings))
		return;
	while (keel_mappings_find(&mappings, mapping.range.end, &mapping)) {
		struct uffdio_range range = {mapping.range.start,
					     mapping.range.end - mapping.range.start};

		/* Subscribing fails where someone else watches, whose watch must stay. */
		if (mapping.own && subscribe(monitor, mapping.range))
			ioctl(monitor->fd, UFFDIO_UNREGISTER, &range);
	}
	keel_mappings_close(&mappings);
}

static bool is_logged(const struct keel_monitor *monitor, uint64_t *place, const void *start,
		      size_t length)
{
	uint64_t deadline = keel_now() + TEST_PATIENCE;
	struct keel_range range;

	while (atomic_load(&monitor->state) % 2 && keel_now() < deadline)
		keel_sleep(10 * KEEL_MICROSECOND);
	return keel_monitor_next(monitor, place, &range) && range.start == (uintptr_t)start &&
	       range.end == range.start + length;
}

/* Proves everything that the cache relies on. Returns what went wrong, or NULL. */
static const char *self_test(struct keel_monitor *monitor)
{
	size_t size = getpagesize();
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct keel_range range = {(uintptr_t)page, (uintptr_t)page + size};
	const char *fault = NULL;
	uint64_t place = 0;

	if (page == MAP_FAILED)
		return strerror(errno);
	if (keel_monitor_probe(monitor, range) != KEEL_PROBE_UNWATCHED)
		fault = "the kernel cannot tell what is watched";
	else if (!subscribe(monitor, range) ||
		 keel_monitor_probe(monitor, range) != KEEL_PROBE_WATCHED)
		fault = "anonymous memory cannot be watched";
	else if (getrandom(page, 1, 0) != 1)
		fault = "system calls fail on watched memory";
	else if (madvise(page, size, MADV_DONTNEED) || !is_logged(monitor, &place, page, size))
		fault = "madvise() raises no event";
	else if (!monitor->saw_changing)
		fault = "the kernel hides events that are under way";
	munmap(page, size);
	if (!fault && !is_logged(monitor, &place, page, size))
		fault = "munmap() raises no event";
	return fault;
}

static int open_userfaultfd(void)
{
	struct uffdio_api api = {.api = UFFD_API, .features = EVENTS};
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	if (fd < 0 || !ioctl(fd, UFFDIO_API, &api))
		return fd;
	close(fd);
	return -1;
}

static void stop(struct keel_monitor *monitor)
{
	unwatch_all(monitor);
	eventfd_write(monitor->stop_fd, 1);
	pthread_join(monitor->thread, NULL);
	close(monitor->stop_fd);
	free(monitor);
}

static const char *start(void)
{
	struct keel_monitor *monitor = calloc(1, sizeof(*monitor));
	const char *fault;
	int error;

	if (!monitor)
		return strerror(errno);
	monitor->pid = getpid();
	monitor->fd = open_userfaultfd();
	if (monitor->fd < 0) {
		error = errno;
		goto free_monitor;
	}
	monitor->stop_fd = eventfd(0, EFD_CLOEXEC);
	error = monitor->stop_fd < 0 ? errno
				     : keel_thread_start(&monitor->thread, "keel-monitor",
							 listen_for_events, monitor);
	if (error)
		goto close_fds;
	fault = self_test(monitor);
	if (fault)
		stop(monitor);
	else
		shared = monitor;
	return fault;
close_fds:
	if (monitor->stop_fd >= 0)
		close(monitor->stop_fd);
	close(monitor->fd);
free_monitor:
	free(monitor);
	return strerror(error);
}

/* The child has no monitor thread and no watches, and the descriptor speaks for the parent. */
static void leave_parent(void)
{
	if (shared) {
		close(shared->fd);
		close(shared->stop_fd);
		shared->fd = shared->stop_fd = -1;
	}
	shared = NULL;
	pthread_mutex_init(&mutex, NULL);
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, leave_parent);
}

struct keel_monitor *keel_monitor_open(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct keel_monitor *monitor;
	const char *fault = NULL;

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&mutex);
	/* _Fork() and clone() run no handlers. */
	if (shared && shared->pid != getpid())
		shared = NULL;
	if (!shared)
		fault = start();
	monitor = shared;
	if (monitor)
		monitor->users++;
	pthread_mutex_unlock(&mutex);
	if (fault)
		KEEL_INFO("registrations will not be cached: userfaultfd: %s\n", fault);
	return monitor;
}

void keel_monitor_close(struct keel_monitor *monitor)
{
	pthread_mutex_lock(&mutex);
	if (monitor == shared && !--monitor->users) {
		shared = NULL;
		stop(monitor);
	}
	pthread_mutex_unlock(&mutex);
}
