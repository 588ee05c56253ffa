/* SPDX-License-Identifier: BSD-2-Clause */
/* What a rank takes of an adapter: receive buffers, register pages, queue pairs and commands. */
#include <infiniband/verbs.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fabric.h"
#include "trace.h"
#include "workload.h"

#define WINDOW 128
#define LONG_WINDOW 1024
#define IDLE_PINNED (4 * MIB)

static uint64_t pinned_on_node0(void)
{
	return fabric_counter("node0/%s/pinned_bytes", adapter_name(0));
}

static void post_burst(struct endpoint *endpoint, struct transfer **sends, int count, size_t length)
{
	quiet_barrier();
	for (int i = 0; i < count && rank; i++)
		sends[i] =
			post_send(endpoint, 0, MESSAGE(.length = length, .tag = i, .seed = rank));
}

static void finish_burst(struct endpoint *endpoint, struct transfer **sends, int count,
			 size_t length)
{
	for (int i = 0; i < count; i++)
		for (int sender = 1; sender < ranks && !rank; sender++)
			receive_message(endpoint, sender,
					MESSAGE(.length = length, .tag = i, .seed = sender));
	for (int i = 0; i < count && rank; i++)
		finish_send(sends[i]);
	barrier();
}

/* Every other rank sends a window of packets to rank 0, which is away. Returns the RNR NAKs. */
static uint64_t burst(struct endpoint *endpoint, bool until_nak)
{
	uint64_t naks = fabric_counter("rnr_naks");
	struct transfer *sends[WINDOW] = {0};

	post_burst(endpoint, sends, WINDOW, 5 * KIB);
	while (rank && until_nak && fabric_counter("rnr_naks") == naks)
		spin();
	if (rank)
		spin_for(0.1);
	quiet_barrier();
	naks = fabric_counter("rnr_naks") - naks;
	finish_burst(endpoint, sends, WINDOW, 5 * KIB);
	return naks;
}

static struct endpoint *connect_to_rank_0(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	if (rank)
		send_message(endpoint, 0, MESSAGE(.length = 8));
	for (int sender = 1; sender < ranks && !rank; sender++)
		receive_message(endpoint, sender, MESSAGE(.length = 8));
	return endpoint;
}

static void need_locked_memory(void)
{
	struct rlimit locked;

	CHECK_OK(getrlimit(RLIMIT_MEMLOCK, &locked));
	if (geteuid() && locked.rlim_cur < 256 * MIB)
		skip("the SRQ grows only with more locked memory");
}

CASE(adapters, srq_grows_for_interleaved_packets, .ranks = 4, .environment = {MANUAL_PROGRESS})
{
	struct endpoint *endpoint;

	need_locked_memory();
	endpoint = connect_to_rank_0();
	for (int round = 0; round < 3; round++)
		CHECK_EQUAL(burst(endpoint, false), 0);
	CHECK_EQUAL(counter(endpoint, "srq_growths"), rank ? 0 : 2);
}

/* Three such windows are more than peers get by connecting. */
CASE(adapters, srq_grows_on_demand, .ranks = 4,
     .environment = {"FI_KEEL_SEND_WINDOW=1024", MANUAL_PROGRESS})
{
	struct transfer *sends[LONG_WINDOW] = {0};
	struct endpoint *endpoint;
	uint64_t growths;

	need_locked_memory();
	endpoint = connect_to_rank_0();
	growths = broadcast(0, counter(endpoint, "srq_growths"));
	post_burst(endpoint, sends, LONG_WINDOW, 100);
	while (!rank && counter(endpoint, "srq_growths") == growths)
		sleep_milliseconds(1);
	barrier();
	finish_burst(endpoint, sends, LONG_WINDOW, 100);
	CHECK_THAT(pinned_on_node0(), >, 3 * LONG_WINDOW * 8 * KIB);
}

CASE(adapters, srq_of_a_set_size_stays, .ranks = 4,
     .environment = {"FI_KEEL_SRQ_SIZE=128", MANUAL_PROGRESS})
{
	struct endpoint *endpoint = connect_to_rank_0();

	burst(endpoint, true);
	CHECK_EQUAL(counter(endpoint, "srq_growths"), 0);
}

