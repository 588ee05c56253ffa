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

static void tell(struct keel_worker *worker, const struct keel_address *address)
{
	struct keel_port_pair pairs[KEEL_MAX_PORT_PAIRS];
	struct keel_peer *known = keel_peer_find(worker, address->id), stranger = {0};
	struct keel_peer *peer = known ? known : &stranger;

	keel_peer_init(&stranger, worker, address);
	if (peer->error || peer->cm.state == KEEL_CM_SHM_CONNECTED ||
	    keel_lane_is_loopback(&peer->lane))
		return;
	for (size_t i = keel_policy_likely_ports(peer, pairs); i--;)
		keel_handshake_send_on(peer, &pairs[i], KEEL_STEP_ANNOUNCE, 1);
}

static void tell_some(struct keel_timer *timer)
{
	struct keel_worker *worker = container_of(timer, struct keel_worker, announcement.timer);
	struct keel_announcement *announcement = &worker->announcement;
	uint64_t start = keel_now();

	/* An address handle can take a second on RoCE, and the application waits for the lock. */
	for (int count = 0; count < BATCH && keel_now() - start < BATCH_INTERVAL; count++) {
		const struct keel_address *address =
			worker->owner->next_address(worker, &announcement->position);

		if (!address) {
			announcement->position = 0;
			if (++announcement->round < ROUNDS)
				keel_timer_start(keel_worker_service(worker), timer,
						 announcement->round * announcement->round * PAUSE);
			return;
		}
		tell(worker, address);
	}
	keel_timer_start(keel_worker_service(worker), timer,
			 MAX(BATCH_INTERVAL, keel_now() - start));
}

void keel_announce(struct keel_worker *worker)
{
	if (worker->announcement.checksum == worker->interface.self.address.checksum)
		return;
	worker->announcement.checksum = worker->interface.self.address.checksum;
	worker->announcement.round = worker->announcement.position = 0;
	worker->announcement.timer.expired = tell_some;
	keel_timer_start(keel_worker_service(worker), &worker->announcement.timer, 0);
}
