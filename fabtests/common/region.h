/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that other ranks may read and write, and RMA in every call form. */
#ifndef HARNESS_REGION_H
#define HARNESS_REGION_H

#include <rdma/fi_rma.h>

#include "message.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ATOMIC_ORDERS \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

/* The two mr_mode values that MPIs offer: their own keys with offsets, or the adapter's way. */
#define OFFSET_MODE 0
#define VIRTUAL_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

struct region {
	unsigned char *bytes; /* aligned for any datatype, with guards around */
	size_t length;
	struct buffer buffer;
	struct fid_mr *mr;
	struct fi_rma_iov remote[MAX_RANKS]; /* each rank's whole region */
};

/* Where in a rank's region a transfer goes. */
struct target {
	int peer;
	size_t count;
	struct fi_rma_iov pieces[MAX_PIECES];
};

/* All ranks take part in these. Closing leaves the memory, so that it can still be checked. */
struct region *region_share(struct endpoint *endpoint, size_t length, uint64_t access);
void region_close(struct region *region);
void region_destroy(struct region *region);

/* Several pieces lie TARGET_GAP bytes apart. */
#define TARGET_GAP 24
struct target target_in(const struct region *region, int peer, size_t offset, size_t length,
			size_t pieces);

/* own is a target in this rank's region. All the rest must be untouched. */
void region_fill(struct region *region, const struct target *own, uint64_t seed);
void region_check(const struct region *region, const struct target *own, uint64_t seed);

/* The message says how the local end looks; its tag has no meaning. */
struct transfer *post_write(struct endpoint *endpoint, const struct target *target,
			    const struct message *message);
struct transfer *post_read(struct endpoint *endpoint, const struct target *target,
			   const struct message *message);
void finish_write(struct transfer *transfer);
void finish_read(struct transfer *transfer); /* checks for the message's pattern */

/*
 * All ranks: returns when all that partners have written to each other is visible. Needs FI_FENCE.
 */
void settle_with_partner(struct endpoint *endpoint);

#endif
