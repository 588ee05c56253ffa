/* SPDX-License-Identifier: BSD-2-Clause */
/* Writes land while nothing gets back to their initiator. These hold on Soft-RoCE too. */
#include "landing.h"

/* The adapter gives up after about a fifth of a second. */
#define RETRIES .environment = {"FI_KEEL_ACK_TIMEOUT=14", "FI_KEEL_RETRY_COUNT=2"}
#define OUTAGE_SECONDS 0.4

static void lose_answers(int percent)
{
	const char *simulated = getenv("KEEL_TEST_MODEL");
	char command[64];

	if (simulated && *simulated) {
		control("lose-acks %d node%d", percent, TARGET);
		control("drop-ud %d node%d", percent, TARGET);
		return;
	}
	snprintf(command, sizeof(command), "tc qdisc change dev net%d root netem loss %d%%", TARGET,
		 percent);
	CHECK_OK(system(command)); // NOLINT(cert-env33-c): the text is our own
}

static void write_unanswered(const struct message *message)
{
	struct landing landing = landing_prepare(message);
	struct endpoint *endpoint = landing.endpoint;

	if (rank == TARGET)
		lose_answers(100);
	barrier();
	if (rank == INITIATOR)
		landing_write(&landing);
	else
		landing_follow(&landing, 1);
	spin_for(OUTAGE_SECONDS * options.time_scale);
	barrier();
	if (rank == TARGET) {
		landing_follow(&landing, 1);
		printf("%zu of %zu bytes had landed\n", landing.wiped, message->length);
		lose_answers(0);
	}
	landing_finish(&landing);
	CHECK(counter(endpoint, "recoveries"));
	CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), rank == INITIATOR);
	CHECK_EQUAL(counter(endpoint, "rma_by_packets"), 0);
}

CASE(one_way, a_flag_is_put_once, RETRIES)
{
	write_unanswered(MESSAGE(.length = 8));
}

CASE(one_way, an_injected_flag_is_put_once, RETRIES)
{
	write_unanswered(MESSAGE(.length = 8, .call = CALL_INJECT));
}

/* Soft-RoCE stops sending when 128 packets are unanswered, so there the write has to resume. */
CASE(one_way, a_long_write_lands_once, RETRIES)
{
	write_unanswered(MESSAGE(.length = MIB + 77));
}
