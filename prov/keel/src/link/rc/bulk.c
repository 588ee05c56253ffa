/* SPDX-License-Identifier: BSD-2-Clause */
/* Bulk moves as RDMA reads and writes. */
#include <utlist.h>

#include "link/rc/rc.h"
#include "link/rc/send.h"

/* Two chunks in flight keep the wire busy, and bound what a small message waits behind. */
#define CHUNK_SIZE (1 << 20)
#define MAX_BYTES_IN_FLIGHT (2 * CHUNK_SIZE)

KEEL_INLINE void finish(struct keel_link *link, struct keel_bulk *bulk, int error)
{
	if (bulk->bounce) {
		if (!bulk->write && !error)
			memcpy(bulk->local, bulk->bounce->body, bulk->remote.length);
		keel_rc_free_bounce(&link->rc, bulk->bounce);
	}
	keel_registry_release(&link->domain->registry, bulk->registration);
	bulk->error = error;
	keel_link_finish_bulk(link, bulk);
}

static void finish_queued(struct keel_rc_connection *connection, struct keel_bulk *bulk, int error)
{
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a list that holds it is not empty
	DL_DELETE(connection->bulks, bulk);
	finish(keel_rc_peer(connection)->link, bulk, error);
}

/* Keys belong to one adapter, and a recovery may have moved either end to another. */
static bool fits_path(const struct keel_rc_connection *connection, const struct keel_bulk *bulk)
{
	return bulk->remote.adapter == connection->remote_adapter &&
	       (bulk->bounce || bulk->registration->adapter == connection->rail->queues.adapter) &&
	       (!bulk->whole || bulk->remote.length <= connection->max_transfer) &&
	       (bulk->write ? connection->takes_writes : connection->read_depth);
}

/* More reads than the agreed depth would stall the packets behind them. */
static bool is_saturated(const struct keel_rc_connection *connection)
{
	return connection->chunk_count >= MAX(connection->read_depth, 1) ||
	       connection->bytes_in_flight >= MAX_BYTES_IN_FLIGHT;
}

void keel_rc_move(struct keel_link_peer *peer, struct keel_bulk *bulk)
{
	struct keel_rc_connection *connection = &peer->rc;
	struct keel_link *link = peer->link;

	if (bulk->remote.length <= KEEL_MAX_PAYLOAD)
		bulk->bounce = keel_rc_next_bounce(link, connection);
	if (bulk->bounce) {
		keel_rc_take_bounce(&link->rc);
		if (bulk->write)
			memcpy(bulk->bounce->body, bulk->local, bulk->remote.length);
	} else if (!bulk->whole || bulk->remote.length <= connection->max_transfer) {
		/* RMA by packets would have to wait for the target to make progress. */
		struct keel_buffer_use buffer = {
			connection->rail->queues.adapter, bulk->local, bulk->remote.length,
			bulk->write ? KEEL_USE_SOURCE : KEEL_USE_TARGET, .may_copy = !bulk->whole};

		bulk->registration =
			keel_registry_acquire(&link->domain->registry, &buffer, &link->stats);
	}
	if (!bulk->bounce && !bulk->registration) {
		finish(link, bulk, FI_EOPNOTSUPP);
		return;
	}
	DL_APPEND(connection->bulks, bulk);
	if (keel_unlikely(!connection->open))
		keel_rc_reopen(peer);
	if (!connection->open || (!is_saturated(connection) && !keel_rc_post_chunks(connection)))
		keel_rc_mark_busy(link, connection);
}

static void post_chunk(struct keel_rc_connection *connection, struct keel_bulk *bulk)
{
	struct keel_rc_rail *rail = connection->rail;
	size_t left = bulk->remote.length - bulk->posted;
	uint8_t *local = bulk->bounce ? bulk->bounce->body : bulk->local;
	struct keel_transfer transfer = {
		.opcode = bulk->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		.length = bulk->whole ? left : MIN(left, MIN(CHUNK_SIZE, connection->max_transfer)),
		.local = local + bulk->posted,
		.remote = bulk->remote.address + bulk->posted,
		.lkey = (bulk->bounce ? rail->slabs[bulk->bounce->slab] : bulk->registration->mr)
				->lkey,
		.rkey = bulk->remote.rkey,
	};
	size_t place = (connection->first_chunk + connection->chunk_count++) % KEEL_RC_MAX_CHUNKS;

	bulk->psn = keel_qp_next_psn(&connection->qp);
	keel_rc_post_transfer(connection, &transfer);
	connection->chunks[place] = (struct keel_rc_chunk){transfer.length, connection->qp.head};
	connection->bytes_in_flight += transfer.length;
	bulk->posted += transfer.length;
}

