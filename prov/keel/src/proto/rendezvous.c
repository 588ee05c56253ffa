/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rendezvous.h"

#include "proto/reply.h"

/* Halves meet at a page boundary, so that the two processors share no page. */
#define PAGE 4096

KEEL_INLINE bool expose_part(struct keel_op *op, size_t part, size_t place)
{
	return keel_link_expose(&op->peer->link, op->buffers.parts[part], &op->windows[place],
				&op->registrations[place]);
}

/* Without windows, the receiver asks for the bytes as packets. */
KEEL_INLINE void expose(struct keel_op *op)
{
	if (op->buffers.length <= KEEL_MAX_PAYLOAD && op->peer->link.path != FI_KEEL_PATH_SHM &&
	    ((op->flags & FI_MATCH_COMPLETE) || op->rts_flags))
		return;
	if (keel_likely(op->buffers.count == 1 && op->buffers.length)) {
		op->remote_count = expose_part(op, 0, 0);
		return;
	}
	for (size_t i = 0; i < op->buffers.count; i++) {
		if (!op->buffers.parts[i].iov_len)
			continue;
		if (!expose_part(op, i, op->remote_count))
			return;
		op->remote_count++;
	}
}

KEEL_INLINE bool announce(struct keel_op *op, bool one_window)
{
	struct {
		struct keel_rendezvous rendezvous;
		struct keel_window windows[KEEL_IOV_LIMIT];
	} KEEL_PACKED packet;
	size_t windows_size = (one_window ? 1 : op->remote_count) * sizeof(struct keel_window);
	uint32_t length = sizeof(packet.rendezvous) + windows_size;

	packet.rendezvous = (struct keel_rendezvous){keel_send_envelope(op), op->id};
	memcpy(packet.windows, op->windows, windows_size);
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
	return (keel_likely(op->remote_count == 1) ? announce(op, true) : announce(op, false))
		       ? KEEL_SENT
		       : KEEL_BLOCKED;
}

static enum keel_outcome transmit_pull(struct keel_endpoint *endpoint KEEL_UNUSED,
				       struct keel_op *op)
{
	struct keel_pull pull = {op->remote_id, op->id, op->offset, op->end};

	op->awaits_data = keel_peer_send(op->peer, KEEL_PULL, &pull, sizeof(pull));
	return op->awaits_data ? KEEL_SENT : KEEL_BLOCKED;
}

KEEL_INLINE void move(struct keel_op *op, void *local, struct keel_window remote, bool write)
{
	op->bulk.local = local;
	op->bulk.remote = remote;
	op->bulk.write = write;
	op->bulk.whole = false;
	op->moving = true;
	keel_link_move(&op->peer->link, &op->bulk);
}

/* Moves the run at op->offset that is contiguous at both ends. False if it has no window. */
KEEL_INLINE bool read_next(struct keel_op *op, size_t end)
{
	struct iovec local = keel_buffers_at(&op->buffers, op->offset);
	size_t skipped = op->offset;

	for (size_t i = 0; i < op->remote_count; i++) {
		struct keel_window window = op->windows[i];

		if (skipped >= window.length) {
			skipped -= window.length;
			continue;
		}
		window.address += skipped;
		window.length = MIN(window.length - skipped, MIN(local.iov_len, end - op->offset));
		move(op, local.iov_base, window, false);
		return true;
	}
	return false;
}

KEEL_INLINE void advance(struct keel_endpoint *endpoint, struct keel_op *op)
{
	if (op->moving || op->awaits_help)
		return;
	if (op->offset == op->own_end)
		op->offset = op->end;
	if (op->offset == op->end) {
		endpoint->link.stats.rendezvous_reads += op->end > 0;
		keel_reply_done(endpoint, op, 0);
	} else if (op->copies || !read_next(op, op->own_end)) {
		endpoint->link.stats.rendezvous_copies++;
		op->transmit = transmit_pull;
		keel_peer_submit(endpoint, &op->peer->replies, op);
	}
}

/* Reads the first half while the sender writes the second, unless it is not there to do so. */
static KEEL_NOINLINE void share_the_work(struct keel_op *op)
{
	struct keel_link_peer *peer = &op->peer->link;
	uintptr_t start = (uintptr_t)op->buffers.parts[0].iov_base;
	size_t half = ((start + op->end / 2) & -(uintptr_t)PAGE) - start;
	struct keel_help help = {op->remote_id,
				 op->id,
				 keel_link_offer_help(peer, op->end),
				 half,
				 {start + half, op->end - half, 0, 0}};

	if (!help.ticket)
		return;
	if (keel_peer_send(op->peer, KEEL_HELP, &help, sizeof(help)))
		op->copies = !read_next(op, half);
	op->awaits_help = !keel_link_take_offer(peer, help.ticket, true);
	if (op->awaits_help)
		op->own_end = half;
}

