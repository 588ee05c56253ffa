/* SPDX-License-Identifier: BSD-2-Clause */
/* Send after send: messages match in the order of sending, whichever protocols carry them. */
#include "harness.h"

#define MESSAGES 128

static struct message mixed_message(const struct samples *samples, size_t index, bool untagged)
{
	uint64_t choice = random_from(index);
	struct message message = {.length = samples->lengths[choice % samples->count],
				  .untagged = untagged,
				  .seed = index,
				  .data = index + 1};

	if (message.length <= 200 && choice & 0x100)
		message.call = CALL_INJECT;
	return message;
}

/* Both ranks send at once, and post receives while messages arrive, so some come too late. */
static void check_stream(struct endpoint *endpoint, const struct samples *samples, bool untagged)
{
	const struct message any = {.length = rendezvous_length(samples), .untagged = untagged};
	struct transfer *sends[MESSAGES], *receives[MESSAGES];
	size_t posted = 0;

	for (size_t i = 0; i < MESSAGES; i++) {
		struct message message = mixed_message(samples, i, untagged);

		sends[i] = post_send(endpoint, partner(), &message);
		if (i % 16 == 0)
			spin();
		for (; i % 32 == 31 && posted < MIN(i + 9, MESSAGES); posted++)
			receives[posted] =
				post_receive(endpoint, posted % 3 ? partner() : ANY_RANK, &any);
	}
	for (size_t i = 0; i < MESSAGES; i++) {
		struct message message = mixed_message(samples, i, untagged);

		step("message %zu, of %zu bytes", i, message.length);
		finish_receive(receives[i], partner(), &message);
		finish_send(sends[i]);
	}
	barrier();
}

CASE(order, across_protocols, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct samples samples = protocol_samples(endpoint);
	struct plan plan = {0};

	CHECK(samples.count);
	/* Every protocol directly after every other, all with one tag. */
	for (size_t first = 0; first < samples.count; first++) {
		for (size_t second = 0; second < samples.count; second++) {
			plan_add(&plan, MESSAGE(.length = samples.lengths[first]), NULL);
			plan_add(&plan, MESSAGE(.length = samples.lengths[second]), NULL);
		}
	}
	plan_run(&plan, endpoint);
	check_stream(endpoint, &samples, false);
	check_stream(endpoint, &samples, true);
}
