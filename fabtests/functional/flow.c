/* SPDX-License-Identifier: BSD-2-Clause */
/* Flow control: long streams, bursts and floods, down to the smallest queues. */
#include "harness.h"

#define SMALLEST_QUEUES "FI_KEEL_SRQ_SIZE=4", "FI_KEEL_SEND_WINDOW=4"

/* More than the 16 bits of an adapter's queue indexes can count. */
#define STREAM_MESSAGES 67000
#define STREAM_WINDOW 64

#define BURST_ROUNDS 4
#define BURST_MESSAGES 12

#define HALF_WINDOW 64
#define EARLY_MESSAGES 10
#define FLOOD_MESSAGES 48

static struct message stream_message(size_t index)
{
	/* Mixed lengths make work requests of several sizes meet the end of the ring. */
	return (struct message){
		.length = index % 7 ? index % 29 : index % 331,
		.tag = index,
		.call = index % 7 && index % 3 ? CALL_INJECT : CALL_PLAIN,
	};
}

CASE(flow, queues_wrap_around, .seconds = 60)
{
	const struct message any = {.length = 331, .ignore = UINT64_MAX};
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *window[STREAM_WINDOW];

	for (size_t index = 0; index < STREAM_MESSAGES + STREAM_WINDOW; index++) {
		struct transfer **slot = &window[index % STREAM_WINDOW];
		struct message message;

		if (index % 1024 == 0)
			step("message %zu or one soon after", index);
		if (index >= STREAM_WINDOW) {
			message = stream_message(index - STREAM_WINDOW);
			if (rank)
				finish_receive(*slot, 0, &message);
			else
				finish_send(*slot);
		}
		if (index < STREAM_MESSAGES) {
			message = stream_message(index);
			*slot = rank ? post_receive(endpoint, 0, &any)
				     : post_send(endpoint, 1, &message);
		}
	}
	barrier();
	if (!on_keel())
		return;
	CHECK_EQUAL(counter(endpoint, "connections"), 1);
	if (!rank)
		CHECK_THAT(fabric_packets(endpoint) + counter(endpoint, "shm_packets"), >=,
			   STREAM_MESSAGES);
	else if (over_fabric(endpoint, 0))
		CHECK(counter(endpoint, "srq_refills") && counter(endpoint, "acks_sent"));
}

static struct message burst_message(int round, int sender, int receiver, int index)
{
	static const size_t lengths[] = {0, 8, 8, 100, 1000, 5000, 30000, 70000};
	uint64_t seed =
		((round * MAX_RANKS + sender) * MAX_RANKS + receiver) * BURST_MESSAGES + index;

	return (struct message){.length = lengths[random_from(seed) % COUNT_OF(lengths)],
				.tag = round,
				.seed = seed};
}

static void all_to_all(struct endpoint *endpoint, int round)
{
	struct transfer *sends[BURST_MESSAGES][MAX_RANKS] = {0};
	struct transfer *receives[BURST_MESSAGES][MAX_RANKS] = {0};
	int count = BURST_MESSAGES * ranks;
	struct message message;

	/* Half of the ranks post their receives first, and the halves swap in each round. */
	for (int phase = 0; phase < 2; phase++) {
		for (int i = 0; i < count; i++) {
			int index = i / ranks, peer = (rank + i) % ranks;

			if (phase == (round + rank / 2) % 2) {
				message = burst_message(round, peer, rank, index);
				receives[index][peer] = post_receive(endpoint, peer, &message);
			} else {
				message = burst_message(round, rank, peer, index);
				sends[index][peer] = post_send(endpoint, peer, &message);
			}
		}
	}
	for (int i = 0; i < count; i++) {
		int index = i / ranks, peer = i % ranks;

		step("round %d, message %d to and from rank %d", round, index, peer);
		message = burst_message(round, peer, rank, index);
		finish_receive(receives[index][peer], peer, &message);
		finish_send(sends[index][peer]);
	}
}

static void check_bursts(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));
	const char *shared_memory = getenv("FI_KEEL_SHM");

	/* The first round also makes all connections at once. */
	for (int round = 0; round < BURST_ROUNDS; round++)
		all_to_all(endpoint, round);
	if (!on_keel())
		return;
	CHECK(counter(endpoint, "segmented_sends") && counter(endpoint, "rendezvous_sends"));
	if (over_fabric(endpoint, partner()))
		CHECK(counter(endpoint, "srq_refills"));
	/* Both transports are at work together, unless the test bed has turned one off. */
	if (!shared_memory)
		CHECK(!over_fabric(endpoint, rank ^ 2));
}

