/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/endpoint.h"

#include <stdlib.h>

#include "core/worker.h"
#include "proto/budget.h"
#include "proto/demand.h"
#include "proto/directory.h"
#include "proto/parking.h"
#include "proto/progress.h"
#include "proto/sweep.h"
#include "proto/unexpected.h"
#include "transport/ip/name.h"

static bool progress(struct keel_worker *worker)
{
	struct keel_endpoint *endpoint = container_of(worker, struct keel_endpoint, worker);

	return endpoint->av_table && keel_progress(endpoint);
}

static void wake(struct keel_worker *worker)
{
	keel_demand_serve(container_of(worker, struct keel_endpoint, worker));
}

static fi_addr_t index_of(const struct keel_peer *peer)
{
	return keel_source_index(keel_peer_endpoint(peer), peer);
}

static const struct keel_address *next_address(struct keel_worker *worker, size_t *position)
{
	const struct keel_endpoint *endpoint = container_of(worker, struct keel_endpoint, worker);
	const struct keel_av_table *av_table = endpoint->av_table;
	const struct keel_address *address = NULL;

	while (!address && av_table && *position < av_table->count) {
		address = keel_av_table_at(av_table, (*position)++);
		if (address && keel_address_is_name(address))
			address = keel_directory_address(endpoint, address->id);
	}
	return address;
}

static const struct keel_owner owner = {
	.peer_size = sizeof(struct keel_endpoint_peer),
	.progress = progress,
	.wake = wake,
	.need_for = keel_sweep_need_for,
	.index_of = index_of,
	.next_address = next_address,
	.crowded = keel_endpoint_crowded,
	.may_park = keel_endpoint_may_park,
	.park = keel_endpoint_park,
	.resume = keel_endpoint_resume,
};

static void destroy_matchers(struct keel_endpoint *endpoint)
{
	for (size_t i = 0; i < count_of(endpoint->matchers); i++)
		keel_matcher_destroy(&endpoint->matchers[i]);
}

static bool init_matchers(struct keel_endpoint *endpoint)
{
	endpoint->receiver = endpoint->stand_in = endpoint;
	if (keel_matcher_init(&endpoint->matchers[0]) && keel_matcher_init(&endpoint->matchers[1]))
		return true;
	destroy_matchers(endpoint);
	return false;
}

int keel_endpoint_open(struct keel_endpoint *endpoint, const struct keel_context *context)
{
	int result;

	if (!init_matchers(endpoint))
		return -FI_ENOMEM;
	keel_map_init(&endpoint->directory);
	result = keel_worker_open(&endpoint->worker, &endpoint->engine->resources, &owner, context);
	if (result)
		destroy_matchers(endpoint);
	return result;
}

/* Until it has a member, it knows no address, and takes only receives from any source. */
bool keel_receiver_open(struct keel_endpoint *receiver)
{
	static struct keel_av_table no_addresses;

	receiver->av_table = &no_addresses;
	return init_matchers(receiver);
}

void keel_receiver_close(struct keel_endpoint *receiver)
{
	keel_receive_drop_posted(receiver);
	destroy_matchers(receiver);
}

void keel_endpoint_enable(struct keel_endpoint *endpoint, struct keel_endpoint *receiver)
{
	endpoint->receiver = receiver;
	endpoint->shares_receives = receiver != endpoint;
	if (receiver->stand_in == receiver)
		receiver->stand_in = endpoint;
	if (endpoint->channel)
		return;
	DL_APPEND(endpoint->engine->endpoints, endpoint);
	keel_overcommit_init(endpoint);
	keel_sweep_start(endpoint);
	keel_demand_start(endpoint);
}

static uint64_t *count_for(struct keel_endpoint *endpoint, enum keel_counted kind)
{
	return endpoint->counters[kind] ? &endpoint->counters[kind]->value : &endpoint->uncounted;
}

void keel_endpoint_follow_bindings(struct keel_endpoint *endpoint)
{
	size_t longest = MIN(endpoint->engine->resources.params.eager_limit, KEEL_MAX_PAYLOAD);
	uint64_t special = FI_COMPLETION | FI_INJECT | FI_FENCE | FI_MATCH_COMPLETE | FI_MULTI_RECV;
	bool sends = (endpoint->send_flags & special) == FI_COMPLETION &&
		     endpoint->send_cq->share.engine;
	bool receives = (endpoint->receive_flags & special) == FI_COMPLETION &&
			endpoint->receive_cq->share.engine && endpoint->receiver == endpoint &&
			!endpoint->receive_error && !endpoint->reports_strangers;

	while (endpoint->early.first && endpoint->receive_cq->share.engine)
		keel_cq_append(endpoint->receive_cq, keel_op_queue_take(&endpoint->early));
	endpoint->send_count = count_for(endpoint, KEEL_COUNT_SEND);
	endpoint->receive_count = count_for(endpoint, KEEL_COUNT_RECEIVE);
	endpoint->fast_send_limit = sends && endpoint->av_table ? longest + 1 : 0;
	endpoint->fast_receive_limit =
		receives && endpoint->av_table && !endpoint->av_table->keeps_indexes ? SIZE_MAX : 0;
}

void keel_endpoint_close(struct keel_endpoint *endpoint)
{
	if (endpoint->av_table)
		DL_DELETE(endpoint->engine->endpoints, endpoint);
	keel_worker_stop(&endpoint->worker);
	keel_progress_events(endpoint);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->deferred_timer);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->budget.timer);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->demand.timer);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->cancels.timer);
	keel_timer_cancel(keel_endpoint_service(endpoint), &endpoint->gpu.sweep);
	keel_taglist_destroy(&endpoint->cancels.index);
	while (endpoint->early.first)
		keel_pool_put(&endpoint->engine->ops, keel_op_queue_take(&endpoint->early));
	keel_unexpected_drop_all(endpoint);
	keel_worker_close(&endpoint->worker);
	destroy_matchers(endpoint);
	keel_endpoint_free_tables(endpoint);
	keel_directory_destroy(endpoint);
}
