/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Random receives and messages from three ranks, held against two plain lists. All ranks draw the
 * same script; rank 0 receives.
 */
#include "harness.h"

#define ROUNDS 150
#define MOST_PER_ROUND 4
#define CAPACITY (ROUNDS * MOST_PER_ROUND)
#define LENGTH 24

struct posted {
	struct transfer *transfer; /* NULL once matched */
	int source;
};

struct arrived {
	struct message message; /* its CQ data is its place in the list, from 1 */
	int sender;
	bool waiting;
};

static struct posted posted[CAPACITY];
static struct arrived arrived[CAPACITY];
static size_t posted_count, arrived_count;
static size_t matches[ARRIVALS];

static bool fits(const struct posted *receive, const struct arrived *message)
{
	const struct message *wanted = &receive->transfer->message;

	return (receive->source == ANY_RANK || receive->source == message->sender) &&
	       !((wanted->tag ^ message->message.tag) & ~wanted->ignore);
}

static struct arrived *oldest_waiting(const struct posted *receive, int sender)
{
	for (struct arrived *message = arrived; message < arrived + arrived_count; message++)
		if (message->waiting && fits(receive, message) &&
		    (sender == ANY_RANK || sender == message->sender))
			return message;
	return NULL;
}

static void match(struct posted *receive, struct arrived *message, enum arrival arrival)
{
	finish_receive(receive->transfer, message->sender, &message->message);
	receive->transfer = NULL;
	message->waiting = false;
	matches[arrival]++;
}

static void model_receive(struct endpoint *endpoint, int source, const struct message *wanted)
{
	struct posted *receive = &posted[posted_count++];
	uint64_t taken;

	*receive = (struct posted){post_receive(endpoint, source, wanted), source};
	if (!oldest_waiting(receive, ANY_RANK))
		return;
	/* Order holds for each sender; between senders, the provider may choose. */
	await(&receive->transfer->operation);
	taken = receive->transfer->operation.entry.data - 1;
	CHECK_THAT(taken, <, arrived_count);
	CHECK(&arrived[taken] == oldest_waiting(receive, arrived[taken].sender));
	match(receive, &arrived[taken], UNEXPECTED);
}

static void model_arrival(struct arrived *message)
{
	for (struct posted *receive = posted; receive < posted + posted_count && message->waiting;
	     receive++)
		if (receive->transfer && fits(receive, message))
			match(receive, message, EXPECTED);
}

/* Few tags, so that many compete; in the lowest and the highest bits. */
static uint64_t random_bits(uint64_t *state)
{
	return random_next(state) & 0x8000000000000003;
}

static void post_some(struct endpoint *endpoint, uint64_t *state)
{
	for (int left = random_next(state) % (MOST_PER_ROUND + 1); left > 0; left--) {
		int source = (int)(random_next(state) % (ranks + 1)) + ANY_RANK;
		struct message wanted = {.length = LENGTH, .tag = random_bits(state)};

		if (random_next(state) % 2)
			wanted.ignore = random_bits(state);
		if (!rank)
			model_receive(endpoint, source, &wanted);
	}
}

static void send_some(struct endpoint *endpoint, uint64_t *state)
{
	const struct message fence = {.untagged = true};
	int sender = random_next(state) % ranks;
	size_t first = arrived_count;

	for (int left = random_next(state) % (MOST_PER_ROUND + 1); left > 0; left--) {
		struct arrived *message = &arrived[arrived_count++];

		*message = (struct arrived){{.length = LENGTH,
					     .tag = random_bits(state),
					     .data = arrived_count,
					     .seed = arrived_count},
					    sender,
					    true};
		if (rank == sender)
			send_message(endpoint, 0, &message->message);
	}
	if (rank == sender)
		send_message(endpoint, 0, &fence);
	if (rank)
		return;
	receive_message(endpoint, sender, &fence);
	while (first < arrived_count)
		model_arrival(&arrived[first++]);
}

CASE(matching, against_a_model, .ranks = 3)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));
	uint64_t state = random_from(1);

	for (int round = 0; round < ROUNDS; round++) {
		step("round %d", round);
		post_some(endpoint, &state);
		barrier();
		send_some(endpoint, &state);
	}
	if (rank)
		return;
	CHECK(matches[EXPECTED] > ROUNDS / 10 && matches[UNEXPECTED] > ROUNDS / 10);

	step("taking what is left");
	for (size_t i = 0; i < posted_count; i++)
		if (posted[i].transfer)
			cancel_receive(posted[i].transfer);
	for (size_t i = 0; i < arrived_count; i++)
		if (arrived[i].waiting)
			receive_message(endpoint, arrived[i].sender, &arrived[i].message);
}