void keel_rendezvous_fetch(struct keel_endpoint *endpoint, struct keel_op *op,
			   struct keel_peer *peer, uint64_t remote_id, const void *windows,
			   size_t windows_size)
{
	op->kind = KEEL_OP_RENDEZVOUS_RECEIVE;
	op->remote_id = remote_id;
	op->remote_count = windows_size / sizeof(struct keel_window);
	op->own_end = op->end;
	if (keel_likely(op->remote_count == 1))
		memcpy(op->windows, windows, sizeof(struct keel_window));
	else
		memcpy(op->windows, windows, windows_size);
	keel_op_tie(op, peer);
	keel_op_name(endpoint->domain, op);
	if (peer->link.path == FI_KEEL_PATH_SHM && op->remote_count == 1 && op->buffers.count == 1)
		share_the_work(op);
	advance(endpoint, op);
}

static enum keel_outcome transmit_helped(struct keel_endpoint *endpoint KEEL_UNUSED,
					 struct keel_op *op)
{
	struct keel_verdict verdict = {op->remote_id, op->bulk.error};

	return keel_peer_send(op->peer, KEEL_HELPED, &verdict, sizeof(verdict)) ? KEEL_SENT
										: KEEL_BLOCKED;
}

void keel_rendezvous_moved(struct keel_endpoint *endpoint, struct keel_op *op)
{
	if (op->kind == KEEL_OP_RENDEZVOUS_SEND) {
		endpoint->link.stats.rendezvous_assists += !op->bulk.error;
		op->transmit = transmit_helped;
		keel_peer_submit(endpoint, &op->peer->replies, op);
		return;
	}
	if (op->bulk.error)
		op->copies = true;
	else
		op->offset += op->bulk.remote.length;
	advance(endpoint, op);
}

static struct keel_op *waiting_send(struct keel_endpoint *endpoint,
				    const struct keel_packet *packet, uint64_t id)
{
	struct keel_op *op = keel_op_named(endpoint, packet, id);

	return op && op->kind == KEEL_OP_RENDEZVOUS_SEND && !op->moving ? op : NULL;
}

enum keel_handling keel_rendezvous_help(struct keel_endpoint *endpoint,
					const struct keel_packet *packet)
{
	const struct keel_help *help = (const void *)packet->body;
	struct keel_op *op = waiting_send(endpoint, packet, help->id);
	struct iovec rest;

	if (!op)
		return KEEL_MALFORMED;
	rest = keel_buffers_at(&op->buffers, help->offset);
	if (help->window.length > rest.iov_len)
		return KEEL_MALFORMED;
	if (keel_link_take_offer(packet->peer, help->ticket, false)) {
		op->remote_id = help->reply_id;
		move(op, rest.iov_base, help->window, true);
	}
	return KEEL_HANDLED;
}

enum keel_handling keel_rendezvous_helped(struct keel_endpoint *endpoint,
					  const struct keel_packet *packet)
{
	const struct keel_verdict *verdict = (const void *)packet->body;
	struct keel_op *op = keel_op_named(endpoint, packet, verdict->id);

	if (!op || !op->awaits_help)
		return KEEL_MALFORMED;
	op->awaits_help = false;
	if (verdict->error)
		op->own_end = op->end;
	advance(endpoint, op);
	return KEEL_HANDLED;
}

static enum keel_outcome transmit_pulled(struct keel_endpoint *endpoint KEEL_UNUSED,
					 struct keel_op *op)
{
	while (op->offset < op->end)
		if (!keel_reply_send_data(op))
			return KEEL_BLOCKED;
	return KEEL_SENT;
}

enum keel_handling keel_rendezvous_pull(struct keel_endpoint *endpoint,
					const struct keel_packet *packet)
{
	const struct keel_pull *pull = (const void *)packet->body;
	struct keel_op *op = waiting_send(endpoint, packet, pull->id);

	if (!op || pull->offset >= pull->end || pull->end > op->buffers.length)
		return KEEL_MALFORMED;
	op->remote_id = pull->reply_id;
	op->offset = pull->offset;
	op->end = pull->end;
	op->transmit = transmit_pulled;
	keel_peer_submit(endpoint, &op->peer->streams, op);
	return KEEL_HANDLED;
}
