/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Silence is not death. A peer is given up only when an operation needs it, and a fresh attempt to
 * reach it has failed for the whole timeout.
 */
#ifndef KEEL_CORE_LIVENESS_H
#define KEEL_CORE_LIVENESS_H

#include "core/peer.h"

#define KEEL_PORT_DOWN_TEXT "its port went down"

enum keel_verdict {
	KEEL_KEEP_TRYING,
	KEEL_STOP_TRYING, /* nothing needs the peer; the next operation starts a fresh attempt */
	KEEL_GIVE_UP,	  /* the reason has been reported */
};

/* For each step of an attempt to reach the peer. */
enum keel_verdict keel_liveness_judge(struct keel_peer *peer);

/* Leaves so much time out of the present attempt, as the peer is not to blame for it. */
void keel_liveness_excuse(struct keel_peer *peer, uint64_t time);

/* The fabric is about to be tried. If a port has to come up first, that is reported once. */
void keel_liveness_note_first_contact(struct keel_peer *peer);

/* Data has passed between the two. */
void keel_liveness_note_success(struct keel_peer *peer);

/* A request has succeeded on a lane that is unproven. */
void keel_liveness_note_completion(struct keel_peer *peer);

/* The lane has failed. With a `fault`, or a port that is down, its ports are to blame. */
void keel_liveness_note_fault(struct keel_peer *peer, const char *fault);

/* A lane that was connected has been flushed. */
void keel_liveness_note_drain(struct keel_peer *peer);

/* A fabric lane has been connected. After a fault, that is counted and reported. */
void keel_liveness_note_connection(struct keel_peer *peer);

#endif
