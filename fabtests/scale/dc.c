/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers beyond the first few go by DC: with no eviction, no command and no waiting for others. */
#include <signal.h>
#include <unistd.h>

#include "../faults/fabric.h"
#include "crowd.h"

#define ON_THE_FABRIC .transport = FABRIC_ONLY, .seconds = 120
#define NO_SHM "FI_KEEL_SHM=0"
#define SMALL_SRQ "FI_KEEL_SRQ_SIZE=16"
#define HUB 0

static void exchange_with(const struct crowd *crowd, traffic_pattern *pattern, int round)
{
	struct exchange exchange = exchange_post(crowd, pattern, round);

	exchange_finish(&exchange, NULL);
}

static uint64_t total(const struct crowd *crowd, const char *name)
{
	return sum_over_ranks(crowd_counter(crowd, name));
}

CASE(dc, all_to_all_beyond_the_cap, ON_THE_FABRIC,
     .environment = {NO_SHM, "FI_KEEL_MAX_CONNECTIONS=4"})
{
	struct crowd crowd = crowd_start(12, 12);

	for (int round = 0; round < 3; round++)
		exchange_with(&crowd, everyone_to_everyone, round);
	for (size_t member = crowd.first; member < crowd.end; member++) {
		CHECK_THAT(counter(crowd.members[member], "peak_connections"), <=, 4);
		CHECK(counter(crowd.members[member], "dc_packets"));
	}
	CHECK(total(&crowd, "peak_connections"));
	CHECK(total(&crowd, "rendezvous_reads"));
	CHECK_EQUAL(total(&crowd, "idle_closes"), 0);
	CHECK_EQUAL(total(&crowd, "recoveries"), 0);
	crowd_finish(&crowd);
}

/* Both ranks. One message from the hub to a member of rank 1, and one back. */
static void trade(const struct crowd *crowd, size_t member, size_t length)
{
	const struct message *message = MESSAGE(.length = length, .seed = member);
	struct endpoint *endpoint =
		rank ? crowd_aim(crowd, member, HUB) : crowd_aim(crowd, HUB, member);

	step("trading with member %zu", member);
	progress_only(endpoint);
	if (!rank)
		send_message(endpoint, partner(), message);
	receive_message(endpoint, partner(), message);
	if (rank)
		send_message(endpoint, partner(), message);
	progress_only(NULL);
}

#define FIRST_PEERS 20
#define PEERS 200

/* An ack timeout of minutes keeps a busy machine from causing a recovery. */
#define PATIENT "FI_KEEL_ACK_TIMEOUT=24"

CASE(dc, idle_peers_are_parked, ON_THE_FABRIC, .environment = {NO_SHM, SMALL_SRQ, PATIENT})
{
	struct crowd crowd = crowd_start(1, PEERS);

	for (int round = 0; round < 2; round++) {
		for (size_t member = 1; member <= PEERS; member++)
			trade(&crowd, member, round ? 64 * KIB : 8);
		step("waiting until peers are parked");
		while (!rank && counter(crowd.members[HUB], "peers_parked") < 50U * (round + 1))
			spin();
		barrier();
	}
	CHECK_EQUAL(total(&crowd, "connections"), 2 * PEERS);
	CHECK_EQUAL(total(&crowd, "recoveries"), 0);

	if (!rank)
		endpoint_close(crowd.members[HUB]);
	for (size_t member = 1; rank && member <= PEERS; member++) {
		step("waiting until member %zu has heard of the close", member);
		while (peer_state(crowd_aim(&crowd, member, HUB), 0).state != FI_KEEL_PEER_CLOSED)
			spin();
	}
	crowd_finish(&crowd);
}

CASE(dc, further_peers_take_no_command, ON_THE_FABRIC, .environment = {NO_SHM, SMALL_SRQ, PATIENT})
{
	struct crowd crowd = crowd_start(1, 3 * FIRST_PEERS);
	uint64_t commands = 0, initiators = 0;

	for (size_t member = 1; member < crowd.size; member++) {
		if (!rank && member == FIRST_PEERS) {
			commands = fabric_counter("node0/mlx5_0/commands");
			initiators = counter(crowd.members[HUB], "peak_initiators");
		}
		trade(&crowd, member, 8);
	}
	/* Only if the adapter falls behind does the pool grow, by four commands for each. */
	if (!rank) {
		initiators = counter(crowd.members[HUB], "peak_initiators") - initiators;
		CHECK_THAT(initiators, <, 8);
		CHECK_EQUAL(fabric_counter("node0/mlx5_0/commands") - commands, 4 * initiators);
	}
	crowd_finish(&crowd);
}

