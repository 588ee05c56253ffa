/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion channels and asynchronous events. */
#include "test/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>

static void send_one(int flags)
{
	post_receive(&b, piece(&b, 0, 8), 0);
	post_to_b(IBV_WR_SEND, 0, 8, flags);
	expect(&a, IBV_WC_SUCCESS);
}

static void take_notification(void)
{
	struct ibv_cq *cq;
	void *context;

	cr_assert(!ibv_get_cq_event(b.channel, &cq, &context) && cq == b.cq);
	ibv_ack_cq_events(cq, 1);
}

SIM_TEST(notification)
{
	open_pair(IBV_QPT_RC);
	cr_assert(!ibv_req_notify_cq(b.cq, 0) && !is_readable(b.channel->fd));
	for (int round = 0; round < 6; round++) {
		send_one(0);
		cr_assert(is_readable(b.channel->fd));
		take_notification();
		/* One arming gives one event. */
		send_one(0);
		cr_assert(!is_readable(b.channel->fd));
		expect(&b, IBV_WC_SUCCESS);
		expect(&b, IBV_WC_SUCCESS);
		cr_assert(!ibv_req_notify_cq(b.cq, 0) && !is_readable(b.channel->fd));
	}
}

SIM_TEST(solicited_notification)
{
	open_pair(IBV_QPT_RC);
	send_one(IBV_SEND_SOLICITED);
	cr_assert(!is_readable(b.channel->fd));
	expect(&b, IBV_WC_SUCCESS);
	cr_assert(!ibv_req_notify_cq(b.cq, 1));
	send_one(0);
	cr_assert(!is_readable(b.channel->fd));
	send_one(IBV_SEND_SOLICITED);
	cr_assert(is_readable(b.channel->fd));
}

#define ROUNDS 500

static void *receive_asleep(void *unused)
{
	struct ibv_wc completion;

	for (int received = 0; received < ROUNDS;) {
		cr_assert(!ibv_req_notify_cq(b.cq, 0));
		for (; ibv_poll_cq(b.cq, 1, &completion) == 1; received++)
			assert_equal(completion.status, IBV_WC_SUCCESS);
		if (received < ROUNDS)
			take_notification();
	}
	return unused;
}

/* The blocked reader must not hold up the other thread's commands, nor miss a wake-up. */
SIM_TEST(reader_in_second_thread)
{
	pthread_t reader;

	settings.cq_size = settings.depth = ROUNDS;
	open_pair(IBV_QPT_RC);
	cr_assert(!pthread_create(&reader, NULL, receive_asleep, NULL));
	for (int i = 0; i < ROUNDS; i++) {
		send_one(0);
		assert_equal(qp_state(b.qp), IBV_QPS_RTS);
	}
	cr_assert(!pthread_join(reader, NULL));
}

SIM_TEST(srq_events)
{
	struct ibv_async_event event;

	settings.srq = true;
	open_pair(IBV_QPT_RC);
	cr_assert(!fcntl(b.context->async_fd, F_SETFL, O_NONBLOCK));
	cr_assert(ibv_get_async_event(b.context, &event) && errno == EAGAIN);
	post_receive(&b, piece(&b, 0, 8), 0);
	post_receive(&b, piece(&b, 0, 8), 0);
	cr_assert(!ibv_modify_srq(b.srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
	send_one(0);
	cr_assert(!is_readable(b.context->async_fd));
	post_to_b(IBV_WR_SEND, 0, 8, 0);
	expect_event(&b, IBV_EVENT_SRQ_LIMIT_REACHED);
	cr_assert(!qp_move(b.qp, IBV_QPS_ERR));
	expect_event(&b, IBV_EVENT_QP_LAST_WQE_REACHED);
	cr_assert(!is_readable(b.context->async_fd));
	/* The buffer that is left stays with the SRQ. */
	expect(&b, IBV_WC_SUCCESS);
	expect(&b, IBV_WC_SUCCESS);
	expect_nothing(&b);
}

SIM_TEST(unread_events_go_with_their_object)
{
	settings.srq = true;
	open_pair(IBV_QPT_RC);
	cr_assert(!ibv_req_notify_cq(b.cq, 0));
	send_one(0);
	cr_assert(!qp_move(b.qp, IBV_QPS_ERR));
	cr_assert(is_readable(b.context->async_fd) && is_readable(b.channel->fd));
	cr_assert(!ibv_destroy_qp(b.qp) && !ibv_destroy_cq(b.cq));
	cr_assert(!is_readable(b.context->async_fd) && !is_readable(b.channel->fd));
}
