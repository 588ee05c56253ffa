/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps the number of queue pairs under FI_KEEL_MAX_CONNECTIONS. A handshake that needs one too
 * many waits while an idle connection is parked, to be opened again when it is next used.
 */
#include <stdlib.h>
#include <sys/resource.h>
#include <utlist.h>

#include "base/clock.h"
#include "link/rc/rc.h"
#include "link/rc/send.h"

/* A queue pair pins about this much. They may take half of the limit. */
#define QP_FOOTPRINT (16 << 10)
#define FEWEST_THAT_WORK 3
#define FEWEST_BY_DEFAULT 16
#define MOST_BY_DEFAULT 4096

#define SCAN_INTERVAL (4 * KEEL_MILLISECOND)
#define MAX_DOUBLINGS 5

/* Time for the application to use a new connection, and time after which a busy one must share. */
#define UNUSED_GRACE (200 * KEEL_MILLISECOND)
#define LONGEST_TURN KEEL_SECOND

struct keel_rc_deferred {
	struct keel_rc_deferred *prev, *next;
	struct keel_link_peer *peer;
	struct keel_rc_port *port;
	struct keel_rc_handshake message;
};

static size_t count_in_state(const struct keel_rc *rc, enum keel_rc_state state)
{
	const struct keel_rc_connection *connection;
	size_t count = 0;

	DL_FOREACH(rc->live, connection)
		count += connection->state == state;
	return count;
}

/* An offer waits for the caller's queue pair. If offers held every place, all could wait. */
bool keel_rc_has_capacity(const struct keel_rc *rc, bool to_offer)
{
	size_t half = rc->max_connections / 2;

	return rc->live_count < rc->max_connections &&
	       (!to_offer || rc->live_count < half ||
		count_in_state(rc, KEEL_RC_OFFER_SENT) < half);
}

void keel_rc_count_qp(struct keel_link_peer *peer, bool created)
{
	struct keel_link *link = peer->link;
	struct keel_rc_connection *connection = &peer->rc;
	struct keel_rc *rc = &link->rc;

	if (peer->address.id == link->address.id) {
		rc->loops_back = created;
	} else if (created) {
		DL_APPEND(rc->live, connection);
		rc->live_count++;
	} else {
		DL_DELETE(rc->live, connection);
		rc->live_count--;
	}
	link->stats.peak_connections =
		MAX(link->stats.peak_connections, rc->live_count + rc->loops_back);
}

void keel_rc_forget_deferred(struct keel_link_peer *peer)
{
	struct keel_rc_deferred *deferred = peer->rc.deferred;

	if (!deferred)
		return;
	DL_DELETE(peer->link->rc.deferred, deferred);
	peer->rc.deferred = NULL;
	free(deferred);
}

void keel_rc_defer(struct keel_link_peer *peer, const struct keel_rc_path *path,
		   const struct keel_rc_handshake *message)
{
	struct keel_rc *rc = &peer->link->rc;
	struct keel_rc_deferred *deferred = peer->rc.deferred;

	keel_rc_send_in_epoch(peer, path, KEEL_RC_WAIT, message->epoch);
	/* A repeat keeps its place, and the ports on which it came first. */
	if (deferred && deferred->message.epoch == message->epoch &&
	    deferred->message.step == message->step)
		return;
	if (!deferred) {
		deferred = peer->rc.deferred = malloc(sizeof(*deferred));
		if (!deferred)
			return;
		DL_APPEND(rc->deferred, deferred);
	}
	deferred->peer = peer;
	deferred->port = &rc->ports[path->local];
	deferred->message = *message;
	if (!rc->capacity_timer.due)
		keel_timer_start(keel_link_service(peer->link), &rc->capacity_timer, SCAN_INTERVAL);
}

