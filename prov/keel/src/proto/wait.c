/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/wait.h"

#include <semaphore.h>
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

struct keel_sleeper {
	struct keel_sleeper *prev, *next;
	struct keel_waitable *waitable;
	sem_t semaphore;
};

static void disarm(struct keel_share *share)
{
	struct keel_engine *engine = share->engine;

	if (!share->armed)
		return;
	share->armed = false;
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): an armed share is in the list
	DL_DELETE2(engine->armed, share, prev_armed, next_armed);
	keel_lock_watch(keel_engine_lock(engine), engine->armed);
}

void keel_waitable_alert(struct keel_waitable *waitable, atomic_bool *news)
{
	KEEL_UNCANCELLABLE;
	struct keel_sleeper *sleeper;

	pthread_mutex_lock(&waitable->mutex);
	atomic_fetch_add(&waitable->alerts, 1);
	DL_FOREACH(waitable->sleepers, sleeper)
		sem_post(&sleeper->semaphore);
	if (waitable->descriptor_armed) {
		if (news)
			atomic_store(news, false);
		waitable->descriptor_armed = false;
		atomic_fetch_sub(&waitable->waiters, 1);
		eventfd_write(waitable->fd, 1);
	}
	pthread_mutex_unlock(&waitable->mutex);
}

/* A share that nobody waits for any more is disarmed too, which gives the fast path back. */
static void alert_for_ready(struct keel_engine *engine)
{
	struct keel_share *share, *next;

	DL_FOREACH_SAFE2(engine->armed, share, next, next_armed) {
		if (!atomic_load(&share->waitable->waiters)) {
			disarm(share);
		} else if (share->waitable->is_ready(share)) {
			disarm(share);
			keel_waitable_alert(share->waitable, NULL);
		}
	}
}

/* Before the lock is released: makes progress until all that is left will raise an event. */
static void progress_for_waiters(struct keel_lock *lock)
{
	KEEL_UNCANCELLABLE;
	struct keel_engine *engine = container_of(lock, struct keel_engine, resources.lock);
	struct keel_endpoint *endpoint;

	alert_for_ready(engine);
	for (int round = 0; engine->armed; round++) {
		bool worked = false;

		if (round == ROUNDS_PER_TURN) {
			keel_timer_start(&engine->resources.service, &engine->resume_waiting, 0);
			return;
		}
		DL_FOREACH(engine->endpoints, endpoint) {
			keel_worker_arm(&endpoint->worker);
			worked |= keel_progress(endpoint);
			keel_demand_watch_for_sleeper(endpoint);
		}
		alert_for_ready(engine);
		if (!worked)
			return;
	}
}

/* It only wakes the service thread, which runs progress_for_waiters() as it releases the lock. */
static void resume(struct keel_timer *timer KEEL_UNUSED)
{
}

void keel_wait_init(struct keel_engine *engine)
{
	keel_engine_lock(engine)->before_release = progress_for_waiters;
	engine->resume_waiting.expired = resume;
}

/* False if the share is ready already. */
static bool arm(struct keel_share *share, const struct keel_goal *goal)
{
	struct keel_engine *engine = share->engine;
	bool is_ready;

	keel_lock_acquire(keel_engine_lock(engine));
	if (goal->aim)
		goal->aim(share, goal);
	keel_progress_engine(engine, NULL);
	is_ready = share->waitable->is_ready(share);
	if (!is_ready && !share->armed) {
		DL_APPEND2(engine->armed, share, prev_armed, next_armed);
		share->armed = true;
		keel_lock_watch(keel_engine_lock(engine), true);
	}
	keel_lock_release(keel_engine_lock(engine));
	return !is_ready;
}

/*
 * Counts the caller among the waiters and arms every share. If nothing has happened meanwhile, it
 * returns true with the mutex held, so that no alert can pass before the caller is listed.
 */
static bool start_waiting(struct keel_waitable *waitable, const struct keel_goal *goal)
{
	uint64_t alerts = atomic_load(&waitable->alerts);
	bool is_quiet = true;

	atomic_fetch_add(&waitable->waiters, 1);
	KEEL_FOR_EACH_SHARE(waitable, share)
		is_quiet = is_quiet && arm(share, goal);
	if (is_quiet && !goal->has_news(waitable, goal)) {
		pthread_mutex_lock(&waitable->mutex);
		if (atomic_load(&waitable->alerts) == alerts)
			return true;
		pthread_mutex_unlock(&waitable->mutex);
	}
	atomic_fetch_sub(&waitable->waiters, 1);
	return false;
}

