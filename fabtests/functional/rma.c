/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes in every call form and both kinds of mr_mode. Partners do the same to each
 * other. */
#include "harness.h"

#define DATA 0x8877665544332211
#define LARGE (300 * KIB + 1)
#define OFFSET 13

static const int modes[] = {OFFSET_MODE, VIRTUAL_MODE};

static const struct message forms[] = {
	{.call = CALL_PLAIN},
	{.call = CALL_VECTOR, .pieces = 3},
	{.call = CALL_MESSAGE},
	{.call = CALL_MESSAGE, .pieces = 4},
	/* The rest are for writes only. */
	{.call = CALL_PLAIN, .data = DATA},
	{.call = CALL_MESSAGE, .pieces = 2, .data = DATA},
	{.call = CALL_MESSAGE, .flags = FI_INJECT},
	{.call = CALL_INJECT},
	{.call = CALL_INJECT, .data = DATA},
};

#define READ_FORMS 4

static struct endpoint *start(int mode, uint64_t caps, uint64_t order)
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.caps = FI_RMA | FI_FENCE | caps, .mr_mode = mode, .order = order,
		      .counted = caps & FI_RMA_EVENT ? REMOTE_ACCESS : 0));

	greet_partner(endpoint);
	return endpoint;
}

static struct target target_for(const struct endpoint *endpoint, const struct region *region,
				int peer, const struct message *message)
{
	size_t pieces = message->call == CALL_MESSAGE && message->pieces
				? endpoint->info->tx_attr->rma_iov_limit
				: 1;

	return target_in(region, peer, OFFSET, message->length, MIN(pieces, MAX_PIECES));
}

static void check_write(struct endpoint *endpoint, struct region *region,
			const struct message *message)
{
	struct target own = target_for(endpoint, region, rank, message);
	struct target other = target_for(endpoint, region, partner(), message);
	struct operation arrival = {.silent = !message->data};

	buffer_clear(&region->buffer);
	endpoint->remote_event = &arrival;
	barrier();
	finish_write(post_write(endpoint, &other, message));
	if (message->data) {
		/* The entry alone says that the bytes are there. */
		await(&arrival);
		region_check(region, &own, message_seed(message));
		check_entry_flags(&arrival.entry, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		CHECK_EQUAL(arrival.entry.data, message->data);
		CHECK_EQUAL(arrival.entry.len, message->length);
	}
	settle_with_partner(endpoint);
	region_check(region, &own, message_seed(message));
	endpoint->remote_event = NULL;
}

static void check_read(struct endpoint *endpoint, struct region *region,
		       const struct message *message)
{
	struct target own = target_for(endpoint, region, rank, message);
	struct target other = target_for(endpoint, region, partner(), message);

	region_fill(region, &own, message_seed(message));
	barrier();
	finish_read(post_read(endpoint, &other, message));
	barrier();
	region_check(region, &own, message_seed(message));
}

static void check_forms(struct endpoint *endpoint, size_t length)
{
	struct region *region =
		region_share(endpoint, OFFSET + length + MAX_PIECES * TARGET_GAP, REMOTE_ACCESS);

	for (size_t form = 0; form < COUNT_OF(forms); form++) {
		struct message message = forms[form];

		if ((message.call == CALL_INJECT || message.flags & FI_INJECT) &&
		    length > endpoint->info->tx_attr->inject_size)
			continue;
		step("mr_mode %#x, %zu bytes, form %zu", endpoint->setup.mr_mode, length, form);
		message.length = length;
		message.seed = form;
		check_write(endpoint, region, &message);
		if (form < READ_FORMS)
			check_read(endpoint, region, &message);
	}
	region_destroy(region);
}

CASE(rma, every_call, .seconds = 40)
{
	for (size_t mode = 0; mode < COUNT_OF(modes); mode++) {
		struct endpoint *endpoint = start(modes[mode], 0, 0);
		const size_t lengths[] = {0,	 1,    100, endpoint->info->tx_attr->inject_size,
					  20001, LARGE};

		for (size_t i = 0; i < COUNT_OF(lengths); i++)
			check_forms(endpoint, lengths[i]);
		endpoint_finish_all();
	}
}

/* The transfer ends at the region's last byte. */
static void check_path(struct endpoint *endpoint, bool adapter_allowed, size_t length)
{
	struct region *region = region_share(endpoint, OFFSET + length, REMOTE_ACCESS);

	step("mr_mode %#x, %zu bytes", endpoint->setup.mr_mode, length);
	for (int read = 0; read <= 1; read++) {
		uint64_t by_adapter = on_keel() ? counter(endpoint, "rma_by_adapter") : 0;
		uint64_t by_packets = on_keel() ? counter(endpoint, "rma_by_packets") : 0;
		bool adapter = on_keel() && adapter_allowed && adapters_reach_buffers() &&
			       over_fabric(endpoint, partner()) && (read || !all_on_dc());

		(read ? check_read : check_write)(endpoint, region, MESSAGE(.length = length));
		if (!on_keel())
			continue;
		CHECK_EQUAL(counter(endpoint, "rma_by_adapter") > by_adapter, adapter);
		CHECK_EQUAL(counter(endpoint, "rma_by_packets") > by_packets, !adapter);
	}
	region_destroy(region);
}

CASE(rma, large_by_the_right_path, .seconds = 40, .environment = {STEADY_LANES})
{
	check_path(start(VIRTUAL_MODE, 0, 0), true, 3 * MIB + 1);
	check_path(start(FI_MR_ALLOCATED, 0, 0), true, 3 * MIB + 1);
}

CASE(rma, counted_at_the_target)
{
	for (size_t mode = 0; mode < COUNT_OF(modes); mode++) {
		struct endpoint *endpoint = start(modes[mode], FI_RMA_EVENT, 0);

		/*
		 * An adapter would pass the counters by. However many packets, each is one event.
		 */
		check_path(endpoint, false, 8);
		check_path(endpoint, false, LARGE);
		CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_REMOTE_WRITE)), 2);
		CHECK_EQUAL(fi_cntr_read(cntr_for(endpoint, FI_REMOTE_READ)), 2);
	}
}

