/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/transfer.h"

/* Two pieces in flight keep the wire busy, and bound what a short message waits behind. */
#define PIECE_SIZE (1 << 20)
#define MAX_BYTES_IN_FLIGHT (2 * PIECE_SIZE)

KEEL_INLINE void finish(struct keel_interface *interface, struct keel_transfer *transfer, int error)
{
	if (transfer->bounce) {
		if (!transfer->write && !error)
			memcpy(transfer->local, transfer->bounce->body, transfer->remote.length);
		keel_bounce_put(&interface->bounce, transfer->bounce);
	}
	keel_mr_cache_release(&interface->resources->mr_cache, transfer->registration);
	transfer->error = error;
	keel_transfer_finish(interface, transfer);
}

static void finish_queued(struct keel_peer *peer, struct keel_transfer *transfer, int error)
{
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a list that holds it is not empty
	DL_DELETE(peer->pipeline.transfers, transfer);
	finish(peer->lane.interface, transfer, error);
}

/* Keys belong to one adapter, and a recovery may have moved either end to another. */
static bool fits_lane(const struct keel_peer *peer, const struct keel_transfer *transfer)
{
	const struct keel_lane *lane = &peer->lane;

	return transfer->remote.rkeys[peer->cm.remote_adapter] &&
	       (transfer->bounce || transfer->registration->adapter == lane->adapter) &&
	       (!transfer->whole || transfer->remote.length <= lane->max_transfer) &&
	       (transfer->write ? peer->cm.takes_writes : lane->read_depth);
}

/* More reads than the agreed depth would stall the packets behind them. */
static bool is_saturated(const struct keel_peer *peer)
{
	return peer->pipeline.count >= MAX(peer->lane.read_depth, 1) ||
	       peer->pipeline.bytes_in_flight >= MAX_BYTES_IN_FLIGHT;
}

void keel_pipeline_add(struct keel_peer *peer, struct keel_transfer *transfer)
{
	struct keel_interface *interface = peer->lane.interface;
	size_t length = transfer->remote.length;

	if (length <= KEEL_MAX_PAYLOAD)
		transfer->bounce = keel_session_next_bounce(keel_peer_worker(peer), peer);
	if (transfer->bounce) {
		keel_bounce_take(&interface->bounce);
		if (transfer->write)
			memcpy(transfer->bounce->body, transfer->local, length);
	} else if (!transfer->whole || length <= peer->lane.max_transfer) {
		/* RMA is never copied by choice: packets would wait for the target to poll. */
		struct keel_buffer_use buffer = {peer->lane.adapter, transfer->local, length,
						 transfer->write ? KEEL_USE_SOURCE
								 : KEEL_USE_TARGET,
						 .may_copy = !transfer->whole};

		transfer->registration = keel_mr_cache_acquire(&interface->resources->mr_cache,
							       &buffer, &interface->stats);
	}
	if (!transfer->bounce && !transfer->registration) {
		finish(interface, transfer, FI_EOPNOTSUPP);
		return;
	}
	DL_APPEND(peer->pipeline.transfers, transfer);
	if (!peer->session.open || (!is_saturated(peer) && !keel_pipeline_post(peer)))
		keel_session_schedule(peer);
}

static void post_piece(struct keel_peer *peer, struct keel_transfer *transfer)
{
	struct keel_pipeline *pipeline = &peer->pipeline;
	struct keel_lane *lane = &peer->lane;
	size_t left = transfer->remote.length - transfer->posted;
	uint32_t length = transfer->whole ? left : MIN(left, MIN(PIECE_SIZE, lane->max_transfer));

	pipeline->requests[(pipeline->first + pipeline->count++) % KEEL_MAX_RDMA_REQUESTS] =
		(struct keel_rdma_request){
			length, lane->transport->post_rdma(
					lane, transfer, length,
					transfer->remote.rkeys[peer->cm.remote_adapter])};
	pipeline->bytes_in_flight += length;
	transfer->posted += length;
}

bool keel_pipeline_has_room(const struct keel_peer *peer)
{
	const struct keel_transfer *first = peer->pipeline.transfers;

	return (!first || first->prev->posted == first->prev->remote.length) &&
	       !is_saturated(peer) && keel_lane_has_room(peer->lane.datapath, &peer->lane);
}

