/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/shared_table.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each user holds a shared lock on the first byte. The second is the table's lock. */
enum {
	USERS,
	CHANGES
};

static bool lock_byte(int fd, off_t byte, short type, int command)
{
	struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};

	return !TEMP_FAILURE_RETRY(fcntl(fd, command, &lock));
}

void keel_shared_table_lock(const struct keel_shared_table *table)
{
	lock_byte(table->fd, CHANGES, F_WRLCK, F_OFD_SETLKW);
}

void keel_shared_table_unlock(const struct keel_shared_table *table)
{
	lock_byte(table->fd, CHANGES, F_UNLCK, F_OFD_SETLK);
}

static bool is_only_user(const struct keel_shared_table *table)
{
	return lock_byte(table->fd, USERS, F_WRLCK, F_OFD_SETLK);
}

/* Returns with the lock held. The last user may remove the file while the lock is awaited. */
static int open_file(struct keel_shared_table *table, bool creates)
{
	for (;;) {
		struct stat status;

		table->fd = shm_open(table->path, O_RDWR | (creates ? O_CREAT : 0), 0600);
		if (table->fd < 0)
			return -errno;
		if (fstat(table->fd, &status) || status.st_uid != geteuid()) {
			close(table->fd);
			return -EACCES;
		}
		keel_shared_table_lock(table);
		if (!fstat(table->fd, &status) && status.st_nlink)
			return 0;
		close(table->fd);
	}
}

static int map_header(struct keel_shared_table *table, bool creates)
{
	struct keel_shared_header empty = {0};

	if (is_only_user(table)) {
		if (!creates)
			return -ENOENT;
		if (ftruncate(table->fd, 0) || pwrite(table->fd, &empty, sizeof(empty), 0) < 0)
			return -errno;
	}
	table->header = mmap(NULL, sizeof(empty), PROT_READ | PROT_WRITE, MAP_SHARED, table->fd, 0);
	return table->header == MAP_FAILED ? -errno : 0;
}

static void leave(const struct keel_shared_table *table)
{
	if (is_only_user(table))
		shm_unlink(table->path);
	/* A forked child may hold the descriptor too, and would keep the locks. */
	lock_byte(table->fd, USERS, F_UNLCK, F_OFD_SETLK);
	keel_shared_table_unlock(table);
	close(table->fd);
}

int keel_shared_table_open(struct keel_shared_table *table, const char *name, size_t record_size,
			   bool creates)
{
	int error;

	if (snprintf(table->path, sizeof(table->path), "/keel-%u-%s", geteuid(), name) >=
	    (int)sizeof(table->path))
		return -ENAMETOOLONG;
	for (char *slash = table->path; (slash = strchr(slash + 1, '/'));)
		*slash = '\\';
	table->record_size = record_size;
	error = open_file(table, creates);
	if (error)
		return error;
	error = map_header(table, creates);
	if (error) {
		leave(table);
		return error;
	}
	lock_byte(table->fd, USERS, F_RDLCK, F_OFD_SETLK);
	keel_shared_table_unlock(table);
	return 0;
}

void keel_shared_table_close(struct keel_shared_table *table)
{
	munmap(table->header, sizeof(*table->header));
	keel_shared_table_lock(table);
	leave(table);
}

static off_t offset_of(const struct keel_shared_table *table, size_t index)
{
	return (off_t)(sizeof(*table->header) + index * table->record_size);
}

bool keel_shared_table_read(const struct keel_shared_table *table, size_t index, void *record)
{
	return pread(table->fd, record, table->record_size, offset_of(table, index)) ==
	       (ssize_t)table->record_size;
}

bool keel_shared_table_write(struct keel_shared_table *table, size_t index, const void *record)
{
	struct keel_shared_header *header = table->header;

	if (pwrite(table->fd, record, table->record_size, offset_of(table, index)) !=
	    (ssize_t)table->record_size)
		return false;
	if (index < header->count)
		header->last_rewritten = index;
	++*(index == header->count ? &header->count : &header->rewrites);
	atomic_fetch_add(&header->changes, 1);
	return true;
}
