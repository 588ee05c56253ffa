/* SPDX-License-Identifier: BSD-2-Clause */
/* Device memory under faults of the GPU's driver and of the fabric, and the choice of adapters. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include "fabric.h"

#define ON_GPUS .memory = DEVICE_MEMORY_ONLY
#define STAGED "FI_HMEM_DISABLE_P2P=1"
#define LONG (6 * MIB + 123)
#define SENDER 0
#define RECEIVER 1

static struct endpoint *start(void)
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.caps = FI_RMA | FI_ATOMIC | FI_HMEM, .mr_mode = VIRTUAL_MODE));

	greet_partner(endpoint);
	return endpoint;
}

static void move(struct endpoint *endpoint, size_t length)
{
	batch_move(endpoint, SENDER, EXPECTED, MESSAGE(.length = length), NULL, 1);
}

static struct transfer *create(struct endpoint *endpoint, size_t length)
{
	struct transfer *transfer = (rank == SENDER ? transfer_create_outgoing : transfer_create)(
		endpoint, MESSAGE(.length = length, .may_fail = true));

	/* Scribbling would take a copy that may be refused. */
	transfer->operation.outgoing = NULL;
	return transfer;
}

static void post(struct transfer *transfer)
{
	POST((rank == SENDER ? try_send : try_receive)(transfer, partner()));
}

/* Only the rank `failing` has its buffer on a GPU, as both may share one. */
static void fail_message(struct endpoint *endpoint, int failing, size_t length)
{
	bool is_eager = length < MIB;
	struct transfer *transfer;

	step("%zu bytes, rank %d fails", length, failing);
	use_gpu(rank == failing);
	transfer = create(endpoint, length);
	CONTROL_TOGETHER("gpu-refuse copies");
	post(transfer);
	if (is_eager && failing == SENDER && rank == RECEIVER) {
		/* No part of the message may have come. */
		receive_marker(endpoint, SENDER);
		cancel_receive(transfer);
		transfer = NULL;
	} else {
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err,
			    rank == failing || !is_eager ? FI_EIO : 0);
	}
	use_gpu(false);
	if (is_eager && failing == SENDER && rank == SENDER)
		send_marker(endpoint, RECEIVER);
	CONTROL_TOGETHER("heal");
	if (transfer)
		transfer_destroy(transfer);
	use_gpu(true);
	move(endpoint, length);
}

CASE(gpu, failed_copies_fail_messages, ON_GPUS, .environment = {STAGED})
{
	static const size_t lengths[] = {8, 30000, LONG};
	struct endpoint *endpoint = start();

	for (int failing = 0; failing < ranks; failing++)
		for (size_t i = 0; i < COUNT_OF(lengths); i++)
			fail_message(endpoint, failing, lengths[i]);
	CHECK_OUTPUT("a copy of device memory has failed", "CUDA_ERROR_");
	CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
}

/* A paused sender's message is fetched once there is room, which is before its receive is posted.
 */
CASE(gpu, a_failed_prefetch_fails_its_receive, ON_GPUS,
     .environment = {STAGED, "FI_KEEL_UNEXPECTED_LIMIT=128k"})
{
	const struct message filler = {.length = 4000, .tag = 1};
	struct endpoint *endpoint = start();
	struct transfer *flood[200], *transfer = create(endpoint, filler.length);

	use_gpu(false);
	CONTROL_TOGETHER("gpu-refuse copies");
	if (rank == SENDER) {
		for (size_t i = 0; i < COUNT_OF(flood); i++)
			flood[i] = post_send(endpoint, RECEIVER, &filler);
		receive_marker(endpoint, RECEIVER);
		post(transfer);
		send_marker(endpoint, RECEIVER);
		for (size_t i = 0; i < COUNT_OF(flood); i++)
			finish_send(flood[i]);
		await(&transfer->operation);
	} else {
		while (!counter(endpoint, "senders_held"))
			spin();
		send_marker(endpoint, SENDER);
		receive_marker(endpoint, SENDER);
		for (size_t i = 0; i < COUNT_OF(flood); i++)
			receive_message(endpoint, SENDER, &filler);
	}
	CONTROL_TOGETHER("heal");
	if (rank == RECEIVER) {
		post(transfer);
		await(&transfer->operation);
	}
	CHECK_EQUAL(transfer->operation.entry.err, FI_EIO);
	transfer_destroy(transfer);
	use_gpu(true);
	move(endpoint, LONG);
	CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
}

