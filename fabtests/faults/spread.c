/* SPDX-License-Identifier: BSD-2-Clause */
/* A node's ranks spread over its adapters. Even ranks are on node0, and odd ones on node1. */
#include <sched.h>

#include "fabric.h"
#include "trace.h"

static void set_local_rank(int local_rank)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", local_rank);
	setenv("OMPI_COMM_WORLD_LOCAL_RANK", text, 1);
}

static void bind_to(int processor)
{
	cpu_set_t set;

	CHECK_OK(sched_getaffinity(0, sizeof(set), &set));
	if (!CPU_ISSET(0, &set) || !CPU_ISSET(1, &set))
		skip("the topology needs processors 0 and 1");
	CPU_ZERO(&set);
	CPU_SET(processor, &set);
	CHECK_OK(sched_setaffinity(0, sizeof(set), &set));
}

static struct endpoint *connect_partners(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	connect_on_first_choice(endpoint);
	return endpoint;
}

/* Each of the first four adapters must carry one rank of each node. */
static void check_one_rank_each(struct endpoint *endpoint)
{
	for (int node = 0; node < 2; node++)
		for (int adapter = 0; adapter < 4; adapter++)
			CHECK_EQUAL(sum_over_ranks(rank % 2 == node &&
						   uses_port(endpoint, partner(), adapter, 1)),
				    1);
}

CASE(spread, four_adapters_without_a_launcher, .ranks = 8)
{
	check_one_rank_each(connect_partners());
}

/* Partners differ in their first adapter, and each keeps its own. */
CASE(spread, four_adapters_by_local_rank, .ranks = 8)
{
	int local_rank = (rank / 2 + rank % 2) % 4;

	set_local_rank(local_rank);
	check_port(connect_partners(), partner(), local_rank, 1);
}

CASE(spread, four_adapters_with_only_even_local_ranks, .ranks = 8)
{
	set_local_rank(rank / 2 * 2);
	check_one_rank_each(connect_partners());
}

/* As the children of one batch script do. */
CASE(spread, four_adapters_with_one_local_rank_for_all, .ranks = 8,
     .environment = {"SLURM_LOCALID=0"})
{
	check_one_rank_each(connect_partners());
}

/* The first ranks take the other switch, then the other cards, and only then second functions. */
CASE(spread, pci_switches, .ranks = 8)
{
	static const int adapters[] = {0, 4, 2, 1};

	set_local_rank(rank / 2);
	check_port(connect_partners(), partner(), adapters[rank / 2], 1);
}

CASE(spread, numa_distances)
{
	bind_to(rank);
	check_port(connect_partners(), partner(), !rank, 1);
}

CASE(spread, eight_rails_on_one_socket, .ranks = 8)
{
	bind_to(1);
	set_local_rank(rank / 2);
	check_port(connect_partners(), partner(), 4 + rank / 2, 1);
}

/* The two have no near adapter in common. */
CASE(spread, eight_rails_on_two_sockets)
{
	bind_to(rank);
	set_local_rank(2);
	check_port(connect_partners(), partner(), 0, 1);
}

/* Rank 0 calls, so they meet on rank 1's rail. That is the fourth of rank 0's adapters. */
static struct endpoint *meet_beyond_keys(void)
{
	struct endpoint *endpoint;

	set_local_rank(2 + rank);
	endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	observe_cm(deliver_solicits);
	if (rank)
		finish_receive(post_receive(endpoint, ANY_RANK, MESSAGE(.length = 8)), 0,
			       MESSAGE(.length = 8));
	else
		send_message(endpoint, 1, MESSAGE(.length = 8));
	barrier();
	observe_cm(NULL);
	check_port(endpoint, partner(), 3, 1);
	return endpoint;
}

static void write_and_read(struct endpoint *endpoint, struct region *region, uint64_t seed)
{
	struct target target = target_in(region, partner(), 0, region->length, 1);
	const struct message *message = MESSAGE(.length = region->length, .seed = seed);

	finish_write(post_write(endpoint, &target, message));
	finish_read(post_read(endpoint, &target, message));
}

/* A key holds the rkeys for only two adapters, so the first access fetches another. */
CASE(spread, eight_rails_with_rma_by_the_adapter)
{
	struct endpoint *endpoint = meet_beyond_keys();
	uint64_t registrations = fabric_counter("live_mrs");

	for (uint64_t round = 1; round <= 2 * 8; round++) {
		struct region *region = region_share(endpoint, KIB, REMOTE_ACCESS);

		for (uint64_t seed = 0; seed < 3; seed++)
			write_and_read(endpoint, region, seed);
		CHECK_EQUAL(counter(endpoint, "rma_by_packets"), rank ? round : 0);
		region_destroy(region);
	}
	barrier();
	CHECK_THAT(fabric_counter("live_mrs"), <=, registrations);
	CHECK_EQUAL(counter(endpoint, "recoveries"), 0);
}

CASE(spread, eight_rails_with_a_fetched_rkey_of_a_closed_region)
{
	struct endpoint *endpoint = meet_beyond_keys();
	struct region *region = region_share(endpoint, KIB, REMOTE_ACCESS);
	struct target target = target_in(region, partner(), 0, KIB, 1);
	struct transfer *write;

	write_and_read(endpoint, region, 0);
	region_close(region);
	buffer_clear(&region->buffer);
	barrier();
	write = post_write(endpoint, &target, MESSAGE(.length = KIB, .may_fail = true));
	await(&write->operation);
	CHECK_EQUAL(write->operation.entry.err, FI_EACCES);
	transfer_destroy(write);
	barrier();
	untouched_check(region->bytes, KIB);
	region_destroy(region);
	check_partner_answers(endpoint);
}

CASE(spread, eight_rails_with_one_port_down)
{
	CONTROL_TOGETHER("port-down node0/mlx5_0");
	set_local_rank(5 * rank);
	check_port(connect_partners(), partner(), 1, 1);
}

/* Nothing in the addresses shows that the two first ports cannot reach each other. */
CASE(spread, small_subnets)
{
	set_local_rank(2 * rank);
	connect_partners();
	CHECK_EQUAL(fabric_counter("silent_neighbours"), 0);
}
