/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/atomic.h"

#include <stdlib.h>

#include "proto/arithmetic.h"
#include "proto/region.h"

/* How many values the packet carries for each element. */
static size_t values_per_element(unsigned int operation)
{
	return operation == FI_ATOMIC_READ ? 0 : 1 + keel_arithmetic_compares(operation);
}

static enum keel_outcome transmit_atomic(struct keel_endpoint *endpoint KEEL_UNUSED,
					 struct keel_op *op)
{
	if (!keel_peer_send(op->peer, KEEL_ATOMIC, op->copy, op->copy_size))
		return KEEL_BLOCKED;
	op->awaits_data = op->access.has & KEEL_FETCHES;
	return KEEL_SENT;
}

ssize_t keel_atomic(struct keel_endpoint *endpoint, const struct keel_atomic_request *request)
{
	const struct keel_rma_request *rma = &request->rma;
	size_t values = values_per_element(request->operation), total, length;
	uint32_t header_size = keel_rma_header_size(rma->target_count);
	struct keel_peer *peer;
	struct keel_op *op;
	uint8_t *packet;
	int error;

	if (!keel_rma_total(rma->targets, rma->target_count, &total) ||
	    (values > 0 && request->operands.length != total) ||
	    (values > 1 && request->comparands.length != total) ||
	    ((rma->flags & FI_READ) && rma->buffers.length != total))
		return -FI_EINVAL;
	if (total > KEEL_ATOMIC_SIZE)
		return -FI_EMSGSIZE;
	length = header_size + values * total;
	error = keel_peer_admit(endpoint, rma->address, rma->flags, length, &peer);
	if (error)
		return error;
	packet = malloc(length);
	if (!packet)
		return -FI_ENOMEM;
	op = keel_rma_new(endpoint, rma, FI_ATOMIC);
	keel_op_tie(op, peer);
	keel_op_name(endpoint->domain, op);
	op->entry.len = total;
	op->access.id = op->id;
	op->access.has |= rma->flags & FI_READ ? KEEL_FETCHES : 0;
	op->access.operation = request->operation;
	op->access.datatype = request->datatype;
	memcpy(packet, op->access_packet, header_size);
	if (values > 0)
		keel_gather(packet + header_size, &request->operands, 0, total);
	if (values > 1)
		keel_gather(packet + header_size + total, &request->comparands, 0, total);
	op->copy = packet;
	op->copy_size = length;
	op->transmit = transmit_atomic;
	endpoint->link.stats.atomics++;
	keel_peer_submit(endpoint, &peer->requests, op);
	return 0;
}

static void apply(const struct keel_op *op, size_t size, const uint8_t *values)
{
	bool compares = keel_arithmetic_compares(op->access.operation);

	for (size_t offset = 0; offset < op->end; offset += size)
		keel_arithmetic_apply(op->access.operation, op->access.datatype,
				      keel_buffers_at(&op->buffers, offset).iov_base,
				      op->access.operation == FI_ATOMIC_READ ? NULL
									     : values + offset,
				      compares ? values + op->end + offset : NULL,
				      op->copy ? (uint8_t *)op->copy + offset : NULL);
}

static bool is_well_formed(const struct keel_packet *packet, size_t size, size_t *total)
{
	const struct keel_access *access = (const void *)packet->body;
	const struct keel_target *targets = (const void *)(access + 1);

	if (!size || !keel_rma_check(packet, total) || *total > KEEL_ATOMIC_SIZE)
		return false;
	for (size_t i = 0; i < access->target_count; i++)
		if (targets[i].length % size)
			return false;
	return packet->length == keel_rma_header_size(access->target_count) +
					 values_per_element(access->operation) * *total;
}

enum keel_handling keel_atomic_arrived(struct keel_endpoint *endpoint,
				       const struct keel_packet *packet)
{
	const struct keel_access *access = (const void *)packet->body;
	size_t size = keel_arithmetic_size(access->operation, access->datatype), total;
	bool fetches = access->has & KEEL_FETCHES, writes = access->operation != FI_ATOMIC_READ;
	uint64_t rights = (fetches ? FI_REMOTE_READ : 0) | (writes ? FI_REMOTE_WRITE : 0);
	void *previous = NULL;
	struct keel_op *op;

	if (!is_well_formed(packet, size, &total) || !rights)
		return KEEL_MALFORMED;
	if (!keel_op_available(endpoint->domain) ||
	    (fetches && total && !(previous = malloc(total))))
		return KEEL_RETRY;
	op = keel_rma_serve(endpoint, packet, total,
			    FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE), rights);
	op->copy = previous;
	if (!op->verdict) {
		apply(op, size, packet->body + keel_rma_header_size(access->target_count));
		if (writes)
			keel_region_count_write(endpoint->domain, op->targets,
						access->target_count);
		keel_buffers_set(&op->buffers, previous, previous ? total : 0);
	}
	keel_rma_answer(endpoint, op, fetches);
	return KEEL_HANDLED;
}
