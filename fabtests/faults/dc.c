/* SPDX-License-Identifier: BSD-2-Clause */
/* What only DC can do to a session: deliver late, and go on answering for a lane that has closed.
 */
#include <signal.h>
#include <unistd.h>

#include "fabric.h"
#include "workload.h"

#define ON_DC "FI_KEEL_DC=always"
#define ON_DC_IF_POSSIBLE "FI_KEEL_RC_PEERS=0"
#define SEQUENCE_NUMBERS 65536
#define BATCH 64

static void await_fabric_counter(const char *name, uint64_t least)
{
	step("waiting for %s", name);
	while (fabric_counter("%s", name) < least)
		spin_for(0.002);
}

static struct message numbered(uint64_t number)
{
	return (struct message){.length = 8, .seed = number, .call = CALL_INJECT};
}

/* Rank 0 sends the messages from `first` to `end`, and rank 1 checks them. */
static void stream(struct endpoint *endpoint, uint64_t first, uint64_t end)
{
	for (uint64_t number = first; number < end; number++) {
		struct message message = numbered(number);

		if (rank)
			receive_message(endpoint, 0, &message);
		else
			send_message(endpoint, 1, &message);
	}
	barrier();
}

/* The packet comes when its sequence number is the expected one again, so only its id tells. */
CASE(dc, a_late_packet_is_dropped, .seconds = 120, .environment = {ON_DC})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct message first = numbered(0);

	greet_partner(endpoint);
	CONTROL_TOGETHER("hold-dc 100 node0");
	if (!rank) {
		send_message(endpoint, 1, &first);
		await_fabric_counter("held_requests", 1);
		control("error-qp node0 dci");
		control("hold-dc 0 node0");
	} else {
		receive_message(endpoint, 0, &first);
	}
	stream(endpoint, 1, SEQUENCE_NUMBERS);
	CONTROL_TOGETHER("release-dc");
	await_fabric_counter("late_requests", 1);
	while (rank && !counter(endpoint, "late_packets"))
		spin();
	barrier();
	stream(endpoint, SEQUENCE_NUMBERS, SEQUENCE_NUMBERS + BATCH);
	CHECK(counter(endpoint, "recoveries"));
	check_partner_answers(endpoint);
}

/* The receiver's lane still stands, and the sender's registration is still cached. */
CASE(dc, a_buffer_that_was_given_back_is_not_received, .no_traffic = true,
     .environment = {ON_DC, SHORT_TIMEOUT, QUICK_RETRIES})
{
	const struct message *large = MESSAGE(.length = 256 * KIB, .tag = 7, .may_fail = true);
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *transfer = NULL;

	greet_partner(endpoint);
	if (!rank) {
		transfer = post_send(endpoint, 1, large);
		send_marker(endpoint, 1);
	} else {
		receive_marker(endpoint, 0);
	}
	/* The receiver must have nothing under way that would show it the outage. */
	spin_for(SHORT_TIMEOUT_SECONDS / 2.0);
	CONTROL_TOGETHER("path-down node0 node1");
	if (transfer) {
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, FI_ETIMEDOUT);
	}
	CONTROL_TOGETHER("path-up node0 node1");
	if (rank) {
		uint64_t bytes = fabric_counter("node1/%s/received_bytes", adapter_name(0));

		transfer = post_receive(endpoint, 0, large);
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, FI_ECONNREFUSED);
		CHECK_THAT(fabric_counter("node1/%s/received_bytes", adapter_name(0)) - bytes, >=,
			   large->length);
	}
	barrier();
	transfer_destroy(transfer);
}

/* Rank 0's close needs the ack in rank 1's DREQ, which the fabric keeps for longer than courtesy.
 */
CASE(dc, a_close_waits_for_the_dreq_that_acknowledges, .environment = {ON_DC, MANUAL_PROGRESS})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	stream(endpoint, 0, 3);
	CONTROL_TOGETHER("drop-ud 100");
	CONTROL_TOGETHER("lose-dc 100 node1");
	quiet_barrier();
	if (!rank) {
		sleep_milliseconds(1500);
		control("lose-dc 0 node1");
	} else {
		endpoint_close(endpoint);
	}
	quiet_barrier();
	if (!rank)
		endpoint_close(endpoint);
}

