/* SPDX-License-Identifier: BSD-2-Clause */
/* Ports, GIDs, partitions and MTUs: what keel picks by itself, and what a setting overrides. */
#include "fabric.h"
#include "workload.h"

/* Every size of packet must pass at the first attempt. */
static struct endpoint *communicate(void)
{
	struct workload *workload = workload_start_on_first_choice(VIRTUAL_MODE);
	struct endpoint *endpoint = workload_endpoint(workload);

	workload_round(workload);
	workload_finish(workload);
	CHECK_EQUAL(counter(endpoint, "recoveries"), 0);
	return endpoint;
}

static uint64_t attribute_in_use(const char *name)
{
	communicate();
	return qp_attribute(partner(), name);
}

CASE(choice, unequal_speeds)
{
	check_port(communicate(), partner(), 1, 1);
}

CASE(choice, unequal_speeds_overridden)
{
	setenv("FI_KEEL_DEVICE", adapter_name(0), 1);
	check_port(communicate(), partner(), 0, 1);
}

static void prefer(int first, int second)
{
	char list[64];

	snprintf(list, sizeof(list), "%s,%s", adapter_name(first), adapter_name(second));
	setenv("FI_KEEL_DEVICE", list, 1);
}

CASE(choice, unequal_speeds_in_order_of_preference)
{
	prefer(0, 1);
	check_port(communicate(), partner(), 0, 1);
}

CASE(choice, two_adapters_in_order_of_preference)
{
	prefer(1, 0);
	check_port(communicate(), partner(), 1, 1);
}

/* libfabric's own providers open every adapter when it loads, so the count starts after that. */
CASE(choice, two_adapters_of_which_one_is_never_opened)
{
	char exclusion[32];
	uint64_t commands;

	snprintf(exclusion, sizeof(exclusion), "^%s", adapter_name(0));
	setenv("FI_KEEL_DEVICE", exclusion, 1);
	endpoint_close(endpoint_open(SETUP()));
	commands = fabric_counter("node%d/%s/commands", rank, adapter_name(0));
	check_port(communicate(), partner(), 1, 1);
	CHECK_EQUAL(fabric_counter("node%d/%s/commands", rank, adapter_name(0)), commands);
}

CASE(choice, ethernet_first)
{
	check_port(communicate(), partner(), 1, 1);
}

CASE(choice, unknown_speed)
{
	check_port(communicate(), partner(), 0, 1);
}

CASE(choice, unequal_mtus)
{
	struct endpoint *endpoint = communicate();

	CHECK_EQUAL(peer_state(endpoint, partner()).mtu, 1024);
	CHECK_EQUAL(qp_attribute(partner(), "mtu"), 1024);
}

CASE(choice, narrow_switch_with_a_setting, .environment = {"FI_KEEL_MTU=1024"})
{
	CHECK_EQUAL(attribute_in_use("mtu"), 1024);
}

/* Both ports say 4096, so nothing shows the switch until a long packet vanishes. */
static void find_the_switch(size_t first_length)
{
	struct workload *workload = workload_start(VIRTUAL_MODE);
	struct endpoint *endpoint = workload_endpoint(workload);
	const struct message *first =
		MESSAGE(.length = first_length, .flags = FI_DELIVERY_COMPLETE);

	if (rank)
		receive_message(endpoint, 0, first);
	else
		send_message(endpoint, 1, first);
	workload_round(workload);
	CHECK_EQUAL(qp_attribute(partner(), "mtu"), 1024);
	CHECK(sum_over_ranks(FIND_OUTPUT("tries an MTU of 1024", "FI_KEEL_MTU") != NULL));
	workload_finish(workload);
}

CASE(choice, narrow_switch, .environment = {QUICK_RETRIES})
{
	find_the_switch(4 * KIB);
}

CASE(choice, narrow_switch_met_by_a_read, .environment = {QUICK_RETRIES})
{
	find_the_switch(MIB);
}

/* Now and then a probe passes and the packet behind it does not, as behind a narrow switch. */
CASE(choice, mtu_survives_lost_data, .environment = {QUICK_RETRIES})
{
	struct workload *workload = workload_start(VIRTUAL_MODE);
	uint64_t mtu;

	workload_round(workload);
	mtu = qp_attribute(partner(), "mtu");
	CONTROL_TOGETHER("lose-data 60");
	while (sum_over_ranks(counter(workload_endpoint(workload), "recoveries")) < 60)
		workload_round(workload);
	CONTROL_TOGETHER("heal");
	workload_round(workload);
	CHECK_EQUAL(qp_attribute(partner(), "mtu"), mtu);
	workload_finish(workload);
}

CASE(choice, roce_gid_by_type)
{
	CHECK_EQUAL(attribute_in_use("gid_index"), rank ? 5 : 3);
}

CASE(choice, roce_gid_overridden)
{
	setenv("FI_KEEL_GID_INDEX", rank ? "4" : "2", 1);
	CHECK_EQUAL(attribute_in_use("gid_index"), rank ? 4 : 2);
}

CASE(choice, several_subnets)
{
	CHECK_EQUAL(attribute_in_use("gid_index"), rank ? 1 : 2);
}

/* The highest full membership, wherever it is in the table. */
CASE(choice, partitions)
{
	CHECK_EQUAL(attribute_in_use("pkey_index"), rank ? 3 : 2);
}

CASE(choice, partitions_overridden, .environment = {"FI_KEEL_PKEY=0x8011"})
{
	CHECK_EQUAL(attribute_in_use("pkey_index"), rank ? 2 : 1);
}

CASE(choice, service_level_and_timers,
     .environment = {"FI_KEEL_SERVICE_LEVEL=5", "FI_KEEL_ACK_TIMEOUT=19", "FI_KEEL_RETRY_COUNT=3",
		     "FI_KEEL_RNR_TIMER=9"})
{
	communicate();
	CHECK_EQUAL(qp_attribute(partner(), "service_level"), 5);
	CHECK_EQUAL(qp_attribute(partner(), "timeout"), 19);
	CHECK_EQUAL(qp_attribute(partner(), "retry_count"), 3);
	CHECK_EQUAL(qp_attribute(partner(), "rnr_timer"), 9);
}

CASE(choice, timers_on_infiniband)
{
	CHECK_EQUAL(attribute_in_use("timeout"), 18);
	CHECK_EQUAL(qp_attribute(partner(), "retry_count"), 7);
}

CASE(choice, timers_on_roce)
{
	CHECK_EQUAL(attribute_in_use("timeout"), 16);
	CHECK_EQUAL(qp_attribute(partner(), "retry_count"), 6);
}

CASE(choice, connectx_3_pro)
{
	CHECK_EQUAL(attribute_in_use("gid_index"), 0);
	CHECK_EQUAL(qp_attribute(partner(), "mtu"), 2048);
}

CASE(choice, connectx_3_pro_overridden, .environment = {"FI_KEEL_GID_INDEX=3", "FI_KEEL_MTU=4096"})
{
	CHECK_EQUAL(attribute_in_use("gid_index"), 3);
	CHECK_EQUAL(qp_attribute(partner(), "mtu"), 4096);
}

CASE(choice, configured_class)
{
	CHECK_EQUAL(attribute_in_use("traffic_class"), rank ? 106 : 162);
}

CASE(choice, configured_class_overridden, .environment = {"FI_KEEL_TRAFFIC_CLASS=0"})
{
	CHECK_EQUAL(attribute_in_use("traffic_class"), 0);
}
