/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rendezvous.h"

#include "proto/reply.h"

/* The halves of a cooperative rendezvous meet at a page boundary, so that they share no page. */
#define PAGE 4096

/* Adds a window for one part of the send buffer. False if the part cannot be registered. */
KEEL_INLINE bool expose_part(struct keel_op *op, size_t part, size_t window)
{
	bool exposed = keel_link_expose(&op->peer->link, op->buffers.parts[part],
					&op->send.windows[window], &op->send.registrations[window]);

	op->send.window_count = window + exposed;
	return exposed;
}

/* The receiver asks with CTS for whatever gets no window here. */
KEEL_INLINE void expose(struct keel_op *op)
{
	if (op->buffers.length <= KEEL_MAX_PAYLOAD && op->peer->link.path != FI_KEEL_PATH_SHM &&
	    ((op->flags & FI_MATCH_COMPLETE) || op->send.rts_flags))
		return;
	if (keel_likely(op->buffers.count == 1 && op->buffers.length)) {
		expose_part(op, 0, 0);
		return;
	}
	for (size_t i = 0; i < op->buffers.count; i++)
		if (op->buffers.parts[i].iov_len && !expose_part(op, i, op->send.window_count))
			return;
}

KEEL_INLINE bool send_rts(struct keel_op *op, bool one_window)
{
	struct {
		struct keel_rendezvous rts;
		struct keel_window windows[KEEL_IOV_LIMIT];
	} KEEL_PACKED packet;
	size_t windows_size = (one_window ? 1 : op->send.window_count) * sizeof(struct keel_window);
	uint32_t length = sizeof(packet.rts) + windows_size;

	packet.rts = (struct keel_rendezvous){keel_send_envelope(op), op->id};
	memcpy(packet.windows, op->send.windows, windows_size);
	return one_window ? keel_peer_send_inline(op->peer, KEEL_RENDEZVOUS, &packet, length)
			  : keel_peer_send(op->peer, KEEL_RENDEZVOUS, &packet, length);
}

enum keel_outcome keel_rendezvous_announce(struct keel_endpoint *endpoint, struct keel_op *op)
{
	if (!op->id) {
		keel_op_name(endpoint->domain, op);
		if (!op->copy)
			expose(op);
	}
	if (!(keel_likely(op->send.window_count == 1) ? send_rts(op, true) : send_rts(op, false)))
		return KEEL_BLOCKED;
	op->state = KEEL_OP_WAIT_FIN;
	return KEEL_SENT;
}

/* Ends a transmit function that sends one control packet, after which the request waits. */
static enum keel_outcome send_and_wait(struct keel_op *op, uint8_t type, const void *body,
				       uint32_t length, enum keel_op_state state)
{
	if (!keel_peer_send(op->peer, type, body, length))
		return KEEL_BLOCKED;
	op->state = state;
	return KEEL_SENT;
}

static enum keel_outcome transmit_pull(struct keel_endpoint *endpoint KEEL_UNUSED,
				       struct keel_op *op)
{
	struct keel_pull pull = {op->remote_id, op->id, op->offset, op->end};

	return send_and_wait(op, KEEL_PULL, &pull, sizeof(pull), KEEL_OP_WAIT_DATA);
}

KEEL_INLINE void start_bulk(struct keel_op *op, void *local, struct keel_window remote, bool write)
{
	op->bulk.local = local;
	op->bulk.remote = remote;
	op->bulk.write = write;
	op->bulk.whole = false;
	op->state = KEEL_OP_WAIT_BULK;
	keel_link_move(&op->peer->link, &op->bulk);
}

/* Reads the bytes from op->offset on that are contiguous at both ends. False without a window. */
KEEL_INLINE bool read_next(struct keel_op *op, size_t end)
{
	struct iovec local = keel_buffers_at(&op->buffers, op->offset);
	size_t skipped = op->offset;

	for (size_t i = 0; i < op->receive.window_count; i++) {
		struct keel_window window = op->receive.windows[i];

		if (skipped >= window.length) {
			skipped -= window.length;
			continue;
		}
		window.address += skipped;
		window.length = MIN(window.length - skipped, MIN(local.iov_len, end - op->offset));
		start_bulk(op, local.iov_base, window, false);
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
		endpoint->link.stats.rendezvous_reads += op->end > 0;
		keel_reply_done(endpoint, op, 0);
	} else if (!read_next(op, op->receive.own_end)) {
		endpoint->link.stats.rendezvous_copies++;
		op->transmit = transmit_pull;
		keel_peer_submit(endpoint, &op->peer->replies, op);
	}
}

/* Sends RTR for the second half and reads the first. A sender that is late loses the ticket. */
static KEEL_NOINLINE void cooperate(struct keel_op *op)
{
	struct keel_link_peer *peer = &op->peer->link;
	uintptr_t start = (uintptr_t)op->buffers.parts[0].iov_base;
	size_t half = ((start + op->end / 2) & -(uintptr_t)PAGE) - start;
	struct keel_help help = {op->remote_id,
				 op->id,
				 keel_link_offer_help(peer, op->end),
				 half,
				 {start + half, op->end - half, 0, 0}};
	bool reading;

	if (!help.ticket)
		return;
	reading = keel_peer_send(op->peer, KEEL_HELP, &help, sizeof(help)) && read_next(op, half);
	if (keel_link_take_offer(peer, help.ticket, true))
		return;
	op->state = reading ? KEEL_OP_WAIT_BULK_AND_ATP : KEEL_OP_WAIT_ATP;
	op->receive.own_end = half;
}

