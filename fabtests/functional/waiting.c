/* SPDX-License-Identifier: BSD-2-Clause */
/* Blocking waits. None has a timeout that could hide a missed wake-up: that shows as a hang. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

#define FOREVER (-1)
#define ROUNDS 120
#define IDLE_MILLISECONDS 150

/* Blocks until the count-th operation of its direction has completed. */
typedef void waiter(struct transfer *transfer, uint64_t direction, uint64_t count);

static void wait_in_sread(struct transfer *transfer, uint64_t direction, uint64_t count)
{
	(void)direction;
	(void)count;
	while (!transfer->operation.done)
		progress_endpoint(transfer->endpoint, FOREVER);
}

static void wait_in_poll(struct transfer *transfer, uint64_t direction, uint64_t count)
{
	struct endpoint *endpoint = transfer->endpoint;
	struct pollfd waiting = {.events = POLLIN};
	struct fid *cq = &endpoint->cq->fid;

	(void)direction;
	(void)count;
	CHECK_OK(fi_control(cq, FI_GETWAIT, &waiting.fd));
	while (!transfer->operation.done) {
		int result = fi_trywait(endpoint->fabric, &cq, 1);

		if (result)
			CHECK_RETURNS(result, -FI_EAGAIN);
		else
			CHECK(poll(&waiting, 1, FOREVER) == 1 || errno == EINTR);
		progress();
	}
}

static void wait_in_cntr(struct transfer *transfer, uint64_t direction, uint64_t count)
{
	struct fid_cntr *cntr = cntr_for(transfer->endpoint, direction);

	CHECK_OK(fi_cntr_wait(cntr, count, FOREVER));
	CHECK_EQUAL(fi_cntr_read(cntr), count);
}

static double processor_seconds(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec + used.tv_nsec / 1e9;
}

/* Sends from one rank to the other, both blocking. The message is each one's count-th. */
static void pass(struct endpoint *endpoint, waiter *wait, int sender, size_t length, uint64_t count)
{
	const struct message message = {.length = length, .seed = count};
	struct transfer *transfer =
		(rank == sender ? post_send : post_receive)(endpoint, partner(), &message);

	wait(transfer, rank == sender ? FI_SEND : FI_RECV, count);
	if (rank == sender)
		finish_send(transfer);
	else
		finish_receive(transfer, sender, &message);
}

/*
 * Rank 0's delay before each message lets it come before, while and after the other falls asleep.
 */
static void check_waits(const struct setup *setup, waiter *wait)
{
	static const size_t lengths[] = {8, 8, 8, 2000, 40000, 100000};
	struct endpoint *endpoint = endpoint_start(setup);

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		double start = seconds_now(), used = processor_seconds();
		double delay = random_from(round) % (1 << round % 10) / 1e6;
		/*
		 * The first message must also connect to a sleeper; the second finds it connected.
		 */
		bool idle = round <= 2;

		step("round %ju", (uintmax_t)round);
		/* The sleep must fall within the time that rank 1 measures. */
		if (idle)
			quiet_barrier();
		if (!rank && idle)
			sleep_milliseconds(IDLE_MILLISECONDS * MIN(options.time_scale, 4));
		while (!rank && seconds_now() < start + delay)
			;
		pass(endpoint, wait, 0, idle ? 8 : lengths[round % COUNT_OF(lengths)], round);
		/* A loop would use all of the time. Connecting is work, so that round is not
		 * judged. */
		if (rank && round == 2 && on_keel())
			CHECK(processor_seconds() - used < (seconds_now() - start) / 4);
		pass(endpoint, wait, 1, 8, round);
	}
}

CASE(waiting, in_sread, .environment = {EVERY_PROTOCOL, "FI_KEEL_SEND_WINDOW=4"})
{
	check_waits(SETUP(.wait = FI_WAIT_UNSPEC, .caps = FI_SOURCE), wait_in_sread);
}

CASE(waiting, on_a_descriptor, .environment = {EVERY_PROTOCOL})
{
	check_waits(SETUP(.wait = FI_WAIT_FD), wait_in_poll);
}

