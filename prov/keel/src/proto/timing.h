/* SPDX-License-Identifier: BSD-2-Clause */
/* Times a same-node peer's messages for proto/choice.h, one at a time, and tells it the result. */
#ifndef KEEL_PROTO_TIMING_H
#define KEEL_PROTO_TIMING_H

#include "base/clock.h"
#include "proto/peer.h"

enum keel_timed {
	KEEL_TIMED_CMA,
	KEEL_TIMED_ABSENT_SENDER,
	KEEL_TIMED_COPY,
	KEEL_TIMED_UNEXPECTED_COPY,
};

/* `id` is the receive's for a rendezvous, and 0 for an eager message. */
static inline void keel_timing_start(struct keel_endpoint_peer *peer, size_t length, uint64_t id)
{
	const struct keel_params *params = &peer->core.lane.interface->resources->params;

	peer->timed.length = 0;
	if (length > keel_peer_eager_limit(&peer->core) && length <= KEEL_CHOICE_CEILING &&
	    keel_peer_shares_memory(&peer->core) && params->eager_limit == KEEL_AUTO)
		peer->timed = (struct keel_timed_message){length, id, keel_now()};
}

/* Does nothing unless this message is the one that was started last. */
static inline void keel_timing_end(struct keel_endpoint_peer *peer, uint64_t id,
				   enum keel_timed kind)
{
	size_t length = peer->timed.length;
	struct keel_choice *choice;
	uint64_t time;

	if (!length || peer->timed.id != id)
		return;
	peer->timed.length = 0;
	choice = &peer->choices[keel_choice_class(length)];
	time = keel_now() - peer->timed.since;
	if (kind == KEEL_TIMED_CMA)
		keel_choice_note_cma(choice, length, time);
	else if (kind == KEEL_TIMED_ABSENT_SENDER)
		keel_choice_note_absence(choice);
	else /* An unexpected message has still to be copied into its receive. */
		keel_choice_note_copy(choice, length, kind == KEEL_TIMED_COPY ? time : 2 * time);
	keel_peer_ask_for_copies(&peer->core, keel_choice_class(length), choice->copies);
}

#endif
