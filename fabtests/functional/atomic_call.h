/* SPDX-License-Identifier: BSD-2-Clause */
/* One atomic operation, in any of the ten calls. */
#ifndef ATOMIC_CALL_H
#define ATOMIC_CALL_H

#include "atomic_reference.h"
#include "region.h"

enum atomic_kind {
	BASE,
	FETCH,
	COMPARE,
	ATOMIC_KINDS,
};

struct atomic {
	struct operation operation;
	enum atomic_kind kind;
	enum call call; /* CALL_INJECT is for BASE; the vector calls split each array in two */
	enum fi_datatype datatype;
	enum fi_op op;
	size_t count;
	void *operands, *compares, *results;
	struct target target;
	struct buffer copies; /* of the three arrays, in device memory, while it is under way */
};

/* Returns what fi_atomicvalid() or its twin for the kind does. */
int atomic_valid(struct endpoint *endpoint, enum atomic_kind kind, enum fi_datatype datatype,
		 enum fi_op op, size_t *count);

ssize_t try_atomic(struct endpoint *endpoint, struct atomic *atomic);
/* Both leave the results in their array. The second checks the entry, if one is due. */
void await_atomic(struct atomic *atomic);
void finish_atomic(struct atomic *atomic);

#endif
