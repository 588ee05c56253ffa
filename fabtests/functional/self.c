/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint that sends to its own address. */
#include "harness.h"

static void loop_back(struct endpoint *endpoint, const struct message *message, size_t capacity)
{
	const struct message wanted = {.length = capacity,
				       .untagged = message->untagged,
				       .tag = message->tag,
				       .call = CALL_VECTOR,
				       .pieces = 2,
				       .may_fail = capacity < message->length};

	for (enum arrival arrival = EXPECTED; arrival < ARRIVALS; arrival++) {
		struct transfer *receive = NULL, *send;

		step("%s %zu bytes into %zu", arrival_name(arrival), message->length, capacity);
		if (arrival == EXPECTED)
			receive = post_receive(endpoint, rank, &wanted);
		send = post_send(endpoint, rank, message);
		if (arrival == UNEXPECTED) {
			send_marker(endpoint, rank);
			receive_marker(endpoint, rank);
			receive = post_receive(endpoint, ANY_RANK, &wanted);
		}
		finish_receive(receive, rank, message);
		finish_send(send);
	}
}

CASE(self, every_size, .ranks = 1, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));

	loop_back(endpoint, MESSAGE(.call = CALL_INJECT), 0);
	loop_back(endpoint, MESSAGE(.call = CALL_INJECT, .length = 100, .data = 1), 100);
	for (size_t length = 1; length < 2 * MIB; length = length * 4 + 1) {
		loop_back(endpoint, MESSAGE(.length = length, .untagged = true), length);
		loop_back(endpoint,
			  MESSAGE(.length = length, .tag = 3, .data = 4, .call = CALL_MESSAGE,
				  .pieces = 3),
			  length + 9);
		loop_back(endpoint, MESSAGE(.length = length, .tag = 5), length / 2);
	}
}