static void check_all_go_by_rc(void)
{
	struct workload *workload = workload_start(VIRTUAL_MODE);

	workload_round(workload);
	CHECK_EQUAL(counter(workload_endpoint(workload), "dc_packets"), 0);
	CHECK_EQUAL(counter(workload_endpoint(workload), "peak_connections"), ranks - 1);
	workload_finish(workload);
}

CASE(dc, that_fails_its_self_test_is_not_used, .environment = {ON_DC_IF_POSSIBLE})
{
	CONTROL_TOGETHER("lose-dc 100");
	check_all_go_by_rc();
	CHECK(sum_over_ranks(output_count("DC failed its self-test")));
}

/* Only node0 has it. */
CASE(dc, with_peers_without_dc, .ranks = 3, .environment = {ON_DC_IF_POSSIBLE})
{
	check_all_go_by_rc();
	CHECK_EQUAL(output_count("keel:"), 0);
}

static void go_on_after(const char *fault)
{
	struct workload *workload = workload_start(VIRTUAL_MODE);
	struct endpoint *endpoint = workload_endpoint(workload);
	uint64_t packets;

	workload_post(workload);
	if (!rank)
		control("%s", fault);
	workload_complete(workload);
	workload_round(workload);
	packets = counter(endpoint, "dc_packets");
	workload_round(workload);
	CHECK_THAT(counter(endpoint, "dc_packets"), >, packets);
	CHECK(counter(endpoint, "recoveries"));
	CHECK_EQUAL(counter(endpoint, "peak_connections"), 0);
	workload_finish(workload);
}

/* DC needs equal MTUs, which this topology lacks. */
CASE(dc, goes_on_after_a_new_gid_on_roce, .environment = {ON_DC, QUICK_RETRIES, "FI_KEEL_MTU=1024"})
{
	go_on_after("move-gid node0/mlx5_0:1 3 7");
}

CASE(dc, goes_on_when_one_of_two_adapters_dies, .environment = {ON_DC, QUICK_RETRIES})
{
	go_on_after("kill-adapter node0/mlx5_0");
}

/* The reads make the peer busy while it cannot answer a handshake. */
CASE(dc, a_stopped_peer_is_not_moved,
     .environment = {ON_DC_IF_POSSIBLE, SHORT_TIMEOUT, "FI_KEEL_RC_THRESHOLD=16"})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	struct region *region = region_share(endpoint, 64 * KIB, REMOTE_ACCESS);
	struct target target = target_in(region, partner(), 0, 64 * KIB, 1);
	const struct message *message = MESSAGE(.length = 64 * KIB);
	pid_t silent = broadcast(1, getpid());

	pattern_fill(region->bytes, message->length, message_seed(message), 0);
	greet_partner(endpoint);
	barrier();
	if (!rank) {
		stop_process(silent);
		for (int i = 0; i < 20; i++)
			finish_read(post_read(endpoint, &target, message));
		spin_for(1.5 * SHORT_TIMEOUT_SECONDS);
		finish_read(post_read(endpoint, &target, message));
		CHECK_OK(kill(silent, SIGCONT));
		while (!counter(endpoint, "moves_to_rc"))
			finish_read(post_read(endpoint, &target, message));
	}
	barrier();
	check_partner_answers(endpoint);
	region_destroy(region);
}

/* The path stands for a peer that has exited without closing its endpoint. */
CASE(dc, a_close_needs_no_peer_that_has_long_had_all, .no_traffic = true,
     .environment = {ON_DC, QUICK_RETRIES, MANUAL_PROGRESS})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	stream(endpoint, 0, 3);
	while (rank && !counter(endpoint, "acks_sent"))
		spin();
	wait_for_idle_adapters();
	CONTROL_TOGETHER("path-down node0 node1");
	endpoint_close(endpoint);
}
