/* SPDX-License-Identifier: BSD-2-Clause */
/* The registration cache: what it saves, where it stops, and that it is never stale. */
#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "../fabric.h"
#include "churn.h"
#include "support.h"

CASE(cache, one_buffer_is_registered_once, .transport = FABRIC_ONLY, .seconds = 120)
{
	struct endpoint *endpoint = start_caching(SETUP());
	size_t length = 33 * KIB, sends = 10000;
	char *buffer = allocate(length);
	uint64_t before;

	greet_partner(endpoint);
	before = fabric_counter("node%d/mlx5_0/registrations", rank);
	for (size_t i = 0; i < sends; i++)
		move_checked(endpoint, buffer, length);
	CHECK_EQUAL(fabric_counter("node%d/mlx5_0/registrations", rank) - before, 1);
	CHECK_EQUAL(counter(endpoint, "registrations"), 1);
	CHECK_EQUAL(counter(endpoint, "registration_hits"), sends - 1);
	free(buffer);
}

static void check_bound(uint64_t most)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *buffers = map_anonymous(20 * LARGE);
	uint64_t before;

	greet_partner(endpoint);
	before = fabric_counter("node%d/mlx5_0/live_mrs", rank);
	for (size_t i = 0; i < 20; i++) {
		move_checked(endpoint, buffers + i * LARGE, LARGE);
		/* The most recently used stays. */
		move_checked(endpoint, buffers, LARGE);
		CHECK_EQUAL(fabric_counter("node%d/mlx5_0/live_mrs", rank) - before,
			    MIN(i + 1, most));
	}
	CHECK_EQUAL(counter(endpoint, "registrations"), 20);
	CHECK_EQUAL(counter(endpoint, "registration_evictions"), 20 - most);
}

CASE(cache, bounded_in_entries, .transport = FABRIC_ONLY,
     .environment = {"FI_KEEL_CACHE_ENTRIES=5"})
{
	check_bound(5);
}

CASE(cache, bounded_in_bytes, .transport = FABRIC_ONLY, .environment = {"FI_KEEL_CACHE_SIZE=400k"})
{
	check_bound(3);
}

CASE(cache, freed_memory_is_unpinned_without_a_call, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *buffer = map_anonymous(LARGE);
	uint64_t before;

	move_checked(endpoint, buffer, LARGE);
	before = fabric_counter("node%d/mlx5_0/pinned_bytes", rank);
	CHECK_OK(munmap(buffer, LARGE));
	while (fabric_counter("node%d/mlx5_0/pinned_bytes", rank) != before - LARGE)
		sleep_milliseconds(20);
}

CASE(cache, userfaultfd_refused, .transport = FABRIC_ONLY)
{
	char *buffer = map_anonymous(LARGE);
	struct endpoint *endpoint;

	refuse_system_call(SYS_userfaultfd, EPERM);
	endpoint = endpoint_start(SETUP());
	greet_partner(endpoint);
	CHECK_EQUAL(output_count("not cached"), 0);
	barrier();
	for (int i = 0; i < 20; i++)
		move_checked(endpoint, buffer, LARGE);
	CHECK_OUTPUT("not cached", "userfaultfd", strerror(EPERM));
	CHECK_EQUAL(output_count("not cached"), 1);
	CHECK_EQUAL(counter(endpoint, "registration_hits"), 0);
	CHECK(counter(endpoint, "registrations"));
	if (rank == 0)
		CHECK_EQUAL(counter(endpoint, "registrations") +
				    counter(endpoint, "registrations_avoided"),
			    20);
}

CASE(cache, turned_off_in_silence, .transport = FABRIC_ONLY,
     .environment = {"FI_KEEL_CACHE_ENTRIES=0"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	move_checked(endpoint, map_anonymous(LARGE), LARGE);
	CHECK_EQUAL(output_count("keel:"), 0);
	CHECK_EQUAL(monitor_process(), 0);
}

CASE(cache, with_all_memory_locked, .transport = FABRIC_ONLY)
{
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_MEMLOCK, &limit));
	if ((geteuid() && limit.rlim_cur != RLIM_INFINITY) || mlockall(MCL_FUTURE | MCL_ONFAULT))
		skip("memory cannot be locked without limit");
	move_until_cached(start_caching(SETUP()), map_anonymous(LARGE), LARGE);
	CHECK_EQUAL(output_count("keel:"), 0);
}

/* Replaces pages without any event. */
static void attach_over(char *bytes, size_t length)
{
	int id = shmget(IPC_PRIVATE, length, 0600);
	void *attached = shmat(id, bytes, SHM_REMAP);

	CHECK_OK(shmctl(id, IPC_RMID, NULL));
	CHECK(attached == bytes);
}

