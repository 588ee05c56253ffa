/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that do not poll hold bounce buffers, and must not stall the messages to others. */
#include <signal.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "fabric.h"

enum {
	SENDER,
	HOLDER,
	OTHER,
	RANKS,
};

/* A pool starts with 64 buffers, and a peer's window has 128 packets. */
#define MORE_THAN_A_POOL 100

static const struct message bounced = {.length = KIB, .call = CALL_INJECT};

static void connect_sender(struct endpoint *endpoint)
{
	for (int peer = HOLDER; peer < RANKS; peer++) {
		if (rank == SENDER) {
			send_marker(endpoint, peer);
			receive_marker(endpoint, peer);
		} else if (rank == peer) {
			receive_marker(endpoint, SENDER);
			send_marker(endpoint, SENDER);
		}
	}
	barrier();
}

static void pass_to(struct endpoint *endpoint, int receiver, int count)
{
	step("%d messages to rank %d", count, receiver);
	for (int i = 0; i < count; i++) {
		if (rank == SENDER)
			send_message(endpoint, receiver, &bounced);
		else if (rank == receiver)
			receive_message(endpoint, SENDER, &bounced);
	}
}

/* Returns how many were accepted. */
static int fill(struct endpoint *endpoint, fi_addr_t holder)
{
	struct transfer *send = transfer_create_outgoing(endpoint, &bounced);
	const struct iovec *data = send->buffer.pieces;
	ssize_t result = 0;
	int count = 0;

	while (!result && count < MORE_THAN_A_POOL) {
		/* So that it is never the send queue that is full. */
		wait_for_idle_adapters();
		progress();
		result = fi_tinject(endpoint->ep, data->iov_base, data->iov_len, holder, 0);
		count += !result;
	}
	CHECK(!result || result == -FI_EAGAIN);
	transfer_destroy(send);
	return count;
}

/* Returns how many messages the holder got while it was stopped. */
static int pass_a_stopped_holder(struct endpoint *endpoint)
{
	pid_t holder = broadcast(HOLDER, getpid());
	int held = 0;

	quiet_barrier();
	if (rank == SENDER) {
		stop_process(holder);
		held = fill(endpoint, endpoint->peers[HOLDER]);
	}
	pass_to(endpoint, OTHER, MORE_THAN_A_POOL);
	if (rank == SENDER)
		CHECK_OK(kill(holder, SIGCONT));
	held = (int)quiet_broadcast(SENDER, held);
	for (int i = 0; rank == HOLDER && i < held; i++)
		receive_message(endpoint, SENDER, &bounced);
	return held;
}

CASE(bounce, pool_grows_after_one_of_two_adapters_died, .ranks = RANKS,
     .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	connect_sender(endpoint);
	CONTROL_TOGETHER("kill-adapter node%d/%s", SENDER, adapter_name(0));
	connect_sender(endpoint);
	CHECK_EQUAL(pass_a_stopped_holder(endpoint), MORE_THAN_A_POOL);
}

CASE(bounce, one_peer_cannot_take_a_pool_that_cannot_grow, .ranks = RANKS)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	connect_sender(endpoint);
	CONTROL_TOGETHER("fail-registrations 100");
	CHECK_THAT(pass_a_stopped_holder(endpoint), <, MORE_THAN_A_POOL);
}

#define HOLDERS 24

/* Together they take every buffer. Their application computes, so its service thread must help. */
CASE(bounce, nor_can_many_peers, .ranks = RANKS, .environment = {"FI_KEEL_SRQ_SIZE=64"})
{
	struct endpoint *endpoint = endpoint_start(SETUP()), *holders[HOLDERS] = {0};
	fi_addr_t addresses[HOLDERS];
	int held[HOLDERS] = {0}, total = 0;

	connect_sender(endpoint);
	for (size_t i = 0; i < HOLDERS; i++) {
		struct address own = {0}, all[RANKS];

		if (rank == HOLDER) {
			holders[i] = endpoint_open(SETUP(.domain_of = endpoint));
			own.length = sizeof(own.bytes);
			CHECK_OK(fi_getname(&holders[i]->ep->fid, own.bytes, &own.length));
		}
		gather(&own, all, sizeof(own));
		if (rank == SENDER) {
			CHECK_RETURNS(fi_av_insert(endpoint->av, all[HOLDER].bytes, 1,
						   &addresses[i], 0, NULL),
				      1);
			POST(fi_tinject(endpoint->ep, NULL, 0, addresses[i], 0));
		} else if (rank == HOLDER) {
			receive_message(holders[i], ANY_RANK, MESSAGE(.length = 0));
		}
	}
	CONTROL_TOGETHER("fail-registrations 100");
	quiet_barrier();
	for (size_t i = 0; rank == SENDER && i < HOLDERS; i++)
		total += held[i] = fill(endpoint, addresses[i]);
	CHECK(rank != SENDER || total >= HOLDERS);
	pass_to(endpoint, OTHER, MORE_THAN_A_POOL);
	for (size_t i = 0; i < HOLDERS; i++)
		for (uint64_t left = quiet_broadcast(SENDER, held[i]); rank == HOLDER && left;
		     left--)
			receive_message(holders[i], ANY_RANK, &bounced);
}
