/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

#define EVENTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP)

#define TEST_TIMEOUT (10 * KEEL_SECOND)
#define TEST_NAP (10 * KEEL_MICROSECOND)

#define NEEDS_LINUX "; it needs Linux 5.15 (6.10 on Arm)"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct keel_monitor *shared;
static char fault[160];

/*
 * UFFDIO_CONTINUE does nothing to anonymous memory. But before it says so, the kernel checks that
 * no event is under way and that the range is one watched mapping. The second also catches
 * shmat(SHM_REMAP), which replaces a mapping without any event.
 */
enum keel_probe keel_monitor_probe(const struct keel_monitor *monitor, struct keel_range range)
{
	struct uffdio_continue request;

	request.range = (struct uffdio_range){range.start, range.end - range.start};
	request.mode = UFFDIO_CONTINUE_MODE_DONTWAKE;
	if (keel_unlikely(!ioctl(monitor->reader.fd, UFFDIO_CONTINUE, &request)))
		return KEEL_PROBE_UNWATCHED;
	/* EFAULT is what huge pages answer. */
	if (keel_likely(errno == EINVAL || errno == EFAULT))
		return KEEL_PROBE_WATCHED;
	return errno == EAGAIN ? KEEL_PROBE_CHANGING : KEEL_PROBE_UNWATCHED;
}

/* In missing mode, system calls would fail on untouched pages. No page is ever protected. */
bool keel_monitor_subscribe(const struct keel_monitor *monitor, struct keel_range range)
{
	struct uffdio_register request = {.range = {range.start, range.end - range.start},
					  .mode = UFFDIO_REGISTER_MODE_WP};

	return !ioctl(monitor->reader.fd, UFFDIO_REGISTER, &request);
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
		if (mapping.own && keel_monitor_subscribe(monitor, mapping.range))
			ioctl(monitor->reader.fd, UFFDIO_UNREGISTER, &range);
	}
	keel_mappings_close(&mappings);
}

static bool fail(const char *what)
{
	snprintf(fault, sizeof(fault), "%s", what);
	return false;
}

static bool fail_with(const char *what, int error)
{
	snprintf(fault, sizeof(fault), "%s: %s", what, strerror(error));
	return false;
}

static bool map_test_page(struct keel_range *range)
{
	size_t size = getpagesize();
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*range = (struct keel_range){(uintptr_t)page, (uintptr_t)page + size};
	if (page == MAP_FAILED)
		return fail_with("cannot map a page to test userfaultfd", errno);
	/* After mlockall(MCL_FUTURE), madvise() would refuse to drop it. */
	munlock(page, size);
	return true;
}

static bool is_logged(const struct keel_changes *changes, uint64_t *position,
		      struct keel_range page)
{
	uint64_t deadline = keel_now() + TEST_TIMEOUT;
	struct keel_range range;

	while ((atomic_load(&changes->state) & KEEL_CHANGES_READING) && keel_now() < deadline)
		keel_sleep(TEST_NAP);
	return keel_changes_next(changes, position, &range) && range.start == page.start &&
	       range.end == page.end;
}

static bool test_page(const struct keel_monitor *monitor, uint64_t *position,
		      struct keel_range page)
{
	if (keel_monitor_probe(monitor, page) != KEEL_PROBE_UNWATCHED)
		return fail("userfaultfd cannot tell what is watched" NEEDS_LINUX);
	if (!keel_monitor_subscribe(monitor, page) ||
	    keel_monitor_probe(monitor, page) != KEEL_PROBE_WATCHED)
		return fail("userfaultfd cannot watch anonymous memory" NEEDS_LINUX);
	if (getrandom((void *)page.start, 1, 0) != 1)
		return fail_with("getrandom() fails on memory that userfaultfd watches", errno);
	if (madvise((void *)page.start, keel_range_length(page), MADV_DONTNEED))
		return fail_with("madvise() fails in the test of userfaultfd", errno);
	if (!is_logged(monitor->reader.changes, position, page))
		return fail("madvise() raises no userfaultfd event");
	return monitor->reader.changes->saw_changing ||
	       fail("userfaultfd hides events that are under way" NEEDS_LINUX);
}

/* Proves what the cache relies on, with one thread. */
static bool self_test(const struct keel_monitor *monitor)
{
	struct keel_range page;
	uint64_t position = 0;
	bool passed;

	if (!map_test_page(&page))
		return false;
	passed = test_page(monitor, &position, page);
	munmap((void *)page.start, keel_range_length(page));
	return passed && (is_logged(monitor->reader.changes, &position, page) ||
			  fail("munmap() raises no userfaultfd event"));
}

static int open_userfaultfd(void)
{
	struct uffdio_api api = {.api = UFFD_API, .features = EVENTS};
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	if (fd >= 0 && !ioctl(fd, UFFDIO_API, &api))
		return fd;
	if (errno == EINVAL)
		fail("userfaultfd is too old" NEEDS_LINUX);
	else
		fail_with("the userfaultfd system call fails", errno);
	if (fd >= 0)
		close(fd);
	return -1;
}

