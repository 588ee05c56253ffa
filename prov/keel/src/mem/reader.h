/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Moves userfaultfd's events into the log. Whoever raises an event cannot be stopped until it has
 * been read, so a debugger that stopped the reader first would wait for ever. The reader is
 * therefore a child process. A thread waits for that child, and reads if there is none.
 */
#ifndef KEEL_MEM_READER_H
#define KEEL_MEM_READER_H

#include <pthread.h>

#include "mem/changes.h"

struct keel_reader {
	int fd; /* the userfaultfd */
	int stop_fd;
	struct keel_changes *changes; /* shared with the child */
	pthread_t thread;
};

/* Takes over the descriptor, even if it fails. Returns 0 or an errno. */
int keel_reader_start(struct keel_reader *reader, int fd);
void keel_reader_stop(struct keel_reader *reader);

/* For a child of fork(), which has no reader, and in which the descriptors speak for the parent. */
void keel_reader_disown(struct keel_reader *reader);

#endif
