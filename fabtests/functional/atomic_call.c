/* SPDX-License-Identifier: BSD-2-Clause */
#include "atomic_call.h"

int atomic_valid(struct endpoint *endpoint, enum atomic_kind kind, enum fi_datatype datatype,
		 enum fi_op op, size_t *count)
{
	if (kind == BASE)
		return fi_atomicvalid(endpoint->ep, datatype, op, count);
	if (kind == FETCH)
		return fi_fetch_atomicvalid(endpoint->ep, datatype, op, count);
	return fi_compare_atomicvalid(endpoint->ep, datatype, op, count);
}

/* The arrays that a call gets. */
struct arrays {
	char *operands, *compares, *results;
	void *descriptors[2];
};

static size_t array_size(const struct atomic *atomic)
{
	return atomic->count * datatype_size(atomic->datatype);
}

static char *copy_in(struct atomic *atomic, size_t place, void *array)
{
	char *copy = (char *)atomic->copies.pieces[0].iov_base + place * array_size(atomic);

	if (array)
		memory_copy(copy, array, array_size(atomic));
	return array ? copy : NULL;
}

/* Only an entry tells when to fetch the results. */
static struct arrays place_arrays(struct endpoint *endpoint, struct atomic *atomic)
{
	void *descriptor;

	atomic->copies.memory = NULL;
	if (!on_gpu() || atomic->operation.silent)
		return (struct arrays){atomic->operands, atomic->compares, atomic->results, {NULL}};
	buffer_create(&atomic->copies, 3 * array_size(atomic), 1, 0);
	descriptor = buffer_descriptor(&atomic->copies, endpoint->domain);
	return (struct arrays){copy_in(atomic, 1, atomic->operands),
			       copy_in(atomic, 2, atomic->compares),
			       copy_in(atomic, 0, atomic->results),
			       {descriptor, descriptor}};
}

/* Each array is cut at another place. */
static void split(const struct atomic *atomic, void *array, size_t divisor, struct fi_ioc halves[2])
{
	size_t first = atomic->count / divisor;

	halves[0] = (struct fi_ioc){array, first};
	halves[1] = (struct fi_ioc){array ? (char *)array + first * datatype_size(atomic->datatype)
					  : NULL,
				    atomic->count - first};
}

static ssize_t try_vectors(struct fid_ep *ep, struct atomic *atomic, struct arrays *arrays,
			   fi_addr_t peer)
{
	const struct fi_rma_ioc remote = {atomic->target.pieces->addr, atomic->count,
					  atomic->target.pieces->key};
	struct fi_ioc operands[2], compares[2], results[2];
	const struct fi_msg_atomic call = {
		.msg_iov = operands,
		.desc = arrays->descriptors,
		.iov_count = 2,
		.addr = peer,
		.rma_iov = &remote,
		.rma_iov_count = 1,
		.datatype = atomic->datatype,
		.op = atomic->op,
		.context = &atomic->operation,
	};
	bool vector = atomic->call == CALL_VECTOR;

	split(atomic, arrays->operands, 2, operands);
	split(atomic, arrays->compares, 3, compares);
	split(atomic, arrays->results, 4, results);
	if (atomic->kind == BASE)
		return vector ? fi_atomicv(ep, operands, call.desc, 2, peer, remote.addr,
					   remote.key, call.datatype, call.op, call.context)
			      : fi_atomicmsg(ep, &call, 0);
	if (atomic->kind == FETCH)
		return vector ? fi_fetch_atomicv(ep, operands, call.desc, 2, results, call.desc, 2,
						 peer, remote.addr, remote.key, call.datatype,
						 call.op, call.context)
			      : fi_fetch_atomicmsg(ep, &call, results, call.desc, 2, 0);
	return vector ? fi_compare_atomicv(ep, operands, call.desc, 2, compares, call.desc, 2,
					   results, call.desc, 2, peer, remote.addr, remote.key,
					   call.datatype, call.op, call.context)
		      : fi_compare_atomicmsg(ep, &call, compares, call.desc, 2, results, call.desc,
					     2, 0);
}

static ssize_t try_with(struct endpoint *endpoint, struct atomic *atomic, struct arrays *arrays)
{
	uint64_t address = atomic->target.pieces->addr, key = atomic->target.pieces->key;
	fi_addr_t peer = address_of(endpoint, atomic->target.peer);
	struct fid_ep *ep = endpoint->ep;
	void *descriptor = *arrays->descriptors;

	if (atomic->call == CALL_INJECT)
		return fi_inject_atomic(ep, arrays->operands, atomic->count, peer, address, key,
					atomic->datatype, atomic->op);
	if (atomic->call != CALL_PLAIN)
		return try_vectors(ep, atomic, arrays, peer);
	if (atomic->kind == BASE)
		return fi_atomic(ep, arrays->operands, atomic->count, descriptor, peer, address,
				 key, atomic->datatype, atomic->op, &atomic->operation);
	if (atomic->kind == FETCH)
		return fi_fetch_atomic(ep, arrays->operands, atomic->count, descriptor,
				       arrays->results, descriptor, peer, address, key,
				       atomic->datatype, atomic->op, &atomic->operation);
	return fi_compare_atomic(ep, arrays->operands, atomic->count, descriptor, arrays->compares,
				 descriptor, arrays->results, descriptor, peer, address, key,
				 atomic->datatype, atomic->op, &atomic->operation);
}

ssize_t try_atomic(struct endpoint *endpoint, struct atomic *atomic)
{
	struct arrays arrays;
	ssize_t result;

	atomic->operation.silent = atomic->call == CALL_INJECT || endpoint->setup.selective;
	arrays = place_arrays(endpoint, atomic);
	result = try_with(endpoint, atomic, &arrays);
	if (result && atomic->copies.memory)
		buffer_destroy(&atomic->copies);
	return result;
}

void await_atomic(struct atomic *atomic)
{
	await(&atomic->operation);
	if (!atomic->copies.memory)
		return;
	if (atomic->results)
		memory_copy(atomic->results, atomic->copies.pieces[0].iov_base, array_size(atomic));
	buffer_destroy(&atomic->copies);
}

void finish_atomic(struct atomic *atomic)
{
	if (atomic->operation.silent)
		return;
	await_atomic(atomic);
	check_entry_flags(&atomic->operation.entry,
			  FI_ATOMIC | (atomic->kind == BASE ? FI_WRITE : FI_READ));
}
