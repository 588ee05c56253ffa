/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/rights.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 5.14. The headers that keel is built with may be older. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23

/* The kernel loads the word, or atomically adds 0 to it. No other call does so on every kernel. */
static bool try_word(uintptr_t address, bool writes)
{
	uintptr_t word = address & -sizeof(uint32_t);
	uint32_t unused = 0;
	long result =
		writes ? syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
				 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0))
		       : syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0);

	return result >= 0 || errno != EFAULT;
}

bool keel_rights_try(struct keel_range range, bool writes)
{
	uintptr_t page = getpagesize(), first = range.start & -page;

	if (range.end - first > page &&
	    !madvise((void *)first, range.end - first, writes ? POPULATE_WRITE : POPULATE_READ))
		return true;
	/* madvise() also fails on older kernels, and on the memory of devices. */
	for (uintptr_t at = range.start; at < range.end; at = (at & -page) + page)
		if (!try_word(at, writes))
			return false;
	return true;
}

/* A mapping may reach beyond the end of its file, where an access raises SIGBUS. */
static bool ends_early(const struct keel_mapping *mapping, struct keel_range range)
{
	return !mapping->own && !try_word(MIN(mapping->range.end, range.end) - 1, false);
}

bool keel_rights_query(struct keel_range range, struct keel_rights *rights)
{
	struct keel_mappings mappings;
	struct keel_mapping mapping;
	uintptr_t next = range.start;

	if (!keel_mappings_open(&mappings))
		return false;
	*rights = (struct keel_rights){.everywhere = PROT_READ | PROT_WRITE};
	while (next < range.end && keel_mappings_find(&mappings, next, &mapping) &&
	       mapping.range.start < range.end) {
		/* Processors cannot write without reading. */
		int granted = mapping.rights ? mapping.rights | PROT_READ : 0;

		rights->everywhere &= granted;
		rights->somewhere |= granted;
		rights->has_holes = rights->has_holes || mapping.range.start > next || !granted ||
				    ends_early(&mapping, range);
		/* Nothing further can change the answer. */
		if (rights->has_holes && (rights->somewhere & PROT_WRITE))
			break;
		next = mapping.range.end;
	}
	keel_mappings_close(&mappings);
	rights->has_holes |= next < range.end;
	if (rights->has_holes)
		rights->everywhere = 0;
	return true;
}
