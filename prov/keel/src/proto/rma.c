/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma.h"

#include "mem/gpu_cache.h"
#include "proto/channel.h"
#include "proto/ipc.h"
#include "proto/pieces.h"
#include "proto/resolve.h"
#include "proto/short.h"

bool keel_rma_total(const struct keel_target *targets, size_t count, size_t *total)
{
	*total = 0;
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(*total, targets[i].length, total))
			return false;
	return true;
}

struct keel_op *keel_rma_new(struct keel_endpoint *endpoint, const struct keel_rma_request *request,
			     uint64_t kind)
{
	uint64_t flags = request->flags;
	struct keel_op *op = keel_op_new(endpoint->engine, KEEL_OP_RMA, request->context,
					 kind | (flags & (FI_READ | FI_WRITE)), flags);

	op->front = endpoint->calling;
	op->buffers = request->buffers;
	op->end = op->entry.len = request->buffers.length;
	op->rma.access = (struct keel_access){
		.data = request->data,
		.has = keel_has_of_flags(flags),
		.target_count = request->target_count,
	};
	memcpy(op->rma.targets, request->targets, request->target_count * sizeof(*op->rma.targets));
	return op;
}

/* For a write whose device memory could not be read. The target waits for what it has begun. */
static KEEL_COLD enum keel_outcome abort_write(struct keel_op *op)
{
	struct keel_status status = {op->id, op->error};

	if (op->state == KEEL_OP_READY)
		return KEEL_FINISHED;
	if (!keel_packet_send(op->peer, KEEL_ABORT, &status, sizeof(status)))
		return KEEL_BLOCKED;
	op->state = KEEL_OP_WAIT_FIN;
	return KEEL_SENT;
}

static enum keel_outcome transmit_packets(struct keel_endpoint *endpoint KEEL_UNUSED,
					  struct keel_op *op)
{
	uint32_t header_size = keel_rma_header_size(op->rma.access.target_count);
	bool reads = op->entry.flags & FI_READ;

	if (reads ? !keel_packet_send(op->peer, KEEL_READ, &op->rma, header_size)
		  : !keel_packet_send_stream(op, KEEL_WRITE, &op->rma, header_size, false))
		return op->error ? abort_write(op) : KEEL_BLOCKED;
	op->state = reads ? KEEL_OP_WAIT_DATA : KEEL_OP_WAIT_FIN;
	return KEEL_SENT;
}

static bool is_behind_fence(struct keel_endpoint_peer *peer)
{
	peer->fenced = peer->fenced && keel_peer_is_outstanding(&peer->core, peer->fence_position);
	return peer->fenced;
}

static bool adapter_reaches_gpu(struct keel_endpoint *endpoint, const struct keel_op *op)
{
	return keel_op_allows_p2p(endpoint, op) &&
	       keel_gpu_cache_reaches(&endpoint->engine->resources.mr_cache, op->buffers.gpus[0],
				      op->peer->core.lane.adapter);
}

/*
 * RMA goes as packets if it has several buffers or targets, as the adapter checks only one work
 * request before any byte moves. So does an inject that would need later progress: for its CQ data,
 * for a flush, or after a failed registration.
 */
static enum keel_route route_of(struct keel_endpoint *endpoint, struct keel_op *op,
				struct keel_remote_iov *iov)
{
	struct keel_endpoint_peer *peer = op->peer;
	enum keel_route route;

	if (keel_front_or(op->front, endpoint)->orders_rma || !op->end || op->buffers.count != 1 ||
	    op->rma.access.target_count != 1 ||
	    !keel_peer_takes_rma(&peer->core, op->entry.flags & FI_WRITE) ||
	    is_behind_fence(peer) || (op->buffers.on_gpu && !adapter_reaches_gpu(endpoint, op)) ||
	    ((op->flags & FI_INJECT) && (op->rma.access.has & KEEL_HAS_DATA)))
		return KEEL_ROUTE_PACKETS;
	route = keel_rkey_route(endpoint, op, iov);
	return (op->flags & FI_INJECT) &&
			       (op->rma.needs_flush || !keel_peer_can_bounce(&peer->core))
		       ? KEEL_ROUTE_PACKETS
		       : route;
}

/*
 * Has a target on this node copy by itself. If it cannot, the access is repeated by packets, which
 * would lose its place in an order. KEEL_FINISHED says that it is left to packets from the start.
 */
