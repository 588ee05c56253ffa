/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rendezvous.h"

#include "proto/ipc.h"
#include "proto/reply.h"
#include "proto/timing.h"

/* The halves of a cooperative rendezvous meet at a page boundary, so that they share no page. */
#define PAGE 4096

_Static_assert(KEEL_MAX_PORTS <= KEEL_IOV_LIMIT, "a send has room for a registration on each");

/* Adds a remote iov for one part of the send buffer. False if the part cannot be registered. */
KEEL_INLINE bool expose_part(struct keel_op *op, size_t part, size_t iov)
{
	bool exposed = keel_peer_expose(&op->peer->core, op->buffers.parts[part],
					&op->send.iovs[iov], &op->send.registrations[iov]);

	op->send.registration_count = op->send.iov_count = iov + exposed;
	return exposed;
}

/* Lets the receiver read the send buffer. It asks with CTS for whatever gets no remote iov. */
KEEL_INLINE void expose(struct keel_op *op)
{
	if (op->buffers.length <= KEEL_MAX_PAYLOAD && !keel_peer_shares_memory(&op->peer->core) &&
	    ((op->flags & FI_MATCH_COMPLETE) || op->send.rts_flags))
		return;
	if (keel_likely(op->buffers.count == 1 && op->buffers.length)) {
		if (expose_part(op, 0, 0) && op->peer->core.bulk && op->peer->core.bulk->count > 1)
			op->send.registration_count = keel_stripe_expose(
				&op->peer->core, op->send.iovs, op->send.registrations);
		return;
	}
	for (size_t i = 0; i < op->buffers.count; i++)
		if (op->buffers.parts[i].iov_len && !expose_part(op, i, op->send.iov_count))
			return;
}

/* A vector stays with the lane for packets, as a send has room for one registration of each part.
 */
static KEEL_NOINLINE void expose_on_gpu(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_peer *peer = &op->peer->core;

	op->send.rts_flags |= KEEL_ON_GPU;
	op->send.exposed = 0;
	if (keel_peer_shares_memory(peer)) {
		if (!keel_ipc_export(endpoint, op, &op->send.ipc))
			return;
		op->send.rts_flags |= KEEL_BY_IPC;
		op->send.iov_count = KEEL_IOV_LIMIT;
		op->send.exposed = op->buffers.length;
		return;
	}
	for (size_t i = 0; i < op->buffers.count && keel_op_allows_p2p(endpoint, op); i++) {
		size_t iov = op->send.iov_count, count;

		if (!op->buffers.parts[i].iov_len)
			continue;
		count = keel_stripe_expose_gpu(peer, op->buffers.parts[i], op->buffers.gpus[i],
					       op->buffers.count == 1, &op->send.iovs[iov],
					       &op->send.registrations[iov]);
		if (!count)
			return;
		op->send.iov_count++;
		op->send.registration_count += count;
		op->send.exposed += op->buffers.parts[i].iov_len;
	}
}

KEEL_INLINE void offer(struct keel_endpoint *endpoint, struct keel_op *op)
{
	keel_op_assign_id(endpoint->engine, op);
	if (keel_unlikely(op->buffers.on_gpu))
		expose_on_gpu(endpoint, op);
	else if (!op->copy)
		expose(op);
}

void keel_rendezvous_offer(struct keel_endpoint *endpoint, struct keel_op *op)
{
	offer(endpoint, op);
}

KEEL_INLINE bool send_rts(struct keel_op *op, bool one_iov)
{
	struct {
		struct keel_rts rts;
		struct keel_remote_iov iovs[KEEL_IOV_LIMIT];
	} KEEL_PACKED packet;
	size_t iovs_size = (one_iov ? 1 : op->send.iov_count) * sizeof(struct keel_remote_iov);
	uint32_t length = sizeof(packet.rts) + iovs_size;

	packet.rts = (struct keel_rts){keel_send_envelope(op), op->id};
	memcpy(packet.iovs, op->send.iovs, iovs_size);
	return one_iov ? keel_packet_send_inline(op->peer, KEEL_RTS, &packet, length)
		       : keel_packet_send(op->peer, KEEL_RTS, &packet, length);
}

