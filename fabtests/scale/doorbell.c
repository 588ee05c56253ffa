/* SPDX-License-Identifier: BSD-2-Clause */
/* One endpoint hears from more same-node peers than its doorbell has bits. */
#include <rdma/fi_tagged.h>

#include "crowd.h"

#define SENDERS 150
#define LONGEST_BURST 3

struct receive {
	uint64_t words[8];
};

static struct receive receives[SENDERS + 1][LONGEST_BURST];

static size_t burst_of(size_t sender, size_t round)
{
	return (sender + round) % (LONGEST_BURST + 1);
}

/* One in 16 is too long for the quickest path. */
static size_t length_of(size_t sender, size_t round)
{
	return (sender + round) % 16 == 1 ? sizeof(struct receive) : sizeof(uint64_t);
}

static void inject_bursts(const struct crowd *crowd, size_t round)
{
	for (size_t sender = 1; sender <= SENDERS; sender++) {
		for (size_t i = 0; i < burst_of(sender, round); i++) {
			struct receive message = {{round * LONGEST_BURST + i}};

			POST(fi_tinject(crowd->members[sender]->ep, &message,
					length_of(sender, round), 0, sender));
		}
	}
}

static size_t post_receives(struct endpoint *hub, size_t round)
{
	size_t count = 0;

	for (size_t sender = 1; sender <= SENDERS; sender++)
		for (size_t i = 0; i < burst_of(sender, round); i++, count++)
			CHECK_OK(fi_trecv(hub->ep, &receives[sender][i], sizeof(struct receive),
					  NULL, FI_ADDR_UNSPEC, sender, 0, &receives[sender][i]));
	return count;
}

/* All has been sent, so a read that finds nothing has missed a bit. */
static void read_all(struct endpoint *hub, size_t round, size_t missing, size_t at_a_time)
{
	static struct fi_cq_tagged_entry entries[SENDERS * LONGEST_BURST];
	size_t taken[SENDERS + 1] = {0};

	for (ssize_t count; missing; missing -= count) {
		step("round %zu, %zu at a time, %zu missing", round, at_a_time, missing);
		count = fi_cq_read(hub->cq, entries, at_a_time);
		CHECK(count > 0);
		for (ssize_t i = 0; i < count; i++) {
			size_t sender = entries[i].tag, place = taken[sender]++;

			CHECK(entries[i].op_context == &receives[sender][place]);
			CHECK_EQUAL(entries[i].len, length_of(sender, round));
			CHECK_EQUAL(receives[sender][place].words[0],
				    round * LONGEST_BURST + place);
		}
	}
	CHECK_RETURNS(fi_cq_read(hub->cq, entries, 1), -FI_EAGAIN);
}

static bool to_hub(size_t from, size_t to, int round, struct message *message)
{
	*message = (struct message){.length = 8, .seed = from + round};
	return !to;
}

CASE(doorbell, misses_no_sender, .transport = SHM_ONLY, .seconds = 60)
{
	static const size_t read_sizes[] = {1, 2, 7, 32, (size_t)SENDERS * LONGEST_BURST};
	struct crowd crowd = crowd_start(1, SENDERS);
	struct exchange greetings = exchange_post(&crowd, to_hub, 0);

	exchange_finish(&greetings, NULL);
	for (size_t round = 0; round < 4 * COUNT_OF(read_sizes); round++) {
		size_t expected = rank ? 0 : post_receives(crowd.members[0], round);

		quiet_barrier();
		if (rank)
			inject_bursts(&crowd, round);
		quiet_barrier();
		if (!rank)
			read_all(crowd.members[0], round, expected,
				 read_sizes[round % COUNT_OF(read_sizes)]);
	}
	barrier();
	CHECK(!rank || crowd_counter(&crowd, "shm_packets") > SENDERS);
	crowd_finish(&crowd);
}

static void send_awaiting_ack(const struct crowd *crowd, size_t sender, size_t round)
{
	static struct receive messages[SENDERS + 1][LONGEST_BURST];

	for (size_t i = 0; i < burst_of(sender, round); i++) {
		struct iovec iov = {&messages[sender][i], length_of(sender, round)};

		messages[sender][i].words[0] = round * LONGEST_BURST + i;
		POST(fi_tsendmsg(crowd->members[sender]->ep,
				 &(struct fi_msg_tagged){&iov, .iov_count = 1, .tag = sender},
				 FI_DELIVERY_COMPLETE | FI_COMPLETION));
	}
}

static void send_third(const struct crowd *crowd, size_t first, size_t round)
{
	size_t count = 0;

	for (size_t sender = first; sender <= SENDERS; sender += 3) {
		count += burst_of(sender, round);
		if (rank)
			send_awaiting_ack(crowd, sender, round);
	}
	quiet_barrier();
	if (!rank)
		read_all(crowd->members[0], round, count, count);
	quiet_barrier();
}

/*
 * Senders that share a bit send at different times, so the hub also visits empty and polled rings.
 */
CASE(doorbell, acknowledges_every_sender, .transport = SHM_ONLY, .seconds = 60)
{
	struct crowd crowd = crowd_start(1, SENDERS);
	struct exchange greetings = exchange_post(&crowd, to_hub, 0);
	struct fi_cq_tagged_entry entry;

	exchange_finish(&greetings, NULL);
	for (size_t round = 0; round < 8; round++) {
		if (!rank)
			post_receives(crowd.members[0], round);
		quiet_barrier();
		for (size_t third = 0; third < 3; third++)
			send_third(&crowd, 1 + (third + round) % 3, round);
		for (size_t sender = 1; rank && sender <= SENDERS; sender++) {
			step("round %zu, sender %zu", round, sender);
			for (size_t i = 0; i < burst_of(sender, round); i++)
				CHECK_RETURNS(fi_cq_read(crowd.members[sender]->cq, &entry, 1), 1);
		}
	}
	barrier();
	crowd_finish(&crowd);
}
