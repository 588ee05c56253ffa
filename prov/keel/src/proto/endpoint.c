/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/endpoint.h"

#include <stdlib.h>

#include "base/clock.h"
#include "proto/budget.h"
#include "proto/progress.h"
#include "proto/survey.h"

/* A peer may sit in its launcher's barrier, where it takes nothing from us any more. */
#define DELIVERY_PATIENCE (10 * KEEL_SECOND)
#define ANSWER_PATIENCE (2 * KEEL_SECOND)
#define CLOSING_NAP (100 * KEEL_MICROSECOND)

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
	keel_budget_init(endpoint);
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

/* A sender that helps writes into the receive buffer, so it is waited for in any case. */
static bool awaits_answers(const struct keel_endpoint *endpoint, bool patient)
{
	const struct keel_link_peer *peer;
	const struct keel_op *op;

	LL_FOREACH(endpoint->link.peers, peer) {
		if (patient && keel_peer_of(peer)->initiated)
			return true;
		DL_FOREACH2(keel_peer_of(peer)->served, op, peer_next)
			if (patient || op->awaits_help)
				return true;
	}
	return false;
}

/* Returns whether anything happened. */
static bool linger(struct keel_endpoint *endpoint)
{
	struct keel_lock *lock = keel_domain_lock(endpoint->domain);
	struct keel_endpoint *each;
	bool worked = false;

	/* The peer may be another endpoint of this domain, which nobody else progresses now. */
	DL_FOREACH(endpoint->domain->endpoints, each) {
		keel_shm_tick(&each->link);
		worked |= keel_progress(each) && each == endpoint;
	}
	keel_lock_release(lock);
	if (!worked)
		keel_sleep(CLOSING_NAP);
	keel_lock_borrow(lock);
	return worked;
}

void keel_endpoint_flush(struct keel_endpoint *endpoint)
{
	uint64_t now = keel_now(), answers_due = now + ANSWER_PATIENCE;
	uint64_t deadline = now + MIN(DELIVERY_PATIENCE,
				      endpoint->domain->links.params.peer_timeout * KEEL_SECOND);
	bool delivered;

	endpoint->closing = true;
	keel_timer_cancel(&endpoint->domain->links.service, &endpoint->survey_timer);
	keel_timer_cancel(&endpoint->domain->links.service, &endpoint->departure_timer);
	keel_budget_release_senders(endpoint);
	keel_receive_drop_posted(endpoint);
	if (!endpoint->directory)
		return;
	keel_progress(endpoint);
	for (; now < deadline && (endpoint->blocked || awaits_answers(endpoint, now < answers_due));
	     now = keel_now())
		if (linger(endpoint))
			answers_due = now + ANSWER_PATIENCE;
	delivered = !endpoint->blocked;
	/* Peers that do listen still get their goodbye. */
	deadline = MAX(deadline, now + KEEL_SECOND);
	while (!keel_link_flush(&endpoint->link)) {
		if (keel_now() >= deadline) {
			delivered = false;
			break;
		}
		linger(endpoint);
	}
	if (!delivered)
		keel_report("%s (pid %u) closes an endpoint with messages that a peer may not have "
			    "taken",
			    endpoint->link.identity.host, endpoint->link.identity.pid);
}

void keel_endpoint_close(struct keel_endpoint *endpoint)
{
	if (endpoint->directory)
		DL_DELETE(endpoint->domain->endpoints, endpoint);
	keel_link_stop(&endpoint->link);
	keel_progress_events(endpoint);
	keel_receive_drop_unexpected(endpoint);
	keel_link_close(&endpoint->link);
	destroy_matchers(endpoint);
	free(endpoint->peers);
}
