/* SPDX-License-Identifier: BSD-2-Clause */
/* Same-node messages just above the eager limit are copied if cross-memory attach is slower. */
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "harness.h"

#define LENGTH (200 * KIB)
#define BUDGET MIB

static bool slows_cma;

/*
 * The provider calls this one. A millisecond is longer than any copy takes, unless it is disturbed.
 */
ssize_t process_vm_readv(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
			 const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
	if (slows_cma)
		usleep(1000);
	return syscall(SYS_process_vm_readv, pid, lvec, liovcnt, rvec, riovcnt, flags);
}

static struct endpoint *start_with_slow_cma(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	slows_cma = true;
	greet_partner(endpoint);
	CHECK(traffic_of(endpoint, 0, EXPECTED, MESSAGE(.length = LENGTH), 1).rendezvous);
	if (sum_over_ranks(counter(endpoint, "attach_refusals")))
		skip("this machine refuses cross-memory attach");
	return endpoint;
}

static void await_copying(struct endpoint *endpoint)
{
	for (uint64_t seed = 0;; seed++) {
		if (traffic_of(endpoint, 0, EXPECTED, MESSAGE(.length = LENGTH, .seed = seed), 1)
			    .segmented)
			return;
	}
}

/* A disturbance can end the copying, so each of these repeats until its messages were copied. */
CASE(copying, keeps_the_order, .transport = SHM_ONLY, .memory = HOST_MEMORY_ONLY, .keel_only = true,
     .seconds = 60)
{
	/* Only the size that has been timed is copied: not another class, nor one past the last. */
	static const struct message sends[] = {
		{.length = 256 * KIB + 1}, {.length = LENGTH},	  {.length = 8},
		{.length = 128 * KIB},	   {.length = 256 * KIB}, {.length = 9},
	};
	struct endpoint *endpoint = start_with_slow_cma();

	for (enum arrival arrival = 0; arrival < ARRIVALS; arrival++) {
		struct traffic traffic;

		do {
			await_copying(endpoint);
			traffic = traffic_of(endpoint, 0, arrival, sends, COUNT_OF(sends));
			CHECK_THAT(traffic.rendezvous, >=, 2);
		} while (traffic.segmented < 2);
	}
}

CASE(copying, keeps_the_budget, .transport = SHM_ONLY, .memory = HOST_MEMORY_ONLY,
     .keel_only = true, .seconds = 60, .environment = {"FI_KEEL_UNEXPECTED_LIMIT=1m"})
{
	struct endpoint *endpoint = start_with_slow_cma();
	struct message sends[BATCH_LIMIT];

	for (size_t i = 0; i < BATCH_LIMIT; i++)
		sends[i] = (struct message){.length = LENGTH, .seed = i};
	while (!sum_over_ranks(counter(endpoint, "senders_held"))) {
		await_copying(endpoint);
		traffic_of(endpoint, 0, UNEXPECTED, sends, BATCH_LIMIT);
	}
	/* One message passes the limit, and the sender may have begun another. */
	CHECK_THAT(counter(endpoint, "unexpected_peak_bytes"), <=, BUDGET + 3 * LENGTH);
}

/* The message is longer than the ring. */
CASE(copying, goes_on_while_the_sender_computes, .transport = SHM_ONLY, .memory = HOST_MEMORY_ONLY,
     .keel_only = true, .seconds = 60)
{
	struct endpoint *endpoint = start_with_slow_cma();
	uint64_t copied;

	do {
		struct transfer *send = NULL;

		await_copying(endpoint);
		copied = counter(endpoint, "segmented_sends");
		if (rank == 0)
			send = post_send(endpoint, partner(), MESSAGE(.length = LENGTH));
		quiet_barrier();
		if (rank == 1)
			receive_message(endpoint, partner(), MESSAGE(.length = LENGTH));
		quiet_barrier();
		if (rank == 0)
			finish_send(send);
	} while (!sum_over_ranks(counter(endpoint, "segmented_sends") - copied));
}

/* Twice as many messages are timed as would start a trial. */
CASE(copying, not_above_a_set_limit, .transport = SHM_ONLY, .memory = HOST_MEMORY_ONLY,
     .keel_only = true, .seconds = 60, .environment = {"FI_KEEL_EAGER_LIMIT=64k"})
{
	struct endpoint *endpoint = start_with_slow_cma();

	while (sum_over_ranks(counter(endpoint, "rendezvous_assists")) < 128)
		CHECK(traffic_of(endpoint, 0, EXPECTED, MESSAGE(.length = LENGTH), 1).rendezvous);
}
