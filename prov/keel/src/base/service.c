/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/service.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"

/* The application waits while the lock is borrowed, so it is handed back now and then. */
#define EVENTS_PER_TURN 16

static void set_clock(struct keel_service *service, uint64_t due)
{
	struct itimerspec setting = {.it_value = keel_timespec(due)};

	timerfd_settime(service->clock.fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

void keel_timer_cancel(struct keel_service *service, struct keel_timer *timer)
{
	if (timer->due)
		DL_DELETE(service->timers, timer);
	timer->due = 0;
}

void keel_timer_start(struct keel_service *service, struct keel_timer *timer, uint64_t delay)
{
	struct keel_timer *earlier;

	keel_timer_cancel(service, timer);
	timer->due = keel_now() + delay;
	if (!service->timers || timer->due < service->timers->due) {
		DL_PREPEND(service->timers, timer);
		set_clock(service, timer->due);
		return;
	}
	for (earlier = service->timers->prev; earlier->due > timer->due;)
		earlier = earlier->prev;
	DL_APPEND_ELEM(service->timers, earlier, timer);
}

static void run_timers(struct keel_watch *watch)
{
	struct keel_service *service = container_of(watch, struct keel_service, clock);
	uint64_t now = keel_now();

	while (service->timers && service->timers->due <= now) {
		struct keel_timer *timer = service->timers;

		keel_timer_cancel(service, timer);
		timer->expired(timer);
	}
	set_clock(service, service->timers ? service->timers->due : 0);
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

static void *serve(void *argument)
{
	struct keel_service *service = argument;
	struct pollfd any = {.fd = service->epoll_fd, .events = POLLIN};
	struct epoll_event event;
	bool stopping = false;

	while (!stopping) {
		poll(&any, 1, -1);
		keel_lock_borrow(service->lock);
		/* One event at a time, under the lock: a callback may free another's watch. */
		for (int i = 0; i < EVENTS_PER_TURN; i++) {
			struct keel_watch *watch;

			if (epoll_wait(service->epoll_fd, &event, 1, 0) != 1)
				break;
			watch = event.data.ptr;
			watch->readable(watch);
		}
		stopping = service->stopping;
		keel_lock_release(service->lock);
	}
	return NULL;
}

static int start_thread(struct keel_service *service)
{
	sigset_t all, saved;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	error = pthread_create(&service->thread, NULL, serve, service);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (!error)
		pthread_setname_np(service->thread, "keel-service");
	return -error;
}

int keel_service_start(struct keel_service *service, struct keel_lock *lock)
{
	int result;

	*service = (struct keel_service){.lock = lock, .clock.readable = run_timers};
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
		result = start_thread(service);
	if (!result)
		return 0;
	close(service->clock.fd);
close_epoll:
	close(service->epoll_fd);
	return result;
}

void keel_service_stop(struct keel_service *service)
{
	keel_lock_borrow(service->lock);
	service->stopping = true;
	set_clock(service, 1);
	keel_lock_release(service->lock);
	pthread_join(service->thread, NULL);
	close(service->clock.fd);
	close(service->epoll_fd);
}
