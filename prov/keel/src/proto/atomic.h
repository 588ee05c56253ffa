/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics: sent as sequenced packets, and applied by the target's processor. */
#ifndef KEEL_PROTO_ATOMIC_H
#define KEEL_PROTO_ATOMIC_H

#include "proto/rma.h"

struct keel_atomic_request {
	struct keel_rma_request rma; /* FI_READ if it fetches, into rma.buffers */
	struct keel_buffers operands, comparands;
	uint8_t operation, datatype; /* a pair that keel_arithmetic_size() accepts */
};

keel_handler keel_atomic_arrived;

ssize_t keel_atomic(struct keel_endpoint *endpoint, const struct keel_atomic_request *request);

/* Stores the next values of a peer's long atomic, and applies it once they are all there. */
void keel_atomic_store(struct keel_endpoint *endpoint, struct keel_op *op, const void *bytes,
		       size_t length);

#endif
