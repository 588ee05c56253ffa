/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints of one domain have a lock each, and yet may share queues, counters and adapters. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/fi_tagged.h>

#include "contexts.h"
#include "simulator.h"

#define ENDPOINTS 3
#define MESSAGES 20

static sem_t inside, released;
static void *trap;

static void hold_thread(int signal)
{
	(void)signal;
	sem_post(&inside);
	while (sem_wait(&released))
		;
	mprotect(trap, getpagesize(), PROT_READ);
}

static void *send_from_the_trap(void *argument)
{
	struct endpoint *endpoint = argument;

	progress_only(endpoint);
	POST(fi_tinject(endpoint->ep, trap, 8, endpoint->peers[partner()], 0));
	return NULL;
}

/* One thread stays in a page fault in the middle of a send, and so keeps its endpoint's lock. */
static void check_independence(struct endpoint *held, struct endpoint *tx, struct endpoint *rx)
{
	struct sigaction action = {.sa_handler = hold_thread}, usual;
	const struct message message = {.length = 300 * KIB, .tag = 1};
	struct transfer *send;
	pthread_t thread;
	bool holds = !rank;

	trap = mmap(NULL, getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK_OK(sem_init(&inside, 0, 0) || sem_init(&released, 0, 0));
	CHECK_OK(sigaction(SIGSEGV, &action, &usual));
	quiet_barrier();
	if (holds) {
		CHECK_OK(pthread_create(&thread, NULL, send_from_the_trap, held));
		CHECK_OK(sem_wait(&inside));
	}
	progress_only(rx);
	send = post_send(tx, partner(), &message);
	receive_message(rx, partner(), &message);
	progress_only(tx);
	finish_send(send);
	if (holds) {
		CHECK_OK(sem_post(&released));
		CHECK_OK(pthread_join(thread, NULL));
	}
	progress_only(NULL);
	CHECK_OK(sigaction(SIGSEGV, &usual, NULL));
}

CASE(engines, endpoints_share_no_lock, .keel_only = true)
{
	struct endpoint *first = endpoint_start(SETUP(.thread_safe = true));
	struct endpoint *second =
		endpoint_start(SETUP(.thread_safe = true, .domain_of = first, .av_of = first));

	check_independence(first, second, second);
}

CASE(engines, contexts_share_no_lock, .keel_only = true)
{
	struct scalable scalable = scalable_start(SETUP(.thread_safe = true));
	struct endpoint *held = context_open(&scalable, 1, FI_TRANSMIT);
	struct endpoint *tx = context_open(&scalable, 2, FI_TRANSMIT);

	context_aim(tx, &scalable, 2);
	check_independence(held, tx, context_open(&scalable, 2, FI_RECV));
}

static struct fid_cntr *shared_cntr;

static void bind_shared_cntr(struct endpoint *endpoint)
{
	if (!shared_cntr) {
		CHECK_OK(fi_cntr_open(endpoint->domain,
				      &(struct fi_cntr_attr){.wait_obj = FI_WAIT_FD}, &shared_cntr,
				      NULL));
		endpoint_own(endpoint, &shared_cntr->fid);
	}
	CHECK_OK(fi_ep_bind(endpoint->ep, &shared_cntr->fid, FI_RECV));
}

static struct endpoint *start_beside(struct endpoint *first)
{
	return endpoint_start(SETUP(.thread_safe = true, .wait = FI_WAIT_FD, .domain_of = first,
				    .av_of = first, .cq_of = first,
				    .before_enable = bind_shared_cntr));
}

static struct message nth(int number)
{
	return (struct message){.length = number % 4 ? 8 : 100 * KIB, .tag = number};
}

/* Nothing but the sleep itself makes progress here. */
CASE(threads, one_queue_and_counter_for_several_endpoints, .keel_only = true,
     .environment = {MANUAL_PROGRESS})
{
	struct endpoint *endpoints[ENDPOINTS];
	struct transfer *receives[MESSAGES];
	bool receives_them = rank;

	for (int i = 0; i < ENDPOINTS; i++)
		endpoints[i] = start_beside(i ? endpoints[0] : NULL);
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < MESSAGES && receives_them; i++) {
			struct message message = nth(i);

			receives[i] = post_receive(endpoints[i % ENDPOINTS], partner(), &message);
		}
		barrier();
		for (int i = 0; i < MESSAGES && !rank; i++) {
			struct message message = nth(i);

			sleep_milliseconds(1);
			send_message(endpoints[i % ENDPOINTS], partner(), &message);
		}
		if (rank && round)
			CHECK_OK(fi_cntr_wait(shared_cntr, 2 * (uint64_t)MESSAGES, -1));
		for (int i = 0; i < MESSAGES && receives_them; i++) {
			struct message message = nth(i);

			while (!receives[i]->operation.done)
				progress_endpoint(endpoints[0], -1);
			finish_receive(receives[i], partner(), &message);
		}
	}
	CHECK_EQUAL(fi_cntr_read(shared_cntr), rank ? 2 * MESSAGES : 0);
	CHECK_OK(fi_cntr_set(shared_cntr, 5));
	CHECK_EQUAL(fi_cntr_read(shared_cntr), 5);
	step("an error of any endpoint is found");
	for (int i = 0; i < ENDPOINTS; i++)
		cancel_receive(post_receive(endpoints[i], ANY_RANK, MESSAGE(.may_fail = true)));
	CHECK_EQUAL(fi_cntr_readerr(shared_cntr), ENDPOINTS);
}

