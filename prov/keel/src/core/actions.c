/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/actions.h"

#include "core/handshake.h"
#include "core/liveness.h"
#include "core/policy.h"
#include "core/promotion.h"
#include "core/ration.h"
#include "core/scheduler.h"
#include "core/transfer.h"
#include "transport/shm/shm.h"

/* A peer that is silent for this many attempts, over a second, lets others connect first. */
#define ATTEMPTS_PER_TURN 7

/* After this many, about three seconds, the ports that a handshake has chosen are in doubt. */
#define ATTEMPTS_PER_PORT_PAIR 9U
#define MAX_RESTART_DOUBLINGS 3

#define LONGEST_HANDSHAKE_TIME (2 * KEEL_SECOND)
#define LONGEST_MRA_WAIT (10 * KEEL_SECOND)

#define ACTION(name)                                                          \
	enum keel_cm_state keel_cm_##name(struct keel_peer *peer KEEL_UNUSED, \
					  const struct keel_cm_input *input KEEL_UNUSED)

/* A lane that is connected, or may be at the other end, has to be drained first. */
static enum keel_cm_state give_up(struct keel_peer *peer, int error)
{
	peer->error = error;
	return peer->lane.transport || keel_peer_is_draining(peer) ? KEEL_CM_DRAIN_CLOSE
								   : KEEL_CM_CLOSED;
}

/* A SOLICIT after an eviction is not paced, as the peer may still be sending on the old lane. */
ACTION(solicit_anew)
{
	peer->cm.epoch++;
	return KEEL_CM_SOLICIT_SENT;
}

ACTION(take_turn)
{
	peer->cm.has_turn = true;
	keel_peer_worker(peer)->admission.connecting++;
	return keel_cm_solicit_anew(peer, input);
}

ACTION(connect)
{
	const struct keel_worker *worker = keel_peer_worker(peer);

	return !worker->admission.queued && keel_policy_may_connect(worker)
		       ? keel_cm_take_turn(peer, input)
		       : KEEL_CM_QUEUED;
}

/* `reason` says why shared memory does not serve. */
static enum keel_cm_state use_fabric(struct keel_peer *peer, const char *reason)
{
	const char *obstacle = keel_policy_obstacle(peer);

	if (!obstacle) {
		keel_liveness_note_first_contact(peer);
		return keel_cm_connect(peer, NULL);
	}
	keel_peer_explain(peer, "%s, and %s", reason, obstacle);
	return give_up(peer, FI_EHOSTUNREACH);
}

ACTION(start)
{
	const struct keel_interface *interface = peer->lane.interface;

	if (peer->party.address.host != interface->self.address.host)
		return use_fabric(peer, "it is on another node");
	if (!interface->shm.enabled || !keel_address_socket(&peer->party.address))
		return use_fabric(peer, "shared memory is switched off");
	peer->lane.transport = &keel_shm_transport;
	keel_shm_connect(&peer->lane, keel_peer_has_usable_ports(peer));
	return KEEL_CM_SHM_CONNECTING;
}

ACTION(accept_shm)
{
	peer->lane.transport = &keel_shm_transport;
	if (keel_shm_accept(&peer->lane, input->hello))
		return KEEL_CM_SHM_CONNECTING;
	keel_handshake_close_lane(peer);
	return KEEL_CM_IDLE;
}

ACTION(activate_shm)
{
	keel_shm_activate(&peer->lane);
	return KEEL_CM_SHM_CONNECTED;
}

/* Without a fault, the active side has gone away. It connects again, or we do once we need it. */
ACTION(leave_shm)
{
	char reason[KEEL_MESSAGE_SIZE] = "";

	keel_handshake_close_lane(peer);
	if (!peer->lane.fault)
		return KEEL_CM_IDLE;
	keel_append(reason, sizeof(reason), "it is on this node but %s failed (%s)",
		    peer->lane.fault, strerror(peer->lane.error));
	KEEL_INFO("no shared memory with a peer: %s\n", reason);
	return use_fabric(peer, reason);
}

