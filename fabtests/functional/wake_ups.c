/* SPDX-License-Identifier: BSD-2-Clause */
/* News that one call or waiter has seen still reaches the others. */
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "harness.h"

#define SLEEPERS 2

static int try_wait(struct endpoint *endpoint, struct fid *object)
{
	return fi_trywait(endpoint->fabric, &object, 1);
}

static bool is_readable(struct fid *object)
{
	struct pollfd waiting = {.events = POLLIN};

	CHECK_OK(fi_control(object, FI_GETWAIT, &waiting.fd));
	return poll(&waiting, 1, 0) == 1;
}

CASE(waiting, on_a_counters_descriptor, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.wait = FI_WAIT_FD, .counted = FI_READ));
	struct fid_cntr *cntr = cntr_for(endpoint, FI_READ);

	step("reading the errors does not hide a new value");
	CHECK_OK(fi_cntr_add(cntr, 1));
	CHECK_EQUAL(fi_cntr_readerr(cntr), 0);
	CHECK_RETURNS(try_wait(endpoint, &cntr->fid), -FI_EAGAIN);

	step("reading the value does not hide a new error");
	CHECK_OK(fi_cntr_adderr(cntr, 1));
	CHECK_EQUAL(fi_cntr_read(cntr), 1);
	CHECK_RETURNS(try_wait(endpoint, &cntr->fid), -FI_EAGAIN);

	step("a change wakes the descriptor, and fails the next try as long as it is unread");
	CHECK_OK(try_wait(endpoint, &cntr->fid));
	CHECK(!is_readable(&cntr->fid));
	CHECK_OK(fi_cntr_add(cntr, 1));
	CHECK(is_readable(&cntr->fid));
	CHECK_RETURNS(try_wait(endpoint, &cntr->fid), -FI_EAGAIN);

	step("a change that has been read does not");
	CHECK_OK(fi_cntr_add(cntr, 1));
	CHECK_EQUAL(fi_cntr_read(cntr), 3);
	CHECK_OK(try_wait(endpoint, &cntr->fid));
	CHECK(!is_readable(&cntr->fid));
}

CASE(waiting, on_a_counter_that_was_reset, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.wait = FI_WAIT_FD, .counted = FI_READ));
	struct fid_cntr *cntr = cntr_for(endpoint, FI_READ);

	for (int round = 0; round < 2; round++) {
		step("round %d: the counts reach what they were before the reset", round);
		CHECK_OK(fi_cntr_add(cntr, 1));
		CHECK_RETURNS(try_wait(endpoint, &cntr->fid), -FI_EAGAIN);
		CHECK_EQUAL(fi_cntr_read(cntr), 1);
		CHECK_OK(fi_cntr_set(cntr, 0));
	}
	for (int round = 0; round < 2; round++) {
		step("round %d: so do the errors", round);
		CHECK_EQUAL(fi_cntr_read(cntr), 0);
		CHECK_OK(fi_cntr_adderr(cntr, 1));
		CHECK_RETURNS(try_wait(endpoint, &cntr->fid), -FI_EAGAIN);
		CHECK_EQUAL(fi_cntr_readerr(cntr), 1);
		CHECK_OK(fi_cntr_seterr(cntr, 0));
	}
}

struct sleeper {
	pthread_t thread;
	struct fid_cq *cq;
	_Atomic pid_t id;
};

static void *sleep_in_sread(void *argument)
{
	struct sleeper *sleeper = argument;
	struct fi_cq_tagged_entry entry;

	sleeper->id = gettid();
	CHECK_RETURNS(fi_cq_sread(sleeper->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	return NULL;
}

CASE(waiting, a_signal_wakes_every_sleeper, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.thread_safe = true, .wait = FI_WAIT_FD));
	struct sleeper sleepers[SLEEPERS] = {0};

	CHECK_OK(try_wait(endpoint, &endpoint->cq->fid));
	for (size_t i = 0; i < SLEEPERS; i++) {
		sleepers[i].cq = endpoint->cq;
		CHECK_OK(pthread_create(&sleepers[i].thread, NULL, sleep_in_sread, &sleepers[i]));
		while (!sleepers[i].id)
			sleep_milliseconds(1);
		await_asleep(sleepers[i].id);
	}
	CHECK_OK(fi_cq_signal(endpoint->cq));
	for (size_t i = 0; i < SLEEPERS; i++)
		CHECK_OK(pthread_join(sleepers[i].thread, NULL));
	CHECK(is_readable(&endpoint->cq->fid));
}
