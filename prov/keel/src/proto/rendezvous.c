/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rendezvous.h"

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
	if (!op->id) {
		keel_op_assign_id(endpoint->engine, op);
		if (!op->copy)
			expose(op);
	}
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

	return send_and_wait(op, KEEL_CTS, &cts, sizeof(cts), KEEL_OP_WAIT_DATA);
}

KEEL_INLINE void start_transfer(struct keel_op *op, void *local, struct keel_remote_iov remote,
				bool write)
{
	op->transfer.local = local;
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
		endpoint->worker.interface.stats.rendezvous_reads += op->end > 0;
		keel_reply_send_fin(endpoint, op, 0);
	} else if (!read_next(op, op->receive.own_end)) {
		endpoint->worker.interface.stats.rendezvous_copies++;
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

void keel_rendezvous_fetch(struct keel_endpoint *endpoint, struct keel_op *op,
			   struct keel_endpoint_peer *peer, uint64_t remote_id, const void *iovs,
			   size_t iovs_size)
{
	KEEL_ASSERT(op->kind == KEEL_OP_RECEIVE && op->state == KEEL_OP_READY);
	op->kind = KEEL_OP_RENDEZVOUS_RECEIVE;
	op->remote_id = remote_id;
	op->receive.iov_count = iovs_size / sizeof(struct keel_remote_iov);
	op->receive.own_end = op->end;
	if (keel_likely(op->receive.iov_count == 1))
		memcpy(op->receive.iovs, iovs, sizeof(struct keel_remote_iov));
	else
		memcpy(op->receive.iovs, iovs, iovs_size);
	keel_op_link(op, peer);
	keel_op_assign_id(endpoint->engine, op);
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

	if (!is_waiting_send(op))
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

enum keel_handling keel_cts_arrived(struct keel_endpoint *endpoint,
				    const struct keel_packet *packet)
{
	const struct keel_cts *cts = (const void *)packet->body;
	struct keel_op *op = keel_op_find(endpoint, packet, cts->id);

	if (!is_waiting_send(op) || cts->offset >= cts->end || cts->end > op->buffers.length)
		return KEEL_MALFORMED;
	op->remote_id = cts->reply_id;
	op->offset = cts->offset;
	op->end = cts->end;
	op->state = KEEL_OP_SENDING;
	op->transmit = transmit_data;
	keel_sendq_submit(endpoint, &op->peer->streams, op);
	return KEEL_HANDLED;
}
