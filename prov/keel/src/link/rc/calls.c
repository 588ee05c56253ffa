/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Paces new connections. An endpoint that called thousands of peers at once would overflow their
 * handshake queues and its own, and under a cap it could not take up their offers.
 */
#include <utlist.h>

#include "link/rc/rc.h"
#include "link/rc/send.h"

#define MOST_CALLS (KEEL_DATAGRAM_SENDS / 2)

/* As many calls come in as go out, and the other half of the places is for connections in use. */
static bool may_call(const struct keel_rc *rc)
{
	return rc->call_count < MIN(MAX(rc->max_connections / 4, 1), MOST_CALLS);
}

static void call(struct keel_link_peer *peer)
{
	if (!peer->rc.calling)
		peer->link->rc.call_count++;
	peer->rc.calling = true;
	keel_rc_call(peer);
}

static void call_next(struct keel_timer *timer)
{
	struct keel_rc *rc = container_of(timer, struct keel_rc, call_timer);

	while (rc->queued_calls && may_call(rc)) {
		struct keel_link_peer *peer = keel_rc_peer(rc->queued_calls);

		keel_rc_end_call(peer);
		call(peer);
	}
}

void keel_rc_connect(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	struct keel_rc *rc = &peer->link->rc;

	/* A peer that is being told to park may still send to the queue pair that is gone. */
	if (connection->state == KEEL_RC_PARK_SENT) {
		keel_rc_call(peer);
	} else if (!rc->queued_calls && may_call(rc)) {
		call(peer);
	} else {
		connection->state = KEEL_RC_QUEUED;
		DL_APPEND(rc->queued_calls, connection);
	}
}

void keel_rc_end_call(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	struct keel_rc *rc = &peer->link->rc;

	if (connection->state == KEEL_RC_QUEUED) {
		DL_DELETE(rc->queued_calls, connection);
		connection->state = KEEL_RC_DORMANT;
	}
	if (!connection->calling)
		return;
	connection->calling = false;
	rc->call_count--;
	rc->call_timer.expired = call_next;
	if (rc->queued_calls && !rc->call_timer.due)
		keel_timer_start(keel_link_service(peer->link), &rc->call_timer, 0);
}
