/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Operations finish while a rank is away. It sleeps in quiet_barrier() until the other has seen
 * them finish, so without the service thread these cases run out of time.
 */
#include "atomic_call.h"
#include "harness.h"

#define LONG (4 * MIB)
#define FLOOD 3000

enum {
	PRESENT,
	AWAY,
};

static struct endpoint *connect_ranks(const struct setup *setup)
{
	struct endpoint *endpoint = endpoint_start(setup);

	greet_partner(endpoint);
	return endpoint;
}

/* The rank that is away comes back, and its service thread must have stood in for it. */
static void come_back(struct endpoint *endpoint)
{
	if (rank == AWAY)
		quiet_barrier();
	else
		barrier();
	CHECK(rank != AWAY || counter(endpoint, "background_polls"));
}

static void await_pattern(const void *bytes, size_t length, uint64_t seed)
{
	unsigned char *wanted = allocate(length), *found = allocate(length);

	pattern_fill(wanted, length, seed, 0);
	do {
		sleep_milliseconds(1);
		memory_copy(found, bytes, length);
	} while (memcmp(found, wanted, length) != 0);
	free(wanted);
	free(found);
}

CASE(background, serves_rma_by_packets, .keel_only = true, .environment = {STEADY_LANES})
{
	struct endpoint *endpoint = connect_ranks(SETUP(.caps = FI_RMA, .order = FI_ORDER_RMA_WAW));
	struct region *region = region_share(endpoint, LONG, REMOTE_ACCESS);

	quiet_barrier();
	for (size_t length = 8; rank == PRESENT && length <= LONG; length *= 64) {
		struct target target = target_in(region, AWAY, 0, length, 1);

		finish_write(post_write(endpoint, &target, MESSAGE(.length = length)));
		finish_read(post_read(endpoint, &target, MESSAGE(.length = length)));
	}
	CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), 0);
	come_back(endpoint);
	region_destroy(region);
}

CASE(background, serves_atomics, .keel_only = true, .environment = {STEADY_LANES})
{
	struct endpoint *endpoint = connect_ranks(SETUP(.caps = FI_ATOMIC));
	struct region *region = region_share(endpoint, sizeof(uint64_t), REMOTE_ACCESS);

	memory_set(region->bytes, 0, sizeof(uint64_t));
	quiet_barrier();
	for (uint64_t i = 0; rank == PRESENT && i < 100; i++) {
		uint64_t one = 1, before;
		struct atomic add = {.kind = FETCH,
				     .datatype = FI_UINT64,
				     .op = FI_SUM,
				     .count = 1,
				     .operands = &one,
				     .results = &before,
				     .target = target_in(region, AWAY, 0, sizeof(one), 1)};

		POST(try_atomic(endpoint, &add));
		finish_atomic(&add);
		CHECK_EQUAL(before, i);
	}
	come_back(endpoint);
	region_destroy(region);
}

static void send_to_absent_receiver(const struct setup *setup, const struct message *message)
{
	struct endpoint *endpoint = connect_ranks(setup);
	struct message wanted = receive_for(message);
	struct transfer *transfer = rank == AWAY ? post_receive(endpoint, PRESENT, &wanted) : NULL;

	quiet_barrier();
	if (rank == PRESENT) {
		transfer = post_send(endpoint, AWAY, message);
		while (setup->wait && !transfer->operation.done)
			progress_endpoint(endpoint, -1);
		finish_send(transfer);
		CHECK(counter(endpoint, "wakes_sent"));
	}
	come_back(endpoint);
	if (rank == AWAY)
		finish_receive(transfer, PRESENT, message);
}

CASE(background, takes_a_delivery_complete_send, .keel_only = true, .environment = {STEADY_LANES})
{
	send_to_absent_receiver(SETUP(.send_flags = FI_DELIVERY_COMPLETE), MESSAGE(.length = 6000));
}

CASE(background, takes_a_send_whose_sender_sleeps, .keel_only = true, .environment = {STEADY_LANES})
{
	send_to_absent_receiver(SETUP(.send_flags = FI_DELIVERY_COMPLETE, .wait = FI_WAIT_UNSPEC),
				MESSAGE(.length = 8));
}

/* keel looks after its peers every 2,048 polls, which would be over a minute at this pace. */
CASE(background, takes_a_send_whose_sender_naps, .keel_only = true, .environment = {STEADY_LANES})
{
	struct endpoint *endpoint = connect_ranks(SETUP(.send_flags = FI_DELIVERY_COMPLETE));
	const struct message *message = MESSAGE(.length = 6000);

	spin_a_while();
	quiet_barrier();
	if (rank == PRESENT) {
		struct transfer *send;

		sleep_milliseconds(10);
		for (send = post_send(endpoint, AWAY, message); !send->operation.done;
		     progress_endpoint(endpoint, 0))
			sleep_milliseconds(30);
		finish_send(send);
	}
	come_back(endpoint);
	if (rank == AWAY)
		receive_message(endpoint, PRESENT, message);
}

