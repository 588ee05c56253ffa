/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending messages. */
#ifndef KEEL_PROTO_SEND_H
#define KEEL_PROTO_SEND_H

#include "proto/sendq.h"

/* A send or a receive, as any of libfabric's call forms gives it. */
struct keel_request {
	struct keel_buffers buffers;
	fi_addr_t address;
	uint64_t tag, ignore, data;
	void *context;
	uint64_t flags; /* with FI_MSG or FI_TAGGED, and FI_COMPLETION if an entry is wanted */
};

ssize_t keel_send(struct keel_endpoint *endpoint, const struct keel_request *request);

KEEL_INLINE bool keel_send_awaits_ack(enum keel_datapath datapath, uint64_t flags)
{
	return flags & (FI_DELIVERY_COMPLETE |
			(keel_datapath_transmits_at_once(datapath) ? 0 : FI_TRANSMIT_COMPLETE));
}

static inline struct keel_envelope keel_send_envelope(const struct keel_op *op)
{
	return (struct keel_envelope){op->entry.tag, op->entry.data, op->buffers.length,
				      keel_has_of_flags(op->flags), op->send.rts_flags};
}

#endif