CASE(gpu, a_failed_ipc_copy_on_this_node, ON_GPUS)
{
	struct endpoint *endpoint = start();
	struct transfer *transfer = create(endpoint, LONG);

	CONTROL_TOGETHER("gpu-refuse copies");
	post(transfer);
	await(&transfer->operation);
	CHECK_EQUAL(transfer->operation.entry.err, FI_EIO);
	CHECK_EQUAL(counter(endpoint, "ipc_opens"), rank == RECEIVER);
	CONTROL_TOGETHER("heal");
	transfer_destroy(transfer);
	move(endpoint, LONG);
	CHECK_EQUAL(bytes_by_way(endpoint, WAY_IPC), LONG);
}

static void post_access(struct endpoint *endpoint, struct transfer *transfer,
			const struct region *region, uint64_t kind)
{
	void *bytes = transfer->buffer.pieces[0].iov_base,
	     *descriptor = buffer_descriptor(&transfer->buffer, endpoint->domain);
	const struct fi_rma_iov *remote = &region->remote[RECEIVER];
	fi_addr_t peer = address_of(endpoint, RECEIVER);
	struct operation *context = &transfer->operation;
	size_t length = transfer->message.length;

	if (kind == FI_WRITE)
		POST(fi_writedata(endpoint->ep, bytes, length, descriptor, 1, peer, remote->addr,
				  remote->key, context));
	else if (kind == FI_READ)
		POST(fi_read(endpoint->ep, bytes, length, descriptor, peer, remote->addr,
			     remote->key, context));
	else
		POST(fi_atomic(endpoint->ep, bytes, length / 8, descriptor, peer, remote->addr,
			       remote->key, FI_UINT64, FI_SUM, context));
}

/* An entry for a write's CQ data would fail the case, as the target expects none. */
static void fail_access(struct endpoint *endpoint, const struct region *region, uint64_t kind,
			size_t length)
{
	struct transfer *transfer = create(endpoint, length);

	step("kind %#jx, %zu bytes", (uintmax_t)kind, length);
	CONTROL_TOGETHER("gpu-refuse copies");
	if (rank == SENDER) {
		post_access(endpoint, transfer, region, kind);
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, FI_EIO);
	}
	CONTROL_TOGETHER("heal");
	transfer_destroy(transfer);
}

static void check_rma_works(struct endpoint *endpoint, struct region *region)
{
	struct target target = target_in(region, partner(), 0, region->length, 1);

	finish_write(post_write(endpoint, &target, MESSAGE(.length = region->length)));
	finish_read(post_read(endpoint, &target, MESSAGE(.length = region->length)));
	region_destroy(region);
}

CASE(gpu, failed_copies_fail_rma_and_atomics, ON_GPUS, .environment = {STAGED})
{
	static const uint64_t kinds[] = {FI_WRITE, FI_READ, FI_ATOMIC};
	struct endpoint *endpoint = start();

	for (int failing = 0; failing < ranks; failing++) {
		struct region *region;

		use_gpu(rank == failing);
		region = region_share(endpoint, MIB, REMOTE_ACCESS);
		for (size_t i = 0; i < COUNT_OF(kinds); i++) {
			fail_access(endpoint, region, kinds[i], 8);
			fail_access(endpoint, region, kinds[i], MIB);
		}
		check_rma_works(endpoint, region);
	}
}

/* The target takes nothing until the fault is there, so the write has stopped at its window. */
CASE(gpu, a_copy_fails_in_mid_write, ON_GPUS, .environment = {STAGED, MANUAL_PROGRESS})
{
	struct endpoint *endpoint = start();
	struct transfer *transfer;
	struct region *region;

	use_gpu(rank == SENDER);
	region = region_share(endpoint, LONG, REMOTE_ACCESS);
	transfer = create(endpoint, LONG);
	quiet_barrier();
	if (rank == SENDER) {
		post_access(endpoint, transfer, region, FI_WRITE);
		CHECK(counter(endpoint, "device_staged_bytes"));
		control("gpu-refuse copies");
	}
	quiet_barrier();
	if (rank == SENDER) {
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, FI_EIO);
	}
	CONTROL_TOGETHER("heal");
	transfer_destroy(transfer);
	check_rma_works(endpoint, region);
}

