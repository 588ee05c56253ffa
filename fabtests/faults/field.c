/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Failures that users of other stacks have reported. recovery.c, messages.c and many_hosts.c have
 * more, and docs/reliability.md describes them.
 */
#include "fabric.h"
#include "workload.h"

#define BURST 200

CASE(field, first_port_down)
{
	struct workload *workload = workload_start(VIRTUAL_MODE);

	check_port(workload_endpoint(workload), partner(), 0, 2);
	workload_finish(workload);
}

/* Host 1 loses its only adapter. Both sides must get an error, and each must name that host. */
static void lose_the_adapter(const char *manner)
{
	const struct message *message = MESSAGE(.length = MIB, .may_fail = true);
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *send, *receive;
	ssize_t result;

	greet_partner(endpoint);
	path_check(endpoint);
	receive = post_receive(endpoint, partner(), message);
	CONTROL_TOGETHER("kill-adapter node1 %s", manner);
	send = transfer_create_outgoing(endpoint, message);
	result = try_send(send, partner());
	CHECK(result != -FI_EAGAIN);
	while (!receive->operation.done || (!result && !send->operation.done))
		spin_for(0.01);
	CHECK(receive->operation.entry.err);
	CHECK(result || send->operation.entry.err);
	CHECK_OUTPUT("node1", adapter_name(0));
	/* A command that times out gives EBUSY, which is no lack of memory. */
	CHECK(!FIND_OUTPUT("memory"));
	transfer_destroy(send);
	transfer_destroy(receive);
}

CASE(field, first_port_down_and_firmware_hangs, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	lose_the_adapter("silent");
}

CASE(field, first_port_down_and_fatal_error, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	lose_the_adapter("");
}

/* Two ranks on each of two hosts burst at each other before any receive is posted. */
CASE(field, tiny_shared_queue, .ranks = 4, .seconds = 40, .environment = {"FI_KEEL_SRQ_SIZE=4"})
{
	static struct transfer *sends[MAX_RANKS][BURST];
	struct endpoint *endpoint = endpoint_start(SETUP());

	for (int i = 0; i < BURST; i++)
		for (int peer = 0; peer < ranks; peer++)
			sends[peer][i] =
				post_send(endpoint, peer, MESSAGE(.length = 50 * i, .tag = i));
	for (int i = 0; i < BURST; i++)
		for (int peer = 0; peer < ranks; peer++)
			receive_message(endpoint, peer, MESSAGE(.length = 50 * i, .tag = i));
	for (int i = 0; i < BURST; i++)
		for (int peer = 0; peer < ranks; peer++)
			finish_send(sends[peer][i]);
	/* The queue did run dry, and was refilled. */
	CHECK(fabric_counter("rnr_naks"));
	CHECK_THAT(counter(endpoint, "srq_refills"), >=, BURST / 4);
	CHECK(counter(endpoint, "shm_packets"));
}

CASE(field, link_layer_unspecified)
{
	struct workload *workload = workload_start(VIRTUAL_MODE);

	check_port(workload_endpoint(workload), partner(), 0, 1);
	workload_finish(workload);
}
