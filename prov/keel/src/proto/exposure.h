/* SPDX-License-Identifier: BSD-2-Clause */
/* Registers regions with the adapters, and grants peers their rkeys. See proto/rkey.h. */
#ifndef KEEL_PROTO_EXPOSURE_H
#define KEEL_PROTO_EXPOSURE_H

#include "proto/receive.h"
#include "proto/region.h"

keel_handler keel_exposure_request_arrived;

/* Registers a new region at its own addresses. Returns the key that holds its rkeys, or 0. */
uint64_t keel_exposure_make_key(struct keel_engine *engine, struct keel_region *region);

/* The rest needs all engines' locks. From now on no adapter reaches the region. */
void keel_exposure_end(struct keel_engine *first, struct keel_region *region);

/* Tells the peers that hold rkeys for an earlier region with this key to forget them. */
void keel_exposure_revoke(struct keel_engine *first, uint64_t key);
void keel_exposure_forget_holders(struct keel_regions *regions);

#endif