/* The initiator stands still, so the target has stopped after the first pieces. */
CASE(gpu, a_region_is_freed_in_mid_read, ON_GPUS, .environment = {STAGED, MANUAL_PROGRESS})
{
	struct endpoint *endpoint = start();
	struct region *region = region_share(endpoint, LONG, REMOTE_ACCESS);
	struct transfer *transfer = create(endpoint, LONG);

	quiet_barrier();
	if (rank == SENDER)
		post_access(endpoint, transfer, region, FI_READ);
	while (rank == RECEIVER && !counter(endpoint, "device_staged_bytes"))
		progress();
	CHECK_OK(fi_close(&region->mr->fid));
	region->mr = NULL;
	region_destroy(region);
	quiet_barrier();
	if (rank == SENDER) {
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, FI_EACCES);
	}
	barrier();
	transfer_destroy(transfer);
	check_rma_works(endpoint, region_share(endpoint, LONG, REMOTE_ACCESS));
}

static void check_staged_despite(const char *refusal)
{
	struct endpoint *endpoint = start();

	move(endpoint, MIB);
	CHECK_EQUAL(bytes_by_way(endpoint, WAY_STAGED), 0);
	CONTROL_TOGETHER("gpu-refuse %s", refusal);
	CONTROL_TOGETHER("gpu-refuse pinning");
	move(endpoint, LONG);
	CHECK_EQUAL(bytes_by_way(endpoint, WAY_STAGED), LONG);
	check_rma_works(endpoint, region_share(endpoint, MIB, REMOTE_ACCESS));
	CHECK_EQUAL(bytes_by_way(endpoint, WAY_STAGED), LONG + 4 * MIB);
}

CASE(gpu, a_refused_dmabuf_is_staged, ON_GPUS)
{
	if (options.way != WAY_DIRECT)
		skip("needs --way direct");
	check_staged_despite("dma-buf");
	CHECK_OUTPUT("cannot register", "of GPU", "copied through host memory");
}

CASE(gpu, a_refused_mapping_is_staged_on_this_node, ON_GPUS)
{
	check_staged_despite("ipc-open");
}

CASE(gpu, freed_memory_is_deregistered, ON_GPUS)
{
	struct endpoint *endpoint = start();
	struct transfer *transfer = create(endpoint, MIB);
	uint64_t registered;

	if (options.way != WAY_DIRECT)
		skip("needs --way direct");
	post(transfer);
	await(&transfer->operation);
	barrier();
	registered = fabric_counter("node%d/%s/live_mrs", rank, adapter_name(0));
	CHECK_EQUAL(fabric_counter("node%d/gpu0/gpu_dma_buf_registrations", rank), 1);
	transfer_destroy(transfer);
	while (fabric_counter("node%d/%s/live_mrs", rank, adapter_name(0)) != registered - 1)
		sleep_milliseconds(10);
}

/* The wire is slowed, so that the link goes down with much of the message on either side. */
CASE(gpu, an_outage_in_mid_message, ON_GPUS, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = start();
	struct transfer *transfer = create(endpoint, LONG);
	uint64_t queue_pairs;

	CONTROL_TOGETHER("slowdown 5000");
	post(transfer);
	while (!rank && fabric_counter("node0/%s/sent_bytes", adapter_name(0)) < LONG / 4)
		spin();
	queue_pairs = fabric_counter("live_qps");
	if (!rank)
		control("port-down node0/%s:1", adapter_name(0));
	CONTROL_TOGETHER("slowdown 1");
	step("waiting for a lane to be given up");
	while (!broadcast(0, fabric_counter("live_qps") < queue_pairs))
		spin();
	CHECK(!transfer->operation.done);
	CONTROL_TOGETHER("port-up node0/%s:1", adapter_name(0));
	if (rank == SENDER)
		finish_send(transfer);
	else
		finish_receive(transfer, SENDER, MESSAGE(.length = LONG));
	CHECK(sum_over_ranks(counter(endpoint, "recoveries")));
	CHECK_EQUAL(bytes_by_way(endpoint, options.way), LONG);
}

