/* SPDX-License-Identifier: BSD-2-Clause */
/* Past the cap on connections, idle lanes are evicted and reconnect without the application's
 * noticing. */
#include <sys/resource.h>

#include "../faults/fabric.h"
#include "crowd.h"

#define HANDSHAKE_LOSS_PERCENT 5
#define CALLERS 24

/* As on mlx4. With DC no peer would need another's place. */
#define WITHOUT_DC "FI_KEEL_SHM=0", "FI_KEEL_DC=never"

static uint64_t cap;

/* The simulator's word for it, beside keel's own. Each member also has a UD queue pair. */
static void check_live_queue_pairs(const struct crowd *crowd)
{
	CHECK_THAT(fabric_counter("live_qps"), <=, crowd->size * (cap + 1));
}

static void all_to_all(size_t members, int rounds)
{
	struct crowd crowd = crowd_start(members / 2, members / 2);
	const char *setting = getenv("FI_KEEL_MAX_CONNECTIONS");

	CHECK(setting);
	cap = strtoull(setting, NULL, 10);
	if (!rank)
		control("drop-ud %d", HANDSHAKE_LOSS_PERCENT);
	barrier();
	for (int round = 0; round < rounds; round++) {
		struct exchange exchange = exchange_post(&crowd, everyone_to_everyone, round);

		exchange_finish(&exchange, check_live_queue_pairs);
	}
	for (size_t member = crowd.first; member < crowd.end; member++) {
		CHECK_THAT(counter(crowd.members[member], "peak_connections"), <=, cap);
		CHECK_EQUAL(counter(crowd.members[member], "peers_lost"), 0);
	}
	/*
	 * No more than the cap can have stayed open, and one end of the others counted the close.
	 */
	CHECK_THAT(sum_over_ranks(crowd_counter(&crowd, "idle_closes")), >=,
		   rounds * members * (members - 1 - cap) / 2);
	CHECK(sum_over_ranks(crowd_counter(&crowd, "segmented_sends")));
	CHECK(sum_over_ranks(crowd_counter(&crowd, "rendezvous_reads")));
	CHECK_EQUAL(crowd_counter(&crowd, "shm_packets"), 0);
	crowd_finish(&crowd);
}

CASE(cap, smallest, .transport = FABRIC_ONLY, .seconds = 60,
     .environment = {WITHOUT_DC, "FI_KEEL_MAX_CONNECTIONS=4"})
{
	all_to_all(16, 3);
}

CASE(cap, all_to_all_of_256, .transport = FABRIC_ONLY, .seconds = 900,
     .environment = {WITHOUT_DC, "FI_KEEL_MAX_CONNECTIONS=32"})
{
	all_to_all(256, 1);
}

/* The runner lets rank 0 lock 2 MiB, which is too little for a queue pair to each peer. */
CASE(cap, follows_locked_memory, .transport = FABRIC_ONLY, .seconds = 240,
     .environment = {WITHOUT_DC, "FI_KEEL_SRQ_SIZE=16"})
{
	struct crowd crowd = crowd_start(1, 200);

	for (int round = 0; round < 2; round++) {
		struct exchange exchange = exchange_post(&crowd, to_and_from_hub, round);

		exchange_finish(&exchange, NULL);
	}
	if (!rank) {
		CHECK_THAT(counter(crowd.members[0], "peak_connections"), <, crowd.size - 1);
		CHECK(counter(crowd.members[0], "idle_closes"));
	}
	CHECK_EQUAL(crowd_counter(&crowd, "peers_lost"), 0);
	crowd_finish(&crowd);
}

/* All but the last member connect to the hub in round 0, and the last in round 1. */
static bool latecomer_to_hub(size_t from, size_t to, int round, struct message *message)
{
	*message = (struct message){.length = 8, .seed = from};
	return !to && (from == CALLERS) == round;
}

/* The limit is read again four times in each timeout, and then allows fewer than are open. */
CASE(cap, falls_below_the_open_connections, .transport = FABRIC_ONLY, .seconds = 60,
     .environment = {WITHOUT_DC, "FI_KEEL_SRQ_SIZE=16", "FI_KEEL_PEER_TIMEOUT=12"})
{
	struct crowd crowd = crowd_start(1, CALLERS);
	struct exchange exchange = exchange_post(&crowd, latecomer_to_hub, 0);

	exchange_finish(&exchange, NULL);
	CHECK_EQUAL(crowd_counter(&crowd, "idle_closes"), 0);
	if (!rank)
		CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){512 * KIB, 512 * KIB}));
	sleep_milliseconds(4000);
	barrier();
	exchange = exchange_post(&crowd, latecomer_to_hub, 1);
	exchange_finish(&exchange, NULL);
	CHECK(rank || crowd_counter(&crowd, "idle_closes"));
	crowd_finish(&crowd);
}
