/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints that are found by node and service, on loopback. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness.h"

#define MOST_DESCRIPTORS 1024
#define PORT_SIZE 8

static int count_ip_sockets(bool only_listening)
{
	int count = 0;

	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
		int domain = 0, listens = 0;
		socklen_t size = sizeof(int);

		getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
		getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
		count += (domain == AF_INET || domain == AF_INET6) && (listens || !only_listening);
	}
	return count;
}

/*
 * All ranks. Rank 0 holds the port without listening, which leaves it to keel and to nobody else.
 */
static uint16_t reserve_port(char service[PORT_SIZE])
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t size = sizeof(address);
	uint16_t port;

	if (!rank) {
		int fd = socket(AF_INET, SOCK_STREAM, 0);

		CHECK_OK(bind(fd, (struct sockaddr *)&address, size));
		CHECK_OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
		CHECK_OK(getsockname(fd, (struct sockaddr *)&address, &size));
	}
	port = broadcast(0, ntohs(address.sin_port));
	snprintf(service, PORT_SIZE, "%u", port);
	return port;
}

static bool has_ipv6(void)
{
	struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
	int fd = socket(AF_INET6, SOCK_STREAM, 0);
	bool result = fd >= 0 && !bind(fd, (struct sockaddr *)&address, sizeof(address));

	close(fd);
	return result;
}

/* Rank 0 learns the source of a message from a name that it has never looked up. */
static void check_format(uint32_t format, const char *node)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_SOURCE, .address_format = format, .node = node));
	const struct address *name = &endpoint->addresses[partner()];
	const struct message message = {.length = 100 * KIB};
	struct address found = {.length = ADDRESS_LIMIT};

	step("format %u", format);
	if (rank) {
		send_message(endpoint, 0, &message);
		receive_message(endpoint, 0, &message);
	} else {
		finish_receive(post_receive(endpoint, ANY_RANK, &message), 1, &message);
		send_message(endpoint, 1, &message);
	}
	CHECK_OK(
		fi_av_lookup(endpoint->av, endpoint->peers[partner()], found.bytes, &found.length));
	CHECK(found.length == name->length && !memcmp(found.bytes, name->bytes, found.length));
	endpoint_finish_all();
}

CASE(names, ipv4_and_text, .keel_only = true)
{
	check_format(FI_SOCKADDR_IN, LOOPBACK);
	check_format(FI_ADDR_STR, "fi_sockaddr://localhost");
}

CASE(names, ipv6, .keel_only = true)
{
	if (!has_ipv6())
		skip("loopback has no IPv6 address");
	check_format(FI_SOCKADDR, "::1");
}

CASE(names, no_ip_socket_unless_asked, .keel_only = true)
{
	int before = count_ip_sockets(false);

	greet_partner(endpoint_start(SETUP()));
	CHECK_EQUAL(count_ip_sockets(false), before);
}

static struct endpoint *call_service(const char *service)
{
	struct endpoint *endpoint = endpoint_open(SETUP(.caps = FI_SOURCE));

	CHECK_RETURNS(
		fi_av_insertsvc(endpoint->av, "localhost", service, &endpoint->peers[0], 0, NULL),
		1);
	return endpoint;
}

/* Takes a stranger's message, and inserts the address that comes with its error entry. */
static void meet_stranger(struct endpoint *endpoint, const struct message *message)
{
	struct message receive = *message;
	const struct fi_cq_err_entry *entry;
	struct transfer *transfer;

	receive.may_fail = true;
	transfer = post_receive(endpoint, ANY_RANK, &receive);
	entry = &transfer->operation.entry;
	await(&transfer->operation);
	CHECK_EQUAL(entry->err, FI_EADDRNOTAVAIL);
	CHECK_EQUAL(entry->len, message->length);
	CHECK_EQUAL(entry->err_data_size, endpoint->addresses[rank].length);
	buffer_check(&transfer->buffer, message_seed(message), message->length);
	CHECK_RETURNS(fi_av_insert(endpoint->av, transfer->operation.stranger, 1,
				   &endpoint->peers[1], 0, NULL),
		      1);
	transfer_destroy(transfer);
}

static void serve_stranger(struct endpoint *endpoint, size_t length)
{
	if (rank)
		send_message(endpoint, 0, MESSAGE(.length = length));
	else
		meet_stranger(endpoint, MESSAGE(.length = length));
	barrier();
	greet_partner(endpoint);
}

