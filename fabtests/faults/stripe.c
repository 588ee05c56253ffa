/* SPDX-License-Identifier: BSD-2-Clause */
/* Long transfers go on bulk lanes, over every near adapter, and outlive the loss of any of them. */
#include <rdma/fi_tagged.h>
#include <sched.h>

#include "fabric.h"
#include "trace.h"

#define LENGTH (MIB + 12345)
#define WINDOW 4
#define ROUNDS 4

enum {
	SENDER,
	RECEIVER,
};

/* Only a buffer that is used again is registered with further adapters. */
struct stream {
	struct endpoint *endpoint;
	struct buffer buffers[WINDOW];
	struct operation operations[WINDOW];
	uint64_t seed;
};

static void post_round(struct stream *stream)
{
	struct endpoint *endpoint = stream->endpoint;
	fi_addr_t peer = address_of(endpoint, partner());

	stream->seed += WINDOW;
	for (int i = 0; i < WINDOW; i++) {
		void *bytes = stream->buffers[i].pieces[0].iov_base,
		     *context = &stream->operations[i];

		stream->operations[i] = (struct operation){0};
		if (rank == SENDER) {
			buffer_fill(&stream->buffers[i], stream->seed + i);
			POST(fi_tsend(endpoint->ep, bytes, LENGTH, NULL, peer, i, context));
		} else {
			POST(fi_trecv(endpoint->ep, bytes, LENGTH, NULL, peer, i, 0, context));
		}
	}
}

static void complete_round(struct stream *stream)
{
	for (int i = 0; i < WINDOW; i++) {
		await(&stream->operations[i]);
		buffer_check(&stream->buffers[i], stream->seed + i, LENGTH);
	}
}

static void run_rounds(struct stream *stream, int rounds)
{
	while (rounds--) {
		post_round(stream);
		complete_round(stream);
	}
}

/* Both ranks: streams until each has so many bulk lanes. */
static struct stream *stream_start(uint64_t lanes)
{
	static struct stream stream;

	stream.endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	for (int i = 0; i < WINDOW; i++)
		buffer_create(&stream.buffers[i], LENGTH, 1, i);
	connect_on_first_choice(stream.endpoint);
	step("waiting for %ju bulk lanes", (uintmax_t)lanes);
	do
		run_rounds(&stream, 2);
	while (sum_over_ranks(counter(stream.endpoint, "bulk_lanes") < lanes));
	run_rounds(&stream, 1);
	CHECK_EQUAL(counter(stream.endpoint, "bulk_lanes"), lanes);
	CHECK_EQUAL(counter(stream.endpoint, "connections"), 1);
	return &stream;
}

/* What each of node0's adapters sends in some rounds, in percent of their data. */
static void measure_shares(struct stream *stream, uint64_t *shares, int adapters)
{
	barrier();
	for (int i = 0; i < adapters; i++)
		shares[i] = fabric_counter("node0/%s/sent_bytes", adapter_name(i));
	barrier();
	run_rounds(stream, ROUNDS);
	barrier();
	for (int i = 0; i < adapters; i++)
		shares[i] = (fabric_counter("node0/%s/sent_bytes", adapter_name(i)) - shares[i]) *
			    100 / (ROUNDS * WINDOW * LENGTH);
	barrier();
}

/* `used` has a bit for each adapter. Headers come on top of an equal share. */
static bool shares_are_even(struct stream *stream, int adapters, unsigned int used)
{
	uint64_t shares[8], share = 100 / __builtin_popcount(used);
	bool even = true;

	measure_shares(stream, shares, adapters);
	for (int i = 0; i < adapters; i++)
		even &= used >> i & 1 ? shares[i] >= share && shares[i] <= share * 9 / 8
				      : !shares[i];
	return even;
}

/* The wire is slowed so far that the long messages take seconds. */
CASE(stripe, a_short_message_passes_long_ones)
{
	struct stream *stream = stream_start(1);
	const struct message *answer =
		MESSAGE(.length = 8, .tag = WINDOW, .flags = FI_TRANSMIT_COMPLETE);

	CHECK_EQUAL(counter(stream->endpoint, "striped_transfers"), 0);
	CONTROL_TOGETHER("slowdown 100000");
	post_round(stream);
	if (rank == SENDER) {
		send_marker(stream->endpoint, RECEIVER);
		receive_message(stream->endpoint, RECEIVER, answer);
	} else {
		receive_marker(stream->endpoint, SENDER);
		send_message(stream->endpoint, SENDER, answer);
	}
	CHECK(!stream->operations[0].done);
	CONTROL_TOGETHER("slowdown 1");
	complete_round(stream);
}

