/* SPDX-License-Identifier: BSD-2-Clause */
/* A host with a second port carries on without its first, and takes that back later. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "handshake.h"
#include "trace.h"
#include "workload.h"

#define WORDS 12

/* The fault strikes host 0 with operations under way, and is not mended. */
static struct workload *fail_over(const char *command, const char *rest, int adapter, int port)
{
	struct workload *workload = workload_start_on_first_choice(VIRTUAL_MODE);
	struct endpoint *endpoint = workload_endpoint(workload);

	check_port(endpoint, partner(), 0, 1);
	if (!strcmp(command, "kill-adapter"))
		workload_expect_dying_adapters(workload);
	workload_post(workload);
	if (!rank)
		control("%s node0/%s%s", command, adapter_name(0), rest);
	workload_complete(workload);
	for (int i = 0; i < 3; i++)
		workload_round(workload);
	if (!rank)
		check_port(endpoint, 1, adapter, port);
	CHECK(counter(endpoint, "recoveries"));
	return workload;
}

static void fail_back(struct workload *workload)
{
	struct endpoint *endpoint = workload_endpoint(workload);

	CONTROL_TOGETHER("port-up node0");
	while (sum_over_ranks(!uses_port(endpoint, partner(), 0, 1)))
		workload_round(workload);
	workload_round(workload);
	CHECK(sum_over_ranks(counter(endpoint, "failbacks")));
	workload_finish(workload);
}

CASE(failover, two_ports, .environment = {QUICK_RETRIES})
{
	fail_back(fail_over("port-down", ":1", 0, 2));
}

CASE(failover, two_adapters, .environment = {QUICK_RETRIES})
{
	fail_back(fail_over("port-down", "", 1, 1));
}

/* Each adapter is on a fabric of its own, so the peer has to move too. */
CASE(failover, two_fabrics, .environment = {QUICK_RETRIES})
{
	struct workload *workload = fail_over("port-down", "", 1, 1);

	check_port(workload_endpoint(workload), partner(), 1, 1);
	fail_back(workload);
}

/* The adapter would go on trying for half an hour: the port's event alone must do. */
CASE(failover, two_ports_on_the_event, .environment = {"FI_KEEL_ACK_TIMEOUT=26"})
{
	fail_back(fail_over("port-down", ":1", 0, 2));
}

CASE(failover, two_adapters_without_an_event, .environment = {QUICK_RETRIES})
{
	workload_finish(fail_over("path-down", " node1", 1, 1));
}

CASE(failover, two_adapters_after_a_fatal_error, .environment = {QUICK_RETRIES})
{
	workload_finish(fail_over("kill-adapter", "", 1, 1));
	if (!rank)
		CHECK_OUTPUT("node0", adapter_name(0));
}

CASE(failover, two_adapters_after_a_firmware_hang, .environment = {QUICK_RETRIES})
{
	workload_finish(fail_over("kill-adapter", " silent", 1, 1));
}

/* The passive side has chosen ports that lead to a dead adapter. Port events must not keep it
 * there. */
CASE(failover, two_adapters_of_which_one_dies_in_a_handshake, .environment = {QUICK_RETRIES})
{
	const struct message *message = MESSAGE(.length = 8, .flags = FI_DELIVERY_COMPLETE);
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *transfer;

	cut_second_adapters_off();
	transfer = handshake_hold(endpoint, 0, 1, SOLICIT_ARRIVED, message);
	CONTROL_TOGETHER("kill-adapter node0/%s", adapter_name(0));
	CONTROL_TOGETHER("heal");
	if (rank)
		transfer = post_receive(endpoint, 0, MESSAGE(.length = message->length));
	while (rank && !transfer->operation.done) {
		control("port-down node1/%s", adapter_name(1));
		spin_for(0.02);
		control("port-up node1/%s", adapter_name(1));
		spin_for(0.05);
	}
	if (rank)
		finish_receive(transfer, 0, message);
	else
		finish_send(transfer);
	check_partner_answers(endpoint);
}

/* A fault that strikes one of this rank's adapters in its self-test, once. */
static const char *_Atomic self_test_fault;
static int tested_adapter;

