/* SPDX-License-Identifier: BSD-2-Clause */
/* Two processes that share any usable pair of ports connect with no setting, and on a good pair. */
#include "fabric.h"
#include "trace.h"
#include "workload.h"

static const struct message delivered = {.length = 4 * KIB, .flags = FI_DELIVERY_COMPLETE};

/* The receive takes any source, so that only the sender looks for a pair of ports. */
static void first_message(struct endpoint *endpoint, int sender)
{
	quiet_barrier();
	if (rank == sender)
		send_message(endpoint, partner(), &delivered);
	else
		finish_receive(
			post_receive(endpoint, ANY_RANK, MESSAGE(.length = delivered.length)),
			sender, &delivered);
}

/* Each side makes the first contact once. */
static struct endpoint *meet(void)
{
	struct endpoint *endpoint = NULL;

	for (int sender = 0; sender < 2; sender++) {
		endpoint_finish_all();
		endpoint = endpoint_start(SETUP());
		first_message(endpoint, sender);
		check_partner_answers(endpoint);
		CHECK_EQUAL(counter(endpoint, "recoveries"), 0);
	}
	return endpoint;
}

CASE(reach, extra_partition)
{
	meet();
	CHECK_EQUAL(qp_attribute(partner(), "pkey_index"), 1);
}

CASE(reach, dual_stack)
{
	meet();
	CHECK_EQUAL(qp_attribute(partner(), "gid_index"), rank ? 1 : 2);
}

CASE(reach, routed_ipv4)
{
	check_port(meet(), partner(), 0, 1);
	CHECK_EQUAL(qp_attribute(partner(), "gid_index"), 3);
}

CASE(reach, unconfigured_first)
{
	check_port(meet(), partner(), 2, 1);
}

CASE(reach, v1_only_peer)
{
	check_port(meet(), partner(), !rank, 1);
}

CASE(reach, virtual_function)
{
	check_port(meet(), partner(), !rank, 1);
}

/*
 * The answer is late, so SOLICIT is repeated. None may go to a subnet that its port cannot reach.
 */
CASE(reach, four_subnets_with_a_slow_peer)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	CONTROL_TOGETHER("slow-neighbours 1s");
	CONTROL_TOGETHER("slow-commands 60ms node1");
	first_message(endpoint, 0);
	CONTROL_TOGETHER("heal");
	CHECK_EQUAL(fabric_counter("silent_neighbours"), 0);
}

static atomic_int repeats;

static void count_repeats(const struct cm_step *step)
{
	if (!strcmp(step->event, "TIMEOUT") && !strcmp(step->state, "SOLICIT_SENT") &&
	    ++repeats == 3)
		control("heal");
}

/* A storm of handshakes overflows the fast port's queue of datagrams in the same way. */
CASE(reach, fast_and_slow_with_lost_solicits)
{
	struct endpoint *endpoint;

	observe_cm(count_repeats);
	endpoint = endpoint_start(SETUP());
	CONTROL_TOGETHER("drop-ud 100 node0/mlx5_0");
	first_message(endpoint, 0);
	CHECK(rank || repeats >= 3);
	check_port(endpoint, partner(), 0, 1);
}

CASE(reach, fast_and_slow_with_a_dead_fast_path)
{
	CONTROL_TOGETHER("path-down node0/mlx5_0 node1");
	check_port(meet(), partner(), 1, 1);
}

/* run-reach gives this case random topologies, and says whether the two hosts share a pair. */
CASE(reach, any_topology, .no_traffic = true, .environment = {SHORT_TIMEOUT})
{
	struct transfer *send;
	ssize_t result;

	if (!getenv("KEEL_TEST_UNREACHABLE")) {
		meet();
		return;
	}
	send = transfer_create_outgoing(endpoint_start(SETUP()),
					MESSAGE(.length = 8, .may_fail = true));
	while ((result = try_send(send, partner())) == -FI_EAGAIN)
		spin();
	if (!result)
		await(&send->operation);
	CHECK(result == -FI_EHOSTUNREACH || send->operation.entry.err == FI_ETIMEDOUT);
	transfer_destroy(send);
	CHECK_OUTPUT("cannot reach");
}

static void await_announcements(void)
{
	spin_for(0.2);
	wait_for_idle_adapters();
	barrier();
}

static struct endpoint *start_with_a_port_down(const char *place)
{
	CONTROL_TOGETHER("port-down %s", place);
	return endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
}

/* The address that the caller has holds no LID. */
CASE(reach, a_port_that_came_up_after_the_start)
{
	struct endpoint *endpoint = start_with_a_port_down("node1");

	CONTROL_TOGETHER("port-up node1");
	await_announcements();
	first_message(endpoint, 0);
	check_partner_answers(endpoint);
	CHECK_EQUAL(output_count("waits up to"), 0);
}

/* The announcement is over by the time that the caller's address is inserted. */
CASE(reach, a_port_that_came_up_before_the_insertion)
{
	struct endpoint *endpoint;

	CONTROL_TOGETHER("port-down node1");
	endpoint = endpoint_open(SETUP());
	endpoint_exchange(endpoint);
	CONTROL_TOGETHER("port-up node1");
	spin_for(5.5);
	endpoint_insert(endpoint, partner());
	await_announcements();
	first_message(endpoint, 0);
}

static void send_before_the_ports_are_up(const char *place, const char *reason)
{
	struct endpoint *endpoint = start_with_a_port_down(place);
	struct transfer *send = post_send(endpoint, partner(), &delivered);

	if (reason)
		await_output(rank ? "this node has no active adapter port" : reason);
	CONTROL_TOGETHER("port-up %s", place);
	receive_message(endpoint, partner(), &delivered);
	finish_send(send);
}

CASE(reach, a_port_that_a_send_waits_for)
{
	send_before_the_ports_are_up("node1", "the two share no active port");
}

/* A port keeps its IP address while it has no link. */
CASE(reach, roce_ports_that_both_come_up_later)
{
	send_before_the_ports_are_up("all", NULL);
}

CASE(reach, a_port_that_never_comes_up, .no_traffic = true, .environment = {SHORT_TIMEOUT})
{
	struct transfer *send = post_send(start_with_a_port_down("node1"), partner(),
					  MESSAGE(.length = 8, .may_fail = true));

	await(&send->operation);
	CHECK_EQUAL(send->operation.entry.err, FI_ETIMEDOUT);
	transfer_destroy(send);
	CHECK_OUTPUT(rank ? "no port here that could reach it is up" : "check both nodes' cables");
}

/* Neither address is valid any more when the two first need each other. */
CASE(reach, lids_that_change_at_both_ends)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	CONTROL_TOGETHER("set-lid node0 101");
	await_announcements();
	CONTROL_TOGETHER("set-lid node1 102");
	await_announcements();
	first_message(endpoint, 0);
	CHECK_EQUAL(qp_attribute(partner(), "remote_lid"), rank ? 101 : 102);
}

/* The first announcement is lost. */
CASE(reach, a_lid_that_changes_during_an_outage)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	CONTROL_TOGETHER("drop-ud 100");
	CONTROL_TOGETHER("set-lid node1 102");
	await_announcements();
	CONTROL_TOGETHER("heal");
	first_message(endpoint, 0);
}
