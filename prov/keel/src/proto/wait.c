/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/wait.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "core/worker.h"
#include "proto/progress.h"

/* About what falling asleep and being woken costs. */
#define SPIN_TIME (50 * KEEL_MICROSECOND)

/* After so many rounds of progress the lock is released, even if traffic keeps coming. */
#define ROUNDS_PER_TURN 64

static void disarm(struct keel_domain *domain, struct keel_waiter *waiter)
{
	if (!waiter->armed)
		return;
	waiter->armed = false;
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): an armed waiter is in the list
	DL_DELETE(domain->waiters, waiter);
	keel_lock_watch(keel_domain_lock(domain), domain->waiters);
}

static void wake_ready(struct keel_domain *domain)
{
	struct keel_waiter *waiter, *next;

	DL_FOREACH_SAFE(domain->waiters, waiter, next) {
		if (!waiter->ready(waiter))
			continue;
		disarm(domain, waiter);
		if (waiter->fd >= 0)
			eventfd_write(waiter->fd, 1);
		else
			sem_post(&waiter->semaphore);
	}
}

/* Before the lock is released: makes progress until all that is left will raise an event. */
static void progress_for_waiters(struct keel_lock *lock)
{
	KEEL_UNCANCELLABLE;
	struct keel_domain *domain = container_of(lock, struct keel_domain, resources.lock);
	struct keel_endpoint *endpoint;

	wake_ready(domain);
	for (int round = 0; domain->waiters; round++) {
		bool worked = false;

		if (round == ROUNDS_PER_TURN) {
			keel_timer_start(&domain->resources.service, &domain->resume_waiting, 0);
			return;
		}
		DL_FOREACH(domain->endpoints, endpoint) {
			keel_worker_arm(&endpoint->worker);
			worked |= keel_progress(endpoint);
			keel_demand_watch_for_sleeper(endpoint);
		}
		wake_ready(domain);
		if (!worked)
			return;
	}
}

/* It only wakes the service thread, which runs progress_for_waiters() as it releases the lock. */
static void resume(struct keel_timer *timer KEEL_UNUSED)
{
}

void keel_wait_init(struct keel_domain *domain)
{
	keel_domain_lock(domain)->before_release = progress_for_waiters;
	domain->resume_waiting.expired = resume;
}

/* False if the waiter is ready already. */
static bool arm(struct keel_domain *domain, struct keel_waiter *waiter)
{
	keel_progress_domain(domain, NULL);
	if (waiter->ready(waiter))
		return false;
	if (!waiter->armed)
		DL_APPEND(domain->waiters, waiter);
	waiter->armed = true;
	keel_lock_watch(keel_domain_lock(domain), true);
	return true;
}

uint64_t keel_wait_deadline(int timeout)
{
	return timeout < 0 ? INT64_MAX : keel_now() + timeout * KEEL_MILLISECOND;
}

struct sleeper {
	struct keel_domain *domain;
	struct keel_waiter *waiter;
};

static void stop_sleeping(void *argument)
{
	const struct sleeper *sleeper = argument;

	keel_lock_acquire(keel_domain_lock(sleeper->domain));
	disarm(sleeper->domain, sleeper->waiter);
	keel_lock_release(keel_domain_lock(sleeper->domain));
	sem_destroy(&sleeper->waiter->semaphore);
}

/* The waiter is on the thread's stack, so a thread that is cancelled must unlink it too. */
static int sleep_until(struct sleeper *sleeper, uint64_t deadline)
{
	struct timespec until = keel_timespec(deadline);
	bool interrupted;

	pthread_cleanup_push(stop_sleeping, sleeper);
	interrupted = sem_clockwait(&sleeper->waiter->semaphore, CLOCK_MONOTONIC, &until) &&
		      errno == EINTR;
	pthread_cleanup_pop(true);
	return interrupted ? -FI_EINTR : 0;
}

static bool start_sleeping(struct keel_domain *domain, struct keel_waiter *waiter)
{
	KEEL_UNCANCELLABLE;
	bool armed;

	waiter->fd = -1;
	sem_init(&waiter->semaphore, 0, 0);
	keel_lock_acquire(keel_domain_lock(domain));
	armed = arm(domain, waiter);
	keel_lock_release(keel_domain_lock(domain));
	if (!armed)
		sem_destroy(&waiter->semaphore);
	return armed;
}

int keel_wait(struct keel_domain *domain, struct keel_waiter *waiter, uint64_t start,
	      uint64_t deadline)
{
	uint64_t now = keel_now();

	if (now >= deadline)
		return -FI_ETIMEDOUT;
	if (now - start < SPIN_TIME || !start_sleeping(domain, waiter))
		return 0;
	return sleep_until(&(struct sleeper){domain, waiter}, deadline);
}

int keel_wait_open_descriptor(struct keel_waiter *waiter, enum fi_wait_obj wait_object)
{
	waiter->fd = -1;
	if (wait_object == FI_WAIT_NONE || wait_object == FI_WAIT_YIELD)
		return 0;
	if (wait_object != FI_WAIT_UNSPEC && wait_object != FI_WAIT_FD) {
		KEEL_INFO("wait object %d is not supported: use FI_WAIT_FD\n", wait_object);
		return -FI_ENOSYS;
	}
	waiter->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return waiter->fd < 0 ? -errno : 0;
}

void keel_wait_close_descriptor(struct keel_domain *domain, struct keel_waiter *waiter)
{
	disarm(domain, waiter);
	if (waiter->fd >= 0)
		close(waiter->fd);
}

int keel_wait_try(struct keel_domain *domain, struct keel_waiter *waiter)
{
	KEEL_UNCANCELLABLE;
	eventfd_t stale;
	bool armed;

	if (waiter->fd < 0)
		return -FI_EINVAL;
	keel_lock_acquire(keel_domain_lock(domain));
	armed = arm(domain, waiter);
	if (armed)
		eventfd_read(waiter->fd, &stale);
	keel_lock_release(keel_domain_lock(domain));
	return armed ? 0 : -FI_EAGAIN;
}