CASE(adapters, srq_stays_for_one_sender, .environment = {MANUAL_PROGRESS})
{
	struct endpoint *endpoint = connect_to_rank_0();

	CHECK_THAT(pinned_on_node0(), <=, IDLE_PINNED);
	CHECK_EQUAL(burst(endpoint, false), 0);
	CHECK_EQUAL(counter(endpoint, "srq_growths"), 0);
}

static void exchange(void)
{
	struct workload *workload = workload_start(VIRTUAL_MODE);

	workload_round(workload);
	workload_finish(workload);
}

/* The harness requires that the packets took the direct driver. */
CASE(adapters, no_write_combining)
{
	exchange();
	CHECK_EQUAL(fabric_counter("blueflame_posts"), 0);
	CHECK_EQUAL(output_count("keel: "), 0);
}

/* Takes all of the host's register pages but `left`. libfabric's own providers get theirs first. */
static void hoard_register_pages(int left)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *spare[4], *context;
	struct fi_info *info;

	CHECK(devices && left <= (int)COUNT_OF(spare));
	CHECK_OK(get_info(API_VERSION, NULL, &info));
	fi_freeinfo(info);
	endpoint_close(endpoint_open(SETUP()));
	for (int i = 0; i < left; i++)
		CHECK((spare[i] = ibv_open_device(*devices)));
	CHECK((context = ibv_open_device(*devices)));
	while (ibv_alloc_td(context, &(struct ibv_td_init_attr){0}))
		continue;
	while (left--)
		CHECK_OK(ibv_close_device(spare[left]));
	ibv_free_device_list(devices);
}

static void expect_no_endpoint(void)
{
	struct fi_info *hints = hints_create(SETUP()), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_ep *ep;

	output_forget();
	CHECK_OK(get_info(API_VERSION, hints, &info));
	CHECK_OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK_OK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK_OUTPUT("no register page left", "PF_LOG_BAR_SIZE", "MLX5_SHUT_UP_BF");
	CHECK_EQUAL(output_count("ulimit"), 0);
	CHECK_OK(fi_close(&domain->fid));
	CHECK_OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

CASE(adapters, few_register_pages_are_named, .no_traffic = true)
{
	hoard_register_pages(rank);
	expect_no_endpoint();
}

CASE(adapters, few_register_pages_suffice_without_blueflame)
{
	hoard_register_pages(1);
	setenv("MLX5_SHUT_UP_BF", "1", 1);
	exchange();
}

static uint64_t own_commands(void)
{
	return fabric_counter("node%d/%s/commands", rank, adapter_name(1));
}

static void expect_first_adapter(int index)
{
	struct fi_info *hints = hints_create(SETUP()), *info;

	CHECK_OK(get_info(API_VERSION, hints, &info));
	CHECK(!strcmp(info->nic->device_attr->name, adapter_name(index)));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

CASE(adapters, unequal_speeds_are_surveyed_once_until_a_port_changes)
{
	struct endpoint *endpoint;
	uint64_t commands;

	expect_first_adapter(1);
	commands = own_commands();
	expect_first_adapter(1);
	CHECK_EQUAL(own_commands(), commands);
	control("port-down node%d/%s", rank, adapter_name(1));
	expect_first_adapter(0);
	control("port-up node%d/%s", rank, adapter_name(1));
	endpoint = endpoint_start(SETUP());
	connect_on_first_choice(endpoint);
	check_port(endpoint, partner(), 1, 1);
}

/* Seven eighths of 128 queue pairs, among six ranks. Further endpoints stand for the peers. */
CASE(adapters, few_queue_pairs_are_shared, .no_traffic = true,
     .environment = {"OMPI_COMM_WORLD_LOCAL_SIZE=6", "FI_KEEL_SHM=0", "FI_KEEL_SRQ_SIZE=4",
		     "FI_KEEL_DC=never"})
{
	struct endpoint *hub = endpoint_open(SETUP());

	for (int i = 0; i < 20 && !rank; i++) {
		struct endpoint *spoke = endpoint_open(SETUP(.domain_of = hub));
		struct address *address = &spoke->addresses[1];

		*address = hub->addresses[0];
		endpoint_insert(spoke, 1);
		send_message(spoke, 1, MESSAGE(.length = 8, .flags = FI_TRANSMIT_COMPLETE));
	}
	CHECK(rank || counter(hub, "idle_closes"));
	CHECK_THAT(counter(hub, "peak_connections"), <=, 18);
}
