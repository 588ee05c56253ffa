/* SPDX-License-Identifier: BSD-2-Clause */
/* Every kind of request, at every place in the ring, as libmlx5 would write it. */
#include "../support.h"
#include "adapter.h"
#include "twin.h"

#define RING_BLOCKS 128

TestSuite(requests, .timeout = TIME_LIMIT);

static void send_inline(uint32_t length, bool signal)
{
	twin_post((struct twin_request){IBV_WR_SEND, length, true, signal});
}

/* From 1, as every packet has a header. */
static void send_every_inline_length(const char *device)
{
	twin_open(device, 64);
	for (int signal = 0; signal < 2; signal++)
		for (uint32_t length = 1; length <= KEEL_INLINE_LIMIT; length++)
			send_inline(length, signal);
	twin_close();
	cr_expect_gt(twin_tally.requests - twin_tally.signalled, KEEL_INLINE_LIMIT * 3 / 4);
	cr_expect_geq(twin_tally.signalled, KEEL_INLINE_LIMIT);
	cr_expect_gt(twin_tally.plain, 0);
}

Test(requests, inline_sends_of_every_length)
{
	send_every_inline_length(WITH_BLUEFLAME);
}

Test(requests, inline_sends_of_every_length_without_blueflame)
{
	send_every_inline_length(WITHOUT_BLUEFLAME);
}

Test(requests, every_way_to_straddle_the_end_of_the_ring)
{
	/* The shortest and the longest of two, three and four blocks. */
	static const uint32_t lengths[] = {45, 108, 109, 172, 173, KEEL_INLINE_LIMIT};

	twin_open(WITH_BLUEFLAME, 64);
	for (size_t i = 0; i < count_of(lengths); i++) {
		for (unsigned int left = 1; left <= KEEL_MAX_REQUEST_SLOTS; left++) {
			while ((twin_position() + left) % RING_BLOCKS)
				send_inline(8, false);
			send_inline(lengths[i], left % 2);
		}
	}
	twin_close();
	cr_expect_eq(twin_tally.split_by_ring, 2 * (1 + 2 + 3));
}

static void mix(const char *device, uint32_t buffer_count)
{
	twin_open(device, buffer_count);
	for (int i = 0; i < 200; i++) {
		uint32_t length =
			i < 2 ? (i ? TWIN_BUFFER_SIZE : 1) : 1 + random_below(TWIN_BUFFER_SIZE);

		twin_post((struct twin_request){IBV_WR_SEND, length, false, random_below(2)});
		twin_post((struct twin_request){IBV_WR_RDMA_READ, length, false, random_below(2)});
		twin_post((struct twin_request){IBV_WR_RDMA_WRITE, length, false, true});
		twin_post((struct twin_request){IBV_WR_RDMA_WRITE, 1 + i % KEEL_SHORT_TRANSFER,
						true, random_below(2)});
		twin_post((struct twin_request){.opcode = IBV_WR_RDMA_WRITE});
		send_inline(1 + random_below(KEEL_INLINE_LIMIT), random_below(2));
	}
	twin_close();
	cr_expect_eq(twin_tally.receives, 400);
	cr_expect_gt(twin_tally.refills, 20);
}

Test(requests, buffer_sends_reads_writes_and_empty_writes)
{
	mix(WITH_BLUEFLAME, 256);
}

Test(requests, the_same_without_blueflame_and_with_the_smallest_srq)
{
	mix(WITHOUT_BLUEFLAME, 4);
}

Test(requests, the_send_index_and_the_srq_counter_wrap_at_16_bits)
{
	twin_open(WITH_BLUEFLAME, 64);
	while (twin_position() != UINT16_MAX - 1)
		send_inline(8, false);
	for (int i = 0; i < 200; i++)
		send_inline(KEEL_INLINE_LIMIT - i, false);
	twin_close();
	cr_expect_eq(twin_tally.split_by_index, 1);
	cr_expect_gt(twin_tally.receives, UINT16_MAX + 1);
}
