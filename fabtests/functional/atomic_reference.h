/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_atomic(3) says that each operation does to one element. */
#ifndef ATOMIC_REFERENCE_H
#define ATOMIC_REFERENCE_H

#include <stdbool.h>

#include <rdma/fi_atomic.h>

#define DATATYPES (FI_UINT128 + 1)
#define LARGEST_DATATYPE (2 * sizeof(long double))
#define SAMPLE_VALUES 4

size_t datatype_size(enum fi_datatype datatype);

/* Whether C has the operators that the operation is defined with. */
bool reference_defined(enum fi_datatype datatype, enum fi_op op);

/* Zero, a small value, a negative one and an awkward one. Floating-point results stay exact. */
void reference_sample(enum fi_datatype datatype, int which, void *element);

void reference_apply(enum fi_datatype datatype, enum fi_op op, void *target, const void *operand,
		     const void *compare);

/* By value: a long double has bytes that mean nothing. */
bool reference_equal(enum fi_datatype datatype, const void *first, const void *second);

#endif