static KEEL_NOINLINE enum keel_outcome transmit_by_ipc(struct keel_endpoint *endpoint,
						       struct keel_op *op)
{
	uint32_t header_size = keel_rma_header_size(op->rma.access.target_count);
	uint8_t body[sizeof(op->rma.access) + sizeof(op->rma.targets) +
		     sizeof(struct keel_ipc_buffer)];

	if (keel_front_or(op->front, endpoint)->orders_rma ||
	    op->end <= keel_peer_eager_limit(&op->peer->core) ||
	    !keel_ipc_export(endpoint, op, (struct keel_ipc_buffer *)(body + header_size)))
		return KEEL_FINISHED;
	memcpy(body, &op->rma, header_size);
	((struct keel_access *)body)->has |= KEEL_BY_IPC;
	if (!keel_packet_send(op->peer, op->entry.flags & FI_READ ? KEEL_READ : KEEL_WRITE, body,
			      header_size + sizeof(struct keel_ipc_buffer)))
		return KEEL_BLOCKED;
	endpoint->worker.interface.stats.rma_by_packets++;
	op->rma.access.has |= KEEL_BY_IPC;
	op->transmit = transmit_packets;
	op->state = KEEL_OP_WAIT_FIN;
	return KEEL_SENT;
}

static enum keel_outcome transmit_first(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_endpoint_peer *peer = op->peer;
	bool writes = op->entry.flags & FI_WRITE, injects = op->flags & FI_INJECT;
	struct keel_remote_iov iov;
	enum keel_route route = route_of(endpoint, op, &iov);

	if (route == KEEL_ROUTE_UNKNOWN)
		return KEEL_BLOCKED;
	if (keel_unlikely(op->buffers.on_gpu) && keel_peer_shares_memory(&peer->core)) {
		enum keel_outcome outcome = transmit_by_ipc(endpoint, op);

		if (outcome != KEEL_FINISHED)
			return outcome;
	}
	if (route == KEEL_ROUTE_PACKETS ||
	    (injects && writes && !op->copy && !keel_op_copy_buffers(op))) {
		enum keel_outcome outcome = transmit_packets(endpoint, op);

		endpoint->worker.interface.stats.rma_by_packets++;
		op->transmit = transmit_packets;
		keel_rkey_ask_later(op);
		return outcome;
	}
	if (!injects && op->end <= KEEL_MAX_PAYLOAD &&
	    peer->rma_in_flight >= KEEL_MOST_BOUNCED_TRANSFERS)
		return KEEL_BLOCKED;
	op->transfer = (struct keel_transfer){.local = op->buffers.parts[0].iov_base,
					      .gpu = op->buffers.gpus[0],
					      .remote = iov,
					      .write = writes,
					      .whole = true,
					      .revocable = keel_rkey_needs_grant(peer)};
	op->state = KEEL_OP_WAIT_TRANSFER;
	peer->rma_in_flight++;
	peer->core.pipeline.injects += injects;
	endpoint->queued_requests++;
	keel_peer_transfer(&peer->core, &op->transfer);
	return KEEL_SENT;
}

/* An inject must leave now, so one that the adapter is to carry needs room in the pipeline. */
static bool has_room_for_inject(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_remote_iov iov;

	return route_of(endpoint, op, &iov) == KEEL_ROUTE_ADAPTER
		       ? keel_pipeline_has_room(&op->peer->core)
		       : !!keel_packet_reserve(op->peer,
					       keel_rma_header_size(op->rma.access.target_count) +
						       (op->entry.flags & FI_WRITE ? op->end : 0));
}

/* The local buffers set an access's length, and the targets may be longer. */
static void trim_targets(struct keel_op *op)
{
	size_t left = op->end;

	for (size_t i = 0; i < op->rma.access.target_count; i++) {
		op->rma.targets[i].length = MIN(op->rma.targets[i].length, left);
		left -= op->rma.targets[i].length;
	}
}

