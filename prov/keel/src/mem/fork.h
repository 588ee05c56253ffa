/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What fork() does to registered memory. From Linux 5.12 the child gets copies of pinned pages.
 * Before that they are shared, and the parent's next write leaves the old page to the adapter.
 * ibv_fork_init() hides whole pages from the child, which then crashes on its own heap.
 */
#ifndef KEEL_MEM_FORK_H
#define KEEL_MEM_FORK_H

#include "hca/port.h"

enum keel_fork_policy {
	KEEL_FORK_HARMLESS,
	KEEL_FORK_UNHIDE, /* harmless, but someone has made libibverbs hide registered pages */
	KEEL_FORK_HIDE,	  /* RDMAV_FORK_SAFE is set, so pages are registered only briefly */
	KEEL_FORK_COPY,	  /* the application's memory is never registered */
};

/* Call it when keel is loaded: ibv_fork_init() fails once another provider has made a queue. */
void keel_fork_prepare_early(void);

/* Call it before any queue is created: it also protects the drivers' own pages where needed. */
enum keel_fork_policy keel_fork_prepare(struct keel_adapter *adapter);

#endif
