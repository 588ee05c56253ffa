/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts what sessions send by themselves: acknowledgements, replays and queued RDMA requests. */
#ifndef KEEL_CORE_SCHEDULER_H
#define KEEL_CORE_SCHEDULER_H

#include "core/types.h"

/* True if that has made room, or finished something, for the protocols. */
bool keel_scheduler_run(struct keel_worker *worker);

/* For an open session: has a peer that polls say how far it has got. A ring shows that anyway. */
void keel_peer_request_ack(struct keel_peer *peer);

/* Asks the peer to send only RTS packets, or lets it send eagerly again. */
void keel_peer_pause(struct keel_peer *peer, bool pause);

/* For an open fabric lane: has all that was sent acknowledged, unless an ack is on its way. */
void keel_peer_collect_acks(struct keel_peer *peer);

#endif
