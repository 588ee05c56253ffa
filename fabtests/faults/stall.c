/* SPDX-License-Identifier: BSD-2-Clause */
/* Waits of ten seconds and more: the budget grows by a step, and a close goes on. Any transport. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "fabric.h"

#define STALL_SECONDS 10
#define BUDGET (128 * KIB)
#define STEP (4 * MIB)
#define WITH_BUDGET "FI_KEEL_UNEXPECTED_LIMIT=128k", "FI_KEEL_SEND_WINDOW=4"
#define LENGTH 8000
#define FLOOD 100

static struct message numbered(int index)
{
	return (struct message){.length = LENGTH, .tag = 1, .seed = index, .may_fail = true};
}

static void move_flood(struct endpoint *endpoint,
		       void (*move)(struct endpoint *, int, const struct message *), int peer,
		       int count)
{
	for (int i = 0; i < count; i++) {
		struct message message = numbered(i);

		message.may_fail = false;
		step("message %d", i);
		move(endpoint, peer, &message);
	}
}

static void check_grew_once(struct endpoint *endpoint)
{
	CHECK_EQUAL(counter(endpoint, "budget_overruns"), 1);
	CHECK_EQUAL(output_count("FI_KEEL_UNEXPECTED_LIMIT"), 1);
}

/* As two ranks that both call MPI_Send first: neither receives until all its sends are done. */
CASE(stall, both_flood_with_smallest_queues, .seconds = 60,
     .environment = {WITH_BUDGET, "FI_KEEL_SRQ_SIZE=4"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	double start = seconds_now();

	move_flood(endpoint, send_message, partner(), FLOOD);
	CHECK(seconds_now() - start >= STALL_SECONDS - 1);
	barrier();
	check_grew_once(endpoint);
	move_flood(endpoint, receive_message, partner(), FLOOD);
}

/* Has rank 2 send a message that is stored before it is taken. The last has the tag LAST_PING. */
#define LAST_PING 5
static void ping(struct endpoint *endpoint, uint64_t tag)
{
	send_message(endpoint, 2, MESSAGE(.tag = tag));
	receive_marker(endpoint, 2);
	receive_message(endpoint, 2, MESSAGE(.tag = 3));
	sleep_milliseconds(10);
}

static void answer_pings(struct endpoint *endpoint)
{
	for (uint64_t tag = 0; tag != LAST_PING;) {
		struct transfer *receive =
			post_receive(endpoint, 0, MESSAGE(.tag = 4, .ignore = 1));
		struct transfer *send;

		await(&receive->operation);
		tag = receive->operation.entry.tag;
		transfer_destroy(receive);
		send = post_send(endpoint, 0, MESSAGE(.tag = 3));
		send_marker(endpoint, 0);
		finish_send(send);
	}
}

/* Rank 2's messages come and go all the time, which does not help rank 1. */
CASE(stall, grows_by_one_step_beside_other_traffic, .ranks = 3, .seconds = 60,
     .environment = {WITH_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const int count = 2 * STEP / LENGTH;

	if (rank == 1)
		move_flood(endpoint, send_message, 0, count);
	if (rank == 2)
		answer_pings(endpoint);
	if (rank)
		return;
	while (!counter(endpoint, "budget_overruns"))
		ping(endpoint, 4);
	ping(endpoint, LAST_PING);
	while (counter(endpoint, "unexpected_peak_bytes") < STEP)
		spin();
	spin_for(1);
	CHECK_THAT(counter(endpoint, "unexpected_peak_bytes"), <, STEP + 4 * BUDGET);
	check_grew_once(endpoint);
	move_flood(endpoint, receive_message, 1, count);
}

static void post_flood_and_close(struct endpoint *endpoint)
{
	struct transfer *sends[FLOOD + 1];

	for (int i = 0; i < FLOOD; i++) {
		struct message message = numbered(i);

		sends[i] = post_send(endpoint, 0, &message);
	}
	sends[FLOOD] = post_send(endpoint, 0, MESSAGE(.length = MIB, .tag = 2, .may_fail = true));
	endpoint_close(endpoint);
	for (int i = 0; i <= FLOOD; i++)
		transfer_destroy(sends[i]);
}

static void receive_after_close(struct endpoint *endpoint)
{
	receive_message(endpoint, 1, MESSAGE(.length = MIB, .tag = 2));
	move_flood(endpoint, receive_message, 1, FLOOD);
}

CASE(stall, closing_to_a_full_peer_that_never_polls, .seconds = 60, .environment = {WITH_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	path_check(endpoint);
	quiet_barrier();
	if (rank)
		post_flood_and_close(endpoint);
	quiet_barrier();
	if (rank)
		return;
	check_grew_once(endpoint);
	receive_after_close(endpoint);
}

/* No receive needs the message, so the budget may give way to it only after a stall. */
CASE(stall, closing_with_one_message_above_the_budget, .seconds = 60, .environment = {WITH_BUDGET})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	path_check(endpoint);
	quiet_barrier();
	if (rank) {
		struct transfer *send =
			post_send(endpoint, 0, MESSAGE(.length = STEP / 2, .may_fail = true));

		endpoint_close(endpoint);
		transfer_destroy(send);
	}
	quiet_barrier();
	if (rank)
		return;
	check_grew_once(endpoint);
	receive_message(endpoint, 1, MESSAGE(.length = STEP / 2));
}

static void *call_later(void *action)
{
	sleep_milliseconds((STALL_SECONDS + 2) * 1000);
	((void (**)(void))action)[0]();
	return NULL;
}

/* Rank 1 closes between the two actions, which are further apart than a close stays silent for. */
static void close_during(void (*begin)(void), void (*end)(void))
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	pthread_t thread;

	greet_partner(endpoint);
	path_check(endpoint);
	quiet_barrier();
	if (rank) {
		begin();
		CHECK_OK(pthread_create(&thread, NULL, call_later, &end));
		post_flood_and_close(endpoint);
		CHECK_OK(pthread_join(thread, NULL));
		CHECK_EQUAL(output_count("is closing, and waits for"), 1);
	}
	quiet_barrier();
	if (!rank)
		receive_after_close(endpoint);
}

static pid_t root;

static void stop_root(void)
{
	stop_process(root);
}

static void continue_root(void)
{
	CHECK_OK(kill(root, SIGCONT));
}

CASE(stall, closing_to_a_peer_in_a_debugger, .seconds = 60,
     .environment = {SHORT_TIMEOUT, QUICK_RETRIES, "FI_KEEL_SRQ_SIZE=8"})
{
	root = (pid_t)quiet_broadcast(0, getpid());
	close_during(stop_root, continue_root);
}

static void begin_outage(void)
{
	control("port-down all");
}

static void end_outage(void)
{
	control("port-up all");
}

CASE(stall, closing_in_an_outage, .seconds = 60, .transport = FABRIC_ONLY,
     .environment = {QUICK_RETRIES})
{
	close_during(begin_outage, end_outage);
}

/* The send has completed, so only fi_close() can tell the application that it was lost. */
static void lose_a_send_at_close(const char *fault, const char *later_fault)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	path_check(endpoint);
	quiet_barrier();
	if (rank) {
		control("%s", fault);
		send_message(endpoint, 0, MESSAGE(.length = 8));
		if (later_fault) {
			spin_for(0.1);
			control("%s", later_fault);
		}
		CHECK_RETURNS(fi_close(&endpoint->ep->fid), -FI_ETIMEDOUT);
	}
	quiet_barrier();
	/* The harness would close the endpoint again. */
	_exit(EXIT_SUCCESS);
}

CASE(stall, closing_fails_if_an_outage_outlasts_the_timeout, .transport = FABRIC_ONLY,
     .environment = {SHORT_TIMEOUT, QUICK_RETRIES})
{
	lose_a_send_at_close("path-down node0 node1", NULL);
}

/* No completion and no event ever comes. */
CASE(stall, closing_fails_if_the_adapter_hangs, .transport = FABRIC_ONLY,
     .environment = {SHORT_TIMEOUT, QUICK_RETRIES})
{
	lose_a_send_at_close("kill-adapter node1 silent", NULL);
}

/* The port's state does not change when its adapter dies. */
CASE(stall, closing_fails_if_the_adapter_dies_while_its_port_is_down, .transport = FABRIC_ONLY,
     .environment = {SHORT_TIMEOUT, "FI_KEEL_ACK_TIMEOUT=26"})
{
	lose_a_send_at_close("port-down node1", "kill-adapter node1");
}
