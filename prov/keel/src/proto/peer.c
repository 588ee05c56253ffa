/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/peer.h"

#include <stdlib.h>

#include "proto/fence.h"
#include "proto/prefetch.h"
#include "proto/survey.h"

/* The deferred sends that a peer may have, however many the other peers have. */
#define DEFERRED_SHARE 64

static bool make_place(struct keel_endpoint *endpoint, fi_addr_t address)
{
	size_t places = endpoint->directory->capacity;
	struct keel_peer **larger;

	if (address < endpoint->peer_places)
		return true;
	/* Not realloc(): the pages of a large job's unused addresses stay untouched. */
	larger = calloc(places, sizeof(struct keel_peer *));
	if (!larger)
		return false;
	for (size_t i = 0; i < endpoint->peer_places; i++)
		if (endpoint->peers[i])
			larger[i] = endpoint->peers[i];
	free(endpoint->peers);
	endpoint->peers = larger;
	endpoint->peer_places = places;
	return true;
}

int keel_peer_resolve(struct keel_endpoint *endpoint, fi_addr_t address, struct keel_peer **peer)
{
	const struct keel_address *known;

	*peer = keel_peer_known(endpoint, address);
	if (*peer)
		return 0;
	known = keel_directory_at(endpoint->directory, address);
	if (!known) {
		keel_report("address %jd is not in the address vector", (intmax_t)address);
		return -FI_EINVAL;
	}
	*peer = keel_peer_of(keel_link_peer(&endpoint->link, known));
	if (!*peer || !make_place(endpoint, address))
		return -FI_ENOMEM;
	if ((*peer)->link.state != FI_KEEL_PEER_LOST)
		endpoint->peers[address] = *peer;
	return 0;
}

static bool is_fenced_off(const struct keel_peer *peer, uint64_t flags, const struct keel_op *op)
{
	return (flags & FI_FENCE) && (peer->initiated != op || peer->unacknowledged.first);
}

/* Each deferred send takes memory at both ends. */
static bool is_held_back(const struct keel_endpoint *endpoint, const struct keel_peer *peer,
			 uint64_t flags)
{
	return keel_unlikely(endpoint->deferred_sends >= KEEL_SEND_QUEUE_SIZE) &&
	       peer->deferred_sends >= DEFERRED_SHARE && (flags & (FI_MSG | FI_TAGGED)) &&
	       keel_link_is_held(&peer->link);
}

/* Short packets would take each bit of room as it comes free, and a longer one never find any. */
static bool must_give_way(struct keel_peer *peer, const struct keel_op_queue *queue)
{
	bool to_reply = queue == &peer->requests && keel_peer_is_due(peer, &peer->replies);
	bool to_stream = queue != &peer->streams && keel_peer_is_due(peer, &peer->streams);

	/* Room is no use to an answer that lacks a buffer, and another peer may hold them all. */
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
	/* MPIs take an accepted inject as sent, and may not call again for hours. */
	if (!keel_link_is_open(&peer->link) || peer->requests.first ||
	    is_fenced_off(peer, flags, NULL) || must_give_way(peer, &peer->requests) ||
	    !keel_peer_reserve(peer, length))
		return -FI_EAGAIN;
	return 0;
}

uint8_t *keel_peer_reserve(struct keel_peer *peer, uint32_t length)
{
	struct keel_link *link = peer->link.link;

	if (!keel_link_prepare(peer->link.path, link))
		return NULL;
	return keel_link_reserve(peer->link.path, link, &peer->link, length);
}

void keel_peer_commit(struct keel_peer *peer, uint8_t *body, uint32_t type, uint32_t length,
		      bool wants_ack)
{
	keel_link_commit(peer->link.path, peer->link.link, &peer->link, body, type, length,
			 wants_ack);
}

bool keel_peer_send(struct keel_peer *peer, uint8_t type, const void *body, uint32_t length)
{
	return keel_peer_send_inline(peer, type, body, length);
}

bool keel_peer_send_part(struct keel_op *op, uint32_t type, const void *header,
			 uint32_t header_size, bool last_wants_ack)
{
	uint32_t length = MIN(op->end - op->offset, KEEL_MAX_PAYLOAD);
	uint8_t *body = keel_peer_reserve(op->peer, header_size + length);

	if (!body)
		return false;
	keel_copy(body, header, header_size);
	keel_gather(body + header_size, &op->buffers, op->offset, length);
	op->offset += length;
	op->started = true;
	keel_link_traffic(op->peer->link.path, op->peer->link.link, &op->peer->link)->other_bytes +=
		length;
	keel_peer_commit(op->peer, body, type, header_size + length,
			 last_wants_ack && op->offset == op->end);
	return true;
}