enum keel_outcome keel_rendezvous_transmit_rts(struct keel_endpoint *endpoint, struct keel_op *op)
{
	if (!op->id)
		offer(endpoint, op);
	if (!(keel_likely(op->send.iov_count == 1) ? send_rts(op, true) : send_rts(op, false)))
		return KEEL_BLOCKED;
	op->state = KEEL_OP_WAIT_FIN;
	return KEEL_SENT;
}

/* Ends a transmit function that sends one control packet, after which the request waits. */
static enum keel_outcome send_and_wait(struct keel_op *op, uint8_t type, const void *body,
				       uint32_t length, enum keel_op_state state)
{
	if (!keel_packet_send(op->peer, type, body, length))
		return KEEL_BLOCKED;
	op->state = state;
	return KEEL_SENT;
}

static enum keel_outcome transmit_cts(struct keel_endpoint *endpoint KEEL_UNUSED,
				      struct keel_op *op)
{
	struct keel_cts cts = {op->remote_id, op->id, op->offset, op->end};

	/* One DATA packet costs a GPU no more than one piece would. */
	if ((op->receive.rts_flags & KEEL_ON_GPU) ||
	    (op->buffers.on_gpu && op->end - op->offset > KEEL_MAX_PAYLOAD)) {
		op->gpu.unfinished = 0;
		return send_and_wait(op, KEEL_PULL, &cts, sizeof(cts), KEEL_OP_WAIT_PIECES);
	}
	return send_and_wait(op, KEEL_CTS, &cts, sizeof(cts), KEEL_OP_WAIT_DATA);
}

KEEL_INLINE void start_transfer(struct keel_op *op, void *local, struct keel_remote_iov remote,
				bool write)
{
	op->transfer.local = local;
	op->transfer.gpu = keel_unlikely(op->buffers.on_gpu)
				   ? keel_buffers_gpu_at(&op->buffers, op->offset)
				   : 0;
	op->transfer.remote = remote;
	op->transfer.write = write;
	op->transfer.whole = op->transfer.revocable = false;
	op->state = KEEL_OP_WAIT_TRANSFER;
	keel_peer_transfer(&op->peer->core, &op->transfer);
}

/* Reads the next bytes that are contiguous at both ends. False if no iov has them. */
KEEL_INLINE bool read_next(struct keel_op *op, size_t end)
{
	struct iovec local = keel_buffers_at(&op->buffers, op->offset);
	size_t skipped = op->offset;

	for (size_t i = 0; i < op->receive.iov_count; i++) {
		struct keel_remote_iov iov = op->receive.iovs[i];

		if (skipped >= iov.length) {
			skipped -= iov.length;
			continue;
		}
		iov.address += skipped;
		iov.length = MIN(iov.length - skipped, MIN(local.iov_len, end - op->offset));
		start_transfer(op, local.iov_base, iov, false);
		return true;
	}
	return false;
}

/* Takes a receive's next step: FIN if it has all bytes, else a read, else CTS. */
KEEL_INLINE void advance(struct keel_endpoint *endpoint, struct keel_op *op)
{
	if (op->state != KEEL_OP_READY)
		return;
	if (op->offset == op->receive.own_end) {
		endpoint->worker.interface.stats.rendezvous_reads +=
			op->end && !(op->receive.rts_flags & KEEL_IS_PIECE);
		keel_reply_send_fin(endpoint, op, op->status);
	} else if (!read_next(op, op->receive.own_end)) {
		endpoint->worker.interface.stats.rendezvous_copies +=
			!(op->receive.rts_flags & KEEL_IS_PIECE);
		op->transmit = transmit_cts;
		keel_sendq_submit(endpoint, &op->peer->replies, op);
	}
}

