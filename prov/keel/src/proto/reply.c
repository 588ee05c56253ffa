/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/reply.h"

bool keel_reply_send_data(struct keel_op *op)
{
	struct keel_data data = {op->remote_id, op->offset};
	struct keel_peer *peer = op->peer;
	uint32_t position = keel_link_position(peer->link.path, &peer->link);
	bool is_long = op->end > KEEL_MAX_PAYLOAD;

	/* A long answer must not keep the application's small messages out. */
	if (is_long && !keel_peer_is_due(peer, &peer->streams) &&
	    !keel_link_has_headroom(&peer->link))
		return false;
	if (!keel_peer_send_part(op, KEEL_DATA, &data, sizeof(data), false))
		return false;
	/* Its own packets do not make it due. */
	if (is_long)
		peer->streams.waiting_since +=
			keel_link_position(peer->link.path, &peer->link) - position;
	return true;
}

enum keel_outcome keel_reply_transmit_done(struct keel_endpoint *endpoint KEEL_UNUSED,
					   struct keel_op *op)
{
	struct keel_verdict verdict = {op->remote_id, op->verdict};

	return keel_peer_send_inline(op->peer, KEEL_DONE, &verdict, sizeof(verdict)) ? KEEL_FINISHED
										     : KEEL_BLOCKED;
}

void keel_reply_done(struct keel_endpoint *endpoint, struct keel_op *op, int verdict)
{
	op->settled = true;
	op->verdict = verdict;
	op->transmit = keel_reply_transmit_done;
	if (keel_likely(!op->peer->blocked && keel_link_is_open(&op->peer->link) &&
			op->transmit(endpoint, op) == KEEL_FINISHED))
		keel_op_finish(endpoint, op);
	else
		keel_peer_submit(endpoint, &op->peer->replies, op);
}

static enum keel_outcome transmit_notice(struct keel_endpoint *endpoint KEEL_UNUSED,
					 struct keel_op *op)
{
	struct keel_verdict verdict = {op->remote_id, op->verdict};

	return keel_peer_send(op->peer, op->notice, &verdict, sizeof(verdict)) ? KEEL_FINISHED
									       : KEEL_BLOCKED;
}

struct keel_op *keel_reply_new_notice(struct keel_endpoint *endpoint, enum keel_packet_type type,
				      uint64_t id)
{
	struct keel_op *op;

	if (!keel_op_available(endpoint->domain))
		return NULL;
	op = keel_op_new(endpoint->domain, KEEL_OP_REMOTE_ACCESS, NULL, 0, 0);
	op->notice = type;
	op->remote_id = id;
	op->settled = true;
	op->transmit = transmit_notice;
	return op;
}

void keel_reply_send_notice(struct keel_endpoint *endpoint, struct keel_peer *peer,
			    struct keel_op *notice)
{
	keel_op_tie(notice, peer);
	keel_peer_submit(endpoint, &peer->replies, notice);
}

enum keel_handling keel_reply_data_arrived(struct keel_endpoint *endpoint,
					   const struct keel_packet *packet)
{
	const struct keel_data *data = (const void *)packet->body;
	struct keel_op *op = keel_op_named(endpoint, packet, data->id);
	size_t length = packet->length - sizeof(*data);

	if (!op || !op->awaits_data || data->offset != op->offset || length > op->end - op->offset)
		return KEEL_MALFORMED;
	keel_scatter(&op->buffers, op->offset, data + 1, length);
	op->offset += length;
	if (op->offset < op->end)
		return KEEL_HANDLED;
	if (op->kind == KEEL_OP_RENDEZVOUS_RECEIVE)
		keel_reply_done(endpoint, op, 0);
	else
		keel_op_finish(endpoint, op);
	return KEEL_HANDLED;
}

enum keel_handling keel_reply_done_arrived(struct keel_endpoint *endpoint,
					   const struct keel_packet *packet)
{
	const struct keel_verdict *verdict = (const void *)packet->body;
	struct keel_op *op = keel_op_named(endpoint, packet, verdict->id);

	if (!op || op->moving || (op->kind != KEEL_OP_RENDEZVOUS_SEND && op->kind != KEEL_OP_RMA) ||
	    verdict->error > INT_MAX)
		return KEEL_MALFORMED;
	op->error = (int)verdict->error;
	if (keel_unlikely(op->awaits_matches) && !op->error)
		op->taken = true;
	else
		keel_op_finish(endpoint, op);
	return KEEL_HANDLED;
}
