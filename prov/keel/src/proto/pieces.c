/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/pieces.h"

#include <stdlib.h>

#include "proto/rendezvous.h"
#include "proto/resolve.h"
#include "proto/rma.h"

/* The wire is idle while the first piece and the last are copied, so those are short. */
#define SHORTEST_PIECE (KEEL_PIECE_SIZE / 4)
/* One is copied, one waits for its answer, and two keep the wire busy. */
#define PIECES_PER_PEER 4
/* Past this each peer gets one, so that a peer that stalls holds up no other. */
#define PIECES_PER_ENDPOINT 32

// NOLINTNEXTLINE(misc-redundant-expression): the two are equal, but set apart
_Static_assert(KEEL_PIECE_SIZE <= KEEL_STAGE_SIZE, "a piece fits a staging buffer");

/* Needs keel_op_available(). NULL if there is no staging buffer. */
static struct keel_op *new_piece(struct keel_endpoint *endpoint, struct keel_op *whole,
				 enum keel_op_kind kind, size_t offset, size_t length)
{
	struct keel_buffers slice = keel_buffers_slice(&whole->buffers, offset, length);
	struct keel_stage *stage = NULL;
	struct keel_op *piece;

	if (slice.on_gpu) {
		stage = keel_stage_take(&endpoint->engine->copier, keel_buffers_first_gpu(&slice));
		if (!stage)
			return NULL;
		KEEL_COUNT_DEVICE_BYTES(endpoint, staged,
					keel_buffers_gpu_bytes(&slice, 0, length));
		keel_buffers_set(&slice, stage->bytes, length);
	}
	piece = keel_op_new(endpoint->engine, kind, NULL, 0, 0);
	piece->buffers = slice;
	piece->end = length;
	piece->gpu.whole = whole;
	piece->gpu.offset = offset;
	piece->gpu.stage = stage;
	whole->gpu.unfinished++;
	return piece;
}

/* Returns its whole, which takes over its error. */
static struct keel_op *free_piece(struct keel_endpoint *endpoint, struct keel_op *piece)
{
	struct keel_op *whole = piece->gpu.whole;

	if (piece->gpu.stage)
		keel_stage_put(&endpoint->engine->copier, piece->gpu.stage);
	if (piece->error && whole->kind == KEEL_OP_REMOTE_RMA) {
		whole->status = piece->error;
		keel_op_silence(whole);
		free(piece->explanation);
	} else if (piece->error && !whole->status) {
		whole->status = whole->error = piece->error;
		whole->overflow = 0;
		whole->explanation = piece->explanation;
	} else {
		free(piece->explanation);
	}
	whole->gpu.unfinished--;
	keel_pool_put(&endpoint->engine->ops, piece);
	return whole;
}

static struct keel_copy_job job_for(const struct keel_op *piece, bool into_buffers)
{
	return (struct keel_copy_job){&piece->gpu.whole->buffers, piece->gpu.offset,
				      piece->gpu.stage->bytes, piece->end, into_buffers};
}

/* A piece that has failed is only announced, and gets no FIN. */
static enum keel_outcome transmit_piece(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct {
		struct keel_piece piece;
		struct keel_remote_iov iovs[KEEL_IOV_LIMIT];
	} KEEL_PACKED packet;
	size_t iovs_size;

	if (!op->id && !op->error)
		keel_rendezvous_offer(endpoint, op);
	iovs_size = op->send.iov_count * sizeof(*packet.iovs);
	packet.piece = (struct keel_piece){op->gpu.whole->remote_id, op->id, op->gpu.offset,
					   op->end, op->error};
	memcpy(packet.iovs, op->send.iovs, iovs_size);
	if (!keel_packet_send(op->peer, KEEL_PIECE, &packet, sizeof(packet.piece) + iovs_size))
		return KEEL_BLOCKED;
	op->state = KEEL_OP_WAIT_FIN;
	return op->error ? KEEL_FINISHED : KEEL_SENT;
}

static void announce(struct keel_endpoint *endpoint, struct keel_op *piece)
{
	keel_sendq_submit(endpoint, &piece->peer->replies, piece);
}

static void finish_outgoing(struct keel_endpoint *endpoint, struct keel_op *piece,
			    struct keel_endpoint_peer *peer);