static ssize_t admit_and_submit(struct keel_endpoint *endpoint,
				const struct keel_rma_request *request)
{
	size_t payload = request->flags & FI_WRITE ? request->buffers.length : 0, total;
	struct keel_endpoint_peer *peer;
	struct keel_op *op;
	int error;

	if (!keel_rma_total(request->targets, request->target_count, &total) ||
	    total < request->buffers.length)
		return -FI_EINVAL;
	if ((request->flags & FI_INJECT) && payload > KEEL_INJECT_SIZE)
		return -FI_EMSGSIZE;
	error = keel_sendq_admit(endpoint, request->address, request->flags,
				 keel_rma_header_size(request->target_count) + payload, &peer);
	if (error)
		return error;
	op = keel_rma_new(endpoint, request, FI_RMA);
	if (keel_unlikely(total > op->end))
		trim_targets(op);
	op->rma.asked = op->rma.lacks_grant = false;
	op->rma.accepted = peer->rkeys && peer->rkeys->guarded ? keel_now() : 0;
	keel_op_link(op, peer);
	if ((op->flags & FI_INJECT) && !has_room_for_inject(endpoint, op)) {
		keel_op_unlink(endpoint, op);
		keel_pool_put(&endpoint->engine->ops, op);
		return -FI_EAGAIN;
	}
	endpoint->worker.interface.stats.rma_bytes += op->end;
	keel_op_assign_id(endpoint->engine, op);
	op->rma.access.id = op->id;
	op->transmit = transmit_first;
	keel_sendq_submit(endpoint, &peer->requests, op);
	return 0;
}

static KEEL_COLD ssize_t inject_from_gpu(struct keel_endpoint *endpoint,
					 struct keel_rma_request request)
{
	uint8_t room[KEEL_INJECT_SIZE];
	int error = keel_gpu_take_inject(endpoint, &request.buffers, room);

	return error ? error : admit_and_submit(endpoint, &request);
}

ssize_t keel_rma(struct keel_endpoint *endpoint, const struct keel_rma_request *request)
{
	return keel_unlikely(request->buffers.on_gpu && (request->flags & FI_INJECT))
		       ? inject_from_gpu(endpoint, *request)
		       : admit_and_submit(endpoint, request);
}

/* Sends as packets what RDMA could not carry. */
static enum keel_outcome transmit_fallback(struct keel_endpoint *endpoint, struct keel_op *op)
{
	enum keel_outcome outcome = transmit_packets(endpoint, op);

	op->peer->core.pipeline.injects -= outcome != KEEL_BLOCKED && (op->flags & FI_INJECT);
	return outcome;
}

/* Starts again what a fault has cut off before any of it was carried out. */
static enum keel_outcome transmit_again(struct keel_endpoint *endpoint, struct keel_op *op)
{
	enum keel_outcome outcome = transmit_first(endpoint, op);

	if (op->transmit == transmit_packets)
		op->transmit = transmit_fallback;
	op->peer->core.pipeline.injects -= outcome != KEEL_BLOCKED && (op->flags & FI_INJECT);
	return outcome;
}

/* A write that has landed is never repeated, so only the rest stays in the request. */
static void drop_written(struct keel_op *op)
{
	struct keel_transfer *transfer = &op->transfer;
	struct keel_target target = op->rma.targets[0];
	size_t count = MAX(transfer->pieces, 1);
	struct iovec parts[KEEL_IOV_LIMIT];

	if (!transfer->pieces)
		transfer->unwritten[0] =
			(struct keel_span){transfer->completed, op->end - transfer->completed};
	for (size_t i = 0; i < count; i++) {
		struct keel_span span = transfer->unwritten[i];

		parts[i] = (struct iovec){(uint8_t *)transfer->local + span.offset, span.length};
		op->rma.targets[i] =
			(struct keel_target){target.address + span.offset, span.length, target.key};
	}
	keel_buffers_set_vector(&op->buffers, parts, count);
	memset(op->buffers.gpus, transfer->gpu, count);
	op->rma.access.target_count = count;
	op->rma.access.written = op->end - op->buffers.length;
	op->end = op->buffers.length;
}

