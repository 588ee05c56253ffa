/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing delivers all that the endpoint has accepted, for as long as the peer lives. A peer may
 * never poll again, so its service thread is asked to take the messages.
 */
#include "base/clock.h"
#include "core/parking.h"
#include "core/worker.h"
#include "proto/budget.h"
#include "proto/endpoint.h"
#include "proto/progress.h"
#include "proto/reply.h"
#include "proto/unexpected.h"

#define NAP (100 * KEEL_MICROSECOND)
/* How long to wait for a DREQ to arrive, once all packets before it have. */
#define DREQ_TIMEOUT KEEL_SECOND
#define DREQS_PER_PARKED_PEER 3 /* as datagrams may be lost */
#define DREQ_TIME_PER_PARKED_PEER (20 * KEEL_MICROSECOND)
#define LONG_WAIT (10 * KEEL_SECOND)

/* The close waits only for the peer's present requests, or new ones could delay it for ever. */
static void mark_owed(struct keel_endpoint_peer *peer)
{
	struct keel_op *op;

	DL_FOREACH2(peer->served, op, peer_next)
		op->owed = true;
}

static bool has_work_left(const struct keel_endpoint_peer *peer)
{
	const struct keel_op *op;

	if (keel_peer_has_requests(peer))
		return true;
	/* After an RTR the sender writes into the receive buffer, so its ATP is always awaited. */
	DL_FOREACH2(peer->served, op, peer_next)
		if (op->owed || op->state == KEEL_OP_WAIT_ATP ||
		    op->state == KEEL_OP_WAIT_TRANSFER_AND_ATP)
			return true;
	return false;
}

/* An RTS would wait for its receive. After CLOSING the peer prefetches it. */
static void tell_of_closing(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	struct keel_op *notice;

	/* MATCHED may never come, and the sends behind the next fence would wait for it. */
	if (peer->initiated && peer->initiated->state == KEEL_OP_WAIT_MATCHED)
		keel_op_finish(endpoint, peer->initiated);
	if (peer->told_of_closing || !peer->initiated)
		return;
	notice = keel_reply_new_notice(endpoint, KEEL_CLOSING, 0);
	if (notice)
		keel_reply_send_notice(endpoint, peer, notice);
	peer->told_of_closing = notice;
}

/* Takes the peers that need nothing more out of the list. Returns the error of one that is lost. */
static int shut_down_peers(struct keel_endpoint *endpoint, struct keel_endpoint_peer **place,
			   bool courteous)
{
	int error = 0;

	while (*place) {
		struct keel_endpoint_peer *peer = *place;

		tell_of_closing(endpoint, peer);
		if (peer->lacks_data && peer->core.error && peer->core.error != FI_ECONNRESET)
			error = -peer->core.error;
		/* Only sends that may have completed count: the others were never promised. */
		if (has_work_left(peer))
			peer->lacks_data = peer->deferred_sends || peer->core.session.retransmit;
		else
			peer->lacks_data = !keel_peer_shut_down(&peer->core, false) &&
					   peer->core.session.retransmit;
		if (!has_work_left(peer) && keel_peer_shut_down(&peer->core, courteous))
			*place = peer->next_unfinished;
		else
			place = &peer->next_unfinished;
	}
	return error;
}

bool keel_endpoint_linger(struct keel_endpoint *endpoint, uint64_t quiet)
{
	struct keel_lock *lock = keel_engine_lock(endpoint->engine);
	struct keel_endpoint *each;
	bool worked = false;

	/* The peer may be another endpoint of this engine, which nobody else progresses now. */
	DL_FOREACH(endpoint->engine->endpoints, each) {
		keel_poll_tick(&each->worker);
		worked |= keel_progress(each);
	}
	keel_lock_release(lock);
	if (!worked)
		keel_sleep(quiet < DREQ_TIMEOUT ? NAP : 10 * NAP);
	keel_lock_acquire(lock);
	return worked;
}

void keel_endpoint_report_wait(const struct keel_endpoint_peer *peer, bool and_others)
{
	char self[KEEL_PEER_TEXT_SIZE], name[KEEL_PEER_TEXT_SIZE];

	keel_report("%s is closing, and waits for %s%s to take its messages",
		    keel_peer_self_text(&peer->core, self), keel_peer_text(&peer->core, name),
		    and_others ? " and others" : "");
}

