/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers: finding them, choosing their link, and telling the layer above what became of them. */
#ifndef KEEL_LINK_PEER_H
#define KEEL_LINK_PEER_H

#include "base/clock.h"
#include "base/log.h"
#include "link/types.h"

#define KEEL_PEER_TEXT_SIZE (KEEL_ADDRESS_TEXT_SIZE + 32)

/* Finds or adds the peer with this valid address. NULL if memory is short. */
struct keel_link_peer *keel_link_peer(struct keel_link *link, const struct keel_address *address);

/* For a peer that is gone, unlisted, and out of the link's list of peers. */
void keel_link_free_peer(struct keel_link_peer *peer);

/* Starts to connect a peer that has no connection, or a parked one. */
void keel_link_need(struct keel_link_peer *peer);
/* The same, only to learn whether it lives. Its silence alone then does not give it up. */
void keel_link_check_on(struct keel_link_peer *peer);
/*
 * Has a connected peer's service thread make progress for KEEL_HELP_TIME, whatever its application
 * does. The request may be lost, so repeat it.
 */
#define KEEL_HELP_TIME (50 * KEEL_MILLISECOND)
void keel_link_urge(struct keel_link_peer *peer);
void keel_link_urged(struct keel_link *link);

/* Between two urges, when nothing has happened for this long. A peer that polls needs none. */
static inline uint64_t keel_urge_interval(uint64_t quiet)
{
	return MIN(MAX(quiet / 2, KEEL_HELP_TIME / 2), KEEL_SECOND);
}

/* Asks the peer only to announce its messages, or lets it send them eagerly again. */
void keel_link_hold(struct keel_link_peer *peer, bool hold);

/* The same-node link cannot serve this peer. */
void keel_link_fall_back(struct keel_link_peer *peer, const char *reason);

/* The peer calls over the fabric. False if it is already connected on the node. */
bool keel_link_yield_to_fabric(struct keel_link_peer *peer);

void keel_link_learn_identity(struct keel_link_peer *peer, const struct keel_identity *identity);
void keel_link_connected(struct keel_link_peer *peer);

/* The two ends of a connection, for messages. */
const char *keel_link_self_text(const struct keel_link_peer *peer, char text[KEEL_PEER_TEXT_SIZE]);
const char *keel_link_peer_text(const struct keel_link_peer *peer, char text[KEEL_PEER_TEXT_SIZE]);

/* Reports why a peer is about to be given up, and keeps the first reason for its operations. */
KEEL_COLD KEEL_PRINTF(2, 3) void keel_link_explain(struct keel_link_peer *peer, const char *format,
						   ...);

/* FI_ECONNRESET stands for a peer that closed its endpoint; any other error for a lost one. */
void keel_link_gone(struct keel_link_peer *peer, int error);

/* Ends the connection to a peer that broke the protocol. */
KEEL_COLD void keel_link_reject(struct keel_link_peer *peer, const char *fault);

void keel_link_finish_bulk(struct keel_link *link, struct keel_bulk *bulk);

static inline bool keel_link_is_gone(const struct keel_link_peer *peer)
{
	return peer->state >= FI_KEEL_PEER_CLOSED;
}

KEEL_INLINE void keel_link_raise(struct keel_link *link, struct keel_link_peer *peer, uint8_t event)
{
	if (!peer->events) {
		peer->next_event = link->events;
		link->events = peer;
	}
	peer->events |= event;
	link->attention |= KEEL_ATTEND_EVENTS;
}

/* Whether no queue of the links refers to it. */
static inline bool keel_link_is_unlisted(const struct keel_link_peer *peer)
{
	return !peer->events && !peer->rc.busy && !peer->holds;
}

static inline struct keel_service *keel_link_service(const struct keel_link *link)
{
	return &link->domain->service;
}

/* How often a silent peer is checked on. */
static inline uint64_t keel_link_probe_interval(const struct keel_link *link)
{
	return link->domain->params.peer_timeout * KEEL_SECOND / 4;
}

#endif
