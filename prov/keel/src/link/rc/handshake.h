/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connects queue pairs: HELLO finds a pair of ports, OFFER and ACCEPT name the queue pairs, and
 * READY lets the caller send. Every message may be lost, late or repeated.
 */
#ifndef KEEL_LINK_RC_HANDSHAKE_H
#define KEEL_LINK_RC_HANDSHAKE_H

#include "link/rc/rc.h"

#define KEEL_FIRST_RETRY (10 * KEEL_MILLISECOND)

/* The best pair gets a head start, or the race would choose. */
#define KEEL_ATTEMPTS_ON_BEST_PATH 2

/* After a failure of either, the handshake goes on as if its message had been lost. */
bool keel_handshake_create_qp(struct keel_link_peer *peer, const struct keel_rc_path *path);
bool keel_handshake_connect_qp(struct keel_link_peer *peer,
			       const struct keel_rc_handshake *message);

/* Sends the state's message, and again later unless it is answered. */
void keel_handshake_enter(struct keel_link_peer *peer, enum keel_rc_state state);

/* Once, on the connection's pair of ports. */
void keel_handshake_send(struct keel_link_peer *peer, enum keel_rc_step step);

/* Each side's queue pair is gone, and we know what the peer has received. */
void keel_handshake_fall_dormant(struct keel_link_peer *peer);

#endif
