/* SPDX-License-Identifier: BSD-2-Clause */
/* The budget for unexpected messages holds senders back, but never makes a deadlock. */
#include "harness.h"

#define LONGEST (20 * KIB)

/* The window bounds what is already on its way when a sender is held. */
#define LARGE_BUDGET (4 * MIB)
#define WITH_LARGE_BUDGET "FI_KEEL_UNEXPECTED_LIMIT=4m", "FI_KEEL_SEND_WINDOW=8"
#define SMALL_BUDGET (128 * KIB)
#define WITH_SMALL_BUDGET "FI_KEEL_UNEXPECTED_LIMIT=128k", "FI_KEEL_SEND_WINDOW=4"

/* About 2.5 MiB and 1 MiB. */
#define LONG_FLOOD 400
#define SHORT_FLOOD 160

#define HOLDS 40
#define INJECTS_PAST_BUDGET 4000

static struct message flood_message(int sender, int index)
{
	static const size_t lengths[] = {8, 4000, LONGEST, 100, 8000};

	return (struct message){.length = lengths[index % COUNT_OF(lengths)],
				.tag = 1,
				.seed = index * MAX_RANKS + sender};
}

static void post_flood(struct endpoint *endpoint, int peer, struct transfer **sends, int count)
{
	for (int i = 0; i < count; i++) {
		struct message message = flood_message(rank, i);

		sends[i] = post_send(endpoint, peer, &message);
	}
}

static void finish_flood(struct transfer **sends, int count)
{
	for (int i = 0; i < count; i++)
		finish_send(sends[i]);
}

/* From any source, so that the receiver never waits for a sender that is held. */
static void receive_floods(struct endpoint *endpoint, int count)
{
	int next[MAX_RANKS] = {0};

	for (int i = 0; i < count; i++) {
		struct transfer *receive =
			post_receive(endpoint, ANY_RANK, MESSAGE(.length = LONGEST, .tag = 1));
		struct message message;
		int sender;

		step("receiving message %d", i);
		await(&receive->operation);
		CHECK_THAT(receive->operation.source, <, ranks);
		sender = (int)receive->operation.source;
		message = flood_message(sender, next[sender]++);
		finish_receive(receive, sender, &message);
	}
}

static void check_gave_way(struct endpoint *endpoint)
{
	CHECK(counter(endpoint, "senders_held") && counter(endpoint, "budget_overruns"));
	CHECK_THAT(counter(endpoint, "unexpected_peak_bytes"), >, 2 * SMALL_BUDGET);
	CHECK_EQUAL(output_count("FI_KEEL_UNEXPECTED_LIMIT"), 1);
}

CASE(budget, holds_senders_back, .ranks = 4, .keel_only = true, .seconds = 40,
     .environment = {WITH_LARGE_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));
	struct transfer *sends[LONG_FLOOD];
	const bool sender = rank;
	uint64_t unfinished = 0;

	if (sender)
		post_flood(endpoint, 0, sends, LONG_FLOOD);
	step("waiting for a sender to be held");
	while (!sender && !counter(endpoint, "senders_held"))
		spin();
	barrier();
	spin_a_while();
	for (int i = 0; sender && i < LONG_FLOOD; i++)
		unfinished += !sends[i]->operation.done;
	CHECK(sum_over_ranks(unfinished));
	if (sender) {
		finish_flood(sends, LONG_FLOOD);
		return;
	}
	receive_floods(endpoint, (ranks - 1) * LONG_FLOOD);
	CHECK_THAT(counter(endpoint, "unexpected_peak_bytes"), >, LARGE_BUDGET / 2);
	CHECK_THAT(counter(endpoint, "unexpected_peak_bytes"), <=, LARGE_BUDGET * 11 / 10);
	CHECK_EQUAL(counter(endpoint, "budget_overruns"), 0);
	CHECK_EQUAL(output_count("FI_KEEL_UNEXPECTED_LIMIT"), 0);
}

/* Twice: the budget must hold again after it has given way, and must not warn again. */
static void flood_before(const struct message *last,
			 void (*wait_for)(struct endpoint *, int, const struct message *))
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));
	struct transfer *sends[SHORT_FLOOD];

	for (int round = 0; round < 2; round++) {
		uint64_t overruns = counter(endpoint, "budget_overruns");

		step("round %d", round);
		if (rank) {
			post_flood(endpoint, 0, sends, SHORT_FLOOD);
			send_message(endpoint, 0, last);
			finish_flood(sends, SHORT_FLOOD);
		} else {
			wait_for(endpoint, 1, last);
			check_gave_way(endpoint);
			CHECK_THAT(counter(endpoint, "budget_overruns"), >, overruns);
			receive_floods(endpoint, SHORT_FLOOD);
		}
		barrier();
	}
}

