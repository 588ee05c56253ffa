/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connected endpoints. Each is a *front*: it has receives, CQs and counters, but no worker. One
 * hidden endpoint, the *carrier*, moves the packets of all a domain's fronts, over one session for
 * each peer. A *channel* joins a front to one of a peer's. A CHANNEL packet says to which channel
 * the sender's next messages and accesses belong. Every function needs the engine's lock.
 */
#ifndef KEEL_PROTO_CHANNEL_H
#define KEEL_PROTO_CHANNEL_H

#include "proto/receive.h"

keel_handler keel_channel_switch_arrived, keel_channel_shutdown_arrived;

void keel_channels_init(struct keel_channels *channels);
void keel_channels_destroy(struct keel_channels *channels);

/* Gives a channel its id. False if memory is short. */
bool keel_channel_open(struct keel_channel *channel, struct keel_endpoint *front,
		       struct keel_endpoint *carrier);

/* From now on the peer's packets reach the front. Returns 0 or a negative error. */
int keel_channel_join(struct keel_channel *channel, const struct keel_address *address,
		      uint64_t remote_id);

/*
 * Cancels the front's receives, drops its unexpected messages, and waits until its sends have been
 * delivered. It lets go of the lock. Returns 0, or the negative error of a peer lost meanwhile.
 */
int keel_channel_shut_down(struct keel_channel *channel);

/* After keel_channel_shut_down(). */
void keel_channel_close(struct keel_channel *channel);

/* Ends the channels to a peer that has closed or is lost. */
void keel_channels_peer_gone(struct keel_endpoint_peer *peer);

/*
 * Queues SHUTDOWN behind the channel's sends, unless that has been done. False if memory is short.
 */
bool keel_channel_tell_peer(struct keel_channel *channel);

/* The front that the peer's next message or access is for. NULL if it takes none, or is closed. */
KEEL_INLINE struct keel_endpoint *keel_channel_front(const struct keel_endpoint *endpoint,
						     const struct keel_endpoint_peer *peer)
{
	const struct keel_channel *channel;

	if (keel_likely(!endpoint->channels))
		return NULL;
	channel = keel_map_get(&endpoint->channels->by_id, peer->incoming_channel);
	return channel && channel->peer == peer && !channel->is_shut ? channel->front : NULL;
}

#endif
