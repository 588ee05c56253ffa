/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds the rkeys for a peer's region. Unless its key holds them, the first access asks the target
 * for a grant, which is kept. An access that the adapter refuses with a kept rkey is repeated by
 * packets, since the key may have been closed and used again.
 *
 * Without FI_MR_ALLOCATED the target may replace a region's pages at any time. Such a grant names a
 * guard: a word of the target's that changes KEEL_CHANGES_NOTICE before any such call returns. An
 * access may use the grant if a read that was posted less than that time before the access was
 * accepted, or later, has found the word unchanged.
 */
#ifndef KEEL_PROTO_RKEY_H
#define KEEL_PROTO_RKEY_H

#include "proto/receive.h"
#include "proto/region.h"

/* A grant, or a request for one. Without an rkey it is a refusal. */
struct keel_kept_grant {
	struct keel_grant grant;
	bool pending, to_stripe;
	uint32_t refused_accesses;
	uint64_t asked_at;
};

/* What an endpoint keeps of one peer's regions. */
struct keel_rkeys {
	struct keel_map grants; /* by key */
	bool guarded, reading;
	uint64_t guard_value, read_value;
	uint64_t valid_until, read_at;
};

enum keel_route {
	KEEL_ROUTE_ADAPTER,
	KEEL_ROUTE_PACKETS,
	KEEL_ROUTE_UNKNOWN, /* until a grant or the guard's value has come */
};

keel_handler keel_rkey_grant_arrived, keel_rkey_revoke_arrived;

/* For an RMA of one target on an open fabric lane. It sends no packet if the RMA is injected. */
enum keel_route keel_rkey_route(struct keel_endpoint *endpoint, struct keel_op *op,
				struct keel_remote_iov *iov);

/* Asks for a grant if there is room, and if the RMA, which has gone by packets, lacked one. */
void keel_rkey_ask_later(struct keel_op *op);

void keel_rkey_forget(struct keel_endpoint_peer *peer, uint64_t key);
void keel_rkey_forget_all(struct keel_endpoint_peer *peer);

/* Whether the peer's keys cannot hold the rkey for its present adapter. */
KEEL_INLINE bool keel_rkey_needs_grant(const struct keel_endpoint_peer *peer)
{
	return !peer->core.cm.shares_rkeys || peer->core.cm.remote_adapter >= KEEL_KEY_ADAPTERS;
}

KEEL_INLINE struct keel_kept_grant *keel_rkey_kept(const struct keel_endpoint_peer *peer,
						   uint64_t key)
{
	return peer->rkeys ? keel_map_get(&peer->rkeys->grants, key) : NULL;
}

KEEL_INLINE bool keel_grant_allows(const struct keel_grant *grant, uint64_t address, size_t length,
				   bool write)
{
	uint64_t offset = address - grant->base;

	return offset <= grant->iov.length && length <= grant->iov.length - offset &&
	       (write ? grant->writable : grant->readable);
}

#endif
