/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_cancel takes out one posted receive or unmatched send, and disturbs nothing else. */
#include <rdma/fi_tagged.h>

#include "harness.h"

#define RECEIVES 5

static void cancel_among_others(struct endpoint *endpoint, struct message message, int source)
{
	struct transfer *receives[RECEIVES];

	step("source %d, ignoring %#jx, %s", source, (uintmax_t)message.ignore,
	     message.untagged ? "untagged" : "tagged");
	for (int i = 0; i < RECEIVES; i++)
		receives[i] = post_receive(endpoint, source, &message);
	/* The first, the middle and the last of a queue. */
	for (int i = 0; i < RECEIVES; i += 2)
		cancel_receive(receives[i]);
	barrier();
	for (int i = 1; i < RECEIVES; i += 2) {
		message.seed = i;
		send_message(endpoint, partner(), &message);
		finish_receive(receives[i], partner(), &message);
	}
	/* The queue still takes a receive at its end. */
	message.seed = RECEIVES;
	batch_move(endpoint, 0, EXPECTED, &message, NULL, 1);
}

/* No entry may come of this, whatever the call returns. */
static void cancel_too_late(struct endpoint *endpoint)
{
	const struct message message = {.length = 30};
	struct transfer *receive = post_receive(endpoint, partner(), &message);
	struct operation never_posted = {.silent = true};

	step("cancelling what has completed, and what was never posted");
	send_message(endpoint, partner(), &message);
	await(&receive->operation);
	fi_cancel(&endpoint->ep->fid, &receive->operation);
	fi_cancel(&endpoint->ep->fid, &never_posted);
	spin_a_while();
	finish_receive(receive, partner(), &message);
}

CASE(cancel, posted_receives)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const int sources[] = {ANY_RANK, partner()};

	for (size_t i = 0; i < COUNT_OF(sources); i++) {
		cancel_among_others(endpoint, *MESSAGE(.length = 30, .untagged = true), sources[i]);
		cancel_among_others(endpoint, *MESSAGE(.length = 30, .tag = 5), sources[i]);
		cancel_among_others(endpoint, *MESSAGE(.length = 30, .tag = 5, .ignore = 3),
				    sources[i]);
	}
	cancel_too_late(endpoint);
}

#define SENDS 6

/* The receiver sleeps meanwhile. Odd sends are cancelled, the last first. */
static void cancel_odd_sends(struct endpoint *endpoint, struct message message)
{
	struct transfer *sends[SENDS] = {0};

	step("%zu bytes, %s", message.length, message.untagged ? "untagged" : "tagged");
	quiet_barrier();
	for (int i = 0; i < SENDS && !rank; i++) {
		message.seed = i;
		message.may_fail = i % 2;
		sends[i] = post_send(endpoint, 1, &message);
	}
	for (int i = SENDS - 1; i > 0 && !rank; i -= 2) {
		CHECK_OK(fi_cancel(&endpoint->ep->fid, &sends[i]->operation));
		CHECK_OK(fi_cancel(&endpoint->ep->fid, &sends[i]->operation));
		await(&sends[i]->operation);
		CHECK_EQUAL(sends[i]->operation.entry.err, FI_ECANCELED);
		check_entry_flags(&sends[i]->operation.entry,
				  FI_SEND | (message.untagged ? FI_MSG : FI_TAGGED));
		transfer_destroy(sends[i]);
	}
	quiet_barrier();
	for (int i = 0; i < SENDS; i += 2) {
		message.seed = i;
		if (rank)
			receive_message(endpoint, 0, &message);
		else
			finish_send(sends[i]);
	}
	greet_partner(endpoint);
	message = receive_for(&message);
	cancel_receive(post_receive(endpoint, partner(), &message));
}

CASE(cancel, unmatched_sends, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	/* The first round finds no connection, so its sends are still queued. */
	cancel_odd_sends(endpoint, *MESSAGE(.length = 300000, .tag = 5));
	cancel_odd_sends(endpoint, *MESSAGE(.length = 300000, .tag = 5));
	cancel_odd_sends(endpoint, *MESSAGE(.length = 300000, .untagged = true));
	cancel_odd_sends(endpoint, *MESSAGE(.length = 8, .flags = FI_MATCH_COMPLETE));
}

