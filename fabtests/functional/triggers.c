/* SPDX-License-Identifier: BSD-2-Clause */
/* Triggered operations, and the aliases through which they are usually posted. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include "harness.h"

/* The harness takes every context for an operation, which starts with room for a trigger. */
static void *arm(struct operation *operation, struct fid_cntr *counter, size_t threshold)
{
	struct fi_triggered_context *context = (void *)&operation->provider_space;

	context->event_type = FI_TRIGGER_THRESHOLD;
	context->trigger.threshold = (struct fi_trigger_threshold){counter, threshold};
	return operation;
}

static struct fid_cntr *open_counter(struct endpoint *endpoint)
{
	struct fid_cntr *counter;

	CHECK_OK(fi_cntr_open(endpoint->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	return counter;
}

static ssize_t send_on_trigger(struct endpoint *endpoint, uint64_t *word, void *context,
			       uint64_t flags)
{
	return fi_tsendmsg(endpoint->ep,
			   &(struct fi_msg_tagged){.msg_iov = &(struct iovec){word, sizeof(*word)},
						   .iov_count = 1,
						   .addr = address_of(endpoint, partner()),
						   .context = context},
			   FI_TRIGGER | flags);
}

static uint64_t receive_word(struct endpoint *endpoint)
{
	struct operation receive = {0};
	uint64_t word = 0;

	POST(fi_trecv(endpoint->ep, &word, sizeof(word), NULL, FI_ADDR_UNSPEC, 0, 0, &receive));
	await(&receive);
	return word;
}

/* The buffers are filled only after the calls, and the counter is reset at once. */
CASE(triggers, go_in_the_order_of_their_thresholds, .keel_only = true)
{
	static const size_t thresholds[] = {3, 1, 2, 2}, order[] = {1, 2, 3, 0};
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_TRIGGER));
	struct fid_cntr *counter = open_counter(endpoint);
	struct operation sends[COUNT_OF(thresholds)] = {0};
	uint64_t words[COUNT_OF(thresholds)] = {0};

	for (size_t i = 0; i < COUNT_OF(thresholds); i++)
		CHECK_OK(send_on_trigger(endpoint, &words[i],
					 arm(&sends[i], counter, thresholds[i]), 0));
	spin_a_while();
	for (size_t i = 0; i < COUNT_OF(thresholds); i++) {
		CHECK(!sends[i].done);
		words[i] = 100 + i;
	}
	CHECK_OK(fi_cntr_add(counter, 3));
	CHECK_OK(fi_cntr_set(counter, 0));
	for (size_t i = 0; i < COUNT_OF(order); i++) {
		CHECK_EQUAL(receive_word(endpoint), 100 + order[i]);
		await(&sends[order[i]]);
	}
	CHECK_OK(fi_close(&counter->fid));
}

/* Rank 0 makes no call while a message comes, is sent back, and sets a write and an atomic off. */
CASE(triggers, chain_while_the_rank_computes, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.caps = FI_TRIGGER | FI_RMA | FI_ATOMIC, .counted = FI_RECV | FI_WRITE));
	struct region *region = region_share(endpoint, 2 * sizeof(uint64_t), REMOTE_ACCESS);
	const struct fi_rma_iov *remote = &region->remote[partner()];
	struct operation receive = {0}, write = {0}, add = {0}, send = {0};
	fi_addr_t peer = address_of(endpoint, partner());
	uint64_t *words = (uint64_t *)region->bytes;
	void *word, *descriptor;
	struct buffer local;
	struct fid_ep *alias;

	buffer_create(&local, sizeof(*words), 1, 0);
	word = local.pieces[0].iov_base;
	descriptor = buffer_descriptor(&local, endpoint->domain);
	word_set(&words[0], 1);
	word_set(&words[1], 1);
	CHECK_OK(fi_ep_alias(endpoint->ep, &alias, FI_TRANSMIT | FI_TRIGGER));
	if (!rank) {
		POST(fi_trecv(alias, word, sizeof(*words), descriptor, peer, 0, 0, &receive));
		CHECK_OK(fi_write(alias, word, sizeof(*words), descriptor, peer, remote->addr,
				  remote->key, arm(&write, cntr_for(endpoint, FI_RECV), 1)));
		CHECK_OK(fi_atomic(alias, word, 1, descriptor, peer, remote->addr + sizeof(*words),
				   remote->key, FI_UINT64, FI_SUM,
				   arm(&add, cntr_for(endpoint, FI_WRITE), 1)));
		CHECK_OK(fi_tsend(alias, word, sizeof(*words), descriptor, peer, 0,
				  arm(&send, cntr_for(endpoint, FI_WRITE), 2)));
	}
	quiet_barrier();
	if (rank) {
		POST(fi_tinject(alias, &(uint64_t){42}, sizeof(*words), peer, 0));
		CHECK_EQUAL(receive_word(endpoint), 42);
		CHECK(word_at(&words[0]) == 42 && word_at(&words[1]) == 43);
	}
	quiet_barrier();
	for (struct operation **each = (struct operation *[]){&receive, &write, &add, &send, NULL};
	     !rank && *each; each++)
		await(*each);
	CHECK_OK(fi_close(&alias->fid));
	buffer_destroy(&local);
	region_destroy(region);
}

