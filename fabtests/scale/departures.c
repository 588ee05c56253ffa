/* SPDX-License-Identifier: BSD-2-Clause */
/* A long-lived endpoint keeps nothing of peers that have left and that it cannot name. */
#include "harness.h"

#define VISITS_OF_A_KIND 3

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

enum kind {
	STRANGER,
	INSERTED,
	UNREAD, /* a stranger whose message is still unexpected when it leaves */
	KINDS,
};

static struct message message_of(enum kind kind, int index)
{
	return (struct message){.length = 100, .tag = kind, .seed = index};
}

/* Returns the visitor's place in the address vector, if it gets one. */
static fi_addr_t be_visited(struct endpoint *endpoint, const struct message *message,
			    enum kind kind)
{
	CHECK(endpoint);
	endpoint->peers[1] = FI_ADDR_NOTAVAIL;
	endpoint_exchange(endpoint);
	if (kind == INSERTED)
		endpoint_insert(endpoint, 1);
	if (kind != UNREAD)
		receive_message(endpoint, kind == INSERTED ? 1 : ANY_RANK, message);
	barrier();
	barrier();
	return endpoint->peers[1];
}

static void await_reclaimed(struct endpoint *endpoint, uint64_t count)
{
	step("waiting until %ju peers are reclaimed", (uintmax_t)count);
	while (counter(endpoint, "peers_reclaimed") < count)
		spin();
	CHECK_EQUAL(counter(endpoint, "peers_reclaimed"), count);
}

CASE(departures, are_reclaimed, .keel_only = true, .seconds = 60)
{
	struct endpoint *endpoint = rank ? NULL : endpoint_open(SETUP(.caps = FI_SOURCE));
	fi_addr_t places[KINDS][VISITS_OF_A_KIND];
	struct message message;
	size_t descriptors = 0;

	/* The strangers come last: once they are reclaimed, the others have been looked at. */
	for (int kind = KINDS - 1; kind >= 0; kind--) {
		for (int i = 0; i < VISITS_OF_A_KIND; i++) {
			step("visit %d of kind %d", i, kind);
			message = message_of(kind, i);
			if (rank)
				visit(&message);
			else
				places[kind][i] = be_visited(endpoint, &message, kind);
			if (!descriptors)
				descriptors = entries_in("/proc/self/fd");
		}
	}
	if (rank)
		return;
	await_reclaimed(endpoint, VISITS_OF_A_KIND);
	for (int i = 0; i < VISITS_OF_A_KIND; i++) {
		message = message_of(UNREAD, i);
		receive_message(endpoint, ANY_RANK, &message);
		endpoint->peers[1] = places[INSERTED][i];
		CHECK_EQUAL(peer_state(endpoint, 1).state, FI_KEEL_PEER_CLOSED);
	}
	endpoint->peers[1] = FI_ADDR_NOTAVAIL;
	CHECK_OK(fi_av_remove(endpoint->av, places[INSERTED], VISITS_OF_A_KIND, 0));
	await_reclaimed(endpoint, (uint64_t)KINDS * VISITS_OF_A_KIND);
	CHECK_THAT(entries_in("/proc/self/fd"), <=, descriptors);
	CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
}
