/* SPDX-License-Identifier: BSD-2-Clause */
/* Poll sets and wait sets. */
#include <poll.h>

#include "harness.h"

/* libfabric 2 still has them, but its headers warn. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static const struct message message = {.length = 100};
static struct fid_wait *wait_set;
static struct fid_cntr *receives;

static void count_receives(struct endpoint *endpoint)
{
	struct fi_cntr_attr attributes = {.wait_obj = FI_WAIT_SET};

	CHECK_OK(fi_wait_open(endpoint->fabric, &(struct fi_wait_attr){.wait_obj = FI_WAIT_FD},
			      &wait_set));
	endpoint_own(endpoint, &wait_set->fid);
	CHECK_RETURNS(fi_cntr_open(endpoint->domain, &attributes, &receives, &receives),
		      -FI_EINVAL);
	attributes.wait_set = wait_set;
	CHECK_OK(fi_cntr_open(endpoint->domain, &attributes, &receives, &receives));
	endpoint_own(endpoint, &receives->fid);
	CHECK_OK(fi_ep_bind(endpoint->ep, &receives->fid, FI_RECV));
}

CASE(sets, poll_names_what_has_news, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.before_enable = count_receives));
	struct transfer *receive = rank ? NULL : post_receive(endpoint, 1, &message);
	bool saw_counter = false, saw_cq = false;
	struct fid_poll *set;
	void *context;

	CHECK_OK(fi_poll_open(endpoint->domain, &(struct fi_poll_attr){0}, &set));
	CHECK_OK(fi_poll_add(set, &endpoint->cq->fid, 0));
	CHECK_OK(fi_poll_add(set, &receives->fid, 0));
	CHECK_RETURNS(fi_poll_add(set, &endpoint->av->fid, 0), -FI_EINVAL);
	CHECK_RETURNS(fi_poll(set, &context, 1), 0);
	quiet_barrier();
	if (rank)
		send_message(endpoint, 0, &message);
	while (receive && !(saw_counter && saw_cq))
		if (fi_poll(set, &context, 1) == 1)
			*(context == &receives ? &saw_counter : &saw_cq) = true;
	if (receive)
		finish_receive(receive, 1, &message);
	CHECK_RETURNS(fi_poll(set, &context, 1), 0);
	CHECK_RETURNS(fi_close(&set->fid), -FI_EBUSY);
	CHECK_OK(fi_poll_del(set, &endpoint->cq->fid, 0));
	CHECK_OK(fi_poll_del(set, &receives->fid, 0));
	CHECK_OK(fi_close(&set->fid));
}

/* One signal may be left from what has been read already. */
static void check_quiet(void)
{
	fi_wait(wait_set, 0);
	CHECK_RETURNS(fi_wait(wait_set, 5), -FI_ETIMEDOUT);
}

static void wait_by_descriptor(struct endpoint *endpoint)
{
	struct pollfd readable = {.events = POLLIN};
	struct fid *fid = &wait_set->fid;

	CHECK_OK(fi_control(fid, FI_GETWAIT, &readable.fd));
	if (!fi_trywait(endpoint->fabric, &fid, 1))
		CHECK_EQUAL(poll(&readable, 1, -1), 1);
}

CASE(sets, wait_ends_for_any_member, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.before_enable = count_receives));
	struct fi_eq_attr eq_attributes = {
		.flags = FI_WRITE, .wait_obj = FI_WAIT_SET, .wait_set = wait_set};
	struct fi_cq_attr cq_attributes = {.wait_obj = FI_WAIT_SET, .wait_set = wait_set};
	struct fid_cq *cq;
	struct fid_eq *eq;

	for (uint64_t round = 1; round <= 2; round++) {
		struct transfer *receive = rank ? NULL : post_receive(endpoint, 1, &message);

		check_quiet();
		quiet_barrier();
		if (!receive) {
			sleep_milliseconds(10);
			send_message(endpoint, 0, &message);
			continue;
		}
		if (round == 1)
			CHECK_OK(fi_wait(wait_set, -1));
		else
			wait_by_descriptor(endpoint);
		CHECK_EQUAL(fi_cntr_read(receives), round);
		finish_receive(receive, 1, &message);
	}
	CHECK_OK(fi_cq_open(endpoint->domain, &cq_attributes, &cq, NULL));
	CHECK_OK(fi_cq_signal(cq));
	CHECK_OK(fi_wait(wait_set, -1));
	CHECK_OK(fi_close(&cq->fid));
	CHECK_OK(fi_eq_open(endpoint->fabric, &eq_attributes, &eq, NULL));
	check_quiet();
	CHECK_RETURNS(fi_eq_write(eq, FI_NOTIFY, "", 1, 0), 1);
	CHECK_OK(fi_wait(wait_set, -1));
	CHECK_RETURNS(fi_close(&wait_set->fid), -FI_EBUSY);
	CHECK_OK(fi_close(&eq->fid));
}
