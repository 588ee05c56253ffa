/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/demand.h"

#include "core/poll.h"
#include "core/scheduler.h"

/* A peer that polls answers well within this time. */
#define PATIENCE KEEL_MILLISECOND
#define LONGEST_PATIENCE KEEL_SECOND
#define CHECK_INTERVAL (PATIENCE / 2)

/* An application that has not polled for so long is away. One that polls puts the timer off. */
#define ABSENCE (3 * KEEL_MILLISECOND)

/* The service thread's naps grow with the time for which nothing has happened. */
#define SHORTEST_NAP (50 * KEEL_MICROSECOND)
#define LONGEST_NAP (250 * KEEL_MILLISECOND)
#define LONGEST_TURN KEEL_MILLISECOND

/* With FI_PROGRESS_AUTO, also a message that no sender waits for is delivered within this time. */
#define AUTO_NAP (20 * KEEL_MILLISECOND)

static bool is_on(const struct keel_endpoint *endpoint)
{
	return endpoint->engine->resources.params.background_progress;
}

/* An ack is asked for first, as only that tells a peer that is away from one that polls. */
static void urge(struct keel_endpoint_peer *peer, uint64_t now)
{
	struct keel_wait *wait = &peer->wait;
	uint32_t consumed = keel_peer_consumed(&peer->core);

	if (wait->since && wait->consumed == consumed) {
		if (now < wait->next_wake)
			return;
		keel_peer_request_progress(&peer->core);
		keel_peer_stats(&peer->core)->wakes_sent++;
	} else {
		wait->since = now;
		wait->consumed = consumed;
	}
	wait->next_wake = now + MIN(MAX(now - wait->since, PATIENCE), LONGEST_PATIENCE);
	keel_peer_request_ack(&peer->core);
}

/* False once nothing is left that either side's progress could move. */
static bool check_peer(struct keel_endpoint_peer *peer, uint64_t now)
{
	struct keel_peer *core = &peer->core;
	bool has_work = peer->blocked || peer->served || peer->rma_in_flight;
	bool waits =
		has_work || peer->initiated || peer->unacknowledged.first || peer->wait.refused;

	peer->wait.refused = false;
	if (waits && keel_peer_is_open(core) &&
	    keel_peer_consumed(core) != keel_peer_position(core->lane.datapath, core)) {
		urge(peer, now);
		return true;
	}
	peer->wait.since = 0;
	/* The packets that a new lane replays have yet to be taken. */
	return has_work || (waits && !keel_peer_is_open(core) && core->session.retransmit);
}

static bool check_peers(struct keel_endpoint *endpoint, uint64_t now)
{
	struct keel_endpoint_peer **place = &endpoint->demand.peers;

	endpoint->demand.checked = now;
	if (!is_on(endpoint))
		return false;
	while (*place) {
		struct keel_wait *wait = &(*place)->wait;

		wait->listed = check_peer(*place, now);
		if (wait->listed)
			place = &wait->next;
		else
			*place = wait->next;
	}
	return endpoint->demand.peers || keel_worker_is_copying(&endpoint->worker);
}

static void start_timer(struct keel_endpoint *endpoint, uint64_t delay, bool watching)
{
	endpoint->demand.watching = watching || !is_on(endpoint);
	endpoint->demand.polls = keel_engine_polls(endpoint->engine);
	keel_timer_start(keel_endpoint_service(endpoint), &endpoint->demand.timer, delay);
}

static void stop_timer(struct keel_endpoint *endpoint)
{
	endpoint->demand.serving_until = 0;
	if (endpoint->engine->automatic_progress) {
		start_timer(endpoint, AUTO_NAP, false);
		return;
	}
	endpoint->demand.watching = !is_on(endpoint);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->demand.timer);
}

/* An application that comes back must not wait long for the lock. */
static bool take_turn(struct keel_endpoint *endpoint)
{
	struct keel_worker *worker = &endpoint->worker;
	uint64_t end = keel_now() + LONGEST_TURN;
	bool worked = false;

	worker->interface.stats.background_polls++;
	keel_poll_tick(worker);
	while (worker->owner->progress(worker)) {
		worked = true;
		if (keel_lock_is_wanted(keel_engine_lock(endpoint->engine)) || keel_now() >= end)
			break;
	}
	return worked;
}

static void attend(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, demand.timer);
	struct keel_demand *demand = &endpoint->demand;
	bool away = demand->polls == keel_engine_polls(endpoint->engine), worked, waits;
	uint64_t now, nap;

	worked = (away || demand->woken) && take_turn(endpoint);
	demand->woken = false;
	now = keel_now();
	if (worked)
		demand->quiet_since = now;
	if (worked && now < demand->serving_until)
		demand->serving_until = now + KEEL_BACKGROUND_TIME;
	waits = check_peers(endpoint, now);
	/* Each turn takes processor time from the rank, and a peer that wants more will wake it. */
	nap = waits ? (now - demand->quiet_since) / 2 : (now - demand->quiet_since) * 3;
	nap = MIN(MAX(nap, SHORTEST_NAP),
		  endpoint->engine->automatic_progress ? AUTO_NAP : LONGEST_NAP);
	if (away && (waits || worked || now < demand->serving_until))
		start_timer(endpoint, nap, false);
	else if (waits)
		start_timer(endpoint, ABSENCE, true);
	else
		stop_timer(endpoint);
}

void keel_demand_start(struct keel_endpoint *endpoint)
{
	endpoint->demand.timer.expired = attend;
	stop_timer(endpoint);
}

bool keel_demand_holds(const struct keel_endpoint *endpoint, const struct keel_endpoint_peer *peer)
{
	return peer->wait.listed && is_on(endpoint);
}

void keel_demand_forget(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer)
{
	if (peer->wait.listed)
		// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
		LL_DELETE2(endpoint->demand.peers, peer, wait.next);
	peer->wait.listed = false;
}

void keel_demand_tick(struct keel_endpoint *endpoint)
{
	struct keel_demand *demand = &endpoint->demand;
	bool is_near, checks, waits;
	uint64_t now;

	if (demand->woken || !is_on(endpoint))
		return;
	now = keel_now();
	is_near = demand->timer.due && demand->timer.due < now + ABSENCE * 2 / 3;
	checks = now - demand->checked >= CHECK_INTERVAL;
	waits = checks ? check_peers(endpoint, now) : !!demand->peers;
	/* Each change of the timer is a system call. The next tick may be far off. */
	if (waits && (is_near || !demand->timer.due))
		start_timer(endpoint, ABSENCE, true);
	else if (is_near && checks)
		stop_timer(endpoint);
}

void keel_demand_watch(struct keel_endpoint *endpoint)
{
	KEEL_UNCANCELLABLE;

	endpoint->demand.quiet_since = keel_now();
	start_timer(endpoint, endpoint->demand.woken ? 0 : ABSENCE, true);
}

void keel_demand_serve(struct keel_endpoint *endpoint)
{
	struct keel_demand *demand = &endpoint->demand;

	if (!endpoint->av_table)
		return;
	demand->woken = true;
	demand->quiet_since = keel_now();
	demand->serving_until = demand->quiet_since + KEEL_BACKGROUND_TIME;
	start_timer(endpoint, 0, false);
}
