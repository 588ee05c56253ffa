/* SPDX-License-Identifier: BSD-2-Clause */
/* Small things that every part of the harness uses. */
#ifndef HARNESS_UTIL_H
#define HARNESS_UTIL_H

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <sys/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* Zeroed memory; fails the case where there is none. */
void *allocate(size_t size);

/* Without . and .. */
size_t entries_in(const char *path);

double seconds_now(void);
void sleep_milliseconds(int milliseconds);

/* Its other threads run on until one has taken SIGSTOP, so this waits for that. */
void stop_process(pid_t process);

/* Returns once this thread of the process is blocked. */
void await_asleep(pid_t thread);

/* Advances state. Ranks that start from the same state draw the same numbers. */
uint64_t random_next(uint64_t *state);

/* A number that depends on --seed and key alone. */
uint64_t random_from(uint64_t key);

#endif