CASE(budget, gives_way_to_a_receive, .keel_only = true, .environment = {WITH_SMALL_BUDGET})
{
	flood_before(MESSAGE(.length = 8, .tag = 2), receive_message);
}

static void peek_then_receive(struct endpoint *endpoint, int sender, const struct message *sent)
{
	for (bool found = false; !found;) {
		struct transfer *peek =
			post_receive(endpoint, sender,
				     MESSAGE(.tag = sent->tag, .flags = FI_PEEK, .may_fail = true));

		await(&peek->operation);
		found = !peek->operation.entry.err;
		CHECK(found || peek->operation.entry.err == FI_ENOMSG);
		transfer_destroy(peek);
		spin();
	}
	receive_message(endpoint, sender, sent);
}

CASE(budget, gives_way_to_a_peek, .keel_only = true, .environment = {WITH_SMALL_BUDGET})
{
	flood_before(MESSAGE(.length = 8, .tag = 2), peek_then_receive);
}

/* As two ranks that both call MPI_Send first: neither receives until all its sends are done. */
CASE(budget, both_flood_with_smallest_queues, .keel_only = true,
     .environment = {WITH_SMALL_BUDGET, "FI_KEEL_SRQ_SIZE=4"})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));

	for (int i = 0; i < SHORT_FLOOD; i++) {
		struct message message = flood_message(rank, i);

		step("sending message %d", i);
		message.call = inject_if_possible(endpoint, message.length);
		send_message(endpoint, partner(), &message);
	}
	barrier();
	check_gave_way(endpoint);
	receive_floods(endpoint, SHORT_FLOOD);
}

/* Leaves the store so full that its sender stays held, and so empty that no other is. */
static int take_a_tenth(struct endpoint *endpoint, const struct message *message)
{
	uint64_t used = counter(endpoint, "unexpected_peak_bytes");
	uint64_t cost = used / counter(endpoint, "unexpected_messages");
	int taken = 0;

	for (; used - taken * cost > SMALL_BUDGET * 9 / 10; taken++)
		receive_message(endpoint, 1, message);
	return taken;
}

/* Rank 2's messages are stored and taken all the time, which does not help rank 1. */
CASE(budget, gives_way_beside_other_traffic, .ranks = 3, .keel_only = true,
     .environment = {WITH_SMALL_BUDGET})
{
	const struct message flood = {.length = 1000, .tag = 1}, last = {.tag = 2};
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *sends[LONG_FLOOD], *awaited;
	const int role = rank;
	int taken;

	for (int i = 0; role == 1 && i < LONG_FLOOD; i++)
		sends[i] = post_send(endpoint, 0, &flood);
	while (role == 0 && !counter(endpoint, "senders_held"))
		spin();
	barrier();
	spin_a_while();
	taken = role == 0 ? take_a_tenth(endpoint, &flood) : 0;
	barrier();
	if (role == 1) {
		send_message(endpoint, 0, &last);
		finish_flood(sends, LONG_FLOOD);
		return;
	}
	awaited = role == 0 ? post_receive(endpoint, 1, &last) : post_marker_receive(endpoint, 0);
	for (bool over = false; !over;) {
		const struct message ping = {.tag = 3};

		if (role == 2) {
			send_message(endpoint, 0, &ping);
			receive_message(endpoint, 0, &ping);
			over = awaited->operation.done;
			continue;
		}
		peek_then_receive(endpoint, 2, &ping);
		over = awaited->operation.done;
		if (over)
			send_marker(endpoint, 2);
		send_message(endpoint, 2, &ping);
	}
	if (role == 2) {
		finish_marker_receive(awaited, 0);
		return;
	}
	finish_receive(awaited, 1, &last);
	for (; taken < LONG_FLOOD; taken++)
		receive_message(endpoint, 1, &flood);
}

/* On one node a hold can begin in the middle of a call. A counter keeps it off the quick path. */
CASE(budget, hold_begins_during_an_inject, .keel_only = true, .link = SAME_NODE_LINK,
     .environment = {WITH_SMALL_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.counted = FI_SEND));

	for (int round = 0; round < HOLDS; round++) {
		uint64_t held = counter(endpoint, "senders_held");

		barrier();
		while (!rank && counter(endpoint, "senders_held") == held)
			spin();
		for (int i = 0; i < INJECTS_PAST_BUDGET; i++)
			(rank ? send_message : receive_message)(
				endpoint, partner(),
				MESSAGE(.length = 8, .seed = i, .call = CALL_INJECT));
	}
}
