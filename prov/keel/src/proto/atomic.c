/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/atomic.h"

#include <stdlib.h>

#include "proto/arithmetic.h"
#include "proto/region.h"
#include "proto/resolve.h"

/* How many values the packet carries for each element. */
static size_t values_per_element(unsigned int operation)
{
	return operation == FI_ATOMIC_READ ? 0 : 1 + keel_arithmetic_compares(operation);
}

/* The values of a long atomic continue in middle fragments. */
static enum keel_outcome transmit_atomic(struct keel_endpoint *endpoint KEEL_UNUSED,
					 struct keel_op *op)
{
	while (op->offset < op->rma.packet_size) {
		size_t header_size =
			op->offset ? 0 : keel_rma_header_size(op->rma.access.target_count);
		size_t length =
			MIN(op->rma.packet_size - op->offset, header_size + KEEL_MAX_PAYLOAD);

		if (!keel_packet_send(op->peer, op->offset ? KEEL_MIDDLE_FRAGMENT : KEEL_ATOMIC,
				      (uint8_t *)op->copy + op->offset, length))
			return KEEL_BLOCKED;
		op->peer->core.lane.traffic->other_bytes += length - header_size;
		op->offset += length;
		op->state = KEEL_OP_SENDING;
	}
	op->offset = 0;
	op->state = op->rma.access.has & KEEL_FETCHES ? KEEL_OP_WAIT_DATA : KEEL_OP_WAIT_FIN;
	return KEEL_SENT;
}

/* Copies all of the buffers, which may be on a GPU. An error fails the request. */
static void copy_values(struct keel_endpoint *endpoint, struct keel_op *op,
			const struct keel_buffers *buffers, void *flat, bool into_buffers)
{
	const char *fault;

	if (keel_likely(!buffers->on_gpu && !into_buffers)) {
		keel_gather(flat, buffers, 0, buffers->length);
		return;
	}
	fault = keel_copier_copy(
		&endpoint->engine->copier,
		&(struct keel_copy_job){buffers, 0, flat, buffers->length, into_buffers});
	if (fault)
		keel_gpu_fail(op, fault);
	else
		KEEL_COUNT_DEVICE_BYTES(endpoint, staged,
					keel_buffers_gpu_bytes(buffers, 0, buffers->length));
}

ssize_t keel_atomic(struct keel_endpoint *endpoint, const struct keel_atomic_request *request)
{
	const struct keel_rma_request *rma = &request->rma;
	size_t values = values_per_element(request->operation), total, length;
	uint32_t header_size = keel_rma_header_size(rma->target_count);
	struct keel_endpoint_peer *peer;
	struct keel_op *op;
	uint8_t *packet;
	int error;

	if (!keel_rma_total(rma->targets, rma->target_count, &total) ||
	    (values > 0 && request->operands.length != total) ||
	    (values > 1 && request->comparands.length != total) ||
	    ((rma->flags & FI_READ) && rma->buffers.length != total))
		return -FI_EINVAL;
	if (total > (rma->flags & FI_INJECT ? KEEL_INJECT_SIZE : KEEL_ATOMIC_SIZE))
		return -FI_EMSGSIZE;
	length = header_size + values * total;
	error = keel_sendq_admit(endpoint, rma->address, rma->flags, length, &peer);
	if (error)
		return error;
	packet = malloc(length);
	if (!packet)
		return -FI_ENOMEM;
	op = keel_rma_new(endpoint, rma, FI_ATOMIC);
	endpoint->worker.interface.stats.rma_bytes += rma->buffers.length;
	keel_op_link(op, peer);
	keel_op_assign_id(endpoint->engine, op);
	op->entry.len = total;
	op->rma.access.id = op->id;
	op->rma.access.has |= rma->flags & FI_READ ? KEEL_FETCHES : 0;
	op->rma.access.operation = request->operation;
	op->rma.access.datatype = request->datatype;
	memcpy(packet, &op->rma, header_size);
	if (values > 0)
		copy_values(endpoint, op, &request->operands, packet + header_size, false);
	if (values > 1)
		copy_values(endpoint, op, &request->comparands, packet + header_size + total,
			    false);
	op->copy = packet;
	op->rma.packet_size = length;
	op->transmit = transmit_atomic;
	endpoint->worker.interface.stats.atomics++;
	if (keel_unlikely(op->error))
		keel_op_finish(endpoint, op);
	else
		keel_sendq_submit(endpoint, &peer->requests, op);
	return 0;
}

static uint64_t rights_for(const struct keel_access *access)
{
	return (access->has & KEEL_FETCHES ? FI_REMOTE_READ : 0) |
	       (access->operation != FI_ATOMIC_READ ? FI_REMOTE_WRITE : 0);
}

/* A served atomic's `copy` holds the values that it fetches, and then the incoming ones. */
static size_t fetched_size(const struct keel_access *access, size_t total)
{
	return access->has & KEEL_FETCHES ? total : 0;
}

