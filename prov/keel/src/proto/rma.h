/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes of a peer's regions, and what atomics share with them. */
#ifndef KEEL_PROTO_RMA_H
#define KEEL_PROTO_RMA_H

#include "proto/reply.h"

struct keel_rma_request {
	struct keel_buffers buffers; /* a write's source, or where fetched bytes go */
	fi_addr_t address;
	struct keel_target targets[KEEL_IOV_LIMIT];
	size_t target_count;
	uint64_t data;
	void *context;
	uint64_t flags; /* with FI_READ or FI_WRITE, and FI_COMPLETION if an entry is wanted */
};

keel_handler keel_rma_write_arrived, keel_rma_read_arrived, keel_rma_abort_arrived;

ssize_t keel_rma(struct keel_endpoint *endpoint, const struct keel_rma_request *request);

/* The transport has finished or failed the request's transfer. */
void keel_rma_transfer_finished(struct keel_endpoint *endpoint, struct keel_op *op);

/* Stores the next bytes of a peer's write, and sends FIN after the last. */
void keel_rma_store(struct keel_endpoint *endpoint, struct keel_op *op, const void *bytes,
		    size_t length);

/* A new request for an admitted call, without a peer yet. `kind` is FI_RMA or FI_ATOMIC. */
struct keel_op *keel_rma_new(struct keel_endpoint *endpoint, const struct keel_rma_request *request,
			     uint64_t kind);

/* The size of an access and its targets, on the wire and in a request. */
static inline uint32_t keel_rma_header_size(size_t target_count)
{
	return sizeof(struct keel_access) + target_count * sizeof(struct keel_target);
}

/* The sum of the targets' lengths. False if it overflows. */
bool keel_rma_total(const struct keel_target *targets, size_t count, size_t *total);

/* Checks that a packet holds its access's targets, and adds up their lengths. */
bool keel_rma_check(const struct keel_packet *packet, size_t *total);

/*
 * Makes the request that serves a checked packet, with its buffers resolved or its status set.
 * `entry_flags` has FI_REMOTE_READ or FI_REMOTE_WRITE, and `rights` what the regions must allow.
 */
struct keel_op *keel_rma_serve(struct keel_endpoint *endpoint, const struct keel_packet *packet,
			       size_t total, uint64_t entry_flags, uint64_t rights);

/* Responds with DATA if the request fetches and has not failed, and with FIN otherwise. */
void keel_rma_respond(struct keel_endpoint *endpoint, struct keel_op *op, bool fetches);

#endif
