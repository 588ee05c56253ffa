/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/liveness.h"

#include <stdlib.h>

#include "core/policy.h"

/* The unit of verbs' acknowledgement timeout. Adapters may wait up to four times as long. */
#define ACK_TIMEOUT_UNIT UINT64_C(4096)
#define ACK_TIMEOUT_LATITUDE 4

/* A bulk lane that nothing waits for gets this long to connect. Then it rests. */
#define BULK_PATIENCE (3 * KEEL_SECOND)
#define MAX_REST_DOUBLINGS 12
#define UNTRIED_REST_DOUBLINGS 4
#define LONGEST_REST (3600 * KEEL_SECOND)

void keel_liveness_excuse(struct keel_peer *peer, uint64_t time)
{
	struct keel_liveness *liveness = &peer->liveness;
	uint64_t now = keel_now();

	if (liveness->silent_since)
		liveness->silent_since += MIN(time, now - liveness->silent_since);
	if (liveness->futile_since)
		liveness->futile_since += MIN(time, now - liveness->futile_since);
}

static bool has_active_port(const struct keel_interface *interface)
{
	for (unsigned int i = 0; i < interface->port_count; i++)
		if (interface->ports[i]->active)
			return true;
	return false;
}

void keel_liveness_note_first_contact(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	char ours[KEEL_PEER_TEXT_SIZE], theirs[KEEL_PEER_TEXT_SIZE];

	if (worker->has_named_standby || keel_peer_has_usable_ports(peer))
		return;
	worker->has_named_standby = true;
	keel_report("%s waits up to %zu s for a port to come up, to reach %s: %s; check both with "
		    "ibstat",
		    keel_peer_self_text(peer, ours),
		    worker->interface.resources->params.peer_timeout, keel_peer_text(peer, theirs),
		    has_active_port(&worker->interface) ? "the two share no active port"
							: "this node has no active adapter port");
}

void keel_liveness_note_success(struct keel_peer *peer)
{
	peer->liveness.unproven = false;
	peer->liveness.trial = KEEL_TRIAL_NONE;
	peer->liveness.futile_since = 0;
	peer->failover.futile_recoveries = 0;
	if (peer->cm.state != KEEL_CM_CONNECTED)
		return;
	peer->liveness.needed_since = 0;
	free(peer->failover.fault);
	peer->failover.fault = NULL;
}

void keel_liveness_note_completion(struct keel_peer *peer)
{
	if (peer->liveness.trial == KEEL_TRIAL_SENT)
		peer->liveness.trial = KEEL_TRIAL_PASSED;
	else
		keel_liveness_note_success(peer);
}

void keel_liveness_note_fault(struct keel_peer *peer, const char *fault)
{
	struct keel_failover *failover = &peer->failover;

	/* Some drivers only flush a queue pair when its port goes down. */
	if (!fault && !failover->fault && !keel_lane_port(&peer->lane)->active)
		fault = KEEL_PORT_DOWN_TEXT;
	if (!fault)
		return;
	free(failover->fault);
	failover->fault = strdup(fault);
	failover->failed = failover->avoids_ports = true;
}

/* Whether something waits that a smaller MTU would cut up, and nothing so long has passed. */
static bool may_be_too_long(const struct keel_peer *peer)
{
	uint32_t smaller = keel_mtu_bytes(peer->lane.mtu) / 2;
	const struct keel_transfer *transfer;
	const struct keel_tx_packet *packet;
	size_t longest = 0;

	LL_FOREACH(peer->session.retransmit, packet)
		longest = MAX(longest, packet->length);
	DL_FOREACH(peer->pipeline.transfers, transfer)
		longest = MAX(longest, transfer->remote.length);
	return peer->lane.mtu > IBV_MTU_256 && longest > smaller &&
	       peer->failover.longest_passed <= smaller;
}

