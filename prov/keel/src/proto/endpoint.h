/* SPDX-License-Identifier: BSD-2-Clause */
/* Starts and stops an endpoint's protocols. Each function needs keel_lock_acquire(). */
#ifndef KEEL_PROTO_ENDPOINT_H
#define KEEL_PROTO_ENDPOINT_H

#include "proto/types.h"

/* Opens the worker, which gives the endpoint its address. */
int keel_endpoint_open(struct keel_endpoint *endpoint, const struct keel_context *context);

/*
 * For a shared receive context or a front, which have no worker. Opening fails if memory is short.
 */
bool keel_receiver_open(struct keel_endpoint *receiver);
void keel_receiver_close(struct keel_endpoint *receiver);

/* Adds the endpoint, unless it is a front, to those that the engine's polls make progress on. */
void keel_endpoint_enable(struct keel_endpoint *endpoint, struct keel_endpoint *receiver);

/*
 * Before a close: delivers what has been accepted to every live peer. It lets go of the lock.
 * Returns 0, or the negative error of a peer that was lost before it had everything.
 */
int keel_endpoint_flush(struct keel_endpoint *endpoint);
void keel_endpoint_close(struct keel_endpoint *endpoint);

/*
 * For a context that closes while its endpoint stays: waits until no send, or no receive, uses the
 * application's buffers. It lets go of the lock.
 */
void keel_endpoint_finish(struct keel_endpoint *endpoint, bool sends);

/*
 * One step of a wait in which nothing has happened for the time `quiet`: makes progress, and lets
 * go of the lock for a moment. True if anything happened.
 */
bool keel_endpoint_linger(struct keel_endpoint *endpoint, uint64_t quiet);
void keel_endpoint_report_wait(const struct keel_endpoint_peer *peer, bool and_others);

/* Sets up the fast path from the default flags, the CQs and the counters. */
void keel_endpoint_follow_bindings(struct keel_endpoint *endpoint);

#endif