CASE(stripe, four_adapters_share_a_message)
{
	struct stream *stream = stream_start(4);
	uint64_t registrations = counter(stream->endpoint, "registrations");

	CHECK(shares_are_even(stream, 4, 0xf));
	CHECK_EQUAL(counter(stream->endpoint, "registrations"), registrations);
	CHECK_EQUAL(counter(stream->endpoint, "rendezvous_copies"), 0);
}

/* These are NDR ports. */
CASE(stripe, four_subnets_share_a_message)
{
	CHECK(shares_are_even(stream_start(8), 4, 0xf));
	CHECK_EQUAL(fabric_counter("silent_neighbours"), 0);
}

/* The two ranks' first adapters are on different rails. */
CASE(stripe, four_adapters_in_another_order)
{
	setenv("OMPI_COMM_WORLD_LOCAL_RANK", rank ? "2" : "1", 1);
	CHECK(shares_are_even(stream_start(4), 4, 0xf));
}

CASE(stripe, four_adapters_with_two_lanes, .environment = {"FI_KEEL_BULK_LANES=2"})
{
	CHECK(shares_are_even(stream_start(2), 4, 0x3));
}

CASE(stripe, four_adapters_with_a_peer_that_wants_none)
{
	if (rank == SENDER)
		setenv("FI_KEEL_BULK_LANES", "0", 1);
	CHECK(shares_are_even(stream_start(0), 4, 0x1));
}

/* Bulk lanes leave half of the places free. */
CASE(stripe, four_adapters_near_the_cap, .environment = {"FI_KEEL_MAX_CONNECTIONS=4"})
{
	struct stream *stream = stream_start(1);

	CHECK(shares_are_even(stream, 4, 0x1));
	CHECK_EQUAL(counter(stream->endpoint, "peak_connections"), 2);
}

CASE(stripe, four_adapters_and_a_buffer_that_is_used_once)
{
	struct endpoint *endpoint = stream_start(4)->endpoint;
	uint64_t registrations = counter(endpoint, "registrations");
	const struct message *message = MESSAGE(.length = 4 * MIB);

	if (rank == SENDER)
		send_message(endpoint, RECEIVER, message);
	else
		receive_message(endpoint, SENDER, message);
	CHECK_EQUAL(counter(endpoint, "registrations"), registrations + 1);
}

/* Each rank is near four of the adapters, and has two of those among its four ports. */
CASE(stripe, eight_rails_leave_the_far_socket_alone)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(1, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		skip("the topology needs processor 1");
	CHECK(shares_are_even(stream_start(4), 8, 0x30));
}

CASE(stripe, ndr_takes_two_queue_pairs)
{
	struct stream *stream = stream_start(2);
	uint64_t striped = counter(stream->endpoint, "striped_transfers");

	run_rounds(stream, 1);
	CHECK_EQUAL(counter(stream->endpoint, "striped_transfers") - striped,
		    rank == RECEIVER ? WINDOW : 0);
}

CASE(stripe, roce_bond_uses_both_links)
{
	struct stream *stream = stream_start(2);
	uint64_t before[2];

	for (int link = 0; link < 2; link++)
		before[link] = fabric_counter("node0/mlx5_bond_0/link%d/sent_bytes", link + 1);
	barrier();
	run_rounds(stream, 1);
	barrier();
	for (int link = 0; link < 2; link++)
		CHECK_THAT(fabric_counter("node0/mlx5_bond_0/link%d/sent_bytes", link + 1) -
				   before[link],
			   >=, WINDOW * LENGTH / 2);
}

/* Returns once the receiver has put the pieces of each message on its lanes. */
static void start_round(struct stream *stream)
{
	uint64_t striped = counter(stream->endpoint, "striped_transfers");

	post_round(stream);
	while (rank == RECEIVER &&
	       counter(stream->endpoint, "striped_transfers") < striped + WINDOW)
		spin();
	wait_for_idle_adapters();
	barrier();
}

