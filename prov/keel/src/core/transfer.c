/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/transfer.h"

/* Two requests in flight keep the wire busy, and bound what a short message waits behind. */
#define REQUEST_SIZE (1 << 20)
#define MAX_BYTES_IN_FLIGHT (2 * REQUEST_SIZE)

KEEL_INLINE void finish(struct keel_interface *interface, struct keel_transfer *transfer, int error)
{
	if (transfer->bounce) {
		if (!transfer->write && !error)
			memcpy(transfer->local, transfer->bounce->body, transfer->remote.length);
		keel_bounce_put(&interface->bounce, transfer->bounce);
	}
	keel_mr_cache_release(&interface->resources->mr_cache, transfer->registration);
	transfer->registration = NULL;
	transfer->error = error;
	keel_transfer_finish(interface, transfer);
}

static void finish_queued(struct keel_peer *peer, struct keel_transfer *transfer, int error)
{
	if (peer->pipeline.unposted == transfer)
		peer->pipeline.unposted = transfer->next;
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a list that holds it is not empty
	DL_DELETE(peer->pipeline.transfers, transfer);
	finish(peer->lane.interface, transfer, error);
}

/* A bulk lane leaves the transfer to another lane, and the peer's own lane leaves it to packets. */
static void hand_back(struct keel_peer *peer, struct keel_transfer *transfer)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	transfer->striper_waits |= !!peer->parent;
	finish_queued(peer, transfer, peer->parent ? FI_EAGAIN : FI_EOPNOTSUPP);
	/* The application may be computing, and would not have been needed on a lane that works. */
	if (peer->parent)
		worker->owner->wake(worker);
}

/* Keys belong to one adapter, and a recovery may have moved either end to another. */
static bool fits_lane(const struct keel_peer *peer, const struct keel_transfer *transfer)
{
	return keel_pipeline_takes(peer, transfer) && !peer->failover.rests_until &&
	       (transfer->bounce || transfer->registration->adapter == peer->lane.adapter);
}

/* More reads than the agreed depth would stall the packets behind them. */
static bool is_saturated(const struct keel_peer *peer)
{
	return peer->pipeline.count >= MAX(peer->lane.read_depth, 1) ||
	       (!peer->parent && peer->pipeline.bytes_in_flight >= MAX_BYTES_IN_FLIGHT);
}

inline bool keel_pipeline_register(struct keel_peer *peer, struct keel_transfer *transfer)
{
	struct keel_interface *interface = peer->lane.interface;
	struct keel_buffer_use buffer = keel_transfer_buffer(peer, transfer);

	if (!transfer->whole || buffer.length <= peer->lane.max_transfer)
		transfer->registration = keel_mr_cache_acquire(&interface->resources->mr_cache,
							       &buffer, &interface->stats);
	if (transfer->registration)
		return true;
	finish(interface, transfer, FI_EOPNOTSUPP);
	return false;
}

void keel_pipeline_add(struct keel_peer *peer, struct keel_transfer *transfer)
{
	size_t length = transfer->remote.length;

	transfer->lane = &peer->lane;
	if (length <= KEEL_MAX_PAYLOAD && !transfer->stripe && !transfer->gpu)
		transfer->bounce = keel_session_next_bounce(keel_peer_worker(peer), peer);
	if (transfer->bounce) {
		keel_bounce_take(&peer->lane.interface->bounce);
		if (transfer->write)
			memcpy(transfer->bounce->body, transfer->local, length);
	} else if (!transfer->registration && !keel_pipeline_register(peer, transfer)) {
		return;
	}
	DL_APPEND(peer->pipeline.transfers, transfer);
	if (!peer->pipeline.unposted)
		peer->pipeline.unposted = transfer;
	if (!peer->session.open || (!is_saturated(peer) && !keel_pipeline_post(peer)))
		keel_session_schedule(peer);
}

