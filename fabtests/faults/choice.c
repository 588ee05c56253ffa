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
CASE(choice, narrow_switch, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *send;

	greet_partner(endpoint);
	path_check(endpoint);
	if (rank)
		return;
	send = post_send(
		endpoint, 1,
		MESSAGE(.length = 4 * KIB, .flags = FI_DELIVERY_COMPLETE, .may_fail = true));
	await(&send->operation);
	CHECK(send->operation.entry.err);
	transfer_destroy(send);
	CHECK_OUTPUT("node0", "node1", "FI_KEEL_MTU");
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

CASE(choice, roce_traffic_class, .environment = {"FI_KEEL_TRAFFIC_CLASS=106"})
{
	CHECK_EQUAL(attribute_in_use("traffic_class"), 106);
}
