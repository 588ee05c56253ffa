/* SPDX-License-Identifier: BSD-2-Clause */
/* Ends a connection from this side. Like a close, it delivers all that has been accepted. */
#include "core/worker.h"
#include "proto/channel.h"
#include "proto/endpoint.h"
#include "proto/unexpected.h"

/* How long to wait for the peer's own SHUTDOWN, once ours has reached its adapter or its ring. */
#define ANSWER_TIME KEEL_SECOND
#define LONG_WAIT (10 * KEEL_SECOND)

static bool lists(const struct keel_op *op, const struct keel_endpoint *front, bool only_rma)
{
	for (; op; op = op->peer_next)
		if (op->front == front && (!only_rma || op->kind == KEEL_OP_RMA))
			return true;
	return false;
}

static bool has_requests(const struct keel_channel *channel)
{
	const struct keel_endpoint_peer *peer = channel->peer;
	const struct keel_op *op;

	LL_FOREACH(peer->unacknowledged.first, op)
		if (op->front == channel->front)
			return true;
	return lists(peer->initiated, channel->front, false) ||
	       lists(peer->served, channel->front, false);
}

static bool has_delivered_all(struct keel_peer *peer)
{
	return keel_peer_is_open(peer) &&
	       (keel_peer_shares_memory(peer) ||
		(!keel_session_owes(peer) && !keel_session_is_in_doubt(peer)));
}

static bool is_through(struct keel_channel *channel, uint64_t waited)
{
	if (!keel_unexpected_drop_for(channel->carrier, channel->front))
		return false;
	if (!channel->peer)
		return true;
	/* A peer that was never reached learns of the end from its TCP call. */
	if (!channel->was_connected && !keel_peer_is_open(&channel->peer->core))
		return !has_requests(channel);
	/* A write's CQ data follows its transfer, and must come before SHUTDOWN. */
	if (lists(channel->peer->initiated, channel->front, true) ||
	    !keel_channel_tell_peer(channel) || has_requests(channel))
		return false;
	if (channel->has_ended || !channel->was_connected)
		return true;
	if ((waited < ANSWER_TIME && !channel->peer->ignores_shutdown) ||
	    !has_delivered_all(&channel->peer->core))
		return false;
	channel->peer->ignores_shutdown = true;
	return true;
}

int keel_channel_shut_down(struct keel_channel *channel)
{
	uint64_t start = keel_now(), next_request = start + KEEL_MILLISECOND;
	bool had_ended = channel->has_ended, reported = false;

	if (!had_ended)
		channel->error = FI_ESHUTDOWN;
	channel->is_shut = true;
	keel_receive_refuse_more(channel->front, NULL);
	for (uint64_t now = start; !is_through(channel, now - start); now = keel_now()) {
		if (channel->peer && now >= next_request) {
			keel_peer_request_progress(&channel->peer->core);
			keel_peer_confirm_delivery(&channel->peer->core);
			next_request = now + keel_progress_request_interval(now - start);
		}
		if (channel->peer && !reported && now - start >= LONG_WAIT) {
			keel_endpoint_report_wait(channel->peer, false);
			reported = true;
		}
		keel_endpoint_linger(channel->carrier, now - start);
	}
	return had_ended || channel->error == FI_ESHUTDOWN ? 0 : -channel->error;
}
