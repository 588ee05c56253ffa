/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The send queues of many peers add up to far more than the one CQ that they share. The runner
 * gives rank 0 an adapter with a small max_cqe, and keel-sim fails the case if a CQ overruns.
 */
#include "../faults/fabric.h"
#include "crowd.h"

#define MAX_CQE 511
#define PEERS 300
#define BURST 4

static bool hub_to_all(size_t from, size_t to, int round, struct message *message)
{
	*message = (struct message){.length = 8, .seed = round * (PEERS + 1) + to};
	return from == 0;
}

static bool all_to_hub(size_t from, size_t to, int round, struct message *message)
{
	*message = (struct message){.length = 100, .tag = 1, .seed = round * (PEERS + 1) + from};
	return to == 0;
}

static void exchange_with(const struct crowd *crowd, traffic_pattern *pattern)
{
	struct exchange exchange = exchange_post(crowd, pattern, 0);

	exchange_finish(&exchange, NULL);
}

CASE(flush, of_every_queue_pair, .transport = FABRIC_ONLY, .seconds = 240,
     .environment = {"FI_KEEL_SHM=0", "FI_KEEL_MAX_CONNECTIONS=512", "FI_KEEL_RC_PEERS=512"})
{
	struct crowd crowd = crowd_start(1, PEERS);
	struct exchange incoming, outgoing[BURST];

	exchange_with(&crowd, hub_to_all);
	exchange_with(&crowd, all_to_hub);
	if (!rank)
		CHECK_EQUAL(counter(crowd.members[0], "peak_connections"), PEERS);

	/* The hub does not poll: its receives pile up, and then its sends go unanswered. */
	quiet_barrier();
	incoming = exchange_post(&crowd, all_to_hub, 1);
	wait_for_idle_adapters();
	quiet_barrier();
	if (!rank)
		control("path-down node0 node1");
	for (int round = 0; round < BURST; round++)
		outgoing[round] = exchange_post(&crowd, hub_to_all, round + 1);
	if (!rank) {
		wait_for_idle_adapters();
		control("error-qp node0 rc");
		wait_for_idle_adapters();
		CHECK_THAT(fabric_counter("error_cqes"), >, MAX_CQE / 8);
		control("path-up node0 node1");
	}
	quiet_barrier();

	exchange_finish(&incoming, NULL);
	for (int round = 0; round < BURST; round++)
		exchange_finish(&outgoing[round], NULL);
	if (!rank)
		CHECK_THAT(counter(crowd.members[0], "recoveries"), >=, PEERS);
	CHECK_EQUAL(crowd_counter(&crowd, "peers_lost"), 0);
	crowd_finish(&crowd);
}
