/* SPDX-License-Identifier: BSD-2-Clause */
/* One fault at a time, on hosts that have no second port. */
#include <pthread.h>

#include "handshake.h"
#include "workload.h"

/* Long enough for several attempts to reconnect. */
#define OUTAGE_MILLISECONDS 300

static void check_recovered(struct workload *workload)
{
	workload_round(workload);
	CHECK(counter(workload_endpoint(workload), "recoveries"));
	workload_finish(workload);
}

/* Posting may block in an outage, so a thread mends the fabric, once an adapter has given up. */
static void *mend_later(void *command)
{
	while (!fabric_counter("error_cqes"))
		sleep_milliseconds(10);
	sleep_milliseconds(OUTAGE_MILLISECONDS);
	control("%s", (const char *)command);
	return NULL;
}

static void round_in_outage(struct workload *workload, const char *fault, const char *cure)
{
	pthread_t mender = 0;

	if (!rank)
		CHECK_EQUAL(fabric_counter("error_cqes"), 0);
	CONTROL_TOGETHER("%s", fault);
	if (!rank)
		CHECK_OK(pthread_create(&mender, NULL, mend_later, (void *)cure));
	workload_round(workload);
	if (!rank)
		CHECK_OK(pthread_join(mender, NULL));
}

static void ride_out(const char *fault, const char *cure)
{
	struct workload *workload = workload_start(VIRTUAL_MODE);

	round_in_outage(workload, fault, cure);
	check_recovered(workload);
}

CASE(recovery, pulled_cable, .environment = {QUICK_RETRIES})
{
	ride_out("port-down node0", "port-up node0");
}

/* An outage that outlasts the adapter's retries. */
CASE(field, long_outage, .environment = {QUICK_RETRIES})
{
	char *line;

	ride_out("path-down node0 node1", "heal");
	line = FIND_OUTPUT("node0", "node1", "reconnected", "retry counter exceeded", "0x81");
	CHECK(sum_over_ranks(line != NULL));
	free(line);
}

/* What was sent has arrived, and the sender cannot know. */
CASE(recovery, only_acknowledgements_lost, .environment = {QUICK_RETRIES})
{
	ride_out("lose-acks 100", "heal");
	CHECK(fabric_counter("duplicates"));
}

/* Handshakes pass and data does not, so every recovery is followed by another. */
CASE(recovery, only_data_lost, .environment = {QUICK_RETRIES})
{
	ride_out("lose-data 100", "heal");
}

CASE(recovery, handshake_queue_pair_fails_too, .environment = {QUICK_RETRIES})
{
	struct workload *workload = workload_start(VIRTUAL_MODE);

	CONTROL_TOGETHER("error-qp node0 ud");
	CONTROL_TOGETHER("error-qp node0 rc");
	check_recovered(workload);
}

CASE(recovery, handshakes_lost_repeated_and_reordered, .seconds = 60,
     .environment = {QUICK_RETRIES})
{
	struct workload *workload;

	CONTROL_TOGETHER("drop-ud 20");
	CONTROL_TOGETHER("duplicate-ud 50");
	CONTROL_TOGETHER("reorder-ud 50");
	workload = workload_start(VIRTUAL_MODE);
	for (int i = 0; i < 8; i++) {
		workload_post(workload);
		CONTROL_TOGETHER("error-qp node%d rc", i % 2);
		workload_complete(workload);
		workload_round(workload);
	}
	check_recovered(workload);
}

CASE(recovery, fault_at_each_handshake_step, .seconds = 40, .environment = {QUICK_RETRIES})
{
	const struct message *message = MESSAGE(.length = 100, .flags = FI_DELIVERY_COMPLETE);

	for (enum handshake_step last = SOLICIT_ARRIVED; last < HANDSHAKE_STEPS; last++) {
		/* The active side has no queue pair until REQ arrives. */
		for (int struck = last == SOLICIT_ARRIVED; struck < ranks; struck++) {
			struct endpoint *endpoint = endpoint_start(SETUP());
			struct transfer *send = handshake_hold(endpoint, 0, 1, last, message);

			step("node%d's queue pair fails after message %d", struck, last);
			CONTROL_TOGETHER("error-qp node%d rc", struck);
			CONTROL_TOGETHER("heal");
			if (rank)
				receive_message(endpoint, 0, message);
			else
				finish_send(send);
			greet_partner(endpoint);
			endpoint_finish_all();
		}
	}
}

