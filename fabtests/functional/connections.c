/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections are made on first use, once, also when both sides ask at the same moment. */
#include "harness.h"

#define FIRST_MESSAGES 4
#define LEAST_ROUNDS 4
#define MOST_ROUNDS 100

CASE(connections, on_first_use, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *receive = post_marker_receive(endpoint, ANY_RANK);

	spin_a_while();
	CHECK_EQUAL(peer_state(endpoint, partner()).state, FI_KEEL_PEER_IDLE);
	CHECK_EQUAL(counter(endpoint, "connections"), 0);
	barrier();
	/* The reply uses the connection that the first message made. */
	if (!rank)
		send_marker(endpoint, 1);
	finish_marker_receive(receive, partner());
	if (rank)
		send_marker(endpoint, 0);
	barrier();
	CHECK_EQUAL(peer_state(endpoint, partner()).state, FI_KEEL_PEER_CONNECTED);
	CHECK_EQUAL(counter(endpoint, "connections"), 1);
	CHECK_EQUAL(counter(endpoint, "crossed_connects"), 0);
}

/* A barrier releases the ranks too far apart for their requests to meet. */
static void start_together(void)
{
	uint64_t microseconds = broadcast(0, (seconds_now() + 0.002 * options.time_scale) * 1e6);

	while (seconds_now() * 1e6 < microseconds)
		;
}

/* Returns how many of the ranks saw the requests cross. */
static uint64_t connect_from_both_sides(int round)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *sends[FIRST_MESSAGES];
	uint64_t crossed = 0;

	start_together();
	for (int i = 0; i < FIRST_MESSAGES; i++)
		sends[i] = post_send(endpoint, partner(),
				     MESSAGE(.length = 100, .seed = i,
					     .call = round % 2 ? CALL_INJECT : CALL_PLAIN));
	for (int i = 0; i < FIRST_MESSAGES; i++) {
		receive_message(endpoint, partner(), MESSAGE(.length = 100, .seed = i));
		finish_send(sends[i]);
	}
	/* A late copy of the losing request must not tear the connection down. */
	greet_partner(endpoint);
	if (on_keel()) {
		CHECK_EQUAL(counter(endpoint, "connections"), 1);
		crossed = counter(endpoint, "crossed_connects");
	}
	endpoint_finish_all();
	return sum_over_ranks(crossed);
}

CASE(connections, crossed)
{
	bool must_cross = on_keel() && options.sides[0].path > FI_KEEL_PATH_SHM;
	uint64_t crossed = 0;

	for (int round = 0; round < LEAST_ROUNDS || (must_cross && !crossed); round++) {
		step("round %d", round);
		if (round == MOST_ROUNDS)
			FAIL("the requests never crossed");
		crossed += connect_from_both_sides(round);
	}
}
