/* SPDX-License-Identifier: BSD-2-Clause */
/* Looking addresses up, printing them and removing them. */
#include "harness.h"

CASE(address_vector, lookup_and_straddr, .no_traffic = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct address *inserted = &endpoint->addresses[partner()];
	struct address found = {.length = sizeof(found.bytes)};
	char text[512], other[512], cut[8] = "-------";
	size_t size = sizeof(text), needed;

	CHECK_OK(
		fi_av_lookup(endpoint->av, endpoint->peers[partner()], found.bytes, &found.length));
	CHECK_EQUAL(found.length, inserted->length);
	CHECK(!memcmp(found.bytes, inserted->bytes, found.length));

	step("a buffer that is too short");
	memset(found.bytes, 0xff, sizeof(found.bytes));
	found.length = 4;
	CHECK_OK(
		fi_av_lookup(endpoint->av, endpoint->peers[partner()], found.bytes, &found.length));
	CHECK_EQUAL(found.length, inserted->length);
	CHECK(!memcmp(found.bytes, inserted->bytes, 4) && found.bytes[4] == 0xff);

	step("printing");
	CHECK(fi_av_straddr(endpoint->av, inserted->bytes, text, &size) == text);
	needed = strlen(text) + 1;
	CHECK_EQUAL(size, needed);
	size = sizeof(other);
	fi_av_straddr(endpoint->av, endpoint->addresses[rank].bytes, other, &size);
	CHECK(strcmp(text, other) != 0);
	size = 4;
	CHECK(fi_av_straddr(endpoint->av, inserted->bytes, cut, &size) == cut);
	CHECK_EQUAL(size, needed);
	CHECK(!strncmp(cut, text, 3) && !cut[3] && cut[4] == '-');
}

static void remove_peer(struct endpoint *endpoint, int peer)
{
	struct address found = {.length = sizeof(found.bytes)};

	CHECK_OK(fi_av_remove(endpoint->av, &endpoint->peers[peer], 1, 0));
	if (on_keel())
		CHECK(fi_av_lookup(endpoint->av, endpoint->peers[peer], found.bytes,
				   &found.length) < 0);
	endpoint->peers[peer] = FI_ADDR_NOTAVAIL;
}

static void exchange_with_all(struct endpoint *endpoint, uint64_t round)
{
	barrier();
	for (int peer = 0; peer < ranks; peer++)
		send_message(endpoint, peer,
			     MESSAGE(.length = 30, .tag = round, .seed = peer * MAX_RANKS + rank));
	for (int peer = 0; peer < ranks; peer++)
		receive_message(
			endpoint, peer,
			MESSAGE(.length = 30, .tag = round, .seed = rank * MAX_RANKS + peer));
	barrier();
}

CASE(address_vector, remove_and_insert_again, .ranks = 3)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));

	exchange_with_all(endpoint, 0);
	/* Connected peers swap indexes at rank 0, and know nothing of it. */
	if (!rank) {
		remove_peer(endpoint, 1);
		remove_peer(endpoint, 2);
		endpoint_insert(endpoint, 2);
		endpoint_insert(endpoint, 1);
		/* A table gives out its lowest free index. */
		if (on_keel())
			CHECK(endpoint->peers[2] == 1 && endpoint->peers[1] == 2);
	}
	exchange_with_all(endpoint, 1);
	/* Open MPI removes every address before it closes. */
	if (rank == 2)
		for (int peer = 0; peer < ranks; peer++)
			remove_peer(endpoint, peer);
}
