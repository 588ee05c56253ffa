/* SPDX-License-Identifier: BSD-2-Clause */
/* Whatever the kernel or the adapter refuses to register, the bytes arrive. */
#include "../fabric.h"
#include "support.h"

CASE(locked_8192k, message_of_256_mib, .transport = FABRIC_ONLY, .seconds = 120)
{
	char *buffer = map_anonymous(256 * MIB);
	struct endpoint *endpoint;

	limit_locked_memory(8 * MIB);
	endpoint = endpoint_start(SETUP());
	move_checked(endpoint, buffer, 256 * MIB);
	move_checked(endpoint, buffer, 9 * MIB);
	CHECK_EQUAL(counter(endpoint, "queue_halvings"), 0);
	if (rank == 1) {
		CHECK_EQUAL(counter(endpoint, "rendezvous_copies"), 2);
	} else {
		CHECK_EQUAL(counter(endpoint, "registration_failures"), 2);
		CHECK_OUTPUT("262144 KiB", "limited to 8192 KiB", "ulimit -l", "532480");
		CHECK_EQUAL(output_count("cannot register"), 1);
	}
	/* What fits is still not copied. */
	move_checked(endpoint, buffer, MIB);
	if (rank == 1)
		CHECK_EQUAL(counter(endpoint, "rendezvous_reads"), 1);
}

CASE(locked_8192k, cache_gives_way, .transport = FABRIC_ONLY)
{
	char *buffers = map_anonymous(12 * MIB);
	struct endpoint *endpoint, *last;

	require_userfaultfd();
	limit_locked_memory(8 * MIB);
	endpoint = endpoint_start(SETUP());
	for (size_t i = 0; i < 6; i++)
		move_checked(endpoint, buffers + 2 * i * MIB, 2 * MIB);
	CHECK(counter(endpoint, "registration_evictions"));
	CHECK_EQUAL(counter(endpoint, "registration_failures"), 0);
	for (int i = 0; i < 3; i++) {
		last = endpoint_start(SETUP(.domain_of = endpoint));
		move_checked(last, buffers, LARGE);
	}
	CHECK(counter(last, "queue_halvings"));
}

/* The limit is the process's, so a domain's queues need the other domains' caches to give way. */
CASE(locked_8192k, cache_of_another_domain_gives_way, .transport = FABRIC_ONLY)
{
	char *buffers = map_anonymous(4 * MIB);
	struct endpoint *endpoint;
	uint64_t before;

	limit_locked_memory(8 * MIB);
	endpoint = start_caching(SETUP());
	greet_partner(endpoint);
	before = fabric_counter("node%d/mlx5_0/live_mrs", rank);
	move_until_cached(endpoint, buffers, 3 * MIB);
	CHECK_EQUAL(fabric_counter("node%d/mlx5_0/live_mrs", rank), before + 1);
	CHECK(counter(endpoint_start(SETUP()), "queue_halvings"));
	before = fabric_counter("node%d/mlx5_0/pinned_bytes", rank);
	while (before > 6 * MIB &&
	       fabric_counter("node%d/mlx5_0/pinned_bytes", rank) > before - 3 * MIB)
		sleep_milliseconds(20);
	move_checked(endpoint, buffers + 3 * MIB, LARGE);
	CHECK_EQUAL(counter(endpoint, "registration_evictions"), 1);
}

/* They are all there before the first queue pair is. */
static void check_regions_leave_room(size_t count)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	struct fid_mr **mrs = allocate(count * sizeof(struct fid_mr *));
	char *pages = map_anonymous(count * 4 * KIB);
	struct endpoint *second;

	for (size_t i = 0; i < count; i++)
		CHECK_OK(fi_mr_reg(endpoint->domain, pages + i * 4 * KIB, 4 * KIB, REMOTE_ACCESS, 0,
				   0, 0, &mrs[i], NULL));
	CHECK_EQUAL(output_count("cannot register"), 1);
	second = endpoint_start(SETUP(.domain_of = endpoint));
	greet_partner(endpoint);
	greet_partner(second);
	write_and_read(endpoint, LARGE);
	CHECK_EQUAL(counter(endpoint, "rma_by_packets"), 2);
	for (size_t i = 0; i < count; i++)
		CHECK_OK(fi_close(&mrs[i]->fid));
	free(mrs);
	write_and_read(endpoint, 4 * KIB);
	CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), 2);
}

