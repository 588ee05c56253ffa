/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/cm.h"

#include <stdlib.h>

#include "core/actions.h"
#include "core/drain.h"
#include "core/handshake.h"
#include "core/liveness.h"
#include "core/policy.h"
#include "core/ration.h"
#include "core/scheduler.h"
#include "core/transfer.h"

/* clang-format off */
#define ON(event)		[KEEL_CM_##event]
#define IN(state, action, next)	[KEEL_CM_##state] = {keel_cm_##action, next}
#define TO(state)		(1U << KEEL_CM_##state)

#define TO_CONNECT		(TO(QUEUED) | TO(SOLICIT_SENT))
#define TO_GIVE_UP		(TO(DISCONNECTED) | TO(CLOSED))

/* The states on the fabric in which there is no lane, one is open, or one drains to be replaced. */
#define WITHOUT_LANE(action, next) \
	IN(QUEUED, action, next), IN(SOLICIT_SENT, action, next), \
	IN(EVICT_SENT, action, next), IN(DISCONNECTED, action, next)
#define WITH_LANE(action, next) \
	IN(REQ_SENT, action, next), IN(REP_SENT, action, next), \
	IN(CONNECTED, action, next), IN(DREQ_SENT, action, next)
#define DRAINING(action, next) \
	IN(DRAIN_RECONNECT, action, next), IN(DRAIN_ANSWER, action, next), \
	IN(DRAIN_EVICT, action, next)

