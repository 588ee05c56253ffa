/* SPDX-License-Identifier: BSD-2-Clause */
/* A long-lived endpoint keeps nothing of peers that have left and that it cannot name. */
#include <dirent.h>

#include "harness.h"

#define VISITS 8

static size_t open_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	size_t count = 0;

	CHECK(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static void visit(const struct message *message)
{
	struct endpoint *endpoint = endpoint_open(SETUP());

	endpoint_exchange(endpoint);
	endpoint_insert(endpoint, 0);
	send_message(endpoint, 0, message);
	barrier();
	endpoint_close(endpoint);
	barrier();
}

enum acquaintance {
	STRANGER,
	REMOVED_AFTERWARDS,
	READ_AFTERWARDS, /* a stranger whose message is still unexpected when it leaves */
};

static void be_visited(struct endpoint *endpoint, const struct message *message,
		       enum acquaintance kind)
{
	uint64_t reclaimed = counter(endpoint, "peers_reclaimed");

	endpoint_exchange(endpoint);
	if (kind == REMOVED_AFTERWARDS)
		endpoint_insert(endpoint, 1);
	if (kind != READ_AFTERWARDS)
		receive_message(endpoint, kind == STRANGER ? ANY_RANK : 1, message);
	barrier();
	barrier();
	if (kind == READ_AFTERWARDS) {
		spin_a_while();
		receive_message(endpoint, ANY_RANK, message);
	} else if (kind == REMOVED_AFTERWARDS) {
		while (peer_state(endpoint, 1).state != FI_KEEL_PEER_CLOSED)
			spin();
		CHECK_EQUAL(counter(endpoint, "peers_reclaimed"), reclaimed);
		CHECK_OK(fi_av_remove(endpoint->av, &endpoint->peers[1], 1, 0));
		endpoint->peers[1] = FI_ADDR_NOTAVAIL;
	}
	while (counter(endpoint, "peers_reclaimed") == reclaimed)
		spin();
}

static void check_visits(enum acquaintance kind)
{
	struct endpoint *endpoint = rank ? NULL : endpoint_open(SETUP(.caps = FI_SOURCE));
	size_t descriptors = 0;

	for (int i = 0; i < VISITS; i++) {
		const struct message message = {.length = 100, .seed = i};

		step("visit %d", i);
		if (rank)
			visit(&message);
		else
			be_visited(endpoint, &message, kind);
		if (!i)
			descriptors = open_descriptors();
	}
	CHECK_THAT(open_descriptors(), <=, descriptors);
	if (rank)
		return;
	CHECK_EQUAL(counter(endpoint, "peers_reclaimed"), VISITS);
	CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
	CHECK_THAT(counter(endpoint, "peak_connections"), <=, 1);
}

CASE(departures, strangers, .keel_only = true)
{
	check_visits(STRANGER);
}

CASE(departures, removed_addresses, .keel_only = true)
{
	check_visits(REMOVED_AFTERWARDS);
}

CASE(departures, unexpected_messages_outlive_their_sender, .keel_only = true)
{
	check_visits(READ_AFTERWARDS);
}