/* One end waits for a lane to come free. Repeats only have to show that both stay alive. */
ACTION(wait_for_lane)
{
	keel_liveness_excuse(peer, UINT64_MAX);
	peer->cm.attempts = KEEL_HEAD_START;
	keel_peer_start_timer(
		peer, MIN(keel_worker_probe_interval(keel_peer_worker(peer)), LONGEST_MRA_WAIT));
	return KEEL_CM_STAY;
}

ACTION(excuse)
{
	keel_liveness_excuse(peer, UINT64_MAX);
	return KEEL_CM_STAY;
}

static enum keel_cm_state defer(struct keel_peer *peer, const struct keel_cm_input *input)
{
	keel_handshake_defer(peer, input->ports, input->message);
	if (peer->cm.state == KEEL_CM_SOLICIT_SENT || peer->cm.state == KEEL_CM_EVICT_SENT)
		return keel_cm_wait_for_lane(peer, input);
	return peer->cm.state == KEEL_CM_SHM_CONNECTING ? KEEL_CM_IDLE : KEEL_CM_STAY;
}

ACTION(answer_solicit)
{
	const struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_cm *cm = &peer->cm;
	bool connectionless;

	/* A peer that comes over the fabric has given shared memory up. */
	keel_handshake_close_lane(peer);
	/* Of two SOLICITs that cross, the lower id's stands, on the ports that have just worked. */
	if (cm->state == KEEL_CM_SOLICIT_SENT && input->message->epoch == cm->epoch) {
		keel_peer_stats(peer)->crossed_connects++;
		if (worker->interface.self.address.id < peer->party.address.id) {
			keel_handshake_send_on(peer, input->ports, KEEL_STEP_SOLICIT, cm->epoch);
			return KEEL_CM_STAY;
		}
	}
	connectionless =
		keel_ration_withholds(peer, input->ports->local,
				      keel_ration_offer(peer, input->ports->local, input->message));
	if (!connectionless && !keel_policy_may_open(worker, KEEL_STEP_SOLICIT))
		return defer(peer, input);
	cm->epoch = input->message->epoch;
	if (keel_handshake_open_lane(peer, input->ports, connectionless))
		return KEEL_CM_REQ_SENT;
	return cm->state == KEEL_CM_SOLICIT_SENT ? KEEL_CM_STAY : KEEL_CM_SOLICIT_SENT;
}

/* Our lost SOLICITs have raised our epoch above the peer's. It learns ours from a new SOLICIT. */
ACTION(tell_epoch)
{
	return keel_peer_worker(peer)->closing ? KEEL_CM_STAY : keel_cm_connect(peer, input);
}

/* The next lane has a higher epoch, which shows the peer that this one is gone. */
ACTION(recover)
{
	peer->cm.epoch += !keel_peer_is_draining(peer);
	return KEEL_CM_DRAIN_RECONNECT;
}

ACTION(answer_req)
{
	bool connectionless = input->message->sender_id;

	/* The port may have failed to open such a lane since our SOLICIT offered it. */
	if (connectionless && !keel_ration_version(peer, input->ports->local))
		return keel_cm_solicit_anew(peer, input);
	if (!connectionless && !keel_policy_may_open(keel_peer_worker(peer), KEEL_STEP_REQ))
		return defer(peer, input);
	if (!keel_handshake_open_lane(peer, input->ports, connectionless))
		return KEEL_CM_STAY;
	return keel_handshake_connect_lane(peer, input->message) ? KEEL_CM_REP_SENT
								 : keel_cm_recover(peer, input);
}

ACTION(answer_rep)
{
	if (!keel_handshake_connect_lane(peer, input->message))
		return keel_cm_recover(peer, input);
	keel_handshake_send(peer, KEEL_STEP_RTU);
	return KEEL_CM_CONNECTED;
}

/* The retry delay follows the time from REP to RTU, as other steps may wait for a free lane. */
ACTION(answer_rtu)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	/* An outage in the middle of one handshake says little about the next. */
	uint64_t taken = MIN(keel_now() - peer->cm.step_start,
			     4 * MAX(worker->handshake_time, KEEL_FIRST_RETRY));

	worker->routes = keel_policy_learn_routes(peer);
	worker->handshake_time =
		MIN((3 * worker->handshake_time + taken) / 4, LONGEST_HANDSHAKE_TIME);
	return KEEL_CM_CONNECTED;
}