const struct keel_cm_cell keel_cm_table[KEEL_CM_EVENT_COUNT][KEEL_CM_STATE_COUNT] = {
	ON(NEED) = {
		IN(IDLE,		start,		TO(SHM_CONNECTING) | TO_CONNECT | TO(CLOSED)),
		IN(DISCONNECTED,	connect,	TO_CONNECT),
		IN(EVICT_SENT,		solicit_anew,	TO(SOLICIT_SENT)),
		IN(DRAIN_EVICT,		recover,	TO(DRAIN_RECONNECT))},
	ON(TURN) = {
		IN(QUEUED,		take_turn,	TO(SOLICIT_SENT))},
	ON(TIMEOUT) = {
		/* A lane to the worker itself is connected here, as it needs no message. */
		IN(SOLICIT_SENT,	retry,		TO_GIVE_UP | TO(CONNECTED) | TO(DRAIN_RECONNECT)),
		IN(REQ_SENT,		retry,		TO(DRAIN_RECONNECT) | TO(DRAIN_CLOSE)),
		IN(REP_SENT,		retry,		TO(DRAIN_RECONNECT) | TO(DRAIN_CLOSE)),
		IN(EVICT_SENT,		retry,		TO_GIVE_UP | TO_CONNECT),
		IN(CONNECTED,		tend,		0)},
	ON(FAULT) = {
		WITH_LANE(		recover,	TO(DRAIN_RECONNECT))},
	ON(FLUSHED) = {
		IN(DRAIN_RECONNECT,	reconnect,	TO_GIVE_UP | TO(SOLICIT_SENT)),
		IN(DRAIN_ANSWER,	reconnect,	TO_GIVE_UP | TO(SOLICIT_SENT) | TO(REQ_SENT)),
		IN(DRAIN_EVICT,		reconnect,	TO_GIVE_UP | TO(EVICT_SENT)),
		IN(DRAIN_CLOSE,		finish,		TO(CLOSED))},
	ON(PORT_UP) = {
		IN(SOLICIT_SENT,	hurry,		0),
		IN(REQ_SENT,		hurry,		0),
		IN(REP_SENT,		hurry,		0),
		IN(EVICT_SENT,		hurry,		0)},
	ON(UNUSED) = {
		IN(CONNECTED,		evict,		TO(DRAIN_EVICT)),
		IN(DREQ_SENT,		end,		TO(DRAIN_CLOSE))},
	ON(VIOLATION) = {
		IN(IDLE,		end,		TO(CLOSED)),
		IN(SHM_CONNECTED,	end,		TO(DRAIN_CLOSE)),
		IN(REP_SENT,		end,		TO(DRAIN_CLOSE)),
		IN(CONNECTED,		end,		TO(DRAIN_CLOSE)),
		IN(DREQ_SENT,		end,		TO(DRAIN_CLOSE)),
		DRAINING(		end,		TO(DRAIN_CLOSE))},
	ON(SHUTDOWN) = {
		IN(CONNECTED,		shut_down,	TO(DREQ_SENT)),
		IN(DISCONNECTED,	shut_down,	TO(CLOSED))},
	ON(ABORT) = {
		IN(IDLE,		abort,		TO(CLOSED)),
		IN(SHM_CONNECTING,	abort,		TO(CLOSED)),
		IN(SHM_CONNECTED,	abort,		TO(CLOSED)),
		WITHOUT_LANE(		abort,		TO(CLOSED)),
		WITH_LANE(		abort,		TO(CLOSED)),
		DRAINING(		abort,		TO(CLOSED)),
		IN(DRAIN_CLOSE,		abort,		TO(CLOSED))},

	ON(SHM_HELLO) = {
		IN(IDLE,		accept_shm,	TO(SHM_CONNECTING) | TO(IDLE)),
		IN(SHM_CONNECTING,	accept_shm,	TO(SHM_CONNECTING) | TO(IDLE))},
	ON(SHM_UP) = {
		IN(SHM_CONNECTING,	activate_shm,	TO(SHM_CONNECTED))},
	ON(SHM_REFUSED) = {
		IN(SHM_CONNECTING,	leave_shm,	TO(IDLE) | TO_CONNECT | TO(CLOSED))},
	ON(SHM_HUNG_UP) = {
		IN(SHM_CONNECTED,	end,		TO(DRAIN_CLOSE))},

	ON(SOLICIT) = {
		IN(IDLE,		answer_solicit,	TO(REQ_SENT) | TO(SOLICIT_SENT)),
		IN(SHM_CONNECTING,	answer_solicit,	TO(REQ_SENT) | TO(SOLICIT_SENT) | TO(IDLE)),
		WITHOUT_LANE(		answer_solicit,	TO(REQ_SENT) | TO(SOLICIT_SENT)),
		WITH_LANE(		follow_solicit,	TO(DRAIN_ANSWER)),
		DRAINING(		follow_solicit,	TO(DRAIN_ANSWER)),
		IN(CLOSED,		refuse,		0)},
	ON(OLD_SOLICIT) = {
		IN(DISCONNECTED,	tell_epoch,	TO_CONNECT)},
	ON(REQ) = {
		IN(SOLICIT_SENT,	answer_req,	TO(REP_SENT) | TO(DRAIN_RECONNECT) | TO(SOLICIT_SENT)),
		IN(REP_SENT,		repeat_answer,	0),
		IN(CLOSED,		refuse,		0)},
	ON(REP) = {
		IN(REQ_SENT,		answer_rep,	TO(CONNECTED) | TO(DRAIN_RECONNECT)),
		IN(CONNECTED,		repeat_answer,	0),
		IN(DREQ_SENT,		repeat_answer,	0),
		IN(CLOSED,		refuse,		0)},
	ON(RTU) = {
		IN(REP_SENT,		answer_rtu,	TO(CONNECTED))},
	ON(REJ) = {
		WITHOUT_LANE(		end,		TO(CLOSED)),
		WITH_LANE(		end,		TO(DRAIN_CLOSE)),
		DRAINING(		end,		TO(DRAIN_CLOSE))},
	ON(DREQ) = {
		WITHOUT_LANE(		end,		TO(CLOSED)),
		WITH_LANE(		end,		TO(DRAIN_CLOSE)),
		DRAINING(		end,		TO(DRAIN_CLOSE)),
		IN(DRAIN_CLOSE,		end,		TO(DRAIN_CLOSE))},
	ON(EVICT) = {
		WITHOUT_LANE(		answer_evict,	TO(DISCONNECTED) | TO_CONNECT),
		IN(REP_SENT,		follow_evict,	TO(DRAIN_EVICT)),
		IN(CONNECTED,		follow_evict,	TO(DRAIN_EVICT)),
		IN(DREQ_SENT,		follow_evict,	TO(DRAIN_EVICT)),
		IN(DRAIN_RECONNECT,	follow_evict,	TO(DRAIN_EVICT)),
		IN(DRAIN_EVICT,		follow_evict,	TO(DRAIN_EVICT)),
		IN(CLOSED,		refuse,		0)},
	ON(EVICTED) = {
		IN(EVICT_SENT,		answer_evict,	TO(DISCONNECTED) | TO_CONNECT)},
	ON(MRA) = {
		IN(SOLICIT_SENT,	wait_for_lane,	0),
		IN(REQ_SENT,		wait_for_lane,	0)},
	ON(BUSY) = {
		IN(SOLICIT_SENT,	excuse,		0),
		IN(REQ_SENT,		excuse,		0),
		IN(REP_SENT,		excuse,		0)},
	ON(MOVE) = {
		IN(CONNECTED,		move,		TO(DRAIN_RECONNECT))},
	ON(PING) = {
		IN(CONNECTED,		answer_ping,	0)},
	ON(PONG) = {
		IN(CONNECTED,		fail_back,	TO(DRAIN_RECONNECT))},
};
/* clang-format on */