uint64_t keel_wait_deadline(int timeout)
{
	return timeout < 0 ? INT64_MAX : keel_now() + timeout * KEEL_MILLISECOND;
}

static bool start_sleeping(struct keel_sleeper *sleeper, const struct keel_goal *goal)
{
	KEEL_UNCANCELLABLE;

	if (!start_waiting(sleeper->waitable, goal))
		return false;
	sem_init(&sleeper->semaphore, 0, 0);
	DL_APPEND(sleeper->waitable->sleepers, sleeper);
	pthread_mutex_unlock(&sleeper->waitable->mutex);
	return true;
}

static void stop_sleeping(void *argument)
{
	struct keel_sleeper *sleeper = argument;
	struct keel_waitable *waitable = sleeper->waitable;

	pthread_mutex_lock(&waitable->mutex);
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a sleeper is in the list
	DL_DELETE(waitable->sleepers, sleeper);
	atomic_fetch_sub(&waitable->waiters, 1);
	pthread_mutex_unlock(&waitable->mutex);
	sem_destroy(&sleeper->semaphore);
}

/* The sleeper is on the thread's stack, so a thread that is cancelled must unlink it too. */
static int sleep_until(struct keel_sleeper *sleeper, uint64_t deadline)
{
	struct timespec until = keel_timespec(deadline);
	bool interrupted;

	pthread_cleanup_push(stop_sleeping, sleeper);
	interrupted = sem_clockwait(&sleeper->semaphore, CLOCK_MONOTONIC, &until) && errno == EINTR;
	pthread_cleanup_pop(true);
	return interrupted ? -FI_EINTR : 0;
}

int keel_wait(struct keel_waitable *waitable, const struct keel_goal *goal, uint64_t start,
	      uint64_t deadline)
{
	struct keel_sleeper sleeper = {.waitable = waitable};
	uint64_t now = keel_now();

	if (now >= deadline)
		return -FI_ETIMEDOUT;
	if (now - start < SPIN_TIME || !start_sleeping(&sleeper, goal))
		return 0;
	return sleep_until(&sleeper, deadline);
}

int keel_wait_try(struct keel_waitable *waitable, const struct keel_goal *goal)
{
	KEEL_UNCANCELLABLE;
	eventfd_t stale;

	if (waitable->fd < 0)
		return -FI_EINVAL;
	if (!start_waiting(waitable, goal))
		return -FI_EAGAIN;
	eventfd_read(waitable->fd, &stale);
	atomic_fetch_sub(&waitable->waiters, waitable->descriptor_armed);
	waitable->descriptor_armed = true;
	pthread_mutex_unlock(&waitable->mutex);
	return 0;
}

int keel_waitable_open(struct keel_waitable *waitable, enum fi_wait_obj wait_object,
		       bool (*is_ready)(const struct keel_share *share))
{
	*waitable = (struct keel_waitable){.is_ready = is_ready,
					   .wait_object = wait_object,
					   .fd = -1,
					   .mutex = PTHREAD_MUTEX_INITIALIZER};
	if (wait_object == FI_WAIT_NONE || wait_object == FI_WAIT_YIELD)
		return 0;
	if (wait_object != FI_WAIT_UNSPEC && wait_object != FI_WAIT_FD) {
		KEEL_INFO("wait object %d is not supported: use FI_WAIT_FD\n", wait_object);
		return -FI_ENOSYS;
	}
	waitable->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return waitable->fd < 0 ? -errno : 0;
}

void keel_waitable_close(struct keel_waitable *waitable)
{
	KEEL_FOR_EACH_SHARE(waitable, share) {
		keel_lock_acquire(keel_engine_lock(share->engine));
		disarm(share);
		keel_lock_release(keel_engine_lock(share->engine));
	}
	if (waitable->fd >= 0)
		close(waitable->fd);
}

/* Whoever sleeps has not armed the new share, and so must look again. */
void keel_waitable_add(struct keel_waitable *waitable, struct keel_share *share)
{
	share->waitable = waitable;
	pthread_mutex_lock(&waitable->mutex);
	atomic_store(&share->next, atomic_load(&waitable->shares));
	atomic_store(&waitable->shares, share);
	pthread_mutex_unlock(&waitable->mutex);
	keel_waitable_alert(waitable, NULL);
}
