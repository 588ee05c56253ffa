/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A port's address handles for datagrams. Making one is a system call, and on RoCE it takes a
 * second, with the lock held, to learn that a neighbour does not answer.
 */
#ifndef KEEL_HCA_AH_CACHE_H
#define KEEL_HCA_AH_CACHE_H

#include "hca/port.h"

#define KEEL_AH_ENTRIES 65

struct keel_ah_entry {
	struct ibv_ah *handle;
	struct keel_port_address remote;
	bool failed;
	enum {
		KEEL_AH_RETRY_NONE,
		KEEL_AH_RETRY_ALLOWED,
		KEEL_AH_RETRY_USED,
	} early_retry;	    /* of a failed entry, before its expiry */
	unsigned int sends; /* in flight; the caller counts them */
	uint64_t expiry;
};

struct keel_ah_cache {
	struct keel_ah_entry table[KEEL_AH_ENTRIES];
	struct keel_hca *hca;
};

/* NULL if no handle can be made for now. Some entry must have no send in flight. */
struct keel_ah_entry *keel_ah_cache_find(struct keel_ah_cache *cache, const struct keel_port *port,
					 const struct keel_port_address *remote);

/* A datagram has come from this port, so a failed handle to it is worth an early retry. */
void keel_ah_cache_heard_from(struct keel_ah_cache *cache, const struct keel_port_address *remote);

void keel_ah_cache_forget(struct keel_ah_cache *cache);

#endif
