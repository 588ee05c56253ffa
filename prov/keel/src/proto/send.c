/* SPDX-License-Identifier: BSD-2-Clause */
/* Chooses a message's protocol, and sends the eager ones. */
#include "proto/send.h"

#include <stdlib.h>

#include "proto/rendezvous.h"

#define DEFERRED_INTERVAL (20 * KEEL_MILLISECOND)

static bool is_injected(const struct keel_op *op)
{
	return (op->flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT;
}

static void finish_deferred(struct keel_endpoint *endpoint, struct keel_op *op,
			    struct keel_endpoint_peer *peer)
{
	endpoint->deferred_sends--;
	peer->deferred_sends--;
	if (op->front)
		op->front->deferred_sends--;
	/* As for an eager inject, it is no error that the peer closed before receiving it. */
	if (is_injected(op) && op->error == FI_ECONNRESET) {
		free(op->explanation);
		op->error = 0;
	}
	keel_op_complete(endpoint, op);
}

static void count_as_deferred(struct keel_endpoint *endpoint, struct keel_op *op)
{
	endpoint->deferred_sends++;
	op->peer->deferred_sends++;
	if (op->front)
		op->front->deferred_sends++;
	op->finish = finish_deferred;
}

/* After an inject an MPI may stop polling, so the service thread answers the receiver's CTS. */
static void serve_deferred(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, deferred_timer);

	if (endpoint->worker.owner->progress(&endpoint->worker))
		keel_demand_serve(endpoint);
	if (endpoint->deferred_sends)
		keel_timer_start(keel_endpoint_service(endpoint), timer, DEFERRED_INTERVAL);
}

/* Turns an eager send to a peer that has paused us into a rendezvous. False if memory is short. */
static KEEL_COLD bool defer(struct keel_endpoint *endpoint, struct keel_op *op)
{
	if (op->flags & FI_INJECT) {
		if (!keel_op_copy_buffers(op))
			return false;
		endpoint->deferred_timer.expired = serve_deferred;
		if (!endpoint->deferred_timer.due)
			keel_timer_start(keel_endpoint_service(endpoint), &endpoint->deferred_timer,
					 DEFERRED_INTERVAL);
	}
	count_as_deferred(endpoint, op);
	op->kind = KEEL_OP_RENDEZVOUS_SEND;
	op->send.rts_flags = KEEL_DEFERRED;
	op->transmit = keel_rendezvous_transmit_rts;
	return true;
}

static enum keel_outcome transmit_eager(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_envelope envelope = keel_send_envelope(op);
	bool awaits_ack = keel_send_awaits_ack(op->peer->core.lane.datapath, op->flags);
	uint8_t header[2 * sizeof(uint64_t)];
	bool sent;

	if (op->state == KEEL_OP_READY && keel_peer_is_paused(&op->peer->core) &&
	    defer(endpoint, op))
		return op->transmit(endpoint, op);
	if (envelope.length <= KEEL_MAX_PAYLOAD) {
		bool injected = is_injected(op) && !awaits_ack;

		keel_eager_write_header(header, envelope.has, envelope.tag, envelope.data);
		sent = keel_packet_send_part(op, envelope.has | (injected ? KEEL_INJECTED : 0),
					     header, keel_eager_header_size(envelope.has),
					     awaits_ack);
	} else {
		sent = keel_packet_send_stream(op, KEEL_FIRST_FRAGMENT, &envelope, sizeof(envelope),
					       awaits_ack);
	}
	if (!sent)
		return op->error ? KEEL_FINISHED : KEEL_BLOCKED;
	return awaits_ack ? KEEL_SENT : KEEL_FINISHED;
}

static void count(struct keel_stats *stats, size_t length, bool rendezvous)
{
	if (rendezvous) {
		stats->rendezvous_sends++;
		stats->rendezvous_bytes += length;
	} else if (length > KEEL_MAX_PAYLOAD) {
		stats->segmented_sends++;
		stats->segmented_bytes += length;
	} else {
		stats->eager_sends++;
		stats->eager_bytes += length;
	}
}