/* Neither rank polls while the other does, so pieces are under way at both ends when one exits. */
static void lose_peer_among_pieces(int survivor, bool reads)
{
	struct endpoint *endpoint = start();
	struct transfer *transfer = create(endpoint, LONG);
	struct region *region = reads ? region_share(endpoint, LONG, REMOTE_ACCESS) : NULL;

	quiet_barrier();
	if (!reads)
		post(transfer);
	else if (rank == SENDER)
		post_access(endpoint, transfer, region, FI_READ);
	while (!quiet_broadcast(reads ? SENDER : RECEIVER,
				counter(endpoint, "device_staged_bytes") > MIB)) {
		if (rank == SENDER)
			progress();
		quiet_barrier();
		if (rank == RECEIVER)
			progress();
	}
	CHECK(!transfer->operation.done);
	if (rank != survivor)
		_exit(EXIT_SUCCESS);
	if (reads && rank == RECEIVER) {
		/* Any entry would fail the case: a target is told nothing. */
		while (!counter(endpoint, "peers_lost"))
			progress();
	} else {
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, options.sides[0].path == FI_KEEL_PATH_SHM
								   ? FI_ECONNABORTED
								   : FI_ETIMEDOUT);
	}
	transfer_destroy(transfer);
	CHECK_OK(fi_close(&endpoint->ep->fid));
	_exit(EXIT_SUCCESS);
}

CASE(gpu, the_sender_dies_among_pieces, ON_GPUS,
     .environment = {STAGED, MANUAL_PROGRESS, QUICK_RETRIES, SHORT_TIMEOUT})
{
	lose_peer_among_pieces(RECEIVER, false);
}

CASE(gpu, the_receiver_dies_among_pieces, ON_GPUS,
     .environment = {STAGED, MANUAL_PROGRESS, QUICK_RETRIES, SHORT_TIMEOUT})
{
	lose_peer_among_pieces(SENDER, false);
}

CASE(gpu, a_reader_dies_among_pieces, ON_GPUS,
     .environment = {STAGED, MANUAL_PROGRESS, QUICK_RETRIES, SHORT_TIMEOUT})
{
	lose_peer_among_pieces(RECEIVER, true);
}

CASE(gpu, the_target_of_a_read_dies_among_pieces, ON_GPUS,
     .environment = {STAGED, MANUAL_PROGRESS, QUICK_RETRIES, SHORT_TIMEOUT})
{
	lose_peer_among_pieces(SENDER, true);
}

static uint64_t bytes_through(int adapter)
{
	return fabric_counter("node%d/%s/%s_bytes", rank, adapter_name(adapter),
			      rank == SENDER ? "sent" : "received");
}

static void check_goes_through(struct endpoint *endpoint, int near)
{
	uint64_t before[2] = {bytes_through(0), bytes_through(1)};

	move(endpoint, LONG);
	CHECK_THAT(bytes_through(near) - before[near], >=, LONG);
	CHECK_THAT(bytes_through(!near) - before[!near], <, LONG / 100);
	CHECK_EQUAL(bytes_by_way(endpoint, WAY_STAGED), 0);
}

CASE(gpu, gpu_switches_with_the_gpu_chosen_first, ON_GPUS)
{
	if (options.way != WAY_DIRECT)
		skip("needs --way direct");
	/* Without a GPU, the only rank of a host would take the first adapter. */
	gpu_select(1);
	gpu_free(gpu_allocate(1));
	check_goes_through(start(), 1);
}

CASE(gpu, gpu_switches_with_the_gpu_chosen_later, ON_GPUS)
{
	struct endpoint *endpoint;

	if (options.way != WAY_DIRECT)
		skip("needs --way direct");
	endpoint = start();
	while (sum_over_ranks(counter(endpoint, "bulk_lanes") < 2))
		move(endpoint, LONG);
	for (int gpu = 0; gpu < 2; gpu++) {
		gpu_select(gpu);
		check_goes_through(endpoint, gpu);
	}
}