/* Ports know only their own MTU. A narrower switch between them drops longer packets in silence. */
static void lower_mtu(struct keel_peer *peer)
{
	char ours[KEEL_PEER_TEXT_SIZE], theirs[KEEL_PEER_TEXT_SIZE];

	peer->failover.mtu_limit = peer->lane.mtu - 1;
	keel_report("%s loses long packets to %s while short ones pass, and tries an MTU of %u; if "
		    "a switch is that narrow, FI_KEEL_MTU saves the search",
		    keel_peer_self_text(peer, ours), keel_peer_text(peer, theirs),
		    keel_mtu_bytes(peer->failover.mtu_limit));
}

/* How long the adapter tries a packet, at the least. */
static uint64_t retry_time(const struct keel_peer *peer)
{
	const struct keel_params *params = &peer->lane.interface->resources->params;

	return (keel_retry_count(params, peer->lane.patient) + 1) *
	       (ACK_TIMEOUT_UNIT << keel_ack_timeout(params, peer->lane.patient));
}

/* Each try of a rail that is dead holds transfers up until the adapter's retries have run out. */
static void rest(struct keel_peer *peer)
{
	struct keel_failover *failover = &peer->failover;

	if (failover->rests_until)
		return;
	/* A rail that has never worked is less likely to be back soon. */
	if (!peer->was_connected)
		failover->rests = MAX(failover->rests, UNTRIED_REST_DOUBLINGS);
	failover->rests_until =
		keel_now() + MIN(2 * retry_time(peer) << failover->rests, LONGEST_REST);
	failover->rests = MIN(failover->rests + 1, MAX_REST_DOUBLINGS);
}

void keel_liveness_note_drain(struct keel_peer *peer)
{
	struct keel_liveness *liveness = &peer->liveness;

	/* A lane that has outlived the adapter's retries was answered, if only by RNR NAKs. */
	if (keel_now() - peer->usage.connected_since >
	    KEEL_SECOND + ACK_TIMEOUT_LATITUDE * retry_time(peer)) {
		liveness->futile_since = liveness->needed_since = 0;
	} else if (liveness->unproven && liveness->timed_out) {
		if (!liveness->futile_since)
			liveness->futile_since = peer->usage.connected_since;
		if (liveness->trial == KEEL_TRIAL_PASSED && may_be_too_long(peer))
			lower_mtu(peer);
	}
	if (peer->parent && liveness->timed_out)
		rest(peer);
	liveness->trial = liveness->timed_out ? KEEL_TRIAL_DUE : KEEL_TRIAL_NONE;
}

static void note_recovery(struct keel_peer *peer)
{
	struct keel_failover *failover = &peer->failover;
	bool back = failover->was_failed_over && !keel_peer_is_failed_over(peer);
	const char *fault = failover->fault ? failover->fault : "a fault";
	char ours[KEEL_PEER_TEXT_SIZE], theirs[KEEL_PEER_TEXT_SIZE];

	keel_session_peer(peer)->failover.recoveries++;
	failover->futile_recoveries++;
	keel_peer_stats(peer)->recoveries++;
	keel_peer_stats(peer)->failbacks += back;
	if (failover->failed || back)
		keel_report("%s reconnected to %s after: %s", keel_peer_self_text(peer, ours),
			    keel_peer_text(peer, theirs),
			    failover->failed ? fault : "its first pair of ports came back");
}

void keel_liveness_note_connection(struct keel_peer *peer)
{
	struct keel_liveness *liveness = &peer->liveness;
	struct keel_failover *failover = &peer->failover;

	liveness->silent_since = 0;
	liveness->wanted = liveness->undelivered = false;
	liveness->unproven = true;
	if (!liveness->futile_since)
		liveness->needed_since = 0;
	if (!peer->was_connected && !peer->parent)
		failover->primary = peer->lane.ports;
	keel_peer_worker(peer)->trials[peer->lane.ports.local].passed = true;
	if (peer->was_connected && (!peer->usage.evicted || failover->failed))
		note_recovery(peer);
	else
		keel_liveness_note_success(peer);
	failover->failed = failover->avoids_ports = false;
	failover->was_failed_over = keel_peer_is_failed_over(peer);
}

static enum keel_need need_for(struct keel_peer *peer, bool exact)
{
	if (peer->liveness.wanted || peer->liveness.undelivered)
		return KEEL_NEED_OPERATION;
	return keel_peer_worker(peer)->owner->need_for(peer, exact);
}

