/* SPDX-License-Identifier: BSD-2-Clause */
/* The layouts of completion entries, and the ways to read them. */
#include "harness.h"

CASE(cq, every_format)
{
	for (enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED;
	     format++) {
		struct endpoint *endpoint =
			endpoint_start(SETUP(.cq_format = format, .caps = FI_SOURCE));
		struct plan plan = {0};

		/*
		 * Many at once, so that one read returns several entries and shows their spacing.
		 */
		for (uint64_t i = 0; i < 24; i++)
			plan_add(&plan,
				 MESSAGE(.length = 10 + i, .untagged = i % 2, .tag = i,
					 .data = i % 3),
				 NULL);
		plan_add(&plan, MESSAGE(.length = 300000, .tag = 1, .data = 2), NULL);
		/* An error entry is complete in every format. */
		plan_add(&plan, MESSAGE(.length = 9, .tag = 3, .data = 4),
			 MESSAGE(.length = 5, .tag = 3, .may_fail = true));
		plan_run(&plan, endpoint);
		endpoint_finish_all();
	}
}

static struct fid_cq *receive_cq;

static void bind_receive_cq(struct endpoint *endpoint)
{
	struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_MSG};

	CHECK_OK(fi_cq_open(endpoint->domain, &attributes, &receive_cq, NULL));
	endpoint_own(endpoint, &receive_cq->fid);
	CHECK_OK(fi_ep_bind(endpoint->ep, &receive_cq->fid, FI_RECV));
}

CASE(cq, one_for_each_direction)
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.cq_directions = FI_TRANSMIT, .before_enable = bind_receive_cq));
	const struct message message = {.length = 17};
	struct transfer *receives[2], *sends[2];
	struct fi_cq_err_entry error = {0};

	CHECK_RETURNS(fi_cq_readerr(receive_cq, &error, 0), -FI_EAGAIN);
	for (size_t i = 0; i < COUNT_OF(receives); i++) {
		receives[i] = post_receive(endpoint, partner(), &message);
		sends[i] = post_send(endpoint, partner(), &message);
	}
	for (size_t i = 0; i < COUNT_OF(receives); i++) {
		struct fi_cq_msg_entry entries[2] = {0};
		ssize_t count;

		/* A read of no entries drives progress, and a read of one writes no second. */
		fi_cq_read(receive_cq, NULL, 0);
		while ((count = fi_cq_read(receive_cq, entries, 1)) == -FI_EAGAIN)
			spin();
		CHECK_RETURNS(count, 1);
		CHECK(entries[0].op_context == &receives[i]->operation && !entries[1].op_context);
		CHECK_EQUAL(entries[0].len, message.length);
		CHECK(!receives[i]->operation.done);
		buffer_check(&receives[i]->buffer, message_seed(&message), message.length);
		transfer_destroy(receives[i]);
	}
	for (size_t i = 0; i < COUNT_OF(sends); i++)
		finish_send(sends[i]);
}
