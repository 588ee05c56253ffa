/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints of FI_EP_MSG: how they connect and part, and that those of one domain stay apart. */
#include <netinet/in.h>
#include <rdma/fi_atomic.h>
#include <string.h>

#include "harness.h"

#define LINKS 3

static void exchange(struct endpoint *endpoint, uint64_t seed)
{
	const struct message message = {.length = 100, .seed = seed, .untagged = true};
	struct transfer *send = post_send(endpoint, partner(), &message);

	receive_message(endpoint, partner(), &message);
	finish_send(send);
}

CASE(connected, every_protocol, .keel_only = true, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start_connected(CONNECTED());
	struct samples samples = protocol_samples(endpoint);
	struct plan plan = {0};

	for (size_t i = 0; i < samples.count; i++) {
		size_t length = samples.lengths[i];

		plan_add(&plan, MESSAGE(.length = length, .tag = i, .data = 7), NULL);
		plan_add(&plan,
			 MESSAGE(.length = length, .untagged = true,
				 .call = inject_if_possible(endpoint, length)),
			 NULL);
		plan_add(&plan, MESSAGE(.length = length, .flags = FI_DELIVERY_COMPLETE), NULL);
	}
	plan_run(&plan, endpoint);
}

/* Each has the same tags, and a CQ of its own. They are received in the opposite order. */
CASE(connected, share_one_session_and_stay_apart, .keel_only = true)
{
	static const size_t lengths[] = {8, 20 * KIB, 300 * KIB};
	struct listener listener = listener_start(CONNECTED());
	struct endpoint *links[LINKS] = {endpoint_connect(&listener, CONNECTED())};
	struct transfer *sends[COUNT_OF(lengths)][LINKS];

	for (int i = 1; i < LINKS; i++)
		links[i] = endpoint_connect(&listener, CONNECTED(.domain_of = links[0]));
	listener_close(&listener);
	for (size_t size = 0; size < COUNT_OF(lengths); size++)
		for (int i = 0; i < LINKS; i++)
			sends[size][i] = post_send(links[i], partner(),
						   MESSAGE(.length = lengths[size], .seed = i));
	for (int i = LINKS; i--;)
		for (size_t size = 0; size < COUNT_OF(lengths); size++)
			receive_message(links[i], partner(),
					MESSAGE(.length = lengths[size], .seed = i));
	for (int i = 0; i < LINKS; i++) {
		progress_only(links[i]);
		for (size_t size = 0; size < COUNT_OF(lengths); size++)
			finish_send(sends[size][i]);
	}
	progress_only(NULL);
	CHECK_EQUAL(counter(links[0], "connections"), 1);
}

CASE(connected, rma_and_atomics, .keel_only = true, .environment = {STEADY_LANES})
{
	const struct message write = {.length = 100 * KIB, .data = 5};
	const struct setup setup = {
		.type = FI_EP_MSG, .caps = FI_RMA | FI_ATOMIC, .mr_mode = VIRTUAL_MODE};
	struct listener listener = listener_start(&setup);
	struct endpoint *first = endpoint_connect(&listener, &setup), *second;
	struct operation landed = {0}, fetched = {0};
	struct setup beside = setup;
	uint64_t one = 1, before = 0;
	struct region *region;
	struct target target;

	beside.domain_of = first;
	second = endpoint_connect(&listener, &beside);
	listener_close(&listener);
	region = region_share(second, write.length, REMOTE_ACCESS);
	target = target_in(region, partner(), 0, write.length, 1);
	second->remote_event = &landed;
	barrier();
	finish_write(post_write(second, &target, &write));
	exchange(first, 1);
	await(&landed);
	CHECK_EQUAL(landed.entry.data, write.data);
	pattern_check(region->bytes, write.length, message_seed(&write), 0);
	finish_read(post_read(first, &target, MESSAGE(.length = write.length)));
	CHECK_EQUAL(counter(first, "rma_by_adapter"),
		    over_fabric(first, partner()) && adapters_reach_buffers() ? 2 - all_on_dc()
									      : 0);
	barrier();
	POST(fi_fetch_atomic(first->ep, &one, 1, NULL, &before, NULL, 0, target.pieces[0].addr,
			     target.pieces[0].key, FI_UINT64, FI_SUM, &fetched));
	await(&fetched);
	pattern_check(&before, sizeof(before), message_seed(&write), 0);
	barrier();
	CHECK_EQUAL(word_at(region->bytes), before + 1);
	region_destroy(region);
}