CASE(background, takes_a_long_message, .keel_only = true, .environment = {STEADY_LANES})
{
	send_to_absent_receiver(SETUP(), MESSAGE(.length = LONG));
}

/* Far more than a window, a ring or the SRQ holds. */
CASE(background, takes_a_flood_of_injects, .keel_only = true, .environment = {STEADY_LANES})
{
	struct endpoint *endpoint = connect_ranks(SETUP());

	quiet_barrier();
	for (uint64_t i = 0; rank == PRESENT && i < FLOOD; i++)
		send_message(endpoint, AWAY, MESSAGE(.length = 100, .tag = i, .call = CALL_INJECT));
	come_back(endpoint);
	for (uint64_t i = 0; rank == AWAY && i < FLOOD; i++)
		receive_message(endpoint, PRESENT, MESSAGE(.length = 100, .tag = i));
}

/* The receive takes any source, so only the sender can make the connection. */
CASE(background, connects_and_sends_what_is_queued, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *sends[200] = {0};

	for (size_t i = 0; i < COUNT_OF(sends) && rank == AWAY; i++)
		sends[i] = post_send(endpoint, PRESENT, MESSAGE(.length = 20 * KIB, .tag = i));
	quiet_barrier();
	for (size_t i = 0; i < COUNT_OF(sends) && rank == PRESENT; i++)
		finish_receive(
			post_receive(endpoint, ANY_RANK, MESSAGE(.length = 20 * KIB, .tag = i)),
			AWAY, MESSAGE(.length = 20 * KIB, .tag = i));
	come_back(endpoint);
	for (size_t i = 0; i < COUNT_OF(sends) && rank == AWAY; i++)
		finish_send(sends[i]);
}

/* Neither rank calls libfabric until the receiver has seen the data in its buffer. */
static void deliver_unattended(const struct setup *setup, const struct message *message)
{
	struct endpoint *endpoint = connect_ranks(setup);
	struct message wanted = receive_for(message);
	struct transfer *transfer = rank == AWAY ? post_receive(endpoint, PRESENT, &wanted) : NULL;

	quiet_barrier();
	if (transfer)
		await_pattern(transfer->buffer.pieces[0].iov_base, message->length,
			      message_seed(message));
	else
		transfer = post_send(endpoint, AWAY, message);
	quiet_barrier();
	if (rank == AWAY)
		finish_receive(transfer, PRESENT, message);
	else
		finish_send(transfer);
}

CASE(background, moves_a_message_while_both_are_away, .keel_only = true,
     .environment = {STEADY_LANES})
{
	deliver_unattended(SETUP(), MESSAGE(.length = 16 * MIB));
}

CASE(background, automatic_progress_delivers_an_inject, .keel_only = true,
     .environment = {STEADY_LANES})
{
	deliver_unattended(SETUP(.automatic_progress = true),
			   MESSAGE(.length = 8, .call = CALL_INJECT));
}

CASE(background, leaves_alone_a_rank_that_nobody_waits_for, .keel_only = true,
     .environment = {STEADY_LANES})
{
	struct endpoint *endpoint = connect_ranks(SETUP());
	struct transfer *send = post_send(endpoint, partner(), MESSAGE(.length = LONG));
	uint64_t polls;

	step("an unmatched message waits for its receive, and not for progress");
	do {
		polls = counter(endpoint, "background_polls");
		sleep_milliseconds(300);
	} while (sum_over_ranks(counter(endpoint, "background_polls") != polls));
	receive_message(endpoint, partner(), MESSAGE(.length = LONG));
	finish_send(send);
}

CASE(background, can_be_turned_off, .keel_only = true,
     .environment = {MANUAL_PROGRESS, STEADY_LANES})
{
	struct endpoint *endpoint = connect_ranks(SETUP());
	const struct message *message = MESSAGE(.length = 8, .flags = FI_DELIVERY_COMPLETE);
	struct fi_info *hints = hints_create(SETUP(.automatic_progress = true)), *info;

	CHECK_RETURNS(get_info(API_VERSION, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	quiet_barrier();
	if (rank == PRESENT) {
		struct transfer *send = post_send(endpoint, AWAY, message);

		spin_a_while();
		CHECK(!send->operation.done);
		barrier();
		finish_send(send);
	} else {
		quiet_barrier();
		receive_message(endpoint, PRESENT, message);
	}
	CHECK_EQUAL(counter(endpoint, "wakes_sent") + counter(endpoint, "background_polls"), 0);
}
