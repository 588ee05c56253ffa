/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA responses and messages share a session, and sends and receives a CQ. None may starve. */
#include <rdma/fi_tagged.h>

#include "harness.h"

/* Several times what the largest ring or window holds. */
#define MOST_MESSAGES_BEFORE_THE_ANSWER 8192

struct reader {
	struct endpoint *endpoint;
	struct operation receive, read;
	uint64_t word, received;
};

static uint64_t fill_link(struct endpoint *endpoint, bool injects)
{
	static const uint64_t word = 1;
	fi_addr_t peer = address_of(endpoint, 0);
	uint64_t count = 0;
	ssize_t result;

	progress();
	while (!(result = injects ? fi_tinject(endpoint->ep, &word, sizeof(word), peer, 0)
				  : fi_tsend(endpoint->ep, &word, sizeof(word), NULL, peer, 0,
					     NULL)))
		count++;
	CHECK_RETURNS(result, -FI_EAGAIN);
	return count;
}

static void post_word_receive(struct reader *reader)
{
	reader->word = 0;
	CHECK_OK(fi_trecv(reader->endpoint->ep, &reader->word, sizeof(reader->word), NULL,
			  address_of(reader->endpoint, 1), 0, 0, &reader->receive));
}

static void take_one_completion(struct reader *reader)
{
	struct fi_cq_tagged_entry entry;
	ssize_t result = fi_cq_read(reader->endpoint->cq, &entry, 1);

	if (result == -FI_EAGAIN)
		return;
	CHECK_EQUAL(result, 1);
	if (entry.op_context == &reader->read) {
		reader->read.done = true;
		return;
	}
	CHECK_EQUAL(reader->word, 1);
	reader->received++;
	post_word_receive(reader);
}

/* The ranks go in lockstep and one completion at a time, so room comes free in small bits. */
static void check_read_gets_through(size_t length, bool injects)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_RMA, .order = FI_ORDER_RMA_WAW, .selective = rank));
	struct region *region = region_share(endpoint, length, FI_REMOTE_READ);
	struct reader reader = {.endpoint = endpoint};
	uint64_t sent = 0;

	step("%zu bytes, behind injects: %d", length, injects);
	pattern_fill(region->bytes, length, rank, 0);
	if (!rank)
		post_word_receive(&reader);
	greet_partner(endpoint);
	quiet_barrier();
	sent = rank ? fill_link(endpoint, injects) : 0;
	quiet_barrier();
	if (!rank)
		CHECK_OK(fi_read(endpoint->ep, region->bytes, length, fi_mr_desc(region->mr),
				 address_of(endpoint, 1), region->remote[1].addr,
				 region->remote[1].key, &reader.read));
	while (!quiet_broadcast(0, reader.read.done)) {
		sent += rank ? fill_link(endpoint, injects) : 0;
		quiet_barrier();
		if (!rank)
			take_one_completion(&reader);
		CHECK_THAT(reader.received, <=, MOST_MESSAGES_BEFORE_THE_ANSWER);
	}
	for (sent = quiet_broadcast(1, sent); !rank && reader.received < sent;)
		take_one_completion(&reader);
	barrier();
	pattern_check(region->bytes, length, 1, 0);
	CHECK_EQUAL(counter(endpoint, "rma_by_packets"), !rank);
	region_destroy(region);
	endpoint_finish_all();
}

CASE(fairness, answers_pass_a_backlog_of_sends, .keel_only = true, .seconds = 60,
     .environment = {MANUAL_PROGRESS})
{
	check_read_gets_through(8000, false);
	check_read_gets_through(20 * KIB, false);
}

CASE(fairness, answers_pass_a_flood_of_injects, .keel_only = true, .seconds = 60,
     .environment = {MANUAL_PROGRESS})
{
	check_read_gets_through(8000, true);
	check_read_gets_through(20 * KIB, true);
}

/* Rank 0 sleeps while the RMA response takes all that it may, and the inject is tried only once. */
CASE(fairness, injects_pass_a_long_answer, .keel_only = true, .seconds = 60,
     .environment = {"FI_KEEL_SEND_WINDOW=16", MANUAL_PROGRESS, STEADY_LANES})
{
	const struct message read = {.length = 2 * MIB};
	const struct message word = {.length = sizeof(uint64_t), .call = CALL_INJECT};
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_RMA, .order = FI_ORDER_RMA_WAW));
	struct region *region = region_share(endpoint, read.length, FI_REMOTE_READ);
	struct target target = target_in(region, 1, 0, read.length, 1);
	struct transfer *transfer = NULL;

	if (rank)
		region_fill(region, &target, message_seed(&read));
	greet_partner(endpoint);
	if (!rank)
		transfer = post_read(endpoint, &target, &read);
	do {
		if (rank) {
			struct transfer *inject = transfer_create_outgoing(endpoint, &word);

			receive_message(endpoint, 0, &word);
			progress();
			CHECK_OK(try_send(inject, 0));
			transfer_destroy(inject);
		} else {
			send_message(endpoint, 1, &word);
		}
		quiet_barrier();
		if (!rank)
			receive_message(endpoint, 1, &word);
	} while (!quiet_broadcast(0, transfer && transfer->operation.done));
	if (transfer)
		finish_read(transfer);
	CHECK_EQUAL(counter(endpoint, "rma_by_packets"), !rank);
	region_destroy(region);
}

/* Each send queues its completion at once, so no read finds the CQ empty. */
CASE(fairness, arrival_shows_among_send_completions, .environment = {MANUAL_PROGRESS})
{
	static const uint64_t sent = 7;
	struct endpoint *endpoint = endpoint_start(SETUP(.send_flags = FI_INJECT_COMPLETE));
	fi_addr_t peer = address_of(endpoint, partner());
	struct fi_cq_tagged_entry entries[4];
	uint64_t received = 0;

	greet_partner(endpoint);
	if (!rank)
		CHECK_OK(fi_trecv(endpoint->ep, &received, sizeof(received), NULL, peer, 0, 0,
				  &received));
	quiet_barrier();
	if (rank)
		CHECK_OK(fi_tinject(endpoint->ep, &sent, sizeof(sent), peer, 0));
	quiet_barrier();
	for (int reads = 0; !rank && !received; reads++) {
		CHECK(reads < 12);
		sleep_milliseconds(1 << reads);
		CHECK_OK(fi_tsend(endpoint->ep, &sent, sizeof(sent), NULL, peer, 1, NULL));
		CHECK(fi_cq_read(endpoint->cq, entries, COUNT_OF(entries)) >= 1);
	}
	quiet_barrier();
}
