/* SPDX-License-Identifier: BSD-2-Clause */
/* The debug log of the CM's steps. */
#include "core/cm.h"
#include "core/peer.h"

#define NAME(name) #name,

void keel_cm_trace(const struct keel_peer *peer, enum keel_cm_event event, enum keel_cm_state next)
{
	static const char *const states[] = {KEEL_CM_STATES(NAME)};
	static const char *const events[] = {KEEL_CM_EVENTS(NAME)};
	char name[KEEL_PEER_TEXT_SIZE];

	FI_LOG(&keel_provider, FI_LOG_DEBUG, FI_LOG_EP_CTRL,
	       "lane to %s, epoch %u: %s in %s -> %s\n", keel_peer_text(peer, name), peer->cm.epoch,
	       events[event], states[peer->cm.state],
	       states[next == KEEL_CM_STAY ? peer->cm.state : next]);
}