static void start_step(struct keel_peer *peer)
{
	peer->cm.step_start = keel_now();
	peer->cm.attempts = 0;
	if (!peer->liveness.silent_since)
		peer->liveness.silent_since = peer->cm.step_start;
	keel_handshake_transmit(peer);
	if (keel_lane_is_loopback(&peer->lane))
		keel_peer_start_timer(peer, 0);
}

/* What a lane needs after a recovery, though the application may not call for hours. */
static void plan_tending(struct keel_peer *peer)
{
	if (peer->session.replay || peer->pipeline.injects)
		keel_peer_start_timer(peer, KEEL_REPLAY_INTERVAL);
	else if (keel_peer_is_failed_over(peer) && !keel_lane_is_loopback(&peer->lane))
		keel_peer_start_timer(peer, keel_policy_failback_delay(peer));
}

static void count_connection(struct keel_peer *peer)
{
	struct keel_stats *stats = keel_peer_stats(peer);

	if (peer->was_connected && peer->lane.connectionless != peer->cm.was_connectionless)
		++*(peer->lane.connectionless ? &stats->moves_to_dc : &stats->moves_to_rc);
	peer->cm.was_connectionless = peer->lane.connectionless;
	*(peer->parent ? &stats->bulk_lanes : &stats->connections) += !peer->was_connected;
	peer->was_connected = true;
}

static void resume_session(struct keel_peer *peer)
{
	struct keel_session *session = &peer->session;

	keel_liveness_note_connection(peer);
	count_connection(peer);
	peer->cm.restarts = 0;
	peer->cm.could_send = true;
	peer->usage.evicted = false;
	peer->usage.move = KEEL_MOVE_NONE;
	peer->usage.packets_read = 0;
	peer->usage.refusals *= peer->lane.connectionless;
	peer->usage.connected_since = keel_now();
	peer->usage.activity_at_start = keel_session_activity(session);
	session->replay = session->retransmit;
	session->has_news = session->pauses;
	if (peer->liveness.trial == KEEL_TRIAL_DUE) {
		peer->liveness.trial = KEEL_TRIAL_SENT;
		peer->lane.transport->probe(&peer->lane);
	}
	keel_session_schedule(peer);
	keel_scheduler_run(keel_peer_worker(peer));
	/*
	 * Handshakes can pass where data does not, so only a completion proves the ports. The probe
	 * follows the replay, as it is short enough to pass where long packets vanish.
	 */
	if (peer->liveness.unproven)
		peer->lane.transport->probe(&peer->lane);
	plan_tending(peer);
}

/* An operation may end only once no lane can touch its buffer any more. */
static void announce_if_gone(struct keel_peer *peer)
{
	KEEL_FOR_EACH_BULK_LANE(peer, bulk)
		if (!keel_peer_is_gone(bulk))
			return;
	if (keel_peer_is_gone(peer))
		keel_peer_raise(peer, KEEL_PEER_GONE);
}

static void end_session(struct keel_peer *peer)
{
	keel_handshake_close_lane(peer);
	keel_handshake_forget_deferred(peer);
	keel_pipeline_rewind(peer, keel_session_peer(peer)->error);
	keel_session_abandon(peer);
	free(peer->failover.fault);
	peer->failover.fault = NULL;
	keel_peer_stats(peer)->peers_lost += keel_peer_is_lost(peer);
	peer->gone_since = keel_now();
	announce_if_gone(keel_session_peer(peer));
}

static void set_wish(struct keel_peer *peer, uint32_t wish)
{
	struct keel_admission *admission = &keel_peer_worker(peer)->admission;

	admission->reserved -= keel_wish_reserves(peer->cm.wish);
	peer->cm.wish = wish;
	admission->reserved += keel_wish_reserves(wish);
}

static void leave_state(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	if (peer->cm.state == KEEL_CM_QUEUED)
		DL_DELETE2(worker->admission.queued, peer, cm.prev_queued, cm.next_queued);
	if (peer->cm.state == KEEL_CM_SOLICIT_SENT)
		keel_handshake_end_turn(peer);
	set_wish(peer, 0);
	keel_timer_cancel(keel_worker_service(worker), &peer->cm.timer);
	peer->session.open = false;
	peer->lane.fast_path = KEEL_DATAPATH_NONE;
}

