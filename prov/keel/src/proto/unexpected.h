/* SPDX-License-Identifier: BSD-2-Clause */
/* The store of messages that came before their receives. */
#ifndef KEEL_PROTO_UNEXPECTED_H
#define KEEL_PROTO_UNEXPECTED_H

#include "proto/delivery.h"

enum keel_handling keel_unexpected_store(struct keel_endpoint *endpoint,
					 const struct keel_message *message);

/* The message must have left its matcher's lists. Delivering it also frees it. */
void keel_unexpected_deliver(struct keel_op *op, struct keel_unexpected *stored);
void keel_unexpected_free(struct keel_endpoint *endpoint, struct keel_unexpected *stored);

/* Answers an RTS with an error, and frees it. Needs keel_op_available(), and no prefetch begun. */
void keel_unexpected_refuse(struct keel_endpoint *endpoint, struct keel_unexpected *stored,
			    int error);

/* Drops the messages that have come for a front, or for none. False if memory is short. */
bool keel_unexpected_drop_for(struct keel_endpoint *carrier, struct keel_endpoint *front);

/* Frees every stored message. All peers must be gone. */
void keel_unexpected_drop_all(struct keel_endpoint *endpoint);

/* Moves the messages that came to the endpoint out of its shared receive context. */
void keel_unexpected_take_back(struct keel_endpoint *endpoint);

/* fence.c. Call this before a fenced RTS is matched or stored. False if memory is short. */
bool keel_fence_arrived(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
			uint64_t id);
keel_handler keel_fence_matched_arrived;

/* A message that came before the peer's last fenced RTS leaves the store. */
void keel_fence_note_match(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer);

static inline struct keel_unexpected *keel_unexpected_of(struct keel_taglist_entry *entry)
{
	return entry ? container_of(entry, struct keel_unexpected, entry) : NULL;
}

static inline struct keel_endpoint_peer *
keel_unexpected_sender(const struct keel_unexpected *stored)
{
	return stored->sender;
}

static inline struct keel_message keel_unexpected_message(const struct keel_unexpected *stored)
{
	return (struct keel_message){
		keel_unexpected_sender(stored), stored->envelope,  stored->content,
		stored->content_size,		stored->remote_id, stored->front};
}

static inline struct keel_matcher *keel_unexpected_matcher(struct keel_endpoint *endpoint,
							   const struct keel_unexpected *stored)
{
	return keel_matcher_for(keel_front_or(stored->front, endpoint), stored->envelope.has);
}

/* Only for a message with a remote_id. */
static inline struct keel_stored_rts *keel_unexpected_rts(struct keel_unexpected *stored)
{
	return (struct keel_stored_rts *)(stored->content + stored->content_size);
}

#endif
