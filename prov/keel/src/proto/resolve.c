/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/resolve.h"

#include "proto/op.h"
#include "proto/region.h"

void keel_rma_resolve(struct keel_engine *engine, struct keel_op *op, uint64_t rights)
{
	op->rma.region_generation = engine->regions->generation;
	op->status = keel_region_resolve(engine->regions, op->rma.targets,
					 op->rma.access.target_count, rights, &op->buffers);
	/* A refused access is reported to the initiator only. */
	if (op->status)
		keel_op_silence(op);
}

void keel_rma_resolve_again(struct keel_engine *engine, struct keel_op *op, uint64_t rights)
{
	if (op->kind == KEEL_OP_REMOTE_RMA && !op->status &&
	    op->rma.region_generation != engine->regions->generation)
		keel_rma_resolve(engine, op, rights);
}
