/* SPDX-License-Identifier: BSD-2-Clause */
/* Firmware that refuses commands for a while is busy, not dead. */
#include <pthread.h>

#include "fabric.h"
#include "workload.h"

static void check_nothing_given_up(struct endpoint *endpoint)
{
	CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
	CHECK(!FIND_OUTPUT("has failed"));
	CHECK(!FIND_OUTPUT("verbs"));
	CHECK(!FIND_OUTPUT("cannot show"));
}

static void *heal_later(void *milliseconds)
{
	sleep_milliseconds((int)(intptr_t)milliseconds);
	control("heal");
	return NULL;
}

/* The body's calls may block, so a thread ends the refusals. */
static pthread_t refuse_for(int milliseconds)
{
	pthread_t healer = 0;

	CONTROL_TOGETHER("busy-firmware 100");
	if (!rank)
		CHECK_OK(pthread_create(&healer, NULL, heal_later, (void *)(intptr_t)milliseconds));
	return healer;
}

static void await_healing(pthread_t healer)
{
	if (!rank)
		CHECK_OK(pthread_join(healer, NULL));
	barrier();
}

/* All ranks of a node open their adapter at once. */
CASE(firmware, is_busy_at_start_up)
{
	pthread_t healer = refuse_for(300);
	struct endpoint *endpoint = endpoint_start(SETUP());

	await_healing(healer);
	check_partner_answers(endpoint);
	check_nothing_given_up(endpoint);
}

CASE(firmware, is_busy_at_the_first_contact, .environment = {SHORT_TIMEOUT})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	pthread_t healer = refuse_for(300);

	check_partner_answers(endpoint);
	await_healing(healer);
	check_nothing_given_up(endpoint);
}

/*
 * It lasts long enough to be named, and longer than the other rank would wait for a silent peer.
 * The busy rank keeps the default timeout, for which it puts up with its only adapter.
 */
static void be_busy_in_a_recovery(int busy)
{
	struct endpoint *endpoint;
	const struct message *message = MESSAGE(.length = 100, .flags = FI_DELIVERY_COMPLETE);
	struct transfer *send = NULL;

	if (rank == busy)
		unsetenv("FI_KEEL_PEER_TIMEOUT");
	endpoint = endpoint_start(SETUP());
	check_partner_answers(endpoint);
	CONTROL_TOGETHER("busy-firmware 100 node%d", busy);
	CONTROL_TOGETHER("error-qp node0 rc");
	if (!rank)
		send = post_send(endpoint, 1, message);
	if (rank == busy) {
		await_output("is busy");
		spin_for(0.3);
		control("heal");
	}
	quiet_barrier();
	if (rank)
		receive_message(endpoint, 0, message);
	else
		finish_send(send);
	/* The message may have overtaken the handshake's last step. */
	check_partner_answers(endpoint);
	CHECK_EQUAL(output_count("is busy"), rank == busy);
	CHECK(counter(endpoint, "recoveries"));
	check_nothing_given_up(endpoint);
}

CASE(firmware, of_the_sender_is_busy_for_long, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	be_busy_in_a_recovery(0);
}

CASE(firmware, of_the_receiver_is_busy_for_long, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	be_busy_in_a_recovery(1);
}

/* Any command may be the one that is refused: at start-up, in a recovery, or after an event. */
CASE(firmware, refuses_now_and_then, .seconds = 60, .environment = {QUICK_RETRIES})
{
	static const char *const faults[][2] = {
		{"error-qp node0 rc"},
		{"port-down node1", "port-up node1"},
		{"error-qp node0 ud", "error-qp node1 rc"},
	};

	/* One of libfabric's own providers crashes if a command fails while it is loaded. */
	endpoint_close(endpoint_open(SETUP()));
	CONTROL_TOGETHER("busy-firmware 30");
	for (int start = 0; start < 4; start++) {
		struct workload *workload = workload_start(VIRTUAL_MODE);

		for (size_t i = 0; i < COUNT_OF(faults); i++) {
			for (size_t j = 0; j < 2 && faults[i][j]; j++)
				CONTROL_TOGETHER("%s", faults[i][j]);
			workload_round(workload);
		}
		check_nothing_given_up(workload_endpoint(workload));
		workload_finish(workload);
		endpoint_finish_all();
	}
}

/* After the timeout the adapter is retired, but not for good. */
CASE(firmware, of_one_of_two_adapters_comes_back, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	struct workload *workload;
	struct endpoint *endpoint;

	cut_second_adapters_off();
	workload = workload_start(OFFSET_MODE);
	endpoint = workload_endpoint(workload);
	CONTROL_TOGETHER("heal");
	CONTROL_TOGETHER("busy-firmware 100 node0/%s", adapter_name(0));
	CONTROL_TOGETHER("error-qp node0/%s rc", adapter_name(0));
	workload_round(workload);
	if (!rank)
		check_port(endpoint, 1, 1, 1);
	CONTROL_TOGETHER("heal");
	while (sum_over_ranks(!uses_port(endpoint, partner(), 0, 1)))
		spin_for(0.05);
	workload_round(workload);
	CHECK_EQUAL(output_count("carries out commands again"), !rank);
	workload_finish(workload);
}
