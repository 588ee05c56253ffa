/* SPDX-License-Identifier: BSD-2-Clause */
/* What is particular to device memory. The other cases use it too, when the suite has --gpu. */
#include <dlfcn.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include "harness.h"

#define ON_GPUS .keel_only = true, .memory = DEVICE_MEMORY_ONLY
#define LONG (5 * MIB + 123)
#define MEDIUM (100 * KIB)
#define SENDS 1000
#define SENDER 0
#define RECEIVER 1

/* What libfabric 1.17's headers lack. */
#define OPTION_CUDA_API_PERMITTED 10
#define MR_DMABUF (UINT64_C(1) << 40)
struct dmabuf {
	int fd;
	uint64_t offset;
	size_t length;
	void *base;
};

struct bytes {
	uint64_t by_way[GPU_WAYS];
};

static struct bytes bytes_so_far(struct endpoint *endpoint)
{
	struct bytes bytes = {{counter(endpoint, "device_bytes")}};

	for (enum gpu_way way = WAY_DIRECT; way < GPU_WAYS; way++)
		bytes.by_way[way] = bytes_by_way(endpoint, way);
	return bytes;
}

static void check_bytes_since(struct endpoint *endpoint, struct bytes before, enum gpu_way way,
			      size_t length)
{
	struct bytes now = bytes_so_far(endpoint);

	CHECK_EQUAL(now.by_way[0] - before.by_way[0], length);
	for (enum gpu_way each = WAY_DIRECT; each < GPU_WAYS; each++)
		CHECK_EQUAL(now.by_way[each] - before.by_way[each], each == way ? length : 0);
}

static struct endpoint *start(const struct setup *setup)
{
	struct endpoint *endpoint = endpoint_start(setup);

	greet_partner(endpoint);
	return endpoint;
}

static void move(struct endpoint *endpoint, size_t length)
{
	batch_move(endpoint, SENDER, EXPECTED, MESSAGE(.length = length), NULL, 1);
}

/* IPC takes a GPU at both ends. */
static enum gpu_way way_between(bool both_on_gpus)
{
	return options.way == WAY_IPC && !both_on_gpus ? WAY_STAGED : options.way;
}

CASE(gpu, long_messages_take_their_way, ON_GPUS)
{
	struct endpoint *endpoint = start(SETUP());

	for (int sides = 1; sides < 4; sides++) {
		uint64_t packets = fabric_packets(endpoint) + counter(endpoint, "shm_packets");
		struct bytes before = bytes_so_far(endpoint);

		step("sides on a GPU: %#x", sides);
		use_gpu(sides >> rank & 1);
		move(endpoint, LONG);
		check_bytes_since(endpoint, before, way_between(sides == 3), on_gpu() ? LONG : 0);
		/* Staged pieces are read too, and do not come as packets of 8 KiB. */
		if (!sum_over_ranks(counter(endpoint, "attach_refusals")))
			CHECK_THAT(fabric_packets(endpoint) + counter(endpoint, "shm_packets") -
					   packets,
				   <, LONG / (64 * KIB));
	}
}

static enum gpu_way way_of_writes(enum gpu_way way_of_reads)
{
	return all_on_dc() ? WAY_STAGED : way_of_reads;
}

/* A target does not see what the adapter does. */
static void check_access(struct endpoint *endpoint, struct bytes *before, enum gpu_way way)
{
	barrier();
	check_bytes_since(endpoint, *before, way,
			  on_gpu() && (rank == SENDER || way != WAY_DIRECT) ? LONG : 0);
	*before = bytes_so_far(endpoint);
	quiet_barrier();
}

static void check_rma(struct endpoint *endpoint, struct region *region, bool target_on_gpu)
{
	const struct message message = {.length = LONG, .seed = on_gpu()};
	struct target target = target_in(region, RECEIVER, 0, LONG, 1);
	bool both = target_on_gpu && broadcast(SENDER, on_gpu());
	uint64_t seed = broadcast(SENDER, message_seed(&message));
	struct bytes before = bytes_so_far(endpoint);

	barrier();
	if (rank == SENDER)
		finish_write(post_write(endpoint, &target, &message));
	check_access(endpoint, &before, way_of_writes(way_between(both)));
	if (rank == RECEIVER)
		region_check(region, &target, seed);
	else
		finish_read(post_read(endpoint, &target, &message));
	check_access(endpoint, &before, way_between(both));
}