void keel_rendezvous_fetch(struct keel_endpoint *endpoint, struct keel_op *op,
			   struct keel_peer *peer, uint64_t remote_id, const void *windows,
			   size_t windows_size)
{
	KEEL_ASSERT(op->kind == KEEL_OP_RECEIVE && op->state == KEEL_OP_READY);
	op->kind = KEEL_OP_RENDEZVOUS_RECEIVE;
	op->remote_id = remote_id;
	op->receive.window_count = windows_size / sizeof(struct keel_window);
	op->receive.own_end = op->end;
	if (keel_likely(op->receive.window_count == 1))
		memcpy(op->receive.windows, windows, sizeof(struct keel_window));
	else
		memcpy(op->receive.windows, windows, windows_size);
	keel_op_tie(op, peer);
	keel_op_name(endpoint->domain, op);
	if (peer->link.path == FI_KEEL_PATH_SHM && op->receive.window_count == 1 &&
	    op->buffers.count == 1)
		cooperate(op);
	advance(endpoint, op);
}

static enum keel_outcome transmit_helped(struct keel_endpoint *endpoint KEEL_UNUSED,
					 struct keel_op *op)
{
	struct keel_verdict verdict = {op->remote_id, op->bulk.error};

	return send_and_wait(op, KEEL_HELPED, &verdict, sizeof(verdict), KEEL_OP_WAIT_FIN);
}

void keel_rendezvous_moved(struct keel_endpoint *endpoint, struct keel_op *op)
{
	KEEL_ASSERT(op->state == KEEL_OP_WAIT_BULK || op->state == KEEL_OP_WAIT_BULK_AND_ATP);
	if (op->kind == KEEL_OP_RENDEZVOUS_SEND) {
		endpoint->link.stats.rendezvous_assists += !op->bulk.error;
		op->state = KEEL_OP_SENDING;
		op->transmit = transmit_helped;
		keel_peer_submit(endpoint, &op->peer->replies, op);
		return;
	}
	op->state = op->state == KEEL_OP_WAIT_BULK ? KEEL_OP_READY : KEEL_OP_WAIT_ATP;
	if (op->bulk.error)
		op->receive.window_count = 0;
	else
		op->offset += op->bulk.remote.length;
	advance(endpoint, op);
}

static bool is_waiting_send(const struct keel_op *op)
{
	return op && op->kind == KEEL_OP_RENDEZVOUS_SEND && op->state == KEEL_OP_WAIT_FIN;
}

enum keel_handling keel_rendezvous_help(struct keel_endpoint *endpoint,
					const struct keel_packet *packet)
{
	const struct keel_help *help = (const void *)packet->body;
	struct keel_op *op = keel_op_named(endpoint, packet, help->id);
	struct iovec rest;

	if (!is_waiting_send(op))
		return KEEL_MALFORMED;
	rest = keel_buffers_at(&op->buffers, help->offset);
	if (help->window.length > rest.iov_len)
		return KEEL_MALFORMED;
	if (keel_link_take_offer(packet->peer, help->ticket, false)) {
		op->remote_id = help->reply_id;
		start_bulk(op, rest.iov_base, help->window, true);
	}
	return KEEL_HANDLED;
}

enum keel_handling keel_rendezvous_helped(struct keel_endpoint *endpoint,
					  const struct keel_packet *packet)
{
	const struct keel_verdict *verdict = (const void *)packet->body;
	struct keel_op *op = keel_op_named(endpoint, packet, verdict->id);

	if (!op || (op->state != KEEL_OP_WAIT_ATP && op->state != KEEL_OP_WAIT_BULK_AND_ATP))
		return KEEL_MALFORMED;
	op->state = op->state == KEEL_OP_WAIT_ATP ? KEEL_OP_READY : KEEL_OP_WAIT_BULK;
	if (verdict->error)
		op->receive.own_end = op->end;
	advance(endpoint, op);
	return KEEL_HANDLED;
}

static enum keel_outcome transmit_pulled(struct keel_endpoint *endpoint KEEL_UNUSED,
					 struct keel_op *op)
{
	if (!keel_reply_send_data(op))
		return KEEL_BLOCKED;
	op->state = KEEL_OP_WAIT_FIN;
	return KEEL_SENT;
}

enum keel_handling keel_rendezvous_pull(struct keel_endpoint *endpoint,
					const struct keel_packet *packet)
{
	const struct keel_pull *pull = (const void *)packet->body;
	struct keel_op *op = keel_op_named(endpoint, packet, pull->id);

	if (!is_waiting_send(op) || pull->offset >= pull->end || pull->end > op->buffers.length)
		return KEEL_MALFORMED;
	op->remote_id = pull->reply_id;
	op->offset = pull->offset;
	op->end = pull->end;
	op->state = KEEL_OP_SENDING;
	op->transmit = transmit_pulled;
	keel_peer_submit(endpoint, &op->peer->streams, op);
	return KEEL_HANDLED;
}
