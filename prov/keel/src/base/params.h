/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_KEEL_* variables. */
#ifndef KEEL_BASE_PARAMS_H
#define KEEL_BASE_PARAMS_H

#include "base/compiler.h"

#define KEEL_AUTO SIZE_MAX
#define KEEL_DEVICE_LIST_SIZE 256
#define KEEL_MAX_EAGER_LIMIT (1 << 30)
#define KEEL_MAX_BULK_LANES 8

struct keel_params {
	char device[KEEL_DEVICE_LIST_SIZE];
	bool force_verbs;
	bool shared_memory;
	bool stats;
	size_t peer_timeout; /* seconds */
	size_t srq_size;     /* a power of two */
	size_t send_window;  /* a power of two */
	size_t eager_limit;  /* or KEEL_AUTO */
	size_t unexpected_limit;
	size_t max_connections; /* or KEEL_AUTO */
	size_t bulk_lanes, stripe_size;
	size_t cache_entries;
	size_t cache_size;
	size_t relaxed_ordering; /* 0, 1 or KEEL_AUTO */

	size_t service_level, traffic_class;
	size_t gid_index, pkey, mtu;		    /* or KEEL_AUTO */
	size_t ack_timeout, retry_count, rnr_timer; /* as verbs encodes them */
};

void keel_params_define(void);

/*
 * Returns 0, or -FI_EINVAL after reporting every value that is wrong. A process's first call also
 * warns of names that are not parameters.
 */
int keel_params_read(struct keel_params *params);

#endif
