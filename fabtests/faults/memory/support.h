/* SPDX-License-Identifier: BSD-2-Clause */
/* Transfers from and into memory that a case chooses, and a kernel that refuses things. */
#ifndef MEMORY_SUPPORT_H
#define MEMORY_SUPPORT_H

#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

/* Long enough for a rendezvous. */
#define LARGE (128 * KIB)

/* A mapping by itself: the pages on either side keep it from merging with whatever is there. */
void *map_anonymous(size_t length);
void *map_at(void *address, size_t length, int rights);

/* Skips the case where there can be no cache. */
struct endpoint *start_caching(const struct setup *setup);

/* Rank 0 sends and rank 1 receives, with the bytes as they are. */
void post_move(struct endpoint *endpoint, void *buffer, size_t length, struct operation *operation);
void move_as_is(struct endpoint *endpoint, void *buffer, size_t length);

/* The same with a new pattern each time, which rank 1 checks. */
void move_checked(struct endpoint *endpoint, void *buffer, size_t length);

/* The same until the cache is proved to hold the buffer. */
void move_until_cached(struct endpoint *endpoint, void *buffer, size_t length);

/* Both ways at once between partners. Tags keep threads apart. */
void exchange_as_is(struct endpoint *endpoint, uint64_t tag, const void *outgoing, void *incoming,
		    size_t length);

/* Partners write to a new region of each other's, and read it back. */
void write_and_read(struct endpoint *endpoint, size_t length);

/* keel-sim gets the same limit from the runner. A real kernel applies it to all but root. */
void limit_locked_memory(size_t bytes);

/* From now on the system call fails in every thread of the process. */
void refuse_system_call(long number, int error);

/* Skips the case where the kernel, or a container, has no userfaultfd that a cache could use. */
void require_userfaultfd(void);

/*
 * madvise() and munmap() return when keel's monitor has read their event, and it logs that a moment
 * later. Until then the cache drops whatever it is asked for, which changes its counters.
 */
void await_monitor(void);

/* The child that reads this process's events, or 0. */
pid_t monitor_process(void);

/* As ps shows it, or 0 if the process is gone. */
char process_state(pid_t process);

/* Waits for a child, which must succeed. */
void await_child(pid_t child);

#endif
