/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An engine's lock. It is biased towards the one thread that the application lets use the data
 * path: that thread only raises a flag. Everyone else calls keel_lock_acquire(), which takes the
 * mutex, revokes the bias, and has the kernel run the fence that the data path left out.
 *
 * Where several threads share the data path there is no bias. A thread that finds the lock free
 * takes it with one atomic exchange, and the others take the mutex.
 */
#ifndef KEEL_BASE_LOCK_H
#define KEEL_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"

/* Reasons for which the data path cannot just raise its flag. */
enum {
	KEEL_LOCK_SHARED = 1 << 0, /* several threads use it */
	KEEL_LOCK_ACQUIRED = 1 << 1,
	KEEL_LOCK_WATCHED = 1 << 2, /* someone sleeps until a holder changes something */
};

struct keel_lock {
	atomic_bool inside;	   /* the flag of the thread that has the bias */
	atomic_bool taken;	   /* if it is shared: by a thread, or on behalf of the mutex */
	atomic_uchar slow_reasons; /* written under the mutex */
	atomic_uint waiting;	   /* for the mutex */
	pthread_mutex_t mutex;
	void (*before_release)(struct keel_lock *lock); /* called while watched */
};

void keel_lock_init(struct keel_lock *lock, bool shared);
void keel_lock_destroy(struct keel_lock *lock);

/* For any thread: control calls and the service thread. */
void keel_lock_acquire(struct keel_lock *lock);
void keel_lock_release(struct keel_lock *lock);

/* Needs the mutex. While the lock is watched, every release first calls `before_release`. */
void keel_lock_watch(struct keel_lock *lock, bool watched);

static inline bool keel_lock_is_wanted(const struct keel_lock *lock)
{
	return atomic_load_explicit(&lock->waiting, memory_order_relaxed);
}

/* For the data path. It makes no call. After a success, keel_lock_leave_fast() must follow. */
KEEL_INLINE bool keel_lock_try_enter(struct keel_lock *lock)
{
	atomic_store_explicit(&lock->inside, true, memory_order_relaxed);
	/* The membarrier() in keel_lock_acquire() makes this a full fence when it matters. */
	atomic_signal_fence(memory_order_seq_cst);
	if (keel_likely(!atomic_load_explicit(&lock->slow_reasons, memory_order_acquire)))
		return true;
	atomic_store_explicit(&lock->inside, false, memory_order_release);
	return atomic_load_explicit(&lock->slow_reasons, memory_order_relaxed) ==
		       KEEL_LOCK_SHARED &&
	       !atomic_exchange_explicit(&lock->taken, true, memory_order_acquire);
}

/* Only one of the two flags matters, but clearing both is cheaper than asking which. */
KEEL_INLINE void keel_lock_leave_fast(struct keel_lock *lock)
{
	atomic_store_explicit(&lock->taken, false, memory_order_release);
	atomic_store_explicit(&lock->inside, false, memory_order_release);
}

/* For the data path. Returns what keel_lock_leave() needs to know. */
KEEL_INLINE bool keel_lock_enter(struct keel_lock *lock)
{
	if (keel_lock_try_enter(lock))
		return true;
	keel_lock_acquire(lock);
	return false;
}

KEEL_INLINE void keel_lock_leave(struct keel_lock *lock, bool fast)
{
	if (keel_likely(fast))
		keel_lock_leave_fast(lock);
	else
		keel_lock_release(lock);
}

#endif
