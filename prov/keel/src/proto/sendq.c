/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/sendq.h"

/* A peer may have this many deferred sends even when the endpoint is at its limit for them. */
#define DEFERRED_SHARE 64

static bool is_fenced_off(const struct keel_peer *peer, uint64_t flags, const struct keel_op *op)
{
	return (flags & FI_FENCE) && (peer->initiated != op || peer->unacknowledged.first);
}

/* A deferred send takes memory at both ends, so a held sender may have only so many. */
static bool is_held_back(const struct keel_endpoint *endpoint, const struct keel_peer *peer,
			 uint64_t flags)
{
	return keel_unlikely(endpoint->deferred_sends >= KEEL_SEND_QUEUE_SIZE) &&
	       peer->deferred_sends >= DEFERRED_SHARE && (flags & (FI_MSG | FI_TAGGED)) &&
	       keel_link_is_held(&peer->link);
}

/* Overdue responses go first, or short packets would take all room as it comes free. */
static bool must_give_way(struct keel_peer *peer, const struct keel_op_queue *queue)
{
	bool to_reply = queue == &peer->requests && keel_peer_is_due(peer, &peer->replies);
	bool to_stream = queue != &peer->streams && keel_peer_is_due(peer, &peer->streams);

	/* Waiting does not help a response that lacks a bounce buffer. */
	return (to_reply || to_stream) && keel_link_can_bounce(&peer->link);
}

static void start_waiting(const struct keel_peer *peer, struct keel_op_queue *queue)
{
	queue->waiting_since = keel_link_position(peer->link.path, &peer->link);
}

static void allow_quick_path(const struct keel_endpoint *endpoint, struct keel_peer *peer)
{
	if (!endpoint->counters[KEEL_COUNT_SEND] && keel_link_is_open(&peer->link) &&
	    !keel_peer_has_queued(peer) && !keel_link_is_held(&peer->link))
		peer->link.quick_path = peer->link.path;
}

int keel_peer_admit(struct keel_endpoint *endpoint, fi_addr_t address, uint64_t flags,
		    uint32_t length, struct keel_peer **result)
{
	int error = keel_peer_resolve(endpoint, address, result);
	struct keel_peer *peer = *result;

	if (error)
		return error;
	if (!keel_link_is_open(&peer->link))
		keel_link_need(&peer->link);
	if (keel_link_is_gone(&peer->link))
		return -peer->link.error;
	if (!keel_op_available(endpoint->domain))
		return -FI_ENOMEM;
	if (((flags & FI_COMPLETION) && keel_cq_is_full(endpoint->send_cq)) ||
	    is_held_back(endpoint, peer, flags))
		return -FI_EAGAIN;
	allow_quick_path(endpoint, peer);
	if (!(flags & FI_INJECT))
		return (peer->requests.first || peer->moving_rma) &&
				       endpoint->queued_requests >= KEEL_SEND_QUEUE_SIZE
			       ? -FI_EAGAIN
			       : 0;
	/* An inject must leave now: MPIs take it as sent, and may not call again for hours. */
	if (!keel_link_is_open(&peer->link) || peer->requests.first ||
	    is_fenced_off(peer, flags, NULL) || must_give_way(peer, &peer->requests) ||
	    !keel_peer_reserve(peer, length))
		return -FI_EAGAIN;
	return 0;
}

static enum keel_outcome attempt(struct keel_endpoint *endpoint, struct keel_op_queue *queue,
				 struct keel_op *op)
{
	struct keel_peer *peer = op->peer;

	if (!keel_link_is_open(&peer->link)) {
		keel_link_need(&peer->link);
		return KEEL_BLOCKED;
	}
	if (must_give_way(peer, queue))
		return KEEL_BLOCKED;
	if (queue != &peer->requests || op->state == KEEL_OP_SENDING)
		return op->transmit(endpoint, op);
	if (is_fenced_off(peer, op->flags, op))
		return KEEL_BLOCKED;
	if (op->flags & FI_FENCE) {
		peer->fenced = true;
		peer->fence_position = keel_link_position(peer->link.path, &peer->link);
	}
	return op->transmit(endpoint, op);
}

