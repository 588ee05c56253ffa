/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/source.h"

#include <stdlib.h>

#include "proto/directory.h"

fi_addr_t keel_source_index(const struct keel_endpoint *endpoint, const struct keel_peer *peer)
{
	const struct keel_av_table *av_table = endpoint->av_table;
	uint64_t name_id = keel_endpoint_peer_of(peer->parent ? peer->parent : peer)->name_id;
	const struct keel_address *named;
	fi_addr_t index;

	if (!av_table)
		return FI_ADDR_NOTAVAIL;
	index = keel_av_table_find(av_table, (uintptr_t)peer->source);
	if (index != FI_ADDR_NOTAVAIL || !name_id)
		return index;
	/* A later endpoint may have taken the name over. */
	named = keel_directory_address(endpoint, name_id);
	return !named || named->id == (uintptr_t)peer->source
		       ? keel_av_table_find(av_table, name_id)
		       : FI_ADDR_NOTAVAIL;
}

fi_addr_t keel_source_translate(const struct keel_endpoint *endpoint, const struct keel_peer *peer)
{
	return keel_av_table_user_id(endpoint->av_table, keel_source_index(endpoint, peer));
}

void keel_source_note_stranger(const struct keel_endpoint *endpoint, struct keel_op *op,
			       const struct keel_endpoint_peer *peer)
{
	struct keel_address *addresses;

	if ((op->flags & FI_DISCARD) ||
	    keel_source_index(endpoint, &peer->core) != FI_ADDR_NOTAVAIL)
		return;
	addresses = calloc(2, sizeof(*addresses));
	if (!addresses)
		return;
	addresses[0] = keel_address_of_context(&peer->core.party.address, 0);
	if (keel_directory_name(endpoint, peer->name_id))
		addresses[1] = *keel_directory_name(endpoint, peer->name_id);
	op->copy = addresses;
	op->flags |= FI_SOURCE_ERR;
}