static _Atomic pid_t sleeper_id;

static void *sleep_until_counted(void *argument)
{
	sleeper_id = gettid();
	CHECK_OK(fi_cntr_wait(argument, 1, -1));
	return NULL;
}

CASE(threads, a_sleeper_hears_of_a_later_endpoint, .keel_only = true,
     .environment = {MANUAL_PROGRESS})
{
	struct endpoint *first = start_beside(NULL), *second;
	const struct message message = {.length = 8};
	struct transfer *receive;
	pthread_t thread;

	CHECK_OK(pthread_create(&thread, NULL, sleep_until_counted, shared_cntr));
	while (!sleeper_id)
		sleep_milliseconds(1);
	await_asleep(sleeper_id);
	second = start_beside(first);
	receive = post_receive(second, partner(), &message);
	quiet_barrier();
	if (!rank)
		send_message(second, partner(), &message);
	if (rank)
		CHECK_OK(pthread_join(thread, NULL));
	barrier();
	if (rank)
		send_message(second, partner(), &message);
	else
		CHECK_OK(pthread_join(thread, NULL));
	finish_receive(receive, partner(), &message);
}

CASE(engines, one_thread_serves_all_its_endpoints, .keel_only = true,
     .environment = {MANUAL_PROGRESS})
{
	struct endpoint *first = endpoint_start(SETUP(.thread_safe = true));
	struct endpoint *second = endpoint_start(SETUP(.thread_safe = true, .domain_of = first));
	const struct message delivered = {.length = 8, .flags = FI_DELIVERY_COMPLETE};

	if (!rank) {
		send_message(second, partner(), &delivered);
		send_message(first, partner(), &delivered);
		return;
	}
	progress_only(first);
	receive_message(first, partner(), &delivered);
	progress_only(NULL);
	receive_message(second, partner(), &delivered);
}

CASE(engines, a_region_is_counted_through_any, .keel_only = true)
{
	const struct setup setup = {.thread_safe = true, .caps = FI_RMA | FI_RMA_EVENT};
	struct endpoint *first = endpoint_start(&setup), *second;
	struct region *region = region_share(first, 8, REMOTE_ACCESS);
	struct target target = target_in(region, partner(), 0, 8, 1);
	struct setup beside = setup;
	struct fid_cntr *cntr;

	CHECK_OK(fi_cntr_open(first->domain, &(struct fi_cntr_attr){0}, &cntr, NULL));
	endpoint_own(first, &cntr->fid);
	CHECK_OK(fi_mr_bind(region->mr, &cntr->fid, FI_REMOTE_WRITE));
	beside.domain_of = first;
	second = endpoint_start(&beside);
	finish_write(post_write(first, &target, MESSAGE(.length = 8)));
	finish_write(post_write(second, &target, MESSAGE(.length = 8)));
	CHECK_OK(fi_cntr_wait(cntr, 2, -1));
	CHECK_EQUAL(fi_cntr_read(cntr), 2);
	region_destroy(region);
}

/* Only the first engine reads the adapter's events, and here its endpoint has no connection. */
CASE(threads, adapter_events_reach_every_context, .keel_only = true, .transport = FABRIC_ONLY)
{
	struct scalable scalable = scalable_start(SETUP(.thread_safe = true));
	struct endpoint *tx = context_open(&scalable, 2, FI_TRANSMIT);
	struct endpoint *rx = context_open(&scalable, 1, FI_RECV);
	const struct message message = {.length = 8, .flags = FI_DELIVERY_COMPLETE};
	const char *location = tx->info->nic->link_attr->address;

	if (strncmp(location, "LID ", strlen("LID ")) != 0)
		skip("needs InfiniBand");
	context_aim(tx, &scalable, 1);
	for (uint64_t round = 0; round < 3; round++) {
		uint64_t recoveries = counter(tx, "recoveries");

		barrier();
		if (round && !rank)
			simulate("set-lid node0 %lu",
				 round == 1 ? 100 : strtoul(location + strlen("LID "), NULL, 10));
		step("round %ju", (uintmax_t)round);
		/*
		 * Nothing is sent, so only the event can tell the context that its port has moved.
		 */
		while (round && !rank && counter(tx, "recoveries") == recoveries)
			sleep_milliseconds(1);
		barrier();
		send_message(tx, partner(), &message);
		receive_message(rx, partner(), &message);
	}
}
