/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_cancel takes out one posted receive, and disturbs nothing else. */
#include "harness.h"

#define RECEIVES 5

static void cancel_among_others(struct endpoint *endpoint, struct message message, int source)
{
	struct transfer *receives[RECEIVES];

	step("source %d, ignoring %#jx, %s", source, (uintmax_t)message.ignore,
	     message.untagged ? "untagged" : "tagged");
	for (int i = 0; i < RECEIVES; i++)
		receives[i] = post_receive(endpoint, source, &message);
	/* The first, the middle and the last of a queue. */
	for (int i = 0; i < RECEIVES; i += 2)
		cancel_receive(receives[i]);
	barrier();
	for (int i = 1; i < RECEIVES; i += 2) {
		message.seed = i;
		send_message(endpoint, partner(), &message);
		finish_receive(receives[i], partner(), &message);
	}
	/* The queue still takes a receive at its end. */
	message.seed = RECEIVES;
	batch_move(endpoint, 0, EXPECTED, &message, NULL, 1);
}

/* No entry may come of this, whatever the call returns. */
static void cancel_too_late(struct endpoint *endpoint)
{
	const struct message message = {.length = 30};
	struct transfer *receive = post_receive(endpoint, partner(), &message);
	struct operation never_posted = {.silent = true};

	step("cancelling what has completed, and what was never posted");
	send_message(endpoint, partner(), &message);
	await(&receive->operation);
	fi_cancel(&endpoint->ep->fid, &receive->operation);
	fi_cancel(&endpoint->ep->fid, &never_posted);
	spin_a_while();
	finish_receive(receive, partner(), &message);
}

CASE(cancel, posted_receives)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const int sources[] = {ANY_RANK, partner()};

	for (size_t i = 0; i < COUNT_OF(sources); i++) {
		cancel_among_others(endpoint, *MESSAGE(.length = 30, .untagged = true), sources[i]);
		cancel_among_others(endpoint, *MESSAGE(.length = 30, .tag = 5), sources[i]);
		cancel_among_others(endpoint, *MESSAGE(.length = 30, .tag = 5, .ignore = 3),
				    sources[i]);
	}
	cancel_too_late(endpoint);
}
