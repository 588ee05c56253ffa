/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sleeping until a CQ or counter changes. While anyone sleeps, the transports wake the service
 * thread, and whoever releases the domain's lock makes progress and wakes those that are ready.
 */
#ifndef KEEL_PROTO_WAIT_H
#define KEEL_PROTO_WAIT_H

#include "proto/types.h"

void keel_wait_init(struct keel_domain *domain);

/* For a time in milliseconds; a negative one never comes. */
uint64_t keel_wait_deadline(int timeout);

/*
 * One step of a blocking call that began at `start`, without the lock. It returns at once for a
 * short while, and then sleeps until the waiter is ready. Returns 0, -FI_ETIMEDOUT once the
 * deadline has passed, or -FI_EINTR if a signal handler ran. The sleep is a cancellation point.
 */
int keel_wait(struct keel_domain *domain, struct keel_waiter *waiter, uint64_t start,
	      uint64_t deadline);

/* A waiter's descriptor, for FI_WAIT_FD. Only closing needs the lock. Trying is fi_trywait(). */
int keel_wait_open_descriptor(struct keel_waiter *waiter, enum fi_wait_obj wait_object);
void keel_wait_close_descriptor(struct keel_domain *domain, struct keel_waiter *waiter);
int keel_wait_try(struct keel_domain *domain, struct keel_waiter *waiter);

#endif