CASE(names, only_a_late_server_listens, .keel_only = true)
{
	struct endpoint *endpoint = NULL;
	char service[PORT_SIZE];

	reserve_port(service);
	if (rank) {
		endpoint = call_service(service);
		CHECK_RETURNS(fi_inject(endpoint->ep, "", 1, endpoint->peers[0]), -FI_EAGAIN);
		spin_a_while();
	}
	barrier();
	if (!rank)
		endpoint = endpoint_open(SETUP(.caps = FI_SOURCE | FI_SOURCE_ERR, .node = LOOPBACK,
					       .service = service));
	serve_stranger(endpoint, 8);
	CHECK_EQUAL(count_ip_sockets(true), !rank);
}

/*
 * The second client has the first one's name, and takes its place in the server's address vector.
 */
CASE(names, stranger_and_its_successor, .keel_only = true)
{
	struct setup setup = {.caps = FI_SOURCE | FI_SOURCE_ERR,
			      .address_format = FI_SOCKADDR_IN,
			      .node = LOOPBACK};
	const struct message message = {.length = 8};
	char service[PORT_SIZE];
	struct endpoint *endpoint;

	reserve_port(service);
	setup.service = rank ? service : NULL;
	endpoint = endpoint_open(&setup);
	endpoint_exchange(endpoint);
	if (rank)
		endpoint_insert(endpoint, 0);
	serve_stranger(endpoint, 300 * KIB);
	barrier();
	if (rank) {
		struct address server = endpoint->addresses[0];
		double start = seconds_now();
		struct transfer *send;

		endpoint_close(endpoint);
		endpoint = endpoint_open(&setup);
		endpoint->addresses[0] = server;
		endpoint_insert(endpoint, 0);
		send = transfer_create_outgoing(endpoint, &message);
		/* A call waits a second for its look-up, which only a stalled machine needs. */
		while (try_send(send, 0) == -FI_EAGAIN)
			CHECK(seconds_now() - start >= 1);
		transfer_accepted(send);
		finish_send(send);
	} else {
		finish_receive(post_receive(endpoint, ANY_RANK, &message), 1, &message);
	}
	greet_partner(endpoint);
}

/* The first server's port was the kernel's choice. */
CASE(names, server_starts_again, .keel_only = true)
{
	struct setup setup = {.address_format = FI_SOCKADDR_IN, .node = LOOPBACK};
	struct endpoint *endpoint = endpoint_start(&setup);
	char service[PORT_SIZE];
	struct sockaddr_in name;
	ssize_t result;

	memcpy(&name, endpoint->addresses[0].bytes, sizeof(name));
	snprintf(service, sizeof(service), "%u", ntohs(name.sin_port));
	setup.service = service;
	if (rank) {
		send_message(endpoint, 0, MESSAGE(.length = 8));
		while ((result = fi_inject(endpoint->ep, "", 1, endpoint->peers[0])) ==
			       -FI_EAGAIN ||
		       !result)
			spin_a_while();
		CHECK_RETURNS(result, -FI_ECONNRESET);
		send_message(endpoint, 0, MESSAGE(.length = 9));
		return;
	}
	finish_receive(post_receive(endpoint, ANY_RANK, MESSAGE(.length = 8)), 1,
		       MESSAGE(.length = 8));
	endpoint_close(endpoint);
	finish_receive(post_receive(endpoint_open(&setup), ANY_RANK, MESSAGE(.length = 9)), 1,
		       MESSAGE(.length = 9));
}

static void take_name(struct endpoint *endpoint)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1)};

	CHECK_RETURNS(fi_setname(&endpoint->ep->fid, &address, sizeof(address) - 1), -FI_EINVAL);
	CHECK_OK(fi_setname(&endpoint->ep->fid, &address, sizeof(address)));
}

CASE(names, setname, .keel_only = true)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.address_format = FI_SOCKADDR_IN, .node = LOOPBACK,
				     .before_enable = take_name));
	struct sockaddr_in own;
	struct fid_ep *second;

	memcpy(&own, endpoint->addresses[rank].bytes, sizeof(own));
	CHECK(own.sin_port && own.sin_addr.s_addr == htonl(INADDR_LOOPBACK + 1));
	CHECK_RETURNS(fi_setname(&endpoint->ep->fid, &own, sizeof(own)), -FI_EOPBADSTATE);
	CHECK_OK(fi_endpoint(endpoint->domain, endpoint->info, &second, NULL));
	CHECK_RETURNS(fi_setname(&second->fid, &own, sizeof(own)), -FI_EADDRINUSE);
	CHECK_OUTPUT("cannot listen on", "127.0.0.2", "in use");
	CHECK_OK(fi_close(&second->fid));
	greet_partner(endpoint);
}

