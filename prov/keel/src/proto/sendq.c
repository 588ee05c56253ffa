/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/sendq.h"

/* The deferred sends that a peer or connection may have even when the endpoint is at its limit. */
#define DEFERRED_SHARE 64

static bool is_fenced_off(const struct keel_endpoint_peer *peer, uint64_t flags,
			  const struct keel_op *op)
{
	return (flags & FI_FENCE) &&
	       (peer->initiated != op || peer->rma_in_flight || peer->unacknowledged.first);
}

/* A deferred send takes memory at both ends, so a paused sender may have only so many. */
static bool has_too_many_deferred(const struct keel_endpoint *endpoint,
				  const struct keel_endpoint_peer *peer, uint64_t flags)
{
	return keel_unlikely(endpoint->deferred_sends >= KEEL_SEND_QUEUE_SIZE) &&
	       (endpoint->calling ? endpoint->calling->deferred_sends : peer->deferred_sends) >=
		       DEFERRED_SHARE &&
	       (flags & (FI_MSG | FI_TAGGED)) && keel_peer_is_paused(&peer->core);
}

/* Overdue responses go first, or short packets would take all room as it comes free. */
static bool must_yield(struct keel_endpoint_peer *peer, const struct keel_op_queue *queue)
{
	bool to_reply = queue == &peer->requests && keel_sendq_is_due(peer, &peer->replies);
	bool to_stream = queue != &peer->streams && keel_sendq_is_due(peer, &peer->streams);

	/* Waiting does not help a response that lacks a bounce buffer. */
	return (to_reply || to_stream) && keel_peer_can_bounce(&peer->core);
}

static void start_waiting(const struct keel_endpoint_peer *peer, struct keel_op_queue *queue)
{
	queue->waiting_since = keel_peer_position(peer->core.lane.datapath, &peer->core);
}

/* False if there is no room for what the peer must know before a request of this front's. */
static KEEL_NOINLINE bool send_preamble(const struct keel_endpoint *endpoint,
					struct keel_endpoint_peer *peer,
					const struct keel_endpoint *front)
{
	struct keel_status channel = {front ? front->channel->remote_id : peer->outgoing_channel,
				      0};

	if (peer->owes_name &&
	    !keel_packet_send(peer, KEEL_INTRODUCTION, &endpoint->name, sizeof(endpoint->name)))
		return false;
	peer->owes_name = false;
	if (channel.id != peer->outgoing_channel &&
	    !keel_packet_send(peer, KEEL_CHANNEL, &channel, sizeof(channel)))
		return false;
	peer->outgoing_channel = channel.id;
	return true;
}

KEEL_INLINE bool lacks_preamble(const struct keel_endpoint *endpoint,
				struct keel_endpoint_peer *peer, const struct keel_endpoint *front)
{
	return keel_unlikely(peer->owes_name || front) && !send_preamble(endpoint, peer, front);
}

static void allow_fast_path(struct keel_endpoint_peer *peer)
{
	if (keel_peer_is_open(&peer->core) && !keel_sendq_has_queued(peer) && !peer->owes_name &&
	    !keel_peer_endpoint(&peer->core)->channels && !keel_peer_is_paused(&peer->core))
		peer->core.lane.fast_path = peer->core.lane.datapath;
}

int keel_sendq_admit(struct keel_endpoint *endpoint, fi_addr_t address, uint64_t flags,
		     uint32_t length, struct keel_endpoint_peer **result)
{
	int error = keel_endpoint_resolve(endpoint, address, result);
	struct keel_endpoint_peer *peer = *result;

	if (error)
		return error;
	if (!keel_peer_is_open(&peer->core))
		keel_peer_need(&peer->core);
	if (keel_peer_is_gone(&peer->core))
		return -peer->core.error;
	if (!keel_op_available(endpoint->engine))
		return -FI_ENOMEM;
	if (((flags & FI_COMPLETION) && keel_cq_is_full(endpoint->send_cq)) ||
	    has_too_many_deferred(endpoint, peer, flags))
		return -FI_EAGAIN;
	allow_fast_path(peer);
	if (!(flags & FI_INJECT))
		return (peer->requests.first || peer->rma_in_flight) &&
				       endpoint->queued_requests >= KEEL_SEND_QUEUE_SIZE
			       ? -FI_EAGAIN
			       : 0;
	/* An inject must leave now: MPIs take it as sent, and may not call again for hours. */
	if (!keel_peer_is_open(&peer->core) || peer->requests.first ||
	    is_fenced_off(peer, flags, NULL) || must_yield(peer, &peer->requests) ||
	    lacks_preamble(endpoint, peer, endpoint->calling) ||
	    !keel_packet_reserve(peer, length)) {
		peer->wait.refused = true;
		keel_demand_list(endpoint, peer);
		return -FI_EAGAIN;
	}
	return 0;
}

static enum keel_outcome attempt(struct keel_endpoint *endpoint, struct keel_op_queue *queue,
				 struct keel_op *op)
{
	struct keel_endpoint_peer *peer = op->peer;

	if (!keel_peer_is_open(&peer->core)) {
		keel_peer_need(&peer->core);
		return KEEL_BLOCKED;
	}
	if (must_yield(peer, queue) || (op->state == KEEL_OP_READY && keel_op_is_ours(op) &&
					lacks_preamble(endpoint, peer, op->front)))
		return KEEL_BLOCKED;
	if (queue != &peer->requests || op->state == KEEL_OP_SENDING)
		return op->transmit(endpoint, op);
	if (is_fenced_off(peer, op->flags, op))
		return KEEL_BLOCKED;
	if (op->flags & FI_FENCE) {
		peer->fenced = true;
		peer->fence_position = keel_peer_position(peer->core.lane.datapath, &peer->core);
	}
	return op->transmit(endpoint, op);
}