/* A key that the target's application chose must not be taken for an rkey. */
CASE(rma, between_different_modes, .environment = {STEADY_LANES})
{
	struct endpoint *endpoint = start(VIRTUAL_MODE, rank ? FI_RMA_EVENT : 0, 0);

	if (on_keel())
		CHECK_EQUAL(mr_mode_of(endpoint), rank ? 0 : VIRTUAL_MODE);
	/* Only the accesses to the rank that counts them need packets. */
	check_path(endpoint, rank, LARGE);
}

CASE(rma, read_from_a_sleeping_target, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start(VIRTUAL_MODE, 0, 0);
	struct region *region = region_share(endpoint, LARGE, FI_REMOTE_READ);
	struct target target = target_in(region, 1, 0, LARGE, 1);
	const struct message message = {.length = LARGE};

	require_direct_access();
	if (rank)
		region_fill(region, &target, message_seed(&message));
	quiet_barrier();
	if (!rank) {
		finish_read(post_read(endpoint, &target, &message));
		CHECK(counter(endpoint, "rma_by_adapter"));
	}
	quiet_barrier();
	region_destroy(region);
}

/*
 * A large operation, and at once a small one on its last bytes, which would win a race. flags are
 * those of the second; with none, the endpoint's ordering must hold them apart.
 */
static void check_overtaking(struct endpoint *endpoint, uint64_t flags)
{
	const struct message large = {.length = LARGE}, small = {.length = 8, .flags = flags};
	const struct message signal = {.tag = 1, .flags = flags};
	struct region *region = region_share(endpoint, LARGE, REMOTE_ACCESS);
	struct target whole = target_in(region, partner(), 0, LARGE, 1),
		      own = target_in(region, rank, 0, LARGE, 1);
	struct target tail = target_in(region, partner(), LARGE - small.length, small.length, 1);
	struct transfer *first, *second;

	step("read after write, mr_mode %#x", endpoint->setup.mr_mode);
	first = post_write(endpoint, &whole, &large);
	second = post_read(endpoint, &tail, &small);
	await(&second->operation);
	pattern_check(second->buffer.pieces[0].iov_base, small.length, message_seed(&large),
		      LARGE - small.length);
	transfer_finish(second, FI_RMA | FI_READ);
	finish_write(first);
	settle_with_partner(endpoint);

	step("send after write, mr_mode %#x", endpoint->setup.mr_mode);
	buffer_clear(&region->buffer);
	barrier();
	first = post_write(endpoint, &whole, &large);
	second = post_send(endpoint, partner(), &signal);
	receive_message(endpoint, partner(), &signal);
	region_check(region, &own, message_seed(&large));
	finish_send(second);
	finish_write(first);
	barrier();

	if (flags & FI_FENCE) {
		step("write after read, mr_mode %#x", endpoint->setup.mr_mode);
		first = post_read(endpoint, &whole, &large);
		finish_write(post_write(endpoint, &tail, &small));
		finish_read(first);
	}

	step("write after write, mr_mode %#x", endpoint->setup.mr_mode);
	first = post_write(endpoint, &whole, &large);
	finish_write(post_write(endpoint, &tail, &small));
	finish_write(first);
	settle_with_partner(endpoint);
	pattern_check(region->bytes, LARGE - small.length, message_seed(&large), 0);
	pattern_check(region->bytes + LARGE - small.length, small.length, message_seed(&small), 0);
	region_destroy(region);
}

