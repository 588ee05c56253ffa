/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints that share a transmit or a receive context. */
#include <rdma/fi_tagged.h>

#include "harness.h"

#define MEMBERS 3
#define LONG (300 * KIB)

struct group {
	struct endpoint *owner; /* of the domain and the contexts; it is no member */
	struct endpoint *members[MEMBERS];
	struct endpoint receiver; /* posts to the shared context */
};

static struct fid_stx *stx;
static struct fid_ep *srx;

static void bind_contexts(struct endpoint *endpoint)
{
	CHECK_OK(fi_ep_bind(endpoint->ep, &stx->fid, 0));
	CHECK_OK(fi_ep_bind(endpoint->ep, &srx->fid, 0));
}

static void open_contexts(struct group *group)
{
	struct endpoint *owner = group->owner = endpoint_open(SETUP(.thread_safe = true));

	CHECK_OFFERED(fi_stx_context(owner->domain, owner->info->tx_attr, &stx, NULL),
		      "shared contexts");
	endpoint_own(owner, &stx->fid);
	CHECK_OK(fi_srx_context(owner->domain, owner->info->rx_attr, &srx, NULL));
	endpoint_own(owner, &srx->fid);
	group->receiver = *owner;
	group->receiver.ep = srx;
}

static void open_members(struct group *group)
{
	for (int i = 0; i < MEMBERS; i++)
		group->members[i] =
			endpoint_start(SETUP(.thread_safe = true, .shared_contexts = true,
					     .domain_of = group->owner, .av_of = group->owner,
					     .before_enable = bind_contexts));
}

/* Reads only this member's queue, so the completion must be there. */
static void finish_at(struct endpoint *member, struct transfer *receive, const struct message *sent)
{
	while (!receive->operation.done)
		progress_endpoint(member, 0);
	finish_receive(receive, partner(), sent);
}

CASE(shared_contexts, any_member_takes_the_oldest_receive)
{
	static const size_t lengths[MEMBERS] = {8, 20000, LONG};
	struct transfer *receives[MEMBERS];
	struct group group;

	open_contexts(&group);
	step("receives are posted before there is a member");
	for (int i = 0; i < MEMBERS; i++)
		receives[i] = post_receive(&group.receiver, ANY_RANK, MESSAGE(.length = LONG));
	open_members(&group);
	for (int i = 0; i < MEMBERS; i++) {
		struct endpoint *member = group.members[MEMBERS - 1 - i];
		const struct message message = {.length = lengths[i], .seed = i};
		struct transfer *send = post_send(member, partner(), &message);

		finish_at(member, receives[i], &message);
		finish_send(send);
		barrier();
	}
}

CASE(shared_contexts, unexpected_and_directed_messages)
{
	struct group group;
	struct transfer *sends[MEMBERS];

	open_contexts(&group);
	open_members(&group);
	for (int i = 0; i < MEMBERS; i++) {
		sends[i] = post_send(group.members[i], partner(),
				     MESSAGE(.length = i % 2 ? 8 : LONG, .seed = i));
		while (on_keel() && !counter(group.members[i], "unexpected_messages"))
			spin();
	}
	for (int i = MEMBERS - 1; i >= 0; i--) {
		const struct message message = {.length = i % 2 ? 8 : LONG, .seed = i};

		group.receiver.peers[partner()] = group.members[i]->peers[partner()];
		finish_at(group.members[i], post_receive(&group.receiver, partner(), &message),
			  &message);
	}
	for (int i = 0; i < MEMBERS; i++)
		finish_send(sends[i]);
	cancel_receive(post_receive(&group.receiver, ANY_RANK, MESSAGE(.may_fail = true)));
}

CASE(shared_contexts, receives_outlive_a_member, .keel_only = true)
{
	const struct message message = {.length = 8, .tag = 1};
	struct transfer *receive;
	struct group group;

	open_contexts(&group);
	open_members(&group);
	receive = post_receive(&group.receiver, ANY_RANK, &message);
	send_message(group.members[0], partner(),
		     MESSAGE(.length = 8, .tag = 2, .flags = FI_DELIVERY_COMPLETE));
	barrier();
	CHECK_RETURNS(fi_close(&srx->fid), -FI_EBUSY);
	CHECK_RETURNS(fi_close(&stx->fid), -FI_EBUSY);
	endpoint_close(group.members[0]);

	step("the message that came to the closed member has gone with it");
	cancel_receive(post_receive(&group.receiver, ANY_RANK,
				    MESSAGE(.length = 8, .tag = 2, .may_fail = true)));
	send_message(group.members[1], partner(), &message);
	finish_at(group.members[1], receive, &message);
}

CASE(shared_contexts, misuse_is_refused, .ranks = 1, .keel_only = true)
{
	struct group group;
	struct fid_ep *ep;

	open_contexts(&group);
	CHECK_RETURNS(fi_tinject(srx, "", 1, 0, 0), -FI_ENOSYS);
	CHECK_OK(fi_endpoint(group.owner->domain, group.owner->info, &ep, NULL));
	CHECK_RETURNS(fi_ep_bind(ep, &srx->fid, 0), -FI_EINVAL);
	CHECK_OUTPUT("FI_SHARED_CONTEXT");
	CHECK_OK(fi_ep_bind(ep, &stx->fid, 0));
	CHECK_RETURNS(fi_ep_bind(ep, &stx->fid, 0), -FI_EINVAL);
	CHECK_OK(fi_close(&ep->fid));
}

/* The message is unexpected, so its transfer starts with the receive, just before the close. */
CASE(shared_contexts, a_closing_member_reports_what_it_has_matched, .keel_only = true,
     .no_traffic = true, .environment = {MANUAL_PROGRESS})
{
	const struct message message = {.length = 8 * MIB, .tag = 1};
	struct transfer *send, *receive;
	struct endpoint *closing;
	struct group group;

	open_contexts(&group);
	closing = endpoint_start(SETUP(.thread_safe = true, .shared_contexts = true,
				       .domain_of = group.owner, .av_of = group.owner,
				       .cq_of = group.owner, .before_enable = bind_contexts));
	if (rank) {
		send = post_send(closing, 0, &message);
		finish_send(send);
		return;
	}
	while (!counter(closing, "unexpected_messages"))
		spin();
	receive = post_receive(&group.receiver, ANY_RANK, &message);
	endpoint_close(closing);
	finish_receive(receive, 1, &message);
}
