/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that adapters read and write, and what to tell an operator when it is refused. */
#ifndef KEEL_HCA_PINNED_H
#define KEEL_HCA_PINNED_H

#include <errno.h>

#include "hca/port.h"

/* Whole zeroed pages that share nothing with the heap, or NULL. */
void *keel_pages_map(size_t size);
/* The same, but without access until mprotect() gives it. */
void *keel_pages_reserve(size_t size);
void keel_pages_unmap(void *pages, size_t size);

/* Registers keel's own buffers, with retries, as they have no fallback. NULL with errno set. */
struct ibv_mr *keel_pages_register(struct keel_adapter *adapter, void *pages, size_t size,
				   unsigned int access);

/* The bytes that the process may pin, or SIZE_MAX. */
size_t keel_pinned_limit(void);

/* The IBV_ACCESS_* flags that let peers read, or write. */
static inline unsigned int keel_remote_rights(bool read, bool write)
{
	return (read ? IBV_ACCESS_REMOTE_READ : 0) |
	       (write ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0);
}

/* Whether locked memory or the adapter's tables are full. A limit of 0 gives EPERM. */
static inline bool keel_is_shortage(int error)
{
	return error == ENOMEM || error == EPERM || error == ENOSPC;
}

static inline bool keel_refusal_may_pass(int error)
{
	return keel_is_shortage(error) || error == EBUSY || error == EAGAIN || error == EINTR ||
	       error == ETIMEDOUT;
}

/* What firmware answers whose command queue is full, or which lacks resources for the moment. */
static inline bool keel_firmware_is_busy(int error)
{
	return error == EBUSY || error == EAGAIN;
}

/*
 * For a loop around a command that has just returned this errno, or 0. While the firmware is busy
 * it pauses and returns true, for a few milliseconds in all. `since` is when the loop began.
 */
bool keel_command_again(int error, uint64_t since);

/* The same for seconds, as all ranks of a node queue for the firmware when a job starts. */
bool keel_command_again_at_start(int error, uint64_t since);

/* Reports a failed verbs call from errno, with the likely cure, and returns its error. */
KEEL_COLD int keel_verbs_failure(const struct keel_adapter *adapter, const char *action);

/* Reports from errno that a buffer will be copied: once in a process for each kind of cause. */
KEEL_COLD void keel_warn_unregistered(const struct keel_adapter *adapter, size_t length);

#endif
