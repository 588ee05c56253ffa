/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that are silent for longer than the timeout, and alive. These hold on either transport. */
#include <signal.h>
#include <unistd.h>

#include "fabric.h"

#define MESSAGES 40

static struct message numbered(int index)
{
	return (struct message){
		.length = index % 8 ? 100 : 200 * KIB, .tag = index, .flags = FI_DELIVERY_COMPLETE};
}

/* Rank 0 waits on rank 1 with a directed receive and `count` sends, more than its SRQ holds. */
static void outwait(bool stop, int count)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	pid_t silent = broadcast(1, getpid());
	struct transfer *sends[MESSAGES] = {0}, *receive = NULL;
	struct message message;

	greet_partner(endpoint);
	quiet_barrier();
	if (!rank) {
		if (stop)
			stop_process(silent);
		receive = post_marker_receive(endpoint, 1);
		for (int i = 0; i < count; i++) {
			message = numbered(i);
			sends[i] = post_send(endpoint, 1, &message);
		}
		spin_for(2.5 * SHORT_TIMEOUT_SECONDS);
		CHECK_EQUAL(peer_state(endpoint, 1).state, FI_KEEL_PEER_CONNECTED);
		CHECK_OK(kill(silent, SIGCONT));
	}
	quiet_barrier();
	for (int i = 0; i < count; i++) {
		message = numbered(i);
		if (rank)
			receive_message(endpoint, 0, &message);
		else
			finish_send(sends[i]);
	}
	if (rank)
		send_marker(endpoint, 0);
	else
		finish_marker_receive(receive, 1);
	CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
	CHECK_EQUAL(counter(endpoint, "recoveries"), 0);
	if (count && over_fabric(endpoint, partner()))
		CHECK(fabric_counter("rnr_naks"));
}

#define IMPATIENT SHORT_TIMEOUT, QUICK_RETRIES, "FI_KEEL_SRQ_SIZE=8"

CASE(stopped, in_a_debugger, .environment = {IMPATIENT})
{
	outwait(true, MESSAGES);
}

CASE(stopped, with_nothing_outstanding, .environment = {IMPATIENT})
{
	outwait(true, 0);
}

CASE(stopped, by_a_long_computation, .environment = {IMPATIENT, MANUAL_PROGRESS})
{
	outwait(false, MESSAGES);
}