bool keel_peer_send_stream(struct keel_op *op, uint8_t type, const void *header,
			   uint32_t header_size, bool wants_ack)
{
	if (!op->started && !keel_peer_send_part(op, type, header, header_size, wants_ack))
		return false;
	while (op->offset < op->end)
		if (!keel_peer_send_part(op, KEEL_MORE, header, 0, wants_ack))
			return false;
	return true;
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
	if (queue != &peer->requests || op->started)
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

	op->queued = true;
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
	struct keel_op **place =
		queue->first && queue->first->started ? &queue->first->next : &queue->first;

	op->flags &= ~FI_FENCE;
	op->next = *place;
	*place = op;
	if (!op->next)
		queue->last = op;
	block(endpoint, queue, op);
}

static struct keel_op *dequeue(struct keel_endpoint *endpoint, struct keel_op_queue *queue)
{
	struct keel_op *op = keel_op_queue_take(queue);

	op->queued = false;
	endpoint->queued_requests -= queue == &op->peer->requests;
	return op;
}

bool keel_peer_withdraw(struct keel_endpoint *endpoint, struct keel_op *op)
{
	struct keel_op_queue *queue = &op->peer->requests;
	struct keel_op **place = &queue->first, *before = NULL;

	for (; *place && *place != op; place = &before->next)
		before = *place;
	if (!*place)
		return false;
	*place = op->next;
	if (queue->last == op)
		queue->last = before;
	op->queued = false;
	endpoint->queued_requests--;
	return true;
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
		conclude(endpoint, dequeue(endpoint, queue), outcome);
	}
	if (worked)
		start_waiting(peer, queue);
	return worked;
}

static bool drain_all(struct keel_endpoint *endpoint, struct keel_peer *peer)
{
	bool worked = false, again;

	/* Those that gave way may find room left, and nothing else would call for them. */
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

	/* An op that ends may start one for another peer, which then joins the list. */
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

static void fail_all(struct keel_endpoint *endpoint, struct keel_peer *peer, struct keel_op **list)
{
	while (*list) {
		struct keel_op *op = *list;

		if (op->kind == KEEL_OP_REMOTE_ACCESS && !op->settled)
			keel_op_silence(op);
		else if (!op->settled)
			keel_op_blame_peer(op, peer);
		keel_op_finish(endpoint, op);
	}
}

/* An inject has no context and, unless it fails, no completion. */
static void report_lost_injects(struct keel_endpoint *endpoint, struct keel_peer *peer)
{
	for (uint32_t has = 0; has < count_of(peer->link.lost_injects); has++) {
		uint32_t *lost = &peer->link.lost_injects[has];

		for (; *lost && keel_op_available(endpoint->domain); --*lost) {
			struct keel_op *op = keel_op_new(endpoint->domain, KEEL_OP_SEND, NULL,
							 FI_SEND | keel_flags_of_has(has), 0);

			keel_op_blame_peer(op, peer);
			keel_op_complete(endpoint, op);
		}
	}
}

void keel_peer_gone(struct keel_endpoint *endpoint, struct keel_peer *peer)
{
	struct keel_op_queue *queues[] = {&peer->replies, &peer->requests, &peer->streams};

	keel_prefetch_peer_gone(endpoint, peer);
	keel_fence_peer_gone(endpoint, peer);
	keel_peer_acknowledged(endpoint, peer);
	while (peer->unacknowledged.first) {
		struct keel_op *op = keel_op_queue_take(&peer->unacknowledged);

		op->overflow = 0;
		keel_op_blame_peer(op, peer);
		keel_op_complete(endpoint, op);
	}
	for (size_t i = 0; i < count_of(queues); i++)
		while (queues[i]->first)
			dequeue(endpoint, queues[i]);
	peer->incoming_op = NULL;
	peer->incoming_message = NULL;
	peer->incoming_missing = 0;
	fail_all(endpoint, peer, &peer->initiated);
	fail_all(endpoint, peer, &peer->served);

	keel_survey_note_departure(endpoint);

	/* MPIs cancel what they still have posted for a peer that left in good order. */
	if (peer->link.state != FI_KEEL_PEER_LOST)
		return;
	report_lost_injects(endpoint, peer);
	keel_receive_fail_directed(endpoint, peer);
	for (size_t i = 0; i < endpoint->peer_places; i++)
		if (endpoint->peers[i] == peer)
			endpoint->peers[i] = NULL;
}
