/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/survey.h"

#include "base/clock.h"
#include "proto/receive.h"

static void mark_awaited(struct keel_endpoint *endpoint)
{
	struct keel_link_peer *peer;

	LL_FOREACH(endpoint->link.peers, peer)
		keel_peer_of(peer)->awaited = false;
	for (size_t i = 0; i < count_of(endpoint->matchers); i++) {
		const struct keel_posted *posted = NULL;
		size_t bucket = 0;

		while ((posted = keel_match_next_posted(&endpoint->matchers[i], &bucket, posted)))
			if (posted->source)
				keel_peer_of(posted->source)->awaited = true;
	}
}

/* One that is still in the address vector stays, so that calls which name it keep failing. */
static bool is_forgotten(const struct keel_endpoint *endpoint, const struct keel_peer *peer)
{
	return keel_link_is_gone(&peer->link) && keel_link_is_unlisted(&peer->link) &&
	       !peer->stored && !peer->blocked &&
	       keel_directory_find(endpoint->directory, peer->link.address.id) == FI_ADDR_NOTAVAIL;
}

static void survey(struct keel_endpoint *endpoint, bool periodic)
{
	uint64_t timeout = endpoint->domain->links.params.peer_timeout * KEEL_SECOND,
		 now = keel_now();
	struct keel_link_peer **place = &endpoint->link.peers;

	mark_awaited(endpoint);
	while (*place) {
		struct keel_peer *peer = keel_peer_of(*place);
		bool awaited = peer->awaited || peer->initiated || peer->served;

		if (!awaited && is_forgotten(endpoint, peer)) {
			*place = peer->link.next;
			keel_link_free_peer(&peer->link);
			endpoint->link.stats.peers_reclaimed++;
			continue;
		}
		if (awaited && peer->link.state == FI_KEEL_PEER_CLOSED &&
		    now - peer->link.gone_since >= timeout)
			keel_receive_fail_directed(endpoint, peer);
		else if (awaited && periodic)
			keel_link_check_on(&peer->link);
		place = &peer->link.next;
	}
}

static void survey_in_time(struct keel_timer *timer)
{
	struct keel_endpoint *endpoint = container_of(timer, struct keel_endpoint, survey_timer);
	struct keel_link_domain *links = &endpoint->domain->links;

	survey(endpoint, true);
	keel_timer_start(&links->service, timer, keel_link_probe_interval(&endpoint->link));
}

static void survey_departures(struct keel_timer *timer)
{
	survey(container_of(timer, struct keel_endpoint, departure_timer), false);
}

static enum keel_need need_for(struct keel_link_peer *link_peer, bool exact)
{
	struct keel_endpoint *endpoint = container_of(link_peer->link, struct keel_endpoint, link);
	struct keel_peer *peer = keel_peer_of(link_peer);

	if (peer->initiated || peer->served || peer->unacknowledged.first ||
	    keel_peer_has_queued(peer))
		return KEEL_NEED_OPERATION;
	if (exact)
		mark_awaited(endpoint);
	return peer->awaited ? KEEL_NEED_RECEIVE : KEEL_NEED_NONE;
}

void keel_survey_start(struct keel_endpoint *endpoint)
{
	endpoint->link.need_for = need_for;
	endpoint->survey_timer.expired = survey_in_time;
	endpoint->departure_timer.expired = survey_departures;
	survey_in_time(&endpoint->survey_timer);
}

void keel_survey_forget_address(struct keel_endpoint *endpoint, fi_addr_t address)
{
	if (address < endpoint->peer_places)
		endpoint->peers[address] = NULL;
	keel_survey_note_departure(endpoint);
}