CASE(waiting, on_a_counter, .environment = {EVERY_PROTOCOL})
{
	check_waits(SETUP(.wait = FI_WAIT_UNSPEC, .counted = FI_SEND | FI_RECV), wait_in_cntr);
}

CASE(waiting, timeouts_and_queued_entries, .ranks = 1)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.wait = FI_WAIT_FD));
	struct transfer *receive = post_receive(endpoint, ANY_RANK, MESSAGE(.may_fail = true));
	struct fid *cq = &endpoint->cq->fid;
	struct fi_cq_tagged_entry entry;
	double start = seconds_now();

	CHECK_RETURNS(fi_cq_sread(endpoint->cq, &entry, 1, NULL, 0), -FI_EAGAIN);
	CHECK_RETURNS(fi_cq_sread(endpoint->cq, &entry, 1, NULL, 30), -FI_EAGAIN);
	/* Not early, but for the rounding to milliseconds. */
	CHECK(seconds_now() - start > 0.028);

	CHECK_OK(fi_cancel(&endpoint->ep->fid, &receive->operation));
	CHECK_RETURNS(fi_cq_sread(endpoint->cq, &entry, 1, NULL, FOREVER), -FI_EAVAIL);
	CHECK_RETURNS(fi_trywait(endpoint->fabric, &cq, 1), -FI_EAGAIN);
	await(&receive->operation);
	transfer_destroy(receive);
}

struct disturbance {
	void (*act)(struct endpoint *endpoint);
	struct endpoint *endpoint;
	pthread_t thread;
};

/* fi_cntr_wait() ignores an error from before the call, so the main thread must be in it. */
static void *disturb_later(void *argument)
{
	struct disturbance *disturbance = argument;

	await_asleep(getpid());
	disturbance->act(disturbance->endpoint);
	return NULL;
}

static void signal_cq(struct endpoint *endpoint)
{
	CHECK_OK(fi_cq_signal(endpoint->cq));
}

static void add_count(struct endpoint *endpoint)
{
	CHECK_OK(fi_cntr_add(cntr_for(endpoint, FI_READ), 1));
}

static void add_error(struct endpoint *endpoint)
{
	CHECK_OK(fi_cntr_adderr(cntr_for(endpoint, FI_READ), 1));
}

/* Never reads the CQ, so that the entry is left to the sleeper. */
static void inject_to_self(struct endpoint *endpoint)
{
	struct transfer *send = transfer_create_outgoing(endpoint, MESSAGE(.call = CALL_INJECT));
	ssize_t result;

	while ((result = try_send(send, rank)) == -FI_EAGAIN)
		fi_cq_read(endpoint->cq, NULL, 0);
	CHECK_OK(result);
	transfer_destroy(send);
}

#define CHECK_WOKEN(action, call, expected)                                                       \
	do {                                                                                      \
		struct disturbance disturbance = {.act = (action), .endpoint = endpoint};         \
		step("woken by " #action);                                                        \
		CHECK_OK(pthread_create(&disturbance.thread, NULL, disturb_later, &disturbance)); \
		CHECK_RETURNS(call, expected);                                                    \
		CHECK_OK(pthread_join(disturbance.thread, NULL));                                 \
	} while (0)

CASE(waiting, woken_by_another_thread, .ranks = 1)
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.thread_safe = true, .wait = FI_WAIT_UNSPEC, .counted = FI_READ));
	struct transfer *receive = post_receive(endpoint, rank, MESSAGE(.length = 0));
	struct fid_cntr *cntr = cntr_for(endpoint, FI_READ);

	CHECK_WOKEN(signal_cq, progress_endpoint(endpoint, FOREVER), 0);
	/* The signal is used up: this wait lasts until there is an entry. */
	CHECK_WOKEN(inject_to_self, progress_endpoint(endpoint, FOREVER), 1);
	finish_receive(receive, rank, MESSAGE(.length = 0));
	CHECK_WOKEN(add_count, fi_cntr_wait(cntr, 1, FOREVER), 0);
	CHECK_WOKEN(add_error, fi_cntr_wait(cntr, 2, FOREVER), -FI_EAVAIL);
}
