/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the memory of a peer's access in this side's regions. */
#ifndef KEEL_PROTO_RESOLVE_H
#define KEEL_PROTO_RESOLVE_H

#include "proto/types.h"

/* Sets a served request's buffers or its status, from the regions as they are now. */
void keel_rma_resolve(struct keel_engine *engine, struct keel_op *op, uint64_t rights);
/* The application may close a region while a long access to it is under way. */
void keel_rma_resolve_again(struct keel_engine *engine, struct keel_op *op, uint64_t rights);

#endif
