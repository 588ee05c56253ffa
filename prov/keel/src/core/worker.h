/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes an engine's resources and its workers. A worker's functions need the lock. */
#ifndef KEEL_CORE_WORKER_H
#define KEEL_CORE_WORKER_H

#include "core/dispatch.h"
#include "core/peer.h"

struct fi_keel_peer;

int keel_resources_open(struct keel_resources *resources, bool shared_by_threads);

/* Further resources on the same adapters. Needs the first's lock, and must be closed before it. */
int keel_resources_open_beside(struct keel_resources *resources, struct keel_resources *first);
void keel_resources_close(struct keel_resources *resources);

/* In a child of fork(), closing what the parent opened must leave it alone: the parent uses it. */
bool keel_resources_are_inherited(const struct keel_resources *resources);

int keel_worker_open(struct keel_worker *worker, struct keel_resources *resources,
		     const struct keel_owner *owner, const struct keel_context *context);

/* Makes it the first context of a scalable endpoint, and describes it for the others. */
void keel_worker_make_scalable(struct keel_worker *worker, size_t receive_contexts,
			       struct keel_context *context);

/*
 * Sends the peer a DREQ. Repeat it, with progress, until it returns true: the peer's adapter has
 * all that was sent, or the peer is gone. Unless `courteous`, the DREQ itself is not waited for.
 */
bool keel_peer_shut_down(struct keel_peer *peer, bool courteous);

/* Closes every lane. The peers stay, gone, and their events can still be taken. */
void keel_worker_stop(struct keel_worker *worker);
void keel_worker_close(struct keel_worker *worker);

/* From now on, whatever arrives wakes the service thread. Make progress once more afterwards. */
void keel_worker_arm(struct keel_worker *worker);

/* report.c. The activity changes with every packet that is sent. */
uint64_t keel_worker_activity(const struct keel_worker *worker);

/* The counters, a peer and the driver, as fi_ext_keel.h and FI_KEEL_STATS show them. */
struct keel_stats keel_worker_stats(const struct keel_worker *worker);
void keel_peer_describe(const struct keel_peer *peer, struct fi_keel_peer *description);
const char *keel_worker_driver(const struct keel_worker *worker);

/* In one word, for keel-doctor. */
const char *keel_peer_state_name(const struct keel_peer *peer);

#endif
