/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters and peer state: fi_ext_keel.h and FI_KEEL_STATS. */
#include <stdio.h>

#include "api/objects.h"
#include "link/link.h"

#define STATS_LINE_SIZE 2048

/* Under FI_HOOK, fi_open_ops reaches keel, but the application's endpoint is the hook's. */
static bool is_ours(const struct fid_ep *fid)
{
	return fid && fid->tagged == &keel_tagged_ops;
}

static int read_counter(struct fid_ep *fid, const char *name, uint64_t *value)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct keel_stats stats;

	if (!is_ours(fid) || !name || !value)
		return -FI_EINVAL;
	for (size_t i = 0; keel_stats_name(i); i++) {
		if (strcmp(keel_stats_name(i), name) != 0)
			continue;
		keel_lock_borrow(keel_domain_lock(endpoint->domain));
		stats = keel_link_stats(&endpoint->link);
		*value = keel_stats_value(&stats, i);
		keel_lock_release(keel_domain_lock(endpoint->domain));
		return 0;
	}
	return -FI_ENOENT;
}

static void describe_peer(const struct keel_link_peer *peer, struct fi_keel_peer *state)
{
	state->state = peer->state;
	if (peer->state < FI_KEEL_PEER_CONNECTED)
		return;
	state->path = peer->path;
	state->recoveries = peer->rc.recoveries;
	if (peer->rc.has_path) {
		const struct keel_port *port =
			peer->link->rc.ports[peer->rc.path.local].datagrams.port;

		snprintf(state->device, sizeof(state->device), "%s", port->adapter->name);
		if (peer->rc.rail)
			snprintf(state->driver, sizeof(state->driver), "%s",
				 keel_driver_name(peer->rc.rail->queues.driver));
		state->port = port->number;
		state->mtu = peer->rc.mtu ? keel_mtu_bytes(peer->rc.mtu) : 0;
	}
}

static int read_peer(struct fid_ep *fid, fi_addr_t index, struct fi_keel_peer *result)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct fi_keel_peer state = {0};
	const struct keel_address *address;
	const struct keel_link_peer *peer;

	if (!is_ours(fid) || !result)
		return -FI_EINVAL;
	state.size = result->size;
	keel_lock_borrow(keel_domain_lock(endpoint->domain));
	address = endpoint->directory ? keel_directory_at(endpoint->directory, index) : NULL;
	peer = address ? keel_map_get(&endpoint->link.peers_by_id, address->id) : NULL;
	if (peer)
		describe_peer(peer, &state);
	keel_lock_release(keel_domain_lock(endpoint->domain));
	if (!address)
		return -FI_EINVAL;
	memcpy(result, &state, MIN(state.size, sizeof(state)));
	return 0;
}

int keel_ep_ops_open(struct fid *fid KEEL_UNUSED, const char *name, uint64_t flags KEEL_UNUSED,
		     void **ops, void *context KEEL_UNUSED)
{
	static struct fi_keel_ops keel_ops = {sizeof(keel_ops), keel_stats_name, read_counter,
					      read_peer};

	if (!name || !ops)
		return -FI_EINVAL;
	if (strcmp(name, FI_KEEL_OPS) != 0)
		return -FI_ENOSYS;
	*ops = &keel_ops;
	return 0;
}

/* That of the rail that carried traffic first, or else of the best port. */
static const char *driver_name(const struct keel_rc *rc)
{
	const struct keel_rc_rail *rail = rc->primary;

	if (!rail && rc->port_count)
		rail = rc->rails[rc->ports[0].datagrams.port->adapter->index];
	if (!rail)
		return "none";
	return keel_driver_name(rail->queues.driver);
}

static void print_recoveries(const struct keel_link *link)
{
	char self[KEEL_PEER_TEXT_SIZE], name[KEEL_PEER_TEXT_SIZE];
	const struct keel_link_peer *peer;

	LL_FOREACH(link->peers, peer) {
		char line[KEEL_MESSAGE_SIZE] = "";

		if (!peer->rc.recoveries)
			continue;
		keel_append(line, sizeof(line), "%u between %s and %s", peer->rc.recoveries,
			    keel_link_self_text(peer, self), keel_link_peer_text(peer, name));
		keel_make_printable(line);
		fprintf(stderr, "keel: recoveries: %s\n", line);
	}
}

void keel_ep_print_stats(const struct keel_endpoint *endpoint)
{
	const struct keel_link *link = &endpoint->link;
	const struct keel_hca *hca = &link->domain->hca;
	struct keel_stats stats = keel_link_stats(link);
	char line[STATS_LINE_SIZE] = "";

	keel_append(line, sizeof(line), "host=%s pid=%u driver=%s", link->identity.host,
		    link->identity.pid, driver_name(&link->rc));
	for (size_t i = 0; keel_stats_name(i); i++)
		keel_append(line, sizeof(line), " %s=%ju", keel_stats_name(i),
			    (uintmax_t)keel_stats_value(&stats, i));
	for (unsigned int i = 0; i < hca->adapter_count; i++)
		keel_append(line, sizeof(line), " rail%u=%s", i, hca->adapters[i].name);
	keel_make_printable(line);
	fprintf(stderr, "keel: stats %s\n", line);
	print_recoveries(link);
}