static void check_data(const struct event *event, size_t length, uint64_t seed)
{
	CHECK_EQUAL(event->length, length);
	pattern_check(event->data, length, seed, 0);
}

static struct endpoint *call_with(const struct listener *listener, const struct setup *setup,
				  size_t length)
{
	struct endpoint *endpoint = endpoint_open(setup);
	unsigned char data[EVENT_DATA_LIMIT];

	pattern_fill(data, sizeof(data), 1, 0);
	CHECK_RETURNS(fi_send(endpoint->ep, data, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
	CHECK_RETURNS(fi_connect(endpoint->ep, listener->name.bytes, data, 257), -FI_EINVAL);
	CHECK_OK(fi_connect(endpoint->ep, listener->name.bytes, data, length));
	CHECK_RETURNS(fi_connect(endpoint->ep, listener->name.bytes, NULL, 0), -FI_EOPBADSTATE);
	return endpoint;
}

static void check_ends(struct endpoint *endpoint)
{
	struct sockaddr_in own, peers, all[MAX_RANKS];
	size_t length = sizeof(own);

	CHECK_OK(fi_getname(&endpoint->ep->fid, &own, &length));
	CHECK_OK(fi_getpeer(endpoint->ep, &peers, &length));
	gather(&own, all, sizeof(own));
	CHECK(own.sin_port && !memcmp(&all[partner()], &peers, sizeof(peers)));
}

CASE(connected, reject_and_accept_carry_data, .keel_only = true)
{
	const struct setup setup = {.type = FI_EP_MSG, .address_format = FI_SOCKADDR_IN};
	struct listener listener = listener_start(&setup);
	unsigned char data[EVENT_DATA_LIMIT];
	size_t most = 0, size = sizeof(most);
	struct endpoint *endpoint;
	struct event event;

	pattern_fill(data, sizeof(data), 2, 0);
	if (rank) {
		endpoint = call_with(&listener, &setup, 1);
		event = await_error(endpoint->eq, FI_ECONNREFUSED);
		CHECK(event.fid == &endpoint->ep->fid);
		check_data(&event, 256, 2);
		endpoint_close(endpoint);
		endpoint = call_with(&listener, &setup, 256);
	} else {
		event = await_event(listener.eq, FI_CONNREQ);
		CHECK(event.fid == &listener.pep->fid);
		check_data(&event, 1, 1);
		CHECK_OK(fi_reject(listener.pep, event.info->handle, data, 256));
		fi_freeinfo(event.info);
		event = await_event(listener.eq, FI_CONNREQ);
		check_data(&event, 256, 1);
		/* A request outlives its passive endpoint. */
		listener_close(&listener);
		endpoint = endpoint_open_for(&setup, event.info);
		CHECK_OK(fi_accept(endpoint->ep, data, 100));
	}
	event = await_event(endpoint->eq, FI_CONNECTED);
	check_data(&event, rank ? 100 : 0, 2);
	CHECK_OK(fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &most, &size));
	CHECK_EQUAL(most, 256);
	endpoint->peers[partner()] = 0;
	check_ends(endpoint);
	exchange(endpoint, 0);
}

static void check_refused(const void *name)
{
	struct endpoint *endpoint = endpoint_open(CONNECTED());

	CHECK_OK(fi_connect(endpoint->ep, name, NULL, 0));
	await_error(endpoint->eq, FI_ECONNREFUSED);
	CHECK_RETURNS(fi_inject(endpoint->ep, "", 1, 0), -FI_ENOTCONN);
	endpoint_close(endpoint);
}

/* The listener was given no port, so only its own name, which holds a secret, leads to it. */
static void call_by_port_alone(const struct address *name)
{
	struct endpoint *endpoint = endpoint_open(SETUP());
	struct fi_info *hints = hints_create(CONNECTED()), *info;
	char text[100];
	size_t length = sizeof(text);

	fi_av_straddr(endpoint->av, name->bytes, text, &length);
	CHECK_OK(fi_getinfo(API_VERSION, text, NULL, 0, hints, &info));
	check_refused(info->dest_addr);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	endpoint_close(endpoint);
}

CASE(connected, refusals, .keel_only = true, .no_traffic = true)
{
	struct listener listener = listener_start(CONNECTED());
	struct fi_eq_cm_entry entry;
	uint32_t kind;

	if (rank) {
		call_by_port_alone(&listener.name);
		step("an endpoint closes instead of accepting");
		check_refused(listener.name.bytes);
		step("the request is unread when the passive endpoint closes");
		check_refused(listener.name.bytes);
	} else {
		endpoint_close(
			endpoint_open_for(CONNECTED(), await_event(listener.eq, FI_CONNREQ).info));
		CHECK_RETURNS(fi_eq_sread(listener.eq, &kind, &entry, sizeof(entry), -1, FI_PEEK),
			      sizeof(entry));
		listener_close(&listener);
	}
	barrier();
	step("nothing listens");
	if (rank)
		check_refused(listener.name.bytes);
}

CASE(connected, caller_leaves_before_the_answer, .keel_only = true, .no_traffic = true)
{
	struct listener listener = listener_start(CONNECTED());
	struct endpoint *endpoint = rank ? endpoint_open(CONNECTED()) : NULL;

	if (rank)
		CHECK_OK(fi_connect(endpoint->ep, listener.name.bytes, NULL, 0));
	else
		endpoint =
			endpoint_open_for(CONNECTED(), await_event(listener.eq, FI_CONNREQ).info);
	barrier();
	if (rank)
		endpoint_close(endpoint);
	barrier();
	if (!rank) {
		CHECK_OK(fi_accept(endpoint->ep, NULL, 0));
		await_error(endpoint->eq, FI_ECONNRESET);
	}
	listener_close(&listener);
}

static void check_cancelled(struct transfer *receive)
{
	await(&receive->operation);
	CHECK_EQUAL(receive->operation.entry.err, FI_ECANCELED);
	transfer_destroy(receive);
}

/* Rank 0 makes no call until rank 1's fi_shutdown() has returned. */
CASE(connected, shutdown_delivers_what_was_sent, .keel_only = true)
{
	const struct message messages[] = {{.length = 8, .tag = 1}, {.length = MIB, .tag = 2}};
	const struct message never = {.length = 8, .tag = 3, .may_fail = true};
	struct listener listener = listener_start(CONNECTED());
	struct endpoint *other = endpoint_connect(&listener, CONNECTED());
	struct endpoint *endpoint = endpoint_connect(&listener, CONNECTED(.domain_of = other));
	struct transfer *posted = post_receive(endpoint, partner(), &never),
			*sends[COUNT_OF(messages)];

	listener_close(&listener);
	quiet_barrier();
	if (rank) {
		for (size_t i = 0; i < COUNT_OF(messages); i++)
			sends[i] = post_send(endpoint, partner(), &messages[i]);
		CHECK_OK(fi_shutdown(endpoint->ep, 0));
		for (size_t i = 0; i < COUNT_OF(messages); i++)
			finish_send(sends[i]);
	}
	quiet_barrier();
	CHECK(await_event(endpoint->eq, FI_SHUTDOWN).fid == &endpoint->ep->fid);
	check_cancelled(posted);
	for (size_t i = 0; i < COUNT_OF(messages) && !rank; i++)
		receive_message(endpoint, partner(), &messages[i]);
	check_cancelled(post_receive(endpoint, partner(), &never));
	CHECK_RETURNS(fi_inject(endpoint->ep, "", 1, 0), -FI_ESHUTDOWN);
	endpoint_close(endpoint);
	exchange(other, 0);
}

CASE(connected, close_refuses_what_was_not_received, .keel_only = true)
{
	struct listener listener = listener_start(CONNECTED());
	struct endpoint *other = endpoint_connect(&listener, CONNECTED());
	struct endpoint *endpoint = endpoint_connect(&listener, CONNECTED(.domain_of = other));
	struct transfer *send = NULL;

	listener_close(&listener);
	if (rank) {
		send_message(endpoint, partner(), MESSAGE(.length = 20 * KIB));
		send = post_send(endpoint, partner(), MESSAGE(.length = MIB, .may_fail = true));
	}
	exchange(other, 0);
	if (send) {
		await(&send->operation);
		CHECK_EQUAL(send->operation.entry.err, FI_ECONNRESET);
		transfer_destroy(send);
		await_event(endpoint->eq, FI_SHUTDOWN);
	}
	endpoint_close(endpoint);
	exchange(other, 1);
}

/* The second receive is cancelled, and the event comes, only behind the message. */
CASE(connected, shutdown_does_not_pass_a_message, .keel_only = true)
{
	const struct message message = {.length = 8 * MIB, .may_fail = true};
	struct endpoint *endpoint = endpoint_start_connected(CONNECTED());
	struct transfer *first = post_receive(endpoint, partner(), &message);
	struct transfer *second = post_receive(endpoint, partner(), &message);

	barrier();
	if (rank) {
		struct transfer *send = post_send(endpoint, partner(), &message);

		CHECK_OK(fi_shutdown(endpoint->ep, 0));
		finish_send(send);
		check_cancelled(first);
		check_cancelled(second);
		return;
	}
	check_cancelled(second);
	CHECK(first->operation.done && !first->operation.entry.err);
	finish_receive(first, partner(), &message);
}

CASE(connected, cancel_stays_on_its_connection, .keel_only = true)
{
	const struct message message = {.length = MIB};
	struct listener listener = listener_start(CONNECTED());
	struct endpoint *other = endpoint_connect(&listener, CONNECTED());
	struct endpoint *endpoint = endpoint_connect(&listener, CONNECTED(.domain_of = other));
	struct transfer *send = post_send(endpoint, partner(), &message);

	listener_close(&listener);
	CHECK_OK(fi_cancel(&other->ep->fid, &send->operation));
	exchange(other, 0);
	receive_message(endpoint, partner(), &message);
	finish_send(send);
}

/* Rank 1 sends until it is held back for good, which takes 4096 sends beyond the limit. */
CASE(connected, an_unread_one_stalls_no_other, .keel_only = true,
     .environment = {"FI_KEEL_UNEXPECTED_LIMIT=64k"})
{
	struct listener listener = listener_start(CONNECTED());
	struct endpoint *other = endpoint_connect(&listener, CONNECTED());
	struct endpoint *unread = endpoint_connect(&listener, CONNECTED(.domain_of = other));
	static const char bytes[1000];

	listener_close(&listener);
	for (int sent = 0; rank && sent < 4096; sent++)
		POST(fi_inject(unread->ep, bytes, sizeof(bytes), 0));
	for (int refusals = 0; rank && refusals < 1000; spin())
		refusals += !!fi_inject(unread->ep, bytes, sizeof(bytes), 0);
	barrier();
	exchange(other, 0);
	CHECK_EQUAL(counter(other, "budget_overruns"), 0);
	barrier();
	if (rank)
		await_event(unread->eq, FI_SHUTDOWN);
	endpoint_close(unread);
}

static struct fid_ep *shared_receives;

static void bind_shared_receives(struct endpoint *endpoint)
{
	if (!shared_receives) {
		CHECK_OK(fi_srx_context(endpoint->domain, endpoint->info->rx_attr, &shared_receives,
					NULL));
		endpoint_own(endpoint, &shared_receives->fid);
	}
	CHECK_OK(fi_ep_bind(endpoint->ep, &shared_receives->fid, 0));
}

/* The completion comes on the CQ of the connection that the message came by. */
static void receive_shared(struct endpoint *link, uint64_t word)
{
	struct operation receive = {0};
	uint64_t received = 0;

	POST(fi_inject(link->ep, &word, sizeof(word), 0));
	POST(fi_recv(shared_receives, &received, sizeof(received), NULL, FI_ADDR_UNSPEC, &receive));
	progress_only(link);
	await(&receive);
	progress_only(NULL);
	CHECK_EQUAL(received, word);
	barrier();
}

CASE(connected, share_a_receive_context, .keel_only = true)
{
	struct setup setup = {
		.type = FI_EP_MSG, .shared_contexts = true, .before_enable = bind_shared_receives};
	struct listener listener = listener_start(&setup);
	struct endpoint *links[LINKS] = {endpoint_connect(&listener, &setup)};

	setup.domain_of = links[0];
	for (int i = 1; i < LINKS; i++)
		links[i] = endpoint_connect(&listener, &setup);
	listener_close(&listener);
	for (int i = 0; i < LINKS; i++)
		receive_shared(links[i], i + 1);
	CHECK_OK(fi_shutdown(links[0]->ep, 0));
	endpoint_close(links[2]);
	receive_shared(links[1], 9);
}

CASE(datagram, messages, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.type = FI_EP_DGRAM, .caps = FI_SOURCE));

	CHECK_EQUAL(endpoint->info->ep_attr->type, FI_EP_DGRAM);
	exchange(endpoint, 0);
}