bool keel_pipeline_post(struct keel_peer *peer)
{
	struct keel_transfer *transfer, *next;

	DL_FOREACH_SAFE(peer->pipeline.transfers, transfer, next) {
		if (is_saturated(peer))
			return true;
		if (transfer->posted == transfer->remote.length)
			continue;
		if (!fits_lane(peer, transfer)) {
			finish_queued(peer, transfer, FI_EOPNOTSUPP);
			continue;
		}
		do {
			if (!keel_lane_has_room(peer->lane.datapath, &peer->lane))
				return false;
			post_piece(peer, transfer);
		} while (transfer->posted < transfer->remote.length && !is_saturated(peer));
	}
	return true;
}

/* Each RDMA request is signalled, so they complete one by one, the oldest first. */
void keel_pipeline_complete(struct keel_peer *peer, uint16_t position)
{
	struct keel_pipeline *pipeline = &peer->pipeline;
	const struct keel_rdma_request *request = &pipeline->requests[pipeline->first];
	struct keel_transfer *transfer = pipeline->transfers;

	if (request->end != position)
		return;
	pipeline->first = (pipeline->first + 1) % KEEL_MAX_RDMA_REQUESTS;
	pipeline->count--;
	pipeline->bytes_in_flight -= request->length;
	peer->lane.traffic->other_bytes += request->length;
	peer->failover.longest_passed = MAX(peer->failover.longest_passed, request->length);
	transfer->completed += request->length;
	if (transfer->completed == transfer->remote.length)
		finish_queued(peer, transfer, 0);
	if (pipeline->transfers)
		keel_session_schedule(peer);
}

bool keel_pipeline_blame(struct keel_peer *peer, uint16_t position, int error)
{
	const struct keel_pipeline *pipeline = &peer->pipeline;
	struct keel_transfer *transfer = pipeline->transfers;
	size_t covered = transfer ? transfer->completed : 0;

	/* Reads before the request at fault may have been flushed, so it need not be the oldest. */
	for (size_t i = 0; i < pipeline->count && transfer; i++) {
		const struct keel_rdma_request *request =
			&pipeline->requests[(pipeline->first + i) % KEEL_MAX_RDMA_REQUESTS];

		if (request->end == position) {
			transfer->error = error;
			return true;
		}
		covered += request->length;
		if (covered == transfer->remote.length && (transfer = transfer->next))
			covered = transfer->completed;
	}
	return false;
}

void keel_pipeline_rewind(struct keel_peer *peer, int error)
{
	struct keel_transfer *transfer, *next;

	peer->pipeline.count = 0;
	peer->pipeline.bytes_in_flight = 0;
	DL_FOREACH_SAFE(peer->pipeline.transfers, transfer, next) {
		if (transfer->error || error) {
			finish_queued(peer, transfer, transfer->error ? transfer->error : error);
		} else if (!transfer->write && transfer->posted) {
			/* A read goes on in pieces, or a long one would restart at each fault. */
			transfer->whole = false;
			transfer->posted = transfer->completed;
		}
	}
}

/* The bytes of a write's latest request that lie before the receipt's PSN. */
static size_t landed(const struct keel_peer *peer, const struct keel_transfer *transfer,
		     struct keel_receipt receipt)
{
	uint32_t unreceived = (peer->cm.sent_psn - receipt.expected_psn) & KEEL_PSN_MASK;
	int32_t packets = (int32_t)(peer->cm.sent_psn - unreceived - transfer->psn);

	if (receipt.epoch < peer->cm.sent_epoch || packets <= 0)
		return 0;
	return MIN((size_t)packets * keel_mtu_bytes(peer->lane.mtu),
		   transfer->posted - transfer->completed);
}

/* A write is one request at a time. The target may have acted on what has landed, so that stays. */
bool keel_pipeline_rewind_writes(struct keel_peer *peer, struct keel_receipt receipt)
{
	bool unknown =
		receipt.epoch > peer->cm.sent_epoch ||
		(receipt.epoch == peer->cm.sent_epoch && receipt.expected_psn == KEEL_UNKNOWN_PSN);
	struct keel_transfer *transfer, *next;
	bool advanced = false;

	DL_FOREACH_SAFE(peer->pipeline.transfers, transfer, next) {
		size_t bytes;

		if (transfer->posted == transfer->completed)
			continue;
		if (unknown) {
			transfer->in_doubt = true;
			finish_queued(peer, transfer, FI_EIO);
			continue;
		}
		bytes = landed(peer, transfer, receipt);
		advanced |= bytes > 0;
		peer->lane.traffic->other_bytes += bytes;
		transfer->posted = transfer->completed += bytes;
		if (transfer->completed == transfer->remote.length)
			finish_queued(peer, transfer, 0);
	}
	return advanced;
}
