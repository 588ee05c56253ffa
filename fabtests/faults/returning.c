/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer that comes back after it was given up, and after all memory of it was freed. */
#include <signal.h>
#include <unistd.h>

#include <rdma/fi_tagged.h>

#include "fabric.h"

#define MESSAGES 3

static const struct message message = {.length = 8, .call = CALL_INJECT};

static void give_up_and_forget(struct endpoint *endpoint, pid_t stopped)
{
	struct transfer *send;

	stop_process(stopped);
	control("error-qp node0 rc");
	control("error-qp node1 rc");
	/* Only a peer that an operation needs is given up. */
	endpoint_insert(endpoint, 1);
	send = post_send(endpoint, 1, MESSAGE(.flags = FI_DELIVERY_COMPLETE, .may_fail = true));
	while (!send->operation.done)
		spin_for(0.01);
	CHECK_EQUAL(send->operation.entry.err, FI_ETIMEDOUT);
	transfer_destroy(send);
	CHECK_OK(fi_av_remove(endpoint->av, &endpoint->peers[1], 1, 0));
	endpoint->peers[1] = FI_ADDR_NOTAVAIL;
	while (!counter(endpoint, "peers_reclaimed"))
		spin_for(0.01);
	CHECK_OK(kill(stopped, SIGCONT));
}

static int unacknowledged = MESSAGES;

/* Rank 1 cannot know that they have arrived. */
static void on_lost_inject(struct operation *operation, const struct fi_cq_err_entry *entry,
			   fi_addr_t source)
{
	(void)source;
	CHECK_EQUAL(entry->err, FI_ECONNREFUSED);
	CHECK(unacknowledged--);
	operation->done = !unacknowledged;
}

/* Rank 1's messages are not acknowledged yet, so a new connection would bring them again. */
CASE(returning, is_refused, .environment = {SHORT_TIMEOUT, MANUAL_PROGRESS})
{
	struct endpoint *endpoint = endpoint_open(SETUP());
	pid_t sender = broadcast(1, getpid());
	static struct operation lost_injects = {.may_fail = true, .on_entry = on_lost_inject};
	struct transfer *repeat = NULL;

	endpoint->remote_event = &lost_injects;
	endpoint_exchange(endpoint);
	if (rank)
		endpoint_insert(endpoint, 0);
	for (int i = 0; i < MESSAGES; i++) {
		if (rank)
			send_message(endpoint, 0, &message);
		else
			receive_message(endpoint, ANY_RANK, &message);
	}
	path_check(endpoint);
	quiet_barrier();
	if (!rank) {
		repeat = post_receive(endpoint, ANY_RANK,
				      MESSAGE(.length = message.length, .may_fail = true));
		give_up_and_forget(endpoint, sender);
	}
	quiet_barrier();
	while (rank && peer_state(endpoint, 0).state != FI_KEEL_PEER_LOST &&
	       !counter(endpoint, "recoveries"))
		spin();
	if (rank)
		await(&lost_injects);
	barrier();
	CHECK_EQUAL(counter(endpoint, "recoveries"), 0);
	if (rank)
		CHECK_RETURNS(fi_tinject(endpoint->ep, "", 0, address_of(endpoint, 0), 0),
			      -FI_ECONNREFUSED);
	else
		cancel_receive(repeat);
}