/*
 * An adapter may acknowledge a write that is still on its way to memory. A packet that follows
 * through another of the target's adapters could pass it.
 */
static bool needs_flush(const struct keel_peer *peer, const struct keel_transfer *transfer)
{
	return transfer->write && peer->parent && peer->cm.takes_flushes &&
	       peer->cm.remote_adapter != peer->parent->cm.remote_adapter;
}

/*
 * A sender that gives this side up cannot stop its reads on a connectionless lane, and they would
 * go on in a buffer that has been reused. A region, which RMA reads, is not given back so.
 */
static bool needs_proof_of_life(const struct keel_peer *peer, const struct keel_transfer *transfer)
{
	return peer->lane.connectionless && !transfer->whole &&
	       transfer->posted == transfer->remote.length;
}

/* A bulk lane holds up no packet, so it gets all at once, and goes on while the rank computes. */
static void post_request(struct keel_peer *peer, struct keel_transfer *transfer)
{
	struct keel_pipeline *pipeline = &peer->pipeline;
	struct keel_lane *lane = &peer->lane;
	size_t length = MIN(transfer->remote.length - transfer->posted, lane->max_transfer);
	uint16_t end;

	if (!transfer->whole && (!peer->parent || transfer->resumed))
		length = MIN(length, REQUEST_SIZE);
	end = lane->transport->post_rdma(lane, transfer, length,
					 transfer->remote.rkeys[peer->cm.remote_adapter]);
	transfer->posted += length;
	pipeline->requests[(pipeline->first + pipeline->count++) % KEEL_MAX_RDMA_REQUESTS] =
		(struct keel_rdma_request){length, end,
					   needs_flush(peer, transfer) ||
							   needs_proof_of_life(peer, transfer)
						   ? lane->transport->post_flush(lane)
						   : end};
	pipeline->bytes_in_flight += length;
}

bool keel_pipeline_has_room(struct keel_peer *peer)
{
	return !peer->pipeline.unposted && !is_saturated(peer) &&
	       keel_lane_has_room(peer->lane.datapath, &peer->lane);
}

bool keel_pipeline_post(struct keel_peer *peer)
{
	for (struct keel_transfer *transfer;
	     (transfer = peer->pipeline.unposted) && !is_saturated(peer);) {
		if (!fits_lane(peer, transfer)) {
			hand_back(peer, transfer);
			continue;
		}
		if (!keel_lane_has_room(peer->lane.datapath, &peer->lane))
			return false;
		post_request(peer, transfer);
		if (transfer->posted == transfer->remote.length)
			peer->pipeline.unposted = transfer->next;
	}
	return true;
}

bool keel_pipeline_ask_for_confirmation(struct keel_peer *peer)
{
	if (!keel_lane_has_room(peer->lane.datapath, &peer->lane))
		return false;
	peer->lane.transport->probe(&peer->lane);
	peer->pipeline.unconfirmable = false;
	return true;
}

/* Each RDMA request is signalled, so they complete one by one, the oldest first. */
void keel_pipeline_complete(struct keel_peer *peer, uint16_t position)
{
	struct keel_pipeline *pipeline = &peer->pipeline;
	const struct keel_rdma_request *request = &pipeline->requests[pipeline->first];
	struct keel_transfer *transfer = pipeline->transfers;

	if (request->done != position)
		return;
	pipeline->first = (pipeline->first + 1) % KEEL_MAX_RDMA_REQUESTS;
	pipeline->count--;
	pipeline->bytes_in_flight -= request->length;
	peer->lane.traffic->other_bytes += request->length;
	peer->failover.longest_passed = MAX(peer->failover.longest_passed, request->length);
	peer->failover.rests = 0;
	transfer->completed += request->length;
	if (transfer->completed == transfer->remote.length)
		finish_queued(peer, transfer, 0);
	if (pipeline->unposted)
		keel_session_schedule(peer);
}

/*
 * Each would cost a recovery of its own. None has been carried out, as they come after the fault.
 */
