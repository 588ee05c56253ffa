/* SPDX-License-Identifier: BSD-2-Clause */
/* The budget for unexpected messages pauses senders, but a receive still gets its message. */
#include "harness.h"

#define LONGEST (20 * KIB)

/* The window bounds what is already on its way when a sender is paused. */
#define LARGE_BUDGET (4 * MIB)
#define WITH_LARGE_BUDGET "FI_KEEL_UNEXPECTED_LIMIT=4m", "FI_KEEL_SEND_WINDOW=8"
#define SMALL_BUDGET (128 * KIB)
#define WITH_SMALL_BUDGET "FI_KEEL_UNEXPECTED_LIMIT=128k", "FI_KEEL_SEND_WINDOW=4"

/* About 2.5 MiB and 1 MiB. */
#define LONG_FLOOD 400
#define SHORT_FLOOD 160

#define PAUSES 40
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

/* From any source, so that the receiver never waits for a sender that is paused. */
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

/* The stall cases of the fault suite have the limit grow. */
static void check_paused(struct endpoint *endpoint)
{
	CHECK(counter(endpoint, "senders_held"));
	CHECK_THAT(counter(endpoint, "unexpected_peak_bytes"), <, 3 * SMALL_BUDGET);
	CHECK_EQUAL(counter(endpoint, "budget_overruns"), 0);
	CHECK_EQUAL(output_count("FI_KEEL_UNEXPECTED_LIMIT"), 0);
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
	step("waiting for a sender to be paused");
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

/* Twice: the budget must pause its sender again after it has resumed it. */
static void flood_before(const struct message *last,
			 void (*wait_for)(struct endpoint *, int, const struct message *))
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));
	struct transfer *sends[SHORT_FLOOD];

	for (int round = 0; round < 2; round++) {
		uint64_t held = counter(endpoint, "senders_held");

		step("round %d", round);
		barrier();
		if (rank) {
			post_flood(endpoint, 0, sends, SHORT_FLOOD);
			send_message(endpoint, 0, last);
			finish_flood(sends, SHORT_FLOOD);
		} else {
			wait_for(endpoint, 1, last);
			check_paused(endpoint);
			CHECK_THAT(counter(endpoint, "senders_held"), >, held);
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

static void inject_flood(struct endpoint *endpoint, int peer, bool sends)
{
	for (int i = 0; i < SHORT_FLOOD; i++)
		(sends ? send_message : receive_message)(
			endpoint, peer,
			MESSAGE(.length = 4000, .tag = 1, .seed = i, .call = CALL_INJECT));
}

/* An MPI takes an inject as sent, so the sender may compute from then on. */
CASE(budget, injects_of_a_paused_sender_that_sleeps, .keel_only = true,
     .environment = {WITH_SMALL_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct message last = {.length = 8, .tag = 2, .call = CALL_INJECT};

	if (rank) {
		inject_flood(endpoint, 0, true);
		send_message(endpoint, 0, &last);
	} else {
		receive_message(endpoint, 1, &last);
		check_paused(endpoint);
		inject_flood(endpoint, 1, false);
	}
	quiet_barrier();
}

/* Under an MPI some receive is always posted. */
CASE(budget, holds_beside_a_posted_receive, .keel_only = true, .environment = {WITH_LARGE_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *unrelated = post_receive(endpoint, ANY_RANK, MESSAGE(.tag = 9));
	struct message message = {.length = 4000, .tag = 1, .call = CALL_INJECT};
	uint64_t accepted = 0;

	greet_partner(endpoint);
	step("flooding until nothing more is accepted");
	for (double last = seconds_now(); rank && seconds_now() - last < 1;) {
		struct transfer *send = transfer_create_outgoing(endpoint, &message);
		ssize_t result;

		while ((result = try_send(send, 0)) && seconds_now() - last < 1)
			spin();
		if (!result) {
			message.seed = ++accepted;
			last = seconds_now();
		}
		transfer_destroy(send);
		CHECK_THAT(accepted * message.length, <, 8 * LARGE_BUDGET);
	}
	accepted = broadcast(1, accepted);
	CHECK_THAT(counter(endpoint, "unexpected_peak_bytes"), <=, LARGE_BUDGET * 3 / 2);
	CHECK_EQUAL(counter(endpoint, "budget_overruns"), 0);
	for (message.seed = 0; !rank && message.seed < accepted; message.seed++)
		receive_message(endpoint, 1, &message);
	cancel_receive(unrelated);
}

/* Sends that were paused complete once there is room, though no receive has taken them yet. */
CASE(budget, paused_sends_complete_when_there_is_room, .ranks = 4, .keel_only = true,
     .environment = {WITH_SMALL_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct message message = {.length = 1000, .tag = 2};
	struct transfer *send = NULL;

	if (rank == 3) {
		inject_flood(endpoint, 0, true);
		send_marker(endpoint, 0);
	} else if (!rank) {
		receive_marker(endpoint, 3);
	}
	barrier();
	if (rank == 1)
		send_message(endpoint, 0, &message);
	while (!rank && counter(endpoint, "senders_held") < 2)
		spin();
	barrier();
	spin_a_while();
	/* On one node a sender notices the pause when it next looks at the ring's room. */
	for (int sent = 1; rank == 1 && (!send || send->operation.done); sent++) {
		if (send)
			finish_send(send);
		CHECK_THAT(sent, <, 100);
		send = post_send(endpoint, 0, &message);
		for (double start = seconds_now();
		     !send->operation.done && seconds_now() - start < 0.3;)
			spin();
	}
	barrier();
	if (!rank)
		inject_flood(endpoint, 3, false);
	if (rank == 1)
		finish_send(send);
	barrier();
	CHECK_EQUAL(counter(endpoint, "budget_overruns"), 0);
}

/*
 * On one node a pause can begin in the middle of a call. A counter keeps it off the fast path.
 * The ranks take thousands of turns, and on a busy machine each can cost a time slice.
 */
CASE(budget, pause_begins_during_an_inject, .keel_only = true, .transport = SHM_ONLY,
     .seconds = 120, .environment = {WITH_SMALL_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.counted = FI_SEND));

	for (int round = 0; round < PAUSES; round++) {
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
