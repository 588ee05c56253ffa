/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion levels: what is true at the receiver once the sender has its entry. */
#include <signal.h>
#include <unistd.h>

#include "harness.h"

#define TRANSMITTED 24

CASE(levels, inject_complete_needs_no_receiver, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct message messages[] = {{.length = 100},
					   {.length = 101, .flags = FI_INJECT_COMPLETE}};

	greet_partner(endpoint);
	quiet_barrier();
	for (size_t i = 0; i < COUNT_OF(messages) && !rank; i++)
		send_message(endpoint, 1, &messages[i]);
	quiet_barrier();
	for (size_t i = 0; i < COUNT_OF(messages) && rank; i++)
		receive_message(endpoint, 0, &messages[i]);
}

static const struct message transmitted = {.length = 3000, .flags = FI_TRANSMIT_COMPLETE};

static void transmit(struct endpoint *endpoint, bool receiver_sleeps)
{
	struct transfer *sends[TRANSMITTED];
	size_t posted = 0, completed = 0;

	for (size_t i = 0; i < TRANSMITTED; i++)
		sends[i] = transfer_create_outgoing(endpoint, &transmitted);
	while (posted < TRANSMITTED && !try_send(sends[posted], 1))
		posted++;
	CHECK(posted);
	if (receiver_sleeps)
		spin_a_while();
	else
		await(&sends[posted - 1]->operation);
	for (size_t i = 0; i < posted; i++)
		completed += sends[i]->operation.done;
	quiet_broadcast(0, completed);
	quiet_barrier();
	for (size_t i = 0; i < TRANSMITTED; i++) {
		if (i >= posted)
			POST(try_send(sends[i], 1));
		finish_send(sends[i]);
	}
}

/* Whatever has completed must arrive though the sender, its threads included, is stopped. */
static void receive_from_stopped(struct endpoint *endpoint, pid_t sender, bool receiver_sleeps)
{
	size_t completed = receiver_sleeps ? quiet_broadcast(0, 0) : broadcast(0, 0);

	CHECK_OK(kill(sender, SIGSTOP));
	for (size_t i = 0; i < completed; i++)
		receive_message(endpoint, 0, &transmitted);
	CHECK_OK(kill(sender, SIGCONT));
	quiet_barrier();
	for (size_t i = completed; i < TRANSMITTED; i++)
		receive_message(endpoint, 0, &transmitted);
}

