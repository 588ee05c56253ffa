/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting receives, and bringing them together with messages. */
#ifndef KEEL_PROTO_RECEIVE_H
#define KEEL_PROTO_RECEIVE_H

#include "proto/send.h"

/* What a packet's handler made of it. */
enum keel_handling {
	KEEL_HANDLED,
	KEEL_RETRY, /* memory is short; nothing has changed */
	KEEL_MALFORMED,
};

typedef enum keel_handling keel_handler(struct keel_endpoint *endpoint,
					const struct keel_packet *packet);

keel_handler keel_eager_arrived, keel_first_fragment_arrived, keel_middle_fragment_arrived,
	keel_rts_arrived, keel_introduction_arrived;

/* Also peeks, claims and discards. */
ssize_t keel_receive(struct keel_endpoint *endpoint, const struct keel_request *request);

/* False if no receive with this context is waiting for a message. */
bool keel_receive_cancel(struct keel_endpoint *endpoint, void *context);
void keel_receive_fail_directed(struct keel_endpoint *endpoint,
				const struct keel_endpoint_peer *peer);

/* For an endpoint that closes. */
void keel_receive_drop_posted(struct keel_endpoint *endpoint);

/* For a connection that has ended: receives that find no message are cancelled, or blame `lost`. */
void keel_receive_refuse_more(struct keel_endpoint *front, const struct keel_endpoint_peer *lost);

KEEL_INLINE struct keel_op *keel_op_of_posted(struct keel_posted *posted)
{
	return container_of(posted, struct keel_op, posted);
}

#endif
