/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/peer.h"

#include <stdlib.h>

#include "base/clock.h"
#include "core/table.h"
#include "proto/directory.h"
#include "proto/gpu.h"
#include "transport/ip/name.h"

/* A sweep visits every peer, so its delay grows with their number and its cost stays small. */
#define DELAY_PER_PEER (20 * KEEL_MICROSECOND)

static bool grow(struct keel_peer_table *table, size_t capacity)
{
	/* calloc() leaves the pages of a large job's unused addresses untouched. */
	struct keel_endpoint_peer **larger = calloc(capacity, sizeof(struct keel_endpoint_peer *));

	if (!larger)
		return false;
	for (size_t i = 0; i < table->capacity; i++)
		if (table->at[i])
			larger[i] = table->at[i];
	free(table->at);
	*table = (struct keel_peer_table){larger, capacity};
	return true;
}

static struct keel_peer_table *table_for(struct keel_endpoint *endpoint, size_t context)
{
	return context ? &endpoint->context_peers[context] : &endpoint->peers;
}

static size_t count_tables(const struct keel_endpoint *endpoint)
{
	return MAX(endpoint->context_tables, 1);
}

static bool add_tables(struct keel_endpoint *endpoint, size_t count)
{
	size_t before = endpoint->context_tables;
	struct keel_peer_table *tables =
		reallocarray(endpoint->context_peers, count, sizeof(*tables));

	if (!tables)
		return false;
	memset(tables + before, 0, (count - before) * sizeof(*tables));
	endpoint->context_peers = tables;
	endpoint->context_tables = count;
	return true;
}

static void enter(struct keel_peer_table *table, size_t index, struct keel_endpoint_peer *peer)
{
	peer->has_several_indexes |= table->at[peer->index] == peer;
	peer->index = index;
	table->at[index] = peer;
}

static struct keel_endpoint_peer *add(struct keel_endpoint *endpoint, fi_addr_t index,
				      size_t context, const struct keel_address *known)
{
	struct keel_address address = keel_address_of_context(known, context);
	struct keel_peer *peer = keel_peer_get(&endpoint->worker, &address);
	struct keel_peer_table *table;

	if (!peer || (context >= count_tables(endpoint) && !add_tables(endpoint, context + 1)))
		return NULL;
	table = table_for(endpoint, context);
	if (index >= table->capacity && !grow(table, endpoint->av_table->capacity))
		return NULL;
	if (!keel_peer_is_lost(peer))
		enter(table, index, keel_endpoint_peer_of(peer));
	if (endpoint->name.version) {
		keel_endpoint_peer_of(peer)->owes_name = true;
		peer->lane.fast_path = KEEL_DATAPATH_NONE;
	}
	return keel_endpoint_peer_of(peer);
}

/* A name may pass to a new endpoint. So one call fails for the old one, and the next asks again. */
static void note_name(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
		      fi_addr_t index, uint64_t name_id)
{
	peer->name_id = name_id;
	if (!keel_peer_is_gone(&peer->core))
		return;
	keel_endpoint_forget_index(endpoint, index);
	if (!peer->stored)
		keel_directory_forget(endpoint, name_id);
}

int keel_endpoint_resolve(struct keel_endpoint *endpoint, fi_addr_t address,
			  struct keel_endpoint_peer **peer)
{
	const struct keel_address *known;
	uint64_t name_id = 0;
	fi_addr_t index;
	size_t context;

	*peer = keel_endpoint_peer_at(endpoint, address);
	if (*peer)
		return 0;
	index = keel_av_table_index(endpoint->av_table, address);
	context = keel_av_table_context(endpoint->av_table, address);
	known = keel_av_table_at(endpoint->av_table, index);
	if (!known) {
		keel_report("address %jd is not in the address vector", (intmax_t)index);
		return -FI_EINVAL;
	}
	if (keel_address_is_name(known)) {
		int error;

		name_id = known->id;
		error = keel_directory_find(endpoint, known, &known);
		if (error)
			return error;
	}
	if (context > known->last_context) {
		keel_report("the endpoint at address %jd has no receive context %zu",
			    (intmax_t)index, context);
		return -FI_EINVAL;
	}
	/* A receive that names the endpoint checks on its first context. */
	if (context && !keel_peer_get(&endpoint->worker, known))
		return -FI_ENOMEM;
	*peer = add(endpoint, index, context, known);
	if (*peer && name_id)
		note_name(endpoint, *peer, index, name_id);
	return *peer ? 0 : -FI_ENOMEM;
}

void keel_endpoint_forget_index(struct keel_endpoint *endpoint, fi_addr_t index)
{
	for (size_t context = 0; context < count_tables(endpoint); context++)
		if (index < table_for(endpoint, context)->capacity)
			table_for(endpoint, context)->at[index] = NULL;
}

void keel_endpoint_forget_peer(struct keel_endpoint *endpoint,
			       const struct keel_endpoint_peer *peer)
{
	size_t context = peer->core.party.address.context;
	struct keel_peer_table *table =
		context < count_tables(endpoint) ? table_for(endpoint, context) : NULL;

	if (!table || !table->capacity)
		return;
	if (table->at[peer->index] == peer)
		table->at[peer->index] = NULL;
	for (size_t i = 0; peer->has_several_indexes && i < table->capacity; i++)
		if (table->at[i] == peer)
			table->at[i] = NULL;
}

void keel_endpoint_free_tables(struct keel_endpoint *endpoint)
{
	for (size_t context = 0; context < count_tables(endpoint); context++)
		free(table_for(endpoint, context)->at);
	free(endpoint->context_peers);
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

	if (!body || !keel_op_gather(op, body + header_size, length))
		return false;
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
