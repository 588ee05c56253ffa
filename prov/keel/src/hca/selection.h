/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_KEEL_DEVICE, parsed. */
#ifndef KEEL_HCA_SELECTION_H
#define KEEL_HCA_SELECTION_H

#include "base/params.h"

#define KEEL_MAX_CHOICES 16

struct keel_choice {
	char name[KEEL_DEVICE_LIST_SIZE];
	uint64_t guid;	   /* 0 unless the name reads as one */
	unsigned int port; /* 0 for all */
	bool found;
};

struct keel_selection {
	struct keel_choice choices[KEEL_MAX_CHOICES];
	unsigned int count;
	bool excludes;
};

/* Returns 0, or -FI_EINVAL after a report. */
int keel_selection_parse(struct keel_selection *selection, const char *text);

/* The place of the first choice that names the port; 0 for all ports of an exclusion. */
unsigned int keel_selection_preference(const struct keel_selection *selection, const char *name,
				       uint64_t guid, unsigned int port);

/* Whether any of the adapter's ports could be used, so that it is worth opening. */
bool keel_selection_may_allow(const struct keel_selection *selection, const char *name,
			      uint64_t guid);

/* Whether the port may be used. Marks the choices that name it as found. */
bool keel_selection_allows(struct keel_selection *selection, const char *name, uint64_t guid,
			   unsigned int port);

#endif
