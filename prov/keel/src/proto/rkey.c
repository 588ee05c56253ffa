/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rkey.h"

#include <stdlib.h>

/* A peer's grants are all dropped when it has this many, as nothing tells of closed regions. */
#define MOST_GRANTS 256
/* A target's reason to refuse may pass. */
#define ACCESSES_PER_REQUEST 256

static void drop_grants(struct keel_map *grants)
{
	for (size_t i = 0; i <= grants->mask; i++)
		free(grants->slots[i].value);
	keel_map_destroy(grants);
	keel_map_init(grants);
}

void keel_rkey_forget_all(struct keel_endpoint_peer *peer)
{
	if (peer->rkeys)
		drop_grants(&peer->rkeys->grants);
	free(peer->rkeys);
	peer->rkeys = NULL;
}

void keel_rkey_forget(struct keel_endpoint_peer *peer, uint64_t key)
{
	struct keel_kept_grant *kept = keel_rkey_kept(peer, key);

	if (kept)
		keel_map_remove(&peer->rkeys->grants, key);
	free(kept);
}

/* NULL if memory is short. */
static struct keel_kept_grant *keep(struct keel_endpoint_peer *peer, uint64_t key)
{
	struct keel_kept_grant *kept = keel_rkey_kept(peer, key);

	if (kept)
		return kept;
	if (!peer->rkeys && (peer->rkeys = calloc(1, sizeof(*peer->rkeys))))
		keel_map_init(&peer->rkeys->grants);
	if (!peer->rkeys)
		return NULL;
	if (peer->rkeys->grants.count == MOST_GRANTS)
		drop_grants(&peer->rkeys->grants);
	kept = calloc(1, sizeof(*kept));
	if (kept && keel_map_put(&peer->rkeys->grants, key, kept))
		return kept;
	free(kept);
	return NULL;
}

/* Copying it would take longer than asking first. */
static bool is_long(const struct keel_op *op)
{
	return op->end > keel_peer_eager_limit(&op->peer->core);
}

/* False if there is no room for the request now. */
static bool ask(struct keel_op *op)
{
	struct keel_rkey_request request = {op->rma.targets[0].key, is_long(op)};
	struct keel_kept_grant *kept;

	if (!keel_packet_reserve(op->peer, sizeof(request)))
		return false;
	op->rma.asked = true;
	if (!op->rma.accepted)
		op->rma.accepted = keel_now();
	kept = keep(op->peer, request.key);
	if (kept) {
		kept->asked_at = keel_now();
		kept->pending =
			keel_packet_send(op->peer, KEEL_RKEY_REQUEST, &request, sizeof(request));
		kept->to_stripe = request.to_stripe;
	}
	return true;
}

void keel_rkey_ask_later(struct keel_op *op)
{
	if (op->rma.lacks_grant)
		ask(op);
}

/* A request comes before the packets of a short access, so that the next one has the answer. */
static enum keel_route without_grant(struct keel_op *op)
{
	if (op->rma.asked)
		return KEEL_ROUTE_PACKETS;
	if (op->flags & FI_INJECT) {
		op->rma.lacks_grant = true;
		return KEEL_ROUTE_PACKETS;
	}
	return !ask(op) || (is_long(op) && keel_rkey_kept(op->peer, op->rma.targets[0].key))
		       ? KEEL_ROUTE_UNKNOWN
		       : KEEL_ROUTE_PACKETS;
}

static void finish_guard_read(struct keel_endpoint *endpoint, struct keel_op *op,
			      struct keel_endpoint_peer *peer)
{
	struct keel_rkeys *rkeys = peer->rkeys;

	/* No grant is made while the log is being read, so this value matches none. */
	rkeys->guard_value = op->transfer.error ? KEEL_CHANGES_READING : rkeys->read_value;
	rkeys->valid_until = rkeys->read_at + KEEL_CHANGES_NOTICE;
	rkeys->reading = false;
	keel_pool_put(&endpoint->engine->ops, op);
}

static void read_guard(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
		       const struct keel_grant *grant)
{
	struct keel_rkeys *rkeys = peer->rkeys;
	struct keel_op *op;

	if (rkeys->reading || !keel_op_available(endpoint->engine))
		return;
	op = keel_op_new(endpoint->engine, KEEL_OP_RMA, NULL, 0, 0);
	op->state = KEEL_OP_WAIT_TRANSFER;
	op->finish = finish_guard_read;
	op->transfer = (struct keel_transfer){
		.local = &rkeys->read_value,
		.remote = {grant->guard_address, sizeof(rkeys->read_value), {0}},
		.whole = true};
	op->transfer.remote.rkeys[grant->adapter] = grant->guard_rkey;
	keel_op_link(op, peer);
	rkeys->reading = true;
	rkeys->read_at = keel_now();
	keel_peer_transfer(&peer->core, &op->transfer);
}

