/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What fork() does to registered memory. From Linux 5.12 the child gets copies of pinned pages.
 * Before that they are shared, and the parent's next write leaves the old page to the adapter.
 * libibverbs' cure hides whole pages from the child, which then crashes on its own heap.
 */
#ifndef KEEL_MEM_FORK_H
#define KEEL_MEM_FORK_H

#include "hca/port.h"

enum keel_fork_policy {
	KEEL_FORK_HARMLESS,
	KEEL_FORK_UNHIDE, /* harmless, but someone has made libibverbs hide registered pages */
	KEEL_FORK_HIDE,	  /* the user has asked for that cure, so pages are registered briefly */
	KEEL_FORK_COPY,	  /* the application's memory is never registered */
};

/* For when keel is loaded. Once another provider has made a queue, libibverbs refuses its cure. */
void keel_fork_prepare_early(void);

/* Call it before any queue is created: it also protects the drivers' own pages where needed. */
enum keel_fork_policy keel_fork_prepare(struct keel_adapter *adapter);

#endif