static void enter_state(struct keel_peer *peer)
{
	switch (peer->cm.state) {
	case KEEL_CM_SHM_CONNECTED:
		count_connection(peer);
		peer->session.open = true;
		break;
	case KEEL_CM_QUEUED:
		DL_APPEND2(keel_peer_worker(peer)->admission.queued, peer, cm.prev_queued,
			   cm.next_queued);
		break;
	case KEEL_CM_SOLICIT_SENT:
		set_wish(peer, keel_ration_wish(peer));
		start_step(peer);
		break;
	case KEEL_CM_REQ_SENT:
	case KEEL_CM_REP_SENT:
	case KEEL_CM_EVICT_SENT:
		start_step(peer);
		break;
	case KEEL_CM_CONNECTED:
		resume_session(peer);
		break;
	case KEEL_CM_DRAIN_RECONNECT:
	case KEEL_CM_DRAIN_ANSWER:
	case KEEL_CM_DRAIN_EVICT:
	case KEEL_CM_DRAIN_CLOSE:
		if (keel_peer_has_fabric_lane(peer))
			keel_liveness_note_fault(peer, NULL);
		peer->session.paused = false;
		keel_peer_start_timer(peer, keel_drain_start(peer));
		break;
	case KEEL_CM_CLOSED:
		end_session(peer);
		break;
	default:
		break;
	}
}

static void check_invariants(const struct keel_peer *peer)
{
	const uint32_t with_lane = TO(SHM_CONNECTING) | TO(SHM_CONNECTED) | TO(REQ_SENT) |
				   TO(REP_SENT) | TO(CONNECTED) | TO(DREQ_SENT);
	const uint32_t with_timer = TO(SOLICIT_SENT) | TO(REQ_SENT) | TO(REP_SENT) | TO(EVICT_SENT);
	KEEL_UNUSED const uint32_t state = 1U << peer->cm.state;

	KEEL_ASSERT(keel_peer_is_draining(peer) || !peer->lane.transport == !(state & with_lane));
	KEEL_ASSERT(peer->cm.timer.due || !(state & with_timer));
	KEEL_ASSERT(!peer->session.open || (state & (TO(CONNECTED) | TO(SHM_CONNECTED))));
	KEEL_ASSERT(!peer->cm.has_turn || state == TO(SOLICIT_SENT));
	KEEL_ASSERT(!peer->error == !(state & (TO(DRAIN_CLOSE) | TO(CLOSED))));
}

/* Progress is made here, between two events, so that it finds no state half changed. */
static void timer_expired(struct keel_timer *timer)
{
	struct keel_peer *peer = container_of(timer, struct keel_peer, cm.timer);
	struct keel_worker *worker = keel_peer_worker(peer);

	if (keel_peer_is_draining(peer)) {
		uint64_t delay;

		/* A shortage here, or this process being stopped, is not the peer's silence. */
		keel_liveness_excuse(peer, peer->cm.drain_stalls ? UINT64_MAX : timer->lateness);
		delay = keel_drain_step(peer);
		if (delay)
			keel_peer_start_timer(peer, delay);
		else
			keel_cm_raise(peer, KEEL_CM_FLUSHED);
		return;
	}
	keel_cm_raise(peer, KEEL_CM_TIMEOUT);
	if (peer->cm.state != KEEL_CM_CONNECTED)
		return;
	if (peer->session.replay || peer->pipeline.injects)
		worker->owner->progress(worker);
	if (peer->cm.state == KEEL_CM_CONNECTED)
		plan_tending(peer);
}

static void step(struct keel_peer *peer, const struct keel_cm_cell *cell,
		 const struct keel_cm_input *input)
{
	KEEL_UNCANCELLABLE;
	bool was_draining = keel_peer_is_draining(peer);
	enum keel_cm_state next;

	peer->cm.timer.expired = timer_expired;
	next = cell->action(peer, input);
	keel_cm_trace(peer, input->event, next);
	KEEL_ASSERT(next == KEEL_CM_STAY || (cell->next & 1U << next));
	if (was_draining && keel_cm_is_drain(next)) {
		/* The drain goes on as it was. Only what follows it changes. */
		peer->cm.state = next;
	} else if (next != KEEL_CM_STAY) {
		leave_state(peer);
		peer->cm.state = next;
		enter_state(peer);
	}
	check_invariants(peer);
}

static void look_up(struct keel_peer *peer, const struct keel_cm_input *input)
{
	const struct keel_cm_cell *cell = &keel_cm_table[input->event][peer->cm.state];

	if (cell->action)
		step(peer, cell, input);
}

/* A peer's bulk lanes end with its session, as if it had closed. */
void keel_cm_handle(struct keel_peer *peer, const struct keel_cm_input *input)
{
	look_up(peer, input);
	KEEL_FOR_EACH_BULK_LANE(peer, bulk)
		if (input->event == KEEL_CM_ABORT)
			look_up(bulk, input);
		else if (peer->error && !bulk->error)
			look_up(bulk, &(struct keel_cm_input){.event = KEEL_CM_DREQ});
}
