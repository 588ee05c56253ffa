/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Small messages get through while large ones move in both directions. The ranks poll in lockstep,
 * so the clock is the number of bulk bytes that have landed, and the machine's speed has no say.
 */
#include "../faults/fabric.h"

#define BULK_LENGTH (64 * MIB)
#define PROBE_STRIDE (256 * KIB)
#define MOST_BYTES_PER_SMALL_MESSAGE (8 * MIB)

static size_t bytes_landed(const struct transfer *receive, const struct message *sent)
{
	const unsigned char *bytes = receive->buffer.pieces[0].iov_base;
	size_t landed = 0;

	for (size_t place = 0; place < BULK_LENGTH; place += PROBE_STRIDE) {
		unsigned char expected;

		pattern_fill(&expected, 1, message_seed(sent), place);
		landed += bytes[place] == expected ? PROBE_STRIDE : 0;
	}
	return landed;
}

/* Returns once both ranks' transfers are done. */
static void poll_in_lockstep(const struct transfer *transfer)
{
	uint64_t own, done[SIDES];

	do {
		wait_for_idle_adapters();
		quiet_barrier();
		progress();
		own = transfer->operation.done;
		for (int side = 0; side < SIDES; side++)
			done[side] = quiet_broadcast(side, own);
	} while (!done[0] || !done[1]);
}

CASE(bulk, lets_small_messages_through, .keel_only = true, .seconds = 60,
     .environment = {MANUAL_PROGRESS})
{
	const struct message large = {.length = BULK_LENGTH, .tag = 1};
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *incoming, *outgoing;
	size_t landed = 0;

	greet_partner(endpoint);
	incoming = post_receive(endpoint, partner(), &large);
	quiet_barrier();
	outgoing = post_send(endpoint, partner(), &large);
	for (int i = 0; !quiet_broadcast(0, incoming->operation.done); i++) {
		const struct message small = {.length = 8, .tag = 2, .seed = i};
		struct transfer *receive = post_receive(endpoint, partner(), &small);
		struct transfer *send = post_send(endpoint, partner(), &small);
		size_t before = landed;

		step("small message %d, after %zu bytes", i, landed);
		poll_in_lockstep(receive);
		landed = bytes_landed(incoming, &large);
		CHECK_THAT(landed - before, <=, MOST_BYTES_PER_SMALL_MESSAGE);
		/* Neither direction waits for the other to finish. */
		CHECK_THAT(quiet_broadcast(0, landed), <=, landed + BULK_LENGTH / 2);
		CHECK_THAT(quiet_broadcast(1, landed), <=, landed + BULK_LENGTH / 2);
		finish_receive(receive, partner(), &small);
		finish_send(send);
	}
	finish_receive(incoming, partner(), &large);
	finish_send(outgoing);
	CHECK_EQUAL(counter(endpoint, "rendezvous_reads"), 1);
}
