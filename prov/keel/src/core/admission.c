/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/admission.h"

#include "core/cm.h"
#include "core/dispatch.h"
#include "core/handshake.h"
#include "core/policy.h"
#include "core/ration.h"
#include "core/session.h"

#define MAX_SCAN_DOUBLINGS 5

static void start_queued(struct keel_timer *timer)
{
	struct keel_worker *worker =
		container_of(timer, struct keel_worker, admission.pacing_timer);

	while (worker->admission.queued && keel_policy_may_connect(worker))
		keel_cm_raise(worker->admission.queued, KEEL_CM_TURN);
}

static void admit(struct keel_worker *worker, enum keel_cm_step step)
{
	struct keel_deferred *deferred, *next;

	DL_FOREACH_SAFE(worker->admission.deferred, deferred, next) {
		struct keel_deferred taken = *deferred;

		if (taken.message.step != step)
			continue;
		if (!keel_policy_may_open(worker, step))
			return;
		keel_handshake_forget_deferred(taken.peer);
		keel_dispatch_message(worker, taken.port, &taken.message, sizeof(taken.message));
	}
}

/* Bulk lanes go before any lane for packets. Returns how many more lanes are wanted. */
static size_t evict_bulk_lanes(struct keel_worker *worker, size_t wanted)
{
	struct keel_peer *peer;

	DL_FOREACH2(worker->admission.lanes, peer, usage.next) {
		if (wanted && peer->parent && keel_policy_may_evict(peer, true)) {
			keel_cm_raise(peer, KEEL_CM_UNUSED);
			wanted--;
		}
	}
	return wanted;
}

/* The oldest idle lanes go next, and a busy one only if there is no other. True if any drains. */
static bool evict(struct keel_worker *worker, size_t wanted)
{
	struct keel_peer *peer, *busy = NULL;
	bool draining = false;

	wanted = evict_bulk_lanes(worker, wanted);
	DL_FOREACH2(worker->admission.lanes, peer, usage.next) {
		uint32_t activity = keel_session_activity(&peer->session);
		bool idle = activity == peer->usage.activity_at_scan;
		bool goes = wanted && keel_policy_may_evict(peer, idle);

		peer->usage.activity_at_scan = activity;
		if (goes && idle) {
			keel_cm_raise(peer, KEEL_CM_UNUSED);
			wanted--;
		} else if (goes && !busy) {
			busy = peer;
		}
		draining |= keel_peer_is_draining(peer);
	}
	if (wanted && busy)
		keel_cm_raise(busy, KEEL_CM_UNUSED);
	return draining || (wanted && busy);
}

static void make_room(struct keel_timer *timer)
{
	struct keel_worker *worker =
		container_of(timer, struct keel_worker, admission.eviction_timer);
	struct keel_admission *admission = &worker->admission;
	struct keel_deferred *deferred;
	size_t waiting;

	/* The messages that finish a handshake go first. */
	admit(worker, KEEL_STEP_REQ);
	admit(worker, KEEL_STEP_SOLICIT);
	DL_COUNT(admission->deferred, deferred, waiting);
	if (!waiting)
		return;
	/* Packets that wait in the CQ show which lanes have had their use. */
	worker->owner->progress(worker);
	/* While no lane comes free, frequent scans would only take the ranks' processor time. */
	admission->futile_scans = evict(worker, keel_policy_evictions(worker, waiting))
					  ? 0
					  : MIN(admission->futile_scans + 1, MAX_SCAN_DOUBLINGS);
	keel_timer_start(keel_worker_service(worker), timer,
			 KEEL_EVICTION_INTERVAL << admission->futile_scans);
}

void keel_admission_init(struct keel_worker *worker)
{
	worker->admission.max_lanes = keel_policy_max_lanes(worker);
	worker->admission.share = keel_ration_share(worker);
	worker->admission.pacing_timer.expired = start_queued;
	worker->admission.eviction_timer.expired = make_room;
}

void keel_admission_stop(struct keel_worker *worker)
{
	keel_timer_cancel(keel_worker_service(worker), &worker->admission.pacing_timer);
	keel_timer_cancel(keel_worker_service(worker), &worker->admission.eviction_timer);
}
