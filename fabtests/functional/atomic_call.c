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

/* Each array is cut at another place. */
static void split(const struct atomic *atomic, void *array, size_t divisor, struct fi_ioc halves[2])
{
	size_t first = atomic->count / divisor;

	halves[0] = (struct fi_ioc){array, first};
	halves[1] = (struct fi_ioc){array ? (char *)array + first * datatype_size(atomic->datatype)
					  : NULL,
				    atomic->count - first};
}

static ssize_t try_vectors(struct fid_ep *ep, struct atomic *atomic, fi_addr_t peer)
{
	const struct fi_rma_ioc remote = {atomic->target.pieces->addr, atomic->count,
					  atomic->target.pieces->key};
	struct fi_ioc operands[2], compares[2], results[2];
	const struct fi_msg_atomic call = {
		.msg_iov = operands,
		.iov_count = 2,
		.addr = peer,
		.rma_iov = &remote,
		.rma_iov_count = 1,
		.datatype = atomic->datatype,
		.op = atomic->op,
		.context = &atomic->operation,
	};
	bool vector = atomic->call == CALL_VECTOR;

	split(atomic, atomic->operands, 2, operands);
	split(atomic, atomic->compares, 3, compares);
	split(atomic, atomic->results, 4, results);
	if (atomic->kind == BASE)
		return vector ? fi_atomicv(ep, operands, NULL, 2, peer, remote.addr, remote.key,
					   call.datatype, call.op, call.context)
			      : fi_atomicmsg(ep, &call, 0);
	if (atomic->kind == FETCH)
		return vector ? fi_fetch_atomicv(ep, operands, NULL, 2, results, NULL, 2, peer,
						 remote.addr, remote.key, call.datatype, call.op,
						 call.context)
			      : fi_fetch_atomicmsg(ep, &call, results, NULL, 2, 0);
	return vector ? fi_compare_atomicv(ep, operands, NULL, 2, compares, NULL, 2, results, NULL,
					   2, peer, remote.addr, remote.key, call.datatype, call.op,
					   call.context)
		      : fi_compare_atomicmsg(ep, &call, compares, NULL, 2, results, NULL, 2, 0);
}

ssize_t try_atomic(struct endpoint *endpoint, struct atomic *atomic)
{
	uint64_t address = atomic->target.pieces->addr, key = atomic->target.pieces->key;
	fi_addr_t peer = address_of(endpoint, atomic->target.peer);
	struct fid_ep *ep = endpoint->ep;

	atomic->operation.silent = atomic->call == CALL_INJECT || endpoint->setup.selective;
	if (atomic->call == CALL_INJECT)
		return fi_inject_atomic(ep, atomic->operands, atomic->count, peer, address, key,
					atomic->datatype, atomic->op);
	if (atomic->call != CALL_PLAIN)
		return try_vectors(ep, atomic, peer);
	if (atomic->kind == BASE)
		return fi_atomic(ep, atomic->operands, atomic->count, NULL, peer, address, key,
				 atomic->datatype, atomic->op, &atomic->operation);
	if (atomic->kind == FETCH)
		return fi_fetch_atomic(ep, atomic->operands, atomic->count, NULL, atomic->results,
				       NULL, peer, address, key, atomic->datatype, atomic->op,
				       &atomic->operation);
	return fi_compare_atomic(ep, atomic->operands, atomic->count, NULL, atomic->compares, NULL,
				 atomic->results, NULL, peer, address, key, atomic->datatype,
				 atomic->op, &atomic->operation);
}

void finish_atomic(struct atomic *atomic)
{
	if (atomic->operation.silent)
		return;
	await(&atomic->operation);
	check_entry_flags(&atomic->operation.entry,
			  FI_ATOMIC | (atomic->kind == BASE ? FI_WRITE : FI_READ));
}