static void conclude(struct keel_endpoint *endpoint, struct keel_op *op, enum keel_outcome outcome)
{
	struct keel_endpoint_peer *peer = op->peer;

	if (outcome == KEEL_FINISHED) {
		keel_op_finish(endpoint, op);
	} else if (op->kind == KEEL_OP_SEND) {
		keel_op_unlink(endpoint, op);
		op->position = keel_peer_position(peer->core.lane.datapath, &peer->core);
		keel_op_queue_append(&peer->unacknowledged, op);
		keel_demand_list(endpoint, peer);
	} else {
		keel_demand_note(endpoint, peer);
	}
}

static void block(struct keel_endpoint *endpoint, struct keel_op_queue *queue, struct keel_op *op)
{
	struct keel_endpoint_peer *peer = op->peer;

	KEEL_ASSERT(op->state == KEEL_OP_READY || op->state == KEEL_OP_SENDING ||
		    op->state == KEEL_OP_SEND_FIN);
	endpoint->queued_requests += queue == &peer->requests;
	peer->core.lane.fast_path = KEEL_DATAPATH_NONE;
	keel_demand_note(endpoint, peer);
	if (peer->blocked)
		return;
	peer->blocked = true;
	peer->next_blocked = endpoint->blocked;
	endpoint->blocked = peer;
	endpoint->worker.interface.pending |= KEEL_PENDING_PROTOCOLS;
}

void keel_sendq_submit(struct keel_endpoint *endpoint, struct keel_op_queue *queue,
		       struct keel_op *op)
{
	enum keel_outcome outcome = queue->first ? KEEL_BLOCKED : attempt(endpoint, queue, op);

	if (outcome != KEEL_BLOCKED) {
		conclude(endpoint, op, outcome);
		return;
	}
	if (!queue->first)
		start_waiting(op->peer, queue);
	keel_op_queue_append(queue, op);
	block(endpoint, queue, op);
}

void keel_sendq_resubmit(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_op_queue *queue = &op->peer->requests;
	struct keel_op **place = queue->first && queue->first->state == KEEL_OP_SENDING
					 ? &queue->first->next
					 : &queue->first;

	op->flags &= ~FI_FENCE;
	op->next = *place;
	*place = op;
	if (!op->next)
		queue->last = op;
	block(endpoint, queue, op);
}

void keel_sendq_withdraw(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_op_queue *queue = &op->peer->requests;
	struct keel_op **place = &queue->first, *before = NULL;

	for (; *place != op; place = &before->next)
		before = *place;
	*place = op->next;
	if (queue->last == op)
		queue->last = before;
	endpoint->queued_requests--;
}

static bool drain(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
		  struct keel_op_queue *queue)
{
	bool worked = false;

	while (queue->first) {
		size_t offset = queue->first->offset;
		enum keel_outcome outcome = attempt(endpoint, queue, queue->first);

		worked |= outcome != KEEL_BLOCKED || queue->first->offset != offset;
		if (outcome == KEEL_BLOCKED)
			break;
		endpoint->queued_requests -= queue == &peer->requests;
		conclude(endpoint, keel_op_queue_take(queue), outcome);
	}
	if (worked)
		start_waiting(peer, queue);
	return worked;
}

static bool drain_all(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	bool worked = false, again;

	/* A queue that yielded to another may find room left, and no event would report that. */
	do {
		again = drain(endpoint, peer, &peer->replies);
		again |= drain(endpoint, peer, &peer->requests);
		again |= drain(endpoint, peer, &peer->streams);
		worked |= again;
	} while (again && (peer->replies.first || peer->requests.first));
	return worked;
}

bool keel_sendq_retry_blocked(struct keel_endpoint *endpoint)
{
	struct keel_endpoint_peer *waiting = endpoint->blocked, *peer, *next;
	struct keel_endpoint_peer *still_blocked = NULL, **end = &still_blocked;
	bool worked = false;

	/* A request that ends may start one for another peer, which then joins the list. */
	endpoint->blocked = NULL;
	for (peer = waiting; peer; peer = next) {
		next = peer->next_blocked;
		worked |= drain_all(endpoint, peer);
		peer->blocked = keel_sendq_has_queued(peer);
		if (peer->blocked) {
			*end = peer;
			end = &peer->next_blocked;
		} else {
			allow_fast_path(peer);
		}
	}
	*end = endpoint->blocked;
	endpoint->blocked = still_blocked;
	if (!endpoint->blocked)
		endpoint->worker.interface.pending &= ~KEEL_PENDING_PROTOCOLS;
	return worked;
}

KEEL_INLINE bool is_acknowledged(const struct keel_endpoint_peer *peer, const struct keel_op *op)
{
	return op && keel_peer_has_acknowledged(&peer->core, op->position);
}

void keel_sendq_acknowledged(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	struct keel_op_queue *queue = &peer->unacknowledged;
	struct keel_op *first = queue->first, *last = NULL;
	size_t count = 0;

	/* The CQ links requests as this queue does, so those that want an entry move at once. */
	for (struct keel_op *op = first; is_acknowledged(peer, op) && (op->flags & FI_COMPLETION);
	     op = op->next) {
		last = op;
		count++;
	}
	if (last && endpoint->send_cq->share.engine && !endpoint->closing) {
		queue->first = last->next;
		*endpoint->send_count += count;
		keel_cq_append_chain(endpoint->send_cq, first, last, count);
	}
	while (is_acknowledged(peer, queue->first))
		keel_op_complete(endpoint, keel_op_queue_take(queue));
	peer->core.session.awaits_ack = queue->first;
}