KEEL_INLINE bool is_long(const struct keel_engine *engine, const struct keel_endpoint_peer *peer,
			 const struct keel_buffers *buffers)
{
	const struct keel_params *params = &engine->resources.params;
	size_t length = buffers->length;

	if (keel_unlikely(buffers->on_gpu))
		return length > MIN(params->eager_limit != KEEL_AUTO
					    ? params->eager_limit
					    : keel_peer_eager_limit(&peer->core),
				    KEEL_STAGE_SIZE);
	if (params->eager_limit != KEEL_AUTO)
		return length > params->eager_limit;
	if (length <= keel_peer_eager_limit(&peer->core))
		return false;
	/* Unlike a rendezvous, a copy needs our progress while the application computes. */
	return length > KEEL_CHOICE_CEILING || !params->background_progress ||
	       !(keel_peer_copied_classes(&peer->core) >> keel_choice_class(length) & 1);
}

/* Needs keel_op_available(). */
KEEL_INLINE struct keel_op *new_send(struct keel_endpoint *endpoint, bool rendezvous,
				     const struct keel_request *request)
{
	struct keel_op *op =
		keel_op_new(endpoint->engine, rendezvous ? KEEL_OP_RENDEZVOUS_SEND : KEEL_OP_SEND,
			    request->context, FI_SEND | (request->flags & (FI_MSG | FI_TAGGED)),
			    request->flags);

	op->front = endpoint->calling;
	op->entry.tag = request->tag;
	op->entry.data = request->data;
	op->send.rts_flags = op->send.iov_count = op->send.registration_count =
		op->send.cancelling = 0;
	op->end = request->buffers.length;
	op->transmit = rendezvous ? keel_rendezvous_transmit_rts : transmit_eager;
	keel_buffers_copy(&op->buffers, &request->buffers);
	return op;
}

static KEEL_NOINLINE ssize_t admit_and_submit(struct keel_endpoint *endpoint,
					      const struct keel_request *request)
{
	size_t length = request->buffers.length;
	uint64_t flags = request->flags;
	bool rendezvous = flags & FI_MATCH_COMPLETE;
	size_t injected_packet =
		rendezvous ? sizeof(struct keel_rts)
			   : keel_eager_header_size(keel_has_of_flags(flags)) + length;
	struct keel_endpoint_peer *peer;
	struct keel_op *op;
	int error;

	if ((flags & FI_INJECT) && length > KEEL_INJECT_SIZE)
		return -FI_EMSGSIZE;
	error = keel_sendq_admit(endpoint, request->address, flags, injected_packet, &peer);
	if (error)
		return error;
	rendezvous |= !(flags & FI_INJECT) && is_long(endpoint->engine, peer, &request->buffers);
	op = new_send(endpoint, rendezvous, request);
	if (rendezvous && (flags & FI_INJECT) && !keel_op_copy_buffers(op)) {
		keel_pool_put(&endpoint->engine->ops, op);
		return -FI_ENOMEM;
	}
	count(&endpoint->worker.interface.stats, length, rendezvous);
	keel_op_link(op, peer);
	if (rendezvous && keel_peer_is_paused(&peer->core))
		count_as_deferred(endpoint, op);
	if (rendezvous && (flags & FI_FENCE) && (flags & FI_MATCH_COMPLETE))
		op->send.rts_flags = KEEL_FENCED;
	keel_sendq_submit(endpoint, &peer->requests, op);
	return 0;
}

static KEEL_COLD ssize_t inject_from_gpu(struct keel_endpoint *endpoint,
					 struct keel_request request)
{
	uint8_t room[KEEL_INJECT_SIZE];
	int error = keel_gpu_take_inject(endpoint, &request.buffers, room);

	return error ? error : admit_and_submit(endpoint, &request);
}

/* A long send to a peer with empty send queues skips the admission, and sends its RTS at once. */
ssize_t keel_send(struct keel_endpoint *endpoint, const struct keel_request *request)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_at(endpoint, request->address);
	struct keel_op *op;

	if (!peer || !is_long(endpoint->engine, peer, &request->buffers) ||
	    !peer->core.lane.fast_path || (request->flags & (FI_INJECT | FI_FENCE)) ||
	    !endpoint->engine->ops.free || keel_cq_is_full(endpoint->send_cq))
		return keel_unlikely(request->buffers.on_gpu && (request->flags & FI_INJECT))
			       ? inject_from_gpu(endpoint, *request)
			       : admit_and_submit(endpoint, request);
	op = new_send(endpoint, true, request);
	count(&endpoint->worker.interface.stats, op->end, true);
	keel_op_link(op, peer);
	if (keel_unlikely(keel_rendezvous_transmit_rts(endpoint, op) == KEEL_BLOCKED))
		keel_sendq_submit(endpoint, &peer->requests, op);
	keel_demand_note(endpoint, peer);
	return 0;
}
