/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds an endpoint's peers, and sends packets to them. */
#ifndef KEEL_PROTO_PEER_H
#define KEEL_PROTO_PEER_H

#include "link/link.h"
#include "proto/op.h"

/* Finds or adds the peer at an index of the address vector. Returns 0 or a negative error. */
int keel_peer_resolve(struct keel_endpoint *endpoint, fi_addr_t address, struct keel_peer **peer);

/* Schedules the survey that frees a peer which is gone and has no unexpected message left. */
void keel_survey_note_departure(struct keel_endpoint *endpoint);

/* NULL if the address has not been used yet. */
KEEL_INLINE struct keel_peer *keel_peer_known(const struct keel_endpoint *endpoint,
					      fi_addr_t address)
{
	return keel_likely(address < endpoint->peer_places) ? endpoint->peers[address] : NULL;
}

/* The next `missing` bytes of middle fragments from the request's peer go to the request. */
static inline void keel_peer_expect_fragments(struct keel_op *op, size_t missing)
{
	op->state = KEEL_OP_WAIT_FRAGMENTS;
	op->peer->incoming_op = op;
	op->peer->incoming_missing = missing;
}

/* Reserve returns room for a packet's body, or NULL; commit sends it. The link must be open. */
uint8_t *keel_peer_reserve(struct keel_peer *peer, uint32_t length);
void keel_peer_commit(struct keel_peer *peer, uint8_t *body, uint32_t type, uint32_t length,
		      bool wants_ack);

bool keel_peer_send(struct keel_peer *peer, uint8_t type, const void *body, uint32_t length);

KEEL_INLINE bool keel_peer_send_on_path(enum fi_keel_path path, struct keel_link_peer *peer,
					uint8_t type, const void *body, uint32_t length)
{
	struct keel_link *link = peer->link;
	uint8_t *room =
		keel_link_prepare(path, link) ? keel_link_reserve(path, link, peer, length) : NULL;

	if (keel_unlikely(!room))
		return false;
	keel_copy(room, body, length);
	keel_link_commit(path, link, peer, room, type, length, false);
	return true;
}

/* keel_peer_send() for RTS and FIN: a constant length saves a third of the instructions. */
KEEL_INLINE bool keel_peer_send_inline(struct keel_peer *peer, uint8_t type, const void *body,
				       uint32_t length)
{
	if (peer->link.path == FI_KEEL_PATH_MLX5)
		return keel_peer_send_on_path(FI_KEEL_PATH_MLX5, &peer->link, type, body, length);
	if (peer->link.path == FI_KEEL_PATH_SHM)
		return keel_peer_send_on_path(FI_KEEL_PATH_SHM, &peer->link, type, body, length);
	return keel_peer_send_on_path(FI_KEEL_PATH_VERBS, &peer->link, type, body, length);
}

/* Sends a header and the request's next bytes as one packet. False if there is no room. */
bool keel_peer_send_part(struct keel_op *op, uint32_t type, const void *header,
			 uint32_t header_size, bool last_wants_ack);

/* Sends the request's bytes as a first fragment and middle ones. False if it ran out of room. */
bool keel_peer_send_stream(struct keel_op *op, uint8_t type, const void *header,
			   uint32_t header_size, bool wants_ack);

#endif
