/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An unexpected RTS normally waits for its receive. If its sender is closing, or is paused and
 * would have sent it eagerly, its data is fetched into the heap as soon as the limit allows.
 */
#ifndef KEEL_PROTO_PREFETCH_H
#define KEEL_PROTO_PREFETCH_H

#include "proto/receive.h"

keel_handler keel_prefetch_closing_arrived;

/* To be called when an RTS enters the store of unexpected messages, and before it leaves. */
void keel_prefetch_add(struct keel_endpoint *endpoint, struct keel_unexpected *stored);
void keel_prefetch_remove(struct keel_endpoint *endpoint, struct keel_stored_rts *rts);

/* The peer's oldest RTS whose id matches under the mask, and whose prefetch has not begun. */
struct keel_stored_rts *keel_prefetch_find(struct keel_endpoint *endpoint,
					   const struct keel_endpoint_peer *peer, uint64_t id,
					   uint64_t mask);

/* The peer of this front has shut its end down. */
void keel_prefetch_for(struct keel_endpoint *carrier, const struct keel_endpoint *front);

/* The room that the next prefetch needs. */
size_t keel_prefetch_next_size(const struct keel_endpoint *endpoint);

/* There is room again: prefetches use it, the oldest first, and then paused senders resume. */
void keel_prefetch_resume(struct keel_endpoint *endpoint);

/* The `finish` function of a prefetch. */
void keel_prefetch_finish(struct keel_endpoint *endpoint, struct keel_op *op,
			  struct keel_endpoint_peer *peer);

void keel_prefetch_peer_gone(struct keel_endpoint *endpoint, const struct keel_endpoint_peer *peer);

#endif