/* A peer that was never connected may not have started yet, or may stand in a debugger. */
static bool is_needed(struct keel_peer *peer, bool exact)
{
	return need_for(peer, exact) > (peer->was_connected ? KEEL_NEED_NONE : KEEL_NEED_RECEIVE);
}

static void stop_trying(struct keel_peer *peer)
{
	struct keel_liveness *liveness = &peer->liveness;
	char ours[KEEL_PEER_TEXT_SIZE], theirs[KEEL_PEER_TEXT_SIZE];

	liveness->silent_since = liveness->needed_since = liveness->futile_since = 0;
	if (liveness->named || need_for(peer, true) != KEEL_NEED_RECEIVE)
		return;
	liveness->named = true;
	keel_report("%s waits for a message from %s, which has not answered for %zu s; it may be "
		    "stopped, not started yet or gone, and the receive stays posted",
		    keel_peer_self_text(peer, ours), keel_peer_text(peer, theirs),
		    peer->lane.interface->resources->params.peer_timeout);
}

static const char *likely_cause(const struct keel_peer *peer)
{
	if (!keel_peer_has_usable_ports(peer) && !peer->was_connected &&
	    has_active_port(peer->lane.interface))
		return "the two share no active port; check both nodes' cables and adapters with "
		       "ibstat";
	if (!keel_peer_has_usable_ports(peer))
		return "no port here that could reach it is up; check this node's cables and "
		       "adapters with ibstat";
	if (!peer->party.identity.pid)
		return "it has exited, or the two are not on one fabric or partition; check that "
		       "it runs, and compare ibstat on both nodes";
	if (peer->liveness.futile_since && peer->failover.futile_recoveries > 1)
		return "handshakes pass but data does not; check for port errors, and on RoCE for "
		       "flow control";
	return "it has died, or the path to it is down; check that it still runs and its node's "
	       "kernel log, then the cables and switches between the two";
}

/*
 * A silent bulk lane only rests. One with writes in doubt tries for twice the peer timeout, so that
 * a dead peer is given up first, by the lane for its packets.
 */
static enum keel_verdict judge_bulk_lane(struct keel_peer *peer, uint64_t silence)
{
	if (peer->lane.transport ||
	    (peer->pipeline.transfers
		     ? silence < 2 * keel_worker_peer_timeout(keel_peer_worker(peer))
		     : silence < BULK_PATIENCE))
		return KEEL_KEEP_TRYING;
	peer->liveness.silent_since = 0;
	rest(peer);
	return KEEL_STOP_TRYING;
}

enum keel_verdict keel_liveness_judge(struct keel_peer *peer)
{
	struct keel_liveness *liveness = &peer->liveness;
	const char *fault = peer->failover.fault;
	uint64_t now = keel_now(), since;

	if (!liveness->silent_since)
		liveness->silent_since = now;
	if (peer->parent)
		return judge_bulk_lane(peer, now - liveness->silent_since);
	if (!is_needed(peer, false))
		liveness->needed_since = 0;
	else if (!liveness->needed_since)
		liveness->needed_since = now;
	since = liveness->timed_out && liveness->futile_since ? liveness->futile_since
							      : liveness->silent_since;
	if (now - MAX(since, liveness->needed_since) <
	    keel_worker_peer_timeout(keel_peer_worker(peer)))
		return KEEL_KEEP_TRYING;
	if (!is_needed(peer, true)) {
		/* An open lane must be drained first, which the handshake's restart does. */
		if (peer->lane.transport)
			return KEEL_KEEP_TRYING;
		stop_trying(peer);
		return KEEL_STOP_TRYING;
	}
	if (!liveness->needed_since) {
		liveness->needed_since = now;
		return KEEL_KEEP_TRYING;
	}
	keel_peer_explain(peer, "no answer for %ju s%s%s; it %s. Likely cause: %s",
			  (uintmax_t)((now - since) / KEEL_SECOND), fault ? " after: " : "",
			  fault ? fault : "",
			  peer->party.identity.pid ? "had answered before" : "never answered",
			  likely_cause(peer));
	return KEEL_GIVE_UP;
}