static void refuse_with_same_rkey(struct keel_peer *peer, const struct keel_transfer *refused)
{
	unsigned int adapter = peer->cm.remote_adapter;

	for (struct keel_transfer *later = refused->next; later; later = later->next)
		if (later->revocable &&
		    later->remote.rkeys[adapter] == refused->remote.rkeys[adapter])
			later->error = FI_EACCES;
}

bool keel_pipeline_blame(struct keel_peer *peer, uint16_t position, int error)
{
	const struct keel_pipeline *pipeline = &peer->pipeline;
	struct keel_transfer *transfer = pipeline->transfers;
	size_t covered = transfer ? transfer->completed : 0;

	for (const struct keel_transfer *each = pipeline->shorts; each; each = each->next) {
		if (each->end == position) {
			peer->pipeline.blamed = position;
			peer->pipeline.short_error = error;
			return true;
		}
	}
	/* Reads before the request at fault may have been flushed, so it need not be the oldest. */
	for (size_t i = 0; i < pipeline->count && transfer; i++) {
		const struct keel_rdma_request *request =
			&pipeline->requests[(pipeline->first + i) % KEEL_MAX_RDMA_REQUESTS];

		if (request->end == position) {
			transfer->error = error;
			if (transfer->revocable && error == FI_EACCES)
				refuse_with_same_rkey(peer, transfer);
			return true;
		}
		covered += request->length;
		if (covered == transfer->remote.length && (transfer = transfer->next))
			covered = transfer->completed;
	}
	return false;
}

/* Each joins the pipeline as a whole request that has been posted, or finishes. */
static void adopt_shorts(struct keel_peer *peer, int error)
{
	struct keel_pipeline *pipeline = &peer->pipeline;

	for (struct keel_transfer *transfer = pipeline->shorts, *next; transfer; transfer = next) {
		bool has_succeeded = (peer->events & KEEL_PEER_CONFIRMED) &&
				     (int16_t)(pipeline->confirmed - transfer->end) >= 0;
		int own_error = transfer->end == pipeline->blamed ? pipeline->short_error : 0;

		next = transfer->next;
		*transfer = (struct keel_transfer){.local = transfer->local,
						   .remote.length = transfer->remote.length,
						   .write = !transfer->bounce,
						   .is_short = true,
						   .lane = &peer->lane,
						   .posted = transfer->remote.length,
						   .psn = transfer->psn,
						   .bounce = transfer->bounce};
		if (has_succeeded || own_error)
			finish(peer->lane.interface, transfer, own_error);
		else if (!transfer->write)
			finish(peer->lane.interface, transfer, error ? error : FI_EAGAIN);
		else
			DL_APPEND(pipeline->transfers, transfer);
	}
	pipeline->shorts = NULL;
	pipeline->shorts_end = &pipeline->shorts;
	pipeline->unconfirmable = pipeline->has_failure = false;
	pipeline->short_error = 0;
}

void keel_pipeline_rewind(struct keel_peer *peer, int error)
{
	struct keel_transfer *transfer, *next;

	adopt_shorts(peer, error);
	peer->pipeline.unposted = peer->pipeline.transfers;
	peer->pipeline.count = 0;
	peer->pipeline.bytes_in_flight = 0;
	DL_FOREACH_SAFE(peer->pipeline.transfers, transfer, next) {
		if (transfer->error || error) {
			finish_queued(peer, transfer, transfer->error ? transfer->error : error);
			continue;
		}
		if (!transfer->write && transfer->posted) {
			/* A read goes on in short requests, or a long one would restart at each
			 * fault. */
			transfer->whole = false;
			transfer->resumed = true;
			transfer->posted = transfer->completed;
		}
		if (peer->parent && transfer->posted == transfer->completed)
			hand_back(peer, transfer);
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
		else if (transfer->is_short)
			finish_queued(peer, transfer, FI_EAGAIN);
	}
	return advanced;
}
