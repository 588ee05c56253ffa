/* SPDX-License-Identifier: BSD-2-Clause */
#include "pair.h"

#include <string.h>

#include "clock.h"
#include "counting.h"
#include "usage.h"

#define SETTLING_POLLS 64

/* keel tidies up after connecting within so many polls. */
#define UPKEEP_POLLS 2100

/*
 * Callgrind would take minutes over every byte, so a message's number marks each page and the end.
 */
#define MARK_SPACING 4096

static MEASURED int measured_receiver_poll(struct endpoint *endpoint)
{
	return endpoint->poll(endpoint);
}

static MEASURED int measured_sender_poll(struct endpoint *endpoint)
{
	return endpoint->poll(endpoint);
}

static MEASURED ssize_t measured_rma(struct endpoint *endpoint, void *data, size_t size,
				     uint64_t remote_address)
{
	return endpoint->rma(endpoint, data, size, remote_address);
}

static MEASURED ssize_t measured_flush(struct endpoint *endpoint)
{
	return endpoint->flush(endpoint);
}

static int poll_with(int (*call)(struct endpoint *), struct endpoint *endpoint)
{
	int status;

	hold_clock();
	status = call(endpoint);
	release_clock();
	account_poll(endpoint, status);
	if (endpoint->check_poll)
		endpoint->check_poll(endpoint, status);
	return status;
}

/* Waiting before each poll means that none spins: the simulator's speed changes no count. */
static void poll_receiver(struct pair *pair)
{
	wait_for_idle_adapters();
	poll_with(measured_receiver_poll, pair->receiver);
}

static int poll_sender(struct pair *pair)
{
	wait_for_idle_adapters();
	return poll_with(measured_sender_poll, pair->sender);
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
		uint8_t *data = pair->received + tag * pair->size;

		while (!account_receive(receiver,
					measured_post_receive(receiver, data, pair->size, tag)))
			poll_both(pair);
	}
}

static void mark(uint8_t *data, size_t size, uint64_t number)
{
	for (size_t offset = 0; offset + 2 * sizeof(number) <= size; offset += MARK_SPACING)
		memcpy(data + offset, &number, sizeof(number));
	memcpy(data + size - sizeof(number), &number, sizeof(number));
}

static bool marks_agree(const uint8_t *sent, const uint8_t *received, size_t size)
{
	size_t last = size - sizeof(uint64_t);

	for (size_t offset = 0; offset < last; offset += MARK_SPACING) {
		if (memcmp(sent + offset, received + offset, sizeof(uint64_t)) != 0)
			return false;
	}
	return !memcmp(sent + last, received + last, sizeof(uint64_t));
}

static void send_messages(struct pair *pair, size_t count)
{
	struct endpoint *sender = pair->sender;

	for (size_t tag = 0; tag < count; tag++) {
		uint8_t *data = pair->sent + tag * pair->size;

		mark(data, pair->size, ++pair->messages);
		if (pair->waits_before_sends)
			wait_for_idle_adapters();
		while (!account_send(sender, measured_send(sender, data, pair->size, tag)))
			poll_both(pair);
	}
}

/* A poll that starts a rendezvous completes no receive, but the adapter shows that it worked. */
static long rendezvous_steps(const struct pair *pair)
{
	if (pair->size < LARGE_SIZE)
		return 0;
	wait_for_idle_adapters();
	return adapter_counter("cqes");
}

static void poll_receiver_while_it_advances(struct pair *pair)
{
	size_t pending;
	long steps;

	do {
		pending = pair->receiver->pending;
		steps = rendezvous_steps(pair);
		poll_receiver(pair);
	} while (pair->receiver->pending &&
		 (pair->receiver->pending < pending || rendezvous_steps(pair) > steps));
}

static void poll_sender_while_it_advances(struct pair *pair)
{
	size_t pending;

	do {
		pending = pair->sender->pending;
		poll_sender(pair);
	} while (pair->sender->pending && pair->sender->pending < pending);
}

