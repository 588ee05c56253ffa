/* SPDX-License-Identifier: BSD-2-Clause */
/* The process's mappings as the kernel has them, in order of address. */
#ifndef KEEL_MEM_MAPPINGS_H
#define KEEL_MEM_MAPPINGS_H

#include <limits.h>

#include "base/compiler.h"

/* Addresses from `start` up to, but without, `end`. */
struct keel_range {
	uintptr_t start, end;
};

KEEL_INLINE size_t keel_range_length(struct keel_range range)
{
	return range.end - range.start;
}

struct keel_mapping {
	struct keel_range range;
	/* Private and anonymous: no file and no other process can take its pages away. */
	bool own;
	int rights; /* PROT_READ and PROT_WRITE */
};

struct keel_mappings {
	int fd;
	bool by_text;	  /* the kernel answers no queries, so the list is read line by line */
	uintptr_t passed; /* the end of the last line that was read */
	size_t next, length;
	char text[2 * PATH_MAX];
};

bool keel_mappings_open(struct keel_mappings *mappings);
void keel_mappings_close(struct keel_mappings *mappings);

/* The first mapping that ends after `address`. Going back may read the list again. */
bool keel_mappings_find(struct keel_mappings *mappings, uintptr_t address,
			struct keel_mapping *mapping);

#endif
