/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Decides when a thread that polls in vain yields its processor.
 *
 * A thread that only waits should yield, or ranks that outnumber the cores would need a time slice
 * for each message. A thread that computes between its polls should not, as a yield can cost it the
 * rest of its slice. The time between polls tells the two apart, but a waiting loop can be slow
 * too. So a slow poller does yield, for as long as that costs it little.
 *
 * The caller counts polls, and reports each run of them. All state is the calling thread's own.
 */
#ifndef KEEL_BASE_YIELD_H
#define KEEL_BASE_YIELD_H

#include <stdbool.h>

/*
 * Ends a run of polls, in which nothing has happened if it was `idle`, and sets the length of the
 * next. If it returns true, call keel_yield() once no lock is held.
 */
bool keel_yield_is_due(bool idle, int *next_run);

void keel_yield(void);

#endif