static void conclude(struct keel_endpoint *endpoint, struct keel_op *op, enum keel_outcome outcome)
{
	struct keel_peer *peer = op->peer;

	if (outcome == KEEL_FINISHED) {
		keel_op_finish(endpoint, op);
	} else if (op->kind == KEEL_OP_SEND) {
		keel_op_untie(endpoint, op);
		op->position = keel_link_position(peer->link.path, &peer->link);
		keel_op_queue_append(&peer->unacknowledged, op);
	}
}

static void block(struct keel_endpoint *endpoint, struct keel_op_queue *queue, struct keel_op *op)
{
	struct keel_peer *peer = op->peer;

	KEEL_ASSERT(op->state == KEEL_OP_READY || op->state == KEEL_OP_SENDING ||
		    op->state == KEEL_OP_SEND_FIN);
	endpoint->queued_requests += queue == &peer->requests;
	peer->link.quick_path = FI_KEEL_PATH_NONE;
	if (peer->blocked)
		return;
	peer->blocked = true;
	peer->next_blocked = endpoint->blocked;
	endpoint->blocked = peer;
	endpoint->link.attention |= KEEL_ATTEND_ABOVE;
}

void keel_peer_submit(struct keel_endpoint *endpoint, struct keel_op_queue *queue,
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

void keel_peer_resubmit(struct keel_endpoint *endpoint, struct keel_op *op)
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

void keel_peer_withdraw(struct keel_endpoint *endpoint, struct keel_op *op)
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

static bool drain(struct keel_endpoint *endpoint, struct keel_peer *peer,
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

static bool drain_all(struct keel_endpoint *endpoint, struct keel_peer *peer)
{
	bool worked = false, again;

	/* A queue that gave way may find room left, and no event would announce that. */
	do {
		again = drain(endpoint, peer, &peer->replies);
		again |= drain(endpoint, peer, &peer->requests);
		again |= drain(endpoint, peer, &peer->streams);
		worked |= again;
	} while (again && (peer->replies.first || peer->requests.first));
	return worked;
}

bool keel_peer_retry_blocked(struct keel_endpoint *endpoint)
{
	struct keel_peer *waiting = endpoint->blocked, *peer, *next;
	struct keel_peer *still_blocked = NULL, **end = &still_blocked;
	bool worked = false;

	/* A request that ends may start one for another peer, which then joins the list. */
	endpoint->blocked = NULL;
	LL_FOREACH_SAFE2(waiting, peer, next, next_blocked)
	{
		worked |= drain_all(endpoint, peer);
		peer->blocked = keel_peer_has_queued(peer);
		if (peer->blocked) {
			*end = peer;
			end = &peer->next_blocked;
		} else {
			allow_quick_path(endpoint, peer);
		}
	}
	*end = endpoint->blocked;
	endpoint->blocked = still_blocked;
	if (!endpoint->blocked)
		endpoint->link.attention &= ~KEEL_ATTEND_ABOVE;
	return worked;
}

void keel_peer_acknowledged(struct keel_endpoint *endpoint, struct keel_peer *peer)
{
	struct keel_op_queue *queue = &peer->unacknowledged;
	bool plain = !endpoint->counters[KEEL_COUNT_SEND] && !endpoint->closing;

	while (queue->first && keel_link_acknowledged(&peer->link, queue->first->position)) {
		struct keel_op *op = keel_op_queue_take(queue);

		if (plain && (op->flags & FI_COMPLETION))
			keel_cq_append(endpoint->send_cq, op);
		else
			keel_op_complete(endpoint, op);
	}
	peer->link.awaits_ack = queue->first;
}