bool keel_rc_posts_at_once(const struct keel_rc_connection *connection)
{
	const struct keel_bulk *last = connection->bulks ? connection->bulks->prev : NULL;

	return (!last || last->posted == last->remote.length) && !is_saturated(connection) &&
	       keel_rc_has_room(connection);
}

bool keel_rc_post_chunks(struct keel_rc_connection *connection)
{
	struct keel_bulk *bulk, *next;

	DL_FOREACH_SAFE(connection->bulks, bulk, next) {
		if (is_saturated(connection))
			return true;
		if (bulk->posted == bulk->remote.length)
			continue;
		if (!fits_path(connection, bulk)) {
			finish_queued(connection, bulk, FI_EOPNOTSUPP);
			continue;
		}
		while (bulk->posted < bulk->remote.length) {
			if (is_saturated(connection))
				return true;
			if (!keel_rc_has_room(connection))
				return false;
			post_chunk(connection, bulk);
		}
	}
	return true;
}

/* Each chunk is signalled, so a completion that is a chunk's is the oldest one's. */
void keel_rc_complete_chunks(struct keel_rc_connection *connection)
{
	const struct keel_rc_chunk *chunk = &connection->chunks[connection->first_chunk];
	struct keel_bulk *bulk = connection->bulks;

	if (chunk->end != connection->qp.tail)
		return;
	connection->first_chunk = (connection->first_chunk + 1) % KEEL_RC_MAX_CHUNKS;
	connection->chunk_count--;
	connection->bytes_in_flight -= chunk->length;
	connection->rail->traffic.other_bytes += chunk->length;
	bulk->completed += chunk->length;
	if (bulk->completed == bulk->remote.length)
		finish_queued(connection, bulk, 0);
	if (connection->bulks)
		keel_rc_mark_busy(keel_rc_peer(connection)->link, connection);
}

void keel_rc_blame_chunk(struct keel_rc_connection *connection, uint16_t end, int error)
{
	struct keel_bulk *bulk = connection->bulks;
	size_t covered = bulk ? bulk->completed : 0;

	/* Reads before the culprit may have been flushed, so it need not be the oldest. */
	for (size_t i = 0; i < connection->chunk_count && bulk; i++) {
		const struct keel_rc_chunk *chunk =
			&connection->chunks[(connection->first_chunk + i) % KEEL_RC_MAX_CHUNKS];

		if (chunk->end == end) {
			bulk->error = error;
			return;
		}
		covered += chunk->length;
		if (covered == bulk->remote.length && (bulk = bulk->next))
			covered = bulk->completed;
	}
}

void keel_rc_rewind_bulks(struct keel_rc_connection *connection, int error)
{
	struct keel_bulk *bulk, *next;

	connection->chunk_count = 0;
	connection->bytes_in_flight = 0;
	DL_FOREACH_SAFE(connection->bulks, bulk, next) {
		if (bulk->error || error) {
			finish_queued(connection, bulk, bulk->error ? bulk->error : error);
		} else if (!bulk->write && bulk->posted) {
			/* In chunks, or a long read would start anew after every fault. */
			bulk->whole = false;
			bulk->posted = bulk->completed;
		}
	}
}

/* The bytes of a write's latest request that lie before the receipt's PSN. */
static size_t landed(const struct keel_rc_connection *connection, const struct keel_bulk *bulk,
		     struct keel_rc_receipt receipt)
{
	uint32_t unreceived = (connection->sent_psn - receipt.expected_psn) & KEEL_PSN_MASK;
	int32_t packets = (int32_t)(connection->sent_psn - unreceived - bulk->psn);

	if (receipt.epoch < connection->sent_epoch || packets <= 0)
		return 0;
	return MIN((size_t)packets * keel_mtu_bytes(connection->mtu),
		   bulk->posted - bulk->completed);
}

/* A write is one request at a time. The target may have acted on what landed, so that stays. */
bool keel_rc_rewind_writes(struct keel_rc_connection *connection, struct keel_rc_receipt receipt)
{
	bool unknown = receipt.epoch > connection->sent_epoch ||
		       (receipt.epoch == connection->sent_epoch &&
			receipt.expected_psn == KEEL_RC_UNKNOWN_PSN);
	struct keel_bulk *bulk, *next;
	bool advanced = false;

	DL_FOREACH_SAFE(connection->bulks, bulk, next) {
		size_t bytes;

		if (bulk->posted == bulk->completed)
			continue;
		if (unknown) {
			bulk->in_doubt = true;
			finish_queued(connection, bulk, FI_EIO);
			continue;
		}
		bytes = landed(connection, bulk, receipt);
		advanced |= bytes > 0;
		connection->rail->traffic.other_bytes += bytes;
		bulk->posted = bulk->completed += bytes;
		if (bulk->completed == bulk->remote.length)
			finish_queued(connection, bulk, 0);
	}
	return advanced;
}
