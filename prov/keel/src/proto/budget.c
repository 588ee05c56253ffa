/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/budget.h"

#include "base/clock.h"
#include "link/link.h"
#include "proto/survey.h"

#define CHECK_INTERVAL (100 * KEEL_MILLISECOND)

/* An application that polls with nothing under way may still wait, for a peer's RMA say. */
#define CHECKS_WITHOUT_CAUSE 100

/* What malloc() adds to a block. */
#define HEAP_OVERHEAD 24

static size_t cost(size_t size)
{
	return sizeof(struct keel_unexpected) + size + HEAP_OVERHEAD;
}

void keel_budget_release_senders(struct keel_endpoint *endpoint)
{
	struct keel_budget *budget = &endpoint->budget;

	for (; budget->held; budget->held = budget->held->next_held)
		keel_link_hold(&budget->held->link, false);
	keel_timer_cancel(&endpoint->domain->links.service, &budget->timer);
}

static bool has_work_under_way(const struct keel_endpoint *endpoint)
{
	const struct keel_link_peer *peer;

	for (size_t i = 0; i < count_of(endpoint->matchers); i++)
		if (keel_match_has_posted(&endpoint->matchers[i]))
			return true;
	LL_FOREACH(endpoint->link.peers, peer)
		if (keel_peer_of(peer)->initiated || keel_peer_of(peer)->unacknowledged.first)
			return true;
	return endpoint->budget.turned_down;
}

static void give_way(struct keel_endpoint *endpoint)
{
	struct keel_budget *budget = &endpoint->budget;

	if (budget->used >= budget->limit) {
		budget->limit = 2 * budget->used;
		if (!endpoint->link.stats.budget_overruns++)
			keel_report("%s (pid %u) holds %zu KiB of messages that it has not "
				    "received yet and "
				    "waits for more, so it goes past FI_KEEL_UNEXPECTED_LIMIT; "
				    "post receives "
				    "earlier, or raise the limit",
				    endpoint->link.identity.host, endpoint->link.identity.pid,
				    budget->used >> 10);
	}
	keel_budget_release_senders(endpoint);
}

static void check_for_stall(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, budget.timer);
	struct keel_budget *budget = &endpoint->budget;
	struct keel_domain *domain = endpoint->domain;
	bool polls = domain->ticks != budget->ticks || domain->polls_until_tick != budget->polls ||
		     domain->waiters;
	bool stalled = polls && !budget->drained;

	budget->stalls = budget->drained ? 0 : budget->stalls + stalled;
	if (stalled && (budget->stalls >= CHECKS_WITHOUT_CAUSE || has_work_under_way(endpoint)))
		give_way(endpoint);
	else
		keel_timer_start(&domain->links.service, timer, CHECK_INTERVAL);
	budget->drained = budget->turned_down = false;
	budget->ticks = domain->ticks;
	budget->polls = domain->polls_until_tick;
}

void keel_budget_init(struct keel_endpoint *endpoint)
{
	endpoint->budget.limit = endpoint->domain->links.params.unexpected_limit;
	endpoint->budget.timer.expired = check_for_stall;
}

void keel_budget_charge(struct keel_endpoint *endpoint, struct keel_peer *peer, size_t size)
{
	struct keel_budget *budget = &endpoint->budget;
	struct keel_stats *stats = &endpoint->link.stats;

	peer->stored++;
	budget->used += cost(size);
	stats->unexpected_peak_bytes = MAX(stats->unexpected_peak_bytes, budget->used);
	/* A sender that is held back cannot finish, and a closing endpoint must not wait for that.
	 */
	if (keel_likely(budget->used <= budget->limit) || peer->link.holds || endpoint->closing)
		return;
	if (!budget->held) {
		budget->lowest = budget->used - cost(size);
		budget->stalls = 0;
		budget->drained = budget->turned_down = false;
		budget->ticks = endpoint->domain->ticks;
		budget->polls = endpoint->domain->polls_until_tick;
		keel_timer_start(&endpoint->domain->links.service, &budget->timer, CHECK_INTERVAL);
	}
	peer->next_held = budget->held;
	budget->held = peer;
	keel_link_hold(&peer->link, true);
	stats->senders_held++;
}

void keel_budget_refund(struct keel_endpoint *endpoint, struct keel_peer *peer, size_t size)
{
	struct keel_budget *budget = &endpoint->budget;
	size_t setting = endpoint->domain->links.params.unexpected_limit;

	if (!--peer->stored && keel_link_is_gone(&peer->link))
		keel_survey_note_departure(endpoint);
	budget->used -= cost(size);
	/* Other peers' messages may come and go for ever, which does not help the held. */
	budget->drained |= peer->link.holds || budget->used < budget->lowest;
	budget->lowest = MIN(budget->lowest, budget->used);
	if (budget->used <= setting / 2)
		budget->limit = setting;
	if (budget->held && budget->used <= budget->limit - budget->limit / 4)
		keel_budget_release_senders(endpoint);
}
