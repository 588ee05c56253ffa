/* SPDX-License-Identifier: BSD-2-Clause */
/* Scalable endpoints: one address for several transmit and receive contexts. */
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "contexts.h"

#define LONG (300 * KIB)

static const size_t lengths[] = {8, 3000, 20000, LONG};

/* Only the context that is named may get the message, though all have a receive that fits it. */
static void send_between(const struct scalable *scalable, struct endpoint *tx, int from,
			 struct endpoint *const *rx, int to, int peer)
{
	struct transfer *bystander =
		post_receive(rx[(to + 1) % CONTEXTS], ANY_RANK,
			     MESSAGE(.length = LONG, .ignore = ~UINT64_C(0), .may_fail = true));

	context_aim(tx, scalable, to);
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		const struct message message = {.length = lengths[i], .tag = from, .seed = to};
		struct transfer *send = post_send(tx, peer, &message);

		step("context %d to context %d of rank %d, %zu bytes", from, to, peer, lengths[i]);
		receive_message(rx[to], peer, &message);
		finish_send(send);
	}
	cancel_receive(bystander);
	barrier();
}

/* The receives name their source without a context, and the entries report it so. */
CASE(scalable, between_every_two_contexts, .seconds = 40)
{
	struct scalable scalable =
		scalable_start(SETUP(.thread_safe = true, .caps = FI_SOURCE | FI_NAMED_RX_CTX));
	struct endpoint *tx[CONTEXTS], *rx[CONTEXTS];

	for (int i = 0; i < CONTEXTS; i++) {
		tx[i] = context_open(&scalable, i, FI_TRANSMIT);
		rx[i] = context_open(&scalable, i, FI_RECV);
	}
	for (int from = 0; from < CONTEXTS; from++)
		for (int to = 0; to < CONTEXTS; to++)
			send_between(&scalable, tx[from], from, rx, to, partner());
	send_between(&scalable, tx[1], 1, rx, 2, rank);
	send_between(&scalable, tx[1], 1, rx, 1, rank);
}

/* Open MPI names the source with the context's own index. The older receive must win. */
CASE(scalable, directed_receives_keep_their_order)
{
	struct scalable scalable = scalable_start(SETUP());
	struct endpoint *tx = context_open(&scalable, 2, FI_TRANSMIT);
	struct endpoint *rx = context_open(&scalable, 1, FI_RECV);

	context_aim(tx, &scalable, 1);
	context_aim(rx, &scalable, 1);
	for (int round = 0; round < 3; round++) {
		const struct message first = {.length = 8, .seed = 1},
				     second = {.length = 8, .seed = 2};
		struct transfer *directed = post_receive(rx, partner(), &first);
		struct transfer *any = post_receive(rx, ANY_RANK, &second);

		barrier();
		send_message(tx, partner(), &first);
		send_message(tx, partner(), &second);
		finish_receive(directed, partner(), &first);
		finish_receive(any, partner(), &second);
	}
}

CASE(scalable, contexts_open_late_and_again)
{
	struct scalable scalable = scalable_start(SETUP(.thread_safe = true));

	for (uint64_t round = 0; round < 2; round++) {
		const struct message small = {
			.length = 8, .seed = round, .flags = FI_DELIVERY_COMPLETE};
		const struct message large = {.length = LONG, .tag = 1, .seed = round};
		struct endpoint *tx = context_open(&scalable, 1, FI_TRANSMIT), *rx;
		struct transfer *unmatched;

		step("round %ju: the receive context is not open yet", (uintmax_t)round);
		context_aim(tx, &scalable, 2);
		send_message(tx, partner(), &small);
		unmatched = post_send(tx, partner(), &large);

		step("round %ju: closing delivers the send, and is done with its buffer",
		     (uintmax_t)round);
		endpoint_close(tx);
		buffer_scribble(&unmatched->buffer);
		transfer_destroy(unmatched);
		barrier();
		rx = context_open(&scalable, 2, FI_RECV);
		receive_message(rx, partner(), &small);
		receive_message(rx, partner(), &large);

		step("round %ju: a receive that is left does not take the next round's",
		     (uintmax_t)round);
		unmatched = post_receive(rx, ANY_RANK, &small);
		endpoint_close(rx);
		transfer_destroy(unmatched);
		barrier();
	}
}

