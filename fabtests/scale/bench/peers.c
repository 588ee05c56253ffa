/* SPDX-License-Identifier: BSD-2-Clause */
/* The process that holds the hub's peers. Its standard input is the socket to the hub. */
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "hub.h"
#include "usage.h"

/* Some stacks accept any number of sends, and only queue them. */
#define MOST_PENDING_IN_FLOOD 128

/* A domain for each would make the simulator watch a thousand sets of doorbells. */
#define PEERS_PER_DOMAIN 128

struct peers {
	const char *stack;
	size_t message_size;
	struct address hub;
	struct endpoint *endpoints[MOST_PEERS];
	size_t count;
	uint64_t flooded[MOST_PEERS];
	uint64_t sent[WINDOW], received[WINDOW];
	struct request unchecked; /* receives whose data has yet to be looked at */
	uint8_t flood_data[FLOOD_MESSAGE_SIZE];
};

static struct endpoint *open_towards_hub(const struct peers *peers)
{
	size_t place = peers->count % PEERS_PER_DOMAIN;
	struct endpoint *endpoint =
		place ? endpoint_open_beside(peers->endpoints[peers->count - place])
		      : endpoint_open(peers->stack, "inject", peers->message_size);

	endpoint_connect(endpoint, &peers->hub);
	return endpoint;
}

static void post_receives(struct peers *peers, const struct request *request)
{
	for (uint64_t number = request->first; number < request->end; number++) {
		struct endpoint *endpoint = peers->endpoints[number % request->spread];
		uint64_t tag = number % WINDOW, *data = &peers->received[tag];

		*data = ~number;
		while (!account_receive(endpoint,
					endpoint->post_receive(endpoint, data, sizeof(*data), tag)))
			poll_one(endpoint);
	}
	peers->unchecked = *request;
}

static bool try_send(struct peers *peers, struct endpoint *endpoint, uint64_t number)
{
	uint64_t tag = number % WINDOW, *data = &peers->sent[tag];

	*data = number;
	if (account_send(endpoint, endpoint->send(endpoint, data, sizeof(*data), tag)))
		return true;
	poll_one(endpoint);
	return false;
}

static uint64_t send_messages(struct peers *peers, const struct request *request)
{
	uint64_t number = request->first;

	while (number < request->end &&
	       try_send(peers, peers->endpoints[number % request->spread], number))
		number++;
	return number;
}

static uint64_t poll_peers(struct peers *peers, const struct request *request)
{
	struct request *unchecked = &peers->unchecked;
	uint64_t pending = 0;

	wait_for_idle_adapters();
	for (uint64_t number = request->first; number < request->end; number++)
		poll_one(peers->endpoints[number % request->spread]);
	for (size_t peer = 0; peer < peers->count; peer++)
		pending += peers->endpoints[peer]->pending;
	for (; !pending && unchecked->first < unchecked->end; unchecked->first++)
		if (peers->received[unchecked->first % WINDOW] != unchecked->first)
			errx(EXIT_FAILURE, "wrong data in message %ju",
			     (uintmax_t)unchecked->first);
	return pending;
}

static uint64_t flood(struct peers *peers, uint64_t quota)
{
	uint64_t total = 0;

	for (size_t peer = 0; peer < peers->count; peer++) {
		struct endpoint *endpoint = peers->endpoints[peer];
		size_t before;

		do {
			before = endpoint->pending;
			poll_one(endpoint);
		} while (endpoint->pending < before);
		while (peers->flooded[peer] < quota && endpoint->pending < MOST_PENDING_IN_FLOOD &&
		       account_send(endpoint, endpoint->send(endpoint, peers->flood_data,
							     FLOOD_MESSAGE_SIZE, 0)))
			peers->flooded[peer]++;
		total += peers->flooded[peer];
	}
	return total;
}

static void visit_and_leave(struct peers *peers)
{
	struct endpoint *endpoint = open_towards_hub(peers);

	while (!try_send(peers, endpoint, 0))
		sched_yield();
	while (endpoint->pending)
		poll_one(endpoint);
	endpoint_close(endpoint);
}

static uint64_t carry_out(struct peers *peers, const struct request *request)
{
	switch (request->kind) {
	case OPEN_PEER:
		ignore_yields();
		peers->endpoints[peers->count] = open_towards_hub(peers);
		peers->count++;
		break;
	case POST_RECEIVES:
		post_receives(peers, request);
		break;
	case SEND_MESSAGES:
		return send_messages(peers, request);
	case POLL_PEERS:
		return poll_peers(peers, request);
	case FLOOD:
		return flood(peers, request->end);
	case VISIT_AND_LEAVE:
		/* It stays, and keeps a domain open for the visitors. */
		if (!peers->count) {
			peers->endpoints[0] = open_towards_hub(peers);
			peers->count++;
		}
		visit_and_leave(peers);
		break;
	}
	return 0;
}

void serve_hub(const char *stack, size_t message_size)
{
	struct peers *peers = allocate(sizeof(*peers));
	struct address address = {0};
	struct request request;

	peers->stack = stack;
	peers->message_size = message_size;
	memset(peers->flood_data, FLOOD_BYTE, sizeof(peers->flood_data));
	if (!read_whole(STDIN_FILENO, &peers->hub, sizeof(peers->hub)))
		errx(EXIT_FAILURE, "the hub has ended");
	while (read_whole(STDIN_FILENO, &request, sizeof(request))) {
		uint64_t answer = carry_out(peers, &request);

		write_whole(STDIN_FILENO, &answer, sizeof(answer));
		if (request.kind == OPEN_PEER) {
			endpoint_address(peers->endpoints[peers->count - 1], &address);
			write_whole(STDIN_FILENO, &address, sizeof(address));
		}
	}
	while (peers->count)
		endpoint_close(peers->endpoints[--peers->count]);
	free(peers);
}