static enum keel_route check_guard(struct keel_endpoint *endpoint, struct keel_op *op,
				   const struct keel_grant *grant)
{
	struct keel_rkeys *rkeys = op->peer->rkeys;

	if (!op->rma.accepted)
		op->rma.accepted = keel_now();
	/* Halfway, so that a stream of accesses does not have to wait. */
	if (op->rma.accepted + KEEL_CHANGES_NOTICE / 2 >= rkeys->valid_until)
		read_guard(endpoint, op->peer, grant);
	if (op->rma.accepted >= rkeys->valid_until)
		return rkeys->reading && !(op->flags & FI_INJECT) ? KEEL_ROUTE_UNKNOWN
								  : KEEL_ROUTE_PACKETS;
	return rkeys->guard_value == grant->guard_value ? KEEL_ROUTE_ADAPTER : without_grant(op);
}

enum keel_route keel_rkey_route(struct keel_endpoint *endpoint, struct keel_op *op,
				struct keel_remote_iov *iov)
{
	const struct keel_target *target = &op->rma.targets[0];
	const struct keel_cm *cm = &op->peer->core.cm;
	struct keel_kept_grant *kept;
	const struct keel_grant *grant;

	*iov = (struct keel_remote_iov){target->address, target->length, {0}};
	for (unsigned int i = 0; i < KEEL_KEY_ADAPTERS && cm->shares_rkeys; i++)
		iov->rkeys[i] = keel_region_rkey(target->key, i);
	op->rma.needs_flush = cm->shares_rkeys && target->key >> 32 == KEEL_FLUSHED_KEY;
	if (op->rma.needs_flush)
		iov->rkeys[0] = target->key;
	if (!keel_rkey_needs_grant(op->peer))
		return iov->rkeys[cm->remote_adapter] ? KEEL_ROUTE_ADAPTER : KEEL_ROUTE_PACKETS;

	kept = keel_rkey_kept(op->peer, target->key);
	if (!kept)
		return without_grant(op);
	grant = &kept->grant;
	if (kept->pending)
		return is_long(op) ? KEEL_ROUTE_UNKNOWN : KEEL_ROUTE_PACKETS;
	if (grant->adapter != cm->remote_adapter || (is_long(op) && !kept->to_stripe))
		return without_grant(op);
	if (!grant->iov.rkeys[grant->adapter] ||
	    !keel_grant_allows(grant, target->address, target->length, op->entry.flags & FI_WRITE))
		return ++kept->refused_accesses % ACCESSES_PER_REQUEST ? KEEL_ROUTE_PACKETS
								       : without_grant(op);
	op->rma.needs_flush = grant->needs_flush;
	memcpy(iov->rkeys, grant->iov.rkeys, sizeof(iov->rkeys));
	iov->address = grant->iov.address + (target->address - grant->base);
	return grant->guard_rkey ? check_guard(endpoint, op, grant) : KEEL_ROUTE_ADAPTER;
}

enum keel_handling keel_rkey_grant_arrived(struct keel_endpoint *endpoint KEEL_UNUSED,
					   const struct keel_packet *packet)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	const struct keel_grant *grant = (const void *)packet->body;
	struct keel_kept_grant *kept = keel_rkey_kept(peer, grant->key);

	if (grant->adapter >= KEEL_MAX_PORTS)
		return KEEL_MALFORMED;
	if (!kept)
		return KEEL_HANDLED;
	kept->grant = *grant;
	kept->pending = false;
	if (grant->guard_rkey) {
		peer->rkeys->guarded = true;
		peer->rkeys->guard_value = grant->present_value;
		peer->rkeys->valid_until = kept->asked_at + KEEL_CHANGES_NOTICE;
	}
	return KEEL_HANDLED;
}

enum keel_handling keel_rkey_revoke_arrived(struct keel_endpoint *endpoint KEEL_UNUSED,
					    const struct keel_packet *packet)
{
	keel_rkey_forget(keel_endpoint_peer_of(packet->peer),
			 ((const struct keel_status *)packet->body)->id);
	return KEEL_HANDLED;
}
