/* SPDX-License-Identifier: BSD-2-Clause */
#include "link/peer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/clock.h"
#include "link/rc/rc.h"
#include "link/rc/send.h"
#include "link/shm/ring.h"
#include "link/shm/shm.h"

#define HELP_INTERVAL KEEL_MILLISECOND
#define HELP_ROUNDS 64

struct keel_link_peer *keel_link_peer(struct keel_link *link, const struct keel_address *address)
{
	struct keel_link_peer *peer = keel_map_get(&link->peers_by_id, address->id);

	if (peer)
		return peer;
	peer = calloc(1, link->peer_size);
	if (!peer || !keel_map_put(&link->peers_by_id, address->id, peer)) {
		free(peer);
		return NULL;
	}
	peer->link = link;
	peer->address = *address;
	peer->rc.retained_end = &peer->rc.retained;
	LL_PREPEND(link->peers, peer);
	return peer;
}

void keel_link_free_peer(struct keel_link_peer *peer)
{
	keel_map_remove(&peer->link->peers_by_id, peer->address.id);
	free(peer->farewell);
	free(peer);
}

void keel_link_hold(struct keel_link_peer *peer, bool hold)
{
	peer->holds = hold;
	if (peer->shm.state == KEEL_SHM_CONNECTED) {
		atomic_store(&peer->shm.mine->holds, hold);
		keel_shm_wake(&peer->shm);
	} else if (peer->rc.state == KEEL_RC_CONNECTED) {
		peer->rc.hold_changed = true;
		keel_rc_mark_busy(peer->link, &peer->rc);
		keel_rc_attend(peer->link);
	}
}

void keel_link_urge(struct keel_link_peer *peer)
{
	if (peer->shm.state == KEEL_SHM_CONNECTED)
		keel_shm_urge(peer);
	else if (peer->rc.state == KEEL_RC_CONNECTED)
		keel_rc_send_step(peer, &peer->rc.path, KEEL_RC_URGE);
}

static void help(struct keel_timer *timer)
{
	struct keel_link *link = container_of(timer, struct keel_link, help_timer);

	for (int round = 0; round < HELP_ROUNDS && link->progress(link); round++)
		continue;
	if (keel_now() < link->help_until)
		keel_timer_start(keel_link_service(link), timer, HELP_INTERVAL);
}

void keel_link_urged(struct keel_link *link)
{
	link->help_until = keel_now() + KEEL_HELP_TIME;
	link->help_timer.expired = help;
	if (!link->help_timer.due)
		keel_timer_start(keel_link_service(link), &link->help_timer, 0);
}

void keel_link_need(struct keel_link_peer *peer)
{
	peer->rc.wanted = peer->rc.state != KEEL_RC_CONNECTED;
	keel_link_check_on(peer);
}

void keel_link_check_on(struct keel_link_peer *peer)
{
	struct keel_link *link = peer->link;

	if (peer->state != FI_KEEL_PEER_IDLE) {
		keel_rc_reopen(peer);
		return;
	}
	peer->state = FI_KEEL_PEER_CONNECTING;
	if (peer->address.host != link->address.host)
		keel_link_fall_back(peer, "it is on another node");
	else if (!link->shm.enabled || !keel_address_socket(&peer->address))
		keel_link_fall_back(peer, "shared memory is switched off");
	else
		keel_shm_connect(peer);
}

void keel_link_fall_back(struct keel_link_peer *peer, const char *reason)
{
	const char *obstacle = keel_rc_obstacle(peer);

	if (!obstacle) {
		keel_rc_connect(peer);
		return;
	}
	keel_link_explain(peer, "%s, and %s", reason, obstacle);
	keel_link_gone(peer, FI_EHOSTUNREACH);
}

bool keel_link_yield_to_fabric(struct keel_link_peer *peer)
{
	if (peer->shm.state == KEEL_SHM_CONNECTED)
		return false;
	keel_shm_disconnect(peer);
	return true;
}

void keel_link_learn_identity(struct keel_link_peer *peer, const struct keel_identity *identity)
{
	struct keel_identity *known = &peer->identity;

	*known = *identity;
	known->host[sizeof(known->host) - 1] = '\0';
	known->device[sizeof(known->device) - 1] = '\0';
	keel_make_printable(known->host);
	keel_make_printable(known->device);
}

