/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_KEEL_* variables. */
#ifndef KEEL_BASE_PARAMS_H
#define KEEL_BASE_PARAMS_H

#include "base/compiler.h"

#define KEEL_AUTO SIZE_MAX
#define KEEL_DEVICE_LIST_SIZE 256
#define KEEL_MAX_SRQ_SIZE 16384
#define KEEL_MAX_EAGER_LIMIT (1 << 30)
#define KEEL_MAX_BULK_LANES 8

struct keel_params {
	char device[KEEL_DEVICE_LIST_SIZE];
	bool force_verbs;
	bool shared_memory;
	bool stats;
	bool background_progress;
	size_t peer_timeout; /* seconds */
	size_t srq_size;     /* a power of two, or KEEL_AUTO */
	size_t send_window;  /* a power of two */
	size_t eager_limit;  /* or KEEL_AUTO */
	size_t unexpected_limit;
	size_t max_connections; /* or KEEL_AUTO */
	size_t dc;		/* 0, 1 or KEEL_AUTO */
	size_t rc_peers, rc_threshold;
	size_t bulk_lanes, stripe_size;
	size_t cache_entries;
	size_t cache_size;
	size_t relaxed_ordering; /* 0, 1 or KEEL_AUTO */

	size_t service_level, traffic_class;
	size_t gid_index, pkey, mtu;		    /* or KEEL_AUTO */
	size_t ack_timeout, retry_count, rnr_timer; /* as verbs encodes them; see below */
};

/*
 * An InfiniBand switch may hold a packet for a second before it drops it, so congestion must not
 * pass for a fault. A `patient` lane waits 8.6 s in all, as UCX does, and any other 1.9 s.
 */
static inline unsigned int keel_ack_timeout(const struct keel_params *params, bool patient)
{
	return params->ack_timeout != KEEL_AUTO ? params->ack_timeout : patient ? 18 : 16;
}

static inline unsigned int keel_retry_count(const struct keel_params *params, bool patient)
{
	return params->retry_count != KEEL_AUTO ? params->retry_count : patient ? 7 : 6;
}

void keel_params_define(void);

/* For a variable of libfabric's own. `text` is NULL if it is not set. */
bool keel_switch_is_on(const char *text);

/*
 * Returns 0, or -FI_EINVAL after reporting every value that is wrong. A process's first call also
 * warns of names that are not parameters.
 */
int keel_params_read(struct keel_params *params);

#endif