/* The small window keeps most of the messages in the sender's own queue at first. */
CASE(levels, transmit_complete, .environment = {"FI_KEEL_SEND_WINDOW=4"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	for (int receiver_sleeps = 0; receiver_sleeps <= 1; receiver_sleeps++) {
		pid_t sender;

		greet_partner(endpoint);
		sender = quiet_broadcast(0, getpid());
		if (rank)
			receive_from_stopped(endpoint, sender, receiver_sleeps);
		else
			transmit(endpoint, receiver_sleeps);
	}
}

/* Rank 1 sleeps meanwhile. Returns to both whether rank 0's transfer has completed. */
static bool completes_unattended(struct transfer *transfer)
{
	if (!rank)
		spin_a_while();
	return quiet_broadcast(0, !rank && transfer->operation.done);
}

static void check_delivered(struct endpoint *endpoint, const struct message *message)
{
	struct transfer *transfer =
		rank ? post_receive(endpoint, 0, MESSAGE(.length = message->length)) : NULL;

	step("%zu bytes, flags %#jx", message->length, (uintmax_t)message->flags);
	quiet_barrier();
	if (!rank)
		transfer = post_send(endpoint, 1, message);
	if (completes_unattended(transfer) && rank)
		buffer_check(&transfer->buffer, message_seed(message), message->length);
	if (rank)
		finish_receive(transfer, 0, message);
	else
		finish_send(transfer);
	/* The receiver goes straight to sleep: its acknowledgement must have left already. */
	quiet_barrier();
}

CASE(levels, delivery_complete, .environment = {EVERY_PROTOCOL})
{
	/* On request, and as the endpoint's default, which the MPICH family makes it. */
	for (int by_default = 0; by_default <= 1; by_default++) {
		struct endpoint *endpoint =
			endpoint_start(SETUP(.send_flags = by_default ? FI_DELIVERY_COMPLETE : 0));
		struct message message = {.flags = by_default ? 0 : FI_DELIVERY_COMPLETE};
		struct samples samples = protocol_samples(endpoint);

		for (size_t i = 0; i < samples.count; i++) {
			message.length = samples.lengths[i];
			check_delivered(endpoint, &message);
		}
		step("a small message that no receive waits for");
		message.length = 8;
		send_message(endpoint, partner(), &message);
		barrier();
		receive_message(endpoint, partner(), &message);
	}
}

/* Both are there when rank 0 next looks. Intel MPI's active messages depend on their order. */
CASE(levels, delivery_completes_before_its_answer, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct message question = {.length = 72, .flags = FI_DELIVERY_COMPLETE};
	const struct message answer = {.length = 32, .call = CALL_VECTOR, .pieces = 2};
	struct transfer *receive, *send;
	struct fi_cq_tagged_entry first;
	ssize_t count;

	greet_partner(endpoint);
	if (rank) {
		quiet_barrier();
		receive_message(endpoint, 0, &question);
		send_message(endpoint, 0, &answer);
		quiet_barrier();
		return;
	}
	receive = post_receive(endpoint, 1, &answer);
	send = post_send(endpoint, 1, &question);
	quiet_barrier();
	quiet_barrier();
	do
		count = fi_cq_read(endpoint->cq, &first, 1);
	while (count == -FI_EAGAIN);
	CHECK(count == 1 && first.op_context == &send->operation);
	transfer_destroy(send);
	finish_receive(receive, 1, &answer);
}

static void check_written(struct endpoint *endpoint, size_t length)
{
	const struct message message = {.length = length, .flags = FI_DELIVERY_COMPLETE};
	struct region *region = region_share(endpoint, length, FI_REMOTE_WRITE);
	struct target target = target_in(region, 1, 0, length, 1);
	struct transfer *write = NULL;

	step("mr_mode %#x, %zu bytes", endpoint->setup.mr_mode, length);
	quiet_barrier();
	if (!rank)
		write = post_write(endpoint, &target, &message);
	if (completes_unattended(write) && rank)
		region_check(region, &target, message_seed(&message));
	if (!rank)
		finish_write(write);
	barrier();
	if (rank)
		region_check(region, &target, message_seed(&message));
	region_destroy(region);
}

CASE(levels, delivery_complete_write)
{
	for (int virtual = 0; virtual <= 1; virtual ++) {
		struct endpoint *endpoint = endpoint_start(
			SETUP(.caps = FI_RMA, .mr_mode = virtual ? VIRTUAL_MODE : OFFSET_MODE));

		greet_partner(endpoint);
		check_written(endpoint, 8);
		check_written(endpoint, 200000);
	}
}

static void peek_with(struct endpoint *endpoint, uint64_t flags)
{
	transfer_finish(
		post_receive(endpoint, 0, MESSAGE(.flags = FI_PEEK | flags, .pieces = NO_PIECES)),
		FI_TAGGED | FI_RECV);
}

static void check_matched(struct endpoint *endpoint, size_t length, bool discard)
{
	const struct message message = {.length = length, .flags = FI_MATCH_COMPLETE};
	struct transfer *send = NULL;

	step("%zu bytes, %s", length, discard ? "discarded" : "received");
	if (!rank)
		send = post_send(endpoint, 1, &message);
	/*
	 * The message has arrived and been looked at, and an answer to a later one has come back.
	 */
	greet_partner(endpoint);
	if (rank)
		peek_with(endpoint, 0);
	batch_move(endpoint, 0, EXPECTED, MESSAGE(.tag = 1, .flags = FI_DELIVERY_COMPLETE), NULL,
		   1);
	CHECK(!send || !send->operation.done);
	barrier();
	if (!rank)
		finish_send(send);
	else if (discard)
		peek_with(endpoint, FI_DISCARD);
	else
		receive_message(endpoint, 0, &message);
}

CASE(levels, match_complete, .keel_only = true, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct samples samples = protocol_samples(endpoint);

	for (size_t i = 0; i < samples.count; i++) {
		check_matched(endpoint, samples.lengths[i], false);
		check_matched(endpoint, samples.lengths[i], true);
		batch_move(endpoint, 0, EXPECTED,
			   MESSAGE(.length = samples.lengths[i], .flags = FI_MATCH_COMPLETE), NULL,
			   1);
	}
}

/* The peer takes the fenced message first, and a later one stays unreceived. */
CASE(levels, fenced_match_complete_covers_earlier_sends, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_FENCE));
	const struct message earlier[] = {{.length = 8, .tag = 1}, {.length = 8, .untagged = true}};
	const struct message fenced = {
		.length = 100, .tag = 2, .flags = FI_FENCE | FI_MATCH_COMPLETE};
	const struct message later = {.length = 8, .tag = 3};
	struct transfer *send = NULL;

	batch_move(endpoint, 0, EXPECTED, &fenced, NULL, 1);
	if (rank) {
		receive_message(endpoint, 0, &fenced);
	} else {
		for (size_t i = 0; i < COUNT_OF(earlier); i++)
			send_message(endpoint, 1, &earlier[i]);
		send = post_send(endpoint, 1, &fenced);
		send_message(endpoint, 1, &later);
	}
	for (size_t i = 0; i < COUNT_OF(earlier); i++) {
		greet_partner(endpoint);
		CHECK(!send || !send->operation.done);
		barrier();
		if (rank)
			receive_message(endpoint, 0, &earlier[i]);
	}
	if (!rank)
		finish_send(send);
	barrier();
	if (rank)
		receive_message(endpoint, 0, &later);
}
