/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_SELECTIVE_COMPLETION: only operations with FI_COMPLETION, and those that fail, get entries. */
#include "harness.h"

/* Both ranks send and receive; of each transfer, one end alone may be silent. */
static void exchange(struct endpoint *endpoint, const struct message *send,
		     const struct message *receive)
{
	struct transfer *incoming = post_receive(endpoint, partner(), receive);
	struct transfer *outgoing = post_send(endpoint, partner(), send);

	/* The end that completes vouches for the silent one, through the markers. */
	await(outgoing->operation.silent ? &incoming->operation : &outgoing->operation);
	greet_partner(endpoint);
	finish_send(outgoing);
	finish_receive(incoming, partner(), send);
}

static void check_forms(struct endpoint *endpoint, size_t length)
{
	for (int untagged = 0; untagged <= 1; untagged++) {
		const struct message asked = {
			.length = length, .untagged = untagged, .flags = FI_COMPLETION};

		/*
		 * The calls without flags follow the endpoint's defaults; the others override them.
		 */
		for (enum call call = CALL_PLAIN; call <= CALL_MESSAGE; call++) {
			const struct message unasked = {
				.length = length, .untagged = untagged, .call = call};

			step("%zu bytes, call %d, untagged %d", length, call, untagged);
			exchange(endpoint, &unasked, &asked);
			exchange(endpoint, &asked, &unasked);
		}
	}
}

static void check_silence(uint64_t defaults)
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.selective = true, .send_flags = defaults, .receive_flags = defaults));
	const struct message asked = {.length = 100, .flags = FI_COMPLETION};

	check_forms(endpoint, 10);
	check_forms(endpoint, 40000);
	check_forms(endpoint, 100000);

	step("inject, which never completes, and errors, which always do");
	exchange(endpoint, MESSAGE(.length = 100, .call = CALL_INJECT), &asked);
	exchange(endpoint, &asked, MESSAGE(.length = 50, .call = CALL_MESSAGE, .may_fail = true));
	cancel_receive(post_receive(endpoint, ANY_RANK, MESSAGE(.call = CALL_MESSAGE)));
	spin_a_while();
	if (on_keel())
		CHECK(counter(endpoint, "eager_sends") && counter(endpoint, "segmented_sends") &&
		      counter(endpoint, "rendezvous_sends"));
}

CASE(selective, silent_by_default, .environment = {EVERY_PROTOCOL})
{
	check_silence(0);
}

CASE(selective, completing_by_default, .environment = {EVERY_PROTOCOL})
{
	check_silence(FI_COMPLETION);
}