/* A region may be closed and freed between two calls, so no copy from one is left under way. */
static void fill_and_announce(struct keel_endpoint *endpoint, struct keel_op *piece)
{
	struct keel_copy_job job = job_for(piece, false);
	const char *fault;

	if (piece->gpu.whole->kind == KEEL_OP_REMOTE_RMA) {
		if ((fault = keel_copier_copy(&endpoint->engine->copier, &job)))
			keel_gpu_fail(piece, fault);
	} else if (keel_gpu_start_copy(endpoint, piece, &job, KEEL_STREAM_OUT, announce)) {
		return;
	}
	announce(endpoint, piece);
}

/* Once a piece has failed, one more stands for all the rest. */
static void start_next(struct keel_endpoint *endpoint, struct keel_gpu_peer *state)
{
	struct keel_op *whole = state->pulled.first, *piece = NULL;
	size_t offset = whole->offset, rest = whole->end - offset;
	size_t length = MIN(MAX(MIN(offset, rest / 2) / SHORTEST_PIECE, 1) * SHORTEST_PIECE,
			    MIN(rest, KEEL_PIECE_SIZE));

	keel_rma_resolve_again(endpoint->engine, whole, FI_REMOTE_READ);
	if (!whole->status)
		piece = new_piece(endpoint, whole, KEEL_OP_RENDEZVOUS_SEND, offset, length);
	if (!piece) {
		piece = new_piece(endpoint, whole, KEEL_OP_RENDEZVOUS_SEND, offset, 0);
		piece->error = whole->status ? whole->status : FI_ENOMEM;
		piece->end = rest;
	}
	whole->offset += piece->end;
	if (whole->offset == whole->end)
		keel_op_queue_take(&state->pulled);
	memset(&piece->send, 0, sizeof(piece->send));
	piece->transmit = transmit_piece;
	piece->finish = finish_outgoing;
	keel_op_link(piece, state->peer);
	state->pieces++;
	endpoint->gpu.pieces++;
	if (piece->gpu.stage)
		fill_and_announce(endpoint, piece);
	else
		announce(endpoint, piece);
}

/* It is called with a request free, so a peer that has work always has a piece under way. */
static void start_pieces(struct keel_endpoint *endpoint, struct keel_gpu_peer *state)
{
	/* A piece that fails can finish at once, and this loop then goes on in its place. */
	if (state->is_starting)
		return;
	state->is_starting = true;
	while (state->pulled.first &&
	       state->pieces < (endpoint->gpu.pieces < PIECES_PER_ENDPOINT ? PIECES_PER_PEER : 1) &&
	       keel_op_available(endpoint->engine))
		start_next(endpoint, state);
	state->is_starting = false;
	if (!state->pieces && !state->pulled.first && !state->exports.count &&
	    !state->mappings.count)
		keel_gpu_peer_free(endpoint, state->peer);
}

static void finish_outgoing(struct keel_endpoint *endpoint, struct keel_op *piece,
			    struct keel_endpoint_peer *peer)
{
	struct keel_op *whole = free_piece(endpoint, piece);

	peer->gpu->pieces--;
	endpoint->gpu.pieces--;
	if (keel_peer_is_gone(&peer->core))
		return;
	if (!whole->gpu.unfinished && whole->offset == whole->end) {
		whole->state = KEEL_OP_WAIT_FIN;
		if (whole->kind == KEEL_OP_REMOTE_RMA)
			keel_op_finish(endpoint, whole);
	}
	start_pieces(endpoint, peer->gpu);
}

static void send_in_pieces(struct keel_endpoint *endpoint, struct keel_op *op)
{
	op->state = KEEL_OP_WAIT_PIECES;
	op->gpu.unfinished = 0;
	keel_op_queue_append(&op->peer->gpu->pulled, op);
	keel_demand_note(endpoint, op->peer);
	start_pieces(endpoint, op->peer->gpu);
}

bool keel_pieces_answer_read(struct keel_endpoint *endpoint, struct keel_op *op)
{
	if (op->status || op->end <= 2 * SHORTEST_PIECE || op->buffers.count != 1 ||
	    !keel_op_available(endpoint->engine) || !keel_gpu_peer(endpoint, op->peer))
		return false;
	send_in_pieces(endpoint, op);
	return true;
}

enum keel_handling keel_pull_arrived(struct keel_endpoint *endpoint,
				     const struct keel_packet *packet)
{
	const struct keel_cts *pull = (const void *)packet->body;
	struct keel_op *op = keel_rendezvous_asked(endpoint, packet);

	/* The pieces themselves are in host memory at both ends. */
	if (!op || op->finish == finish_outgoing)
		return KEEL_MALFORMED;
	if (!keel_op_available(endpoint->engine) || !keel_gpu_peer(endpoint, op->peer))
		return KEEL_RETRY;
	op->remote_id = pull->reply_id;
	op->offset = pull->offset;
	op->end = pull->end;
	op->send.exposed = MIN(op->send.exposed, op->offset);
	send_in_pieces(endpoint, op);
	return KEEL_HANDLED;
}

