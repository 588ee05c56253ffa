/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomic calls. */
#include "proto/atomic.h"
#include "api/call.h"
#include "api/transfer.h"
#include "proto/arithmetic.h"

enum form {
	BASE,
	FETCH,
	COMPARE
};

struct vector {
	const struct fi_ioc *parts;
	void **descriptors;
	size_t count;
};

/* Any of the call forms. Without targets, the message names one in `address` and `key`. */
struct call {
	enum form form;
	struct fi_msg_atomic message;
	struct vector comparands, results;
	uint64_t flags;
};

static size_t element_size(enum form form, enum fi_op operation, enum fi_datatype datatype)
{
	if (keel_arithmetic_compares(operation) != (form == COMPARE) ||
	    (operation == FI_ATOMIC_READ && form != FETCH))
		return 0;
	return keel_arithmetic_size(operation, datatype);
}

/* A count that is too large stays too large, so that it is refused rather than wrapped. */
static size_t bytes(size_t count, size_t size)
{
	return MIN(count, (size_t)UINT32_MAX) * size;
}

static int convert(const struct keel_endpoint *endpoint, struct keel_buffers *buffers,
		   struct vector vector, size_t size)
{
	struct iovec parts[KEEL_IOV_LIMIT];

	if (vector.count > KEEL_IOV_LIMIT || (vector.count && !vector.parts))
		return -FI_EINVAL;
	for (size_t i = 0; i < vector.count; i++)
		parts[i] = (struct iovec){vector.parts[i].addr, bytes(vector.parts[i].count, size)};
	return keel_buffers_take(endpoint, buffers, parts, vector.descriptors, vector.count);
}

static ssize_t submit(struct keel_endpoint *endpoint, const struct call *call)
{
	const struct fi_msg_atomic *message = &call->message;
	size_t size = element_size(call->form, message->op, message->datatype);
	struct vector operands = {message->msg_iov, message->desc,
				  message->op == FI_ATOMIC_READ ? 0 : message->iov_count};
	struct keel_atomic_request request = {
		.rma = {.address = message->addr,
			.target_count = message->rma_iov_count,
			.data = message->data,
			.context = message->context,
			.flags = call->flags | (call->form == BASE ? FI_WRITE : FI_READ)},
		.operation = message->op,
		.datatype = message->datatype,
	};

	if (!size)
		return -FI_EOPNOTSUPP;
	if (message->rma_iov_count > KEEL_IOV_LIMIT ||
	    convert(endpoint, &request.operands, operands, size) ||
	    convert(endpoint, &request.comparands, call->comparands, size) ||
	    convert(endpoint, &request.rma.buffers, call->results, size))
		return -FI_EINVAL;
	for (size_t i = 0; i < message->rma_iov_count; i++) {
		const struct fi_rma_ioc *target = &message->rma_iov[i];

		request.rma.targets[i] =
			(struct keel_target){target->addr, bytes(target->count, size), target->key};
	}
	if (keel_call_is_indirect(endpoint, call->flags))
		return keel_call_submit(endpoint,
					&(struct keel_call){FI_ATOMIC, .atomic = request});
	KEEL_TRANSFER(endpoint, keel_atomic(endpoint, &request));
}

static ssize_t submit_message(struct fid_ep *fid, enum form form,
			      const struct fi_msg_atomic *message, struct vector comparands,
			      struct vector results, uint64_t flags)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);

	if (flags & ~KEEL_SEND_FLAGS)
		return -FI_EBADFLAGS;
	return submit(endpoint, &(struct call){form, *message, comparands, results,
					       keel_explicit_send_flags(endpoint, flags)});
}

/* For the calls with one target, which has as many elements as the local buffers. */
static ssize_t submit_to(struct fid_ep *fid, uint64_t address, uint64_t key, struct call call)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct vector local = call.form == BASE ? (struct vector){call.message.msg_iov, NULL,
								  call.message.iov_count}
						: call.results;
	struct fi_rma_ioc target = {address, 0, key};

	for (size_t i = 0; local.parts && i < MIN(local.count, KEEL_IOV_LIMIT); i++)
		target.count += local.parts[i].count;
	call.message.rma_iov = &target;
	call.message.rma_iov_count = 1;
	if (!call.flags)
		call.flags = endpoint->send_flags;
	return submit(endpoint, &call);
}

#define ONE_PART(buffer, count) (&(struct fi_ioc){(void *)(buffer), (count)})
#define MESSAGE(parts, part_descriptors, part_count, user_context)                             \
	{                                                                                      \
		.msg_iov = (parts), .desc = (part_descriptors), .iov_count = (part_count),     \
		.addr = peer, .datatype = datatype, .op = operation, .context = (user_context) \
	}

static ssize_t atomic_writev(struct fid_ep *fid, const struct fi_ioc *operands, void **descriptors,
			     size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			     enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return submit_to(fid, address, key,
			 (struct call){.form = BASE,
				       .message = MESSAGE(operands, descriptors, count, context)});
}

static ssize_t atomic_write(struct fid_ep *fid, const void *operands, size_t count,
			    void *descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
			    enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return atomic_writev(fid, ONE_PART(operands, count), &descriptor, 1, peer, address, key,
			     datatype, operation, context);
}