/* The peer repeats a step, so our answer to it was lost. */
ACTION(repeat_answer)
{
	keel_handshake_send(peer, input->event == KEEL_CM_REQ ? KEEL_STEP_REP : KEEL_STEP_RTU);
	return KEEL_CM_STAY;
}

/* A port has come up, so a handshake need not wait out its pause. */
ACTION(hurry)
{
	/*
	 * A lane's attempts still count, or a port that flaps would keep it on ports that are dead.
	 */
	if (!peer->lane.transport)
		peer->cm.attempts = 0;
	keel_peer_start_timer(peer, 0);
	return KEEL_CM_STAY;
}

/* Both lanes are gone, and we know what the peer has received. */
static enum keel_cm_state finish_eviction(struct keel_peer *peer)
{
	peer->liveness.silent_since = 0;
	peer->liveness.undelivered = peer->session.retransmit;
	if (peer->session.retransmit || peer->pipeline.transfers || peer->pipeline.injects)
		return keel_cm_connect(peer, NULL);
	return KEEL_CM_DISCONNECTED;
}

/* A worker's lane to itself needs no message: its one queue pair is both ends. */
static enum keel_cm_state connect_loopback(struct keel_peer *peer)
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];
	struct keel_cm_message request;

	if (!keel_policy_ports(peer, pairs))
		return KEEL_CM_STAY;
	pairs[0].remote = pairs[0].local;
	pairs[0].contact.port_address = peer->lane.interface->ports[pairs[0].local]->port_address;
	if (!keel_handshake_open_lane(peer, &pairs[0], false))
		return KEEL_CM_STAY;
	request = keel_handshake_own_request(peer);
	return keel_handshake_connect_lane(peer, &request) ? KEEL_CM_CONNECTED
							   : keel_cm_recover(peer, NULL);
}

/* The lane's next state if the attempt to reach the peer is over, and otherwise KEEL_CM_STAY. */
static enum keel_cm_state judge(struct keel_peer *peer)
{
	switch (keel_liveness_judge(peer)) {
	case KEEL_GIVE_UP:
		return give_up(peer, FI_ETIMEDOUT);
	case KEEL_STOP_TRYING:
		keel_handshake_forget_deferred(peer);
		/* No receipt has come for a bulk lane's writes, so they stay in doubt. */
		if (peer->parent)
			keel_pipeline_rewind_writes(peer, (struct keel_receipt){UINT32_MAX, 0});
		return KEEL_CM_DISCONNECTED;
	default:
		return KEEL_CM_STAY;
	}
}

ACTION(retry)
{
	struct keel_cm *cm = &peer->cm;
	bool in_doubt = cm->attempts >= ATTEMPTS_PER_PORT_PAIR << cm->restarts;
	enum keel_cm_state next;

	/* Time in which this process was stopped or busy is not the peer's silence. */
	keel_liveness_excuse(peer, cm->timer.lateness);
	/* A bulk lane must not keep a new peer waiting for its turn. */
	if (cm->attempts >= (peer->parent ? KEEL_HEAD_START : ATTEMPTS_PER_TURN))
		keel_handshake_end_turn(peer);
	/* A peer that is stopped finds out about the eviction by itself, when it next sends. */
	if (in_doubt && cm->state == KEEL_CM_EVICT_SENT && !peer->session.retransmit)
		return finish_eviction(peer);
	next = judge(peer);
	if (next == KEEL_CM_STAY && keel_lane_is_loopback(&peer->lane))
		next = connect_loopback(peer);
	if (next != KEEL_CM_STAY)
		return next;
	if (in_doubt && peer->lane.transport) {
		/* The peer may only be slow, so the next handshake gets twice the time. */
		cm->restarts = MIN(cm->restarts + 1, MAX_RESTART_DOUBLINGS);
		return keel_cm_recover(peer, input);
	}
	keel_handshake_transmit(peer);
	return KEEL_CM_STAY;
}

/* Whether the message shows that the peer's end of our open lane is gone. */
static bool is_from_next_lane(const struct keel_peer *peer, const struct keel_cm_input *input)
{
	return input->message->epoch > peer->cm.epoch || keel_peer_is_draining(peer);
}

