/* SPDX-License-Identifier: BSD-2-Clause */
#include "landing.h"

/* No packet is shorter, but for a write's last. */
#define STRIDE 256

struct landing landing_prepare(const struct message *message)
{
	struct landing landing = {
		.endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE)),
		.message = *message,
	};

	landing.region = region_share(landing.endpoint, message->length, REMOTE_ACCESS);
	greet_partner(landing.endpoint);
	/* Until the marker is acknowledged, a fault would meet that and not the write. */
	check_partner_answers(landing.endpoint);
	barrier();
	return landing;
}

void landing_write(struct landing *landing)
{
	struct target target = target_in(landing->region, TARGET, 0, landing->message.length, 1);

	landing->write = post_write(landing->endpoint, &target, &landing->message);
}

/* The order in which the bytes of a packet become visible is not defined. */
static bool has_landed(const volatile unsigned char *bytes, size_t length, unsigned char blank)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i] == blank)
			return false;
	return true;
}

void landing_follow(struct landing *landing, size_t least)
{
	const struct region *region = landing->region;
	unsigned char blank = region->buffer.memory[0];

	step("waiting for %zu bytes to land", least);
	while (landing->wiped < region->length) {
		unsigned char *next = region->bytes + landing->wiped;
		size_t length = MIN(region->length - landing->wiped, STRIDE);

		if (has_landed(next, length, blank)) {
			pattern_check(next, length, message_seed(&landing->message),
				      landing->wiped);
			memset(next, blank, length);
			landing->wiped += length;
		} else if (landing->wiped < least) {
			spin_for(0.001);
		} else {
			break;
		}
	}
}

void landing_finish(struct landing *landing)
{
	if (rank == TARGET)
		landing_follow(landing, landing->region->length);
	else
		finish_write(landing->write);
	/* An inject has no completion, but this follows any repeat of it on the wire. */
	check_partner_answers(landing->endpoint);
	check_partner_answers(landing->endpoint);
	step("looking for bytes that were written twice");
	untouched_check(landing->region->bytes, landing->region->length);
	region_destroy(landing->region);
}