static ssize_t atomic_writemsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
			       uint64_t flags)
{
	return submit_message(fid, BASE, message, (struct vector){0}, (struct vector){0}, flags);
}

static ssize_t atomic_inject(struct fid_ep *fid, const void *operands, size_t count, fi_addr_t peer,
			     uint64_t address, uint64_t key, enum fi_datatype datatype,
			     enum fi_op operation)
{
	return submit_to(fid, address, key,
			 (struct call){.form = BASE,
				       .message = MESSAGE(ONE_PART(operands, count), NULL, 1, NULL),
				       .flags = FI_INJECT});
}

static ssize_t atomic_readwritev(struct fid_ep *fid, const struct fi_ioc *operands,
				 void **descriptors, size_t count, struct fi_ioc *results,
				 void **result_descriptors, size_t result_count, fi_addr_t peer,
				 uint64_t address, uint64_t key, enum fi_datatype datatype,
				 enum fi_op operation, void *context)
{
	return submit_to(fid, address, key,
			 (struct call){.form = FETCH,
				       .message = MESSAGE(operands, descriptors, count, context),
				       .results = {results, result_descriptors, result_count}});
}

static ssize_t atomic_readwrite(struct fid_ep *fid, const void *operands, size_t count,
				void *descriptor, void *results, void *result_descriptor,
				fi_addr_t peer, uint64_t address, uint64_t key,
				enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return atomic_readwritev(fid, ONE_PART(operands, count), &descriptor, 1,
				 ONE_PART(results, count), &result_descriptor, 1, peer, address,
				 key, datatype, operation, context);
}

static ssize_t atomic_readwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
				   struct fi_ioc *results, void **result_descriptors,
				   size_t result_count, uint64_t flags)
{
	return submit_message(fid, FETCH, message, (struct vector){0},
			      (struct vector){results, result_descriptors, result_count}, flags);
}

static ssize_t atomic_compwritev(struct fid_ep *fid, const struct fi_ioc *operands,
				 void **descriptors, size_t count, const struct fi_ioc *comparands,
				 void **comparand_descriptors, size_t comparand_count,
				 struct fi_ioc *results, void **result_descriptors,
				 size_t result_count, fi_addr_t peer, uint64_t address,
				 uint64_t key, enum fi_datatype datatype, enum fi_op operation,
				 void *context)
{
	return submit_to(
		fid, address, key,
		(struct call){.form = COMPARE,
			      .message = MESSAGE(operands, descriptors, count, context),
			      .comparands = {comparands, comparand_descriptors, comparand_count},
			      .results = {results, result_descriptors, result_count}});
}

static ssize_t atomic_compwrite(struct fid_ep *fid, const void *operands, size_t count,
				void *descriptor, const void *comparands,
				void *comparand_descriptor, void *results, void *result_descriptor,
				fi_addr_t peer, uint64_t address, uint64_t key,
				enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return atomic_compwritev(fid, ONE_PART(operands, count), &descriptor, 1,
				 ONE_PART(comparands, count), &comparand_descriptor, 1,
				 ONE_PART(results, count), &result_descriptor, 1, peer, address,
				 key, datatype, operation, context);
}

static ssize_t atomic_compwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
				   const struct fi_ioc *comparands, void **comparand_descriptors,
				   size_t comparand_count, struct fi_ioc *results,
				   void **result_descriptors, size_t result_count, uint64_t flags)
{
	return submit_message(fid, COMPARE, message,
			      (struct vector){comparands, comparand_descriptors, comparand_count},
			      (struct vector){results, result_descriptors, result_count}, flags);
}

static int validate(enum form form, enum fi_datatype datatype, enum fi_op operation, size_t *count)
{
	size_t size = element_size(form, operation, datatype);

	if (size && count)
		*count = KEEL_ATOMIC_SIZE / size;
	return size ? 0 : -FI_EOPNOTSUPP;
}

static int atomic_writevalid(struct fid_ep *fid KEEL_UNUSED, enum fi_datatype datatype,
			     enum fi_op operation, size_t *count)
{
	return validate(BASE, datatype, operation, count);
}

static int atomic_readwritevalid(struct fid_ep *fid KEEL_UNUSED, enum fi_datatype datatype,
				 enum fi_op operation, size_t *count)
{
	return validate(FETCH, datatype, operation, count);
}

static int atomic_compwritevalid(struct fid_ep *fid KEEL_UNUSED, enum fi_datatype datatype,
				 enum fi_op operation, size_t *count)
{
	return validate(COMPARE, datatype, operation, count);
}

int keel_query_atomic(struct fid_domain *domain KEEL_UNUSED, enum fi_datatype datatype,
		      enum fi_op operation, struct fi_atomic_attr *attr, uint64_t flags)
{
	enum form form = flags == FI_FETCH_ATOMIC ? FETCH : flags ? COMPARE : BASE;

	if (!attr)
		return -FI_EINVAL;
	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (form == COMPARE && flags != FI_COMPARE_ATOMIC)
		return -FI_EBADFLAGS;
	attr->size = element_size(form, operation, datatype);
	return validate(form, datatype, operation, &attr->count);
}

struct fi_ops_atomic keel_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