/* The SOLICIT is answered once this side's lane is gone too. */
ACTION(follow_solicit)
{
	if (!is_from_next_lane(peer, input)) {
		if (peer->cm.state == KEEL_CM_REQ_SENT)
			keel_handshake_send(peer, KEEL_STEP_REQ);
		return KEEL_CM_STAY;
	}
	peer->cm.epoch = input->message->epoch;
	peer->cm.solicited = *input->ports;
	peer->cm.offer = keel_ration_offer(peer, input->ports->local, input->message);
	if (peer->cm.drain_stalls)
		keel_handshake_send_on(peer, input->ports, KEEL_STEP_BUSY, peer->cm.epoch);
	return KEEL_CM_DRAIN_ANSWER;
}

ACTION(reconnect)
{
	enum keel_cm_state next = judge(peer);
	const struct keel_port_pair *ports = &peer->cm.solicited;
	bool connectionless;

	if (next != KEEL_CM_STAY)
		return next == KEEL_CM_DRAIN_CLOSE ? KEEL_CM_CLOSED : next;
	if (peer->cm.state == KEEL_CM_DRAIN_EVICT)
		return KEEL_CM_EVICT_SENT;
	if (peer->cm.state != KEEL_CM_DRAIN_ANSWER ||
	    !peer->lane.interface->ports[ports->local]->active)
		return KEEL_CM_SOLICIT_SENT;
	connectionless = keel_ration_withholds(peer, ports->local, peer->cm.offer);
	if ((connectionless || keel_policy_may_open(keel_peer_worker(peer), KEEL_STEP_SOLICIT)) &&
	    keel_handshake_open_lane(peer, ports, connectionless))
		return KEEL_CM_REQ_SENT;
	return KEEL_CM_SOLICIT_SENT;
}

/* After a failover, a PONG on the primary ports will show that they work again. */
ACTION(tend)
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];

	if (peer->session.replay || peer->pipeline.injects || !keel_peer_is_failed_over(peer))
		return KEEL_CM_STAY;
	peer->failover.pings++;
	for (size_t i = keel_policy_ports(peer, pairs); i--;)
		if (keel_ports_are_same(&pairs[i], &peer->failover.primary))
			keel_handshake_send_on(peer, &pairs[i], KEEL_STEP_PING, peer->cm.epoch);
	return KEEL_CM_STAY;
}

ACTION(move)
{
	if (!keel_promotion_agree(peer))
		return KEEL_CM_STAY;
	peer->usage.move = peer->lane.connectionless ? KEEL_MOVE_TO_QP : KEEL_MOVE_OFF_QP;
	return keel_cm_recover(peer, input);
}

ACTION(answer_ping)
{
	keel_handshake_send_on(peer, input->ports, KEEL_STEP_PONG, peer->cm.epoch);
	return KEEL_CM_STAY;
}

ACTION(fail_back)
{
	if (!keel_peer_is_failed_over(peer) ||
	    !keel_ports_are_same(input->ports, &peer->failover.primary) ||
	    keel_peer_worker(peer)->closing)
		return KEEL_CM_STAY;
	peer->failover.failbacks++;
	peer->failover.pings = 0;
	return keel_cm_recover(peer, input);
}

ACTION(evict)
{
	struct keel_usage *usage = &peer->usage;
	bool used = keel_session_activity(&peer->session) != usage->activity_at_start;

	usage->unused_lanes = used ? 0 : MIN(usage->unused_lanes + 1, UINT8_MAX);
	usage->evicted = true;
	keel_peer_stats(peer)->idle_closes++;
	peer->cm.epoch++;
	return KEEL_CM_DRAIN_EVICT;
}

/* This side's own EVICT will be the answer, once its lane is gone too. */
ACTION(follow_evict)
{
	if (!is_from_next_lane(peer, input))
		return KEEL_CM_STAY;
	keel_session_acknowledge(peer, input->message->received);
	peer->cm.epoch = input->message->epoch;
	peer->usage.evicted = true;
	/* Whatever has failed on this lane did so because the peer's end was gone. */
	peer->failover.failed = peer->failover.avoids_ports = false;
	return KEEL_CM_DRAIN_EVICT;
}