/* The placement in which NAS MG hung under MVAPICH once it used a shared receive queue. */
CASE(flow, all_to_all_with_smallest_queues, .ranks = 4, .seconds = 40,
     .environment = {SMALLEST_QUEUES, EVERY_PROTOCOL})
{
	check_bursts();
}

CASE(flow, all_to_all, .ranks = 4, .environment = {EVERY_PROTOCOL})
{
	check_bursts();
}

/* Unexpected segments must not hold every buffer, nor acknowledgements queue behind data. */
CASE(flow, both_flood_before_receiving, .seconds = 40,
     .environment = {SMALLEST_QUEUES, EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *sends[FLOOD_MESSAGES];
	struct message messages[FLOOD_MESSAGES];

	for (int i = 0; i < FLOOD_MESSAGES; i++) {
		messages[i] =
			(struct message){.length = (i % 8 == 7 ? 80 : 60) * KIB + i, .tag = i};
		sends[i] = post_send(endpoint, partner(), &messages[i]);
	}
	send_marker(endpoint, partner());
	receive_marker(endpoint, partner());
	if (on_keel()) {
		CHECK_THAT(counter(endpoint, "unexpected_messages"), >=, FLOOD_MESSAGES);
		CHECK_EQUAL(counter(endpoint, "segmented_sends"),
			    FLOOD_MESSAGES - FLOOD_MESSAGES / 8);
	}
	for (int i = FLOOD_MESSAGES - 1; i >= 0; i--)
		receive_message(endpoint, partner(), &messages[i]);
	for (int i = 0; i < FLOOD_MESSAGES; i++)
		finish_send(sends[i]);
}

static void inject_some(struct endpoint *endpoint, int count)
{
	while (count--)
		send_message(endpoint, 1, MESSAGE(.length = 8, .call = CALL_INJECT));
}

/* An acknowledgement then covers no more than these. */
static void take_singly(struct endpoint *endpoint, struct transfer **receives, int count)
{
	struct fi_cq_tagged_entry entry;

	for (int i = 0; i < count; i++) {
		while (fi_cq_read(endpoint->cq, &entry, 1) != 1)
			continue;
		CHECK(entry.op_context == &receives[i]->operation);
		transfer_destroy(receives[i]);
	}
}

/*
 * A long RMA response waits while half the window is unacknowledged. Here an acknowledgement that
 * rides on the request keeps the count from ever stepping onto a point at which one is asked for.
 */
CASE(flow, long_answer_behind_half_a_window, .keel_only = true, .transport = FABRIC_ONLY,
     .environment = {"FI_KEEL_SEND_WINDOW=128", MANUAL_PROGRESS})
{
	const struct message small = {.length = 8}, read = {.length = 64 * KIB};
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = OFFSET_MODE));
	struct region *region = region_share(endpoint, read.length, FI_REMOTE_READ);
	struct target target = target_in(region, 0, 0, read.length, 1);
	struct transfer *receives[HALF_WINDOW] = {NULL}, *transfer = NULL;

	greet_partner(endpoint);
	if (!rank) {
		region_fill(region, &target, message_seed(&read));
		send_message(endpoint, 1, MESSAGE(.flags = FI_DELIVERY_COMPLETE));
	} else {
		receive_message(endpoint, 0, MESSAGE(.length = 0));
	}
	for (int i = 0; i < HALF_WINDOW && rank; i++)
		receives[i] = post_receive(endpoint, 0, &small);
	quiet_barrier();
	if (!rank)
		inject_some(endpoint, 2 * HALF_WINDOW - 1);
	quiet_barrier();
	if (rank) {
		take_singly(endpoint, receives, EARLY_MESSAGES);
		transfer = post_read(endpoint, &target, &read);
	}
	quiet_barrier();
	if (!rank) {
		spin_a_while();
		inject_some(endpoint, EARLY_MESSAGES);
	}
	quiet_barrier();
	if (rank) {
		take_singly(endpoint, receives + EARLY_MESSAGES, HALF_WINDOW - EARLY_MESSAGES);
		finish_read(transfer);
	}
	barrier();
	for (int i = 0; i < HALF_WINDOW - 1 + EARLY_MESSAGES && rank; i++)
		receive_message(endpoint, 0, &small);
	region_destroy(region);
}