/* A rail is cut without an event, so that its pieces are under way when the fault strikes. */
static struct stream *lose_rail(int adapter, const char *command, int host, const char *rest)
{
	struct stream *stream = stream_start(4);

	CONTROL_TOGETHER("path-down node0/%s node1/%s", adapter_name(adapter),
			 adapter_name(adapter));
	start_round(stream);
	if (command)
		CONTROL_TOGETHER("%s node%d/%s%s", command, host, adapter_name(adapter), rest);
	complete_round(stream);
	CHECK(rank == SENDER || counter(stream->endpoint, "moved_transfers"));
	CHECK(shares_are_even(stream, 4, 0xf & ~(1U << adapter)));
	CHECK_EQUAL(counter(stream->endpoint, "rendezvous_copies"), 0);
	return stream;
}

static void regain_rail(struct stream *stream)
{
	CONTROL_TOGETHER("path-up all all");
	CONTROL_TOGETHER("port-up all");
	step("waiting for the rail to come back");
	while (!shares_are_even(stream, 4, 0xf))
		spin_for(0.2);
}

/* The adapter would go on trying for half an hour: the port's event alone must do. */
#define ENDLESS_RETRIES "FI_KEEL_ACK_TIMEOUT=26"

CASE(stripe, four_adapters_less_a_port_of_the_receiver, .environment = {ENDLESS_RETRIES})
{
	regain_rail(lose_rail(2, "port-down", RECEIVER, ""));
}

CASE(stripe, four_adapters_less_a_port_of_the_sender, .environment = {ENDLESS_RETRIES})
{
	regain_rail(lose_rail(3, "port-down", SENDER, ""));
}

CASE(stripe, four_adapters_less_one_that_dies, .environment = {ENDLESS_RETRIES})
{
	lose_rail(1, "kill-adapter", RECEIVER, "");
}

CASE(stripe, four_adapters_less_one_that_hangs,
     .environment = {ENDLESS_RETRIES, "FI_KEEL_PEER_TIMEOUT=4"})
{
	lose_rail(1, "kill-adapter", RECEIVER, " silent");
}

CASE(stripe, four_adapters_less_a_path, .environment = {"FI_KEEL_ACK_TIMEOUT=14"})
{
	lose_rail(1, NULL, 0, "");
}

CASE(stripe, four_adapters_less_the_one_for_packets, .environment = {ENDLESS_RETRIES})
{
	struct stream *stream = stream_start(4);

	post_round(stream);
	CONTROL_TOGETHER("port-down node0/%s", adapter_name(0));
	complete_round(stream);
	run_rounds(stream, 1);
	CHECK(shares_are_even(stream, 4, 0xe));
	regain_rail(stream);
}

CASE(stripe, four_adapters_and_a_peer_that_is_lost, .no_traffic = true,
     .environment = {"FI_KEEL_ACK_TIMEOUT=14", SHORT_TIMEOUT})
{
	struct stream *stream = stream_start(4);

	/* Only the lane for packets gets through, so that each receive has pieces under way. */
	for (int adapter = 1; adapter < 4; adapter++)
		CONTROL_TOGETHER("path-down node0/%s all", adapter_name(adapter));
	start_round(stream);
	for (int i = 0; i < WINDOW; i++)
		stream->operations[i].may_fail = true;
	CONTROL_TOGETHER("path-down node0 node1");
	for (int i = 0; i < WINDOW; i++) {
		await(&stream->operations[i]);
		CHECK_EQUAL(stream->operations[i].entry.err, FI_ETIMEDOUT);
	}
	CHECK_EQUAL(counter(stream->endpoint, "peers_lost"), 1);
	barrier();
	CHECK_EQUAL(fabric_counter("live_qps"), 2 * 4);
}

/* Each neighbour that does not answer would hold the rank up for a second. */
CASE(stripe, four_subnets_lose_ports_without_a_stall, .environment = {ENDLESS_RETRIES})
{
	struct stream *stream = stream_start(8);

	for (int rail = 2; rail >= 0; rail -= 2) {
		CONTROL_TOGETHER("port-down node0/%s", adapter_name(rail));
		run_rounds(stream, 4);
	}
	CHECK_EQUAL(fabric_counter("silent_neighbours"), 0);
}

