/* SPDX-License-Identifier: BSD-2-Clause */
/* A CQ that nobody reads pushes back with -FI_EAGAIN, and drops no entry. */
#include <sched.h>

#include "harness.h"

#define CQ_SIZE 16
#define MOST_SENDS 20000
#define RECEIVES 400

/* Drives progress, but takes no entry. */
static void leave_unread(struct endpoint *endpoint)
{
	double end = seconds_now() + 0.02 * options.time_scale;

	while (seconds_now() < end) {
		fi_cq_read(endpoint->cq, NULL, 0);
		sched_yield();
	}
}

/* Returns how many were accepted before a refusal that progress does not cure. */
static size_t send_until_full(struct endpoint *endpoint, struct transfer **sends)
{
	for (size_t count = 0; count < MOST_SENDS; count++) {
		ssize_t result;

		sends[count] =
			transfer_create_outgoing(endpoint, MESSAGE(.length = 8, .seed = count));
		result = try_send(sends[count], 1);
		if (result == -FI_EAGAIN) {
			leave_unread(endpoint);
			result = try_send(sends[count], 1);
		}
		if (result == -FI_EAGAIN) {
			transfer_destroy(sends[count]);
			return count;
		}
		CHECK_OK(result);
	}
	FAIL("a CQ of %d entries has taken %d", CQ_SIZE, MOST_SENDS);
}

CASE(cq, full_of_sends, .keel_only = true)
{
	static struct transfer *sends[MOST_SENDS];
	struct endpoint *endpoint = endpoint_start(SETUP(.cq_size = CQ_SIZE));
	size_t count;

	greet_partner(endpoint);
	count = broadcast(0, rank ? 0 : send_until_full(endpoint, sends));
	CHECK_THAT(count, >=, CQ_SIZE);
	for (size_t i = 0; i < count; i++) {
		if (rank)
			receive_message(endpoint, 0, MESSAGE(.length = 8, .seed = i));
		else
			finish_send(sends[i]);
	}
	greet_partner(endpoint);
}

/* One receive in five is too short, so that error entries compete for the room. */
static struct message receive_at(size_t index)
{
	return (struct message){.length = index % 5 ? 8 : 4, .may_fail = true};
}

CASE(cq, full_of_receives)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.cq_size = CQ_SIZE));
	struct transfer *receives[RECEIVES];
	size_t posted = 0;

	greet_partner(endpoint);
	if (!rank) {
		quiet_barrier();
		for (size_t i = 0; i < RECEIVES; i++)
			send_message(endpoint, 1, MESSAGE(.length = 8, .seed = i));
		return;
	}
	for (; posted < RECEIVES; posted++) {
		struct message message = receive_at(posted);
		ssize_t result;

		receives[posted] = transfer_create(endpoint, &message);
		result = try_receive(receives[posted], 0);
		if (result == -FI_EAGAIN) {
			transfer_destroy(receives[posted]);
			break;
		}
		CHECK_OK(result);
	}
	CHECK_THAT(posted, >=, CQ_SIZE);
	quiet_barrier();
	leave_unread(endpoint);
	for (size_t i = 0; i < RECEIVES; i++) {
		struct message message = receive_at(i);

		step("receive %zu, of which %zu were posted at first", i, posted);
		finish_receive(i < posted ? receives[i] : post_receive(endpoint, 0, &message), 0,
			       MESSAGE(.length = 8, .seed = i));
	}
}