/* Sends RTR for the second half and reads the first. If the sender is late, we read both. */
static KEEL_NOINLINE void cooperate(struct keel_op *op)
{
	struct keel_peer *peer = &op->peer->core;
	uintptr_t start = (uintptr_t)op->buffers.parts[0].iov_base;
	size_t half = ((start + op->end / 2) & -(uintptr_t)PAGE) - start;
	struct keel_rtr rtr = {op->remote_id,
			       op->id,
			       keel_peer_offer_half(peer, op->end),
			       half,
			       {start + half, op->end - half, {0}}};
	bool reading;

	if (!rtr.ticket)
		return;
	keel_timing_start(op->peer, op->end, op->id);
	reading = keel_packet_send(op->peer, KEEL_RTR, &rtr, sizeof(rtr)) && read_next(op, half);
	if (keel_peer_take_ticket(peer, rtr.ticket, true)) {
		keel_timing_end(op->peer, op->id, KEEL_TIMED_ABSENT_SENDER);
		return;
	}
	op->state = reading ? KEEL_OP_WAIT_TRANSFER_AND_ATP : KEEL_OP_WAIT_ATP;
	op->receive.own_end = half;
}

static void copied_by_ipc(struct keel_endpoint *endpoint, struct keel_op *op)
{
	KEEL_COUNT_DEVICE_BYTES(endpoint, ipc, op->status ? 0 : op->end);
	op->offset = op->end;
	advance(endpoint, op);
}

/* Neither cross-memory attach nor a sender's processor reaches device memory. */
static KEEL_NOINLINE void fetch_with_gpu(struct keel_endpoint *endpoint, struct keel_op *op,
					 const struct keel_message *message)
{
	bool by_ipc = op->receive.rts_flags & KEEL_BY_IPC;
	void *source = by_ipc && op->end && op->receive.iov_count == KEEL_IOV_LIMIT
			       ? keel_ipc_map(endpoint, op, (const void *)message->content)
			       : NULL;

	if (by_ipc || keel_peer_shares_memory(&op->peer->core) ||
	    (op->buffers.on_gpu && !keel_op_allows_p2p(endpoint, op)))
		op->receive.iov_count = 0;
	if (!source)
		advance(endpoint, op);
	else if (!keel_gpu_start_copy(
			 endpoint, op,
			 &(struct keel_copy_job){&op->buffers, 0, source, op->end, true},
			 KEEL_STREAM_ACROSS, copied_by_ipc))
		copied_by_ipc(endpoint, op);
}

void keel_rendezvous_fetch(struct keel_endpoint *endpoint, struct keel_op *op,
			   const struct keel_message *message)
{
	struct keel_endpoint_peer *peer = message->peer;

	KEEL_ASSERT(op->kind == KEEL_OP_RECEIVE && op->state == KEEL_OP_READY);
	op->kind = KEEL_OP_RENDEZVOUS_RECEIVE;
	op->remote_id = message->remote_id;
	op->receive.rts_flags = message->envelope.flags;
	op->receive.iov_count = message->content_size / sizeof(struct keel_remote_iov);
	op->receive.own_end = op->end;
	if (keel_likely(op->receive.iov_count == 1))
		memcpy(op->receive.iovs, message->content, sizeof(struct keel_remote_iov));
	else
		memcpy(op->receive.iovs, message->content, message->content_size);
	keel_op_link(op, peer);
	keel_op_assign_id(endpoint->engine, op);
	if (keel_unlikely(op->buffers.on_gpu |
			  (op->receive.rts_flags & (KEEL_ON_GPU | KEEL_BY_IPC)))) {
		keel_demand_note(endpoint, peer);
		fetch_with_gpu(endpoint, op, message);
		return;
	}
	if (keel_peer_shares_memory(&peer->core) && op->receive.iov_count == 1 &&
	    op->buffers.count == 1)
		cooperate(op);
	keel_demand_note(endpoint, peer);
	advance(endpoint, op);
}

static enum keel_outcome transmit_atp(struct keel_endpoint *endpoint KEEL_UNUSED,
				      struct keel_op *op)
{
	struct keel_status status = {op->remote_id, op->transfer.error};

	return send_and_wait(op, KEEL_ATP, &status, sizeof(status), KEEL_OP_WAIT_FIN);
}

