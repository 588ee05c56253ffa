/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/budget.h"

#include "base/clock.h"
#include "link/link.h"
#include "proto/prefetch.h"

#define CHECK_INTERVAL (100 * KEEL_MILLISECOND)
#define CHECKS_PER_STALL 100

/* A step is as large as the setting, but a small setting must not make a job crawl. */
#define SMALLEST_STEP ((size_t)4 << 20)

static size_t setting(const struct keel_endpoint *endpoint)
{
	return endpoint->domain->links.params.unexpected_limit;
}

/* Messages that are announced already come before new ones. */
static void reopen(struct keel_endpoint *endpoint)
{
	struct keel_budget *budget = &endpoint->budget;

	budget->full = false;
	keel_timer_cancel(&endpoint->domain->links.service, &budget->timer);
	keel_prefetch_start(endpoint);
	for (; budget->held && !budget->full; budget->held = budget->held->next_held)
		keel_link_hold(&budget->held->link, false);
}

void keel_budget_lift(struct keel_endpoint *endpoint)
{
	endpoint->budget.limit = SIZE_MAX;
	reopen(endpoint);
}

static void grow(struct keel_endpoint *endpoint)
{
	struct keel_budget *budget = &endpoint->budget;

	budget->limit = MAX(budget->limit, budget->used) + MAX(setting(endpoint), SMALLEST_STEP);
	if (!endpoint->link.stats.budget_overruns++)
		keel_report(
			"%s (pid %u) holds %zu KiB of messages that it has not received yet and "
			"their senders have waited for 10 s, so it goes past "
			"FI_KEEL_UNEXPECTED_LIMIT; "
			"post receives earlier, or raise the limit",
			endpoint->link.identity.host, endpoint->link.identity.pid,
			budget->used >> 10);
	reopen(endpoint);
}

/* An application that computes is not stalled, but one that never polls must let peers close. */
static void check_for_stall(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, budget.timer);
	struct keel_budget *budget = &endpoint->budget;
	struct keel_domain *domain = endpoint->domain;
	bool polls = domain->ticks != budget->ticks || domain->polls_until_tick != budget->polls ||
		     domain->waiters;

	budget->closer_waits &= !!endpoint->to_prefetch.oldest;
	if (budget->drained || (!endpoint->to_prefetch.oldest && !endpoint->announced.oldest))
		budget->stalls = 0;
	else
		budget->stalls += polls || budget->closer_waits;
	budget->drained = false;
	budget->ticks = domain->ticks;
	budget->polls = domain->polls_until_tick;
	if (budget->stalls > CHECKS_PER_STALL)
		grow(endpoint);
	else
		keel_timer_start(&domain->links.service, timer, CHECK_INTERVAL);
}

void keel_budget_init(struct keel_endpoint *endpoint)
{
	endpoint->budget.limit = setting(endpoint);
	endpoint->budget.timer.expired = check_for_stall;
}

void keel_budget_exhaust(struct keel_endpoint *endpoint)
{
	struct keel_budget *budget = &endpoint->budget;

	if (budget->full)
		return;
	budget->full = true;
	budget->lowest = budget->used;
	budget->stalls = 0;
	keel_timer_start(&endpoint->domain->links.service, &budget->timer, CHECK_INTERVAL);
}

void keel_budget_charge(struct keel_endpoint *endpoint, struct keel_peer *peer, size_t size)
{
	struct keel_budget *budget = &endpoint->budget;
	struct keel_stats *stats = &endpoint->link.stats;

	budget->used += size;
	stats->unexpected_peak_bytes = MAX(stats->unexpected_peak_bytes, budget->used);
	if (keel_likely(budget->used <= budget->limit))
		return;
	keel_budget_exhaust(endpoint);
	if (peer->link.holds)
		return;
	peer->next_held = budget->held;
	budget->held = peer;
	keel_link_hold(&peer->link, true);
	stats->senders_held++;
}

void keel_budget_refund(struct keel_endpoint *endpoint, size_t size, bool helps_held)
{
	struct keel_budget *budget = &endpoint->budget;

	budget->used -= size;
	if (budget->used <= setting(endpoint) / 2 && !endpoint->closing)
		budget->limit = setting(endpoint);
	if (keel_likely(!budget->full))
		return;
	/* Other peers' messages may come and go for ever, which does not help the held. */
	budget->drained |= helps_held || budget->used < budget->lowest;
	budget->lowest = MIN(budget->lowest, budget->used);
	if (budget->used <= budget->limit - budget->limit / 4)
		reopen(endpoint);
}
