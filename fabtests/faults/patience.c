/* SPDX-License-Identifier: BSD-2-Clause */
/* Silence is not death: live peers that a careless count of the timeout would give up. */
#include <signal.h>
#include <unistd.h>

#include <rdma/fi_tagged.h>

#include "fabric.h"

#define IMPATIENT SHORT_TIMEOUT, QUICK_RETRIES, "FI_KEEL_SRQ_SIZE=8"

/* The timeout, after a check that comes up to half of it late. */
#define LONG_SILENCE (2.0 * SHORT_TIMEOUT_SECONDS)

static void fail_queue_pair(struct endpoint *endpoint)
{
	uint64_t before = counter(endpoint, "recoveries");

	control("error-qp node%d rc", rank);
	while (counter(endpoint, "recoveries") == before) {
		CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
		spin_for(0.01);
	}
}

/* Rank 1 computes, and rank 2 keeps its SRQ full. So nothing of rank 0's completes in between. */
CASE(patience, two_faults_far_apart_with_a_busy_peer, .ranks = 3,
     .environment = {IMPATIENT, MANUAL_PROGRESS})
{
	const struct message *message = MESSAGE(.length = 8, .call = CALL_INJECT);
	struct endpoint *endpoint = endpoint_start(SETUP());
	pid_t busy = broadcast(1, getpid());
	const int count = 40;

	for (int sender = 0; sender < ranks; sender += 2) {
		if (rank == sender)
			send_marker(endpoint, 1);
		else if (rank == 1)
			receive_marker(endpoint, sender);
	}
	barrier();
	quiet_barrier();
	for (int i = 0; rank != 1 && i < count; i++)
		send_message(endpoint, 1, message);
	if (!rank) {
		fail_queue_pair(endpoint);
		/* From here on not even its service thread takes a packet. */
		stop_process(busy);
		spin_for(LONG_SILENCE);
		CHECK(fabric_counter("rnr_naks"));
		CHECK_OK(kill(busy, SIGCONT));
		fail_queue_pair(endpoint);
	}
	quiet_barrier();
	for (int i = 0; rank == 1 && i < 2 * count; i++)
		receive_message(endpoint, i % 2 * 2, message);
	CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
}

static struct endpoint *connect_and_pull_the_cable(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	wait_for_idle_adapters();
	CONTROL_TOGETHER("port-down node1");
	return endpoint;
}

CASE(patience, an_idle_outage_does_no_harm, .environment = {IMPATIENT})
{
	struct endpoint *endpoint = connect_and_pull_the_cable();

	spin_for(LONG_SILENCE);
	CHECK(fabric_counter("error_cqes"));
	CONTROL_TOGETHER("port-up node1");
	check_partner_answers(endpoint);
	CHECK(counter(endpoint, "recoveries"));
}

/* However long the outage has lasted, an operation gets the whole timeout. */
CASE(patience, a_send_late_in_an_outage, .environment = {IMPATIENT})
{
	struct endpoint *endpoint = connect_and_pull_the_cable();
	struct transfer *send;
	double start;

	spin_for(0.9 * SHORT_TIMEOUT_SECONDS);
	if (!rank) {
		start = seconds_now();
		send = post_send(endpoint, 1,
				 MESSAGE(.flags = FI_DELIVERY_COMPLETE, .may_fail = true));
		while (!send->operation.done)
			spin_for(0.01);
		CHECK_EQUAL(send->operation.entry.err, FI_ETIMEDOUT);
		CHECK(seconds_now() - start >= SHORT_TIMEOUT_SECONDS);
		transfer_destroy(send);
	}
	quiet_barrier();
	/* Rank 1 has needed nothing, and so still counts as connected. */
	CHECK_EQUAL(counter(endpoint, "peers_lost"), !rank);
}

/* Each attempt has a higher epoch, so rank 1's first SOLICIT looks like a stale one. */
CASE(patience, a_peer_that_was_solicited_in_vain_can_connect, .environment = {IMPATIENT})
{
	const struct message *message = MESSAGE(.length = 8, .flags = FI_DELIVERY_COMPLETE);
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *receive;

	CONTROL_TOGETHER("path-down node0 node1");
	if (!rank) {
		receive = post_marker_receive(endpoint, 1);
		await_output("waits for a message from");
		spin_for(SHORT_TIMEOUT_SECONDS / 2.0);
		cancel_receive(receive);
		spin_for(1.5 * SHORT_TIMEOUT_SECONDS);
		control("heal");
	}
	quiet_barrier();
	if (rank)
		send_message(endpoint, 0, message);
	else
		finish_receive(post_receive(endpoint, ANY_RANK, MESSAGE(.length = 8)), 1, message);
}

/* Rank 1 stands at a breakpoint before its first message. */
CASE(stopped, before_the_first_contact, .environment = {IMPATIENT})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	pid_t silent = broadcast(1, getpid());
	struct transfer *receive = NULL;
	bool on_fabric = options.sides[0].path != FI_KEEL_PATH_SHM;

	quiet_barrier();
	if (!rank) {
		stop_process(silent);
		receive = post_marker_receive(endpoint, 1);
		if (on_fabric)
			await_output("waits for a message from");
		spin_for(LONG_SILENCE);
		CHECK_EQUAL(output_count("keel: "), on_fabric);
		if (on_fabric)
			CHECK_OUTPUT("node0", "waits for a message from", "AV index 1");
		CHECK_OK(kill(silent, SIGCONT));
	}
	quiet_barrier();
	if (rank)
		send_marker(endpoint, 0);
	else
		finish_marker_receive(receive, 1);
	check_partner_answers(endpoint);
}
