/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/reply.h"

bool keel_reply_send_data(struct keel_op *op)
{
	struct keel_endpoint_peer *peer = op->peer;
	bool is_long = op->end > KEEL_MAX_PAYLOAD;

	while (op->offset < op->end) {
		struct keel_data data = {op->remote_id, op->offset};
		uint32_t position = keel_peer_position(peer->core.lane.datapath, &peer->core);

		/* A long response leaves room for the application's small messages. */
		if (is_long && !keel_sendq_is_due(peer, &peer->streams) &&
		    !keel_peer_has_headroom(&peer->core))
			return false;
		if (!keel_packet_send_part(op, KEEL_DATA, &data, sizeof(data), false))
			return false;
		/* The response's own DATA must not count towards keel_sendq_is_due(). */
		if (is_long)
			peer->streams.waiting_since +=
				keel_peer_position(peer->core.lane.datapath, &peer->core) -
				position;
	}
	return true;
}

enum keel_outcome keel_reply_transmit_fin(struct keel_endpoint *endpoint KEEL_UNUSED,
					  struct keel_op *op)
{
	struct keel_status status = {op->remote_id, op->status};
	uint8_t type = op->kind == KEEL_OP_NOTICE ? op->notice : KEEL_FIN;

	return keel_packet_send_inline(op->peer, type, &status, sizeof(status)) ? KEEL_FINISHED
										: KEEL_BLOCKED;
}

void keel_reply_send_fin(struct keel_endpoint *endpoint, struct keel_op *op, int status)
{
	op->state = KEEL_OP_SEND_FIN;
	op->status = status;
	op->transmit = keel_reply_transmit_fin;
	if (keel_likely(!op->peer->blocked && keel_peer_is_open(&op->peer->core) &&
			op->transmit(endpoint, op) == KEEL_FINISHED))
		keel_op_finish(endpoint, op);
	else
		keel_sendq_submit(endpoint, &op->peer->replies, op);
}

struct keel_op *keel_reply_new_notice(struct keel_endpoint *endpoint, enum keel_packet_type type,
				      uint64_t id)
{
	struct keel_op *op;

	if (!keel_op_available(endpoint->engine))
		return NULL;
	op = keel_op_new(endpoint->engine, KEEL_OP_NOTICE, NULL, 0, 0);
	op->notice = type;
	op->remote_id = id;
	op->state = KEEL_OP_SEND_FIN;
	op->transmit = keel_reply_transmit_fin;
	return op;
}

void keel_reply_send_notice(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
			    struct keel_op *notice)
{
	keel_op_link(notice, peer);
	keel_sendq_submit(endpoint, &peer->replies, notice);
}

enum keel_handling keel_reply_data_arrived(struct keel_endpoint *endpoint,
					   const struct keel_packet *packet)
{
	const struct keel_data *data = (const void *)packet->body;
	struct keel_op *op = keel_op_find(endpoint, packet, data->id);
	size_t length = packet->length - sizeof(*data);

	if (!op || op->state != KEEL_OP_WAIT_DATA || data->offset != op->offset ||
	    length > op->end - op->offset)
		return KEEL_MALFORMED;
	keel_op_scatter(endpoint, op, data + 1, length);
	if (op->offset < op->end)
		return KEEL_HANDLED;
	if (op->kind == KEEL_OP_RENDEZVOUS_RECEIVE)
		keel_reply_send_fin(endpoint, op, 0);
	else
		keel_op_finish(endpoint, op);
	return KEEL_HANDLED;
}

/* The peer has moved device memory by itself, or has failed. False if the request goes on. */
static KEEL_NOINLINE bool conclude_on_gpu(struct keel_endpoint *endpoint, struct keel_op *op,
					  int error)
{
	if (op->kind == KEEL_OP_RENDEZVOUS_SEND) {
		size_t bytes =
			error ? 0 : keel_buffers_gpu_bytes(&op->buffers, 0, op->send.exposed);

		if (op->send.rts_flags & KEEL_BY_IPC)
			KEEL_COUNT_DEVICE_BYTES(endpoint, ipc, bytes);
		else
			KEEL_COUNT_DEVICE_BYTES(endpoint, direct, bytes);
	} else if (op->rma.access.has & KEEL_BY_IPC) {
		op->rma.access.has &= ~KEEL_BY_IPC;
		KEEL_COUNT_DEVICE_BYTES(endpoint, ipc, error ? 0 : op->end);
		if (error == FI_EOPNOTSUPP) {
			op->state = KEEL_OP_READY;
			keel_sendq_resubmit(endpoint, op);
			return false;
		}
	}
	return true;
}

enum keel_handling keel_reply_fin_arrived(struct keel_endpoint *endpoint,
					  const struct keel_packet *packet)
{
	const struct keel_status *status = (const void *)packet->body;
	struct keel_op *op = keel_op_find(endpoint, packet, status->id);

	/* A read or a fetching atomic that is refused gets FIN in the place of DATA. */
	if (!op || status->error > INT_MAX ||
	    !(op->state == KEEL_OP_WAIT_FIN ||
	      (op->state == KEEL_OP_WAIT_DATA && op->kind == KEEL_OP_RMA)))
		return KEEL_MALFORMED;
	if (keel_unlikely(op->buffers.on_gpu) && !conclude_on_gpu(endpoint, op, (int)status->error))
		return KEEL_HANDLED;
	if (status->error)
		op->error = (int)status->error;
	if (op->kind == KEEL_OP_RENDEZVOUS_SEND && (op->send.rts_flags & KEEL_FENCED) && !op->error)
		op->state = KEEL_OP_WAIT_MATCHED;
	else
		keel_op_finish(endpoint, op);
	return KEEL_HANDLED;
}
