/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A send with FI_FENCE and FI_MATCH_COMPLETE completes only once all earlier messages to its peer
 * have been matched too. Its RTS leaves at once, as the peer may want to receive it first.
 */
#include "proto/reply.h"
#include "proto/unexpected.h"

static void report_if_due(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	struct keel_op *report = peer->match_report;

	if (!report || peer->stored_before_fence)
		return;
	peer->match_report = NULL;
	keel_reply_send_notice(endpoint, peer, report);
}

/* A peer needs only one pending MATCHED, as its earlier fenced send has ended or was cancelled. */
bool keel_fence_arrived(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
			uint64_t id)
{
	if (!peer->match_report)
		peer->match_report = keel_reply_new_notice(endpoint, KEEL_MATCHED, id);
	if (!peer->match_report)
		return false;
	peer->match_report->remote_id = id;
	peer->fences++;
	peer->stored_before_fence = peer->stored;
	report_if_due(endpoint, peer);
	return true;
}

void keel_fence_note_match(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	peer->stored_before_fence--;
	report_if_due(endpoint, peer);
}

enum keel_handling keel_fence_matched_arrived(struct keel_endpoint *endpoint,
					      const struct keel_packet *packet)
{
	const struct keel_status *status = (const void *)packet->body;
	struct keel_op *op = keel_endpoint_peer_of(packet->peer)->initiated;

	/* A fenced send is the oldest request to its peer, unless it has been cancelled. */
	if (!op || op->kind != KEEL_OP_RENDEZVOUS_SEND || op->id != status->id)
		return KEEL_HANDLED;
	op->send.rts_flags &= ~KEEL_FENCED;
	if (op->state == KEEL_OP_WAIT_MATCHED)
		keel_op_finish(endpoint, op);
	return KEEL_HANDLED;
}