void keel_link_connected(struct keel_link_peer *peer)
{
	if (peer->state != FI_KEEL_PEER_CONNECTED)
		peer->link->stats.connections++;
	peer->state = FI_KEEL_PEER_CONNECTED;
}

const char *keel_link_self_text(const struct keel_link_peer *peer, char text[KEEL_PEER_TEXT_SIZE])
{
	const struct keel_link *link = peer->link;
	char location[KEEL_LOCATION_TEXT_SIZE];

	snprintf(text, KEEL_PEER_TEXT_SIZE, "%s (pid %u", link->identity.host, link->identity.pid);
	for (unsigned int i = 0; i < link->rc.port_count && peer->path != FI_KEEL_PATH_SHM; i++) {
		const struct keel_port *port = link->rc.ports[i].datagrams.port;

		if (!peer->rc.has_path || i == peer->rc.path.local)
			keel_append(text, KEEL_PEER_TEXT_SIZE, ", %s:%u, %s", port->adapter->name,
				    port->number, keel_location_text(&port->location, location));
	}
	keel_append(text, KEEL_PEER_TEXT_SIZE, ")");
	return text;
}

const char *keel_link_peer_text(const struct keel_link_peer *peer, char text[KEEL_PEER_TEXT_SIZE])
{
	const struct keel_identity *identity = &peer->identity;
	fi_addr_t index = peer->link->index_of ? peer->link->index_of(peer) : FI_ADDR_NOTAVAIL;
	char location[KEEL_LOCATION_TEXT_SIZE];

	if (identity->pid) {
		snprintf(text, KEEL_PEER_TEXT_SIZE, "%s (pid %u", identity->host, identity->pid);
		if (peer->rc.has_path)
			keel_append(text, KEEL_PEER_TEXT_SIZE, ", %s, %s", identity->device,
				    keel_location_text(&peer->rc.path.contact.location, location));
		keel_append(text, KEEL_PEER_TEXT_SIZE, ")");
	} else {
		keel_address_text(&peer->address, text);
	}
	if (index != FI_ADDR_NOTAVAIL)
		keel_append(text, KEEL_PEER_TEXT_SIZE, " at AV index %ju", (uintmax_t)index);
	return text;
}

void keel_link_explain(struct keel_link_peer *peer, const char *format, ...)
{
	char self[KEEL_PEER_TEXT_SIZE], name[KEEL_PEER_TEXT_SIZE], text[KEEL_MESSAGE_SIZE] = "";
	size_t used;
	va_list arguments;

	if (peer->farewell)
		return;
	keel_append(text, sizeof(text), "%s %s %s: ", keel_link_self_text(peer, self),
		    peer->state == FI_KEEL_PEER_CONNECTED ? "lost" : "cannot reach",
		    keel_link_peer_text(peer, name));
	used = strlen(text);
	va_start(arguments, format);
	vsnprintf(text + used, sizeof(text) - used, format, arguments);
	va_end(arguments);
	keel_report("%s", text);
	peer->farewell = strdup(text);
}

void keel_link_gone(struct keel_link_peer *peer, int error)
{
	peer->state = error == FI_ECONNRESET ? FI_KEEL_PEER_CLOSED : FI_KEEL_PEER_LOST;
	peer->link->stats.peers_lost += peer->state == FI_KEEL_PEER_LOST;
	peer->quick_path = FI_KEEL_PATH_NONE;
	peer->error = error;
	peer->gone_since = keel_now();
	keel_link_raise(peer->link, peer, KEEL_EVENT_GONE);
}

void keel_link_reject(struct keel_link_peer *peer, const char *fault)
{
	peer->link->stats.dropped_packets++;
	keel_link_explain(peer, "it sent %s", fault);
	if (peer->path == FI_KEEL_PATH_SHM)
		keel_shm_reject(peer);
	else
		keel_rc_end(peer, FI_EIO);
}

void keel_link_finish_bulk(struct keel_link *link, struct keel_bulk *bulk)
{
	DL_APPEND(link->finished_bulks, bulk);
	link->attention |= KEEL_ATTEND_EVENTS;
}
