/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends 8-byte expected messages between two endpoints of one process, for callgrind to count the
 * instructions inside the measured_ functions. Once connected, it calls the library nowhere else,
 * so acknowledgements and buffer refills are counted too.
 */
#include <dlfcn.h>
#include <string.h>

#include "counting.h"
#include "support.h"

#define WARM_UP_MESSAGES 1024
#define MEASURED_MESSAGES 2048
#define EMPTY_POLLS 2048
#define SETTLING_POLLS 64

struct pair {
	struct endpoint *sender;
	struct endpoint *receiver;
	uint64_t messages;
	uint64_t sent[WINDOW];
	uint64_t received[WINDOW];
};

static MEASURED ssize_t measured_send(struct endpoint *endpoint, const void *data, size_t size,
				      uint64_t tag)
{
	return endpoint->send(endpoint, data, size, tag);
}

static MEASURED ssize_t measured_post_receive(struct endpoint *endpoint, void *data, size_t size,
					      uint64_t tag)
{
	return endpoint->post_receive(endpoint, data, size, tag);
}

static MEASURED int measured_receiver_poll(struct endpoint *endpoint)
{
	return endpoint->poll(endpoint);
}

static MEASURED int measured_sender_poll(struct endpoint *endpoint)
{
	return endpoint->poll(endpoint);
}

static MEASURED int measured_empty_poll(struct endpoint *endpoint)
{
	return endpoint->poll(endpoint);
}

/* Waiting before each poll means that none spins: the simulator's speed changes no count. */
static void wait_for_idle_adapters(void)
{
	static int (*wait_idle)(void);

	if (!wait_idle)
		wait_idle = dlsym(RTLD_DEFAULT, "keel_sim_wait_idle");
	if (!wait_idle || wait_idle())
		errx(EXIT_FAILURE, "cannot wait for the adapters: run this under keel-sim");
}

static void poll_receiver(struct pair *pair)
{
	wait_for_idle_adapters();
	account_poll(pair->receiver, measured_receiver_poll(pair->receiver));
}

static void poll_sender(struct pair *pair)
{
	wait_for_idle_adapters();
	account_poll(pair->sender, measured_sender_poll(pair->sender));
}

static void poll_both(struct pair *pair)
{
	poll_receiver(pair);
	poll_sender(pair);
}

static void post_receives(struct pair *pair, size_t count)
{
	struct endpoint *receiver = pair->receiver;

	for (size_t tag = 0; tag < count; tag++) {
		uint64_t *data = &pair->received[tag];

		while (!account_receive(receiver,
					measured_post_receive(receiver, data, sizeof(*data), tag)))
			poll_both(pair);
	}
}

static void send_messages(struct pair *pair, size_t count)
{
	struct endpoint *sender = pair->sender;

	for (size_t tag = 0; tag < count; tag++) {
		uint64_t *data = &pair->sent[tag];

		*data = ++pair->messages;
		while (!account_send(sender, measured_send(sender, data, sizeof(*data), tag)))
			poll_both(pair);
	}
}

/* The sender polls once a round even if it expects nothing, as any real program must. */
static void complete_round(struct pair *pair)
{
	do {
		size_t before;

		do {
			before = pair->receiver->pending;
			poll_receiver(pair);
		} while (pair->receiver->pending && pair->receiver->pending < before);
		poll_sender(pair);
	} while (pair->receiver->pending || pair->sender->pending);
}

static void exchange(struct pair *pair, size_t messages, size_t in_flight)
{
	for (size_t done = 0; done < messages; done += in_flight) {
		post_receives(pair, in_flight);
		send_messages(pair, in_flight);
		complete_round(pair);
		if (memcmp(pair->sent, pair->received, in_flight * sizeof(pair->sent[0])) != 0)
			errx(EXIT_FAILURE, "wrong data before message %zu", done + in_flight);
	}
}

static void settle(struct pair *pair)
{
	for (int i = 0; i < SETTLING_POLLS; i++)
		poll_both(pair);
}

static void connect_pair(struct pair *pair)
{
	struct address address;

	endpoint_address(pair->receiver, &address);
	endpoint_connect(pair->sender, &address);
	endpoint_address(pair->sender, &address);
	endpoint_connect(pair->receiver, &address);
	exchange(pair, 1, 1);
	settle(pair);
}

static void measure_messages(struct pair *pair, const char *name, size_t in_flight)
{
	exchange(pair, WARM_UP_MESSAGES, in_flight);
	CALLGRIND_ZERO_STATS;
	exchange(pair, MEASURED_MESSAGES, in_flight);
	dump_counts(name, MEASURED_MESSAGES);
}

static void measure_empty_polls(struct pair *pair)
{
	settle(pair);
	CALLGRIND_ZERO_STATS;
	for (int i = 0; i < EMPTY_POLLS; i++)
		account_poll(pair->receiver, measured_empty_poll(pair->receiver));
	dump_counts("empty", EMPTY_POLLS);
	if (pair->receiver->pending)
		errx(EXIT_FAILURE, "a poll completed something that was never posted");
}

int main(int argc, char **argv)
{
	struct pair pair = {0};

	if (argc == 2 && !strcmp(argv[1], "--version")) {
		print_library_version();
		return EXIT_SUCCESS;
	}
	if (argc != 3)
		errx(2, "arguments: STACK inject|injectdata|senddata, or --version");

	pair.sender = endpoint_open(argv[1], argv[2], sizeof(uint64_t));
	pair.receiver = endpoint_open(argv[1], argv[2], sizeof(uint64_t));
	connect_pair(&pair);

	measure_messages(&pair, "window", WINDOW);
	measure_messages(&pair, "single", 1);
	measure_empty_polls(&pair);

	endpoint_close(pair.sender);
	endpoint_close(pair.receiver);
	return EXIT_SUCCESS;
}
