/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rkey.h"

#include "proto/region.h"

/* The key's place among the peer's, or KEEL_FETCHED_RKEYS. */
static size_t place_of(const struct keel_endpoint_peer *peer, uint64_t key)
{
	size_t place = 0;

	while (place < KEEL_FETCHED_RKEYS && peer->rkeys[place].key != key)
		place++;
	return place;
}

uint32_t keel_rkey_find(const struct keel_endpoint_peer *peer, uint64_t key)
{
	size_t place = place_of(peer, key);

	return place < KEEL_FETCHED_RKEYS &&
			       peer->rkeys[place].adapter == peer->core.cm.remote_adapter
		       ? peer->rkeys[place].rkey
		       : 0;
}

/* A region that serves one access would be registered for nothing. */
bool keel_rkey_is_wanted(struct keel_endpoint_peer *peer, uint64_t key)
{
	if (place_of(peer, key) < KEEL_FETCHED_RKEYS)
		return !keel_rkey_find(peer, key);
	peer->rkeys[peer->next_rkey++ % KEEL_FETCHED_RKEYS] = (struct keel_rkey){key, 0, 0};
	return false;
}

bool keel_rkey_forget(struct keel_endpoint_peer *peer, uint64_t key)
{
	size_t place = place_of(peer, key);

	if (place == KEEL_FETCHED_RKEYS)
		return false;
	peer->rkeys[place] = (struct keel_rkey){0};
	return true;
}

static enum keel_outcome transmit_rkey(struct keel_endpoint *endpoint KEEL_UNUSED,
				       struct keel_op *op)
{
	return keel_packet_send(op->peer, KEEL_RKEY, &op->rkey, sizeof(op->rkey)) ? KEEL_FINISHED
										  : KEEL_BLOCKED;
}

void keel_rkey_send(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer, uint64_t key)
{
	struct keel_adapter *adapter = peer->core.lane.adapter;
	uint32_t rkey = keel_peer_shares_memory(&peer->core)
				? 0
				: keel_region_expose(endpoint->domain, key, adapter);
	struct keel_op *op = rkey ? keel_reply_new_notice(endpoint, KEEL_RKEY, 0) : NULL;

	if (!op)
		return;
	op->rkey = (struct keel_rkey){key, rkey, adapter->index};
	op->transmit = transmit_rkey;
	keel_reply_send_notice(endpoint, peer, op);
}

enum keel_handling keel_rkey_arrived(struct keel_endpoint *endpoint KEEL_UNUSED,
				     const struct keel_packet *packet)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	const struct keel_rkey *rkey = (const void *)packet->body;
	size_t place = place_of(peer, rkey->key);

	if (place < KEEL_FETCHED_RKEYS)
		peer->rkeys[place] = *rkey;
	return KEEL_HANDLED;
}
