/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

#define YIELDS 100
#define NAP (50 * KEEL_MICROSECOND)

void keel_lock_init(struct keel_lock *lock, bool shared)
{
	if (!shared && syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0))
		shared = true;
	atomic_init(&lock->inside, false);
	atomic_init(&lock->taken, false);
	atomic_init(&lock->slow_reasons, shared ? KEEL_LOCK_SHARED : 0);
	atomic_init(&lock->waiting, 0);
	pthread_mutex_init(&lock->mutex, NULL);
}

void keel_lock_destroy(struct keel_lock *lock)
{
	pthread_mutex_destroy(&lock->mutex);
}

static unsigned char reasons(struct keel_lock *lock)
{
	return atomic_load_explicit(&lock->slow_reasons, memory_order_relaxed);
}

/* The holder may be in a long call, or of lower real-time priority, so yields turn into naps. */
static void wait_for_holder(unsigned int round)
{
	if (round < YIELDS)
		sched_yield();
	else
		keel_sleep(NAP);
}

void keel_lock_acquire(struct keel_lock *lock)
{
	unsigned int round = 0;

	if (pthread_mutex_trylock(&lock->mutex)) {
		atomic_fetch_add(&lock->waiting, 1);
		pthread_mutex_lock(&lock->mutex);
		atomic_fetch_sub(&lock->waiting, 1);
	}
	/* While the lock is watched, the data path stays shut out between two holders. */
	if (reasons(lock) & KEEL_LOCK_WATCHED)
		return;
	if (atomic_fetch_or(&lock->slow_reasons, KEEL_LOCK_ACQUIRED) & KEEL_LOCK_SHARED) {
		while (atomic_exchange_explicit(&lock->taken, true, memory_order_acquire))
			wait_for_holder(round++);
		return;
	}
	syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
	while (atomic_load_explicit(&lock->inside, memory_order_acquire))
		wait_for_holder(round++);
}

void keel_lock_release(struct keel_lock *lock)
{
	if (reasons(lock) & KEEL_LOCK_WATCHED)
		lock->before_release(lock);
	if (!(reasons(lock) & KEEL_LOCK_WATCHED))
		atomic_store_explicit(&lock->taken, false, memory_order_release);
	atomic_store_explicit(&lock->slow_reasons, reasons(lock) & ~KEEL_LOCK_ACQUIRED,
			      memory_order_release);
	pthread_mutex_unlock(&lock->mutex);
}

void keel_lock_watch(struct keel_lock *lock, bool watched)
{
	unsigned char others = (reasons(lock) & ~KEEL_LOCK_WATCHED) | KEEL_LOCK_ACQUIRED;

	atomic_store_explicit(&lock->slow_reasons, others | (watched ? KEEL_LOCK_WATCHED : 0),
			      memory_order_relaxed);
}