/* Either side may be the one whose address is no longer what its peer was given. */
CASE(recovery, new_lid, .environment = {QUICK_RETRIES})
{
	for (int host = 0; host < ranks; host++) {
		struct workload *workload = workload_start(VIRTUAL_MODE);

		CONTROL_TOGETHER("port-down node%d", host);
		CONTROL_TOGETHER("set-lid node%d %d", host, 100 + host);
		CONTROL_TOGETHER("port-up node%d", host);
		check_recovered(workload);
		if (rank != host)
			CHECK_EQUAL(qp_attribute(host, "remote_lid"), 100 + host);
		endpoint_finish_all();
	}
}

/* The side that has something to send holds the stale address, and the other sends no SOLICIT. */
CASE(recovery, new_lid_of_a_sleeping_receiver, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	quiet_barrier();
	if (!rank) {
		control("set-lid node1 100");
		send_marker(endpoint, 1);
		while (!counter(endpoint, "recoveries"))
			spin();
	}
	quiet_barrier();
	if (rank)
		receive_marker(endpoint, 0);
}

static int gid_index_in_use(void)
{
	return (int)qp_attribute(partner(), "gid_index");
}

CASE(recovery, roce_gid_moves, .environment = {QUICK_RETRIES})
{
	struct workload *workload = workload_start(VIRTUAL_MODE);
	int old = gid_index_in_use();

	barrier();
	control("port-down node%d", rank);
	control("move-gid node%d %d %d", rank, old, 7 + rank);
	control("port-up node%d", rank);
	/* Another of the port's GIDs may serve for a moment. */
	do
		workload_round(workload);
	while (sum_over_ranks(gid_index_in_use() != 7 + rank));
	check_recovered(workload);
}

/* The sender makes no libfabric call between its last inject and the arrival of them all. */
static void inject_and_sleep(uint64_t most)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	uint64_t count = 0;

	greet_partner(endpoint);
	CONTROL_TOGETHER("path-down node0 node1");
	for (ssize_t result = 0; !rank && !result && count < most; count += !result) {
		struct transfer *send = transfer_create_outgoing(
			endpoint,
			MESSAGE(.length = 1 + count % 64 * 60, .tag = count, .call = CALL_INJECT));

		result = try_send(send, 1);
		CHECK(!result || (result == -FI_EAGAIN && count));
		transfer_destroy(send);
	}
	count = quiet_broadcast(0, count);
	if (rank) {
		while (!fabric_counter("node0/%s/error_cqes", adapter_name(0)))
			spin_for(0.01);
		control("port-down node0");
		spin_for(OUTAGE_MILLISECONDS / 1000.0);
		control("port-up node0");
		control("heal");
	}
	for (uint64_t i = 0; rank && i < count; i++) {
		step("message %ju of %ju", (uintmax_t)i, (uintmax_t)count);
		finish_receive(
			post_receive(endpoint, 0, MESSAGE(.length = 4 * KIB, .ignore = ~0ULL)), 0,
			MESSAGE(.length = 1 + i % 64 * 60, .tag = i));
	}
	quiet_barrier();
	if (!rank)
		CHECK_THAT(counter(endpoint, "replayed_packets"), >=, count);
}

CASE(recovery, sender_injects_and_sleeps, .environment = {"FI_KEEL_ACK_TIMEOUT=14"})
{
	inject_and_sleep(1);
}

CASE(recovery, sender_fills_its_window_and_sleeps, .environment = {"FI_KEEL_ACK_TIMEOUT=14"})
{
	inject_and_sleep(UINT64_MAX);
}

CASE(recovery, both_sides_asleep, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	char *line = NULL;

	greet_partner(endpoint);
	quiet_barrier();
	if (!rank)
		control("error-qp node0 rc");
	while (!rank && !(line = FIND_OUTPUT("reconnected")))
		sleep_milliseconds(5);
	free(line);
	quiet_barrier();
	CHECK_EQUAL(counter(endpoint, "recoveries"), 1);
	CHECK_EQUAL(peer_state(endpoint, partner()).recoveries, 1);
	greet_partner(endpoint);
}
