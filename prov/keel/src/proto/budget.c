/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/budget.h"

#include "core/scheduler.h"

void keel_budget_exhaust(struct keel_endpoint *endpoint)
{
	struct keel_budget *budget = &endpoint->budget;

	if (budget->full)
		return;
	budget->full = true;
	budget->lowest = budget->used;
	budget->stalls = 0;
	keel_timer_start(keel_endpoint_service(endpoint), &budget->timer,
			 KEEL_STALL_CHECK_INTERVAL);
}

void keel_budget_charge(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer,
			size_t size)
{
	struct keel_budget *budget = &endpoint->budget;
	struct keel_stats *stats = &endpoint->worker.interface.stats;

	budget->used += size;
	stats->unexpected_peak_bytes = MAX(stats->unexpected_peak_bytes, budget->used);
	if (keel_likely(budget->used <= budget->limit))
		return;
	keel_budget_exhaust(endpoint);
	if (peer->core.session.pauses)
		return;
	peer->next_paused = budget->paused;
	budget->paused = peer;
	keel_peer_pause(&peer->core, true);
	stats->senders_held++;
}

bool keel_budget_refund(struct keel_endpoint *endpoint, size_t size, bool from_paused)
{
	struct keel_budget *budget = &endpoint->budget;
	size_t setting = endpoint->engine->resources.params.unexpected_limit;

	budget->used -= size;
	if (budget->used <= setting / 2 && !endpoint->closing)
		budget->limit = setting;
	if (keel_likely(!budget->full))
		return false;
	/* Only a paused sender's message or a new low ends a stall: others may flow for ever. */
	budget->drained |= from_paused || budget->used < budget->lowest;
	budget->lowest = MIN(budget->lowest, budget->used);
	return budget->used <= budget->limit - budget->limit / 4;
}