void keel_rma_transfer_finished(struct keel_endpoint *endpoint, struct keel_op *op)
{
	bool is_stale, tells_target;

	if (op->transfer.is_short && !keel_short_rma_extend(endpoint, op) && op->transfer.error)
		op->transfer.error = FI_ENOMEM;
	is_stale = op->transfer.revocable && op->transfer.error == FI_EACCES;
	KEEL_ASSERT(op->state == KEEL_OP_WAIT_TRANSFER);
	/* It is the read of a guard, and none of the application's. */
	if (op->finish) {
		keel_op_finish(endpoint, op);
		return;
	}
	op->state = KEEL_OP_READY;
	op->peer->rma_in_flight--;
	endpoint->queued_requests--;
	if (op->transfer.error == FI_EAGAIN) {
		op->transmit = transmit_again;
		keel_sendq_resubmit(endpoint, op);
		return;
	}
	if (keel_unlikely(op->transfer.gpu) && !op->transfer.error &&
	    !keel_gpu_transferred(endpoint, op))
		op->transfer.error = op->error;
	tells_target =
		op->transfer.write && ((op->rma.access.has & KEEL_HAS_DATA) || op->rma.needs_flush);
	if (tells_target || (op->transfer.write && op->transfer.error))
		drop_written(op);
	if (is_stale)
		keel_rkey_forget(op->peer, op->rma.targets[0].key);
	if (op->transfer.error == FI_EOPNOTSUPP || is_stale) {
		endpoint->worker.interface.stats.rma_by_packets++;
		op->transmit = transmit_fallback;
		keel_sendq_resubmit(endpoint, op);
		return;
	}
	op->peer->core.pipeline.injects -= !!(op->flags & FI_INJECT);
	endpoint->worker.interface.stats.rma_by_adapter++;
	if (op->transfer.in_doubt)
		op->explanation =
			strdup("the target's adapter failed or fell silent during the write, "
			       "so some of it may have landed; it was not repeated");
	else if (op->transfer.error && op->transfer.error == op->peer->core.error)
		keel_op_blame_peer(op, op->peer);
	op->error = op->transfer.error;
	if (op->error || !tells_target) {
		keel_op_finish(endpoint, op);
		return;
	}
	/* The CQ data, or the request for a flush, follows in a packet of its own. */
	op->transmit = transmit_packets;
	keel_sendq_submit(endpoint, &op->peer->replies, op);
}

bool keel_rma_check(const struct keel_packet *packet, size_t *total)
{
	const struct keel_access *access = (const void *)packet->body;

	return access->target_count <= KEEL_IOV_LIMIT &&
	       packet->length >= keel_rma_header_size(access->target_count) &&
	       keel_rma_total((const void *)(access + 1), access->target_count, total);
}

struct keel_op *keel_rma_serve(struct keel_endpoint *endpoint, const struct keel_packet *packet,
			       size_t total, uint64_t entry_flags, uint64_t rights)
{
	const struct keel_access *access = (const void *)packet->body;
	bool notifies = access->has & KEEL_HAS_DATA;
	struct keel_op *op = keel_op_new(
		endpoint->engine,
		entry_flags & FI_ATOMIC ? KEEL_OP_REMOTE_ATOMIC : KEEL_OP_REMOTE_RMA, NULL,
		entry_flags | (notifies ? FI_REMOTE_CQ_DATA : 0), notifies ? FI_COMPLETION : 0);

	memcpy(&op->rma, access, keel_rma_header_size(access->target_count));
	op->remote_id = access->id;
	op->end = op->entry.len = total;
	op->entry.data = access->data;
	op->source = keel_endpoint_source(endpoint, packet->peer);
	op->front = keel_channel_front(endpoint, keel_endpoint_peer_of(packet->peer));
	keel_op_link(op, keel_endpoint_peer_of(packet->peer));
	keel_rma_resolve(endpoint->engine, op, rights);
	return op;
}

static enum keel_outcome transmit_fetched(struct keel_endpoint *endpoint, struct keel_op *op)
{
	keel_rma_resolve_again(endpoint->engine, op, FI_REMOTE_READ);
	if (!op->status && keel_reply_send_data(op))
		return KEEL_FINISHED;
	return op->status ? keel_reply_transmit_fin(endpoint, op) : KEEL_BLOCKED;
}

void keel_rma_respond(struct keel_endpoint *endpoint, struct keel_op *op, bool fetches)
{
	struct keel_endpoint_peer *peer = op->peer;

	if (op->status || !fetches || !op->end) {
		keel_reply_send_fin(endpoint, op, op->status);
		return;
	}
	op->state = KEEL_OP_READY;
	op->transmit = transmit_fetched;
	keel_sendq_submit(endpoint, op->end <= KEEL_MAX_PAYLOAD ? &peer->replies : &peer->streams,
			  op);
}

void keel_rma_store(struct keel_endpoint *endpoint, struct keel_op *op, const void *bytes,
		    size_t length)
{
	keel_rma_resolve_again(endpoint->engine, op, FI_REMOTE_WRITE);
	keel_op_scatter(endpoint, op, bytes, length);
	if (op->offset < op->end)
		return;
	if (!op->status)
		keel_region_count_write(endpoint->engine, op);
	keel_rma_respond(endpoint, op, false);
}