/* Node1's second port is up and in the right subnet, but on another network. */
CASE(stripe, a_miswired_rail_is_tried_seldom)
{
	struct stream *stream = stream_start(1);
	uint64_t silent;

	for (double end = seconds_now() + 4; broadcast(0, seconds_now() < end);)
		run_rounds(stream, 1);
	silent = fabric_counter("silent_neighbours");
	CHECK(silent);
	for (double end = seconds_now() + 5; broadcast(0, seconds_now() < end);)
		run_rounds(stream, 1);
	CHECK_EQUAL(fabric_counter("silent_neighbours"), silent);
}

/* Rank 0's oldest lane is the one for rank 1's packets. */
CASE(stripe, a_bulk_lane_gives_way_to_a_connection, .ranks = 5, .no_traffic = true,
     .environment = {"FI_KEEL_MAX_CONNECTIONS=4", "FI_KEEL_DC=never"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct message *message = MESSAGE(.length = 4 * MIB);

	while (broadcast(0, !counter(endpoint, "bulk_lanes"))) {
		if (rank == 1)
			send_message(endpoint, 0, message);
		if (rank == 0)
			receive_message(endpoint, 1, message);
	}
	for (int other = 2; other < 5; other++) {
		if (rank == other)
			send_marker(endpoint, 0);
		if (rank == 0)
			receive_marker(endpoint, other);
		barrier();
	}
	for (int other = 1; other < 5 && !rank; other++)
		CHECK_EQUAL(peer_state(endpoint, other).state, FI_KEEL_PEER_CONNECTED);
	CHECK(rank || counter(endpoint, "idle_closes"));
	barrier();
}

struct access {
	struct endpoint *endpoint;
	struct region *region;
	struct buffer buffer;
	struct operation operation;
	uint64_t seed;
};

static void post_access(struct access *access, bool write, int64_t shift)
{
	const struct fi_rma_iov *remote = &access->region->remote[RECEIVER];
	struct endpoint *endpoint = access->endpoint;
	void *bytes = access->buffer.pieces[0].iov_base;
	fi_addr_t peer = address_of(endpoint, RECEIVER);

	access->operation = (struct operation){.may_fail = shift};
	if (write) {
		buffer_fill(&access->buffer, access->seed);
		POST(fi_writedata(endpoint->ep, bytes, LENGTH, NULL, access->seed, peer,
				  remote->addr + shift, remote->key, &access->operation));
	} else {
		buffer_clear(&access->buffer);
		POST(fi_read(endpoint->ep, bytes, LENGTH, NULL, peer, remote->addr + shift,
			     remote->key, &access->operation));
	}
}

static void begin_write(struct access *access)
{
	access->seed++;
	access->operation = (struct operation){0};
	access->endpoint->remote_event = &access->operation;
	barrier();
	if (rank == SENDER)
		post_access(access, true, 0);
}

/* The target has all the data by the time that it hears of the write. */
static void write_and_read(struct access *access)
{
	begin_write(access);
	await(&access->operation);
	if (rank == RECEIVER) {
		CHECK_EQUAL(access->operation.entry.len, LENGTH);
		pattern_check(access->region->bytes, LENGTH, access->seed, 0);
	} else {
		post_access(access, false, 0);
		await(&access->operation);
		buffer_check(&access->buffer, access->seed, LENGTH);
	}
	barrier();
}

/* A key has room for two rkeys, so RMA is striped over two adapters. */
static struct access *access_start(uint64_t lanes)
{
	static struct access access;
	uint64_t striped;

	access.endpoint = stream_start(lanes)->endpoint;
	access.region = region_share(access.endpoint, LENGTH, REMOTE_ACCESS);
	buffer_create(&access.buffer, LENGTH, 1, 0);
	/*
	 * Depending on the mappings around it, a buffer is cached at its first use or its second.
	 */
	for (int i = 0; i < 2; i++)
		write_and_read(&access);
	striped = counter(access.endpoint, "striped_transfers");
	write_and_read(&access);
	CHECK_EQUAL(counter(access.endpoint, "striped_transfers") - striped,
		    rank == SENDER ? 2 : 0);
	CHECK_EQUAL(counter(access.endpoint, "rma_by_packets"), 0);
	return &access;
}

CASE(stripe, two_adapters_push_a_write_into_memory)
{
	struct access *access = access_start(2);
	uint64_t reads = fabric_counter("node1/%s/payload_dma_reads", adapter_name(1));

	begin_write(access);
	await(&access->operation);
	CHECK_EQUAL(fabric_counter("node1/%s/payload_dma_reads", adapter_name(1)), reads + 1);
	region_destroy(access->region);
}

CASE(stripe, two_adapters_refuse_all_of_an_access)
{
	struct access *access = access_start(2);

	if (rank == RECEIVER)
		buffer_clear(&access->region->buffer);
	barrier();
	for (int i = 0; i < 4 && rank == SENDER; i++) {
		post_access(access, i / 2, i % 2 ? 8 : -8);
		await(&access->operation);
		CHECK_EQUAL(access->operation.entry.err, FI_EACCES);
		if (i < 2)
			buffer_check(&access->buffer, 0, 0);
	}
	barrier();
	if (rank == RECEIVER)
		untouched_check(access->region->bytes, LENGTH);
	write_and_read(access);
	region_destroy(access->region);
}

/*
 * The first half lands and is wiped. Then both adapters that the key names go down, and packets
 * must bring only the second half.
 */
CASE(stripe, four_adapters_finish_a_write_by_packets, .environment = {ENDLESS_RETRIES})
{
	struct access *access = access_start(4);
	volatile unsigned char *bytes = access->region->bytes;
	size_t half = LENGTH / 2 / 128 * 128, landed = 0;
	unsigned char blank = access->region->buffer.memory[0];

	if (rank == RECEIVER)
		buffer_clear(&access->region->buffer);
	CONTROL_TOGETHER("path-down node0/%s node1/%s", adapter_name(1), adapter_name(1));
	begin_write(access);
	while (rank == RECEIVER && bytes[half - 1] == blank && bytes[LENGTH - 1] == blank)
		spin();
	if (rank == RECEIVER) {
		wait_for_idle_adapters();
		landed = bytes[0] == blank ? half : 0;
		memset(access->region->bytes + landed, blank, landed ? LENGTH - half : half);
	}
	/* In the other order, the rest could move to the first adapter in between. */
	CONTROL_TOGETHER("port-down node1/%s", adapter_name(0));
	CONTROL_TOGETHER("port-down node1/%s", adapter_name(1));
	await(&access->operation);
	if (rank == RECEIVER) {
		size_t rest = landed ? 0 : half;

		CHECK_EQUAL(access->operation.entry.len, LENGTH);
		untouched_check(access->region->bytes + landed, landed ? LENGTH - half : half);
		pattern_check(access->region->bytes + rest, rest ? LENGTH - half : half,
			      access->seed, rest);
	} else {
		CHECK_EQUAL(counter(access->endpoint, "rma_by_packets"), 1);
	}
	region_destroy(access->region);
}

CASE(stripe, a_write_that_never_passes_fails, .no_traffic = true,
     .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	static struct access access;

	access.endpoint = stream_start(1)->endpoint;
	access.region = region_share(access.endpoint, LENGTH, REMOTE_ACCESS);
	buffer_create(&access.buffer, LENGTH, 1, 0);
	CONTROL_TOGETHER("lose-data 100");
	if (rank == SENDER) {
		post_access(&access, true, 0);
		access.operation.may_fail = true;
		await(&access.operation);
		CHECK_EQUAL(access.operation.entry.err, FI_ETIMEDOUT);
	}
	barrier();
	region_destroy(access.region);
}

CASE(stripe, two_adapters_move_the_write_of_a_rank_that_computes, .environment = {ENDLESS_RETRIES})
{
	struct access *access = access_start(2);
	volatile unsigned char *bytes = access->region->bytes;
	size_t half = LENGTH / 2 / 128 * 128;
	unsigned char blank = access->region->buffer.memory[0];

	if (rank == RECEIVER)
		buffer_clear(&access->region->buffer);
	CONTROL_TOGETHER("path-down node0/%s node1/%s", adapter_name(1), adapter_name(1));
	begin_write(access);
	if (rank == SENDER)
		control("port-down node0/%s", adapter_name(1));
	while (rank == RECEIVER && (bytes[half - 1] == blank || bytes[LENGTH - 1] == blank))
		sleep_milliseconds(1);
	quiet_barrier();
	await(&access->operation);
	if (rank == RECEIVER)
		pattern_check(access->region->bytes, LENGTH, access->seed, 0);
	region_destroy(access->region);
}
