/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/parking.h"

#include "proto/gpu.h"
#include "proto/rkey.h"
#include "proto/sendq.h"

/* The next poll becomes a tick, which holds no peer and so can free some. */
void keel_endpoint_crowded(struct keel_worker *worker)
{
	container_of(worker, struct keel_endpoint, worker)->engine->polls_until_tick = 0;
}

static bool is_referred_to(const struct keel_endpoint_peer *peer)
{
	return keel_peer_has_requests(peer) || peer->served || peer->unacknowledged.first ||
	       peer->blocked || peer->stored || peer->match_report || peer->channels ||
	       peer->incoming_missing || peer->has_several_indexes ||
	       (peer->gpu && peer->gpu->pieces);
}

/* A peer that a receive waits for stays, to be probed. */
bool keel_endpoint_may_park(const struct keel_peer *core)
{
	const struct keel_endpoint_peer *peer = keel_endpoint_peer_of(core);

	return !is_referred_to(peer) && !keel_demand_holds(keel_peer_endpoint(core), peer) &&
	       !peer->awaited && !peer->closing && !peer->told_of_closing &&
	       !peer->incoming_channel && !peer->outgoing_channel;
}

uint64_t keel_endpoint_park(struct keel_peer *core)
{
	struct keel_endpoint_peer *peer = keel_endpoint_peer_of(core);
	struct keel_endpoint *endpoint = keel_peer_endpoint(core);

	keel_demand_forget(endpoint, peer);
	keel_endpoint_forget_peer(endpoint, peer);
	keel_rkey_forget_all(peer);
	if (peer->gpu)
		keel_gpu_peer_free(endpoint, peer);
	return peer->name_id;
}

void keel_endpoint_resume(struct keel_peer *core, uint64_t kept)
{
	keel_endpoint_peer_of(core)->name_id = kept;
}
