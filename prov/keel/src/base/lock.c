/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

void keel_lock_init(struct keel_lock *lock, bool shared)
{
	if (!shared && syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0))
		shared = true;
	atomic_init(&lock->inside, false);
	atomic_init(&lock->diverted, shared ? KEEL_LOCK_SHARED : 0);
	atomic_init(&lock->waiting, 0);
	pthread_mutex_init(&lock->mutex, NULL);
}

void keel_lock_destroy(struct keel_lock *lock)
{
	pthread_mutex_destroy(&lock->mutex);
}

static unsigned char reasons(struct keel_lock *lock)
{
	return atomic_load_explicit(&lock->diverted, memory_order_relaxed);
}

void keel_lock_borrow(struct keel_lock *lock)
{
	if (pthread_mutex_trylock(&lock->mutex)) {
		atomic_fetch_add(&lock->waiting, 1);
		pthread_mutex_lock(&lock->mutex);
		atomic_fetch_sub(&lock->waiting, 1);
	}
	if (reasons(lock))
		return;
	atomic_store(&lock->diverted, KEEL_LOCK_BORROWED);
	syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
	while (atomic_load_explicit(&lock->inside, memory_order_acquire))
		sched_yield();
}

void keel_lock_enter_diverted(struct keel_lock *lock)
{
	keel_lock_leave_biased(lock);
	keel_lock_borrow(lock);
}

void keel_lock_release(struct keel_lock *lock)
{
	if (reasons(lock) & KEEL_LOCK_WATCHED)
		lock->before_release(lock);
	atomic_store_explicit(&lock->diverted, reasons(lock) & ~KEEL_LOCK_BORROWED,
			      memory_order_release);
	pthread_mutex_unlock(&lock->mutex);
}

void keel_lock_watch(struct keel_lock *lock, bool watched)
{
	unsigned char others = (reasons(lock) & ~KEEL_LOCK_WATCHED) | KEEL_LOCK_BORROWED;

	atomic_store_explicit(&lock->diverted, others | (watched ? KEEL_LOCK_WATCHED : 0),
			      memory_order_relaxed);
}