CASE(gpu, rma_takes_its_way, ON_GPUS, .seconds = 60, .environment = {STEADY_LANES})
{
	for (int keys_hold_rkeys = 0; keys_hold_rkeys <= 1; keys_hold_rkeys++) {
		struct endpoint *endpoint =
			start(SETUP(.caps = FI_RMA | FI_HMEM,
				    .mr_mode = keys_hold_rkeys ? VIRTUAL_MODE : FI_MR_ALLOCATED));

		for (int sides = 1; sides < 4; sides++) {
			struct region *region;

			step("sides on a GPU: %#x, keys hold rkeys: %d", sides, keys_hold_rkeys);
			use_gpu(sides >> rank & 1);
			region = region_share(endpoint, LONG, REMOTE_ACCESS);
			check_rma(endpoint, region, sides >> RECEIVER & 1);
			region_destroy(region);
		}
		endpoint_finish_all();
	}
}

static void exchange(struct endpoint *endpoint, void *memory, size_t length, void *descriptor)
{
	fi_addr_t peer = address_of(endpoint, partner());
	struct operation operation = {0};

	if (rank == SENDER)
		POST(fi_tsend(endpoint->ep, memory, length, descriptor, peer, 0, &operation));
	else
		POST(fi_trecv(endpoint->ep, memory, length, descriptor, peer, 0, 0, &operation));
	await(&operation);
}

static void register_and_exchange(struct endpoint *endpoint, void *memory, size_t length)
{
	struct registration *registration = registration_open(endpoint->domain, memory, length);

	exchange(endpoint, memory, length, registration_descriptor(registration));
	registration_close(registration);
}

CASE(gpu, one_registration_for_many_sends, ON_GPUS, .seconds = 60)
{
	struct endpoint *endpoint = start(SETUP());
	uint64_t *words = gpu_allocate(MEDIUM);

	for (uint64_t i = 1; i <= SENDS; i++) {
		if (rank == SENDER)
			word_set(words + i, i);
		register_and_exchange(endpoint, words, MEDIUM);
		CHECK_EQUAL(word_at(words + i), i);
	}
	CHECK_EQUAL(bytes_by_way(endpoint, options.way), SENDS * MEDIUM);
	CHECK_EQUAL(counter(endpoint, "ipc_opens"), options.way == WAY_IPC && rank == RECEIVER);
	if (options.way == WAY_DIRECT)
		CHECK_EQUAL(counter(endpoint, "registrations"), 1);
	gpu_free(words);
}

/* Open MPI keeps its region open, and so does every second round here. */
CASE(gpu, a_reused_address_has_no_old_bytes, ON_GPUS)
{
	struct endpoint *endpoint = start(SETUP());
	void *memory = gpu_allocate(MIB), *first = memory;
	struct registration *kept = registration_open(endpoint->domain, memory, MIB);
	uint64_t reuses = 0;

	for (uint64_t round = 0; round < 20; round++) {
		pattern_fill(memory, MIB, rank == SENDER ? round : 1000, 0);
		if (round % 2 && memory == first)
			exchange(endpoint, memory, MIB, registration_descriptor(kept));
		else
			register_and_exchange(endpoint, memory, MIB);
		pattern_check(memory, MIB, round, 0);
		CHECK_EQUAL(bytes_by_way(endpoint, options.way), (round + 1) * MIB);
		/* Each new allocation has ended the mapping of the one before. */
		CHECK_THAT(counter(endpoint, "ipc_opens") - counter(endpoint, "ipc_closes"), <=, 1);
		gpu_free(memory);
		memory = gpu_allocate(MIB);
		reuses += memory == first;
	}
	registration_close(kept);
	gpu_free(memory);
	if (sum_over_ranks(!reuses))
		skip("the driver never gave an address out again");
}

