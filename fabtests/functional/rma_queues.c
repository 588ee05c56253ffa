/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA among other traffic: what it waits for, and what it does not. Rank 0 initiates. */
#include <rdma/fi_tagged.h>

#include "harness.h"

#define WORDS 200
#define DATA 0x1122334455667788

/* More than fit the send window, or a same-node ring. */
#define BACKLOG 300

static struct endpoint *start(int mode)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_RMA | FI_FENCE, .mr_mode = mode));

	greet_partner(endpoint);
	return endpoint;
}

/* The message goes into the region, but its receiver sleeps until the fenced read is posted. */
static void check_read_after_send(bool fences_the_read)
{
	const struct message sent = {.length = 64, .seed = 1};
	const struct message fence = {.tag = 1, .flags = FI_FENCE};
	struct endpoint *endpoint = start(VIRTUAL_MODE);
	struct region *region = region_share(endpoint, sent.length, REMOTE_ACCESS);
	struct target target = target_in(region, 1, 0, sent.length, 1);
	struct message read = sent;
	struct operation arrival = {0};
	struct transfer *transfer = NULL;

	if (rank)
		POST(fi_trecv(endpoint->ep, region->bytes, sent.length, fi_mr_desc(region->mr),
			      address_of(endpoint, 0), sent.tag, 0, &arrival));
	quiet_barrier();
	if (!rank) {
		send_message(endpoint, 1, &sent);
		if (fences_the_read)
			read.flags = FI_FENCE | FI_DELIVERY_COMPLETE;
		else
			send_message(endpoint, 1, &fence);
		transfer = post_read(endpoint, &target, &read);
		spin_a_while();
	}
	quiet_barrier();
	if (rank)
		await(&arrival);
	else
		finish_read(transfer);
	if (rank && !fences_the_read)
		receive_message(endpoint, 0, &fence);
	barrier();
	/* Once the fence is behind it, the target's help is not needed any more. */
	if (!rank && over_fabric(endpoint, 1)) {
		finish_read(post_read(endpoint, &target, &sent));
		CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), adapters_reach_buffers());
	}
	region_destroy(region);
}

CASE(rma, fence_after_a_send, .keel_only = true, .environment = {STEADY_LANES})
{
	check_read_after_send(true);
	check_read_after_send(false);
}

/* Word N of the region gets the value N + 1. Returns how many were accepted without progress. */
static uint64_t inject_words(struct endpoint *endpoint, const struct region *region, bool with_data)
{
	const struct fi_rma_iov *remote = &region->remote[1];
	fi_addr_t peer = address_of(endpoint, 1);
	uint64_t count = 0;

	for (; count < WORDS; count++) {
		uint64_t word = count + 1, address = remote->addr + count * sizeof(word);
		ssize_t result = with_data ? fi_inject_writedata(endpoint->ep, &word, sizeof(word),
								 DATA, peer, address, remote->key)
					   : fi_inject_write(endpoint->ep, &word, sizeof(word),
							     peer, address, remote->key);

		if (result == -FI_EAGAIN)
			break;
		CHECK_OK(result);
	}
	return count;
}

static uint64_t arrivals;

static void count_arrival(struct operation *operation, const struct fi_cq_err_entry *entry,
			  fi_addr_t source)
{
	(void)operation;
	(void)source;
	CHECK_EQUAL(entry->data, DATA);
	arrivals++;
}

static void check_injects_then_sleep(bool with_data)
{
	struct endpoint *endpoint = start(VIRTUAL_MODE);
	struct region *region = region_share(endpoint, WORDS * sizeof(uint64_t), REMOTE_ACCESS);
	const uint64_t *words = (const void *)region->bytes;
	static struct operation arrival = {.on_entry = count_arrival};
	uint64_t count;

	quiet_barrier();
	count = quiet_broadcast(0, rank ? 0 : inject_words(endpoint, region, with_data));
	CHECK(count);
	step("%ju injects, with data: %d", (uintmax_t)count, with_data);
	for (uint64_t i = 0; rank && i < count; i++) {
		while (word_at(&words[i]) != i + 1 || (with_data && arrivals <= i)) {
			endpoint->remote_event = &arrival;
			spin();
		}
	}
	quiet_barrier();
	settle_with_partner(endpoint);
	/* Whether a GPU takes injected writes by the adapter depends on its need for a flush. */
	if (!rank && over_fabric(endpoint, 1) && !options.sides[1].on_gpu)
		CHECK_EQUAL(counter(endpoint, "rma_by_adapter"),
			    with_data || all_on_dc() ? 0 : count);
	region_destroy(region);
}