/* The first peers fill the cap, and then each of the others is busy in turn. */
CASE(dc, a_busy_peer_takes_the_place_of_an_idle_one, ON_THE_FABRIC,
     .environment = {NO_SHM, "FI_KEEL_MAX_CONNECTIONS=4", "FI_KEEL_RC_THRESHOLD=32"})
{
	struct crowd crowd = crowd_start(1, 6);
	struct endpoint *own = crowd.members[crowd.first];

	for (size_t member = 1; member < crowd.size; member++)
		trade(&crowd, member, 8);
	for (size_t busy = crowd.size - 1; busy; busy--) {
		uint64_t moves = broadcast(0, counter(own, "moves_to_rc"));
		uint64_t by_dc = broadcast(0, counter(own, "dc_packets"));

		trade(&crowd, busy, 8);
		if (broadcast(0, counter(own, "dc_packets")) == by_dc)
			continue;
		for (size_t i = 0; broadcast(0, counter(own, "moves_to_rc")) == moves; i++)
			trade(&crowd, busy, i % 8 ? i % 300 : 40 * KIB);
	}
	exchange_with(&crowd, to_and_from_hub, 0);
	if (!rank) {
		CHECK_THAT(counter(own, "moves_to_rc"), >=, 3);
		CHECK_THAT(counter(own, "moves_to_dc"), >=, 3);
		CHECK_THAT(counter(own, "peak_connections"), <=, 4);
	}
	CHECK_EQUAL(total(&crowd, "idle_closes"), 0);
	CHECK_EQUAL(total(&crowd, "recoveries"), 0);
	crowd_finish(&crowd);
}

#define NEIGHBOUR 1
#define SILENT_PEERS 48
#define BURST 24 /* more than an SRQ holds */

static bool hub_to_silent_peers(size_t from, size_t to, int round, struct message *message)
{
	*message = (struct message){.length = 8, .seed = round * 100 + to, .tag = 1};
	return from == HUB && to != NEIGHBOUR;
}

/* The hub's messages to rank 1 stay stuck for minutes, and its neighbour's must pass meanwhile. */
static void pass_silent_peers(void (*silence)(pid_t), void (*revive)(pid_t))
{
	struct crowd crowd = crowd_start(2, SILENT_PEERS);
	pid_t silent = broadcast(1, getpid());
	struct exchange stuck[BURST];

	exchange_with(&crowd, to_and_from_hub, 0);
	quiet_barrier();
	if (!rank)
		silence(silent);
	else
		quiet_barrier();
	for (int round = 0; round < BURST; round++)
		stuck[round] = exchange_post(&crowd, hub_to_silent_peers, round);
	if (!rank) {
		for (int i = 0;
		     i < 100 || counter(crowd.members[HUB], "peak_initiators") <= SILENT_PEERS;
		     i++) {
			const struct message *message = MESSAGE(.length = i % 2 ? 8 : 64 * KIB);
			struct transfer *send =
				post_send(crowd_aim(&crowd, HUB, NEIGHBOUR), partner(), message);

			receive_message(crowd_aim(&crowd, NEIGHBOUR, HUB), partner(), message);
			finish_send(send);
		}
		CHECK_EQUAL(crowd_counter(&crowd, "recoveries"), 0);
		revive(silent);
		quiet_barrier();
	}
	for (int round = 0; round < BURST; round++)
		exchange_finish(&stuck[round], NULL);
	CHECK_EQUAL(total(&crowd, "peers_lost"), 0);
	crowd_finish(&crowd);
}

static void cut_off(pid_t process)
{
	(void)process;
	control("path-down node0 node1");
}

/* The initiators would wait for minutes before they tried again. */
static void reconnect(pid_t process)
{
	(void)process;
	control("path-up node0 node1");
	control("error-qp node0 dci");
}

static void resume(pid_t process)
{
	CHECK(fabric_counter("rnr_naks"));
	CHECK_OK(kill(process, SIGCONT));
}

#define ALL_ON_DC NO_SHM, SMALL_SRQ, PATIENT, "FI_KEEL_DC=always"

CASE(dc, a_dead_node_holds_nobody_up, ON_THE_FABRIC, .environment = {ALL_ON_DC})
{
	pass_silent_peers(cut_off, reconnect);
}

CASE(dc, stopped_peers_hold_nobody_up, ON_THE_FABRIC, .environment = {ALL_ON_DC})
{
	pass_silent_peers(stop_process, resume);
}