CASE(triggers, cancels_and_refusals, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_TRIGGER));
	struct endpoint *plain = endpoint_open(SETUP(.domain_of = endpoint));
	struct endpoint *closing = endpoint_open(SETUP(.caps = FI_TRIGGER, .domain_of = endpoint));
	struct operation cancelled = {.may_fail = true}, failing = {.may_fail = true},
			 dropped = {0};
	struct fid_cntr *counter = open_counter(endpoint);
	uint64_t word = 0;

	CHECK_RETURNS(send_on_trigger(plain, &word, arm(&dropped, counter, 1), 0), -FI_EBADFLAGS);
	CHECK_RETURNS(send_on_trigger(endpoint, &word, &dropped, FI_INJECT), -FI_EBADFLAGS);
	CHECK_RETURNS(send_on_trigger(endpoint, &word, NULL, 0), -FI_EINVAL);
	CHECK_RETURNS(send_on_trigger(endpoint, &word, arm(&dropped, NULL, 1), 0), -FI_EINVAL);
	CHECK_OK(send_on_trigger(endpoint, &word, arm(&cancelled, counter, 1), 0));
	CHECK_RETURNS(fi_close(&counter->fid), -FI_EBUSY);
	CHECK_OK(fi_cancel(&endpoint->ep->fid, &cancelled));
	await(&cancelled);
	CHECK_EQUAL(cancelled.entry.err, FI_ECANCELED);
	step("an address that is missing shows when the trigger comes");
	CHECK_OK(send_on_trigger(closing, &word, arm(&failing, counter, 0), 0));
	await(&failing);
	CHECK_EQUAL(failing.entry.err, FI_EINVAL);
	CHECK_OK(send_on_trigger(closing, &word, arm(&dropped, counter, 1), 0));
	endpoint_close(closing);
	CHECK_OK(fi_close(&counter->fid));
	greet_partner(endpoint);
}

/* Nobody reads the CQ, which is full long before the last of them starts. */
CASE(triggers, are_delivered_by_a_close, .keel_only = true)
{
	static struct operation sends[1100];
	struct endpoint *owner = endpoint_open(SETUP());
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_TRIGGER, .cq_size = 1, .domain_of = owner));
	struct fid_cntr *counter = open_counter(owner);
	uint64_t word = 5;

	endpoint_own(owner, &counter->fid);
	greet_partner(endpoint);
	for (size_t i = 0; i < COUNT_OF(sends); i++) {
		if (rank)
			CHECK_OK(send_on_trigger(endpoint, &word, arm(&sends[i], counter, 1), 0));
		else
			CHECK_EQUAL(receive_word(endpoint), word);
	}
	CHECK_OK(fi_cntr_add(counter, 1));
	endpoint_close(endpoint);
}

CASE(alias, has_its_own_default_flags, .keel_only = true)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.selective = true, .receive_flags = FI_COMPLETION));
	struct operation silent = {.silent = true}, reported = {0};
	fi_addr_t peer = address_of(endpoint, partner());
	uint64_t word = 7, flags = FI_TRANSMIT;
	struct fid_ep *alias;

	CHECK_RETURNS(fi_ep_alias(endpoint->ep, &alias, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	CHECK_OK(fi_ep_alias(endpoint->ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	CHECK_OK(fi_control(&alias->fid, FI_GETOPSFLAG, &flags));
	CHECK_EQUAL(flags, FI_COMPLETION);
	POST(fi_tsend(endpoint->ep, &word, sizeof(word), NULL, peer, 0, &silent));
	POST(fi_tsend(alias, &word, sizeof(word), NULL, peer, 0, &reported));
	await(&reported);
	CHECK_EQUAL(receive_word(endpoint) + receive_word(endpoint), 2 * word);
	CHECK_RETURNS(fi_close(&endpoint->ep->fid), -FI_EBUSY);
	CHECK_OK(fi_close(&alias->fid));
}

CASE(cntr, bound_after_enable, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct fid_cntr *counter = open_counter(endpoint);

	endpoint_own(endpoint, &counter->fid);
	greet_partner(endpoint);
	CHECK_OK(fi_ep_bind(endpoint->ep, &counter->fid, FI_SEND | FI_RECV));
	POST(fi_tinject(endpoint->ep, &(uint64_t){1}, sizeof(uint64_t),
			address_of(endpoint, partner()), 0));
	receive_word(endpoint);
	CHECK_EQUAL(fi_cntr_read(counter), 2);
}
