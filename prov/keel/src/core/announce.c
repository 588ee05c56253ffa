/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/announce.h"

#include "core/handshake.h"
#include "core/policy.h"

/* Nothing answers an announcement, so it is made several times, with growing pauses. */
#define ROUNDS 3
#define PAUSE KEEL_SECOND

/* A job of 100,000 ranks hears of it within some seconds. */
#define BATCH (KEEL_DATAGRAM_SENDS / 2)
#define BATCH_INTERVAL KEEL_MILLISECOND

/* On RoCE, an address handle takes a second if no neighbour answers, and holds the rank up. */
#define SILENT_NEIGHBOUR (KEEL_SECOND / 2)

static void tell(struct keel_worker *worker, const struct keel_address *address)
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];
	struct keel_peer *peer = keel_peer_find(worker, address->id), stranger = {0};
	uint64_t start = keel_now();

	if (!peer) {
		peer = &stranger;
		keel_peer_init(peer, worker, address);
	}
	if (peer->error || peer->cm.state == KEEL_CM_SHM_CONNECTED ||
	    keel_lane_is_loopback(&peer->lane))
		return;
	for (size_t i = keel_policy_likely_ports(peer, pairs); i--;)
		if (!worker->announcement.avoids_ethernet ||
		    keel_port_address_is_infiniband(&pairs[i].contact.port_address))
			keel_handshake_send_on(peer, &pairs[i], KEEL_STEP_ANNOUNCE, 1);
	worker->announcement.avoids_ethernet |= keel_now() - start > SILENT_NEIGHBOUR;
}

static void end_round(struct keel_worker *worker)
{
	struct keel_announcement *announcement = &worker->announcement;

	announcement->avoids_ethernet = false;
	if (++announcement->round == ROUNDS) {
		announcement->first = announcement->position;
		return;
	}
	announcement->position = announcement->first;
	keel_timer_start(keel_worker_service(worker), &announcement->timer,
			 announcement->round * announcement->round * PAUSE);
}

static void tell_some(struct keel_timer *timer)
{
	struct keel_worker *worker = container_of(timer, struct keel_worker, announcement.timer);
	struct keel_announcement *announcement = &worker->announcement;
	uint64_t start = keel_now();

	/* The application waits for the lock meanwhile. */
	for (int count = 0; count < BATCH && keel_now() - start < BATCH_INTERVAL; count++) {
		const struct keel_address *address =
			worker->owner->next_address(worker, &announcement->position);

		if (!address) {
			end_round(worker);
			return;
		}
		for (unsigned int context = 0; context <= address->last_context; context++) {
			struct keel_address each = keel_address_of_context(address, context);

			tell(worker, &each);
		}
	}
	keel_timer_start(keel_worker_service(worker), timer,
			 MAX(BATCH_INTERVAL, keel_now() - start));
}

void keel_announce_from(struct keel_worker *worker, size_t position)
{
	struct keel_announcement *announcement = &worker->announcement;

	if (!announcement->has_moved)
		return;
	announcement->first = MIN(announcement->first, position);
	announcement->position = MIN(announcement->position, position);
	announcement->round = 0;
	announcement->timer.expired = tell_some;
	keel_timer_start(keel_worker_service(worker), &announcement->timer, 0);
}

void keel_announce(struct keel_worker *worker)
{
	if (worker->announcement.checksum == worker->interface.self.address.checksum)
		return;
	worker->announcement.checksum = worker->interface.self.address.checksum;
	worker->announcement.has_moved = true;
	keel_announce_from(worker, 0);
}