static void check_text(struct endpoint *endpoint, fi_addr_t index, const char *expected)
{
	char text[100];
	size_t length = sizeof(text);

	CHECK_OK(fi_av_lookup(endpoint->av, index, text, &length));
	if (strcmp(text, expected) != 0)
		FAIL("index %ju is %s, not %s", (uintmax_t)index, text, expected);
}

/* Inserting calls nobody. */
CASE(names, ranges_and_bad_names, .ranks = 1, .keel_only = true, .no_traffic = true)
{
	struct endpoint *endpoint =
		endpoint_open(SETUP(.address_format = FI_ADDR_STR, .node = LOOPBACK));
	const char *texts[] = {"fi_sockaddr_in6://[::1]:7?qos=3",
			       "fi_sockaddr_in://127.0.0.1",
			       "127.0.0.1:7",
			       "fi_sockaddr_in://127.0.0.1:70000",
			       "fi_sockaddr_in6://[::1",
			       "fi_shm://7",
			       NULL};
	fi_addr_t indexes[COUNT_OF(texts)];
	int errors[COUNT_OF(texts)];

	CHECK_RETURNS(fi_av_insertsym(endpoint->av, "127.0.0.255", 2, "5000", 2, indexes, 0, NULL),
		      4);
	check_text(endpoint, indexes[1], "fi_sockaddr_in://127.0.0.255:5001");
	check_text(endpoint, indexes[2], "fi_sockaddr_in://127.0.1.0:5000");
	CHECK_RETURNS(fi_av_insertsym(endpoint->av, LOOPBACK, 1, "65535", 2, indexes, 0, NULL), 1);
	CHECK_RETURNS(fi_av_insertsym(endpoint->av, LOOPBACK, SIZE_MAX, "1", 2, NULL, 0, NULL),
		      -FI_EINVAL);
	CHECK_RETURNS(
		fi_av_insert(endpoint->av, texts, COUNT_OF(texts), indexes, FI_SYNC_ERR, errors),
		1);
	check_text(endpoint, indexes[0], "fi_sockaddr_in6://[::1]:7");
	for (size_t i = 1; i < COUNT_OF(texts); i++)
		CHECK(errors[i] == FI_EINVAL && indexes[i] == FI_ADDR_NOTAVAIL);
	CHECK_OUTPUT("names a node but no service");
	CHECK_OUTPUT("a port is at most 65535");
}

CASE(names, nobody_listens, .ranks = 1, .keel_only = true, .no_traffic = true,
     .environment = {"FI_KEEL_PEER_TIMEOUT=1"})
{
	char service[PORT_SIZE];
	struct endpoint *endpoint;
	ssize_t result;

	reserve_port(service);
	endpoint = call_service(service);
	while ((result = fi_inject(endpoint->ep, "", 1, endpoint->peers[0])) == -FI_EAGAIN)
		sleep_milliseconds(10);
	CHECK_RETURNS(result, -FI_EHOSTUNREACH);
	CHECK_OUTPUT("cannot look up the endpoint at", service, "refused");
}

static int dial(uint16_t port, const char *bytes)
{
	struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	CHECK_OK(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	CHECK_EQUAL(write(fd, bytes, strlen(bytes)), strlen(bytes));
	return fd;
}

CASE(names, listener_outlives_other_callers, .keel_only = true)
{
	char service[PORT_SIZE], answer[1000];
	uint16_t port = reserve_port(service);
	struct endpoint *endpoint =
		rank ? call_service(service)
		     : endpoint_open(SETUP(.caps = FI_SOURCE | FI_SOURCE_ERR, .node = LOOPBACK,
					   .service = service));

	barrier();
	if (rank) {
		CHECK(recv(dial(port, "GET / HTTP/1.0\r\n\r\n"), answer, sizeof(answer), 0) <= 0);
		step("another release is told which one this is");
		CHECK(recv(dial(port, "keel\177"), answer, 5, MSG_WAITALL) == 5);
		CHECK(!memcmp(answer, "keel\2", 5));
		dial(port, "");
		dial(port, "keel\2\1");
	}
	serve_stranger(endpoint, 8);
}
