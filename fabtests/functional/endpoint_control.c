/* SPDX-License-Identifier: BSD-2-Clause */
/* What an endpoint needs before it is enabled, its options, and the flags that receives take. */
#include <rdma/fi_atomic.h>

#include "harness.h"

/* FI_OPT_MAX_ATOMIC_SIZE, which older headers lack. */
#define OPTION_MAX_ATOMIC_SIZE 15

static void check_enabling(struct endpoint *owner, uint64_t caps, uint64_t cq_directions,
			   uint64_t counted, int expected)
{
	struct fi_info *info = fi_dupinfo(owner->info);
	struct fid_ep *ep;

	step("%s", fi_tostr(&caps, FI_TYPE_CAPS));
	info->caps = caps;
	CHECK_OK(fi_endpoint(owner->domain, info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &owner->av->fid, 0));
	if (cq_directions)
		CHECK_OK(fi_ep_bind(ep, &owner->cq->fid, cq_directions));
	if (counted)
		CHECK_OK(fi_ep_bind(ep, &cntr_for(owner, FI_READ)->fid, counted));
	CHECK_RETURNS(fi_enable(ep), expected);
	CHECK_OK(fi_close(&ep->fid));
	fi_freeinfo(info);
}

CASE(endpoint, needs_somewhere_to_complete, .ranks = 1, .keel_only = true)
{
	struct endpoint *owner =
		endpoint_open(SETUP(.caps = FI_RMA | FI_ATOMIC, .counted = FI_READ));

	check_enabling(owner, FI_RMA, 0, 0, -FI_ENOCQ);
	check_enabling(owner, FI_ATOMIC | FI_READ, FI_RECV, 0, -FI_ENOCQ);
	check_enabling(owner, FI_RMA, 0, FI_READ, -FI_ENOCQ);
	check_enabling(owner, FI_TAGGED, FI_TRANSMIT, 0, -FI_ENOCQ);
	check_enabling(owner, FI_RMA, FI_TRANSMIT, 0, 0);
	check_enabling(owner, FI_RMA, 0, FI_READ | FI_WRITE, 0);
	check_enabling(owner, FI_RMA | FI_REMOTE_WRITE, 0, 0, 0);
	check_enabling(owner, FI_TAGGED | FI_SEND, FI_TRANSMIT, 0, 0);
}

static size_t atomic_limit(struct fid_ep *ep)
{
	size_t limit, length = sizeof(limit);

	CHECK_OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, OPTION_MAX_ATOMIC_SIZE, &limit, &length));
	return limit;
}

static int set_atomic_limit(struct fid_ep *ep, size_t limit)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, OPTION_MAX_ATOMIC_SIZE, &limit, sizeof(limit));
}

static void check_atomic_limit(struct endpoint *endpoint)
{
	size_t bytes;

	CHECK_OK(fi_atomicvalid(endpoint->ep, FI_UINT8, FI_SUM, &bytes));
	CHECK_EQUAL(atomic_limit(endpoint->ep), bytes);
	CHECK_RETURNS(set_atomic_limit(endpoint->ep, bytes + 1), -FI_EINVAL);
	CHECK_OK(set_atomic_limit(endpoint->ep, KIB));
	CHECK_EQUAL(atomic_limit(endpoint->ep), KIB);
}

/* Without the option, a program would take max_msg_size for the limit. */
CASE(endpoint, atomic_size_option, .ranks = 1, .keel_only = true)
{
	endpoint_open(SETUP(.caps = FI_ATOMIC, .before_enable = check_atomic_limit));
}

CASE(endpoint, completion_levels_of_receives, .ranks = 1)
{
	static const uint64_t levels[] = {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
	struct endpoint *endpoint = endpoint_start(SETUP());

	for (size_t i = 0; i < 2 * COUNT_OF(levels); i++) {
		const struct message sent = {.length = 100, .untagged = i % 2, .seed = i};
		struct message receive = receive_for(&sent);
		struct transfer *transfer;

		receive.flags = levels[i / 2];
		transfer = post_receive(endpoint, rank, &receive);
		send_message(endpoint, rank, &sent);
		finish_receive(transfer, rank, &sent);
	}
}