CASE(locked_8192k, regions_leave_room, .transport = FABRIC_ONLY, .seconds = 60)
{
	limit_locked_memory(8 * MIB);
	check_regions_leave_room(2000);
}

CASE(small_adapter, regions_leave_room, .transport = FABRIC_ONLY)
{
	check_regions_leave_room(20);
}

CASE(locked_512k, queues_shrink, .transport = FABRIC_ONLY, .seconds = 60)
{
	char *buffers = map_anonymous(2 * MIB);
	struct endpoint *endpoint;

	limit_locked_memory(512 * KIB);
	endpoint = endpoint_start(SETUP());
	CHECK(counter(endpoint, "queue_halvings"));
	for (size_t length = 1; length <= MIB; length *= 4) {
		pattern_fill(buffers, length, length + rank, 0);
		exchange_as_is(endpoint, 0, buffers, buffers + MIB, length);
		pattern_check(buffers + MIB, length, length + partner(), 0);
	}
	CHECK(counter(endpoint, "rendezvous_copies"));
}

CASE(locked_64k, says_what_to_raise, .ranks = 1, .transport = FABRIC_ONLY)
{
	struct fi_info *hints = hints_create(SETUP()), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_ep *ep;

	limit_locked_memory(64 * KIB);
	CHECK_OK(get_info(API_VERSION, hints, &info));
	CHECK_OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK_OK(fi_domain(fabric, info, &domain, NULL));
	CHECK_RETURNS(fi_endpoint(domain, info, &ep, NULL), -FI_ENOMEM);
	CHECK_OUTPUT("limited to 64 KiB", "raise it to 9216", "ulimit -l");
	CHECK_OK(fi_close(&domain->fid));
	CHECK_OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

CASE(refusal, of_everything_for_a_while, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	char *buffer = map_anonymous(MIB);

	greet_partner(endpoint);
	barrier();
	control("fail-registrations 100");
	for (int i = 0; i < 20; i++)
		move_checked(endpoint, buffer, MIB);
	write_and_read(endpoint, MIB);
	CHECK_EQUAL(counter(endpoint, "rma_by_packets"), 2);
	if (rank == 0) {
		CHECK_EQUAL(counter(endpoint, "registration_failures"), 20);
		CHECK_OUTPUT("mlx5_0", "busy", "firmware");
		CHECK_EQUAL(output_count("cannot register"), 2); /* ENOMEM and EBUSY */
	}
	barrier();
	control("heal");
	move_checked(endpoint, buffer, MIB);
	CHECK_EQUAL(counter(endpoint, "registrations"), 1);
}

/* The adapter has room for 12 regions, and moves at most 64 KiB at a time. */
CASE(small_adapter, full_tables_evict, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint;
	char *buffers = map_anonymous(24 * LARGE);

	require_userfaultfd();
	endpoint = endpoint_start(SETUP());
	for (size_t i = 0; i < 24; i++)
		move_checked(endpoint, buffers + i * LARGE, LARGE);
	CHECK(fabric_counter("node%d/mlx5_0/failed_registrations", rank));
	CHECK(counter(endpoint, "registration_evictions"));
	CHECK_EQUAL(counter(endpoint, "registrations"), 24);
	CHECK_EQUAL(output_count("keel:"), 0);
}

CASE(small_adapter, long_transfers_are_split, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));

	move_checked(endpoint, map_anonymous(MIB + 1), MIB + 1);
	CHECK_EQUAL(counter(endpoint, "rendezvous_reads"), rank);
	write_and_read(endpoint, 64 * KIB);
	CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), 2);
	write_and_read(endpoint, MIB + 1);
	CHECK_EQUAL(counter(endpoint, "rma_by_packets"), 2);
}
