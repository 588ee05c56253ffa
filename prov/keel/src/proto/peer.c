/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/peer.h"

#include <stdlib.h>

#include "base/clock.h"

/* A sweep visits every peer, so its delay grows with their number and its cost stays small. */
#define DELAY_PER_PEER (20 * KEEL_MICROSECOND)

static bool grow_peer_table(struct keel_endpoint *endpoint, fi_addr_t address)
{
	size_t capacity = endpoint->av_table->capacity;
	struct keel_endpoint_peer **larger;

	if (address < endpoint->peer_capacity)
		return true;
	/* calloc() leaves the pages of a large job's unused addresses untouched. */
	larger = calloc(capacity, sizeof(struct keel_endpoint_peer *));
	if (!larger)
		return false;
	for (size_t i = 0; i < endpoint->peer_capacity; i++)
		if (endpoint->peers[i])
			larger[i] = endpoint->peers[i];
	free(endpoint->peers);
	endpoint->peers = larger;
	endpoint->peer_capacity = capacity;
	return true;
}

int keel_endpoint_resolve(struct keel_endpoint *endpoint, fi_addr_t address,
			  struct keel_endpoint_peer **peer)
{
	const struct keel_address *known;

	*peer = keel_endpoint_peer_at(endpoint, address);
	if (*peer)
		return 0;
	known = keel_av_table_at(endpoint->av_table, address);
	if (!known) {
		keel_report("address %jd is not in the address vector", (intmax_t)address);
		return -FI_EINVAL;
	}
	*peer = keel_endpoint_peer_of(keel_peer_get(&endpoint->worker, known));
	if (!*peer || !grow_peer_table(endpoint, address))
		return -FI_ENOMEM;
	if (!keel_peer_is_lost(&(*peer)->core))
		endpoint->peers[address] = *peer;
	return 0;
}

void keel_sweep_note_departure(struct keel_endpoint *endpoint)
{
	if (!endpoint->closing && !endpoint->departure_timer.due)
		keel_timer_start(keel_endpoint_service(endpoint), &endpoint->departure_timer,
				 KEEL_MILLISECOND +
					 endpoint->worker.peers_by_id.count * DELAY_PER_PEER);
}

uint8_t *keel_packet_reserve(struct keel_endpoint_peer *peer, uint32_t length)
{
	return keel_peer_reserve(peer->core.lane.datapath, keel_peer_worker(&peer->core),
				 &peer->core, length);
}

bool keel_packet_send(struct keel_endpoint_peer *peer, uint8_t type, const void *body,
		      uint32_t length)
{
	return keel_packet_send_inline(peer, type, body, length);
}

/* The first and the last fragment stay short, as one side has nothing to copy during each. */
static uint32_t part_length(const struct keel_op *op, uint32_t type)
{
	size_t rest = op->end - op->offset;

	if (type != KEEL_MIDDLE_FRAGMENT || rest <= 2 * (size_t)KEEL_MAX_PAYLOAD)
		return MIN(rest, KEEL_MAX_PAYLOAD);
	return MIN(rest - KEEL_MAX_PAYLOAD, keel_peer_longest_fragment(&op->peer->core));
}

bool keel_packet_send_part(struct keel_op *op, uint32_t type, const void *header,
			   uint32_t header_size, bool last_wants_ack)
{
	uint32_t length = part_length(op, type);
	uint8_t *body = keel_packet_reserve(op->peer, header_size + length);
	struct keel_peer *peer = &op->peer->core;

	if (!body)
		return false;
	keel_gather(body + header_size, &op->buffers, op->offset, length);
	keel_copy(body, header, header_size);
	op->offset += length;
	op->state = KEEL_OP_SENDING;
	peer->lane.traffic->other_bytes += length;
	keel_peer_commit(peer->lane.datapath, keel_peer_worker(peer), peer, body, type,
			 header_size + length, last_wants_ack && op->offset == op->end);
	return true;
}

bool keel_packet_send_stream(struct keel_op *op, uint8_t type, const void *header,
			     uint32_t header_size, bool wants_ack)
{
	if (op->state == KEEL_OP_READY &&
	    !keel_packet_send_part(op, type, header, header_size, wants_ack))
		return false;
	while (op->offset < op->end)
		if (!keel_packet_send_part(op, KEEL_MIDDLE_FRAGMENT, header, 0, wants_ack))
			return false;
	return true;
}
