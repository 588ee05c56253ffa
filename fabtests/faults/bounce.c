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

/* Further endpoints of one rank. */
struct holders {
	struct endpoint *endpoints[HOLDERS];
	fi_addr_t addresses[HOLDERS];
	int held[HOLDERS];
};

static void connect_holder(struct endpoint *endpoint, struct holders *holders, size_t index)
{
	struct address own = {.length = sizeof(own.bytes)}, all[RANKS];
	fi_addr_t *address = &holders->addresses[index];
	struct endpoint *holder = NULL;

	if (rank == HOLDER) {
		holder = holders->endpoints[index] = endpoint_open(SETUP(.domain_of = endpoint));
		CHECK_OK(fi_getname(&holder->ep->fid, own.bytes, &own.length));
	}
	gather(&own, all, sizeof(own));
	if (holder) {
		receive_message(holder, ANY_RANK, MESSAGE(.length = 0));
	} else if (rank == SENDER) {
		CHECK_RETURNS(fi_av_insert(endpoint->av, all[HOLDER].bytes, 1, address, 0, NULL),
			      1);
		POST(fi_tinject(endpoint->ep, NULL, 0, *address, 0));
	}
}

/* From here on the pool cannot grow, and the holders' application computes. */
static void connect_holders(struct endpoint *endpoint, struct holders *holders)
{
	connect_sender(endpoint);
	for (size_t i = 0; i < HOLDERS; i++)
		connect_holder(endpoint, holders, i);
	CONTROL_TOGETHER("fail-registrations 100");
	quiet_barrier();
}

/* Together they take every buffer, so their service thread must help. */
CASE(bounce, nor_can_many_peers, .ranks = RANKS, .environment = {"FI_KEEL_SRQ_SIZE=64"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct holders holders = {0};

	connect_holders(endpoint, &holders);
	for (size_t i = 0; rank == SENDER && i < HOLDERS; i++)
		holders.held[i] = fill(endpoint, holders.addresses[i]);
	pass_to(endpoint, OTHER, MORE_THAN_A_POOL);
	for (size_t i = 0; i < HOLDERS; i++)
		for (uint64_t left = quiet_broadcast(SENDER, holders.held[i]);
		     rank == HOLDER && left; left--)
			receive_message(holders.endpoints[i], ANY_RANK, &bounced);
}

static void on_lost_inject(struct operation *operation, const struct fi_cq_err_entry *entry,
			   fi_addr_t source)
{
	(void)operation;
	(void)source;
	CHECK_EQUAL(entry->err, FI_ETIMEDOUT);
}

/* Their adapter has every message, which is enough on RC. So nothing but the buffers waits for
 * them. */
CASE(bounce, nor_can_peers_that_are_gone, .ranks = RANKS, .no_traffic = true,
     .environment = {"FI_KEEL_SRQ_SIZE=64", SHORT_TIMEOUT, QUICK_RETRIES, "FI_KEEL_DC=never"})
{
	static struct operation lost_injects = {.may_fail = true, .on_entry = on_lost_inject};
	struct endpoint *endpoint = endpoint_start(SETUP());
	pid_t holder = broadcast(HOLDER, getpid());
	struct holders holders = {0};

	endpoint->remote_event = &lost_injects;
	connect_holders(endpoint, &holders);
	if (rank == SENDER) {
		stop_process(holder);
		for (size_t i = 0; i < HOLDERS; i++)
			fill(endpoint, holders.addresses[i]);
		wait_for_idle_adapters();
		control("path-down node%d node%d", SENDER, HOLDER);
	}
	pass_to(endpoint, OTHER, MORE_THAN_A_POOL);
	if (rank == SENDER) {
		CHECK(counter(endpoint, "peers_lost"));
		control("heal");
		CHECK_OK(kill(holder, SIGCONT));
	}
	quiet_barrier();
}
