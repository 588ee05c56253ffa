/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA through faults: what has landed is not written again, and long transfers get to their end. */
#include "landing.h"

#define LONG_TRANSFER (16 * MIB + 77)

/* One burst in twenty is lost, and each loss fails the queue pair. */
#define FRAGILE .environment = {"FI_KEEL_ACK_TIMEOUT=8", "FI_KEEL_RETRY_COUNT=0"}
#define LOSSES "lose-data 5"

static struct transfer *put(struct endpoint *endpoint, const struct target *word, uint64_t seed)
{
	return post_write(endpoint, word, MESSAGE(.length = sizeof(uint64_t), .seed = seed));
}

static bool holds(const void *word, uint64_t seed)
{
	uint64_t wanted;

	pattern_fill(&wanted, sizeof(wanted), message_seed(MESSAGE(.length = 8, .seed = seed)), 0);
	return *(const volatile uint64_t *)word == wanted;
}

/* Rank 2 writes once rank 0's write has landed, and long before rank 0 can know that. */
CASE(writes, do_not_undo_a_later_one, .ranks = 3, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	struct region *region = region_share(endpoint, sizeof(uint64_t), REMOTE_ACCESS);
	struct target word = target_in(region, TARGET, 0, sizeof(uint64_t), 1);
	struct transfer *first = NULL;

	if (rank != 2)
		check_partner_answers(endpoint);
	CONTROL_TOGETHER("drop-ud 100 node1 node0");
	CONTROL_TOGETHER("lose-acks 100 node1 node0");
	if (rank == INITIATOR)
		first = put(endpoint, &word, 1);
	while (rank == TARGET && !holds(region->bytes, 1))
		spin();
	barrier();
	if (rank == 2)
		finish_write(put(endpoint, &word, 2));
	while (!fabric_counter("node0/%s/error_cqes", adapter_name(0)))
		spin_for(0.005);
	CONTROL_TOGETHER("heal");
	if (first) {
		finish_write(first);
		CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), 1);
	}
	if (rank != 2) {
		check_partner_answers(endpoint);
		CHECK(counter(endpoint, "recoveries"));
	}
	barrier();
	CHECK(rank != TARGET || holds(region->bytes, 2));
	region_destroy(region);
}

static void write_through_losses(const struct message *message, const char *way)
{
	struct landing landing = landing_prepare(message);
	struct endpoint *endpoint = landing.endpoint;

	CONTROL_TOGETHER(LOSSES);
	if (rank == INITIATOR)
		landing_write(&landing);
	landing_finish(&landing);
	CONTROL_TOGETHER("heal");
	CHECK_THAT(counter(endpoint, "recoveries"), >=, 2);
	CHECK_EQUAL(counter(endpoint, way), rank == INITIATOR);
}

CASE(writes, resume_where_they_stopped, FRAGILE)
{
	write_through_losses(MESSAGE(.length = LONG_TRANSFER), "rma_by_adapter");
}

CASE(writes, resume_with_unequal_mtus, FRAGILE)
{
	write_through_losses(MESSAGE(.length = LONG_TRANSFER), "rma_by_adapter");
}

/* The self-test finds that the target's adapter cannot tell what has landed. */
CASE(writes, go_by_packets_with_a_stale_psn, FRAGILE)
{
	write_through_losses(MESSAGE(.length = MIB), "rma_by_packets");
	CHECK_EQUAL(output_count("cannot show which writes have landed"), rank == TARGET);
}

CASE(writes, and_long_reads_get_to_their_end, FRAGILE)
{
	const struct message *message = MESSAGE(.length = LONG_TRANSFER);
	struct landing landing = landing_prepare(message);
	struct target all = target_in(landing.region, TARGET, 0, message->length, 1);

	if (rank == TARGET)
		region_fill(landing.region, &all, message_seed(message));
	CONTROL_TOGETHER(LOSSES);
	if (rank == INITIATOR) {
		finish_read(post_read(landing.endpoint, &all, message));
		CHECK_THAT(counter(landing.endpoint, "recoveries"), >=, 2);
		CHECK_EQUAL(counter(landing.endpoint, "rma_by_packets"), 0);
	}
	CONTROL_TOGETHER("heal");
	region_destroy(landing.region);
}