/* Takes an EVICT or an EVICTED when this side has no lane either. */
ACTION(answer_evict)
{
	keel_session_acknowledge(peer, input->message->received);
	peer->cm.epoch = input->message->epoch;
	if (peer->cm.state == KEEL_CM_SOLICIT_SENT)
		return KEEL_CM_STAY;
	if (input->event == KEEL_CM_EVICT)
		keel_handshake_send_on(peer, input->ports, KEEL_STEP_EVICTED, peer->cm.epoch);
	return peer->cm.state == KEEL_CM_QUEUED ? KEEL_CM_STAY : finish_eviction(peer);
}

/* Either side has closed, or the peer has died, given this side up, or broken the protocol. */
ACTION(end)
{
	bool closing = keel_peer_worker(peer)->closing;

	/* A peer that has forgotten this side says 0 in its REJ, whatever it had received. */
	if (input->message && (input->event == KEEL_CM_DREQ || input->message->received))
		keel_session_acknowledge(peer, input->message->received);
	switch (input->event) {
	case KEEL_CM_DREQ:
		/* A DREQ that turns up during a drain explains whatever went wrong before. */
		return give_up(peer, peer->error == FI_EIO ? FI_EIO : FI_ECONNRESET);
	case KEEL_CM_UNUSED:
		return give_up(peer, FI_ECONNRESET);
	case KEEL_CM_REJ:
		if (!closing)
			keel_peer_explain(peer, "it has given this endpoint up");
		return give_up(peer, FI_ECONNREFUSED);
	case KEEL_CM_SHM_HUNG_UP:
		if (!closing && peer->lane.error != FI_ECONNRESET)
			keel_peer_explain(peer,
					  "it exited or was killed without closing its endpoint");
		return give_up(peer, peer->lane.error);
	default:
		return give_up(peer, input->error);
	}
}

ACTION(finish)
{
	return KEEL_CM_CLOSED;
}

/* Sends DREQ, on the lane or else as a datagram, as soon as there is room for it. */
ACTION(shut_down)
{
	struct keel_lane *lane = &peer->lane;

	if (peer->cm.state == KEEL_CM_DISCONNECTED) {
		if (!peer->failover.has_ports ||
		    !lane->interface->resources->fabric->has_message_room(lane->interface,
									  lane->ports.local))
			return KEEL_CM_STAY;
		return keel_cm_abort(peer, input);
	}
	if (peer->session.open && keel_session_is_in_doubt(peer)) {
		keel_peer_collect_acks(peer);
		return KEEL_CM_STAY;
	}
	if (!peer->session.open || !keel_lane_has_room(lane->datapath, lane))
		return KEEL_CM_STAY;
	/* On a connectionless lane, the peer's own close waits for the ack in this DREQ. */
	if (lane->connectionless && peer->session.received != peer->session.received_at_ack)
		peer->cm.dreq_deadline =
			keel_now() + keel_worker_probe_interval(keel_peer_worker(peer));
	/* The probe needs no receive buffer, so it completes even where the DREQ has to wait. */
	lane->transport->probe(lane);
	return keel_session_send_control(peer, KEEL_SESSION_DREQ) ? KEEL_CM_DREQ_SENT
								  : KEEL_CM_STAY;
}

ACTION(abort)
{
	struct keel_lane *lane = &peer->lane;

	keel_session_take_acks(peer);
	/* A DREQ on a connectionless lane completes even if the peer's end has just closed. */
	if (peer->failover.has_ports && !peer->error && !peer->parent &&
	    (peer->cm.state != KEEL_CM_DREQ_SENT || lane->connectionless ||
	     lane->transport->delivery(lane) != KEEL_DELIVERED_ALL))
		keel_handshake_send(peer, KEEL_STEP_DREQ);
	peer->error = FI_ECONNRESET;
	return KEEL_CM_CLOSED;
}

/* Answers a peer whose session has ended: REJ if it was given up, DREQ if either side closed. */
ACTION(refuse)
{
	keel_handshake_send_on(peer, input->ports,
			       keel_peer_is_lost(peer) ? KEEL_STEP_REJ : KEEL_STEP_DREQ,
			       input->message->epoch);
	return KEEL_CM_STAY;
}