/* The copy is over before the next packet is taken, and before the region can be closed. */
static KEEL_NOINLINE enum keel_handling
serve_by_ipc(struct keel_endpoint *endpoint, const struct keel_packet *packet, uint64_t direction)
{
	const struct keel_access *access = (const void *)packet->body;
	uint32_t header_size = keel_rma_header_size(access->target_count);
	struct keel_copy_job job = {.into_buffers = direction == FI_REMOTE_WRITE};
	const char *fault;
	struct keel_op *op;

	if (!keel_rma_check(packet, &job.length) ||
	    packet->length != header_size + sizeof(struct keel_ipc_buffer))
		return KEEL_MALFORMED;
	if (!keel_op_available(endpoint->engine))
		return KEEL_RETRY;
	op = keel_rma_serve(endpoint, packet, job.length, FI_RMA | direction, direction);
	job.buffers = &op->buffers;
	if (!op->status &&
	    !(job.flat = keel_ipc_map(endpoint, op, (const void *)(packet->body + header_size)))) {
		op->status = FI_EOPNOTSUPP;
		keel_op_silence(op);
	}
	if (!op->status && (fault = keel_copier_copy(&endpoint->engine->copier, &job)))
		keel_gpu_fail(op, fault);
	KEEL_COUNT_DEVICE_BYTES(endpoint, ipc, op->status ? 0 : job.length);
	if (!op->status && job.into_buffers)
		keel_region_count_write(endpoint->engine, op);
	keel_rma_respond(endpoint, op, false);
	return KEEL_HANDLED;
}

enum keel_handling keel_rma_abort_arrived(struct keel_endpoint *endpoint,
					  const struct keel_packet *packet)
{
	const struct keel_status *status = (const void *)packet->body;
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	struct keel_op *op = peer->incoming_op;

	if (!op || op->kind != KEEL_OP_REMOTE_RMA || op->remote_id != status->id)
		return KEEL_MALFORMED;
	peer->incoming_op = NULL;
	peer->incoming_missing = 0;
	keel_op_silence(op);
	keel_reply_send_fin(endpoint, op, FI_EIO);
	return KEEL_HANDLED;
}

/* For a write of which the adapter has carried out a part, or all. */
static void flush_written(struct keel_endpoint *endpoint, struct keel_op *op)
{
	const struct keel_region *region =
		keel_map_get(&endpoint->engine->regions->by_key, op->rma.targets[0].key);
	const char *fault =
		region && keel_region_needs_flush(region)
			? keel_copier_flush(&endpoint->engine->copier, region->memory.gpu)
			: NULL;

	if (fault)
		keel_gpu_fail(op, fault);
}

enum keel_handling keel_rma_write_arrived(struct keel_endpoint *endpoint,
					  const struct keel_packet *packet)
{
	const struct keel_access *access = (const void *)packet->body;
	uint32_t header_size = keel_rma_header_size(access->target_count);
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	size_t total, length = packet->length - header_size;
	struct keel_op *op;

	if (keel_unlikely(access->has & KEEL_BY_IPC))
		return serve_by_ipc(endpoint, packet, FI_REMOTE_WRITE);
	if (!keel_rma_check(packet, &total) || length > total ||
	    (length < total && peer->incoming_missing))
		return KEEL_MALFORMED;
	if (!keel_op_available(endpoint->engine))
		return KEEL_RETRY;
	op = keel_rma_serve(endpoint, packet, total, FI_RMA | FI_REMOTE_WRITE, FI_REMOTE_WRITE);
	op->entry.len += access->written;
	if (access->written && access->target_count && !op->status)
		flush_written(endpoint, op);
	if (length < total)
		keel_op_expect_fragments(op, total - length);
	keel_rma_store(endpoint, op, packet->body + header_size, length);
	return KEEL_HANDLED;
}

enum keel_handling keel_rma_read_arrived(struct keel_endpoint *endpoint,
					 const struct keel_packet *packet)
{
	struct keel_op *op;
	size_t total;

	if (keel_unlikely(((const struct keel_access *)packet->body)->has & KEEL_BY_IPC))
		return serve_by_ipc(endpoint, packet, FI_REMOTE_READ);
	if (!keel_rma_check(packet, &total))
		return KEEL_MALFORMED;
	if (!keel_op_available(endpoint->engine))
		return KEEL_RETRY;
	op = keel_rma_serve(endpoint, packet, total, FI_RMA | FI_REMOTE_READ, FI_REMOTE_READ);
	if (keel_likely(!op->buffers.on_gpu) || !keel_pieces_answer_read(endpoint, op))
		keel_rma_respond(endpoint, op, true);
	return KEEL_HANDLED;
}
