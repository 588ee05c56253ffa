/* SPDX-License-Identifier: BSD-2-Clause */
/* A receive that is too short fails alone: it holds what fits, and the sender sees no error. */
#include "harness.h"

static void add_cut(struct plan *plan, size_t length, size_t capacity)
{
	for (int untagged = 0; untagged <= 1; untagged++) {
		struct message send = {
			.length = length, .untagged = untagged, .tag = 0x700 + plan->count % 16};
		struct message receive = {.length = capacity,
					  .untagged = untagged,
					  .tag = 0x700,
					  .ignore = 0xff,
					  .may_fail = true};

		if (!untagged || capacity % 2)
			send.data = 0xd0000000000 + plan->count;
		if (random_from(plan->count) % 2) {
			receive.call = CALL_VECTOR;
			receive.pieces = capacity ? 3 : NO_PIECES;
		}
		plan_add(plan, &send, &receive);
	}
	/* What was cut off must not spill into the next message. */
	plan_add(plan, MESSAGE(.length = 33), NULL);
}

CASE(truncation, every_protocol, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct samples samples = protocol_samples(endpoint);
	struct plan plan = {0};

	for (size_t i = 0; i < samples.count; i++) {
		size_t length = samples.lengths[i];

		add_cut(&plan, length, 0);
		add_cut(&plan, length, 1);
		add_cut(&plan, length, length / 2);
		add_cut(&plan, length, length - 1);
	}
	plan_run(&plan, endpoint);
}