static int deliver(struct keel_endpoint *endpoint, struct keel_endpoint_peer *unfinished)
{
	uint64_t start = keel_now(), last_work = start, last_request = start;
	bool reported = false;
	int error = 0, lost;
	struct keel_endpoint_peer *peer;

	for (shut_down_peers(endpoint, &unfinished, true); unfinished;) {
		uint64_t now = keel_now(), quiet = now - last_work;

		if (now - last_request >= keel_progress_request_interval(quiet)) {
			for (peer = unfinished; peer; peer = peer->next_unfinished)
				keel_peer_request_progress(&peer->core);
			last_request = now;
		}
		if (!reported && now - start >= LONG_WAIT) {
			keel_endpoint_report_wait(unfinished, unfinished->next_unfinished);
			reported = true;
		}
		if (keel_endpoint_linger(endpoint, quiet))
			last_work = now;
		lost = shut_down_peers(endpoint, &unfinished, now - start < DREQ_TIMEOUT);
		error = error ? error : lost;
	}
	return error;
}

/* They have all that is theirs, so this is only a courtesy. */
static void tell_parked_peers(struct keel_endpoint *endpoint)
{
	struct keel_worker *worker = &endpoint->worker;
	uint64_t end = keel_now() + DREQ_TIMEOUT +
		       worker->parking.records.count * DREQ_TIME_PER_PARKED_PEER;

	for (int round = 0; round < DREQS_PER_PARKED_PEER; round++)
		for (size_t position = 0;
		     !keel_parking_say_goodbye(worker, &position) && keel_now() < end;)
			keel_endpoint_linger(endpoint, 0);
}

static bool uses_buffers(const struct keel_endpoint_peer *peer, bool sends)
{
	const struct keel_op *op;

	if (sends)
		return keel_peer_has_requests(peer) || peer->unacknowledged.first;
	DL_FOREACH2(peer->served, op, peer_next)
		if (op->owed &&
		    (op->kind == KEEL_OP_RECEIVE || op->kind == KEEL_OP_RENDEZVOUS_RECEIVE))
			return true;
	return false;
}

/* The context may be opened again, and its later sends must then wait for their receives. */
static void take_closing_back(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	struct keel_op *notice =
		peer->told_of_closing && !keel_peer_is_gone(&peer->core)
			? keel_reply_new_notice(endpoint, KEEL_CLOSING, KEEL_STAYS_OPEN)
			: NULL;

	if (!notice)
		return;
	peer->told_of_closing = false;
	keel_op_link(notice, peer);
	keel_sendq_submit(endpoint, &peer->requests, notice);
}

void keel_endpoint_finish(struct keel_endpoint *endpoint, bool sends)
{
	uint64_t start = keel_now(), last_request = start;
	struct keel_peer *peer;

	if (!sends)
		keel_receive_drop_posted(endpoint);
	LL_FOREACH(endpoint->worker.peers, peer)
		mark_owed(keel_endpoint_peer_of(peer));
	for (;;) {
		uint64_t now = keel_now();
		bool waits = false,
		     asks = now - last_request >= keel_progress_request_interval(now - start);

		LL_FOREACH(endpoint->worker.peers, peer) {
			if (!uses_buffers(keel_endpoint_peer_of(peer), sends))
				continue;
			waits = true;
			if (sends)
				tell_of_closing(endpoint, keel_endpoint_peer_of(peer));
			if (asks)
				keel_peer_request_progress(peer);
		}
		if (!waits)
			break;
		last_request = asks ? now : last_request;
		keel_endpoint_linger(endpoint, now - start);
	}
	LL_FOREACH(endpoint->worker.peers, peer)
		take_closing_back(endpoint, keel_endpoint_peer_of(peer));
}

/* From now on its messages take none of the context's receives, whose completions would be lost. */
static void leave_shared_context(struct keel_endpoint *endpoint)
{
	struct keel_endpoint *receiver = endpoint->receiver, *other;

	keel_unexpected_take_back(endpoint);
	endpoint->receiver = endpoint;
	receiver->stand_in = receiver;
	DL_FOREACH(endpoint->engine->endpoints, other)
		if (other->receiver == receiver && receiver->stand_in == receiver)
			receiver->stand_in = other;
}

int keel_endpoint_flush(struct keel_endpoint *endpoint)
{
	struct keel_service *service = keel_endpoint_service(endpoint);
	struct keel_endpoint_peer *unfinished = NULL;
	struct keel_peer *each;
	int error;

	if (endpoint->receiver != endpoint)
		leave_shared_context(endpoint);
	endpoint->closing = endpoint->worker.closing = true;
	keel_overcommit_lift_limit(endpoint);
	keel_receive_drop_posted(endpoint);
	if (!endpoint->av_table)
		return 0;
	keel_progress(endpoint);
	LL_FOREACH(endpoint->worker.peers, each) {
		mark_owed(keel_endpoint_peer_of(each));
		LL_PREPEND2(unfinished, keel_endpoint_peer_of(each), next_unfinished);
	}
	/* The sweep goes on meanwhile, as only it finds out that an evicted peer has died. */
	error = deliver(endpoint, unfinished);
	tell_parked_peers(endpoint);
	keel_timer_cancel(service, &endpoint->sweep_timer);
	keel_timer_cancel(service, &endpoint->departure_timer);
	return error;
}
