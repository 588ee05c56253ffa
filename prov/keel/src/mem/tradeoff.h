/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Whether a buffer that cannot be cached is better registered for one transfer or copied. The
 * answer depends on the adapter, the kernel and the page size, so both are measured.
 */
#ifndef KEEL_MEM_TRADEOFF_H
#define KEEL_MEM_TRADEOFF_H

#include "base/compiler.h"

/* A size for which copying wins is still registered this often, to measure it again. */
#define KEEL_TRADEOFF_RETRIAL 64

/* Costs are in nanoseconds for each MiB, and 0 until they are measured. */
struct keel_tradeoff {
	uint64_t copy_cost;
	struct keel_size_class {
		uint64_t cost;
		unsigned int copies; /* since it was last registered */
	} classes[64];		     /* by the length's highest bit */
};

bool keel_tradeoff_prefers_copy(struct keel_tradeoff *tradeoff, size_t length);

/* `duration` is that of registering and deregistering together. */
void keel_tradeoff_record(struct keel_tradeoff *tradeoff, size_t length, uint64_t duration);

#endif
