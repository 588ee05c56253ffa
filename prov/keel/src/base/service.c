/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/service.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/thread.h"

/* The application waits while this thread has the lock, so it is released now and then. */
#define EVENTS_PER_TURN 16
#define LONGEST_TURN (100 * KEEL_MILLISECOND)
#define LONGEST_PAUSE (20 * KEEL_MILLISECOND)

static int compare_timers(const struct keel_timer *one, const struct keel_timer *other)
{
	if (one->due != other->due)
		return one->due < other->due ? -1 : 1;
	return (one > other) - (one < other);
}

// NOLINTNEXTLINE: the analyser cannot know the tree's invariants
RB_GENERATE_INTERNAL(keel_timers, keel_timer, node, compare_timers, KEEL_UNUSED static)

static struct keel_timer *earliest(struct keel_service *service)
{
	return RB_MIN(keel_timers, &service->timers);
}

static void set_clock(struct keel_service *service, uint64_t due)
{
	struct itimerspec setting = {.it_value = keel_timespec(due)};

	timerfd_settime(service->clock.fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void unlist(struct keel_service *service, struct keel_timer *timer)
{
	if (timer->due)
		RB_REMOVE(keel_timers, &service->timers, timer);
	timer->due = 0;
}

/* The clock follows the earliest timer, so that the thread is not woken for nothing. */
static void follow_earliest(struct keel_service *service)
{
	const struct keel_timer *first = earliest(service);

	set_clock(service, first ? first->due : 0);
}

void keel_timer_cancel(struct keel_service *service, struct keel_timer *timer)
{
	bool was_first = timer->due && earliest(service) == timer;

	unlist(service, timer);
	if (was_first)
		follow_earliest(service);
}

void keel_timer_start(struct keel_service *service, struct keel_timer *timer, uint64_t delay)
{
	bool was_first = timer->due && earliest(service) == timer;

	unlist(service, timer);
	timer->due = keel_now() + delay;
	RB_INSERT(keel_timers, &service->timers, timer);
	if (was_first || earliest(service) == timer)
		follow_earliest(service);
}

static void run_timers(struct keel_watch *watch)
{
	struct keel_service *service = container_of(watch, struct keel_service, clock);
	struct keel_timer *timer = earliest(service);
	uint64_t now = keel_now();

	while (timer && timer->due <= now && keel_now() - now < LONGEST_TURN) {
		timer->lateness = keel_now() - timer->due;
		unlist(service, timer);
		timer->expired(timer);
		timer = earliest(service);
	}
	follow_earliest(service);
}

int keel_service_watch(struct keel_service *service, struct keel_watch *watch)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};

	if (fcntl(watch->fd, F_SETFL, fcntl(watch->fd, F_GETFL) | O_NONBLOCK) ||
	    epoll_ctl(service->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event))
		return -errno;
	return 0;
}

void keel_service_unwatch(struct keel_service *service, struct keel_watch *watch)
{
	epoll_ctl(service->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

static void read_letters(struct keel_watch *watch)
{
	struct keel_service *service = container_of(watch, struct keel_service, mailbox);
	struct keel_letter *letters, *letter, *next;
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	pthread_mutex_lock(&service->mail_mutex);
	letters = service->letters;
	service->letters = NULL;
	pthread_mutex_unlock(&service->mail_mutex);
	DL_FOREACH_SAFE(letters, letter, next) {
		if (!service->stopping)
			letter->read(letter);
		free(letter);
	}
}

int keel_service_open_mailbox(struct keel_service *service)
{
	service->mailbox.fd = eventfd(0, EFD_CLOEXEC);
	return service->mailbox.fd < 0 ? -errno : keel_service_watch(service, &service->mailbox);
}

void keel_service_post(struct keel_service *service, struct keel_letter *letter)
{
	pthread_mutex_lock(&service->mail_mutex);
	DL_APPEND(service->letters, letter);
	pthread_mutex_unlock(&service->mail_mutex);
	eventfd_write(service->mailbox.fd, 1);
}

/* One event at a time, under the lock: a callback may free another's watch. True if more wait. */
static bool take_turn(struct keel_service *service, uint64_t start)
{
	for (int i = 0; i < EVENTS_PER_TURN && keel_now() - start < LONGEST_TURN; i++) {
		struct epoll_event event;
		struct keel_watch *watch;

		if (epoll_wait(service->epoll_fd, &event, 1, 0) != 1)
			return false;
		watch = event.data.ptr;
		watch->readable(watch);
	}
	return true;
}

static void *serve(void *argument)
{
	struct keel_service *service = argument;
	struct pollfd any = {.fd = service->epoll_fd, .events = POLLIN};
	bool stopping = false;

	while (!stopping) {
		uint64_t start;
		bool contended;

		poll(&any, 1, -1);
		keel_lock_acquire(service->lock);
		start = keel_now();
		contended = take_turn(service, start) && keel_lock_is_wanted(service->lock);
		stopping = service->stopping;
		keel_lock_release(service->lock);
		/* A mutex is not fair: we could have it back before its waiter woke up. */
		if (contended)
			keel_sleep(MIN((keel_now() - start) / 4, LONGEST_PAUSE));
	}
	return NULL;
}

int keel_service_start(struct keel_service *service, struct keel_lock *lock)
{
	int result;

	*service = (struct keel_service){.lock = lock,
					 .clock.readable = run_timers,
					 .mailbox = {-1, read_letters},
					 .mail_mutex = PTHREAD_MUTEX_INITIALIZER};
	service->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (service->epoll_fd < 0)
		return -errno;
	service->clock.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	if (service->clock.fd < 0) {
		result = -errno;
		goto close_epoll;
	}
	result = keel_service_watch(service, &service->clock);
	if (!result)
		result = -keel_thread_start(&service->thread, "keel-service", serve, service);
	if (!result)
		return 0;
	close(service->clock.fd);
close_epoll:
	close(service->epoll_fd);
	return result;
}

void keel_service_stop(struct keel_service *service)
{
	keel_lock_acquire(service->lock);
	service->stopping = true;
	set_clock(service, 1);
	keel_lock_release(service->lock);
	pthread_join(service->thread, NULL);
	if (service->mailbox.fd >= 0) {
		read_letters(&service->mailbox);
		close(service->mailbox.fd);
	}
	close(service->clock.fd);
	close(service->epoll_fd);
}
