/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/channel.h"

#include "core/announce.h"
#include "proto/prefetch.h"
#include "proto/reply.h"

void keel_channels_init(struct keel_channels *channels)
{
	*channels = (struct keel_channels){0};
	keel_map_init(&channels->by_id);
	keel_av_table_init(&channels->av_table);
}

void keel_channels_destroy(struct keel_channels *channels)
{
	keel_map_destroy(&channels->by_id);
	keel_av_table_destroy(&channels->av_table);
}

bool keel_channel_open(struct keel_channel *channel, struct keel_endpoint *front,
		       struct keel_endpoint *carrier)
{
	*channel = (struct keel_channel){.front = front,
					 .carrier = carrier,
					 .id = ++carrier->channels->last_id,
					 .index = FI_ADDR_NOTAVAIL,
					 .error = FI_EOPBADSTATE};
	front->channel = channel;
	return keel_map_put(&carrier->channels->by_id, channel->id, channel);
}

static void remove_address(struct keel_channel *channel)
{
	struct keel_endpoint *carrier = channel->carrier;

	keel_av_table_remove(carrier->av_table, channel->index);
	keel_endpoint_forget_index(carrier, channel->index);
	keel_sweep_note_departure(carrier);
	channel->index = FI_ADDR_NOTAVAIL;
}

int keel_channel_join(struct keel_channel *channel, const struct keel_address *address,
		      uint64_t remote_id)
{
	struct keel_endpoint *carrier = channel->carrier;
	struct keel_endpoint_peer *peer;
	int error;

	channel->index = keel_av_table_add(carrier->av_table, address);
	if (channel->index == FI_ADDR_NOTAVAIL)
		return -FI_ENOMEM;
	error = keel_endpoint_resolve(carrier, channel->index, &peer);
	if (!error && keel_peer_is_gone(&peer->core))
		error = -peer->core.error;
	if (error) {
		remove_address(channel);
		return error;
	}
	keel_announce_from(&carrier->worker, channel->index);
	channel->peer = peer;
	channel->remote_id = remote_id;
	DL_APPEND(peer->channels, channel);
	return 0;
}

static void leave_peer(struct keel_channel *channel)
{
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
	DL_DELETE(channel->peer->channels, channel);
	channel->peer = NULL;
	remove_address(channel);
}

void keel_channel_close(struct keel_channel *channel)
{
	keel_timer_cancel(keel_endpoint_service(channel->carrier), &channel->ending);
	if (channel->peer)
		leave_peer(channel);
	keel_map_remove(&channel->carrier->channels->by_id, channel->id);
}

bool keel_channel_tell_peer(struct keel_channel *channel)
{
	struct keel_op *notice;

	if (channel->has_told_peer)
		return true;
	notice = keel_reply_new_notice(channel->carrier, KEEL_SHUTDOWN, channel->remote_id);
	if (!notice)
		return false;
	channel->has_told_peer = true;
	notice->front = channel->front;
	keel_op_link(notice, channel->peer);
	keel_sendq_submit(channel->carrier, &channel->peer->requests, notice);
	return true;
}

/* No further message will come. Those that wait can still be received. */
static void end(struct keel_channel *channel, const struct keel_endpoint_peer *lost)
{
	keel_timer_cancel(keel_endpoint_service(channel->carrier), &channel->ending);
	if (!channel->has_ended)
		channel->error = lost ? lost->core.error : FI_ESHUTDOWN;
	channel->has_ended = true;
	keel_receive_refuse_more(channel->front, lost);
	channel->ended(channel);
}

/*
 * An application takes the event or a cancelled receive for the end, so neither may pass a message.
 */
static void end_after_receives(struct keel_timer *timer)
{
	struct keel_channel *channel = container_of(timer, struct keel_channel, ending);
	const struct keel_op *op;

	DL_FOREACH2(channel->peer->served, op, peer_next)
		if (op->front == channel->front && op->kind != KEEL_OP_NOTICE)
			break;
	if (op)
		keel_timer_start(keel_endpoint_service(channel->carrier), timer, KEEL_MILLISECOND);
	else
		end(channel, NULL);
}

/*
 * The session counts lost injects, but not by channel, so each channel that has any gets one entry.
 */
static void report_lost_injects(struct keel_channel *channel)
{
	struct keel_endpoint_peer *peer = channel->peer;
	struct keel_engine *engine = channel->carrier->engine;
	const uint32_t *lost = peer->core.session.lost_injects;
	struct keel_op *op;

	if (!channel->inject_flags || !(lost[0] || lost[1]) ||
	    keel_peer_has_acknowledged(&peer->core, channel->inject_position) ||
	    !keel_op_available(engine))
		return;
	op = keel_op_new(engine, KEEL_OP_SEND, NULL, channel->inject_flags, 0);
	keel_op_blame_peer(op, peer);
	keel_op_complete(channel->front, op);
}

void keel_channels_peer_gone(struct keel_endpoint_peer *peer)
{
	bool is_lost = keel_peer_is_lost(&peer->core);
	struct keel_channel *channel, *next;

	DL_FOREACH_SAFE(peer->channels, channel, next) {
		if (is_lost && !channel->has_ended)
			report_lost_injects(channel);
		end(channel, is_lost && !channel->has_ended ? peer : NULL);
		leave_peer(channel);
	}
}

enum keel_handling keel_channel_switch_arrived(struct keel_endpoint *endpoint,
					       const struct keel_packet *packet)
{
	keel_endpoint_peer_of(packet->peer)->incoming_channel =
		((const struct keel_status *)packet->body)->id;
	return endpoint->channels ? KEEL_HANDLED : KEEL_MALFORMED;
}

enum keel_handling keel_channel_shutdown_arrived(struct keel_endpoint *endpoint,
						 const struct keel_packet *packet)
{
	const struct keel_status *status = (const void *)packet->body;
	struct keel_channel *channel;

	if (!endpoint->channels)
		return KEEL_MALFORMED;
	channel = keel_map_get(&endpoint->channels->by_id, status->id);
	keel_endpoint_peer_of(packet->peer)->ignores_shutdown = false;
	if (!channel || channel->peer != keel_endpoint_peer_of(packet->peer) || channel->has_ended)
		return KEEL_HANDLED;
	if (!keel_channel_tell_peer(channel))
		return KEEL_RETRY;
	keel_prefetch_for(endpoint, channel->front);
	channel->has_ended = true;
	channel->error = FI_ESHUTDOWN;
	channel->ending.expired = end_after_receives;
	end_after_receives(&channel->ending);
	return KEEL_HANDLED;
}
