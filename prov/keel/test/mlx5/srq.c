/* SPDX-License-Identifier: BSD-2-Clause */
/* The direct drivers' SRQ, against an adapter that is played here and completes in any order. */
#include "../support.h"
#include "hca/direct.h"

#define MOST_BUFFERS (4 * KEEL_CHUNK_BUFFERS)
#define MOST_SENDERS 16

static struct keel_queues queues;
static struct keel_srq_entry entries[MOST_BUFFERS];
static __be32 record;

static struct {
	uint16_t taken, head;
	bool holds[MOST_BUFFERS];
	size_t packets;
} adapter;

TestSuite(srq, .timeout = TIME_LIMIT);

static void start(uint32_t count)
{
	static uint8_t cq[KEEL_CQE_SIZE];
	static struct ibv_mr mr;
	static uint64_t refills;
	static __be32 cq_record;

	memset(&adapter, 0, sizeof(adapter));
	queues = (struct keel_queues){
		.buffer_count = count,
		.chunk_buffers = MOST_BUFFERS,
		.chunks = {&mr},
		.refill_batch = MIN(KEEL_VERBS_BATCH, count / 4),
		.refills = &refills,
		.direct.cq_record = &cq_record,
	};
	for (uint32_t i = 0; i < MOST_BUFFERS; i++)
		entries[i].next = htobe16(i + 1);
	keel_direct_adopt_cq(&queues.direct, cq, 1, sizeof(cq));
	keel_direct_adopt_srq(&queues, entries, &record);
}

static uint16_t posted(void)
{
	return be32toh(record) - adapter.taken;
}

/* A packet's first part arrives. */
static uint16_t take(void)
{
	uint16_t index = adapter.head;

	cr_assert(posted(), "the SRQ has run dry");
	cr_assert(index < queues.buffer_count && !adapter.holds[index], "%u is in use", index);
	adapter.holds[index] = true;
	adapter.head = be16toh(entries[index].next);
	adapter.taken++;
	adapter.packets++;
	cr_assert(adapter.head == index + 1 || !((index + 1) % queues.refill_batch),
		  "a run is broken after %u", index);
	return index;
}

static void complete(uint16_t index)
{
	adapter.holds[index] = false;
	keel_direct_consume_receive(KEEL_DRIVER_MLX5, &queues, htobe16(index));
}

/* Each sender always has a packet under way, and a random one ends. */
static void interleave(size_t senders, size_t laps)
{
	uint16_t under_way[MOST_SENDERS];

	adapter.packets = 0;
	for (size_t i = 0; i < senders; i++)
		under_way[i] = take();
	while (adapter.packets < laps * queues.buffer_count) {
		size_t sender = random_below(senders);

		complete(under_way[sender]);
		under_way[sender] = take();
	}
	for (size_t i = 0; i < senders; i++)
		complete(under_way[i]);
}

static void expect_all_posted(void)
{
	cr_assert_geq(posted(), queues.buffer_count - 2 * queues.refill_batch);
}

Test(srq, interleaved_packets_leave_the_runs_whole)
{
	start(KEEL_CHUNK_BUFFERS);
	interleave(MOST_SENDERS, 500);
	expect_all_posted();
}

Test(srq, a_stuck_entry_holds_up_only_its_run)
{
	for (uint32_t count = KEEL_FEWEST_BUFFERS; count <= 256; count *= 2) {
		uint16_t stuck;

		start(count);
		stuck = take();
		interleave(1, 20);
		cr_expect_geq(posted(), count - 3 * queues.refill_batch);
		complete(stuck);
		for (uint32_t i = 0, index; (index = take()) != stuck; i++) {
			cr_assert_lt(i, count, "the entry is not used again");
			complete(index);
		}
	}
}

Test(srq, new_buffers_are_posted_wherever_the_list_ends)
{
	for (uint32_t before = 0; before < KEEL_CHUNK_BUFFERS; before++) {
		start(KEEL_CHUNK_BUFFERS);
		for (uint32_t i = 0; i < before; i++)
			complete(take());
		while (queues.buffer_count < MOST_BUFFERS) {
			queues.buffer_count += KEEL_CHUNK_BUFFERS;
			keel_direct_add_buffers(&queues, queues.buffer_count - KEEL_CHUNK_BUFFERS);
			expect_all_posted();
			interleave(3, 2);
		}
		expect_all_posted();
	}
}
