/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that one thread writes often, kept off the cache lines of other threads' objects. */
#ifndef KEEL_BASE_APART_H
#define KEEL_BASE_APART_H

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

/* Processors fetch cache lines in pairs. */
#define KEEL_APART (2 * (size_t)KEEL_CACHE_LINE)

/* Zeroed memory for free(), or NULL. */
static inline void *keel_allocate_apart(size_t size)
{
	void *memory = aligned_alloc(KEEL_APART, roundup(size, KEEL_APART));

	return memory ? memset(memory, 0, size) : NULL;
}

#endif