CASE(rma, injects_then_sleeps, .keel_only = true, .environment = {MANUAL_PROGRESS, STEADY_LANES})
{
	check_injects_then_sleep(false);
	check_injects_then_sleep(true);
}

/* Whether by packets or by the adapter, the transmit queue has the size that it is said to have. */
CASE(rma, full_queue_pushes_back, .keel_only = true, .seconds = 40,
     .environment = {MANUAL_PROGRESS})
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.caps = FI_RMA | FI_FENCE, .mr_mode = VIRTUAL_MODE, .selective = true));
	struct region *region = region_share(endpoint, sizeof(uint64_t), REMOTE_ACCESS);
	size_t size = endpoint->info->tx_attr->size, accepted = 0;
	static const uint64_t word = DATA;
	ssize_t result = 0;

	settle_with_partner(endpoint);
	quiet_barrier();
	for (; !rank && !result && accepted < 2 * size; accepted += !result)
		result = fi_write(endpoint->ep, &word, sizeof(word), NULL, address_of(endpoint, 1),
				  region->remote[1].addr, region->remote[1].key, NULL);
	quiet_barrier();
	if (!rank) {
		CHECK_RETURNS(result, -FI_EAGAIN);
		CHECK_THAT(accepted, >=, size);
	}
	settle_with_partner(endpoint);
	if (rank)
		CHECK_EQUAL(word_at(region->bytes), word);
	region_destroy(region);
}

static const struct message filler = {.length = 200};

/* Keeps sends queued until the marker comes, and returns how many it has made. */
static uint64_t send_until_marker(struct endpoint *endpoint)
{
	struct transfer *marker = post_marker_receive(endpoint, 0), *sends[BACKLOG];
	uint64_t count = 0;

	for (; count < BACKLOG || !marker->operation.done; count++) {
		if (count >= BACKLOG)
			finish_send(sends[count % BACKLOG]);
		sends[count % BACKLOG] = post_send(endpoint, 0, &filler);
	}
	for (size_t i = 0; i < BACKLOG; i++)
		finish_send(sends[i]);
	finish_marker_receive(marker, 0);
	return count;
}

CASE(rma, read_from_a_target_that_keeps_sending, .keel_only = true,
     .environment = {"FI_KEEL_SEND_WINDOW=8"})
{
	const struct message read = {.length = 100 * KIB};
	struct endpoint *endpoint = start(OFFSET_MODE);
	struct region *region = region_share(endpoint, read.length, FI_REMOTE_READ);
	struct target target = target_in(region, 1, 0, read.length, 1);
	uint64_t sent = 0, received = 0;

	if (rank) {
		region_fill(region, &target, message_seed(&read));
		sent = send_until_marker(endpoint);
	} else {
		struct transfer *transfer;

		for (; received < BACKLOG; received++)
			receive_message(endpoint, 1, &filler);
		transfer = post_read(endpoint, &target, &read);
		for (; !transfer->operation.done; received++)
			receive_message(endpoint, 1, &filler);
		finish_read(transfer);
		send_marker(endpoint, 1);
	}
	for (sent = broadcast(1, sent); !rank && received < sent; received++)
		receive_message(endpoint, 1, &filler);
	region_destroy(region);
}

/* An adapter would pass the counters by. */
CASE(rma, events_asked_for_after_the_domain, .keel_only = true, .transport = FABRIC_ONLY)
{
	struct endpoint *first = start(VIRTUAL_MODE);
	struct region *region = region_share(first, sizeof(uint64_t), REMOTE_ACCESS);
	struct fi_info *info = fi_dupinfo(first->info);
	const struct message message = {.length = sizeof(uint64_t)};
	struct target target;
	struct fid_ep *counting;

	CHECK(info);
	info->caps |= FI_RMA_EVENT;
	CHECK_RETURNS(fi_endpoint(first->domain, info, &counting, NULL), -FI_EINVAL);
	region_destroy(region);
	CHECK_OK(fi_endpoint(first->domain, info, &counting, NULL));
	region = region_share(first, message.length, REMOTE_ACCESS);
	target = target_in(region, partner(), 0, message.length, 1);
	finish_write(post_write(first, &target, &message));
	CHECK_EQUAL(counter(first, "rma_by_packets"), 1);
	region_destroy(region);
	CHECK_OK(fi_close(&counting->fid));
	fi_freeinfo(info);
}
