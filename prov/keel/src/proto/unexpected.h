/* SPDX-License-Identifier: BSD-2-Clause */
/* The store of messages that came before their receives. */
#ifndef KEEL_PROTO_UNEXPECTED_H
#define KEEL_PROTO_UNEXPECTED_H

#include "proto/delivery.h"

enum keel_handling keel_unexpected_store(struct keel_endpoint *endpoint,
					 const struct keel_message *message);

/* These two are for a message that has left its matcher's lists. */
void keel_unexpected_deliver(struct keel_endpoint *endpoint, struct keel_op *op,
			     struct keel_unexpected *stored);
void keel_unexpected_free(struct keel_endpoint *endpoint, struct keel_unexpected *stored);

/* For an endpoint whose peers are all gone. */
void keel_unexpected_drop_all(struct keel_endpoint *endpoint);

static inline struct keel_unexpected *keel_unexpected_of(struct keel_arrived *arrived)
{
	return arrived ? container_of(arrived, struct keel_unexpected, arrived) : NULL;
}

static inline struct keel_peer *keel_unexpected_sender(const struct keel_unexpected *stored)
{
	return (struct keel_peer *)stored->arrived.entry.source;
}

static inline struct keel_message keel_unexpected_message(const struct keel_unexpected *stored)
{
	return (struct keel_message){keel_unexpected_sender(stored), stored->envelope,
				     stored->content, stored->content_size, stored->remote_id};
}

/* For a rendezvous. */
static inline struct keel_rts *keel_unexpected_rts(struct keel_unexpected *stored)
{
	return (struct keel_rts *)(stored->content + stored->content_size);
}

#endif