static struct landing prepare_on_first_adapters(const struct message *message)
{
	struct landing landing;

	cut_second_adapters_off();
	landing = landing_prepare(message);
	check_port(landing.endpoint, partner(), 0, 1);
	CONTROL_TOGETHER("heal");
	return landing;
}

/* Returns once the write has landed, which the initiator cannot learn until a "heal". */
static void land_unanswered(struct landing *landing)
{
	CONTROL_TOGETHER("drop-ud 100");
	CONTROL_TOGETHER("lose-acks 100");
	if (rank == INITIATOR)
		landing_write(landing);
	else
		landing_follow(landing, 1);
	barrier();
}

static void note_failure(struct operation *operation, const struct fi_cq_err_entry *entry,
			 fi_addr_t source)
{
	char text[256];

	(void)source;
	CHECK(!operation->done);
	CHECK_EQUAL(entry->err, FI_EIO);
	check_entry_flags(entry, FI_RMA | FI_WRITE);
	fi_cq_strerror(open_endpoints->cq, entry->prov_errno, entry->err_data, text, sizeof(text));
	CHECK(strstr(text, "not repeated"));
	operation->done = true;
}

/* The write fails, is not repeated, and takes neither the peer nor later writes with it. */
static void lose_the_targets_adapter(const struct message *message)
{
	static struct operation no_context = {.may_fail = true, .on_entry = note_failure};
	struct landing landing = prepare_on_first_adapters(message);
	struct operation *failure = &no_context;

	land_unanswered(&landing);
	if (rank == INITIATOR && message->call == CALL_INJECT) {
		landing.endpoint->remote_event = failure;
	} else if (rank == INITIATOR) {
		failure = &landing.write->operation;
		failure->may_fail = true;
		failure->on_entry = note_failure;
	}
	CONTROL_TOGETHER("kill-adapter node%d/%s", TARGET, adapter_name(0));
	CONTROL_TOGETHER("heal");
	if (rank == INITIATOR) {
		await(failure);
		transfer_destroy(landing.write);
	}
	check_partner_answers(landing.endpoint);
	untouched_check(landing.region->bytes, landing.region->length);
	barrier();
	landing.wiped = 0;
	if (rank == INITIATOR)
		landing_write(&landing);
	landing_finish(&landing);
}

CASE(writes, in_doubt_with_two_adapters, .environment = {QUICK_RETRIES})
{
	lose_the_targets_adapter(MESSAGE(.length = 8));
}

CASE(writes, injected_and_in_doubt_with_two_adapters, .environment = {QUICK_RETRIES})
{
	lose_the_targets_adapter(MESSAGE(.length = 8, .call = CALL_INJECT));
}

/* The adapter still carries traffic, so its answer is worth more than a move to the other one. */
CASE(writes, wait_for_the_busy_firmware_of_one_of_two_adapters, .environment = {QUICK_RETRIES})
{
	struct landing landing = prepare_on_first_adapters(MESSAGE(.length = 8));

	CONTROL_TOGETHER("busy-firmware 100 node%d/%s", TARGET, adapter_name(0));
	land_unanswered(&landing);
	CONTROL_TOGETHER("drop-ud 0");
	spin_for(1.8);
	CONTROL_TOGETHER("heal");
	landing_finish(&landing);
	CHECK(!FIND_OUTPUT("has failed"));
}

/* The target can still tell. The rest was registered with the dead adapter, and goes as packets. */
CASE(writes, outlive_the_first_of_the_initiators_two_adapters)
{
	struct landing landing = prepare_on_first_adapters(MESSAGE(.length = LONG_TRANSFER));
	struct endpoint *endpoint = landing.endpoint;

	/* The whole write would take minutes. */
	CONTROL_TOGETHER("slowdown 100000");
	if (rank == INITIATOR)
		landing_write(&landing);
	else
		landing_follow(&landing, 1);
	CONTROL_TOGETHER("kill-adapter node%d/%s", INITIATOR, adapter_name(0));
	CONTROL_TOGETHER("slowdown 0");
	landing_finish(&landing);
	CHECK_EQUAL(counter(endpoint, "rma_by_packets"), rank == INITIATOR);
}