/* An adapter's first connected queue pair is that of the self-test. */
__attribute__((visibility("default"))) int ibv_modify_qp(struct ibv_qp *qp,
							 struct ibv_qp_attr *attr, int attr_mask)
{
	__typeof__(ibv_modify_qp) *next = dlsym(RTLD_NEXT, "ibv_modify_qp");
	int result = next(qp, attr, attr_mask);

	if (self_test_fault && qp->qp_type == IBV_QPT_RC && qp->state == IBV_QPS_RTS &&
	    !strcmp(qp->context->device->name, adapter_name(tested_adapter))) {
		control("%s node%d/%s", self_test_fault, rank, adapter_name(tested_adapter));
		self_test_fault = NULL;
	}
	return result;
}

/* Connects on the first adapters. The fault strikes rank 1 when a lane first needs its second. */
static struct endpoint *start_with_fault_in_second_self_test(const char *fault)
{
	struct endpoint *endpoint;

	cut_second_adapters_off();
	endpoint = endpoint_start(SETUP());
	greet_partner(endpoint);
	tested_adapter = 1;
	self_test_fault = rank ? fault : NULL;
	CONTROL_TOGETHER("heal");
	return endpoint;
}

/* The self-test must not wait out its time for a completion, and then blame the driver. */
CASE(failover, two_adapters_of_which_one_dies_in_its_self_test, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = start_with_fault_in_second_self_test("kill-adapter");

	while (!sum_over_ranks(output_count("has failed")))
		(rank ? receive_message : send_message)(endpoint, partner(),
							MESSAGE(.length = 4 * MIB));
	CHECK_EQUAL(output_count("self-test"), 0);
	check_partner_answers(endpoint);
}

static void check_driver_is_not_blamed(struct endpoint *endpoint)
{
	CHECK(!self_test_fault);
	CHECK_EQUAL(output_count("self-test") + output_count("cannot"), 0);
	check_partner_answers(endpoint);
}

CASE(failover, port_down_in_the_first_self_test, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint;

	self_test_fault = rank ? "port-down" : NULL;
	endpoint = endpoint_start(SETUP());
	CONTROL_TOGETHER("port-up node1");
	greet_partner(endpoint);
	check_driver_is_not_blamed(endpoint);
}

CASE(failover, two_adapters_of_which_one_goes_down_in_its_self_test, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = start_with_fault_in_second_self_test("port-down");

	while (sum_over_ranks(!!self_test_fault))
		(rank ? receive_message : send_message)(endpoint, partner(),
							MESSAGE(.length = 4 * MIB));
	spin_for(0.2);
	CONTROL_TOGETHER("port-up node1/%s", adapter_name(1));
	CONTROL_TOGETHER("kill-adapter node0/%s", adapter_name(0));
	check_driver_is_not_blamed(endpoint);
}

static void inject_writes_and_sleep(uint64_t by_packets)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	struct region *region = region_share(endpoint, WORDS * sizeof(uint64_t), REMOTE_ACCESS);
	const volatile uint64_t *words = (const void *)region->bytes;
	const struct fi_rma_iov *remote = &region->remote[0];

	connect_on_first_choice(endpoint);
	check_port(endpoint, partner(), 0, 1);
	CONTROL_TOGETHER("path-down node0/%s node1", adapter_name(0));
	for (uint64_t word = 1; rank && word <= WORDS; word++)
		CHECK_OK(fi_inject_write(endpoint->ep, &word, sizeof(word), address_of(endpoint, 0),
					 remote->addr + (word - 1) * sizeof(word), remote->key));
	for (uint64_t i = 0; !rank && i < WORDS; i++)
		while (words[i] != i + 1)
			spin();
	quiet_barrier();
	CHECK_EQUAL(counter(endpoint, "rma_by_packets"), rank ? by_packets : 0);
	region_destroy(region);
}

/* The key holds an rkey for each adapter, so the writes go on by RDMA. */
CASE(failover, two_adapters_while_a_writer_sleeps,
     .environment = {"FI_KEEL_ACK_TIMEOUT=14", "FI_KEEL_SEND_WINDOW=4"})
{
	inject_writes_and_sleep(0);
}

/* The second adapter takes no writes, so they go on as packets, more than a window of them. */
CASE(failover, stale_second_adapter_while_a_writer_sleeps,
     .environment = {"FI_KEEL_ACK_TIMEOUT=14", "FI_KEEL_SEND_WINDOW=4"})
{
	inject_writes_and_sleep(WORDS);
}