CASE(rma, fence)
{
	for (size_t mode = 0; mode < COUNT_OF(modes); mode++)
		check_overtaking(start(modes[mode], 0, 0), FI_FENCE | FI_DELIVERY_COMPLETE);
}

CASE(rma, order_after_write)
{
	for (size_t mode = 0; mode < COUNT_OF(modes); mode++) {
		struct endpoint *endpoint =
			start(modes[mode], 0, FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_SAW);
		const struct fi_ep_attr *limits = endpoint->info->ep_attr;

		require_feature(MIN(limits->max_order_raw_size, limits->max_order_waw_size) >=
					LARGE,
				"the order of large writes");
		check_overtaking(endpoint, 0);
	}
}

/* For dynamic windows, MPICH and Intel MPI register all memory, and use addresses as offsets. */
static void check_all_memory(struct endpoint *endpoint, uint64_t key)
{
	struct region *region = region_share(endpoint, OFFSET + LARGE, REMOTE_ACCESS);
	struct fi_rma_iov own = {.addr = (uintptr_t)region->bytes};
	struct fid_mr *everything;

	region_close(region);
	CHECK_OK(fi_mr_reg(endpoint->domain, NULL, SIZE_MAX, REMOTE_ACCESS, 0, key, 0, &everything,
			   NULL));
	own.key = fi_mr_key(everything);
	gather(&own, region->remote, sizeof(own));
	check_write(endpoint, region, MESSAGE(.length = LARGE));
	check_read(endpoint, region, MESSAGE(.length = LARGE));
	CHECK_OK(fi_close(&everything->fid));
	region_destroy(region);
}

CASE(rma, requested_keys)
{
	struct endpoint *endpoint = start(OFFSET_MODE, 0, 0);
	struct region *first = region_share(endpoint, 100, REMOTE_ACCESS);
	struct region *second = region_share(endpoint, 100, REMOTE_ACCESS);
	uint64_t key = first->remote[rank].key;
	struct fid_mr *duplicate;

	CHECK_RETURNS(fi_mr_reg(endpoint->domain, second->bytes, 1, REMOTE_ACCESS, 0, key, 0,
				&duplicate, NULL),
		      -FI_ENOKEY);
	check_write(endpoint, first, MESSAGE(.length = 50));
	buffer_check(&second->buffer, 0, 0);
	region_destroy(first);
	check_write(endpoint, second, MESSAGE(.length = 50));
	region_destroy(second);
	/* A closed region's key is free again. All memory is the host's. */
	use_gpu(false);
	check_all_memory(endpoint, key);
}

/* The local buffer sets the length. */
CASE(rma, target_longer_than_the_buffer)
{
	for (int virtual = 0; virtual <= 1; virtual ++) {
		struct endpoint *endpoint =
			endpoint_start(SETUP(.caps = FI_RMA | FI_FENCE,
					     .mr_mode = virtual ? VIRTUAL_MODE : OFFSET_MODE));
		struct region *region = region_share(endpoint, 100, REMOTE_ACCESS);
		const struct message message = {.length = 40, .call = CALL_MESSAGE};
		struct target whole = target_in(region, partner(), 0, 100, 1);
		struct target written = target_in(region, rank, 0, message.length, 1);

		finish_write(post_write(endpoint, &whole, &message));
		settle_with_partner(endpoint);
		region_check(region, &written, message_seed(&message));
		finish_read(post_read(endpoint, &whole, &message));
		region_destroy(region);
	}
}
