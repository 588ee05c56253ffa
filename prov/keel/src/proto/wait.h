/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sleeping until a CQ or counter changes. Each engine that feeds one has a share of it. While a
 * share is armed, the transports wake the engine's service thread, and whoever releases the
 * engine's lock makes progress, and alerts the sleepers if the share is ready.
 */
#ifndef KEEL_PROTO_WAIT_H
#define KEEL_PROTO_WAIT_H

#include "proto/types.h"

/* What a CQ and a counter have in common. Its mutex comes after any engine's lock. */
struct keel_waitable {
	struct keel_share *_Atomic shares; /* the list only grows */
	bool (*is_ready)(const struct keel_share *share);
	enum fi_wait_obj wait_object;
	int fd; /* an eventfd, or -1 */

	pthread_mutex_t mutex;
	struct keel_sleeper *sleepers;
	bool descriptor_armed;
	_Atomic uint64_t alerts;
	atomic_uint waiters; /* the threads that sleep or are about to, and the armed descriptor */
};

/* What one call waits for. */
struct keel_goal {
	/* Optional. Prepares a share that is about to be armed, under its engine's lock. */
	void (*aim)(struct keel_share *share, const struct keel_goal *goal);
	/*
	 * Whether something that no share will alert for has happened since the call last looked.
	 */
	bool (*has_news)(struct keel_waitable *waitable, const struct keel_goal *goal);
	uint64_t value, errors, step;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared
#define KEEL_FOR_EACH_SHARE(waitable, each)                                    \
	for (struct keel_share *each = atomic_load(&(waitable)->shares); each; \
	     each = atomic_load(&each->next))
// NOLINTEND(bugprone-macro-parentheses)

void keel_wait_init(struct keel_engine *engine);

int keel_waitable_open(struct keel_waitable *waitable, enum fi_wait_obj wait_object,
		       bool (*is_ready)(const struct keel_share *share));
void keel_waitable_close(struct keel_waitable *waitable);

/* The engine's share, or NULL. */
static inline struct keel_share *keel_waitable_share(struct keel_waitable *waitable,
						     const struct keel_engine *engine)
{
	KEEL_FOR_EACH_SHARE(waitable, share)
		if (share->engine == engine)
			return share;
	return NULL;
}

/* Needs the lock of the share's engine. Other threads may use the share at once. */
void keel_waitable_add(struct keel_waitable *waitable, struct keel_share *share);

/* Wakes the sleepers, and the descriptor if it is armed. That first clears `news`, unless NULL. */
void keel_waitable_alert(struct keel_waitable *waitable, atomic_bool *news);

/* For a time in milliseconds; a negative one never comes. */
uint64_t keel_wait_deadline(int timeout);

/*
 * One step of a blocking call that began at `start`, without a lock. It returns at once for a short
 * while, and then sleeps until an alert. Returns 0, -FI_ETIMEDOUT once the deadline has passed, or
 * -FI_EINTR if a signal handler ran. The sleep is a cancellation point.
 */
int keel_wait(struct keel_waitable *waitable, const struct keel_goal *goal, uint64_t start,
	      uint64_t deadline);

/* Arms the descriptor, as fi_trywait() does. */
int keel_wait_try(struct keel_waitable *waitable, const struct keel_goal *goal);

#endif
