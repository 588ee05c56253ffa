/* SPDX-License-Identifier: BSD-2-Clause */
/* Deals a peer's long transfers out to its bulk lanes, whole or in pieces. */
#ifndef KEEL_CORE_STRIPE_H
#define KEEL_CORE_STRIPE_H

#include "core/transfer.h"

/* A transfer that has been cut into equal pieces, one for each lane. */
struct keel_stripe {
	struct keel_transfer *transfer;
	unsigned int count, unfinished;
	struct keel_transfer pieces[KEEL_MAX_BULK_LANES];
};

void keel_stripe_add(struct keel_peer *peer, struct keel_transfer *transfer);

/*
 * Takes a finished transfer that has `striper_waits` set. Returns the one that is now finished for
 * the protocols, or NULL.
 */
struct keel_transfer *keel_stripe_collect(struct keel_transfer *transfer);

/*
 * For a buffer that has just been exposed with registrations[0]: exposes it on the other adapters
 * that have a bulk lane, if that pays. Returns how many registrations there are now.
 */
size_t keel_stripe_expose(struct keel_peer *peer, struct keel_remote_iov *iov,
			  struct keel_mr_entry *registrations[KEEL_MAX_PORTS]);

/*
 * Lets a peer on the fabric read a buffer that may be on a GPU. With `stripes`, that is through the
 * adapters nearest to the GPU. Returns the number of registrations, which is 0 for a refusal.
 */
size_t keel_stripe_expose_gpu(struct keel_peer *peer, struct iovec part, unsigned int gpu,
			      bool stripes, struct keel_remote_iov *iov,
			      struct keel_mr_entry **registrations);

#endif
