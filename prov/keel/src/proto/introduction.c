/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint that has an IP name sends it before its first request, so that it can be told by it.
 */
#include "proto/directory.h"
#include "proto/receive.h"
#include "proto/source.h"
#include "transport/ip/name.h"

enum keel_handling keel_introduction_arrived(struct keel_endpoint *endpoint,
					     const struct keel_packet *packet)
{
	const struct keel_address *name = (const void *)packet->body, *known;
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(packet->peer);
	struct keel_address address = keel_address_of_context(&peer->core.party.address, 0);
	fi_addr_t index = keel_av_table_find(endpoint->av_table, name->id);
	bool is_successor;

	if (!keel_name_is_valid(name))
		return KEEL_MALFORMED;
	/* A host has several addresses, and the application may know the peer by another. */
	if (peer->name_id && keel_source_index(endpoint, &peer->core) != FI_ADDR_NOTAVAIL)
		return KEEL_HANDLED;
	known = keel_directory_address(endpoint, name->id);
	is_successor = known && known->id != address.id;
	if (!keel_directory_add(endpoint, name, &address))
		return KEEL_RETRY;
	peer->name_id = name->id;
	if (is_successor && index != FI_ADDR_NOTAVAIL)
		keel_endpoint_forget_index(endpoint, index);
	return KEEL_HANDLED;
}