static void answer_if_whole(struct keel_endpoint *endpoint, struct keel_op *whole)
{
	if (whole->gpu.unfinished || whole->offset < whole->end ||
	    keel_peer_is_gone(&whole->peer->core))
		return;
	if (whole->kind == KEEL_OP_RMA)
		keel_op_finish(endpoint, whole);
	else
		keel_reply_send_fin(endpoint, whole, whole->status);
}

static void finish_stored(struct keel_endpoint *endpoint, struct keel_op *piece,
			  struct keel_endpoint_peer *peer KEEL_UNUSED)
{
	answer_if_whole(endpoint, free_piece(endpoint, piece));
}

/* The piece has had its FIN, so the sender reuses its staging buffer while we empty ours. */
static void finish_incoming(struct keel_endpoint *endpoint, struct keel_op *piece,
			    struct keel_endpoint_peer *peer)
{
	struct keel_copy_job job;

	if (!piece->gpu.stage || keel_peer_is_gone(&peer->core)) {
		finish_stored(endpoint, piece, peer);
		return;
	}
	job = job_for(piece, true);
	piece->finish = finish_stored;
	keel_op_link(piece, peer);
	if (!keel_gpu_start_copy(endpoint, piece, &job, KEEL_STREAM_IN, keel_op_finish))
		keel_op_finish(endpoint, piece);
}

/* The target of a read chooses between DATA and pieces. */
static bool is_unanswered_read(const struct keel_op *op)
{
	return op->kind == KEEL_OP_RMA && (op->entry.flags & FI_RMA) &&
	       op->state == KEEL_OP_WAIT_DATA && !op->offset;
}

static bool fits(const struct keel_op *whole, const struct keel_piece *piece, size_t iovs_size)
{
	return whole && (whole->kind == KEEL_OP_RENDEZVOUS_RECEIVE || whole->kind == KEEL_OP_RMA) &&
	       whole->state == KEEL_OP_WAIT_PIECES && piece->length &&
	       piece->length <= whole->end - whole->offset &&
	       piece->offset <= whole->end - piece->length && piece->error <= INT_MAX &&
	       (piece->error || (piece->reply_id && piece->length <= KEEL_PIECE_SIZE)) &&
	       keel_rendezvous_are_iovs(iovs_size);
}

enum keel_handling keel_piece_arrived(struct keel_endpoint *endpoint,
				      const struct keel_packet *packet)
{
	const struct keel_piece *header = (const void *)packet->body;
	struct keel_op *whole = keel_op_find(endpoint, packet, header->id), *piece;
	size_t iovs_size = packet->length - sizeof(*header);

	if (whole && is_unanswered_read(whole)) {
		whole->state = KEEL_OP_WAIT_PIECES;
		whole->gpu.unfinished = 0;
	}
	if (!fits(whole, header, iovs_size))
		return KEEL_MALFORMED;
	if (header->error) {
		if (!whole->status) {
			whole->status = whole->error = (int)header->error;
			whole->overflow = 0;
			if (header->error != FI_EACCES)
				whole->explanation =
					strdup("the sender could not copy its device memory");
		}
		whole->offset += header->length;
		answer_if_whole(endpoint, whole);
		return KEEL_HANDLED;
	}
	if (!keel_op_available(endpoint->engine) ||
	    !(piece = new_piece(endpoint, whole, KEEL_OP_RECEIVE, header->offset, header->length)))
		return KEEL_RETRY;
	whole->offset += header->length;
	piece->finish = finish_incoming;
	keel_rendezvous_fetch(endpoint, piece,
			      &(struct keel_message){.peer = whole->peer,
						     .envelope.flags = KEEL_IS_PIECE,
						     .content = (const uint8_t *)(header + 1),
						     .content_size = iovs_size,
						     .remote_id = header->reply_id});
	return KEEL_HANDLED;
}

static void abandon_in(struct keel_endpoint *endpoint, struct keel_op *list)
{
	struct keel_op *op, *next;

	DL_FOREACH_SAFE2(list, op, next, peer_next)
		if (op->finish == finish_outgoing || op->finish == finish_incoming ||
		    op->finish == finish_stored)
			keel_op_finish(endpoint, op);
}

void keel_pieces_abandon(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	abandon_in(endpoint, peer->initiated);
	abandon_in(endpoint, peer->served);
}
