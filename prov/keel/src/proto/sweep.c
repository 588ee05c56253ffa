/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/sweep.h"

#include "base/clock.h"
#include "core/table.h"
#include "proto/directory.h"
#include "proto/pending.h"
#include "proto/receive.h"

/* A peer that is parked cannot be probed, so the periodic sweep `resumes` those that it marks. */
static void mark_awaited(struct keel_endpoint *endpoint, bool resumes)
{
	struct keel_worker *worker = &endpoint->worker;
	struct keel_peer *peer;

	LL_FOREACH(endpoint->worker.peers, peer)
		keel_endpoint_peer_of(peer)->awaited = keel_endpoint_peer_of(peer)->channels;
	for (size_t i = 0; i < count_of(endpoint->matchers); i++) {
		const struct keel_posted *posted = NULL;
		size_t bucket = 0;

		while ((posted = keel_match_next_posted(&endpoint->receiver->matchers[i], &bucket,
							posted))) {
			uint64_t id = (uintptr_t)posted->source;

			if (id && (peer = resumes ? keel_peer_recall(worker, id)
						  : keel_peer_find(worker, id)))
				keel_endpoint_peer_of(peer)->awaited = true;
		}
	}
}

/* A peer that is still in the address vector stays, so that calls which name it keep failing. */
static bool can_be_freed(const struct keel_endpoint *endpoint,
			 const struct keel_endpoint_peer *peer)
{
	return !endpoint->closing && keel_peer_is_gone(&peer->core) &&
	       keel_peer_is_unlisted(&peer->core) && !peer->stored && !peer->blocked &&
	       keel_source_index(endpoint, &peer->core) == FI_ADDR_NOTAVAIL;
}

static void forget_name(struct keel_endpoint *endpoint, const struct keel_endpoint_peer *peer)
{
	const struct keel_address *named = keel_directory_address(endpoint, peer->name_id);

	if (named && named->id == (uintptr_t)peer->core.source)
		keel_directory_forget(endpoint, peer->name_id);
}

static void sweep(struct keel_endpoint *endpoint, bool periodic)
{
	uint64_t timeout = keel_worker_peer_timeout(&endpoint->worker), now = keel_now();
	struct keel_peer *each, *next;

	mark_awaited(endpoint, periodic);
	DL_FOREACH_SAFE(endpoint->worker.peers, each, next) {
		struct keel_endpoint_peer *peer = keel_endpoint_peer_of(each);
		bool awaited = peer->awaited || keel_peer_has_requests(peer) || peer->served;

		if (!awaited && can_be_freed(endpoint, peer)) {
			keel_demand_forget(endpoint, peer);
			forget_name(endpoint, peer);
			keel_peer_free(&peer->core);
			endpoint->worker.interface.stats.peers_reclaimed++;
			continue;
		}
		if (peer->awaited && keel_peer_is_gone(&peer->core) &&
		    !keel_peer_is_lost(&peer->core) && now - peer->core.gone_since >= timeout)
			keel_receive_fail_directed(endpoint, peer);
		else if (awaited && periodic)
			keel_peer_check_on(&peer->core);
	}
}

static void sweep_periodically(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, sweep_timer);

	sweep(endpoint, true);
	keel_pending_stamp(endpoint);
	keel_timer_start(keel_endpoint_service(endpoint), timer,
			 keel_worker_probe_interval(&endpoint->worker));
}

static void sweep_departures(struct keel_timer *timer)
{
	sweep(container_of(timer, struct keel_endpoint, departure_timer), false);
}

enum keel_need keel_sweep_need_for(struct keel_peer *core, bool exact)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(core);

	if (keel_peer_has_requests(peer) || peer->served || peer->unacknowledged.first ||
	    keel_sendq_has_queued(peer))
		return KEEL_NEED_OPERATION;
	if (exact)
		mark_awaited(keel_peer_endpoint(core), false);
	return peer->awaited ? KEEL_NEED_RECEIVE : KEEL_NEED_NONE;
}

void keel_sweep_start(struct keel_endpoint *endpoint)
{
	endpoint->sweep_timer.expired = sweep_periodically;
	endpoint->departure_timer.expired = sweep_departures;
	sweep_periodically(&endpoint->sweep_timer);
}

void keel_sweep_forget_address(struct keel_endpoint *endpoint, fi_addr_t address)
{
	keel_directory_forget(endpoint, keel_av_table_at(endpoint->av_table, address)->id);
	keel_endpoint_forget_index(endpoint, address);
	keel_sweep_note_departure(endpoint);
}
