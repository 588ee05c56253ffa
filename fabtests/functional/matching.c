/* SPDX-License-Identifier: BSD-2-Clause */
/* Which receive a message goes to: tags, ignore masks, sources and the order of posting. */
#include "harness.h"

#define TAG_BITS 64

/* Rank 1 sends, and rank 0 receives in another order: receive i must get message takes[i]. */
static void check_pairing(struct endpoint *endpoint, const struct message *sends,
			  const struct message *receives, const size_t *takes, size_t count)
{
	/* Untagged, unlike the usual marker, since these receives may ignore every tag bit. */
	const struct message fence = {.untagged = true};

	for (enum arrival arrival = EXPECTED; arrival < ARRIVALS; arrival++) {
		struct transfer *transfers[TAG_BITS];

		if (rank == 1) {
			barrier();
			for (size_t i = 0; i < count; i++)
				send_message(endpoint, 0, &sends[i]);
			send_message(endpoint, 0, &fence);
			continue;
		}
		for (size_t i = 0; i < count && arrival == EXPECTED; i++)
			transfers[i] = post_receive(endpoint, ANY_RANK, &receives[i]);
		barrier();
		receive_message(endpoint, 1, &fence);
		for (size_t i = 0; i < count && arrival == UNEXPECTED; i++)
			transfers[i] = post_receive(endpoint, ANY_RANK, &receives[i]);
		for (size_t i = 0; i < count; i++) {
			step("%s, receive %zu of %zu", arrival_name(arrival), i, count);
			finish_receive(transfers[i], 1, &sends[takes[i]]);
		}
	}
}

CASE(matching, tags_and_masks)
{
	static const struct message sends[] = {
		{.tag = 0x15, .seed = 1, .length = 8}, {.tag = 0x25, .seed = 2, .length = 8},
		{.tag = 0x15, .seed = 3, .length = 8}, {.tag = 0x16, .seed = 4, .length = 8},
		{.tag = 0x15, .seed = 5, .length = 8},
	};
	/* Exact and wildcard receives compete: the one posted first wins. */
	static const struct message receives[] = {
		{.tag = 0x1f, .ignore = 0x0f, .length = 8},
		{.tag = 0x16, .length = 8},
		{.tag = 0x15, .length = 8},
		{.ignore = UINT64_MAX, .length = 8},
		{.tag = 0xf5, .ignore = 0xf0, .length = 8},
	};
	static const size_t takes[] = {0, 3, 2, 1, 4};
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct message one_bit[TAG_BITS], exact[TAG_BITS], masked[TAG_BITS];
	size_t reversed[TAG_BITS];

	check_pairing(endpoint, sends, receives, takes, COUNT_OF(takes));

	/* Each bit alone tells tags apart, also when all others are ignored. */
	for (size_t bit = 0; bit < TAG_BITS; bit++) {
		size_t place = TAG_BITS - 1 - bit;

		one_bit[bit] = exact[place] = (struct message){.tag = 1ULL << bit, .length = 8};
		masked[place] =
			(struct message){.tag = UINT64_MAX, .ignore = ~(1ULL << bit), .length = 8};
		reversed[place] = bit;
	}
	check_pairing(endpoint, one_bit, exact, reversed, TAG_BITS);
	check_pairing(endpoint, one_bit, masked, reversed, TAG_BITS);
}

CASE(matching, tagged_and_untagged_are_apart)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	for (int untagged = 0; untagged <= 1; untagged++) {
		const struct message other = {
			.untagged = !untagged, .ignore = UINT64_MAX, .length = 9};
		const struct message message = {.untagged = untagged, .length = 9};
		struct transfer *bystander = post_receive(endpoint, ANY_RANK, &other);

		barrier();
		send_message(endpoint, partner(), &message);
		receive_message(endpoint, partner(), &message);
		cancel_receive(bystander);
		barrier();
	}
}

/* Ranks 1 and 2 send in turn; rank 0 has asked for rank 2's message first. */
static void receive_from_two(struct endpoint *endpoint, bool untagged, enum arrival arrival,
			     bool directed)
{
	const struct message own = {.untagged = untagged, .length = 20, .seed = rank};
	struct transfer *transfers[2] = {0};

	step("%s, %s", untagged ? "untagged" : "tagged", arrival_name(arrival));
	for (int i = 0; i < 2 && !rank && arrival == EXPECTED; i++)
		transfers[i] = post_receive(endpoint, 2 - i, &own);
	for (int sender = 1; sender <= 2; sender++) {
		barrier();
		if (rank == sender) {
			send_message(endpoint, 0, &own);
			send_marker(endpoint, 0);
		} else if (!rank) {
			receive_marker(endpoint, sender);
		}
	}
	for (int i = 0; i < 2 && !rank; i++) {
		int sender = directed ? 2 - i : 1 + i;

		if (arrival == UNEXPECTED)
			transfers[i] = post_receive(endpoint, 2 - i, &own);
		finish_receive(transfers[i], sender,
			       MESSAGE(.untagged = untagged, .length = 20, .seed = sender));
	}
}

CASE(matching, directed_receive, .ranks = 3)
{
	/* Without the capability, a receive's address is ignored. */
	for (int directed = 0; directed <= 1; directed++) {
		struct endpoint *endpoint = endpoint_start(
			SETUP(.caps = FI_SOURCE, .without_caps = directed ? 0 : FI_DIRECTED_RECV));

		for (int untagged = 0; untagged <= 1; untagged++)
			for (enum arrival arrival = EXPECTED; arrival < ARRIVALS; arrival++)
				receive_from_two(endpoint, untagged, arrival, directed);
	}
}

CASE(matching, sender_not_in_address_vector, .keel_only = true, .environment = {EVERY_PROTOCOL})
{
	static const struct message messages[] = {
		{.tag = 1, .length = 10},
		{.tag = 1, .length = 200000},
		{.tag = 2, .length = 10},
		{.tag = 2, .length = 200000},
	};
	struct endpoint *endpoint = endpoint_open(SETUP(.caps = FI_SOURCE));
	struct transfer *transfers[COUNT_OF(messages)], *for_itself;

	endpoint_exchange(endpoint);
	endpoint_insert(endpoint, 0);
	if (rank == 1) {
		for (size_t i = 0; i < COUNT_OF(messages); i++)
			transfers[i] = post_send(endpoint, 0, &messages[i]);
		send_marker(endpoint, 0);
		for (size_t i = 0; i < COUNT_OF(messages); i++)
			finish_send(transfers[i]);
		receive_marker(endpoint, 0);
		return;
	}
	/* A stranger must not pass for the peer at index 0. */
	for_itself = post_receive(endpoint, 0, &messages[0]);
	receive_marker(endpoint, ANY_RANK);
	receive_message(endpoint, ANY_RANK, &messages[0]);
	receive_message(endpoint, ANY_RANK, &messages[1]);
	cancel_receive(for_itself);

	endpoint_insert(endpoint, 1);
	receive_message(endpoint, 1, &messages[2]);
	receive_message(endpoint, 1, &messages[3]);
	send_marker(endpoint, 1);
	CHECK_EQUAL(counter(endpoint, "connections"), 1);
}
