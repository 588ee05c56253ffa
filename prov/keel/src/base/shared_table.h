/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A table of records that one user's processes on a node share by name. The last to close it
 * removes it, and the next to open it empties one that killed processes have left.
 */
#ifndef KEEL_BASE_SHARED_TABLE_H
#define KEEL_BASE_SHARED_TABLE_H

#include <limits.h>
#include <stdatomic.h>

#include "base/compiler.h"

struct keel_shared_header {
	_Atomic uint64_t changes;
	uint64_t count, rewrites, last_rewritten;
};

struct keel_shared_table {
	int fd;
	size_t record_size;
	struct keel_shared_header *header; /* only `changes` can be read without the lock */
	char path[NAME_MAX + 1];
};

/* Returns 0 or a negative errno, which is -ENOENT if nobody has it open and not `creates`. */
int keel_shared_table_open(struct keel_shared_table *table, const char *name, size_t record_size,
			   bool creates);
void keel_shared_table_close(struct keel_shared_table *table);

/* The lock keeps other processes out, but not other threads. Reads and writes need it. */
void keel_shared_table_lock(const struct keel_shared_table *table);
void keel_shared_table_unlock(const struct keel_shared_table *table);

bool keel_shared_table_read(const struct keel_shared_table *table, size_t index, void *record);

/* Replaces a record, or appends one at `count`. */
bool keel_shared_table_write(struct keel_shared_table *table, size_t index, const void *record);

#endif
