/* SPDX-License-Identifier: BSD-2-Clause */
/* Starts and stops an endpoint's protocols. Each function needs keel_lock_acquire(). */
#ifndef KEEL_PROTO_ENDPOINT_H
#define KEEL_PROTO_ENDPOINT_H

#include "proto/types.h"

/* Opens the worker, which gives the endpoint its address. */
int keel_endpoint_open(struct keel_endpoint *endpoint);

/* Adds the endpoint to those that the domain's polls make progress on. */
void keel_endpoint_enable(struct keel_endpoint *endpoint);

/*
 * Before a close: delivers what has been accepted to every live peer. It lets go of the lock.
 * Returns 0, or the negative error of a peer that was lost before it had everything.
 */
int keel_endpoint_flush(struct keel_endpoint *endpoint);
void keel_endpoint_close(struct keel_endpoint *endpoint);

/* Decides from the default flags and the CQs which calls may take the fast path. */
void keel_endpoint_set_fast_limits(struct keel_endpoint *endpoint);

#endif
