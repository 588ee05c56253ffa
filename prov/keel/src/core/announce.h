/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells all that may call this worker of its new address, when a port has come up for the first
 * time or has been given another LID or GID. They could not find it otherwise.
 */
#ifndef KEEL_CORE_ANNOUNCE_H
#define KEEL_CORE_ANNOUNCE_H

#include "core/types.h"

/* Does nothing if the address is as it was. */
void keel_announce(struct keel_worker *worker);

/* Addresses have been inserted from this position on. If ours has ever changed, they are told. */
void keel_announce_from(struct keel_worker *worker, size_t position);

#endif