static void apply(const struct keel_op *op, const struct keel_buffers *targets,
		  const uint8_t *values)
{
	const struct keel_access *access = &op->rma.access;
	size_t size = keel_arithmetic_size(access->operation, access->datatype);
	bool compares = keel_arithmetic_compares(access->operation);
	uint8_t *previous = access->has & KEEL_FETCHES ? op->copy : NULL;

	for (size_t offset = 0; offset < op->end; offset += size)
		keel_arithmetic_apply(access->operation, access->datatype,
				      keel_buffers_at(targets, offset).iov_base,
				      access->operation == FI_ATOMIC_READ ? NULL : values + offset,
				      compares ? values + op->end + offset : NULL,
				      previous ? previous + offset : NULL);
}

/* Works on a copy, so it is atomic only among the users of keel in this process. */
static KEEL_NOINLINE void apply_on_gpu(struct keel_endpoint *endpoint, struct keel_op *op,
				       const uint8_t *values)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	void *elements = calloc(1, op->end);
	struct keel_buffers copy;

	if (!elements) {
		keel_gpu_fail(op, "out of host memory");
		return;
	}
	keel_buffers_set(&copy, elements, op->end);
	pthread_mutex_lock(&mutex);
	copy_values(endpoint, op, &op->buffers, elements, false);
	if (!op->status)
		apply(op, &copy, values);
	if (!op->status && op->rma.access.operation != FI_ATOMIC_READ)
		copy_values(endpoint, op, &op->buffers, elements, true);
	pthread_mutex_unlock(&mutex);
	free(elements);
}

static void apply_and_respond(struct keel_endpoint *endpoint, struct keel_op *op,
			      const uint8_t *values)
{
	if (!op->status && keel_unlikely(op->buffers.on_gpu))
		apply_on_gpu(endpoint, op, values);
	else if (!op->status)
		apply(op, &op->buffers, values);
	if (!op->status) {
		if (op->rma.access.operation != FI_ATOMIC_READ)
			keel_region_count_write(endpoint->engine, op);
		keel_buffers_set(&op->buffers, op->copy, fetched_size(&op->rma.access, op->end));
	}
	keel_rma_respond(endpoint, op, op->rma.access.has & KEEL_FETCHES);
}

void keel_atomic_store(struct keel_endpoint *endpoint, struct keel_op *op, const void *bytes,
		       size_t length)
{
	uint8_t *values = (uint8_t *)op->copy + fetched_size(&op->rma.access, op->end);

	memcpy(values + op->offset, bytes, length);
	op->offset += length;
	if (op->offset < values_per_element(op->rma.access.operation) * op->end)
		return;
	op->offset = 0;
	/* The application may have closed a region meanwhile. */
	if (!op->status)
		keel_rma_resolve(endpoint->engine, op, rights_for(&op->rma.access));
	apply_and_respond(endpoint, op, values);
}

static bool is_well_formed(const struct keel_packet *packet, size_t *total)
{
	const struct keel_access *access = (const void *)packet->body;
	const struct keel_target *targets = (const void *)(access + 1);
	size_t size = keel_arithmetic_size(access->operation, access->datatype);

	if (!size || !rights_for(access) || !keel_rma_check(packet, total) ||
	    *total > KEEL_ATOMIC_SIZE)
		return false;
	for (size_t i = 0; i < access->target_count; i++)
		if (targets[i].length % size)
			return false;
	return packet->length - keel_rma_header_size(access->target_count) ==
	       MIN(values_per_element(access->operation) * *total, KEEL_MAX_PAYLOAD);
}

enum keel_handling keel_atomic_arrived(struct keel_endpoint *endpoint,
				       const struct keel_packet *packet)
{
	const struct keel_access *access = (const void *)packet->body;
	uint64_t direction = access->has & KEEL_FETCHES ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	size_t total, expected, room;
	const uint8_t *values;
	struct keel_op *op;
	void *copy = NULL;
	bool continues;

	if (!is_well_formed(packet, &total))
		return KEEL_MALFORMED;
	values = packet->body + keel_rma_header_size(access->target_count);
	expected = values_per_element(access->operation) * total;
	continues = expected > KEEL_MAX_PAYLOAD;
	if (continues && peer->incoming_missing)
		return KEEL_MALFORMED;
	room = fetched_size(access, total) + (continues ? expected : 0);
	if (!keel_op_available(endpoint->engine) ||
	    ((room || continues) && !(copy = malloc(MAX(room, 1)))))
		return KEEL_RETRY;
	op = keel_rma_serve(endpoint, packet, total, FI_ATOMIC | direction, rights_for(access));
	op->copy = copy;
	if (continues) {
		keel_op_expect_fragments(op, expected - KEEL_MAX_PAYLOAD);
		keel_atomic_store(endpoint, op, values, KEEL_MAX_PAYLOAD);
	} else {
		apply_and_respond(endpoint, op, values);
	}
	return KEEL_HANDLED;
}