CASE(cancel, sends_that_are_matched_or_claimed_complete, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct message message = {.length = 300000, .tag = 5};
	struct transfer *transfer;

	greet_partner(endpoint);
	transfer = rank ? post_receive(endpoint, 0, &message) : NULL;
	barrier();
	if (rank) {
		finish_receive(transfer, 0, &message);
	} else {
		transfer = post_send(endpoint, 1, &message);
		CHECK_OK(fi_cancel(&endpoint->ep->fid, &transfer->operation));
		finish_send(transfer);
		transfer = post_send(endpoint, 1, &message);
	}
	greet_partner(endpoint);
	if (rank) {
		transfer = post_receive(
			endpoint, 0,
			MESSAGE(.length = message.length, .tag = 5, .flags = FI_PEEK | FI_CLAIM));
		await(&transfer->operation);
	}
	barrier();
	CHECK(transfer);
	if (!rank)
		CHECK_OK(fi_cancel(&endpoint->ep->fid, &transfer->operation));
	greet_partner(endpoint);
	if (!rank) {
		finish_send(transfer);
		return;
	}
	transfer->operation.done = false;
	transfer->message.flags = FI_CLAIM;
	POST(try_receive(transfer, 0));
	finish_receive(transfer, 0, &message);
}

/* Without FI_CONTEXT, sends may share a context. Each call cancels one of them. */
static int cancelled_sends;

static void count_cancelled(struct operation *operation, const struct fi_cq_err_entry *entry,
			    fi_addr_t source)
{
	(void)operation;
	(void)source;
	CHECK_EQUAL(entry->err, FI_ECANCELED);
	cancelled_sends++;
}

static void post_unmatched(struct endpoint *endpoint, struct operation *context)
{
	static char byte;

	POST(fi_tsendmsg(endpoint->ep,
			 &(struct fi_msg_tagged){.msg_iov = &(struct iovec){&byte, 1},
						 .iov_count = 1,
						 .addr = address_of(endpoint, 1),
						 .tag = 5,
						 .context = context},
			 FI_COMPLETION | FI_MATCH_COMPLETE));
}

CASE(cancel, sends_that_share_a_context, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct operation shared = {.may_fail = true, .on_entry = count_cancelled};

	greet_partner(endpoint);
	for (int i = 0; i < SENDS && !rank; i++)
		post_unmatched(endpoint, &shared);
	for (int i = 0; i < SENDS && !rank; i++)
		CHECK_OK(fi_cancel(&endpoint->ep->fid, &shared));
	while (!rank && cancelled_sends < SENDS)
		spin();
	barrier();
}

#define BYSTANDERS 50000

/* If each cancel went through all unmatched sends, this would take minutes. */
CASE(cancel, new_sends_among_many_unmatched, .keel_only = true, .transport = SHM_ONLY,
     .seconds = 40)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	static struct operation contexts[BYSTANDERS];
	struct operation latest = {.may_fail = true, .on_entry = count_cancelled};

	greet_partner(endpoint);
	for (int i = 0; i < BYSTANDERS && !rank; i++) {
		contexts[i] = latest;
		post_unmatched(endpoint, &contexts[i]);
	}
	for (int i = 0; i < BYSTANDERS && !rank; i++) {
		struct operation never_posted;

		post_unmatched(endpoint, &latest);
		CHECK_OK(fi_cancel(&endpoint->ep->fid, &never_posted));
		CHECK_OK(fi_cancel(&endpoint->ep->fid, &latest));
	}
	for (int i = 0; i < BYSTANDERS && !rank; i++)
		CHECK_OK(fi_cancel(&endpoint->ep->fid, &contexts[i]));
	while (!rank && cancelled_sends < 2 * BYSTANDERS)
		spin();
	barrier();
}
