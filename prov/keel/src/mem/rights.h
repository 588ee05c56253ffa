/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether memory can be read or written, asked so that the answer is never a signal. */
#ifndef KEEL_MEM_RIGHTS_H
#define KEEL_MEM_RIGHTS_H

#include "mem/mappings.h"

/* Of PROT_READ and PROT_WRITE. */
struct keel_rights {
	int everywhere, somewhere;
	bool has_holes; /* addresses without any right, which the application may yet fill */
};

/* Looks at the mappings, and leaves their pages alone. False if they cannot be listed. */
bool keel_rights_query(struct keel_range range, struct keel_rights *rights);

/* For bytes that are about to be accessed: it faults their pages in. */
bool keel_rights_try(struct keel_range range, bool writes);

#endif
