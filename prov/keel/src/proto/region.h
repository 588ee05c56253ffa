/* SPDX-License-Identifier: BSD-2-Clause */
/* The memory regions that peers may reach by RMA and atomics. */
#ifndef KEEL_PROTO_REGION_H
#define KEEL_PROTO_REGION_H

#include "proto/types.h"

/* A provider key holds the rkeys for this many adapters. */
#define KEEL_KEY_ADAPTERS 2

struct keel_region {
	struct fid_mr fid;
	struct keel_domain *domain;
	uint8_t *start;
	size_t length;
	uint64_t base; /* the address by which peers name `start` */
	uint64_t access;
	uint64_t sure_access; /* what all of its memory allowed of `access` when it was opened */
	struct keel_counter *counter; /* of writes by peers */
	struct keel_mr_entry *registrations[KEEL_MAX_PORTS];
	uint8_t tried; /* a bit for each adapter that it has been offered to */
};

/* Gives a filled-in region its key. Returns 0 or a negative error. */
int keel_region_open(struct keel_region *region, uint64_t requested_key);
void keel_region_close(struct keel_region *region);

/* Has peers' RMA come as packets, so that it can be counted. Returns 0 or a negative error. */
int keel_region_disable_rdma(struct keel_domain *domain);

/* Turns targets into local buffers. Returns 0, or the positive error for the peer. */
int keel_region_resolve(const struct keel_domain *domain, const struct keel_target *targets,
			size_t count, uint64_t access, struct keel_buffers *buffers);

/* Counts a peer's write for the regions that have a counter. */
void keel_region_count_write(const struct keel_domain *domain, const struct keel_op *op);

/* Registers the region with a further adapter, unless that has been tried. Returns its rkey, or 0.
 */
uint32_t keel_region_expose(struct keel_domain *domain, uint64_t key, struct keel_adapter *adapter);

/* The rkey that a provider key holds for one of its owner's adapters, or 0. */
uint32_t keel_region_rkey(uint64_t key, unsigned int adapter);

#endif
