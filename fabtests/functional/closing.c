/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing returns whatever the peer does, still delivers accepted sends, and leaves nothing behind.
 */
#include "harness.h"

#define UNFINISHED 4

/* Leaves a posted receive, a claimed message, and sends of which the peer has taken none. */
static void leave_unfinished(struct endpoint *endpoint, struct transfer *transfers[UNFINISHED])
{
	transfers[0] = post_receive(endpoint, partner(),
				    MESSAGE(.tag = 9, .length = 100, .may_fail = true));
	transfers[1] = post_send(endpoint, partner(),
				 MESSAGE(.tag = 1, .length = 40000, .may_fail = true));
	transfers[2] = post_send(endpoint, partner(),
				 MESSAGE(.tag = 2, .length = 200000, .may_fail = true));
	send_message(endpoint, partner(), MESSAGE(.tag = 3, .length = 10));
	greet_partner(endpoint);
	transfers[3] =
		post_receive(endpoint, partner(),
			     MESSAGE(.tag = 3, .flags = FI_PEEK | FI_CLAIM, .pieces = NO_PIECES));
	await(&transfers[3]->operation);
	barrier();
}

/* first is ANY_RANK where both close at once. Otherwise the other waits, in the given way. */
static void close_in_order(int first, void (*wait)(void))
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *transfers[UNFINISHED];

	step("rank %d first, the other %s", first, wait == barrier ? "polling" : "asleep");
	leave_unfinished(endpoint, transfers);
	if (first == partner())
		wait();
	endpoint_close(endpoint);
	if (first != partner())
		wait();
	buffer_check(&transfers[0]->buffer, 0, 0);
	for (int i = 0; i < UNFINISHED; i++)
		transfer_destroy(transfers[i]);
}

CASE(closing, in_every_order, .seconds = 40, .environment = {EVERY_PROTOCOL})
{
	size_t descriptors;

	close_in_order(ANY_RANK, barrier);
	/* Libraries may keep what they opened the first time, but nothing may add up. */
	descriptors = entries_in("/proc/self/fd");
	for (int first = 0; first < ranks; first++) {
		close_in_order(first, barrier);
		close_in_order(first, quiet_barrier);
	}
	CHECK_EQUAL(entries_in("/proc/self/fd"), descriptors);
}

/* The receiver is already in its launcher's barrier, and reads its messages only afterwards. */
CASE(closing, delivers_to_a_sleeping_peer, .keel_only = true)
{
	const struct message messages[] = {{.length = 8, .call = CALL_INJECT},
					   {.length = 3000},
					   {.length = 4096, .call = CALL_INJECT}};
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	quiet_barrier();
	for (size_t i = 0; i < COUNT_OF(messages) && !rank; i++)
		send_message(endpoint, 1, &messages[i]);
	if (!rank)
		endpoint_close(endpoint);
	quiet_barrier();
	for (size_t i = 0; i < COUNT_OF(messages) && rank; i++)
		receive_message(endpoint, 0, &messages[i]);
}

#define LEFT_BEHIND 120

static struct message left_behind(int sender, int index)
{
	static const size_t lengths[] = {8, 3000, 100, 40000, 8, 300000};

	return (struct message){.length = lengths[index % COUNT_OF(lengths)],
				.tag = index,
				.seed = sender,
				.may_fail = true};
}

static struct endpoint *start_and_prove_path(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	path_check(endpoint);
	quiet_barrier();
	return endpoint;
}

/*
 * Some of these complete, some have sent their RTS, and some still wait for room when it closes.
 * With `together`, all ranks take part and none closes before all have posted.
 */
static void send_and_close(struct endpoint *endpoint, int peer, bool together)
{
	struct transfer *sends[LEFT_BEHIND];

	for (int i = 0; i < LEFT_BEHIND; i++) {
		struct message message = left_behind(rank, i);

		sends[i] = post_send(endpoint, peer, &message);
	}
	if (together)
		quiet_barrier();
	endpoint_close(endpoint);
	for (int i = 0; i < LEFT_BEHIND; i++) {
		buffer_scribble(&sends[i]->buffer);
		transfer_destroy(sends[i]);
	}
}

static void receive_left_behind(struct endpoint *endpoint)
{
	for (int i = LEFT_BEHIND; i--;) {
		for (int sender = 1; sender < ranks; sender += SIDES) {
			struct message message = left_behind(sender, i);

			step("message %d of rank %d", i, sender);
			receive_message(endpoint, sender, &message);
		}
	}
}

/*
 * The root computes until its workers have closed, and its SRQ holds a fraction of their messages.
 */
