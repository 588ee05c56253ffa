/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes an endpoint's links, and passes calls on to the right one. */
#include "link/link.h"

#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "link/rc/rc.h"
#include "link/shm/shm.h"

/* Below this, one side alone is done before the other has heard of it. */
#define SHARED_MOVE_MINIMUM (32 << 10)

int keel_link_domain_open(struct keel_link_domain *domain, bool shared_by_threads)
{
	int result = keel_params_read(&domain->params);

	if (!result)
		result = keel_hca_open(&domain->hca, &domain->params);
	if (result)
		return result;
	keel_lock_init(&domain->lock, shared_by_threads);
	result = keel_service_start(&domain->service, &domain->lock);
	if (result) {
		keel_report("cannot start the service thread: %s", strerror(-result));
		keel_lock_destroy(&domain->lock);
		keel_hca_close(&domain->hca);
		return result;
	}
	domain->pid = getpid();
	keel_registry_open(&domain->registry, &domain->hca, &domain->params, &domain->service);
	keel_lock_borrow(&domain->lock);
	result = keel_rc_watch_adapters(domain);
	keel_lock_release(&domain->lock);
	if (result)
		keel_link_domain_close(domain);
	return result;
}

void keel_link_domain_close(struct keel_link_domain *domain)
{
	keel_service_stop(&domain->service);
	keel_registry_close(&domain->registry);
	keel_lock_destroy(&domain->lock);
	keel_hca_close(&domain->hca);
}

bool keel_link_domain_is_inherited(const struct keel_link_domain *domain)
{
	return domain->pid != getpid();
}

int keel_link_open(struct keel_link *link, struct keel_link_domain *domain, size_t peer_size,
		   bool (*progress)(struct keel_link *link))
{
	char host[HOST_NAME_MAX + 1] = "";
	int result;

	*link = (struct keel_link){.domain = domain, .peer_size = peer_size, .progress = progress};
	keel_map_init(&link->peers_by_id);
	gethostname(host, sizeof(host) - 1);
	memcpy(link->identity.host, host, sizeof(link->identity.host) - 1);
	link->identity.pid = getpid();
	result = keel_address_init(&link->address);
	if (!result)
		result = keel_shm_open(link);
	if (result)
		return result;
	result = keel_rc_open(link);
	if (result) {
		keel_shm_close(link);
		return result;
	}
	keel_address_seal(&link->address);
	return 0;
}

bool keel_link_flush(struct keel_link_peer *peer, bool courteous)
{
	/* A same-node peer has mapped its ring, and reads it to the end without us. */
	return keel_rc_flush(peer, courteous);
}

void keel_link_stop(struct keel_link *link)
{
	struct keel_link_peer *peer;

	link->closing = true;
	LL_FOREACH(link->peers, peer) {
		keel_shm_disconnect(peer);
		keel_rc_disconnect(peer);
		if (!keel_link_is_gone(peer))
			keel_link_gone(peer, FI_ECONNRESET);
	}
}

void keel_link_close(struct keel_link *link)
{
	struct keel_link_peer *peer, *next;

	keel_timer_cancel(keel_link_service(link), &link->help_timer);
	keel_rc_close(link);
	keel_shm_close(link);
	LL_FOREACH_SAFE(link->peers, peer, next)
		keel_link_free_peer(peer);
	keel_map_destroy(&link->peers_by_id);
}

void keel_link_arm(struct keel_link *link)
{
	for (size_t i = 0; i < count_of(link->rc.rails); i++)
		if (link->rc.rails[i] && link->rc.rails[i]->polled)
			keel_queues_arm(&link->rc.rails[i]->queues);
	keel_shm_arm(link);
}

uint64_t keel_link_activity(const struct keel_link *link)
{
	const struct keel_stats *stats = &link->stats;

	return stats->shm_packets + stats->mlx5_packets + stats->verbs_packets +
	       link->shm.traffic.tiny_messages +
	       (link->rc.primary ? link->rc.primary->traffic.tiny_messages : 0);
}

/* Returns its bytes. */
static uint64_t add_traffic(struct keel_stats *stats, const struct keel_traffic *traffic)
{
	stats->eager_sends += traffic->tiny_messages;
	stats->eager_bytes += traffic->tiny_bytes;
	return traffic->tiny_bytes + traffic->other_bytes;
}

struct keel_stats keel_link_stats(const struct keel_link *link)
{
	struct keel_stats stats = link->stats;
	uint64_t *rail_bytes[KEEL_MAX_PORTS] = {&stats.rail0_bytes, &stats.rail1_bytes,
						&stats.rail2_bytes, &stats.rail3_bytes};

	stats.shm_bytes = add_traffic(&stats, &link->shm.traffic);
	stats.shm_packets += link->shm.traffic.tiny_messages;
	for (size_t i = 0; i < KEEL_MAX_PORTS; i++) {
		const struct keel_rc_rail *rail = link->rc.rails[i];

		if (!rail)
			continue;
		*rail_bytes[i] = add_traffic(&stats, &rail->traffic);
		stats.fabric_bytes += *rail_bytes[i];
		*(rail->queues.driver == KEEL_DRIVER_MLX5 ? &stats.mlx5_packets
							  : &stats.verbs_packets) +=
			rail->traffic.tiny_messages;
		stats.inline_packets += rail->traffic.tiny_messages;
	}
	return stats;
}

void keel_link_catch_up(const struct keel_packet *packet)
{
	struct keel_link_peer *peer = packet->peer;

	if (peer->path == FI_KEEL_PATH_SHM)
		keel_shm_take_acks(peer->link, &peer->shm);
	else
		keel_rc_acknowledge(&peer->rc, keel_rc_header_of(packet)->received);
}

void keel_link_move(struct keel_link_peer *peer, struct keel_bulk *bulk)
{
	bulk->posted = bulk->completed = 0;
	bulk->registration = NULL;
	bulk->bounce = NULL;
	bulk->in_doubt = false;
	bulk->error = peer->error;
	if (bulk->error || !bulk->remote.length)
		keel_link_finish_bulk(peer->link, bulk);
	else if (peer->path == FI_KEEL_PATH_SHM)
		keel_shm_move(peer, bulk);
	else
		keel_rc_move(peer, bulk);
}

uint64_t keel_link_offer_help(struct keel_link_peer *peer, size_t length)
{
	struct keel_shm_connection *connection = &peer->shm;

	if (connection->state != KEEL_SHM_CONNECTED || connection->mine == connection->theirs ||
	    length < SHARED_MOVE_MINIMUM || !keel_shm_can_attach(peer))
		return 0;
	atomic_store(&connection->mine->offer, ++connection->last_ticket);
	return connection->last_ticket;
}

bool keel_link_take_offer(struct keel_link_peer *peer, uint64_t ticket, bool our_own)
{
	struct keel_shm_connection *connection = &peer->shm;

	/* An offer stands even if attaching has been refused since, so it must still be withdrawn.
	 */
	if (connection->state != KEEL_SHM_CONNECTED || (!our_own && !keel_shm_can_attach(peer)))
		return our_own;
	return atomic_compare_exchange_strong(
		our_own ? &connection->mine->offer : &connection->theirs->offer, &ticket, 0);
}