/* Reading a counter makes no progress, so both ranks leave it to their service threads. */
CASE(gpu, a_peer_unmaps_what_is_freed, ON_GPUS, .transport = SHM_ONLY)
{
	struct endpoint *endpoint = start(SETUP());
	void *memory = gpu_allocate(MIB);

	if (options.way != WAY_IPC)
		skip("needs --way ipc");
	register_and_exchange(endpoint, memory, MIB);
	CHECK_EQUAL(counter(endpoint, "ipc_opens"), rank == RECEIVER);
	CHECK_EQUAL(counter(endpoint, "ipc_closes"), 0);
	quiet_barrier();
	gpu_free(memory);
	while (rank == RECEIVER && !counter(endpoint, "ipc_closes"))
		sleep_milliseconds(10);
	quiet_barrier();
}

static void exchange_mixed(struct endpoint *endpoint, size_t length)
{
	struct operation operation = {0};
	struct buffer buffers[4];
	struct iovec parts[4];
	void *descriptors[4];
	size_t position = 0;

	for (size_t i = 0; i < COUNT_OF(parts); i++) {
		gpu_select((int)i / 2 % gpu_count());
		buffer_create_in(&buffers[i], (i + rank) % 2,
				 i < 3 ? length / (4 + rank) : length - position, 1, i);
		parts[i] = buffers[i].pieces[0];
		descriptors[i] = buffer_descriptor(&buffers[i], endpoint->domain);
		if (rank == SENDER)
			pattern_fill(parts[i].iov_base, parts[i].iov_len, length, position);
		position += parts[i].iov_len;
	}
	if (rank == SENDER)
		POST(fi_tsendv(endpoint->ep, parts, descriptors, 4, address_of(endpoint, partner()),
			       0, &operation));
	else
		POST(fi_trecvv(endpoint->ep, parts, descriptors, 4, FI_ADDR_UNSPEC, 0, 0,
			       &operation));
	await(&operation);
	position = 0;
	for (size_t i = 0; i < COUNT_OF(parts); position += parts[i++].iov_len) {
		pattern_check(parts[i].iov_base, parts[i].iov_len, length, position);
		buffer_destroy(&buffers[i]);
	}
}

CASE(gpu, a_vector_mixes_the_host_and_gpus, ON_GPUS)
{
	static const size_t lengths[] = {9, 3000, 20001, MEDIUM, LONG};
	struct endpoint *endpoint = start(SETUP());

	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		step("%zu bytes", lengths[i]);
		exchange_mixed(endpoint, lengths[i]);
	}
}

static int set_option(struct endpoint *endpoint, int name, const void *value, size_t size)
{
	return fi_setopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, name, value, size);
}

static int set_p2p(struct endpoint *endpoint, int mode)
{
	return set_option(endpoint, FI_OPT_FI_HMEM_P2P, &mode, sizeof(mode));
}