/* The sender polls once a round even if it expects nothing, as any real program must. */
static void message_round(struct pair *pair, size_t count)
{
	post_receives(pair, count);
	send_messages(pair, count);
	do {
		poll_receiver_while_it_advances(pair);
		poll_sender_while_it_advances(pair);
	} while (pair->receiver->pending || pair->sender->pending);
	for (size_t polls = 1; pair->reaps_each_send && polls < count && poll_sender(pair) > 0;)
		polls++;
}

/* The target polls only if the initiator cannot finish without it. */
static void rma_round(struct pair *pair, size_t count)
{
	struct endpoint *initiator = pair->sender;
	bool gets = pair->operation == PAIR_GETS;

	for (size_t start = 0; start < count * pair->size; start += pair->size) {
		uint8_t *from = pair->sent + start, *to = pair->received + start;

		mark(from, pair->size, ++pair->messages);
		while (!account_send(initiator,
				     measured_rma(initiator, gets ? to : from, pair->size,
						  (uintptr_t)(gets ? from : to))))
			poll_both(pair);
	}
	while (initiator->flush && !account_send(initiator, measured_flush(initiator)))
		poll_both(pair);
	while (initiator->pending) {
		poll_sender_while_it_advances(pair);
		if (initiator->pending)
			poll_receiver(pair);
	}
}

static void exchange_round(struct pair *pair, size_t count)
{
	if (pair->operation == PAIR_SENDS)
		message_round(pair, count);
	else
		rma_round(pair, count);
	pair->sender->operations += count;
	pair->receiver->operations += count;
	for (size_t start = 0; start < count * pair->size; start += pair->size) {
		if (!marks_agree(pair->sent + start, pair->received + start, pair->size))
			errx(EXIT_FAILURE, "wrong data before message %ju",
			     (uintmax_t)pair->messages);
	}
}

void pair_exchange(struct pair *pair, size_t messages, size_t in_flight)
{
	for (size_t round = 0; round * in_flight < messages; round++)
		exchange_round(pair->twin && round % 2 ? pair->twin : pair, in_flight);
}

void pair_use_rma(struct pair *pair, bool gets)
{
	pair->operation = gets ? PAIR_GETS : PAIR_PUTS;
	pair->messages = 0;
	memset(pair->received, 0, pair->size);
	endpoint_expose(pair->receiver, gets ? pair->sent : pair->received, WINDOW * pair->size,
			pair->sender);
}

void pair_reply(const struct pair *pair)
{
	struct pair reversed = *pair;

	reversed.sender = pair->receiver;
	reversed.receiver = pair->sender;
	/* The buffers still hold the pair's numbers, so the reply needs one that they lack. */
	reversed.messages = ~pair->messages - 1;
	exchange_round(&reversed, 1);
	pair_settle(&reversed);
}

void pair_poll_idly(struct pair *pair, int polls)
{
	for (int i = 0; i < polls; i++)
		poll_with(measured_poll, pair->receiver);
	if (pair->receiver->pending)
		errx(EXIT_FAILURE, "a poll completed something that was never posted");
}

void pair_settle(struct pair *pair)
{
	for (int i = 0; i < SETTLING_POLLS; i++)
		poll_both(pair);
	for (int i = 0; i < UPKEEP_POLLS; i++) {
		poll_with(measured_receiver_poll, pair->receiver);
		poll_with(measured_sender_poll, pair->sender);
	}
}

struct pair pair_connect(struct endpoint *sender, struct endpoint *receiver, size_t size)
{
	struct pair pair = {
		.sender = sender,
		.receiver = receiver,
		.size = size,
		.sent = reserve(WINDOW * size),
		.received = reserve(WINDOW * size),
	};
	struct address address;

	endpoint_address(receiver, &address);
	endpoint_connect(sender, &address);
	endpoint_address(sender, &address);
	endpoint_connect(receiver, &address);
	pair_exchange(&pair, 1, 1);
	pair_settle(&pair);
	return pair;
}
