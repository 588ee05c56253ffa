/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing delivers all that the endpoint has accepted, for as long as the peer lives. A peer may
 * never poll again, so its service thread is urged to take the messages.
 */
#include "base/clock.h"
#include "proto/endpoint.h"
#include "proto/overcommit.h"
#include "proto/progress.h"
#include "proto/reply.h"

#define NAP (100 * KEEL_MICROSECOND)
/* How long a goodbye is waited for when all before it has arrived. */
#define COURTESY KEEL_SECOND
#define LONG_WAIT (10 * KEEL_SECOND)

/* Accesses that arrive from now on are served but not waited for, or they might never end. */
static void mark_owed(struct keel_peer *peer)
{
	struct keel_op *op;

	DL_FOREACH2(peer->served, op, peer_next)
		op->owed = true;
}

static bool has_work_left(const struct keel_peer *peer)
{
	const struct keel_op *op;

	if (peer->initiated)
		return true;
	/* A sender that helps writes into the receive buffer, so it is waited for in any case. */
	DL_FOREACH2(peer->served, op, peer_next)
		if (op->owed || op->state == KEEL_OP_WAIT_ATP ||
		    op->state == KEEL_OP_WAIT_BULK_AND_ATP)
			return true;
	return false;
}

/* An RTS would wait for its receive. After CLOSING the peer prefetches it. */
static void tell_of_closing(struct keel_endpoint *endpoint, struct keel_peer *peer)
{
	struct keel_op *notice;

	if (peer->told_of_closing || !peer->initiated)
		return;
	notice = keel_reply_new_notice(endpoint, KEEL_CLOSING, 0);
	if (notice)
		keel_reply_send_notice(endpoint, peer, notice);
	peer->told_of_closing = notice;
}

/* Takes the peers that need nothing more out of the list. Returns the error of one that is lost. */
static int say_goodbyes(struct keel_endpoint *endpoint, struct keel_peer **place, bool courteous)
{
	int error = 0;

	while (*place) {
		struct keel_peer *peer = *place;

		/* MATCHED may never come, and the sends behind the next fence would wait for it. */
		if (peer->initiated && peer->initiated->state == KEEL_OP_WAIT_MATCHED)
			keel_op_finish(endpoint, peer->initiated);
		tell_of_closing(endpoint, peer);
		if (peer->link.state == FI_KEEL_PEER_LOST && peer->lacks_data)
			error = -peer->link.error;
		/* Only what may have completed counts: the application knows about the rest. */
		peer->lacks_data = has_work_left(peer)
					   ? peer->deferred_sends || peer->link.rc.retained
					   : !keel_link_flush(&peer->link, false);
		if (!has_work_left(peer) && keel_link_flush(&peer->link, courteous))
			*place = peer->next_unfinished;
		else
			place = &peer->next_unfinished;
	}
	return error;
}

/* Returns whether anything happened. */
static bool linger(struct keel_endpoint *endpoint, uint64_t nap)
{
	struct keel_lock *lock = keel_domain_lock(endpoint->domain);
	struct keel_endpoint *each;
	bool worked = false;

	/* The peer may be another endpoint of this domain, which nobody else progresses now. */
	DL_FOREACH(endpoint->domain->endpoints, each) {
		keel_shm_tick(&each->link);
		worked |= keel_progress(each);
	}
	keel_lock_release(lock);
	if (!worked)
		keel_sleep(nap);
	keel_lock_borrow(lock);
	return worked;
}

static void name_awaited(const struct keel_peer *unfinished)
{
	char self[KEEL_PEER_TEXT_SIZE], name[KEEL_PEER_TEXT_SIZE];

	keel_report("%s is closing, and waits for %s%s to take its messages",
		    keel_link_self_text(&unfinished->link, self),
		    keel_link_peer_text(&unfinished->link, name),
		    unfinished->next_unfinished ? " and others" : "");
}

static int deliver(struct keel_endpoint *endpoint, struct keel_peer *unfinished)
{
	uint64_t start = keel_now(), last_work = start, last_urge = start;
	bool named = false;
	int error = 0, lost;
	struct keel_peer *peer;

	for (say_goodbyes(endpoint, &unfinished, true); unfinished;) {
		uint64_t now = keel_now(), quiet = now - last_work;

		if (now - last_urge >= keel_urge_interval(quiet)) {
			LL_FOREACH2(unfinished, peer, next_unfinished)
			keel_link_urge(&peer->link);
			last_urge = now;
		}
		if (!named && now - start >= LONG_WAIT) {
			name_awaited(unfinished);
			named = true;
		}
		if (linger(endpoint, quiet < COURTESY ? NAP : 10 * NAP))
			last_work = now;
		lost = say_goodbyes(endpoint, &unfinished, now - start < COURTESY);
		error = error ? error : lost;
	}
	return error;
}

int keel_endpoint_flush(struct keel_endpoint *endpoint)
{
	struct keel_service *service = &endpoint->domain->links.service;
	struct keel_peer *unfinished = NULL;
	struct keel_link_peer *each;

	endpoint->closing = endpoint->link.closing = true;
	keel_timer_cancel(service, &endpoint->survey_timer);
	keel_timer_cancel(service, &endpoint->departure_timer);
	keel_overcommit_without_bound(endpoint);
	keel_receive_drop_posted(endpoint);
	if (!endpoint->directory)
		return 0;
	keel_progress(endpoint);
	LL_FOREACH(endpoint->link.peers, each) {
		mark_owed(keel_peer_of(each));
		LL_PREPEND2(unfinished, keel_peer_of(each), next_unfinished);
	}
	return deliver(endpoint, unfinished);
}
