/* SPDX-License-Identifier: BSD-2-Clause */
/* The actions of the CM's table. Each returns the lane's next state, or KEEL_CM_STAY. */
#ifndef KEEL_CORE_ACTIONS_H
#define KEEL_CORE_ACTIONS_H

#include "core/cm.h"

typedef enum keel_cm_state keel_cm_action(struct keel_peer *peer,
					  const struct keel_cm_input *input);

/* Connecting. */
keel_cm_action keel_cm_start, keel_cm_connect, keel_cm_take_turn, keel_cm_solicit_anew,
	keel_cm_retry, keel_cm_hurry;
keel_cm_action keel_cm_accept_shm, keel_cm_activate_shm, keel_cm_leave_shm;
keel_cm_action keel_cm_answer_solicit, keel_cm_answer_req, keel_cm_answer_rep, keel_cm_answer_rtu;
keel_cm_action keel_cm_repeat_answer, keel_cm_tell_epoch, keel_cm_wait_for_lane, keel_cm_excuse;

/* Recovery, failback and eviction. */
keel_cm_action keel_cm_recover, keel_cm_follow_solicit, keel_cm_reconnect, keel_cm_tend;
keel_cm_action keel_cm_move, keel_cm_answer_ping, keel_cm_fail_back;
keel_cm_action keel_cm_evict, keel_cm_follow_evict, keel_cm_answer_evict;

/* The end of a peer. */
keel_cm_action keel_cm_end, keel_cm_finish, keel_cm_shut_down, keel_cm_abort, keel_cm_refuse;

#endif