static void admit(struct keel_rc *rc, enum keel_rc_step step)
{
	struct keel_rc_deferred *deferred, *next;

	DL_FOREACH_SAFE(rc->deferred, deferred, next) {
		struct keel_rc_deferred taken = *deferred;

		if (taken.message.step != step)
			continue;
		if (!keel_rc_has_capacity(rc, step == KEEL_RC_HELLO))
			return;
		keel_rc_forget_deferred(taken.peer);
		keel_rc_handshake_arrived(taken.port, &taken.message, sizeof(taken.message));
	}
}

static bool may_be_parked(struct keel_rc_connection *connection, uint64_t now)
{
	uint32_t activity = keel_rc_activity(connection);
	bool idle = activity == connection->activity_at_scan;
	bool used = activity != connection->activity_at_start;
	uint64_t age = now - connection->connected_since;

	connection->activity_at_scan = activity;
	if (!connection->open || connection->bulks)
		return false;
	/* A slow caller must not find it closed again each time that it gets round to using it. */
	return used ? idle || age > LONGEST_TURN : age > UNUSED_GRACE << connection->wasted_turns;
}

static void park_one(struct keel_rc_connection *connection)
{
	bool used = keel_rc_activity(connection) != connection->activity_at_start;

	connection->wasted_turns = used ? 0 : MIN(connection->wasted_turns + 1, MAX_DOUBLINGS);
	keel_rc_park(keel_rc_peer(connection));
}

/* The oldest idle connections go first, and busy ones only if there is no other. */
static void park(struct keel_link *link, size_t wanted)
{
	struct keel_rc_connection *connection, *busy = NULL;
	uint64_t now = keel_now();

	DL_FOREACH(link->rc.live, connection) {
		bool idle = keel_rc_activity(connection) == connection->activity_at_scan;

		if (!may_be_parked(connection, now) || !wanted)
			continue;
		if (idle) {
			park_one(connection);
			wanted--;
		} else if (!busy) {
			busy = connection;
		}
	}
	if (wanted && busy)
		park_one(busy);
}

static void make_room(struct keel_timer *timer)
{
	struct keel_link *link = container_of(timer, struct keel_link, rc.capacity_timer);
	struct keel_rc *rc = &link->rc;
	struct keel_rc_deferred *deferred;
	size_t waiting, wanted;

	/* Those that finish a handshake go first. */
	admit(rc, KEEL_RC_OFFER);
	admit(rc, KEEL_RC_HELLO);
	DL_COUNT(rc->deferred, deferred, waiting);
	if (!waiting)
		return;
	/* Packets that wait in the CQ show which connections have had their use. */
	link->progress(link);
	wanted = MIN(waiting, rc->max_connections / 2) + rc->live_count -
		 count_in_state(rc, KEEL_RC_DRAINING);
	park(link, wanted - MIN(wanted, rc->max_connections));
	/* While no place comes free, the scans would only take the processor from the ranks. */
	rc->futile_scans =
		count_in_state(rc, KEEL_RC_DRAINING) ? 0 : MIN(rc->futile_scans + 1, MAX_DOUBLINGS);
	keel_timer_start(keel_link_service(link), timer, SCAN_INTERVAL << rc->futile_scans);
}

/* Buffers have taken the locked memory: make do with the queue pairs that there are. */
void keel_rc_lower_capacity(struct keel_rc *rc)
{
	if (rc->live_count >= FEWEST_THAT_WORK)
		rc->max_connections = rc->live_count;
}

void keel_rc_reset_capacity(struct keel_link *link)
{
	struct keel_rc *rc = &link->rc;
	struct rlimit locked = {RLIM_INFINITY, RLIM_INFINITY};

	rc->capacity_timer.expired = make_room;
	rc->max_connections = link->domain->params.max_connections;
	getrlimit(RLIMIT_MEMLOCK, &locked);
	if (rc->max_connections == KEEL_AUTO)
		rc->max_connections = MAX(MIN(locked.rlim_cur / 2 / QP_FOOTPRINT, MOST_BY_DEFAULT),
					  FEWEST_BY_DEFAULT);
	/* Sends to self then need a queue pair, whose place is kept free. */
	if (!link->shm.enabled)
		rc->max_connections--;
}
