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
	size_t packets, jumps; /* the links that it has followed, and those to no neighbour */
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
	adapter.jumps += adapter.head != (index + 1) % queues.buffer_count;
	return index;
}

static void complete(uint16_t index)
{
	adapter.holds[index] = false;
	keel_direct_consume_receive(KEEL_DRIVER_MLX5, &queues, htobe16(index));
}

/* Each sender always has a packet under way, and a random one ends. Returns the jumps in a lap. */
static double interleave(size_t senders, size_t laps)
{
	uint16_t under_way[MOST_SENDERS];

	adapter.packets = adapter.jumps = 0;
	for (size_t i = 0; i < senders; i++)
		under_way[i] = take();
	while (adapter.packets < laps * queues.buffer_count) {
		size_t sender = random_below(senders);

		complete(under_way[sender]);
		under_way[sender] = take();
	}
	for (size_t i = 0; i < senders; i++)
		complete(under_way[i]);
	return (double)adapter.jumps / (double)laps;
}

/* In the order of completions, nearly every link would soon be a jump. */
Test(srq, interleaved_packets_leave_the_cycle_whole)
{
	start(KEEL_CHUNK_BUFFERS);
	cr_expect_eq(interleave(3, 200), 0);
	cr_expect_lt(interleave(MOST_SENDERS, 500), 3);
}

Test(srq, a_stuck_entry_is_passed_by_and_taken_up_again)
{
	static const uint32_t counts[] = {4, 6, 8, 16, 48, 64, KEEL_CHUNK_BUFFERS};

	for (size_t i = 0; i < count_of(counts); i++) {
		bool used = false;
		uint16_t stuck;

		start(counts[i]);
		interleave(1, 1);
		stuck = take();
		cr_expect_gt(interleave(1, 20), 0);
		complete(stuck);
		interleave(1, 3);
		for (uint32_t j = 0; j < counts[i]; j++) {
			uint16_t index = take();

			used |= index == stuck;
			complete(index);
		}
		cr_expect(used, "with %u buffers", counts[i]);
		cr_expect_eq(interleave(1, 10), 0, "with %u buffers", counts[i]);
	}
}

Test(srq, new_buffers_are_posted_at_once_and_then_join_the_cycle)
{
	for (uint32_t before = 0; before < KEEL_CHUNK_BUFFERS; before++) {
		start(KEEL_CHUNK_BUFFERS);
		for (uint32_t i = 0; i < before; i++)
			complete(take());
		while (queues.buffer_count < MOST_BUFFERS) {
			queues.buffer_count += KEEL_CHUNK_BUFFERS;
			keel_direct_add_buffers(&queues, queues.buffer_count - KEEL_CHUNK_BUFFERS);
			cr_assert_geq(posted(), queues.buffer_count - KEEL_VERBS_BATCH);
			complete(take());
		}
		interleave(MOST_SENDERS, 5);
		cr_assert_eq(interleave(3, 4), 0);
	}
}