struct unmapper {
	struct keel_range page;
	pthread_t thread;
	atomic_bool may_start, done;
};

static void *unmap_page(void *argument)
{
	struct unmapper *unmapper = argument;

	while (!unmapper->may_start)
		keel_sleep(TEST_NAP);
	munmap((void *)unmapper->page.start, keel_range_length(unmapper->page));
	unmapper->done = true;
	return NULL;
}

/* Has two threads unmap a page each, reads one event, and probes for the other. */
static bool sees_second_event(const struct keel_monitor *trial, struct unmapper *unmappers)
{
	struct pollfd events = {trial->reader.fd, POLLIN, 0};
	uint64_t deadline = keel_now() + TEST_TIMEOUT;
	struct uffd_msg message;

	if (!keel_monitor_subscribe(trial, unmappers[0].page) ||
	    !keel_monitor_subscribe(trial, unmappers[1].page))
		return false;
	for (size_t i = 0; i < 2; i++) {
		struct keel_range page = unmappers[i].page;

		unmappers[i].may_start = true;
		/* The event is under way by the time that the page is gone. */
		while (!msync((void *)page.start, keel_range_length(page), MS_ASYNC)) {
			if (keel_now() >= deadline)
				return false;
			keel_sleep(TEST_NAP);
		}
	}
	while (read(events.fd, &message, sizeof(message)) < 0 && keel_now() < deadline)
		poll(&events, 1, 1);
	while (!unmappers[0].done && !unmappers[1].done) {
		if (keel_now() >= deadline)
			return false;
		keel_sleep(TEST_NAP);
	}
	return keel_monitor_probe(trial, unmappers[0].page) == KEEL_PROBE_CHANGING;
}

/*
 * Before 5.15 the kernel keeps a flag, not a count, of the events under way, so the end of one
 * thread's munmap() hides another's. Distributions backport the count, so it is tried out.
 */
static bool counts_events(void)
{
	struct unmapper unmappers[2] = {0};
	struct keel_monitor trial = {0};
	struct uffd_msg message;
	struct utsname system;
	size_t started = 0;
	bool counts;

	if (!uname(&system) && strverscmp(system.release, "5.15") >= 0)
		return true;
	trial.reader.fd = open_userfaultfd();
	if (trial.reader.fd < 0)
		return false;
	for (; started < 2 && map_test_page(&unmappers[started].page); started++) {
		struct unmapper *unmapper = &unmappers[started];
		int error = keel_thread_start(&unmapper->thread, "keel-test", unmap_page, unmapper);

		if (error) {
			munmap((void *)unmapper->page.start, keel_range_length(unmapper->page));
			fail_with("cannot start a thread to test userfaultfd", error);
			break;
		}
	}
	counts = started == 2 && (sees_second_event(&trial, unmappers) ||
				  fail("userfaultfd can hide one thread's munmap()" NEEDS_LINUX));
	while (started--) {
		/* Closing would not release them if another thread has forked meanwhile. */
		for (unmappers[started].may_start = true; !unmappers[started].done;)
			if (read(trial.reader.fd, &message, sizeof(message)) < 0)
				keel_sleep(TEST_NAP);
		pthread_join(unmappers[started].thread, NULL);
	}
	close(trial.reader.fd);
	return counts;
}

static bool can_list_mappings(void)
{
	struct keel_mappings mappings;

	if (!keel_mappings_open(&mappings))
		return fail_with("cannot open /proc/thread-self/maps", errno);
	keel_mappings_close(&mappings);
	return true;
}

static void stop(struct keel_monitor *monitor)
{
	unwatch_all(monitor);
	keel_reader_stop(&monitor->reader);
	pthread_mutex_destroy(&monitor->mutex);
	free(monitor);
}

static void start(void)
{
	struct keel_monitor *monitor;
	int fd, error;

	if (!can_list_mappings() || !counts_events())
		return;
	fd = open_userfaultfd();
	if (fd < 0)
		return;
	monitor = calloc(1, sizeof(*monitor));
	if (!monitor)
		close(fd);
	error = monitor ? keel_reader_start(&monitor->reader, fd) : ENOMEM;
	if (error) {
		fail_with("cannot start the reader of userfaultfd", error);
		free(monitor);
		return;
	}
	monitor->pid = getpid();
	pthread_mutex_init(&monitor->mutex, NULL);
	if (self_test(monitor))
		shared = monitor;
	else
		stop(monitor);
}

static void leave_parent(void)
{
	if (shared)
		keel_reader_disown(&shared->reader);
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

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&mutex);
	/* _Fork() and clone() run no handlers. */
	if (shared && shared->pid != getpid())
		shared = NULL;
	if (!shared)
		start();
	monitor = shared;
	if (monitor)
		monitor->users++;
	pthread_mutex_unlock(&mutex);
	return monitor;
}

const char *keel_monitor_fault(void)
{
	return fault;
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
