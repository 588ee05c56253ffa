/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/peer.h"

#include <stdlib.h>

#include "base/clock.h"

/* A survey visits every peer, so its delay grows with their number and its cost stays small. */
#define DELAY_PER_PEER (20 * KEEL_MICROSECOND)

static bool grow_peer_table(struct keel_endpoint *endpoint, fi_addr_t address)
{
	size_t capacity = endpoint->directory->capacity;
	struct keel_peer **larger;

	if (address < endpoint->peer_places)
		return true;
	/* calloc() leaves the pages of a large job's unused addresses untouched. */
	larger = calloc(capacity, sizeof(struct keel_peer *));
	if (!larger)
		return false;
	for (size_t i = 0; i < endpoint->peer_places; i++)
		if (endpoint->peers[i])
			larger[i] = endpoint->peers[i];
	free(endpoint->peers);
	endpoint->peers = larger;
	endpoint->peer_places = capacity;
	return true;
}

int keel_peer_resolve(struct keel_endpoint *endpoint, fi_addr_t address, struct keel_peer **peer)
{
	const struct keel_address *known;

	*peer = keel_peer_known(endpoint, address);
	if (*peer)
		return 0;
	known = keel_directory_at(endpoint->directory, address);
	if (!known) {
		keel_report("address %jd is not in the address vector", (intmax_t)address);
		return -FI_EINVAL;
	}
	*peer = keel_peer_of(keel_link_peer(&endpoint->link, known));
	if (!*peer || !grow_peer_table(endpoint, address))
		return -FI_ENOMEM;
	if ((*peer)->link.state != FI_KEEL_PEER_LOST)
		endpoint->peers[address] = *peer;
	return 0;
}

void keel_survey_note_departure(struct keel_endpoint *endpoint)
{
	if (!endpoint->closing && !endpoint->departure_timer.due)
		keel_timer_start(&endpoint->domain->links.service, &endpoint->departure_timer,
				 KEEL_MILLISECOND +
					 endpoint->link.peers_by_id.count * DELAY_PER_PEER);
}

uint8_t *keel_peer_reserve(struct keel_peer *peer, uint32_t length)
{
	struct keel_link *link = peer->link.link;

	if (!keel_link_prepare(peer->link.path, link))
		return NULL;
	return keel_link_reserve(peer->link.path, link, &peer->link, length);
}

void keel_peer_commit(struct keel_peer *peer, uint8_t *body, uint32_t type, uint32_t length,
		      bool wants_ack)
{
	keel_link_commit(peer->link.path, peer->link.link, &peer->link, body, type, length,
			 wants_ack);
}

bool keel_peer_send(struct keel_peer *peer, uint8_t type, const void *body, uint32_t length)
{
	return keel_peer_send_inline(peer, type, body, length);
}

bool keel_peer_send_part(struct keel_op *op, uint32_t type, const void *header,
			 uint32_t header_size, bool last_wants_ack)
{
	uint32_t length = MIN(op->end - op->offset, KEEL_MAX_PAYLOAD);
	uint8_t *body = keel_peer_reserve(op->peer, header_size + length);

	if (!body)
		return false;
	keel_copy(body, header, header_size);
	keel_gather(body + header_size, &op->buffers, op->offset, length);
	op->offset += length;
	op->state = KEEL_OP_SENDING;
	keel_link_traffic(op->peer->link.path, op->peer->link.link, &op->peer->link)->other_bytes +=
		length;
	keel_peer_commit(op->peer, body, type, header_size + length,
			 last_wants_ack && op->offset == op->end);
	return true;
}

bool keel_peer_send_stream(struct keel_op *op, uint8_t type, const void *header,
			   uint32_t header_size, bool wants_ack)
{
	if (op->state == KEEL_OP_READY &&
	    !keel_peer_send_part(op, type, header, header_size, wants_ack))
		return false;
	while (op->offset < op->end)
		if (!keel_peer_send_part(op, KEEL_MORE, header, 0, wants_ack))
			return false;
	return true;
}
