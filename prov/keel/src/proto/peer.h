/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds an endpoint's peers, and sends packets to them. */
#ifndef KEEL_PROTO_PEER_H
#define KEEL_PROTO_PEER_H

#include "core/send.h"
#include "proto/source.h"

/* Finds or adds the peer at an index of the address vector. Returns 0 or a negative error, which is
 * -FI_EAGAIN while its IP name is looked up. */
int keel_endpoint_resolve(struct keel_endpoint *endpoint, fi_addr_t address,
			  struct keel_endpoint_peer **peer);

/* Schedules the sweep that frees a peer which is gone and has no unexpected message left. */
void keel_sweep_note_departure(struct keel_endpoint *endpoint);

/* teardown.c: fails what waits for a peer that has closed or is lost. */
void keel_teardown_peer(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer);

/* NULL if the address has not been used yet. */
KEEL_INLINE struct keel_endpoint_peer *keel_endpoint_peer_at(const struct keel_endpoint *endpoint,
							     fi_addr_t address)
{
	const struct keel_peer_table *table;
	size_t context;

	if (keel_likely(address < endpoint->peers.capacity))
		return endpoint->peers.at[address];
	if (!endpoint->context_tables)
		return NULL;
	context = keel_av_table_context(endpoint->av_table, address);
	if (context >= endpoint->context_tables)
		return NULL;
	table = &endpoint->context_peers[context];
	address = keel_av_table_index(endpoint->av_table, address);
	return address < table->capacity ? table->at[address] : NULL;
}

/* Takes an index, or a peer that has gone, out of the tables. */
void keel_endpoint_forget_index(struct keel_endpoint *endpoint, fi_addr_t index);
void keel_endpoint_forget_peer(struct keel_endpoint *endpoint,
			       const struct keel_endpoint_peer *peer);
void keel_endpoint_free_tables(struct keel_endpoint *endpoint);

/* Whether a send or an RMA of ours is unfinished. A short RMA is in no list of the peer's. */
static inline bool keel_peer_has_requests(const struct keel_endpoint_peer *peer)
{
	return peer->initiated || peer->rma_in_flight;
}

/* The next `missing` bytes of middle fragments from the request's peer go to the request. */
static inline void keel_op_expect_fragments(struct keel_op *op, size_t missing)
{
	op->state = KEEL_OP_WAIT_FRAGMENTS;
	op->peer->incoming_op = op;
	op->peer->incoming_missing = missing;
}

static inline struct keel_endpoint *keel_peer_endpoint(const struct keel_peer *peer)
{
	return container_of(keel_peer_worker(peer), struct keel_endpoint, worker);
}

/* Room for a packet's body, or NULL. For all these functions the peer's session must be open. */
uint8_t *keel_packet_reserve(struct keel_endpoint_peer *peer, uint32_t length);

/* False if there is no room. */
bool keel_packet_send(struct keel_endpoint_peer *peer, uint8_t type, const void *body,
		      uint32_t length);

KEEL_INLINE bool keel_packet_send_on(enum keel_datapath datapath, struct keel_peer *peer,
				     uint8_t type, const void *body, uint32_t length)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	uint8_t *room = keel_peer_reserve(datapath, worker, peer, length);

	if (keel_unlikely(!room))
		return false;
	keel_copy(room, body, length);
	keel_peer_commit(datapath, worker, peer, room, type, length, false);
	return true;
}

/* keel_packet_send() for RTS and FIN: a constant length saves a third of the instructions. */
KEEL_INLINE bool keel_packet_send_inline(struct keel_endpoint_peer *peer, uint8_t type,
					 const void *body, uint32_t length)
{
#define KEEL_SEND_ON(each)                      \
	if (peer->core.lane.datapath == (each)) \
		return keel_packet_send_on(each, &peer->core, type, body, length);
	KEEL_DATAPATHS(KEEL_SEND_ON)
	return false;
#undef KEEL_SEND_ON
}

/* Sends a header and the request's next bytes as one packet. False if there is no room. */
bool keel_packet_send_part(struct keel_op *op, uint32_t type, const void *header,
			   uint32_t header_size, bool last_wants_ack);

/* Sends the request's bytes as a first fragment and middle ones. False if it ran out of room. */
bool keel_packet_send_stream(struct keel_op *op, uint8_t type, const void *header,
			     uint32_t header_size, bool wants_ack);

#endif
