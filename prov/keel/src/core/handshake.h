/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps that the CM's actions are made of. None changes the lane's state. */
#ifndef KEEL_CORE_HANDSHAKE_H
#define KEEL_CORE_HANDSHAKE_H

#include "core/peer.h"

void keel_handshake_send_on(struct keel_peer *peer, const struct keel_port_pair *ports,
			    enum keel_cm_step step, uint32_t epoch);

/* On the lane's ports, in its epoch. */
void keel_handshake_send(struct keel_peer *peer, enum keel_cm_step step);

/* Sends the message that the lane's state is named after, and starts the timer for its repeat. */
void keel_handshake_transmit(struct keel_peer *peer);

/* The REQ that a worker would get from itself, once its lane is open. */
struct keel_cm_message keel_handshake_own_request(struct keel_peer *peer);

/* Both report a failure that is no shortage, or that lasts. Connecting takes a REQ or a REP. */
bool keel_handshake_open_lane(struct keel_peer *peer, const struct keel_port_pair *ports,
			      bool connectionless);
bool keel_handshake_connect_lane(struct keel_peer *peer, const struct keel_cm_message *message);

/* Closes the lane, of either transport, if it is open. */
void keel_handshake_close_lane(struct keel_peer *peer);

/* Lets the next peer that pacing holds back connect. */
void keel_handshake_end_turn(struct keel_peer *peer);

/* Answers with MRA, and keeps the message until a lane is free. */
void keel_handshake_defer(struct keel_peer *peer, const struct keel_port_pair *ports,
			  const struct keel_cm_message *message);
void keel_handshake_forget_deferred(struct keel_peer *peer);

/* Between two looks for a free lane or for one to evict. */
#define KEEL_EVICTION_INTERVAL (4 * KEEL_MILLISECOND)

#endif