void keel_rendezvous_transfer_finished(struct keel_endpoint *endpoint, struct keel_op *op)
{
	KEEL_ASSERT(op->state == KEEL_OP_WAIT_TRANSFER ||
		    op->state == KEEL_OP_WAIT_TRANSFER_AND_ATP);
	if (op->kind == KEEL_OP_RENDEZVOUS_SEND) {
		endpoint->worker.interface.stats.rendezvous_assists += !op->transfer.error;
		op->state = KEEL_OP_SENDING;
		op->transmit = transmit_atp;
		keel_sendq_submit(endpoint, &op->peer->replies, op);
		return;
	}
	op->state = op->state == KEEL_OP_WAIT_TRANSFER ? KEEL_OP_READY : KEEL_OP_WAIT_ATP;
	if (op->transfer.error)
		op->receive.iov_count = 0;
	else if (keel_unlikely(op->transfer.gpu) && !keel_gpu_transferred(endpoint, op))
		op->offset = op->end;
	else
		op->offset += op->transfer.remote.length;
	advance(endpoint, op);
}

static bool is_waiting_send(const struct keel_op *op)
{
	return op && op->kind == KEEL_OP_RENDEZVOUS_SEND && op->state == KEEL_OP_WAIT_FIN;
}

enum keel_handling keel_rtr_arrived(struct keel_endpoint *endpoint,
				    const struct keel_packet *packet)
{
	const struct keel_rtr *rtr = (const void *)packet->body;
	struct keel_op *op = keel_op_find(endpoint, packet, rtr->id);
	struct iovec rest;

	if (!is_waiting_send(op) || op->buffers.on_gpu)
		return KEEL_MALFORMED;
	rest = keel_buffers_at(&op->buffers, rtr->offset);
	if (rtr->iov.length > rest.iov_len)
		return KEEL_MALFORMED;
	if (keel_peer_take_ticket(packet->peer, rtr->ticket, false)) {
		op->remote_id = rtr->reply_id;
		keel_demand_note(endpoint, op->peer);
		start_transfer(op, rest.iov_base, rtr->iov, true);
	}
	return KEEL_HANDLED;
}

enum keel_handling keel_atp_arrived(struct keel_endpoint *endpoint,
				    const struct keel_packet *packet)
{
	const struct keel_status *status = (const void *)packet->body;
	struct keel_op *op = keel_op_find(endpoint, packet, status->id);

	if (!op || (op->state != KEEL_OP_WAIT_ATP && op->state != KEEL_OP_WAIT_TRANSFER_AND_ATP))
		return KEEL_MALFORMED;
	op->state = op->state == KEEL_OP_WAIT_ATP ? KEEL_OP_READY : KEEL_OP_WAIT_TRANSFER;
	if (status->error)
		op->receive.own_end = op->end;
	else
		keel_timing_end(op->peer, op->id, KEEL_TIMED_CMA);
	advance(endpoint, op);
	return KEEL_HANDLED;
}

static enum keel_outcome transmit_data(struct keel_endpoint *endpoint KEEL_UNUSED,
				       struct keel_op *op)
{
	if (!keel_reply_send_data(op))
		return KEEL_BLOCKED;
	op->state = KEEL_OP_WAIT_FIN;
	return KEEL_SENT;
}

inline struct keel_op *keel_rendezvous_asked(struct keel_endpoint *endpoint,
					     const struct keel_packet *packet)
{
	const struct keel_cts *cts = (const void *)packet->body;
	struct keel_op *op = keel_op_find(endpoint, packet, cts->id);

	return is_waiting_send(op) && cts->offset < cts->end && cts->end <= op->buffers.length
		       ? op
		       : NULL;
}

enum keel_handling keel_cts_arrived(struct keel_endpoint *endpoint,
				    const struct keel_packet *packet)
{
	const struct keel_cts *cts = (const void *)packet->body;
	struct keel_op *op = keel_rendezvous_asked(endpoint, packet);

	if (!op || op->buffers.on_gpu)
		return KEEL_MALFORMED;
	op->remote_id = cts->reply_id;
	op->offset = cts->offset;
	op->end = cts->end;
	op->state = KEEL_OP_SENDING;
	op->transmit = transmit_data;
	keel_sendq_submit(endpoint, &op->peer->streams, op);
	return KEEL_HANDLED;
}