static void disable_p2p(struct endpoint *endpoint)
{
	int mode = -1;

	CHECK_OK(set_option(endpoint, OPTION_CUDA_API_PERMITTED, &(bool){true}, sizeof(bool)));
	CHECK_RETURNS(set_option(endpoint, OPTION_CUDA_API_PERMITTED, &(bool){false}, sizeof(bool)),
		      -FI_EOPNOTSUPP);
	CHECK_RETURNS(set_option(endpoint, FI_OPT_FI_HMEM_P2P, &mode, 1), -FI_EINVAL);
	CHECK_RETURNS(set_p2p(endpoint, mode), -FI_EINVAL);
	CHECK_RETURNS(set_p2p(endpoint, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
	CHECK_OK(set_p2p(endpoint, FI_HMEM_P2P_ENABLED));
	CHECK_OK(set_p2p(endpoint, FI_HMEM_P2P_PREFERRED));
	CHECK_OK(set_p2p(endpoint, FI_HMEM_P2P_DISABLED));
	CHECK_OK(fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode,
			   &(size_t){sizeof(mode)}));
	CHECK_EQUAL(mode, FI_HMEM_P2P_DISABLED);
}

CASE(gpu, either_end_can_disable_p2p, ON_GPUS)
{
	for (int which = 0; which < ranks; which++) {
		struct endpoint *endpoint =
			start(SETUP(.before_enable = rank == which ? disable_p2p : NULL));

		move(endpoint, MIB);
		check_bytes_since(endpoint, (struct bytes){0}, WAY_STAGED, MIB);
	}
}

static int register_as(struct endpoint *endpoint, enum fi_hmem_iface iface, const void *range,
		       uint64_t flags, struct fid_mr **mr)
{
	return fi_mr_regattr(endpoint->domain,
			     &(struct fi_mr_attr){.mr_iov = range,
						  .iov_count = 1,
						  .access = FI_SEND | FI_RECV | REMOTE_ACCESS,
						  .iface = iface},
			     flags, mr);
}

CASE(gpu, registration_checks_the_memory, ON_GPUS)
{
	struct endpoint *endpoint = start(SETUP());
	void *device = gpu_allocate(MIB), *pinned = gpu_allocate_pinned_host(MIB),
	     *heap = allocate(MIB);
	struct fi_info *hints = hints_for_buffers(SETUP()), *info;
	struct fid_mr *mr;

	CHECK(endpoint->info->domain_attr->mr_mode & FI_MR_HMEM);
	hints->domain_attr->mr_mode = 0;
	CHECK_RETURNS(get_info(API_VERSION, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);

	CHECK_RETURNS(register_as(endpoint, FI_HMEM_ROCR, &(struct iovec){device, MIB}, 0, &mr),
		      -FI_ENOSYS);
	CHECK_RETURNS(register_as(endpoint, FI_HMEM_CUDA, &(struct iovec){heap, MIB}, 0, &mr),
		      -FI_EFAULT);
	CHECK_OUTPUT("as device memory", "has not allocated them");
	CHECK_RETURNS(register_as(endpoint, FI_HMEM_CUDA, &(struct iovec){device, (size_t)1 << 40},
				  0, &mr),
		      -FI_EFAULT);
	CHECK_RETURNS(fi_tsend(endpoint->ep, device, 8, (void *)UINTPTR_MAX,
			       address_of(endpoint, partner()), 0, NULL),
		      -FI_EINVAL);

	step("host memory that CUDA has allocated");
	CHECK_OK(register_as(endpoint, FI_HMEM_CUDA, &(struct iovec){pinned, MIB},
			     FI_HMEM_HOST_ALLOC, &mr));
	pattern_fill(pinned, MIB, rank, 0);
	exchange(endpoint, pinned, MIB, fi_mr_desc(mr));
	pattern_check(pinned, MIB, SENDER, 0);
	CHECK_EQUAL(counter(endpoint, "device_bytes"), 0);
	CHECK_OK(fi_close(&mr->fid));
	gpu_free(device);
	free(heap);
}

/* The peer asks for the rkey only after the descriptor has been closed. */
CASE(gpu, a_region_from_a_dmabuf, ON_GPUS, .environment = {STEADY_LANES})
{
	struct endpoint *endpoint = start(SETUP(.caps = FI_RMA, .mr_mode = FI_MR_ALLOCATED));
	const struct message message = {.length = MEDIUM};
	char *memory = gpu_allocate(2 * MIB);
	struct dmabuf dmabuf = {gpu_export(memory, 2 * MIB), 5000, MEDIUM, NULL};
	struct target target = {partner(), 1, {{0, MEDIUM, 0}}};
	struct fid_mr *mr;

	if (dmabuf.fd < 0)
		skip("the driver exports no dma-buf");
	CHECK_RETURNS(register_as(endpoint, FI_HMEM_CUDA, &dmabuf, MR_DMABUF, &mr), -FI_EINVAL);
	dmabuf.base = memory;
	CHECK_OK(
		register_as(endpoint, FI_HMEM_CUDA, &dmabuf, MR_DMABUF | FI_HMEM_DEVICE_ONLY, &mr));
	close(dmabuf.fd);
	barrier();
	finish_write(post_write(endpoint, &target, &message));
	barrier();
	pattern_check(memory + dmabuf.offset, MEDIUM, message_seed(&message), 0);
	CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), way_of_writes(options.way) == WAY_DIRECT);

	step("its descriptor serves messages too");
	pattern_fill(memory + dmabuf.offset, MEDIUM, rank, 0);
	exchange(endpoint, memory + dmabuf.offset, MEDIUM, fi_mr_desc(mr));
	pattern_check(memory + dmabuf.offset, MEDIUM, SENDER, 0);
	CHECK_OK(fi_close(&mr->fid));
	gpu_free(memory);
}

