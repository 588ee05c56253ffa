/* SPDX-License-Identifier: BSD-2-Clause */
/* Raises the unexpected-message limit after a stall, so that a program that needs more ends. */
#include "proto/budget.h"
#include "proto/prefetch.h"

#define CHECKS_PER_STALL 100

/* The limit grows by its setting, but by at least this, or a job with a small one would crawl. */
#define SMALLEST_STEP ((size_t)4 << 20)

void keel_overcommit_lift_limit(struct keel_endpoint *endpoint)
{
	endpoint->budget.limit = SIZE_MAX;
	keel_prefetch_resume(endpoint);
}

static void grow(struct keel_endpoint *endpoint)
{
	size_t step = MAX(endpoint->engine->resources.params.unexpected_limit, SMALLEST_STEP);
	struct keel_budget *budget = &endpoint->budget;

	budget->limit = MAX(budget->limit, budget->used) +
			MAX(step, MIN(keel_prefetch_next_size(endpoint), SSIZE_MAX / 2));
	if (!endpoint->worker.interface.stats.budget_overruns++)
		keel_report(
			"%s (pid %u) holds %zu KiB of messages that it has not received yet and "
			"their senders have waited for 10 s, so it goes past "
			"FI_KEEL_UNEXPECTED_LIMIT; "
			"post receives earlier, or raise the limit",
			endpoint->worker.interface.self.identity.host,
			endpoint->worker.interface.self.identity.pid, budget->used >> 10);
	keel_prefetch_resume(endpoint);
}

/* Time counts as a stall only while the application polls, or a closing sender waits for room. */
static void check_for_stall(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, budget.timer);
	struct keel_budget *budget = &endpoint->budget;
	struct keel_engine *engine = endpoint->engine;
	bool polls = keel_engine_polls(engine) != budget->polls || engine->armed;

	budget->closing_peer_waits &= !!endpoint->to_prefetch.oldest;
	if (budget->drained || (!endpoint->to_prefetch.oldest && !endpoint->unmatched_rts.oldest))
		budget->stalls = 0;
	else
		budget->stalls += polls || budget->closing_peer_waits;
	budget->drained = false;
	budget->polls = keel_engine_polls(engine);
	if (budget->stalls > CHECKS_PER_STALL)
		grow(endpoint);
	else
		keel_timer_start(&engine->resources.service, timer, KEEL_STALL_CHECK_INTERVAL);
}

void keel_overcommit_init(struct keel_endpoint *endpoint)
{
	endpoint->budget.limit = endpoint->engine->resources.params.unexpected_limit;
	endpoint->budget.timer.expired = check_for_stall;
}
