/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An engine's service thread. It sleeps on descriptors and timers with all signals blocked, and
 * runs their callbacks under the engine's lock. Every function but start, stop and post needs
 * that lock.
 */
#ifndef KEEL_BASE_SERVICE_H
#define KEEL_BASE_SERVICE_H

#include <bsd/sys/tree.h>
#include <sys/epoll.h>

#include "base/lock.h"

struct keel_watch {
	int fd;
	void (*readable)(struct keel_watch *watch);
};

struct keel_timer {
	RB_ENTRY(keel_timer) node;
	uint64_t due;	   /* 0 while it is not running */
	uint64_t lateness; /* of its last expiry */
	void (*expired)(struct keel_timer *timer);
};

/* Work from a thread that does not have the lock. It starts a block of the heap. */
struct keel_letter {
	struct keel_letter *prev, *next;
	void (*read)(struct keel_letter *letter);
};

struct keel_service {
	struct keel_lock *lock;
	RB_HEAD(keel_timers, keel_timer) timers;
	struct keel_watch clock;
	int epoll_fd;
	bool stopping;
	pthread_t thread;

	struct keel_watch mailbox; /* its descriptor is -1 unless it has been opened */
	pthread_mutex_t mail_mutex;
	struct keel_letter *letters;
};

int keel_service_start(struct keel_service *service, struct keel_lock *lock);
void keel_service_stop(struct keel_service *service);

int keel_service_open_mailbox(struct keel_service *service);

/* The service thread reads letters in order, and frees them. */
void keel_service_post(struct keel_service *service, struct keel_letter *letter);

/* Makes the descriptor non-blocking and watches it. */
int keel_service_watch(struct keel_service *service, struct keel_watch *watch);
void keel_service_unwatch(struct keel_service *service, struct keel_watch *watch);

/* While `output` is set, a watched descriptor's callback runs when it can be written instead. */
static inline void keel_service_watch_output(struct keel_service *service, struct keel_watch *watch,
					     bool output)
{
	struct epoll_event event = {.events = output ? EPOLLOUT : EPOLLIN, .data.ptr = watch};

	epoll_ctl(service->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void keel_timer_start(struct keel_service *service, struct keel_timer *timer, uint64_t delay);
void keel_timer_cancel(struct keel_service *service, struct keel_timer *timer);

#endif
