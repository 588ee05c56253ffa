/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Silence is not death. A peer is given up only when an operation needs it, and a fresh attempt to
 * reach it has failed for the whole timeout.
 */
#include <stdlib.h>

#include "link/rc/rc.h"

/* The unit of verbs' acknowledgement timeout. Adapters may wait up to four times as long. */
#define ACK_TIMEOUT_UNIT UINT64_C(4096)
#define ACK_TIMEOUT_LATITUDE 4

void keel_rc_path_works(struct keel_rc_connection *connection)
{
	connection->unproven = false;
	connection->futile_since = 0;
	connection->futile_recoveries = 0;
	if (connection->state != KEEL_RC_CONNECTED)
		return;
	connection->needed_since = 0;
	free(connection->fault);
	connection->fault = NULL;
}

void keel_rc_excuse(struct keel_rc_connection *connection, uint64_t time)
{
	uint64_t now = keel_now();

	if (connection->silent_since)
		connection->silent_since += MIN(time, now - connection->silent_since);
	if (connection->futile_since)
		connection->futile_since += MIN(time, now - connection->futile_since);
}

/* The longest that an adapter goes on trying when nothing answers. */
static uint64_t retry_time(const struct keel_params *params)
{
	return KEEL_SECOND + ACK_TIMEOUT_LATITUDE * (params->retry_count + 1) *
				     (ACK_TIMEOUT_UNIT << params->ack_timeout);
}

void keel_rc_judge_path(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	/* A queue pair that outlived its retries was answered, if only by RNR NAKs. */
	if (keel_now() - connection->connected_since > retry_time(&peer->link->domain->params))
		connection->futile_since = connection->needed_since = 0;
	else if (connection->unproven && connection->timed_out && !connection->futile_since)
		connection->futile_since = connection->connected_since;
}

static enum keel_need need_for(struct keel_link_peer *peer, bool exact)
{
	if (peer->rc.wanted || peer->rc.undelivered)
		return KEEL_NEED_OPERATION;
	return peer->link->need_for ? peer->link->need_for(peer, exact) : KEEL_NEED_NONE;
}

/* One that was never connected may not have started yet, or may stand in a debugger. */
static bool is_needed(struct keel_link_peer *peer, bool exact)
{
	return need_for(peer, exact) > (peer->rc.has_home ? KEEL_NEED_NONE : KEEL_NEED_RECEIVE);
}

/* Stops calling a peer that nothing needs. The next operation starts a fresh attempt. */
static void rest(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	if (!connection->named && need_for(peer, true) == KEEL_NEED_RECEIVE) {
		keel_rc_name_awaited(peer);
		connection->named = true;
	}
	keel_timer_cancel(keel_link_service(peer->link), &connection->timer);
	keel_rc_forget_deferred(peer);
	keel_rc_end_call(peer);
	connection->state = KEEL_RC_DORMANT;
	connection->invited = connection->parking = false;
	connection->silent_since = connection->needed_since = connection->futile_since = 0;
}

bool keel_rc_out_of_patience(struct keel_link_peer *peer)
{
	uint64_t timeout = peer->link->domain->params.peer_timeout * KEEL_SECOND, now = keel_now();
	struct keel_rc_connection *connection = &peer->rc;
	uint64_t since;

	if (!connection->silent_since)
		connection->silent_since = now;
	if (!is_needed(peer, false))
		connection->needed_since = 0;
	else if (!connection->needed_since)
		connection->needed_since = now;
	since = connection->timed_out && connection->futile_since ? connection->futile_since
								  : connection->silent_since;
	if (now - MAX(since, connection->needed_since) < timeout)
		return false;
	if (!is_needed(peer, true)) {
		if (!connection->qp.verbs)
			rest(peer);
		return !connection->qp.verbs;
	}
	if (!connection->needed_since) {
		connection->needed_since = now;
		return false;
	}
	keel_rc_explain_silence(peer, since);
	keel_rc_end(peer, FI_ETIMEDOUT);
	return true;
}

/* An idle queue pair never notices that its peer is dead. */
void keel_rc_check_liveness(struct keel_timer *timer)
{
	struct keel_link *link = container_of(timer, struct keel_link, rc.liveness);
	bool checked[KEEL_MAX_PORTS] = {false};
	struct keel_link_peer *peer;

	/* A shortage that lowered the cap may be over. */
	keel_rc_reset_capacity(link);
	LL_FOREACH(link->peers, peer) {
		struct keel_rc_connection *connection = &peer->rc;

		if (connection->open && connection->received == connection->received_at_probe) {
			keel_rc_send_probe(connection);
			if (!checked[connection->path.local])
				keel_rc_check_firmware(link->domain,
						       keel_rc_port_of(peer)->datagrams.port);
			checked[connection->path.local] = true;
		}
		connection->received_at_probe = connection->received;
	}
	keel_timer_start(keel_link_service(link), timer, keel_link_probe_interval(link));
}
