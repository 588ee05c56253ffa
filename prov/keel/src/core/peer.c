/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/peer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void keel_peer_init(struct keel_peer *peer, struct keel_worker *worker,
		    const struct keel_address *address)
{
	peer->lane.interface = &worker->interface;
	peer->lane.remote = &peer->party;
	peer->party.address = *address;
	peer->source = (const void *)(uintptr_t)keel_address_endpoint_id(address);
	peer->session.retransmit_end = &peer->session.retransmit;
	peer->pipeline.shorts_end = &peer->pipeline.shorts;
}

static bool is_listed(const struct keel_peer *peer)
{
	return peer->events || peer->lane.next_event || peer->session.scheduled ||
	       peer->session.watched || peer->session.pauses || peer->cm.timer.due;
}

bool keel_peer_is_unlisted(const struct keel_peer *peer)
{
	KEEL_FOR_EACH_BULK_LANE(peer, bulk)
		if (is_listed(bulk))
			return false;
	return !is_listed(peer);
}

const char *keel_peer_self_text(const struct keel_peer *peer, char text[KEEL_PEER_TEXT_SIZE])
{
	const struct keel_interface *interface = peer->lane.interface;
	char location[KEEL_PORT_ADDRESS_TEXT_SIZE];

	snprintf(text, KEEL_PEER_TEXT_SIZE, "%s (pid %u", interface->self.identity.host,
		 interface->self.identity.pid);
	for (unsigned int i = 0; i < interface->port_count && !keel_peer_shares_memory(peer); i++) {
		const struct keel_port *port = interface->ports[i];

		if (!peer->failover.has_ports || i == peer->lane.ports.local)
			keel_append(text, KEEL_PEER_TEXT_SIZE, ", %s:%u, %s", port->adapter->name,
				    port->number,
				    keel_port_address_text(&port->port_address, location));
	}
	keel_append(text, KEEL_PEER_TEXT_SIZE, ")");
	return text;
}

const char *keel_peer_text(const struct keel_peer *peer, char text[KEEL_PEER_TEXT_SIZE])
{
	const struct keel_identity *identity = &peer->party.identity;
	fi_addr_t index = keel_peer_worker(peer)->owner->index_of(peer);
	char location[KEEL_PORT_ADDRESS_TEXT_SIZE];

	if (identity->pid) {
		snprintf(text, KEEL_PEER_TEXT_SIZE, "%s (pid %u", identity->host, identity->pid);
		if (peer->failover.has_ports)
			keel_append(text, KEEL_PEER_TEXT_SIZE, ", %s, %s", identity->device,
				    keel_port_address_text(&peer->lane.ports.contact.port_address,
							   location));
		keel_append(text, KEEL_PEER_TEXT_SIZE, ")");
	} else {
		keel_address_text(&peer->party.address, text);
	}
	if (index != FI_ADDR_NOTAVAIL)
		keel_append(text, KEEL_PEER_TEXT_SIZE, " at AV index %ju", (uintmax_t)index);
	if (peer->parent)
		keel_append(text, KEEL_PEER_TEXT_SIZE, " on bulk lane %u", peer->lane.index);
	return text;
}

void keel_peer_explain(struct keel_peer *peer, const char *format, ...)
{
	char self[KEEL_PEER_TEXT_SIZE], name[KEEL_PEER_TEXT_SIZE], text[KEEL_MESSAGE_SIZE] = "";
	size_t used;
	va_list arguments;

	if (peer->explanation)
		return;
	keel_append(text, sizeof(text), "%s %s %s: ", keel_peer_self_text(peer, self),
		    peer->was_connected ? "lost" : "cannot reach", keel_peer_text(peer, name));
	used = strlen(text);
	va_start(arguments, format);
	vsnprintf(text + used, sizeof(text) - used, format, arguments);
	va_end(arguments);
	keel_report("%s", text);
	peer->explanation = strdup(text);
}
