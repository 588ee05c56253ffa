/* SPDX-License-Identifier: BSD-2-Clause */
/* What each atomic operation does to each datatype. */
#ifndef KEEL_PROTO_ARITHMETIC_H
#define KEEL_PROTO_ARITHMETIC_H

#include <rdma/fi_domain.h>

#include "base/compiler.h"

/* The size of one element, or 0 if C does not define the operation on the datatype. */
size_t keel_arithmetic_size(unsigned int operation, unsigned int datatype);

static inline bool keel_arithmetic_compares(unsigned int operation)
{
	return operation >= FI_CSWAP && operation <= FI_MSWAP;
}

/*
 * Applies a defined operation to one element, atomically for every other user of keel in this
 * process and, if it is aligned and at most 8 bytes long, for the processor's own atomics.
 * No pointer needs to be aligned. Those that the operation does not use are not read.
 */
void keel_arithmetic_apply(unsigned int operation, unsigned int datatype, void *target,
			   const void *operand, const void *comparand, void *previous);

#endif