CASE(pinning, segment_over_any_of_several_mappings, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	size_t piece = LARGE / 2;

	for (size_t i = 0; i < 3; i++) {
		char *buffer = map_anonymous(3 * piece);

		CHECK_OK(madvise(buffer + piece, piece, MADV_DONTDUMP));
		move_until_cached(endpoint, buffer, 3 * piece);
		attach_over(buffer + i * piece, piece);
		move_checked(endpoint, buffer, 3 * piece);
		CHECK_EQUAL(counter(endpoint, "registration_hits"), 2 * (i + 1));
	}
}

CASE(pinning, watched_mapping_moves_over_a_segment, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *buffer = map_anonymous(LARGE), *other = map_anonymous(LARGE);

	move_until_cached(endpoint, buffer, LARGE);
	move_until_cached(endpoint, other, LARGE);
	attach_over(buffer, LARGE);
	CHECK(mremap(other, LARGE, LARGE, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) == buffer);
	await_monitor();
	move_checked(endpoint, buffer, LARGE);
	CHECK_EQUAL(counter(endpoint, "registration_hits"), 4);
}

static struct endpoint *churned;

static void exchange(int thread, const void *outgoing, void *incoming, size_t length)
{
	exchange_as_is(churned, thread, outgoing, incoming, length);
}

CASE(pinning, churn, .transport = FABRIC_ONLY, .seconds = 60)
{
	const char *rounds = getenv("KEEL_TEST_ROUNDS");
	struct churn churn = {rank, options.seed, rounds ? strtol(rounds, NULL, 0) : 2, exchange};
	uint64_t wrong;

	churned = start_caching(SETUP(.thread_safe = true));
	wrong = sum_over_ranks(churn_run(&churn));
	if (wrong)
		FAIL("%ju messages had wrong bytes", (uintmax_t)wrong);
	CHECK(counter(churned, "registration_hits"));
	CHECK(counter(churned, "registration_invalidations"));
	CHECK(counter(churned, "rendezvous_reads"));
}

static void *unmap_buffer(void *buffer)
{
	CHECK_OK(munmap(buffer, LARGE));
	return NULL;
}

/* One thread uses an address again the moment it is free, before the other's munmap() returns. */
CASE(pinning, address_taken_over, .transport = FABRIC_ONLY, .seconds = 60)
{
	struct endpoint *endpoint = start_caching(SETUP());
	/* Too small a hole for the thread's stack, or for the cache's own needs. */
	char *buffer = (char *)map_anonymous(3 * LARGE) + LARGE;

	for (int i = 0; i < 30; i++) {
		pthread_t thread;

		move_checked(endpoint, buffer, LARGE);
		CHECK_OK(pthread_create(&thread, NULL, unmap_buffer, buffer));
		while (mmap(buffer, LARGE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != buffer)
			sched_yield();
		move_checked(endpoint, buffer, LARGE);
		CHECK_OK(pthread_join(thread, NULL));
	}
	CHECK_THAT(counter(endpoint, "registration_invalidations"), >=, 30);
}

/* Pinning untouched memory for reading must not pin the zero page that a write would replace. */
CASE(pinning, untouched_then_written, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *buffer = map_anonymous(LARGE);

	move_as_is(endpoint, buffer, LARGE);
	move_checked(endpoint, buffer, LARGE);
	CHECK_EQUAL(counter(endpoint, "registration_hits"), 1);
}

/* An entry that is dropped while in use must last until its transfer is over. */
CASE(pinning, neighbour_dropped_in_flight, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *buffer = map_anonymous(2 * LARGE), *other = map_anonymous(2 * LARGE);
	struct operation operation = {0};

	move_checked(endpoint, buffer, 2 * LARGE);
	pattern_fill(buffer, LARGE, rank ? 0 : 77, 0);
	if (rank == 0) {
		post_move(endpoint, buffer, LARGE, &operation);
		CHECK_EQUAL(counter(endpoint, "registration_hits"), 1);
		CHECK_OK(madvise(buffer + LARGE, LARGE, MADV_DONTNEED));
		await_monitor();
	}
	exchange_as_is(endpoint, 1, other, other + LARGE, LARGE);
	if (rank == 0)
		CHECK_EQUAL(counter(endpoint, "registration_invalidations"), 1);
	else
		post_move(endpoint, buffer, LARGE, &operation);
	await(&operation);
	pattern_check(buffer, LARGE, 77, 0);
}