/* The sender uses the last GPU, and the receiver none. */
CASE(gpu, no_context_on_an_unused_gpu, ON_GPUS)
{
	struct endpoint *endpoint;

	use_gpu(false);
	endpoint = start(SETUP(.caps = FI_HMEM));
	move(endpoint, LONG);
	for (int i = 0; i < gpu_count(); i++)
		CHECK(!gpu_has_context(i));
	gpu_select(gpu_count() - 1);
	use_gpu(rank == SENDER);
	move(endpoint, 8);
	move(endpoint, LONG);
	for (int i = 0; i < gpu_count(); i++)
		CHECK_EQUAL(gpu_has_context(i), on_gpu() && i == gpu_count() - 1);
}

CASE(gpu, between_different_gpus, ON_GPUS)
{
	struct endpoint *endpoint;

	if (gpu_count() < 2)
		skip("needs a second GPU");
	gpu_select(rank);
	endpoint = start(SETUP());
	move(endpoint, LONG);
	check_bytes_since(endpoint, (struct bytes){0}, options.way, LONG);
	CHECK(!gpu_has_context(partner()));
}

/* Many programs call cudaDeviceReset() before MPI_Finalize(). */
CASE(gpu, a_reset_between_transfers, ON_GPUS)
{
	struct endpoint *endpoint = start(SETUP());

	for (int round = 0; round < 2; round++) {
		move(endpoint, 8);
		move(endpoint, LONG);
		gpu_reset();
		barrier();
	}
}

/* The sender keeps its buffer, which the receiver had mapped where it now has buffers of its own.
 */
CASE(gpu, only_the_receiver_resets, ON_GPUS)
{
	struct endpoint *endpoint = start(SETUP());
	void *buffers[4] = {0};

	for (uint64_t round = 1; round <= 2; round++) {
		for (size_t i = 0; i < (round == 1 ? 1 : COUNT_OF(buffers)); i++) {
			if (!buffers[i] || rank == RECEIVER)
				buffers[i] = gpu_allocate(4 * MIB);
			pattern_fill(buffers[i], 4 * MIB, rank == SENDER ? round : 1000, 0);
		}
		register_and_exchange(endpoint, buffers[0], 4 * MIB);
		pattern_check(buffers[0], 4 * MIB, round, 0);
		CHECK_EQUAL(bytes_by_way(endpoint, options.way), round * 4 * MIB);
		if (rank == RECEIVER)
			gpu_reset();
		barrier();
	}
	CHECK_EQUAL(counter(endpoint, "ipc_opens"),
		    options.way == WAY_IPC && rank == RECEIVER ? 2 : 0);
}

/* Under keel-sim --gpus, or on a machine with a GPU, there is a driver that could be loaded. */
CASE(gpu, no_driver_is_loaded_without_fi_hmem, .keel_only = true)
{
	struct endpoint *endpoint;

	use_gpu(false);
	endpoint = start(SETUP());
	move(endpoint, MEDIUM);
	CHECK(!(endpoint->info->caps & FI_HMEM));
	CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
	CHECK_RETURNS(set_p2p(endpoint, FI_HMEM_P2P_ENABLED), -FI_ENOPROTOOPT);

	step("descriptors mean nothing");
	exchange(endpoint, &(uint64_t){0}, sizeof(uint64_t), (void *)3);
}

static void check_not_offered(void)
{
	struct fi_info *hints, *info;

	use_gpu(false);
	hints = hints_for_buffers(SETUP(.caps = FI_HMEM));
	CHECK_RETURNS(get_info(API_VERSION, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

CASE(gpu, not_offered_without_one, .ranks = 1, .keel_only = true,
     .environment = {"CUDA_VISIBLE_DEVICES="})
{
	check_not_offered();
}

CASE(gpu, the_variable_fi_hmem_keeps_the_driver_out, .ranks = 1, .keel_only = true,
     .environment = {"FI_HMEM=system"})
{
	check_not_offered();
	CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}
