/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/endpoint.h"

#include <stdlib.h>

#include "proto/cancel.h"
#include "proto/overcommit.h"
#include "proto/progress.h"
#include "proto/survey.h"
#include "proto/unexpected.h"

/* The service thread's way in. */
static bool progress_link(struct keel_link *link)
{
	struct keel_endpoint *endpoint = container_of(link, struct keel_endpoint, link);

	return endpoint->directory && keel_progress(endpoint);
}

static fi_addr_t index_of(const struct keel_link_peer *peer)
{
	const struct keel_endpoint *endpoint = container_of(peer->link, struct keel_endpoint, link);

	return keel_directory_find(endpoint->directory, peer->address.id);
}

static void destroy_matchers(struct keel_endpoint *endpoint)
{
	for (size_t i = 0; i < count_of(endpoint->matchers); i++)
		keel_matcher_destroy(&endpoint->matchers[i]);
}

int keel_endpoint_open(struct keel_endpoint *endpoint)
{
	int result = -FI_ENOMEM;

	if (keel_matcher_init(&endpoint->matchers[0]) && keel_matcher_init(&endpoint->matchers[1]))
		result = keel_link_open(&endpoint->link, &endpoint->domain->links,
					sizeof(struct keel_peer), progress_link);
	if (result)
		destroy_matchers(endpoint);
	return result;
}

void keel_endpoint_enable(struct keel_endpoint *endpoint)
{
	DL_APPEND(endpoint->domain->endpoints, endpoint);
	endpoint->link.index_of = index_of;
	keel_overcommit_init(endpoint);
	keel_survey_start(endpoint);
}

void keel_endpoint_choose_paths(struct keel_endpoint *endpoint)
{
	size_t longest = MIN(endpoint->domain->links.params.eager_limit, KEEL_MAX_PAYLOAD);
	uint64_t special = FI_COMPLETION | FI_INJECT | FI_FENCE | FI_MATCH_COMPLETE | FI_MULTI_RECV;

	endpoint->quick_send_limit =
		(endpoint->send_flags & special) == FI_COMPLETION && endpoint->send_cq->domain
			? longest + 1
			: 0;
	endpoint->quick_receive_limit = (endpoint->receive_flags & special) == FI_COMPLETION &&
							endpoint->receive_cq->domain &&
							!endpoint->counters[KEEL_COUNT_RECEIVE]
						? SIZE_MAX
						: 0;
}

void keel_endpoint_close(struct keel_endpoint *endpoint)
{
	if (endpoint->directory)
		DL_DELETE(endpoint->domain->endpoints, endpoint);
	keel_link_stop(&endpoint->link);
	keel_progress_events(endpoint);
	keel_timer_cancel(&endpoint->domain->links.service, &endpoint->deferred_timer);
	keel_timer_cancel(&endpoint->domain->links.service, &endpoint->budget.timer);
	keel_cancel_destroy(endpoint);
	keel_unexpected_drop_all(endpoint);
	keel_link_close(&endpoint->link);
	destroy_matchers(endpoint);
	free(endpoint->peers);
}