CASE(scalable, rma_through_any_context, .environment = {STEADY_LANES})
{
	struct scalable scalable =
		scalable_start(SETUP(.thread_safe = true, .caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	struct region *region = region_share(scalable.base, LONG, REMOTE_ACCESS);
	struct endpoint *tx = context_open(&scalable, 2, FI_TRANSMIT);

	/* Its queue is read, so the target makes progress without being woken. */
	context_open(&scalable, 1, FI_RECV);
	context_aim(tx, &scalable, 1);
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		struct target target = target_in(region, partner(), 0, lengths[i], 1);

		finish_write(post_write(tx, &target, MESSAGE(.length = lengths[i])));
		finish_read(post_read(tx, &target, MESSAGE(.length = lengths[i])));
	}
	if (on_keel() && over_fabric(tx, partner()) && adapters_reach_buffers())
		CHECK_EQUAL(counter(tx, "rma_by_adapter"), (2 - all_on_dc()) * COUNT_OF(lengths));
	region_destroy(region);
}

CASE(scalable, misuse_is_refused, .keel_only = true)
{
	struct scalable scalable = scalable_start(SETUP(.caps = FI_RMA));
	struct endpoint *tx = context_open(&scalable, 0, FI_TRANSMIT);
	struct endpoint *rx = context_open(&scalable, 0, FI_RECV);
	struct fi_info *info = fi_dupinfo(tx->info);
	fi_addr_t peer = scalable.peers[partner()];
	struct fid_ep *other;
	char byte;

	CHECK_RETURNS(fi_tx_context(scalable.ep, CONTEXTS, NULL, &other, NULL), -FI_EINVAL);
	CHECK_RETURNS(fi_rx_context(scalable.ep, -1, NULL, &other, NULL), -FI_EINVAL);
	CHECK_RETURNS(fi_tx_context(scalable.ep, 0, NULL, &other, NULL), -FI_EBUSY);
	CHECK_RETURNS(fi_tx_context(scalable.base->ep, 0, NULL, &other, NULL), -FI_ENOSYS);
	CHECK_RETURNS(fi_close(&scalable.ep->fid), -FI_EBUSY);
	CHECK_RETURNS(fi_close(&tx->cq->fid), -FI_EBUSY);
	CHECK_RETURNS(fi_ep_bind(tx->ep, &tx->cq->fid, FI_TRANSMIT), -FI_EOPBADSTATE);
	CHECK_RETURNS(fi_trecv(tx->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, 0, 0, NULL), -FI_ENOSYS);
	CHECK_RETURNS(fi_tinject(rx->ep, "", 1, peer, 0), -FI_ENOSYS);
	CHECK_RETURNS(fi_inject(scalable.ep, "", 1, peer), -FI_ENOSYS);
	CHECK_RETURNS(fi_inject_write(rx->ep, "", 1, peer, 0, 0), -FI_ENOSYS);
	CHECK_RETURNS(fi_tinject(tx->ep, "", 1, fi_rx_addr(peer, CONTEXTS, CONTEXT_BITS), 0),
		      -FI_EINVAL);
	CHECK_OUTPUT("has no receive context 3");

	CHECK_OK(fi_tx_context(scalable.ep, 1, NULL, &other, NULL));
	CHECK_RETURNS(fi_enable(other), -FI_ENOCQ);
	CHECK_OK(fi_close(&other->fid));
	info->ep_attr->rx_ctx_cnt = info->domain_attr->max_ep_rx_ctx + 1;
	CHECK_RETURNS(fi_scalable_ep(tx->domain, info, &other, NULL), -FI_EINVAL);
	CHECK_OUTPUT("at most 1024 contexts");
	fi_freeinfo(info);

	send_message(tx, partner(), MESSAGE(.length = 8));
	receive_message(rx, partner(), MESSAGE(.length = 8));
}

CASE(scalable, a_closed_context_leaves_nothing_behind, .keel_only = true)
{
	const struct message first = {.length = 8, .tag = 1},
			     matched = {.length = 8, .tag = 3, .flags = FI_MATCH_COMPLETE};
	const struct message fenced = {
		.length = 8, .tag = 2, .flags = FI_FENCE | FI_MATCH_COMPLETE};
	struct scalable scalable = scalable_start(SETUP(.caps = FI_FENCE));
	struct endpoint *tx = context_open(&scalable, 0, FI_TRANSMIT),
			*rx = context_open(&scalable, 0, FI_RECV);
	struct transfer *send;

	step("closing does not wait for the first message's receive");
	send_message(tx, partner(), &first);
	send = post_send(tx, partner(), &fenced);
	receive_message(rx, partner(), &fenced);
	endpoint_close(tx);
	transfer_destroy(send);
	step("the reopened context's sends wait for their receives again");
	tx = context_open(&scalable, 0, FI_TRANSMIT);
	send = post_send(tx, partner(), &matched);
	barrier();
	spin_a_while();
	CHECK(!send->operation.done);
	barrier();
	receive_message(rx, partner(), &matched);
	finish_send(send);
}

CASE(scalable, cq_data_waits_for_its_context, .keel_only = true)
{
	struct scalable scalable = scalable_start(SETUP(.caps = FI_RMA));
	struct region *region = region_share(scalable.base, 8, REMOTE_ACCESS);
	struct endpoint *tx = context_open(&scalable, 0, FI_TRANSMIT);
	struct target target = target_in(region, partner(), 0, 8, 1);
	struct operation landed = {0};

	context_aim(tx, &scalable, 1);
	finish_write(post_write(tx, &target, MESSAGE(.length = 8, .data = 42)));
	barrier();
	context_open(&scalable, 1, FI_RECV)->remote_event = &landed;
	await(&landed);
	CHECK_EQUAL(landed.entry.data, 42);
	region_destroy(region);
}
