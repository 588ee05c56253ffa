/* SPDX-License-Identifier: BSD-2-Clause */
/* How an endpoint's address vector and its completions name a peer. */
#ifndef KEEL_PROTO_SOURCE_H
#define KEEL_PROTO_SOURCE_H

#include "proto/op.h"

/* The peer's index, by its address or by its IP name. FI_ADDR_NOTAVAIL if it has none. */
fi_addr_t keel_source_index(const struct keel_endpoint *endpoint, const struct keel_peer *peer);

/* The same, but the user id if the index has one. */
fi_addr_t keel_source_translate(const struct keel_endpoint *endpoint, const struct keel_peer *peer);

/*
 * For FI_SOURCE_ERR: if the peer has no index, the request will end with FI_EADDRNOTAVAIL. Its
 * `explanation` is then the peer's address, followed by its IP name or by zeroes.
 */
void keel_source_note_stranger(const struct keel_endpoint *endpoint, struct keel_op *op,
			       const struct keel_endpoint_peer *peer);

/* The address that a completion reports for a peer. */
KEEL_INLINE fi_addr_t keel_endpoint_source(const struct keel_endpoint *endpoint,
					   const struct keel_peer *peer)
{
	if (!endpoint->reports_source)
		return FI_ADDR_NOTAVAIL;
	return keel_unlikely(endpoint->av_table->translates)
		       ? keel_source_translate(endpoint, peer)
		       : keel_av_table_find(endpoint->av_table, (uintptr_t)peer->source);
}

#endif
