/* SPDX-License-Identifier: BSD-2-Clause */
/* keel's own buffers that adapters read and write. */
#ifndef KEEL_HCA_PINNED_H
#define KEEL_HCA_PINNED_H

#include "hca/port.h"

/* Whole zeroed pages that share nothing with the heap, or NULL. */
void *keel_pages_map(size_t size);
void keel_pages_unmap(void *pages, size_t size);

/* Reports a failed verbs call from errno, with the likely cure, and returns its error. */
KEEL_COLD int keel_verbs_failure(const struct keel_adapter *adapter, const char *action);

#endif