CASE(closing, delivers_all_to_a_peer_that_does_not_poll, .ranks = 4, .keel_only = true,
     .seconds = 40, .environment = {EVERY_PROTOCOL, "FI_KEEL_SRQ_SIZE=16"})
{
	struct endpoint *endpoint = start_and_prove_path();

	if (side_of(rank))
		send_and_close(endpoint, 0, false);
	quiet_barrier();
	if (!rank)
		receive_left_behind(endpoint);
	CHECK(!FIND_OUTPUT("keel:"));
}

/* Receives come before, while and after the receiver fetches for a sender that closes. */
CASE(closing, delivers_all_to_a_peer_that_is_receiving, .keel_only = true, .seconds = 40,
     .environment = {EVERY_PROTOCOL, "FI_KEEL_UNEXPECTED_LIMIT=1m"})
{
	struct endpoint *endpoint = start_and_prove_path();

	if (rank) {
		send_and_close(endpoint, 0, false);
		return;
	}
	for (int i = 0; i < LEFT_BEHIND; i++) {
		struct message message = left_behind(1, i);

		receive_message(endpoint, 1, &message);
	}
	CHECK_EQUAL(counter(endpoint, "budget_overruns"), 0);
}

/* Each rank waits for the next, which has nothing to send back. */
CASE(closing, in_a_ring_of_unmatched_sends, .ranks = 4, .keel_only = true, .seconds = 40)
{
	send_and_close(start_and_prove_path(), (rank + 1) % ranks, true);
	CHECK(!FIND_OUTPUT("keel:"));
}

/* The second send waits for the first to be received, and the third for the second. */
CASE(closing, with_sends_behind_a_fence, .keel_only = true)
{
	const struct message messages[] = {
		{.length = 8, .tag = 1},
		{.length = 8, .tag = 2, .flags = FI_FENCE | FI_MATCH_COMPLETE},
		{.length = 8, .tag = 3, .flags = FI_FENCE | FI_MATCH_COMPLETE},
		{.length = 8, .tag = 4, .flags = FI_FENCE}};
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_FENCE));
	struct transfer *sends[COUNT_OF(messages)];

	greet_partner(endpoint);
	path_check(endpoint);
	quiet_barrier();
	if (rank) {
		for (size_t i = 0; i < COUNT_OF(messages); i++)
			sends[i] = post_send(endpoint, 0, &messages[i]);
		endpoint_close(endpoint);
		for (size_t i = 0; i < COUNT_OF(messages); i++)
			transfer_destroy(sends[i]);
	}
	quiet_barrier();
	for (size_t i = 0; i < COUNT_OF(messages) && !rank; i++)
		receive_message(endpoint, 1, &messages[i]);
}

/* The sender still waits for acknowledgements. Their loss would look like a dead peer. */
CASE(closing, right_after_the_last_receive, .keel_only = true)
{
	const struct message messages[] = {
		{.length = 8}, {.length = 300000}, {.length = 8, .flags = FI_DELIVERY_COMPLETE}};
	struct endpoint *endpoint = endpoint_start(SETUP());
	enum fi_keel_peer_state state;

	greet_partner(endpoint);
	path_check(endpoint);
	barrier();
	output_forget();
	for (size_t i = 0; i < COUNT_OF(messages); i++)
		(rank ? receive_message : send_message)(endpoint, partner(), &messages[i]);
	if (rank) {
		endpoint_close(endpoint);
		return;
	}
	while ((state = peer_state(endpoint, 1).state) == FI_KEEL_PEER_CONNECTED)
		spin();
	CHECK_EQUAL(state, FI_KEEL_PEER_CLOSED);
	spin_a_while();
	CHECK(!FIND_OUTPUT("keel:"));
}

CASE(closing, without_a_connection, .keel_only = true, .no_traffic = true,
     .environment = {"FI_KEEL_PEER_TIMEOUT=2"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *send;

	step("closing must not connect");
	if (rank)
		endpoint_close(endpoint);
	barrier();
	if (rank)
		return;
	spin_a_while();
	CHECK_EQUAL(counter(endpoint, "connections"), 0);

	step("closing while a peer that has gone is asked to connect");
	send = transfer_create_outgoing(
		endpoint, MESSAGE(.length = 8, .flags = FI_TRANSMIT_COMPLETE, .may_fail = true));
	try_send(send, 1);
	spin_a_while();
	CHECK(!send->operation.done || send->operation.entry.err);
	endpoint_close(endpoint);
	transfer_destroy(send);
}

CASE(closing, objects_in_use_stay_open)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	CHECK_RETURNS(fi_close(&endpoint->cq->fid), -FI_EBUSY);
	CHECK_RETURNS(fi_close(&endpoint->av->fid), -FI_EBUSY);
	CHECK_RETURNS(fi_close(&endpoint->domain->fid), -FI_EBUSY);
	CHECK_RETURNS(fi_close(&endpoint->fabric->fid), -FI_EBUSY);
	greet_partner(endpoint);
}
