/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/endpoint.h"

#include <stdlib.h>

#include "core/worker.h"
#include "proto/budget.h"
#include "proto/progress.h"
#include "proto/sweep.h"
#include "proto/unexpected.h"

static bool progress(struct keel_worker *worker)
{
	struct keel_endpoint *endpoint = container_of(worker, struct keel_endpoint, worker);

	return endpoint->av_table && keel_progress(endpoint);
}

static fi_addr_t index_of(const struct keel_peer *peer)
{
	const struct keel_av_table *av_table = keel_peer_endpoint(peer)->av_table;

	return av_table ? keel_av_table_find(av_table, peer->party.address.id) : FI_ADDR_NOTAVAIL;
}

static const struct keel_address *next_address(struct keel_worker *worker, size_t *position)
{
	const struct keel_av_table *av_table =
		container_of(worker, struct keel_endpoint, worker)->av_table;
	const struct keel_address *address = NULL;

	while (!address && av_table && *position < av_table->count)
		address = keel_av_table_at(av_table, (*position)++);
	return address;
}

static const struct keel_owner owner = {sizeof(struct keel_endpoint_peer), progress,
					keel_sweep_need_for, index_of, next_address};

static void destroy_matchers(struct keel_endpoint *endpoint)
{
	for (size_t i = 0; i < count_of(endpoint->matchers); i++)
		keel_matcher_destroy(&endpoint->matchers[i]);
}

int keel_endpoint_open(struct keel_endpoint *endpoint)
{
	int result = -FI_ENOMEM;

	if (keel_matcher_init(&endpoint->matchers[0]) && keel_matcher_init(&endpoint->matchers[1]))
		result = keel_worker_open(&endpoint->worker, &endpoint->domain->resources, &owner);
	if (result)
		destroy_matchers(endpoint);
	return result;
}

static uint64_t *count_for(struct keel_endpoint *endpoint, enum keel_counted kind)
{
	return endpoint->counters[kind] ? &endpoint->counters[kind]->value : &endpoint->uncounted;
}

void keel_endpoint_enable(struct keel_endpoint *endpoint)
{
	endpoint->send_count = count_for(endpoint, KEEL_COUNT_SEND);
	endpoint->receive_count = count_for(endpoint, KEEL_COUNT_RECEIVE);
	DL_APPEND(endpoint->domain->endpoints, endpoint);
	keel_overcommit_init(endpoint);
	keel_sweep_start(endpoint);
}

void keel_endpoint_set_fast_limits(struct keel_endpoint *endpoint)
{
	size_t longest = MIN(endpoint->domain->resources.params.eager_limit, KEEL_MAX_PAYLOAD);
	uint64_t special = FI_COMPLETION | FI_INJECT | FI_FENCE | FI_MATCH_COMPLETE | FI_MULTI_RECV;

	endpoint->fast_send_limit =
		(endpoint->send_flags & special) == FI_COMPLETION && endpoint->send_cq->domain
			? longest + 1
			: 0;
	endpoint->fast_receive_limit =
		(endpoint->receive_flags & special) == FI_COMPLETION && endpoint->receive_cq->domain
			? SIZE_MAX
			: 0;
}

void keel_endpoint_close(struct keel_endpoint *endpoint)
{
	if (endpoint->av_table)
		DL_DELETE(endpoint->domain->endpoints, endpoint);
	keel_worker_stop(&endpoint->worker);
	keel_progress_events(endpoint);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->deferred_timer);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->budget.timer);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->cancels.timer);
	keel_taglist_destroy(&endpoint->cancels.index);
	keel_unexpected_drop_all(endpoint);
	keel_worker_close(&endpoint->worker);
	destroy_matchers(endpoint);
	free(endpoint->peers);
}
