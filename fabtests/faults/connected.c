/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints of FI_EP_MSG in an outage, and with a peer that falls silent for good. */
#include "fabric.h"

#define MESSAGES 12

static struct message nth(int index)
{
	static const size_t lengths[] = {8, 5000, 20 * KIB, MIB};

	return (struct message){
		.length = lengths[index % COUNT_OF(lengths)], .seed = index, .untagged = true};
}

static void check_no_event(struct endpoint *endpoint)
{
	struct fi_eq_cm_entry entry;
	uint32_t kind;

	CHECK_RETURNS(fi_eq_read(endpoint->eq, &kind, &entry, sizeof(entry), 0), -FI_EAGAIN);
}

CASE(connected, ride_out_an_outage, .environment = {QUICK_RETRIES})
{
	struct listener listener = listener_start(CONNECTED());
	struct endpoint *links[2] = {endpoint_connect(&listener, CONNECTED())};
	struct transfer *sends[MESSAGES];

	links[1] = endpoint_connect(&listener, CONNECTED(.domain_of = links[0]));
	listener_close(&listener);
	CONTROL_TOGETHER("path-down node0 node1");
	for (int i = 0; i < MESSAGES; i++) {
		struct message message = nth(i);

		sends[i] = post_send(links[i % 3 % 2], partner(), &message);
	}
	while (!fabric_counter("error_cqes"))
		spin_for(0.01);
	spin_for(0.3);
	CONTROL_TOGETHER("heal");
	for (int i = 0; i < MESSAGES; i++) {
		struct message message = nth(i);

		receive_message(links[i % 3 % 2], partner(), &message);
	}
	for (int i = 0; i < MESSAGES; i++)
		finish_send(sends[i]);
	CHECK(counter(links[0], "recoveries"));
	CHECK_EQUAL(counter(links[0], "peers_lost"), 0);
	check_no_event(links[0]);
	check_no_event(links[1]);
}

/* The TCP call gets through, so only the fabric can tell that the two cannot reach each other. */
CASE(connected, are_not_connected_without_a_path, .no_traffic = true,
     .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	struct listener listener = listener_start(CONNECTED());
	struct endpoint *endpoint;

	CONTROL_TOGETHER("path-down node0 node1");
	if (rank) {
		endpoint = endpoint_open(CONNECTED());
		CHECK_OK(fi_connect(endpoint->ep, listener.name.bytes, NULL, 0));
	} else {
		endpoint =
			endpoint_open_for(CONNECTED(), await_event(listener.eq, FI_CONNREQ).info);
		CHECK_OK(fi_accept(endpoint->ep, NULL, 0));
	}
	await_error(endpoint->eq, rank ? FI_ETIMEDOUT : FI_ECONNRESET);
	endpoint_close(endpoint);
	CONTROL_TOGETHER("heal");
	greet_partner(endpoint_connect(&listener, CONNECTED()));
	listener_close(&listener);
}

CASE(connected, end_with_a_peer_that_stays_silent, .no_traffic = true,
     .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	struct endpoint *endpoint = endpoint_start_connected(CONNECTED());
	struct transfer *receive =
		post_receive(endpoint, partner(), MESSAGE(.length = 8, .may_fail = true));
	struct operation lost = {.may_fail = true};

	endpoint->remote_event = &lost;
	CONTROL_TOGETHER("path-down node0 node1");
	if (rank)
		POST(fi_inject(endpoint->ep, "", 1, 0));
	await_event(endpoint->eq, FI_SHUTDOWN);
	await(&receive->operation);
	CHECK_EQUAL(receive->operation.entry.err, FI_ETIMEDOUT);
	transfer_destroy(receive);
	if (rank)
		await(&lost);
	CHECK_EQUAL(lost.entry.err, rank ? FI_ETIMEDOUT : 0);
	CHECK_RETURNS(fi_inject(endpoint->ep, "", 1, 0), -FI_ETIMEDOUT);
	endpoint_close(endpoint);
}
